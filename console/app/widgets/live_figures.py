"""A run's figures by group, and the rows that a group or search leaves, kept up as it grows."""

from collections.abc import Hashable, Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from probedeck.console.app.widgets.lines import cell, table_line, widest
from probedeck.console.app.widgets.record_columns import OutputColumns
from probedeck.console.app.widgets.record_text import MARKS
from probedeck.console.plots import whiskers
from probedeck.console.text import accuracy_bar, one_line
from probedeck.console.token_views import coloured
from probedeck.engine.analysis.groups import Key, Tally, key_of, natural_order
from probedeck.engine.analysis.report import chance_level
from probedeck.engine.analysis.search import Test
from probedeck.engine.analysis.stats import Mean, mean_by_item
from probedeck.engine.analysis.summary import usual_grouping
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import ACCURACY, AcrossConditions, Measure, Observation
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import levels_of, spell

SAMPLED = 2000
GROWTH = 1.02
"""While a run is live, a large group's mean is worked out again once it has grown by this much."""


class LiveFigures:
    def __init__(self, results: Results, by: Sequence[str], measure: Measure = ACCURACY) -> None:
        self.results, self.by, self.measure = results, list(by), measure
        self.group: Key | None = None
        self.test: Test = bool
        self._by_item = bool(measure.item_by) or not measure.against_gold
        if self._by_item:
            mean_by_item([], [])  # It imports SciPy, for which no key press should wait.
        self._start_afresh()
        self.catch_up()

    def _start_afresh(self) -> None:
        self.total = Tally()
        self.groups: dict[Key, Tally] = {}
        self.members: dict[Key, list[Row]] = {}
        self.keys: list[Key] = []
        self.rows: list[Row] = []
        self._means: dict[Key | None, tuple[int, int, Mean]] = {}
        """Each with the number of records, and its group's size, when it was worked out."""
        self._seen, self._edits = 0, self.results.edits

    @property
    def is_stale(self) -> bool:
        return self._edits != self.results.edits

    @property
    def is_behind(self) -> bool:
        return self._seen < len(self.results.rows)

    def catch_up(self) -> None:
        if self.is_stale:
            self._start_afresh()
        new = self.results.rows[self._seen :]
        self._seen += len(new)
        self._take(new)
        if len(self.keys) != len(self.groups):
            self.keys = sorted(self.groups, key=natural_order)
            self._widths = [
                max(cell_len(spell(key[i])) for key in self.keys) for i in range(len(self.by))
            ]

    def _take(self, new: list[Row]) -> None:
        for row in new:
            key = key_of(row.columns, self.by)
            if key not in self.groups:
                self.groups[key], self.members[key] = Tally(), []
            self.groups[key].add(row)
            self.members[key].append(row)
            if self.group in (None, key) and self.test(row):
                self.rows.append(row)
        self.total = Tally.sum(self.groups.values())
        self.chance = chance_level(self.results.rows[:200])

    def _size(self, key: Key | None) -> int:
        return self._seen if key is None else len(self.members[key])

    def _observations(self, key: Key | None) -> Iterable[Observation]:
        rows = self.results.rows[: self._seen] if key is None else self.members[key]
        return self.measure.observe(rows)

    def _mean(self, key: Key | None) -> Mean:
        (seen, before, mean), size = self._means.get(key, (0, 0, Mean(0, 0))), self._size(key)
        may_lag = self.results.state.live and size > 500
        if size > GROWTH * before if may_lag else seen != self._seen:
            known = [(e.value, e.cluster) for e in self._observations(key) if e.value is not None]
            binary = self.measure.scale == "binary"
            mean = mean_by_item([v for v, _ in known], [c for _, c in known], binary)
            self._means[key] = self._seen, size, mean
        return mean

    def narrow(self, group: Key | None, test: Test = bool) -> None:
        self.group, self.test = group, test
        rows = self.results.rows[: self._seen] if group is None else self.members.get(group, [])
        self.rows = list(filter(test, rows))

    @property
    def count(self) -> int:
        """Lines: everything, and then each group."""
        return 0 if not self.keys else 1 + (len(self.keys) if self.by else 0)

    @property
    def groupable(self) -> list[str]:
        """The factors, and those other columns that have few enough values to group by."""
        seen = [each.factors for each in self.measure.observe(self.results.rows[:SAMPLED])]
        factors, levels = self.results.levels(), levels_of(seen)
        few = [n for n, own in levels.items() if n in factors or len(own) <= len(seen) / 2]
        return list(dict.fromkeys([*few, *self.by]))

    @property
    def overall(self) -> float | None:
        accuracy: float | None = self.total.to_doc()["accuracy"]
        return accuracy

    def key_at(self, index: int) -> Key | None:
        return self.keys[index - 1] if index else None

    @property
    def title(self) -> str:
        return f"{self._quantity} by {' × '.join(self.by)}" if self.by else self._quantity

    @property
    def _quantity(self) -> str:
        return "Accuracy"

    def _label(self, key: Key | None, room: int) -> Text:
        name = "all" if key is None else " ".join(map(set_cell_size, map(spell, key), self._widths))
        return cell(one_line(name), room, "bold" if key is None else "") + Text(" ")

    def _layout(self, width: int) -> tuple[int, int, int]:
        """The widths of the groups' names, the bars and the counts."""
        room = min(max(5, sum(self._widths) + len(self._widths) - 1), width // 3)
        digits = max(8, 4 + 2 * len(f"{self.total.items:,}"))
        return room, max(6, width - room - digits - 23), digits

    def header(self, width: int) -> Text:
        room, size, digits = self._layout(width)
        return (
            cell("group", room) + f" {'accuracy':>{size + 5}}   95%   cover. {'answered':>{digits}}"
        )

    def line(self, index: int, width: int) -> Text:
        key = self.key_at(index)
        tally = self.total if key is None else self.groups[key]
        figures, (room, size, digits) = tally.to_doc(), self._layout(width)
        line, counts = self._label(key, room), f"{tally.answered:,} of {tally.items:,}"
        if figures["accuracy"] is not None:
            accuracy, low, high = (figures[name] for name in ("accuracy", "ci_low", "ci_high"))
            if self._by_item:  # A single item could be anywhere.
                low, high = self._mean(key).ci_low or 0, self._mean(key).ci_high or 1
            line += accuracy_bar(accuracy, low, high, size, self.chance)
            line.append(f" {accuracy:>4.0%}", "bold")
            line.append(f" {100 * low:>3.0f}–{100 * high:<3.0f} ", "dim")
        else:
            line += cell("no answers", size + 14, "dim")
        coverage = figures["coverage"] or 0
        line.append(f"{coverage:>6.0%} ", "" if coverage > 0.9 else "yellow")
        return line.append(f"{counts:>{digits}}", "dim")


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
            if self.group is None and self.test(row):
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
            if self.group == key and self.test(row):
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
