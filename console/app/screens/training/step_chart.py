"""A pane with a chart over training steps, and below it each line's value at one step."""

from dataclasses import replace
from itertools import islice

from rich.text import Text
from textual.widgets import Static

from probedeck.console.plots import draw_plot, styled
from probedeck.console.text import one_line
from probedeck.engine.analysis.render.chart import Axis, Chart, Mark
from probedeck.engine.analysis.training_history import MOST_CURVES

LEAST_PLOT_ROWS = 6


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def flowed(entries: list[Text], width: int) -> list[Text]:
    """Lines that break between entries, and never within one."""
    lines: list[Text] = []
    for entry in entries:
        if lines and lines[-1].cell_len + 2 + entry.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], "  ", entry)
        else:
            lines.append(entry)
    return lines


class StepChart(Static):
    DEFAULT_CSS = "StepChart { height: 1fr; text-wrap: nowrap; }"

    def __init__(self, id: str) -> None:
        super().__init__(id=id, classes="pane")
        self._chart = Chart("curve", {}, Axis())
        self._marked: int | None = None

    def draw(self, chart: Chart, last_step: int, marked: int | None) -> None:
        """The key gives each line's value at the marked step, or else its latest."""
        series = {name: marks for name, marks in chart.series.items() if marks}
        self._chart = replace(chart, series=series, x=Axis("step", holds=(0, max(5, last_step))))
        self._marked = marked
        self.border_title = Text(one_line(chart.y.label))
        self.border_subtitle = Text(one_line(", ".join(chart.notes)))
        self._redraw()

    def on_resize(self) -> None:
        self._redraw()

    def _redraw(self) -> None:
        (width, height), series = self.size, self._chart.series
        chart = replace(self._chart, series=dict(islice(series.items(), MOST_CURVES)))
        entries = []
        for name, marks, symbol, colour in styled(chart):
            shown = self._value(marks)
            text = " ".join(filter(None, [one_line(name, max(8, width - 3 - len(shown))), shown]))
            entries.append(Text.assemble((symbol, f"bold {colour}"), f" {text}"))
        if len(series) > MOST_CURVES:
            entries.append(Text(f"{len(series) - MOST_CURVES} more are not drawn", "dim"))
        key, most = flowed(entries, width), max(1, height - LEAST_PLOT_ROWS)
        if len(key) > most:
            key[most - 1 :] = [Text("… z shows the rest", "dim")]
        plot = draw_plot(chart, width, height - len(key), framed=False, cursor=self._marked)
        self.update(Text("\n").join([plot, *key]), layout=False)

    def _value(self, marks: list[Mark]) -> str:
        so_far = [m.value for m in marks if self._marked is None or float(m.x) <= self._marked]
        if not so_far or so_far[-1] is None:
            return ""
        return f"{100 * so_far[-1]:.1f}" if self._chart.is_share else figure(so_far[-1])
