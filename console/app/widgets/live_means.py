"""The fourth pane and the outputs for a measure other than accuracy against a gold."""

from collections.abc import Hashable, Iterable, Sequence

from rich.text import Text

from probedeck.console.app.widgets.lines import cell, table_line, widest
from probedeck.console.app.widgets.live_accuracy import LiveFigures
from probedeck.console.app.widgets.record_columns import OutputColumns
from probedeck.console.app.widgets.record_text import MARKS
from probedeck.console.plots import whiskers
from probedeck.console.text import accuracy_bar, one_line
from probedeck.console.views import coloured
from probedeck.engine.analysis.groups import Key, Tally, key_of
from probedeck.engine.analysis.summary import usual_grouping
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import AcrossConditions, Observation
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import spell


def live_figures(
    results: Results, by: Sequence[str] | None = None, name: str | None = None
) -> LiveFigures:
    """Of the study's own measure, unless another is named."""
    measure = Measures(results).find(name)
    if measure.against_gold:
        return LiveFigures(results, results.spec.group_by if by is None else by, measure)
    return LiveMeans(results, usual_grouping(results, name) if by is None else by, measure)


def columns_for(figures: LiveFigures) -> OutputColumns:
    if isinstance(figures, LiveMeans):
        return MeasureColumns(figures)
    return OutputColumns(figures.results)


def short(value: float | None, binary: bool = False) -> str:
    if value is None:
        return "–"
    if binary and value in (0, 1):
        return "yes" if value else "no"
    if abs(value) < 100:
        return f"{value:z.2f}"
    return f"{value:.0f}" if abs(value) < 1e5 else f"{value:.0e}"


class LiveMeans(LiveFigures):
    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._units: dict[Hashable, list[Row]] = {}
        self._by_unit: dict[Hashable, list[Observation]] = {}
        self._observed: dict[Key | None, dict[tuple[Hashable, int | None], Observation]] = {}
        self._listed: set[tuple[Key, int]] = set()

    def _unit(self, row: Row) -> Hashable:
        """What must be observed again when this record arrives."""
        measure = self.measure
        return measure.key(row.doc) if isinstance(measure, AcrossConditions) else row.slot

    def _take(self, new: list[Row]) -> None:
        touched = {}
        for row in new:
            self.total.add(row)
            unit = self._unit(row)
            touched[unit] = self._units.setdefault(unit, [])
            touched[unit].append(row)
            if self.group is None and (self.test is None or self.test(row)):
                self.rows.append(row)
        for unit, rows in touched.items():
            self._by_unit[unit] = self.measure.observe(rows)
            for each in self._by_unit[unit]:
                key = key_of(each.factors, self.by)
                for place in (None, key):
                    self._observed.setdefault(place, {})[unit, each.part] = each
                self.groups.setdefault(key, Tally())
                self._list(key, each.rows)

    def _list(self, key: Key, rows: Sequence[Row]) -> None:
        for row in (row for row in rows if (key, id(row)) not in self._listed):
            self._listed.add((key, id(row)))
            self.members.setdefault(key, []).append(row)
            if self.group == key and (self.test is None or self.test(row)):
                self.rows.append(row)

    def value_of(self, row: Row) -> float | None:
        """For words or regions, their sum."""
        known = [e.value for e in self._by_unit.get(self._unit(row), ()) if e.value is not None]
        return sum(known) if known else None

    def _size(self, key: Key | None) -> int:
        return len(self._observed.get(key, ()))

    def _observations(self, key: Key | None) -> Iterable[Observation]:
        return self._observed.get(key, {}).values()

    @property
    def overall(self) -> float | None:
        return self._mean(None).mean

    @property
    def _quantity(self) -> str:
        name, unit = self.measure.name, self.measure.unit
        shown = "Predictions that hold" if name == "accuracy" else name
        return shown if unit in ("", "share", name) else f"{shown} ({unit})"

    def _layout(self, width: int) -> tuple[int, int, int]:
        """Of the groups' names, the drawing and the counts."""
        room = min(max(5, sum(self._widths) + len(self._widths) - 1), max(width // 3, width - 48))
        digits = max(3, len(f"{len(self._observed.get(None, ())):,}"))
        return room, max(5, width - room - digits - 24), digits

    def header(self, width: int) -> Text:
        room, size, digits = self._layout(width)
        low, high = ("0%", "100%") if self.measure.scale == "binary" else map(short, self._span())
        ends = low + high.rjust(size - len(low)) if size > len(low + high) else ""
        return cell("group", room) + f" {ends:<{size}} {'mean':>6} {'95%':^14} {'n':>{digits}}"

    def _span(self) -> tuple[float, float]:
        means = [self._mean(key) for key in (None, *self.keys[:200])]
        ends = [v for m in means for v in (m.mean, m.ci_low, m.ci_high) if v is not None] + [0.0]
        return min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1

    def line(self, index: int, width: int) -> Text:
        key = self.key_at(index)
        mean, (room, size, digits) = self._mean(key), self._layout(width)
        line = self._label(key, room)
        if mean.mean is None:
            return line + cell("no values", size + 22, "dim")
        low, high = (mean.mean if end is None else end for end in (mean.ci_low, mean.ci_high))
        if self.measure.scale == "binary":
            line += accuracy_bar(mean.mean, low, high, size)
            value, interval = f"{mean.mean:.0%}", f"{100 * low:.0f}–{100 * high:.0f}"
        else:
            least, most = self._span()
            shares = (
                min(1, max(0, (v - least) / (most - least))) for v in (mean.mean, low, high, 0)
            )
            middle, start, end, zero = shares
            line += whiskers(middle, start, end, zero, size)
            value, interval = short(mean.mean), f"{short(low)}…{short(high)}"
        line.append(f" {value:>6}", "bold")
        interval = "" if mean.ci_low is None else interval
        return line.append(f" {interval:^14} {mean.n:>{digits},}", "dim")


class MeasureColumns(OutputColumns):
    def __init__(self, means: LiveMeans) -> None:
        self._means = means
        self._name = "holds" if means.measure.name == "accuracy" else one_line(means.measure.name)
        self._value = min(12, max(7, len(self._name)))
        self._named = Measures(means.results).telling
        super().__init__(means.results)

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
        value, verdict = self._means.value_of(row), row.verdict
        shown = short(value, binary := self._means.measure.scale == "binary")
        if binary and value is not None:
            verdict = "correct" if value else "wrong"
        if not self._is_passage:
            return super().line(row, width - self._value - 1) + self._last(shown)
        text = Text(one_line(row.doc["error"])) if "error" in row.doc else coloured(row.doc, width)
        cells = Text(*MARKS[verdict]), Text(self._levels(row), "dim"), text, shown
        return table_line(cells, self._passage_widths(width))
