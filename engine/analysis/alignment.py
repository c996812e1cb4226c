"""Several runs' records, item by item."""

from collections import Counter
from collections.abc import Sequence

from probedeck.engine.analysis.compare import _from_other_data
from probedeck.engine.runs.results import Results, Row

Line = list[Row | None]
"""One item's record in each run."""


def align(runs: Sequence[Results]) -> list[Line]:
    """Records share a line where `compare` would pair them. Repeats go in their order."""
    field = "prompt" if any(run.spec.ids == "prompt" for run in runs) else "id"
    found: dict[tuple[str, int], list[Line]] = {}
    for place, run in enumerate(runs):
        times = Counter[str]()
        for row in sorted(run.rows, key=lambda each: each.doc["repeat"]):
            times[name := row.doc[field]] += 1
            lines = found.setdefault((name, times[name]), [])
            line = next((each for each in lines if _belongs(runs, each, run, row)), None)
            if line is None:
                line = [None for _ in runs]
                lines.append(line)
            line[place] = row
    return [line for lines in found.values() for line in lines]


def _belongs(runs: Sequence[Results], line: Line, run: Results, row: Row) -> bool:
    owner, first = next((owner, each) for owner, each in zip(runs, line, strict=True) if each)
    return not _from_other_data(owner, run, first, row)


def disagree(line: Line) -> bool:
    """Whether the answers differ. No answer is an answer here; an error or a gap is not."""
    return len({row.answer for row in line if row and row.verdict != "error"}) > 1
