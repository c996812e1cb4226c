"""The extractor against the control study's published answers, and on fresh runs.

    python benchmarks/extraction.py FILE…           files with a `published_answer` column
    python benchmarks/extraction.py --shapes 12 …   with each kind's commonest shapes, to read

A file without that column, such as an export, is held against a whole-name reader instead.

The manual's judgements of who is right are model-labelled, from the commonest two to four shapes of
each kind of disagreement. Its figure for gpt2 is of outputs read by the first release's rules.

In the recorded outputs, the rules find the answer wherever one option is the first line and no
other is named. They find none in any output that is blank or only repeats the prompt.
"""

import argparse
import re
import tempfile
from collections import defaultdict
from pathlib import Path

from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.runs.review_groups import group_by_shape
from probedeck.store.store import Store


def after_echo(row: Row) -> str:
    """Written apart from the extractor, so that it can check it."""
    prompt, output = "".join(row.doc["prompt"].split()), row.doc["output"]
    if not "".join(output.split()).startswith(prompt):
        return str(output)
    ends = [match.end() for match in re.finditer(r"\S", output)]
    return str(output[ends[len(prompt) - 1] :])


def named(row: Row, text: str) -> list[str]:
    options = {option.lower(): option for option in row.doc["options"]}
    pattern = rf"\b(?:{'|'.join(map(re.escape, options))})\b"
    return [options[name.lower()] for name in re.findall(pattern, text, re.I)]


def examine(path: Path, shapes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = [Results(run) for run in import_file(Store(folder), path)]
    rows = [row for run in runs for row in run.rows if "output" in row.doc]
    published = any("published_answer" in row.factors for row in rows)
    kinds: dict[str, list[Row]] = defaultdict(list)
    clear = clear_read = blank = blank_read = 0
    for row in rows:
        text = after_echo(row).strip()
        names = named(row, text)
        other = row.factors.get("published_answer") if published else next(iter(names), None)
        if other != row.answer:
            who = "only we answer" if not other else "both answer" if row.answer else "we abstain"
            kinds[f"{who}: {row.reading['rule']}"].append(row)
        first_line = text.partition("\n")[0].strip(" .\"'()*").lower()
        if len(set(names)) == 1 and first_line == names[0].lower():
            clear, clear_read = clear + 1, clear_read + (row.answer == names[0])
        if not text:
            blank, blank_read = blank + 1, blank_read + (row.answer is not None)
    differing = sum(map(len, kinds.values()))
    print(
        f"\n{path.name}: {len(rows):,} outputs, agreement {1 - differing / len(rows):.1%} with "
        f"{'the published answers' if published else 'the first whole name'}, "
        f"coverage {sum(row.answer is not None for row in rows) / len(rows):.1%}, "
        f"doubtful {sum(row.reading['doubtful'] for row in rows) / len(rows):.1%}\n"
        f"  a lone option on the first line: read {clear_read:,} of {clear:,}; "
        f"blank or echo alone: answered {blank_read:,} of {blank:,}"
    )
    for kind, own in sorted(kinds.items(), key=lambda pair: -len(pair[1])):
        print(f"  {len(own):>7,}  {kind}")
        for group in group_by_shape(own, runs[0].extractor)[:shapes] if shapes else ():
            row = group.rows[0]
            print(f"{len(group.rows):>16,}  {row.answer}  {after_echo(row).strip()[:150]!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--shapes", type=int, default=0)
    arguments = parser.parse_args()
    for file in arguments.files:
        examine(file, arguments.shapes)
