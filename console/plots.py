"""Charts in a terminal. Shapes and numbers carry the meaning, and colour only repeats it."""

import math
from collections.abc import Iterator
from itertools import cycle

from rich.cells import cell_len, set_cell_size
from rich.console import Group, RenderableType
from rich.text import Text

from probedeck.console.text import accuracy_bar, one_line, plain
from probedeck.engine.analysis.render.chart import Chart, Mark, short_number

_SHADES = " ░▒▓█"
_MARKS = "ox+*#@%&=~^v"
_COLOURS = ("cyan", "yellow", "magenta", "green", "red", "blue")


def draw_chart(chart: Chart, width: int, height: int = 16) -> RenderableType:
    if all(mark.value is None for mark in chart.marks) and chart.kind != "bars":
        lines: Iterator[Text] = iter([Text("There is nothing to draw yet.")])
    elif chart.kind in ("bars", "heat"):
        lines = (_bars if chart.kind == "bars" else _heat)(chart, width)
    else:
        lines = _points(chart, width, height)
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
    size, (least, most) = max(10, min(60, width - names - 32)), chart.span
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
                counted = "  {:,} of {:,}".format(*mark.counted) if mark.counted else ""
                yield line + Text(counted, "dim")
    if chart.is_share:
        key = "▒ and ─┤ span the 95% interval; ┊ is chance; counts are answered of items."
    else:
        key = f"{one_line(chart.y_label)}. ● is the mean, ├─┤ its 95% interval, and ┊ zero."
    yield Text(key, "dim")


def whiskers(value: float, low: float, high: float, zero: float, size: int) -> Text:
    middle, start, end, origin = (round(share * (size - 1)) for share in (value, low, high, zero))
    cells = ["─" if start < index < end else " " for index in range(size)]
    cells[origin], cells[start], cells[end], cells[middle] = "┊", "├", "┤", "●"
    return Text("".join(cells), "cyan")


def _heat(chart: Chart, width: int) -> Iterator[Text]:
    known = [mark.value for mark in chart.marks if mark.value is not None]
    least, most = chart.span if chart.is_share else (min(known), max(known))

    def cell(mark: Mark | None) -> Text:
        if mark is None or mark.value is None:
            return Text(f"{'–':>{size - 1}} ", "dim")
        shade = _SHADES[min(4, int(5 * (mark.value - least) / (most - least or 1)))]
        partial = "*" if mark.counted and mark.counted[0] < mark.counted[1] else " "
        return Text.assemble(
            (shade * 2, "cyan"), f"{_value(chart, mark.value):>{size - 3}}{partial}"
        )

    size = 4 + max(len(_value(chart, value)) for value in known)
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
    partial = any(m.counted and m.counted[0] < m.counted[1] for m in chart.marks)
    yield Text(f"{one_line(chart.y_label)}, {scale}{'; * not all answered' * partial}.", "dim")


def _points(chart: Chart, width: int, height: int) -> Iterator[Text]:
    import plotext as plot

    places, least = chart.places, chart.log_start

    def at(x: str | float) -> float:
        if isinstance(x, str):
            return places.index(x)
        return math.log10(max(x, least / 10)) if least else x

    plot.clear_figure()
    plot.theme("clear")
    plot.limit_size(False, False)
    plot.plot_size(min(width, 110), height)
    for chance in chart.chance:
        plot.horizontal_line(chance)
    styles = list(zip(chart.series.items(), cycle(_MARKS), cycle(_COLOURS), strict=False))
    for joining in (True, False)[chart.kind == "scatter" :]:
        for (_, marks), symbol, colour in styles:
            known = [(at(mark.x), mark.value) for mark in marks if mark.value is not None]
            xs, ys = [x for x, _ in known], [y for _, y in known]
            dense = chart.kind == "scatter" and len(styles) == 1
            marker = "·" if joining else "braille" if dense else symbol
            (plot.plot if joining else plot.scatter)(xs, ys, marker=marker, color=colour)
    low, high = chart.span
    ticks = [low + (high - low) * step / 4 for step in range(5)]
    plot.ylim(low, high)
    plot.yticks(ticks, [_value(chart, tick) for tick in ticks])
    named = [x for x in places if isinstance(x, str)]
    if chart.kind == "curve":
        # Names go below the plot, which would miscount wide characters.
        labels = [
            str(named.index(x) + 1) if isinstance(x, str) else short_number(x) for x in places
        ]
        plot.xticks(list(map(at, places)), labels)
    yield plain(one_line(chart.y_label), "bold")
    yield Text.from_ansi(plot.build().rstrip("\n"), no_wrap=True)
    numbered = ", ".join(f"{number} {name}" for number, name in enumerate(named, 1))
    axis = ": ".join(
        filter(None, [f"{chart.x_label} (log scale)".strip() if least else chart.x_label, numbered])
    )
    yield Text(one_line(axis + "; ─ is chance" * bool(chart.chance), 2000).lstrip("; "), "dim")
    for (name, marks), symbol, colour in styles if chart.kind == "curve" or len(styles) > 1 else ():
        values = " ".join(
            _value(chart, mark.value) + f" ({mark.coverage}% answered)" * (mark.coverage < 100)
            for mark in (marks if chart.kind == "curve" else ())
        )
        yield Text.assemble((f"{symbol} ", colour), one_line(name), (f"  {values}", "dim"))
