"""A run's figures by group, and the rows that a group or search leaves, kept up as it grows."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from probedeck.console.app.widgets.lines import cell, table_line, widest
from probedeck.console.app.widgets.record_columns import OutputColumns
from probedeck.console.app.widgets.record_text import MARKS
from probedeck.console.plots import whiskers
from probedeck.console.text import accuracy_bar, one_line
from probedeck.console.token_views import coloured
from probedeck.engine.analysis.render.table import Figures
from probedeck.engine.analysis.report import chance_level
from probedeck.engine.analysis.search import Test
from probedeck.engine.analysis.summary import Summary, chosen, usual_grouping
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import levels_of, spell

SAMPLED = 2000
GROWTH = 1.02
"""While a large run is live, its figures are worked out again once it has grown by this much."""
Key = tuple[str, ...]


class LiveFigures:
    """Of the study's own measure and grouping, unless others are named."""

    def __init__(
        self, results: Results, by: Sequence[str] | None = None, name: str | None = None
    ) -> None:
        measures = Measures(results)
        self.results, self.measure = results, measures.find(name)
        self.by = usual_grouping(measures, self.measure) if by is None else list(by)
        self.group: Key | None = None
        self.test: Test = bool
        self._recount()

    def _recount(self) -> None:
        self._seen, self._edits = len(self.results.rows), self.results.edits
        self._table = table = chosen(Observations.of(self.results), self.measure, self.by)
        whole = Summary(table, self.measure)
        self.total, self.groups = whole.figures(), dict[Key, Figures]()
        self._members: dict[Key, list[Row]] = {}
        for levels, own in table.groups(self.by) if self.by else ():
            if records := own.records:
                self._members[key := tuple(map(spell, levels.values()))] = records
                self.groups[key] = Summary(own, self.measure).figures()
        self.keys = list(self.groups)
        self._widths = [max(map(cell_len, levels)) for levels in zip(*self.keys, strict=True)]
        self.values = {} if self.measure.against_gold else whole.by_record()
        self.chance = chance_level(self.results.rows[:200]) if self.measure.against_gold else None
        self.narrow(self.group, self.test)

    @property
    def is_stale(self) -> bool:
        return self._edits != self.results.edits

    @property
    def is_behind(self) -> bool:
        may_lag = self.results.state.live and self._seen > 500
        return len(self.results.rows) > self._seen * (GROWTH if may_lag else 1)

    def catch_up(self) -> None:
        if self.is_stale or self.is_behind:
            self._recount()

    def narrow(self, group: Key | None, test: Test = bool) -> None:
        self.group, self.test = group, test
        rows = self.results.rows[: self._seen] if group is None else self._members.get(group, [])
        self.rows = list(filter(test, rows))

    @property
    def count(self) -> int:
        """Lines: everything, and then each group."""
        return 1 + len(self.keys) if self._seen else 0

    @property
    def groupable(self) -> list[str]:
        """The factors, and those other columns that have few enough values to group by."""
        seen = [dict(each.columns) for each in self._table.rows[:SAMPLED]]
        factors, levels = self._table.measures.factors, levels_of(seen)
        few = [n for n, own in levels.items() if n in factors or len(own) <= len(seen) / 2]
        return [n for n in dict.fromkeys([*few, *self.by]) if n not in self.measure.crossed]

    def key_at(self, index: int) -> Key | None:
        return self.keys[index - 1] if index else None

    @property
    def title(self) -> str:
        name, unit = self.measure.name, self.measure.formula.unit
        if self.measure.is_accuracy:
            name = "Accuracy" if self.measure.against_gold else "Predictions that hold"
        name += "" if unit in ("", name) else f" ({unit})"
        return f"{name} by {' × '.join(self.by)}" if self.by else name

    def _layout(self, width: int) -> tuple[int, int, int]:
        """The widths of the groups' names, the drawing and the counts."""
        names, size = max(5, sum(self._widths) + len(self._widths) - 1), self.total["n"]
        if self.measure.against_gold:
            room, digits = min(names, width // 3), max(8, 4 + 2 * len(f"{self.total['items']:,}"))
            return room, max(6, width - room - digits - 23), digits
        room, digits = min(names, max(width // 3, width - 48)), max(3, len(f"{size:,}"))
        return room, max(5, width - room - digits - 24), digits

    def _span(self) -> tuple[float, float]:
        rows = [self.total, *self.groups.values()][:200]
        ends = [row[name] for row in rows for name in ("value", "ci_low", "ci_high")]
        ends = [0.0, *(end for end in ends if isinstance(end, float))]
        return min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1

    def header(self, width: int) -> Text:
        room, size, digits = self._layout(width)
        if self.measure.against_gold:
            titles = f" {'accuracy':>{size + 5}}   95%   cover. {'answered':>{digits}}"
            return cell("group", room) + titles
        low, high = ("0%", "100%") if self.measure.unit == "share" else map(short, self._span())
        ends = low + high.rjust(size - len(low)) if size > len(low + high) else ""
        name = "mean" if "mean" in self.total else "value"
        return cell("group", room) + f" {ends:<{size}} {name:>6} {'95%':^14} {'n':>{digits}}"

    def line(self, index: int, width: int) -> Text:
        key, (room, size, digits) = self.key_at(index), self._layout(width)
        row = self.total if key is None else self.groups[key]
        name = "all" if key is None else " ".join(map(set_cell_size, key, self._widths))
        line = cell(one_line(name), room, "bold" if key is None else "") + Text(" ")
        if self.measure.against_gold:
            return line + self._accuracy(row, size, digits)
        if not isinstance(value := row["value"], float):
            return line + cell("no values" if value is None else one_line(value), size + 22, "dim")
        low, high = (value if row[end] is None else row[end] for end in ("ci_low", "ci_high"))
        if self.measure.unit == "share":
            line += accuracy_bar(value, low, high, size)
            shown, interval = f"{value:.0%}", f"{100 * low:.0f}–{100 * high:.0f}"
        else:
            least, most = self._span()
            shares = (min(1, max(0, (v - least) / (most - least))) for v in (value, low, high, 0))
            middle, start, end, zero = shares
            line += whiskers(middle, start, end, zero, size)
            shown, interval = short(value), f"{short(low)}…{short(high)}"
        line.append(f" {shown:>6}", "bold")
        interval = "" if row["ci_low"] is None else interval
        return line.append(f" {interval:^14} {row['n']:>{digits},}", "dim")

    def _accuracy(self, row: Figures, size: int, digits: int) -> Text:
        line = cell("no answers", size + 14, "dim")
        if row["value"] is not None:
            low, high = row["ci_low"] or 0, row["ci_high"] or 1  # A single item could be anywhere.
            line = accuracy_bar(row["value"], low, high, size, self.chance)
            line.append(f" {row['value']:>4.0%}", "bold")
            line.append(f" {100 * low:>3.0f}–{100 * high:<3.0f} ", "dim")
        coverage, counts = row["coverage"] or 0, f"{row['answered']:,} of {row['items']:,}"
        line.append(f"{coverage:>6.0%} ", "" if coverage > 0.9 else "yellow")
        return line.append(f"{counts:>{digits}}", "dim")


def columns_for(figures: LiveFigures) -> OutputColumns:
    return (
        OutputColumns(figures.results) if figures.measure.against_gold else MeasureColumns(figures)
    )


def short(value: float | None, binary: bool = False) -> str:
    if value is None:
        return "–"
    if binary and value in (0, 1):
        return "yes" if value else "no"
    if abs(value) < 100:
        return f"{value:z.2f}"
    return f"{value:.0f}" if abs(value) < 1e5 else f"{value:.0e}"


class MeasureColumns(OutputColumns):
    def __init__(self, means: LiveFigures) -> None:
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
        value, verdict = self._means.values.get(row.slot), row.verdict
        shown = short(value, binary := self._means.measure.unit == "share")
        if binary and value in (0, 1):
            verdict = "correct" if value else "wrong"
        if not self._is_passage:
            return super().line(row, width - self._value - 1) + self._last(shown)
        text = Text(one_line(row.doc["error"])) if "error" in row.doc else coloured(row.doc, width)
        cells = Text(*MARKS[verdict]), Text(self._levels(row), "dim"), text, shown
        return table_line(cells, self._passage_widths(width))
