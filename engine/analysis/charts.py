"""The charts that we draw. Each is a function that returns a `Chart`."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from probedeck.engine.analysis.correlation import Correlation
from probedeck.engine.analysis.layouts import run_labels
from probedeck.engine.analysis.render.chart import MOST_LINES, Axis, Chart, Mark
from probedeck.engine.analysis.render.table import Figures, Table
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.summary import Summary, chosen, group_label
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where

MOST_BARS = 8
"""For one run. More groups than this cannot be told apart by pattern, and make a heat map."""
_OWN_AXES = ("parameters", "checkpoint")
_NUMBERS = re.compile(r"[-+\d.eE ]*,[^(]*|[-+\d. ][-+\d.eE ]*")


def bars(table: Table) -> Chart:
    labels, series = run_labels(table), dict[str, list[Mark]]()
    for row in table.rows:
        series.setdefault(group_label(row["factors"]), []).append(_mark(labels[row["run"]], row))
    y = Axis(table.title)
    if all(row["unit"] == "share" for row in table.rows):
        y = Axis("accuracy" if table.title == "Accuracy" else table.title, "share")
    chances = {row["chance"] for row in table.rows if row["value"] is not None}
    chance = [] if None in chances else sorted(chances)  # A line crosses every run.
    return Chart("bars", series, y, chance=chance, notes=table.notes)


def heat_map(table: Table) -> Chart:
    return replace(bars(table), kind="heat")


KINDS: dict[str, Callable[[Table], Chart]] = {"bars": bars, "heat": heat_map}
"""What `figure --kind` offers. Each gets the table of `side_by_side`."""


def usual_chart(table: Table) -> Chart:
    chart = bars(table)
    return heat_map(table) if len(chart.series) > MOST_BARS else chart


def chart_across(
    runs: Sequence[Results],
    by: Sequence[str] | None,
    where: Where,
    measure: str | None,
    kind: str | None,
    over: str | None,
) -> tuple[Table, Chart]:
    """What `figure` draws."""
    if kind and kind not in KINDS:
        raise InputError(f"Unknown kind of figure {kind!r}. {suggest(kind, KINDS)}")
    if kind and over:
        raise InputError("--over draws a curve. Drop it, or --kind.")
    columns = Measures(runs[0]).columns
    if over and (over in columns or not (over in _OWN_AXES or _NUMBERS.fullmatch(over))):
        by = list(dict.fromkeys([*(by or ()), over]))
    table = side_by_side(runs, by, where, measure)
    return table, curve(table, over) if over else KINDS[kind](table) if kind else usual_chart(table)


def _mark(x: str | float, row: Figures) -> Mark:
    counted = (row["answered"], row["items"]) if "answered" in row else None
    return Mark(x, row["value"], row["ci_low"], row["ci_high"], counted)


def curve(table: Table, over: str) -> Chart:
    """Over a factor, one of `_OWN_AXES`, or a number for each run with commas between them."""
    is_factor = all(over in row["factors"] for row in table.rows)
    is_named = is_factor or over in _OWN_AXES
    labels = run_labels(table, along=None if is_factor else over)
    given = {} if is_named else _given(over, list(labels))
    series: dict[str, list[Mark]] = {}
    for row in table.rows:
        x = row["factors"][over] if is_factor else given.get(row["run"], row.get(over))
        if (number := _number(x)) is None:
            if row["value"] is None:
                continue
            raise InputError(
                f"Run {row['run']} has no number for {over}. Give one for each run, in their "
                "order, as in --over 70e6,160e6."
            )
        rest = {name: level for name, level in row["factors"].items() if name != over}
        name = " · ".join(filter(None, [labels[row["run"]], group_label(rest) if rest else ""]))
        series.setdefault(name or "all", []).append(_mark(number, row))
    if len(series) > MOST_LINES:
        raise InputError(
            f"That is {len(series)} curves, and {MOST_LINES} can be told apart. Choose fewer "
            "groups with --by or --where, or leave out --over for a heat map."
        )
    for name, marks in series.items():
        marks.sort(key=lambda mark: mark.x)
        if len({mark.x for mark in marks}) < len(marks):
            raise InputError(
                f"The curve {name!r} would have two points at one place. Leave out one of their "
                "runs, or leave out --over."
            )
    chart = replace(bars(table), kind="curve", series=series)
    numbers = list(map(float, chart.places))
    is_wide = min(numbers, default=-1) >= 0 and max(numbers) >= 20 * chart.least_x
    return replace(chart, x=Axis(over if is_named else "", "log" if is_wide else "linear"))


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


def region_chart(results: Results, by: list[str], where: Where) -> Chart:
    """Mean surprisal at each region, with a line for each group."""
    table, region = Observations.of(results), ["region", "region_name"]
    if table.measures.part != "region":
        raise InputError("This run has no regions. Give its study a [regions] section.")
    table = chosen(table, measure := table.measures.find("bits"), by, where)
    if len(set(table.keys(region))) > len(set(table.keys(["region"]))):
        raise InputError("These items have different regions. Choose one suite with --where.")
    chart = Chart("curve", {}, Axis("surprisal, in bits"), Axis("region"))
    for levels, own in table.groups(by):
        chart.series[group_label(levels)] = [
            _mark(spell(at["region_name"]), Summary(here, measure).figures())
            for at, here in own.groups(region)
        ]
    if len(chart.series) > MOST_LINES:
        raise InputError(f"That is {len(chart.series)} lines. Choose fewer with --by or --where.")
    return chart


def scatter_chart(found: Correlation) -> Chart:
    chart = Chart("scatter", {}, y=Axis(found.labels[1]), x=Axis(found.labels[0]))
    for own, other, levels in found.points:
        name = group_label(levels if len(found.table.rows) <= MOST_LINES else {})
        chart.series.setdefault(name, []).append(Mark(own, other))
    return chart
