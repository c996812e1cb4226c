"""The charts that we draw. Each is a function that returns a `Chart`."""

import math
from collections.abc import Sequence

from probedeck.engine.analysis.across import group_label, run_labels, side_by_side, value_of
from probedeck.engine.analysis.correlation import Correlation
from probedeck.engine.analysis.render.chart import Chart, Mark
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.summary import in_groups, observed, summarised
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where
from probedeck.store.files import Doc


def _label(by: Sequence[str], levels: Sequence[object]) -> str:
    """A level such as `true` or `2` says nothing without its factor."""
    named = zip(by, levels, strict=True)
    return " · ".join(v if isinstance(v, str) else f"{n} {spell(v)}" for n, v in named) or "all"


def region_chart(
    results: Results, by: list[str] | None = None, where: Where | None = None
) -> Chart:
    """Mean surprisal at each region, with a line for each condition."""
    measures = Measures(results)
    if (measure := measures.offered.get("bits")) is None or measure.part != "region":
        raise InputError("This run has no regions. Give its study a [regions] section.")
    by = (measures.conditions or results.spec.group_by) if by is None else by
    seen = observed(results, measure, where, by)
    if len({(e.factors["region"], e.factors["region_name"]) for e in seen}) > len(
        {each.factors["region"] for each in seen}
    ):
        raise InputError("These items have different regions. Choose one suite with --where.")
    chart = Chart("curve", {}, "surprisal, in bits", "region")
    for key, own in in_groups(seen, by).items():
        marks = chart.series[_label(by, key)] = []
        for (_, name), region in in_groups(own, ["region", "region_name"]).items():
            mean = summarised(region, binary=False)
            marks.append(Mark(spell(name), mean["mean"], mean["ci_low"], mean["ci_high"]))
    if len(chart.series) > MOST_LINES:
        raise InputError(f"That is {len(chart.series)} lines. Choose fewer with --by or --where.")
    return chart


def scatter_chart(found: Correlation) -> Chart:
    by = found.by if len(found.table.rows) <= MOST_LINES else []
    chart = Chart("scatter", {}, found.labels[1], found.labels[0])
    for own, other, each in found.points:
        name = _label(by, [each.factors.get(factor) for factor in by])
        chart.series.setdefault(name, []).append(Mark(own, other))
    return chart


MOST_BARS = 8
"""For one run. More groups than this cannot be told apart by pattern, and make a heat map."""
MOST_LINES = 12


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
