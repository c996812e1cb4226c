"""Any chart in a terminal. Shapes and numbers carry the meaning, and colour only repeats it."""

import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from statistics import fmean

from rich.cells import cell_len, set_cell_size
from rich.console import Group, RenderableType
from rich.text import Text

from probedeck.console.text import accuracy_bar, one_line, plain
from probedeck.engine.analysis.render.chart import Chart, Mark, short_number

_SHADES = " ░▒▓█"
_SYMBOLS = "•xo+*#@%&=~^"
_COLOURS = ("cyan", "yellow", "magenta", "green", "red", "blue", "white")
MOST_POINTS, MOST_SYMBOLS = 200, 12
_PLOTEXT = threading.Lock()
"""It has one figure for all threads, and the console's commands run in threads of their own."""


def draw_chart(chart: Chart, width: int) -> RenderableType:
    if not chart.values and chart.kind != "bars":
        lines: Iterator[Text] = iter([Text("There is nothing to draw yet.")])
    elif chart.kind in ("bars", "heat"):
        lines = (_bars if chart.kind == "bars" else _heat)(chart, width)
    else:
        lines = _points(chart, width)
    return Group(*lines, *map(plain, chart.notes))


def _value(chart: Chart, value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}" if chart.is_share else f"{value:.3g}"


def _fitted(text: str, width: int) -> str:
    """The middle gives way, since names of one family differ at either end."""
    if cell_len(text := one_line(text)) > width:
        tail = set_cell_size(text[::-1], width // 2)[::-1]
        text = f"{set_cell_size(text, width - width // 2 - 1)}…{tail}"
    return set_cell_size(text, width)


def _bars(chart: Chart, width: int) -> Iterator[Text]:
    names = min(width // 3, max((cell_len(name) for name in chart.series), default=0))
    counts = max((len(mark.tally) for mark in chart.marks), default=0)
    size, (least, most) = max(10, min(60, width - names - max(32, counts + 10))), chart.span
    chance = chart.chance[0] if len(chart.chance) == 1 else None
    for place in chart.places:
        yield plain(one_line(str(place)), "bold")
        for name, marks in chart.series.items():
            for mark in (mark for mark in marks if mark.x == place):
                line = Text(f"  {_fitted(name, names)} ")
                if mark.value is not None:
                    ends = [mark.value if v is None else v for v in mark[1:4]]
                    value, low, high = ((end - least) / (most - least) for end in ends)
                    if chart.is_share:
                        line += accuracy_bar(value, low, high, size, chance)
                    else:
                        line += whiskers(value, low, high, -least / (most - least), size)
                    line += f" {_value(chart, mark.value):>4}"
                yield line + Text(f"  {mark.tally}".rstrip(), "dim")
    if chart.is_share:
        key = f"{one_line(chart.y.label)}. ▒─┤ is the 95% interval"
        key += "." if chance is None else "; ┊ is chance."
    else:
        key = f"{one_line(chart.y.label)}. ● is the value, ├─┤ its 95% interval, and ┊ zero."
    yield Text(key, "dim")


def whiskers(value: float, low: float, high: float, zero: float, size: int) -> Text:
    middle, start, end, origin = (round(share * (size - 1)) for share in (value, low, high, zero))
    cells = ["─" if start < index < end else " " for index in range(size)]
    cells[origin], cells[start], cells[end], cells[middle] = "┊", "├", "┤", "●"
    return Text("".join(cells), "cyan")


def _heat(chart: Chart, width: int) -> Iterator[Text]:
    least, most = chart.span

    def cell(mark: Mark | None) -> Text:
        if mark is None or mark.value is None:
            return Text(f"{'–':>{size - 1}} ", "dim")
        shade = _SHADES[min(4, int(5 * (mark.value - least) / (most - least)))]
        partial = "*" if mark.coverage < 100 else " "
        return Text.assemble(
            (shade * 2, "cyan"), f"{_value(chart, mark.value):>{size - 3}}{partial}"
        )

    size = 4 + max(len(_value(chart, value)) for value in chart.values)
    longest = max(map(cell_len, chart.series))
    names = min(longest, max(width // 3, width - 1 - size * len(chart.places)))
    across, places = max(1, (width - names - 1) // size), list(enumerate(chart.places, 1))
    for number, place in places:
        yield Text.assemble((f"{number:>2} ", "bold"), one_line(str(place)))
    for start in range(0, len(places), across):
        part = places[start : start + across]
        yield Text(" " * names + "".join(f"{number:>{size}}" for number, _ in part), "bold")
        for name, marks in chart.series.items():
            own = {mark.x: mark for mark in marks}
            yield Text.assemble(_fitted(name, names), " ", *(cell(own.get(x)) for _, x in part))
    scale = f"from {_value(chart, least)} (blank) to {_value(chart, most)} (█)"
    starred = "; * not all answered" if chart.is_partial else ""
    yield Text(f"{one_line(chart.y.label)}, {scale}{starred}.", "dim")


def _points(chart: Chart, width: int) -> Iterator[Text]:
    yield plain(one_line(chart.y.label), "bold")
    yield draw_plot(chart, min(width, 110), 16)
    # Names go below the plot, which would miscount wide characters.
    names = ", ".join(f"{n} {x}" for n, x in enumerate(chart.places, 1) if isinstance(x, str))
    label = f"{chart.x.label} (log scale)".strip() if chart.x.scale == "log" else chart.x.label
    key = [": ".join(filter(None, [label, names])), "─ is chance" if chart.chance else ""]
    key.append("a calibrated model is on the diagonal" if chart.has_diagonal else "")
    yield Text(one_line("; ".join(filter(None, key)), 2000), "dim")
    for name, marks, symbol, colour in styled(chart):
        if chart.kind == "curve":
            values = " ".join(_answered(chart, mark) for mark in marks)
            yield Text.assemble((f"{symbol} ", colour), one_line(name), (f"  {values}", "dim"))
        elif len(chart.series) > 1:
            yield Text.assemble((f"{symbol} ", colour), one_line(name))


def _answered(chart: Chart, mark: Mark) -> str:
    value = _value(chart, mark.value)
    return f"{value} ({mark.coverage}% answered)" if mark.coverage < 100 else value


def styled(chart: Chart) -> Iterator[tuple[str, list[Mark], str, str]]:
    """Each series' name and marks, with its symbol and its colour."""
    return zip(chart.series, chart.series.values(), cycle(_SYMBOLS), cycle(_COLOURS), strict=False)


def draw_plot(
    chart: Chart, width: int, height: int, framed: bool = True, cursor: float | None = None
) -> Text:
    """A curve or a scatter with its axes, and an upright line where x is `cursor`."""
    import plotext as plot

    if chart.kind == "curve":
        chart = replace(chart, series={name: _thinned(own) for name, own in chart.series.items()})
    if not chart.values or min(width, height) < 3:
        return Text()
    at, x_ticks = _x_axis(chart)
    y_ticks = y_axis(chart, 6 if height > 12 else 4)
    with _PLOTEXT:
        plot.clear_figure()
        plot.theme("clear")
        plot.limit_size(False, False)
        plot.plot_size(width, height)
        plot.frame(framed)
        for chance in chart.chance:
            plot.horizontal_line(chance)
        if chart.has_diagonal:
            plot.plot([0, 1], [0, 1], marker="·", color="gray")
        if cursor is not None:
            plot.vertical_line(cursor, "gray")
        dots = []
        for _, marks, symbol, colour in styled(chart):
            points = [(at[mark.x], mark.value) for mark in marks if mark.value is not None]
            if chart.y.scale == "log":
                points = [(x, math.log10(y)) for x, y in points if y > 0]
            if points and chart.kind == "curve":
                plot.plot(*zip(*points, strict=True), marker="braille", color=colour)
                if len(points) > 2 * MOST_SYMBOLS:
                    points = points[:: -math.ceil(len(points) / MOST_SYMBOLS)]
            is_dense = chart.kind == "scatter" and len(chart.series) == 1
            dots.append((points, "braille" if is_dense else symbol, colour))
        for points, symbol, colour in dots:  # Last, so that no line covers one.
            if points:
                plot.scatter(*zip(*points, strict=True), marker=symbol, color=colour)
        ends = [*at.values(), *chart.x.holds]
        if max(ends) > min(ends):
            plot.xlim(min(ends), max(ends))
        plot.xticks(list(x_ticks), list(x_ticks.values()))
        plot.ylim(min(y_ticks), max(y_ticks))
        plot.yticks(list(y_ticks), list(y_ticks.values()))
        return Text.from_ansi(plot.build().rstrip("\n"), no_wrap=True)


def _thinned(marks: list[Mark]) -> list[Mark]:
    """Means of neighbours, so that a long curve draws as fast as a short one."""
    if (size := math.ceil(len(marks) / MOST_POINTS)) <= 1 or isinstance(marks[0].x, str):
        return marks
    chunks = (marks[start : start + size] for start in range(0, len(marks), size))
    known = ((own[-1].x, [m.value for m in own if m.value is not None]) for own in chunks)
    return [Mark(x, fmean(values) if values else None) for x, values in known]


def _x_axis(chart: Chart) -> tuple[dict[str | float, float], dict[float, str]]:
    """Each x's position, and each tick's label by its position. Names are numbered."""
    places = chart.places
    if any(isinstance(x, str) for x in places):
        at: dict[str | float, float] = {x: number for number, x in enumerate(places, 1)}
        return at, {number: str(number) for number in at.values()}
    at = {x: float(x) for x in places}
    if chart.x.scale == "share":
        return at, {tick / 100: f"{tick}%" for tick in range(0, 101, 25)}
    if chart.x.scale == "log":
        zero = chart.least_x / 10
        at = {x: math.log10(max(float(x), zero)) for x in places}
    elif chart.kind == "scatter" or chart.x.holds or len(places) > MOST_SYMBOLS:
        ends = [*at.values(), *chart.x.holds]
        ticks = (tick for tick in _round_ticks(min(ends), max(ends), 7) if tick >= min(ends))
        return at, {tick: short_number(tick) for tick in ticks if tick <= max(ends)}
    return at, {position: short_number(float(x)) for x, position in at.items()}


def y_axis(chart: Chart, most: int) -> dict[float, str]:
    """Each tick's label by its position. On a log scale, positions are powers of ten."""
    if chart.is_share:
        return {tick / 100: f"{tick}%" for tick in range(0, 101, 25 if most >= 5 else 50)}
    if chart.y.scale == "log":
        powers = [math.log10(value) for value in chart.values if value > 0] or [0.0]
        low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
        gap = math.ceil((high - low) / (most - 1))
        return {power: f"{10.0**power:g}" for power in range(low, high + gap, gap)}
    return {tick: f"{tick:g}" for tick in _round_ticks(*chart.span, most)}


def _round_ticks(low: float, high: float, most: int) -> list[float]:
    """Evenly spaced round numbers that span the range."""
    if high <= low:
        high = low + (abs(low) or 1.0)
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    for gap in (unit * times for times in (1, 2, 5, 10, 20, 50)):
        first, last = math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9)
        if last - first < most:
            break
    return [index * gap for index in range(first, last + 1)]
