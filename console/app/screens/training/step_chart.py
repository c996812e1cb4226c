"""A line chart over training steps, with axes that suit its quantity and a key below it."""

import math
from dataclasses import dataclass
from statistics import fmean

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static
from textual_plotext import PlotextPlot

from probedeck.console.text import one_line
from probedeck.engine.analysis.learning import MOST_CURVES

MOST_POINTS, MOST_MARKS = 200, 12
LEAST_PLOT_ROWS = 6
# Each line has a mark of its own, so that none depends on colour.
_MARKS = "•xo+*#@%"
_COLOURS = ("cyan", "yellow", "magenta", "green", "red", "blue", "white", "orange")
Points = list[tuple[int, float]]


@dataclass
class Drawing:
    title: str
    lines: dict[str, Points]
    percent: bool = False
    """The values run from 0 to 100."""
    from_zero: bool = False
    log: bool = False
    note: str = ""


def figure(value: float, percent: bool = False) -> str:
    return f"{value:.1f}" if percent else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def thinned(points: Points) -> Points:
    """Means of neighbouring steps, so that a long history draws as fast as a short one."""
    size = -(-len(points) // MOST_POINTS) or 1
    chunks = (points[start : start + size] for start in range(0, len(points), size))
    return [(chunk[-1][0], fmean(value for _, value in chunk)) for chunk in chunks]


def smoothed(points: Points, window: int) -> Points:
    """Each value as the mean of the last `window`."""
    total, means = 0.0, []
    for index, (step, value) in enumerate(points):
        total += value - (points[index - window][1] if index >= window else 0.0)
        means.append((step, total / min(window, index + 1)))
    return means


def round_ticks(low: float, high: float, most: int) -> list[float]:
    """Evenly spaced round numbers that span the range."""
    if high <= low:
        high = low + (abs(low) or 1.0)
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    for gap in (unit * times for times in (1, 2, 5, 10, 20, 50)):
        first, last = math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9)
        if last - first < most:
            break
    return [index * gap for index in range(first, last + 1)]


def value_axis(drawing: Drawing, most: int) -> dict[float, str]:
    """Each tick's label by its position. On a log scale, positions are powers of ten."""
    values = [value for points in drawing.lines.values() for _, value in points]
    if drawing.percent:
        return {tick: str(tick) for tick in range(0, 101, 25 if most >= 5 else 50)}
    if drawing.log:
        powers = [math.log10(value) for value in values if value > 0] or [0.0]
        low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
        gap = math.ceil((high - low) / (most - 1))
        return {power: f"{10.0**power:g}" for power in range(low, high + gap, gap)}
    ticks = round_ticks(min([*values, *[0.0] * drawing.from_zero]), max(values), most)
    return {tick: f"{tick:g}" for tick in ticks}


def flowed(entries: list[Text], width: int) -> list[Text]:
    """Lines that break between entries, and never within one."""
    lines: list[Text] = []
    for entry in entries:
        if lines and lines[-1].cell_len + 2 + entry.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], "  ", entry)
        else:
            lines.append(entry)
    return lines


class Chart(Vertical):
    DEFAULT_CSS = "Chart > Static { height: auto; padding-left: 1; text-wrap: nowrap; }"

    def __init__(self, id: str) -> None:
        super().__init__(id=id, classes="pane")
        self._plot, self._key = PlotextPlot(), Static()
        self._shown: tuple[Drawing, int, int | None] = Drawing("", {}), 0, None

    def compose(self) -> ComposeResult:
        yield self._plot
        yield self._key

    def on_resize(self) -> None:
        self.draw(*self._shown)

    def draw(self, drawing: Drawing, last_step: int, marked: int | None) -> None:
        """The key gives each line's value at the marked step, or else its latest."""
        self._shown = drawing, last_step, marked
        self.border_title = Text(one_line(drawing.title))
        self.border_subtitle = Text(one_line(drawing.note))
        lines = [(label, points) for label, points in drawing.lines.items() if points]
        self._draw_key(drawing, lines, marked)
        plt = self._plot.plt
        plt.clear_figure()
        plt.frame(False)
        if lines and marked is not None:
            plt.vertical_line(marked, "gray")
        marks = []
        for (_, points), mark, colour in zip(lines, _MARKS, _COLOURS, strict=False):
            if drawing.log:
                points = [(step, math.log10(value)) for step, value in points if value > 0]
            if points := thinned(points):
                plt.plot(*zip(*points, strict=True), marker="braille", color=colour)
                marks.append((points[:: -math.ceil(len(points) / MOST_MARKS)], mark, colour))
        for points, mark, colour in marks:  # Last, so that no line covers one.
            plt.scatter(*zip(*points, strict=True), marker=mark, color=colour)
        if lines:
            axis = value_axis(drawing, 6 if self.size.height > 14 else 4)
            plt.ylim(min(axis), max(axis))
            plt.yticks(list(axis), list(axis.values()))
            ticks = [tick for tick in round_ticks(0, max(last_step, 5), 6) if tick <= last_step]
            plt.xlim(0, max(1, last_step))
            plt.xticks(ticks, [f"{tick:.0f}" for tick in ticks])
        self._plot.refresh()

    def _draw_key(
        self, drawing: Drawing, lines: list[tuple[str, Points]], marked: int | None
    ) -> None:
        entries, width = [], self.size.width - 1
        for (label, points), mark, colour in zip(lines, _MARKS, _COLOURS, strict=False):
            so_far = [value for step, value in points if marked is None or step <= marked]
            shown = figure(so_far[-1], drawing.percent) if so_far else ""
            text = " ".join(filter(None, [one_line(label, max(8, width - 3 - len(shown))), shown]))
            entries.append(Text.assemble((mark, f"bold {colour}"), f" {text}"))
        if len(lines) > MOST_CURVES:
            entries.append(Text(f"{len(lines) - MOST_CURVES} more are not drawn", "dim"))
        rows, most = flowed(entries, width), max(1, self.size.height - LEAST_PLOT_ROWS)
        if len(rows) > most:
            rows[most - 1 :] = [Text("… z shows the rest", "dim")]
        self._key.update(Text("\n").join(rows))
