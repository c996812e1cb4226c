"""How a measure is drawn: a line for each group, and a column beside each record."""

import textwrap
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from probedeck.console.app.widgets.lines import cell, table_line, widest
from probedeck.console.app.widgets.live_figures import LiveFigures
from probedeck.console.app.widgets.record_columns import OutputColumns
from probedeck.console.app.widgets.record_text import MARKS
from probedeck.console.app.widgets.record_values import stands_alone, values_of
from probedeck.console.app.wording import in_console
from probedeck.console.plots import whiskers
from probedeck.console.text import accuracy_bar, one_line
from probedeck.console.token_views import coloured
from probedeck.engine.analysis.render.table import Figures, points
from probedeck.engine.analysis.report import chance_level
from probedeck.engine.runs.results import Row
from probedeck.errors import InputError
from probedeck.prompts.formulas.functions import known
from probedeck.prompts.item import spell

NARROWEST = 50


def short(value: object, unit: str = "") -> str:
    """In six characters, if it is a number."""
    if not isinstance(value, float):
        return "–" if value is None else one_line(spell(value))
    if unit in ("share", "change"):
        return f"{value:.0%}" if unit == "share" else points(value)
    if abs(value) < 100 and unit != "count":
        return f"{value:z.3f}" if abs(value) < 1 else f"{value:.2f}"
    return f"{value:.0f}" if abs(value) < 1e5 else f"{value:.0e}"


def of_a_record(value: object, unit: str) -> str:
    if isinstance(value, bool) or (unit == "share" and value in (0, 1)):
        return "yes" if value else "no"
    return short(value, unit)


class FigureLines:
    """Of the count that the figures hold now: everything, and then each group."""

    def __init__(self, figures: LiveFigures) -> None:
        self.figures, self.measure, count = figures, figures.measure, figures.count
        self._total, self._rows = (
            count.total,
            [count.total, *(count.groups[key] for key in figures.keys)],
        )
        self._keys = [None, *figures.keys]
        self._widths = [max(map(cell_len, levels)) for levels in zip(*figures.keys, strict=True)]
        self._chance = chance_level(figures.results.rows[:200])
        problem, *marked = in_console(count.problem).split("\n")
        self._problem = textwrap.wrap(problem, NARROWEST) + marked
        self.count = len(self._problem) or (len(self._keys) if count.total else 0)
        ends = [row.get(n) for row in self._rows for n in ("value", "ci_low", "ci_high")]
        numbers = [0.0, *(end for end in ends if isinstance(end, float))]
        self._span = min(numbers), max(numbers) if any(numbers) else 1.0

    @property
    def title(self) -> str:
        name, unit, by = self.measure.name, self.measure.formula.unit, self.figures.by
        if self.measure.is_accuracy:
            name = "Accuracy" if self.measure.against_gold else "Predictions that hold"
        unit = "points" if self.measure.unit == "change" else unit
        name += "" if unit in ("", name) else f" ({unit})"
        return f"{name} by {' × '.join(by)}" if by else name

    def _layout(self, width: int) -> tuple[int, int, int]:
        """The widths of the groups' names, the drawing and the counts."""
        names, size = max(5, sum(self._widths) + len(self._widths) - 1), self._total["n"]
        if self.measure.against_gold:
            room, digits = min(names, width // 3), max(8, 4 + 2 * len(f"{self._total['items']:,}"))
            return room, max(6, width - room - digits - 25), digits
        room, digits = min(names, max(width // 3, width - 48)), max(3, len(f"{size:,}"))
        return room, max(5, width - room - digits - 24), digits

    def header(self, width: int) -> Text:
        if self._problem:
            return Text("No figures. Press M for another measure, or g for other groups.")
        room, size, digits = self._layout(width)
        if self.measure.against_gold:
            titles = f" {'accuracy':>{size + 5}}  95% CI answered {'right':>{digits}}"
            return cell("group", room) + titles
        unit = self.measure.unit
        low, high = (short(end, unit) for end in ((0.0, 1.0) if unit == "share" else self._span))
        is_drawn = size > len(low + high) and any(isinstance(r["value"], float) for r in self._rows)
        ends = low + high.rjust(size - len(low)) if is_drawn else ""
        name = "mean" if "mean" in self._total else "value"
        return cell("group", room) + f" {ends:<{size}} {name:>6} {'95% CI':^14} {'n':>{digits}}"

    def line(self, index: int, width: int) -> Text:
        if self._problem:
            return Text(self._problem[index], "red")
        key, row, (room, size, digits) = self._keys[index], self._rows[index], self._layout(width)
        name = "all" if key is None else " ".join(map(set_cell_size, key, self._widths))
        line = cell(one_line(name), room, "bold" if key is None else "") + Text(" ")
        if self.measure.against_gold:
            return line + self._accuracy(row, size, digits)
        return (line + self._value(row, size)).append(f" {row['n']:>{digits},}", "dim")

    def _value(self, row: Figures, size: int) -> Text:
        value, unit = row["value"], self.measure.unit
        if not isinstance(value, float):
            shown = Text("no value", "dim") if value is None else Text(short(value), "bold")
            return table_line([shown, ""], [-size - 7, 14])
        low, high = _ends(row)
        if unit == "share":
            line, interval = (
                accuracy_bar(value, low, high, size),
                f"{100 * low:.0f}–{100 * high:.0f}",
            )
        else:
            least, most = self._span
            middle, start, end, zero = ((v - least) / (most - least) for v in (value, low, high, 0))
            line = whiskers(middle, start, end, zero, size)
            interval = f"{short(low, unit)}…{short(high, unit)}"
        line.append(f" {short(value, unit):>6}", "bold")
        return line.append(f" {'' if row['ci_low'] is None else interval:^14}", "dim")

    def _accuracy(self, row: Figures, size: int, digits: int) -> Text:
        line = cell("no answers", size + 14, "dim")
        if row["value"] is not None:
            is_known = row["ci_low"] is not None
            low, high = _ends(row) if is_known else (0, 1)  # A single item could be anywhere.
            line = accuracy_bar(row["value"], low, high, size, self._chance)
            line.append(f" {row['value']:>4.0%}", "bold")
            line.append(f" {100 * low:>3.0f}–{100 * high:<3.0f} " if is_known else " " * 9, "dim")
        coverage, counts = row["coverage"] or 0, f"{row['correct']:,} of {row['n']:,}"
        line.append(f"{coverage:>8.0%} ", "" if coverage > 0.9 else "yellow")
        return line.append(f"{counts:>{digits}}", "dim")


def _ends(row: Figures) -> tuple[float, float]:
    return (row["value"],) * 2 if row["ci_low"] is None else (row["ci_low"], row["ci_high"])


def columns_for(figures: LiveFigures) -> OutputColumns:
    return (
        OutputColumns(figures.results) if figures.measure.against_gold else MeasureColumns(figures)
    )


class MeasureColumns(OutputColumns):
    def __init__(self, figures: LiveFigures) -> None:
        self._figures, self._measure, self._named = figures, figures.measure, figures.telling
        self._name = "holds" if self._measure.is_accuracy else one_line(self._measure.name)
        super().__init__(figures.results)

    @property
    def _value(self) -> int:
        """The column's width. A statistic of the whole run has none."""
        is_own = stands_alone(self._measure) or self._measure.part or self._figures.count.values
        return min(12, max(7, len(self._name))) if is_own else 0

    def _value_of(self, row: Row) -> Any:
        if not stands_alone(self._measure):
            return self._figures.count.values.get(row.slot)
        try:
            unit = values_of(self.results).unit(row, self._measure)
            return (
                known(self._measure.formula.evaluate(unit))
                if unit and unit.status == "done"
                else None
            )
        except InputError:  # The figures' pane says why.
            return "!"

    @property
    def _is_passage(self) -> bool:
        return any(row.doc.get("kind") == "passage" for row in self.results.rows[:1])

    def _levels(self, row: Row) -> str:
        return one_line(" ".join(spell(row.columns.get(name)) for name in self._named))

    def _passage_widths(self, width: int) -> list[int]:
        levels = map(self._levels, self.results.rows[:50])
        named = widest(levels, 4, width // 3) if self._named else 0
        return [1, named, width - 3 - self._value - named - bool(named), -self._value]

    def header(self, width: int) -> Text:
        if self._is_passage:
            titles = ["", " ".join(self._named), "text, by surprisal", self._name]
            return table_line(titles, self._passage_widths(width))
        return super().header(width - self._value - 1) + self._last(self._name)

    def _last(self, text: str) -> Text:
        return Text(" ") + table_line([text], [-self._value])

    def line(self, row: Row, width: int) -> Text:
        value, verdict = self._value_of(row), row.verdict
        shown = of_a_record(value, self._measure.unit)
        if self._measure.unit == "share" and value in (0, 1):
            verdict = "correct" if value else "wrong"
        if not self._is_passage:
            return super().line(row, width - self._value - 1) + self._last(shown)
        text = Text(one_line(row.doc["error"])) if "error" in row.doc else coloured(row.doc, width)
        cells = Text(*MARKS[verdict]), Text(self._levels(row), "dim"), text, shown
        return table_line(cells, self._passage_widths(width))
