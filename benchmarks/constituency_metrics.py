"""What the constituency paper's metrics give for kinds of output, and for trained models' outputs.

    python benchmarks/constituency_metrics.py FAVA [OUTPUTS]

Cells are ED / BLEU on novel words. OUTPUTS is what `constituency_training.py` wrote.
"""

import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from rapidfuzz.distance import Levenshtein

from probedeck.engine.core.textmetrics import unigram_bleu
from probedeck.prompts.corpora.constituency.corpus import read_corpus
from probedeck.prompts.corpora.constituency.grammar import FRAMES, WORDINGS
from probedeck.prompts.corpora.constituency.splits import Condition, examples

Rows = list[dict[str, Any]]
TESTS = ("cleft", "proform", "wh")
corpus = read_corpus(Path(sys.argv[1]))


def source(row: dict[str, Any]) -> str:
    return str(row["input"].partition(" ")[2])


def copied(target: str, wording: str = "plain") -> Rows:
    rows = examples(corpus, Condition(target), "novel-words", wording)
    return [row | {"output": source(row)} for row in rows]


def show(label: str, targets: list[Rows], *more: str, mark_apart: bool = False) -> None:
    """The mean over the targets' means."""

    def bleu(*texts: str) -> float:
        return unigram_bleu(*(f"{t[:-1]} {t[-1:]}" if mark_apart else t for t in texts))

    cells = []
    for test in TESTS:
        own = [[row for row in rows if row["factors"]["test"] == test] for rows in targets]
        means = (
            fmean(fmean(metric(row["output"], row["target"]) for row in rows) for rows in own)
            for metric in (Levenshtein.distance, bleu)
        )
        cells.append(" / ".join(f"{mean:.1f}" for mean in means))
    print("|", " | ".join([label, *cells, *more]), "|")


print(f"| Output | {' | '.join(TESTS)} | right | copied | first word copied |")
for frame in FRAMES:
    show(f"The input, {frame}", [copied(frame)])
for name in WORDINGS:
    show(f"The input, {name} wording", [copied(frame, name) for frame in FRAMES])
show("The input, its last mark counted as a word", list(map(copied, FRAMES)), mark_apart=True)
halves = [rows + [row | {"output": row["target"]} for row in rows] for rows in map(copied, FRAMES)]
show("Half the input, half right", halves)
for file in sorted(Path(sys.argv[2]).glob("*.json")) if sys.argv[2:] else ():
    made = json.loads(file.read_text())
    novel = [row for row in made if row["factors"]["split"] == "novel-words"]
    first = [row for row in made if row["factors"]["split"] == "first-word"]
    shares = (
        fmean(row["output"] == row["target"] for row in novel),
        fmean(row["output"] == source(row) for row in novel),
        fmean(row["output"].split()[:1] == source(row).split()[:1] for row in first),
    )
    show(file.stem, [novel], *(f"{share:.0%}" for share in shares))
