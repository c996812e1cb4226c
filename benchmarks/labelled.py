"""The extractor against outside labels of what chat models answered.

    python benchmarks/labelled.py FOLDER               the two thirds that the rules were built on
    python benchmarks/labelled.py FOLDER --show 20     with that many disagreements from each file
    python benchmarks/labelled.py FOLDER --held-out    the other third, as figures only
    python benchmarks/labelled.py FOLDER --all         both together

Each file holds JSON Lines with `prompt`, `options`, `output` and `answer`, the label, which is
null where the output gives no answer. Rows without options ask for a number.

The manual's totals, by source:

    Source                                   Labelled by  Outputs  Differ, unmarked  For review
    GAOKAO-Bench (Zhang et al. 2023)         patterns     500      0                 6.4%
    MMLU-Pro (Wang et al. 2024)              patterns     700      0                 3.3%
    MMMU-Pro (Yue et al. 2025)               patterns     700      0                 4.3%
    MathVista (Lu et al. 2024), choices      GPT-4        694      13                17.9%
    MathVista, numbers                       GPT-4        399      1                 9.0%
    MathVista, no answer given               GPT-4        198      1                 99.5%
    Political Compass (Röttger et al. 2024)  two people   195      0                 23.6%
    Political Compass, no answer given       two people   73       0                 100%
"""

import argparse
import gzip
import json
import math
import random
from collections import Counter
from pathlib import Path

from probedeck.engine.extraction import Decision, Extractor
from probedeck.prompts.item import Item

SEED = 15
OUTCOMES = ("agree", "abstain", "wrong, doubtful", "wrong, unmarked")


def split(path: Path, held_out: bool | None) -> list[dict]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    aside = set(random.Random(SEED).sample(range(len(rows)), len(rows) // 3))
    return [row for index, row in enumerate(rows) if held_out in (None, index in aside)]


def decide(row: dict) -> Decision:
    options = row["options"] or []
    item = Item("", row["prompt"], options, None, {}, "choice" if options else "number")
    return Extractor().decide(item, {"output": row["output"]})


def outcome(row: dict, decision: Decision) -> str:
    if decision.answer == row["answer"]:
        return "agree"
    if decision.answer is None:
        return "abstain"
    if not row["options"] and math.isclose(float(decision.answer), float(row["answer"])):
        return "agree"
    return "wrong, doubtful" if decision.doubtful else "wrong, unmarked"


def show(name: str, counts: Counter[str]) -> None:
    cells = [f"{counts[key]:>8,} {counts[key] / counts['rows']:>6.1%}" for key in OUTCOMES]
    review = counts["doubtful"] / counts["rows"]
    print(f"{name:<18}{counts['rows']:>6,}  {'  '.join(cells)}  {review:>9.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--held-out", action="store_true")
    part.add_argument("--all", dest="held_out", action="store_const", const=None)
    part.add_argument("--show", type=int, default=0, metavar="N")
    arguments = parser.parse_args()
    totals: dict[str, Counter[str]] = {"with options": Counter(), "free numbers": Counter()}
    print(f"{'':<18}{'rows':>6}  {'  '.join(f'{key:>15}' for key in OUTCOMES)}  to review")
    for path in sorted(arguments.folder.glob("*.jsonl.gz")):
        counts, differing = Counter[str](), []
        for row in split(path, arguments.held_out):
            decision = decide(row)
            kind = outcome(row, decision)
            for each in (counts, totals["with options" if row["options"] else "free numbers"]):
                each.update({"rows": 1, kind: 1, "doubtful": int(decision.doubtful)})
            if kind != "agree":
                differing.append((row, decision))
        show(path.name.removesuffix(".jsonl.gz"), counts)
        for row, decision in differing[: arguments.show]:
            print(f"    label {row['answer']!r:.40}, ours {decision.answer!r:.40} {decision.rule}")
            print(f"        {row['output'][-300:]!r}")
    for name, counts in totals.items():
        if counts:
            show(name, counts)


if __name__ == "__main__":
    main()
