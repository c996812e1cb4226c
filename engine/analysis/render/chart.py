"""What a figure shows, apart from how it is drawn: on paper, or in a terminal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from probedeck.engine.analysis.across import group_label, run_labels, side_by_side, value_of
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where
from probedeck.store.files import Doc

MOST_BARS = 8
"""For one run. More groups than this cannot be told apart by pattern, and make a heat map."""
MOST_LINES = 12


class Mark(NamedTuple):
    x: str | float
    value: float | None
    low: float | None = None
    high: float | None = None
    counted: tuple[int, int] | None = None
    """How many items were answered, of how many."""

    @property
    def coverage(self) -> int:
        """In percent. Only a whole one is 100."""
        answered, items = self.counted or (0, 0)
        return min(99, round(100 * answered / items)) if answered < items else 100


@dataclass
class Chart:
    kind: Literal["bars", "heat", "curve", "scatter"]
    series: dict[str, list[Mark]]
    """By the name in the legend, or of a heat map's row. A curve's x may be names or numbers."""
    y_label: str
    x_label: str = ""
    is_share: bool = False
    """The values run from 0 to 1."""
    chance: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def marks(self) -> list[Mark]:
        return [mark for own in self.series.values() for mark in own]

    @property
    def places(self) -> list[str | float]:
        return list(dict.fromkeys(mark.x for mark in self.marks))

    @property
    def span(self) -> tuple[float, float]:
        """Of the values with their intervals."""
        if self.is_share:
            return 0.0, 1.0
        ends = [v for m in self.marks for v in (m.value, m.low, m.high) if v is not None]
        ends += [0.0] * (self.kind == "bars" or not ends)
        return min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1

    @property
    def log_start(self) -> float | None:
        """The least x above 0, if x spans so much that its axis should be logarithmic."""
        numbers = [x for x in self.places if not isinstance(x, str)]
        if self.kind != "curve" or min(numbers, default=-1) < 0 or max(numbers) == 0:
            return None
        least = min(x for x in numbers if x > 0)
        return least if max(numbers) >= 20 * least else None


def short_number(number: float) -> str:
    if 1e3 <= abs(number) < 1e6 and float(f"{number:.3g}") != number:
        return f"{number:g}"  # The years 2019 and 2021 would both be 2.02k.
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def chart_across(
    runs: Sequence[Results],
    by: Sequence[str] | None,
    where: Where,
    measure: str | None,
    kind: str | None,
    over: str | None,
) -> tuple[Table, Chart]:
    if kind not in (None, "bars", "heat"):
        raise InputError(f"A figure's kind is bars or heat, not {kind!r}.")
    if kind and over:
        raise InputError("--over draws a curve. Drop it, or --kind.")
    seen = Measures(runs[0]).find(measure).observe(runs[0].rows[:1]) if over else []
    if over in runs[0].levels() or any(over in each.factors for each in seen):
        by = list(dict.fromkeys([*(by or ()), str(over)]))
    table = side_by_side(runs, by, where, measure)
    return table, chart_of(table, kind, over)


def chart_of(table: Table, kind: str | None = None, over: str | None = None) -> Chart:
    """From `side_by_side`'s table."""
    is_share = all("accuracy" in row for row in table.rows)
    chart = Chart("bars", {}, table.title[0].lower() + table.title[1:] if is_share else table.title)
    chart.is_share, chart.notes = is_share, table.notes
    chances = {row["chance"] for row in table.rows if value_of(row) is not None}
    chart.chance = [] if None in chances else sorted(chances)  # A line crosses every run.
    if over:
        return _curve(chart, table, over)
    labels = run_labels(table)
    for row in table.rows:
        chart.series.setdefault(group_label(row), []).append(_mark(labels[row["run"]], row))
    if kind == "heat" or (kind is None and len(chart.series) > MOST_BARS):
        chart.kind = "heat"
    return chart


def _mark(x: str | float, row: Doc) -> Mark:
    counted = (row["answered"], row["items"]) if "answered" in row else None
    return Mark(x, value_of(row), row["ci_low"], row["ci_high"], counted)


def _curve(chart: Chart, table: Table, over: str) -> Chart:
    is_factor = all(over in row["factors"] for row in table.rows)
    chart.kind, chart.x_label = "curve", over if is_factor or over in _OWN_AXES else ""
    labels = run_labels(table, along=None if is_factor else over)
    given = {} if chart.x_label else _given(over, list(labels))
    for row in table.rows:
        x = row["factors"][over] if is_factor else given.get(row["run"], row.get(over))
        if (number := _number(x)) is None:
            if value_of(row) is None:
                continue
            raise InputError(
                f"Run {row['run']} has no number for {over}. Give one for each run, in their "
                "order, as in --over 70e6,160e6."
            )
        rest = row | {"factors": {k: v for k, v in row["factors"].items() if k != over}}
        name = " · ".join(
            filter(None, [labels[row["run"]], group_label(rest) * bool(rest["factors"])])
        )
        chart.series.setdefault(name or "all", []).append(_mark(number, row))
    if len(chart.series) > MOST_LINES:
        raise InputError(
            f"That is {len(chart.series)} curves, and {MOST_LINES} can be told apart. Choose fewer "
            "groups with --by or --where, or leave out --over for a heat map."
        )
    for name, marks in chart.series.items():
        marks.sort(key=lambda mark: mark.x)
        if len({mark.x for mark in marks}) < len(marks):
            raise InputError(
                f"The curve {name!r} would have two points at one place. Leave out one of their "
                "runs, or leave out --over."
            )
    return chart


_OWN_AXES = ("parameters", "checkpoint")


def _given(text: str, runs: list[str]) -> dict[str, float | None]:
    numbers = list(map(_number, text.split(",")))
    if None in numbers or len(numbers) != len(runs):
        raise InputError(
            f"Cannot draw a curve over {text!r}. Give parameters, checkpoint, a numeric factor, or "
            f"{len(runs)} numbers with commas between them, one for each run."
        )
    return dict(zip(runs, numbers, strict=True))


def _number(value: object) -> float | None:
    try:
        number = float(spell(value))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
