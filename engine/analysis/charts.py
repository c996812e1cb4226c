"""The charts that we draw. Each is a function that returns a `Chart`."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from probedeck.engine.analysis.correlation import Correlation, in_words
from probedeck.engine.analysis.layouts import run_labels
from probedeck.engine.analysis.presenting import By, tabulated
from probedeck.engine.analysis.render.chart import MOST_LINES, Axis, Chart, Mark
from probedeck.engine.analysis.render.style import Style, binned
from probedeck.engine.analysis.render.table import Figures, Table
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.signing import sign
from probedeck.engine.analysis.summary import (
    Summary,
    chosen,
    group_label,
    summaries,
    tally,
    unit_of_change,
)
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, grouped

MOST_BARS = 8
"""For one run. More groups than this cannot be told apart by pattern, and make a heat map."""
_CONFIDENCE = "share(answer)"
_OWN_AXES = ("parameters", "checkpoint")
_NUMBERS = re.compile(r"[-+\d.eE ]*,[^(]*|[-+\d. ][-+\d.eE ]*")


def bars(table: Table) -> Chart:
    for row in (row for row in table.rows if isinstance(row["value"], str)):
        raise InputError(f"{row['measure']} gives words, which cannot be drawn. Make a table.")
    measures = {row["measure"]: row["unit"] for row in table.rows}
    if len(units := set(measures.values())) > 1:
        raise InputError("These measures have different units, so draw each by itself.")
    labels, series = run_labels(table), dict[str, list[Mark]]()
    for row in table.rows:
        series.setdefault(_series(row, measures), []).append(_mark(labels[row["run"]], row))
    name, unit = ", ".join(measures), units.pop() if units else ""
    y = Axis(name, "share") if unit == "share" else _axis(name, unit_of_change(unit))
    chances = {row["chance"] for row in table.rows if row["value"] is not None}
    chance = [] if None in chances else sorted(chances)  # A line crosses every run.
    return Chart("bars", series, y, Axis(), chance, table.notes, table.signatures, _legend(table))


def _axis(name: str, unit: str) -> Axis:
    name = "surprisal" if name == unit == "bits" else name
    return Axis(f"{name} ({unit})" if unit and f"({unit})" not in name else name)


def _series(row: Figures, measures: Collection[str], without: str = "") -> str:
    levels = {name: level for name, level in row["factors"].items() if name != without}
    parts = [group_label(levels) if levels else "", row["measure"] * (len(measures) > 1)]
    return ", ".join(filter(None, parts)) or "all"


def _legend(table: Table) -> str:
    """The factors, unless each entry names them itself."""
    levels = [pair for row in table.rows for pair in row["factors"].items()]
    return ", ".join(dict(levels)) if all(isinstance(v, str) for _, v in levels) else ""


def heat_map(table: Table) -> Chart:
    return replace(bars(table), kind="heat")


KINDS: dict[str, Callable[[Table], Chart]] = {"bars": bars, "heat": heat_map}
"""What `figure --kind` offers besides a reliability curve. Each gets `side_by_side`'s table."""
RELIABILITY = "reliability"


def usual_chart(table: Table) -> Chart:
    chart = bars(table)
    return heat_map(table) if len(chart.series) > MOST_BARS else chart


def chart_across(
    runs: Sequence[Results],
    by: By,
    where: Where,
    measures: Sequence[str] = (),
    kind: str | None = None,
    over: str | None = None,
    overall: bool = False,
    style: Style | None = None,
    depth: int | None = None,
) -> tuple[Table, Chart]:
    """What `figure` draws, and the table behind it."""
    if kind and kind not in (*KINDS, RELIABILITY):
        raise InputError(f"Unknown kind of figure {kind!r}. {suggest(kind, [*KINDS, RELIABILITY])}")
    if kind == RELIABILITY:
        if not over and not all(any("scores" in row.doc for row in run.rows) for run in runs):
            raise InputError(
                "Without the options' scores, an answer has no confidence. Run with --mode score, "
                "or name a column of probabilities with --over."
            )
        over = over or _CONFIDENCE
        over = over if binned(over) else f"bin({over}, 0.1)"
    elif kind and over:
        raise InputError("--over draws a curve. Drop it, or --kind.")
    if over and overall:
        raise InputError("A curve has no place for --overall. Drop it, or --over.")
    is_own = over in _OWN_AXES or _NUMBERS.fullmatch(over or "")
    if is_factor := bool(over and (over in Measures(runs[0]).columns or not is_own)):
        by = list(dict.fromkeys([*(by or ()), str(over)]))
    found = binned(over or "")

    def make(measure: str | None, by: By) -> Table:
        table = side_by_side(runs, by, where, measure, depth=1 if over else depth)
        if found:
            _place_in_bins(table, runs, where, found[0])
        return table

    table = tabulated(make, measures, by, overall)
    if not table.rows:
        raise InputError("There is nothing to draw. Loosen the filter.")
    shown = (style := style or Style()).applied(table)
    if not over:
        chart = KINDS[kind](shown) if kind else usual_chart(shown)
    else:
        chart = curve(shown, style.name(over) if is_factor else over)
        if found:
            usual = "confidence" if found[0] == _CONFIDENCE else found[0]
            label = style.name(over, found[0], usual)
            chart.x = Axis(f"mean {usual}" if label == usual else label)
        elif not is_factor:
            chart.x = chart.x._replace(label=style.name(chart.x.label or "x", chart.x.label))
        chart.series = _renamed(chart.series, style)
    style.warn_of_unused()
    return table, _reliability(chart) if kind == RELIABILITY else chart


def _renamed(series: dict[str, list[Mark]], style: Style) -> dict[str, list[Mark]]:
    """A family of models has its name only once the curves are known."""
    own = {n if n in style.rename.values() else style.name(n): marks for n, marks in series.items()}
    return own if len(own) == len(series) else series


def _place_in_bins(table: Table, runs: Sequence[Results], where: Where, x: str) -> None:
    """Gives each row the mean of `x`, over the records that its own figure is of."""
    if lacking := next((row for row in table.rows if row["missing"] and "mean" in row), None):
        where = where | {f"({lacking['measure']}) is not missing": ["true"]}
    for ids, rows in grouped(table.rows, (row["run"] for row in table.rows)).items():
        own = Observations.of(*(run for run in runs if run.folder.id in ids.split(",")))
        found = summaries(own, own.measures.find(x), list(rows[0]["factors"]), where)
        means = {repr(row["factors"]): row["value"] for row in found}
        for row in rows:
            row["x"] = means.get(repr(row["factors"]))


def _reliability(chart: Chart) -> Chart:
    if not chart.is_share or not all(0 <= float(x) <= 1 for x in chart.places):
        raise InputError(
            "A reliability curve sets a rate against a confidence from 0 to 1. Give a test as "
            "--measure, and a probability as --over, such as 'percent / 100'."
        )
    return replace(chart, x=Axis(chart.x.label, "share", (0, 1)), chance=[], has_diagonal=True)


def _mark(x: str | float, row: Figures) -> Mark:
    counted = (row["answered"], row["items"]) if "answered" in row else None
    value, low, high = (
        100 * row[key] if row["unit"] == "change" and row[key] is not None else row[key]
        for key in ("value", "ci_low", "ci_high")
    )
    return Mark(x, value, low, high, counted, tally(row) if counted else "")


def curve(table: Table, over: str) -> Chart:
    """Over a factor, one of `_OWN_AXES`, or a number for each run with commas between them."""
    is_factor = all(over in row["factors"] for row in table.rows)
    is_named = is_factor or over in _OWN_AXES
    chart, measures = bars(table), {row["measure"] for row in table.rows}
    labels = run_labels(table, along=None if is_factor else over)
    given = {} if is_named else _given(over, list(labels))
    xs = [
        row.get("x", row["factors"][over]) if is_factor else given.get(row["run"], row.get(over))
        for row in table.rows
    ]
    are_words = is_factor and any(x is not None and _number(x) is None for x in xs)
    series: dict[str, list[Mark]] = {}
    for row, x in zip(table.rows, xs, strict=True):
        if x is None and (is_factor or row["value"] is None):
            continue
        if x is None:
            raise InputError(
                f"{row['model']} has no number for {over}. Give one for each run, in their order, "
                "as in --over 70e6,160e6."
            )
        parts = labels[row["run"]], _series(row, measures, over)
        name = ", ".join(part for part in parts if part not in ("", "all")) or "all"
        series.setdefault(name, []).append(_mark(spell(x) if are_words else float(x), row))
    if len(series) > MOST_LINES:
        raise InputError(
            f"That is {len(series)} curves, and {MOST_LINES} can be told apart. Choose fewer "
            "groups with --by or --where, or leave out --over for a heat map."
        )
    for name, marks in series.items():
        marks.sort(key=lambda mark: 0 if are_words else mark.x)
        if len({mark.x for mark in marks}) < len(marks):
            raise InputError(
                f"The curve {name!r} would have two points at one place. Leave out one of their "
                "runs, or leave out --over."
            )
    chart = replace(chart, kind="curve", series=series, legend="")
    numbers = [] if are_words else list(map(float, chart.places))
    is_wide = min(numbers, default=-1) >= 0 and max(numbers) >= 20 * chart.least_x
    gaps = {round(b - a, 9) for a, b in pairwise(sorted(numbers))}
    is_wide &= len(gaps) > 1 or len(numbers) < 3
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
    chart = Chart("curve", {}, Axis("surprisal (bits)"), Axis("region"))
    chart.signatures = sign(Table("", [], []), results).signatures
    for levels, own in table.groups(by):
        chart.series[group_label(levels)] = [
            _mark(spell(at["region_name"]), Summary(here, measure).figures())
            for at, here in own.groups(region)
        ]
    if len(chart.series) > MOST_LINES:
        raise InputError(f"That is {len(chart.series)} lines. Choose fewer with --by or --where.")
    return chart


def scatter_chart(found: Correlation, style: Style | None = None) -> Chart:
    x, y = (_axis((style or Style()).name(name), unit) for name, unit in found.labels)
    chart = Chart("scatter", {}, y, x, signatures=found.table.signatures)
    if are_told_apart := len(found.table.rows) <= MOST_LINES:
        chart.result = " ".join(map(in_words, found.table.rows))
    for own, other, levels in found.points:
        name = group_label(levels if are_told_apart else {})
        chart.series.setdefault(name, []).append(Mark(own, other))
    return chart
