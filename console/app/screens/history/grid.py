"""Items by versions and models. Only the columns in view are read from the store."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal

from rich.text import Text

from probedeck.console.app.screens.history.listing import Figures
from probedeck.console.app.widgets.item_labels import SAMPLED, Labels
from probedeck.console.app.widgets.lines import Lines, table_line
from probedeck.console.app.widgets.record_columns import (
    brief,
    gold_width,
    outcome,
)
from probedeck.console.text import one_line, plain
from probedeck.engine.analysis.naming import short_models
from probedeck.engine.analysis.pairing import from_other_data, id_field, keyed
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.services.history import Entry
from probedeck.errors import ProbedeckError, plural
from probedeck.store.run import RunFolder, Slot

NARROWEST, WIDEST = 13, 30
ITEM_ROOM = 32
"""For an item's levels and words, which come before the gold and before one more column."""
CELLS = 200
"""Of a column, that are kept ready to draw."""
Place = tuple[str, int]


class Column:
    """A run as it was at one moment. Slow to make."""

    def __init__(self, results: Results, measure: str | None) -> None:
        self.results, self.stamp = results, _stamp(results)
        order = {doc["id"]: place for place, doc in enumerate(results.items)}
        self.rows = sorted(results.rows, key=lambda row: (order.get(row.doc["id"], 0), row.slot[1]))
        self.figures, docs = Figures.of(results, measure), results.items[:SAMPLED]
        self.labels, self.gold = Labels(docs), gold_width(docs, 10)
        self.answered = sum(row.verdict not in ("unanswered", "error") for row in self.rows)
        self.items = results.spec.data_digest, [(row.slot, row.doc["gold"]) for row in self.rows]
        self.unanswered = sum(row.verdict == "unanswered" for row in self.rows)
        self.outcome = lru_cache(CELLS)(partial(outcome, results))
        for row in self.rows[: CELLS // 4]:  # Here, so that no key waits for them.
            self.outcome(row)
        self._indexes: dict[str, tuple[dict[Place, Row], dict[Slot, Place]]] = {}
        self._index("id")

    def _index(self, field: Literal["id", "prompt"]) -> tuple[dict[Place, Row], dict[Slot, Place]]:
        if field not in self._indexes:
            rows = keyed(self.results, field)
            self._indexes[field] = rows, {row.slot: place for place, row in rows.items()}
        return self._indexes[field]

    def partner(self, other: "Column", row: Row) -> Row | None:
        """The record that `compare` would pair with that one of the other's."""
        field = id_field(self.results, other.results)
        own = self._index(field)[0].get(other._index(field)[1].get(row.slot, ("", 0)))
        is_other = own and from_other_data(self.results, other.results, own.doc, row.doc)
        return None if is_other else own

    def head(self) -> Text:
        state, count = self.results.state, len(self.rows)
        if not count:
            return Text(state.status, "cyan" if state.live else "yellow")
        if not self.answered:
            return Text("no answers", "yellow")
        size = f" of {self.answered:,}" + ("…" if state.pending else "")
        return Text.assemble((self.figures.shown, "bold"), (size, "dim"))


def _stamp(results: Results) -> object:
    return len(results.rows), results.edits, results.state.status


def read_column(folder: RunFolder, known: Column | str | None, measure: str | None) -> Column | str:
    """Or why it cannot be read."""
    try:
        if not isinstance(known, Column):
            return Column(Results(folder), measure)
        known.results.refresh()
        return known if known.stamp == _stamp(known.results) else Column(known.results, measure)
    except ProbedeckError as error:
        return str(error)


class Grid(Lines):
    """Its lines are the items of the chosen column."""

    def __init__(self, marked: list[str]) -> None:
        super().__init__(self._line, "grid", header=self._header, header_lines=3)
        self.marked = marked
        self.entries: list[Entry] = []
        self.columns: dict[str, Column | str] = {}
        self.chosen = self._first = 0
        self.rows: list[Row] = []
        self.kept: tuple[str, set[Slot]] | None = None
        """Which items are shown, in words and by their slots, unless all are."""
        self.lead: Column | None = None
        """The last chosen column that had records."""

    @property
    def entry(self) -> Entry | None:
        return self.entries[self.chosen] if self.entries else None

    @property
    def row(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def column(self, entry: Entry | None) -> Column | None:
        found = self.columns.get(entry.folder.id) if entry and entry.folder else None
        return found if isinstance(found, Column) else None

    def record(self, entry: Entry | None, row: Row | None) -> Row | None:
        column = self.column(entry)
        return column.partner(self.lead, row) if column and self.lead and row else None

    def take(self, entries: Sequence[Entry], wanted: str | None) -> None:
        """The run with the id `wanted` is chosen. Else the same place, or at first the last."""
        ids = [entry.folder and entry.folder.id for entry in entries]
        place = max(0, min(self.chosen if self.entries else len(ids), len(ids) - 1))
        self.entries = list(entries)
        self.chosen = ids.index(wanted) if wanted and wanted in ids else place
        self.redraw()

    def step(self, step: int) -> None:
        """Where only the choice changes, the other lines are not drawn again."""
        view, self.chosen = self.in_view(), max(0, min(self.chosen + step, len(self.entries) - 1))
        column = self.column(self.entry)
        if view == self.in_view() and column and self.lead and column.items == self.lead.items:
            self.redraw_header_and_cursor()
        else:
            self.redraw()

    def redraw(self) -> None:
        column, at = self.column(self.entry), self.row and self.row.slot
        self.lead = column if column and (column.rows or not self.lead) else self.lead
        rows = self.lead.rows if self.lead and self.entries else []
        self.rows = [row for row in rows if row.slot in self.kept[1]] if self.kept else rows
        cursor = None
        if at and not (self.cursor < len(self.rows) and self.rows[self.cursor].slot == at):
            cursor = next((n for n, row in enumerate(self.rows) if row.slot == at), 0)
        self.border_title = plain(plural(len(self.rows), "record") + (self.kept or ("",))[0])
        view = self.in_view()
        shown = filter(None, (self.column(self.entries[place]) for place in view))
        self._top = 3 + any(each.unanswered for each in shown)
        self.show(len(self.rows), cursor)
        left, right = view.start, len(self.entries) - view.stop
        more = [f"← {left} more" if left else "", f"{right} more →" if right else ""]
        self.border_subtitle = " · ".join(filter(None, more))

    def in_view(self) -> range:
        width = self.size.width or self.app.size.width - 2
        room = width - max(width // 4, ITEM_ROOM)
        count = max(1, min(len(self.entries), room // (NARROWEST + 1)))
        first = self._first
        if not first <= self.chosen < first + count:  # It turns a page, so most keys draw little.
            first = self.chosen - 1 if self.chosen > first else self.chosen - count + 2
            first = min(self.chosen, max(first, self.chosen - count + 1))
        self._first = max(0, min(first, len(self.entries) - count))
        return range(self._first, min(self._first + count, len(self.entries)))

    def _widths(self, width: int) -> list[int]:
        count, gold = len(self.in_view()), self.lead.gold if self.lead else 0
        each = min(WIDEST, max(NARROWEST, width // 2 // max(1, count)))
        rest = width - count * (each + 1)
        gold = gold if rest - gold >= ITEM_ROOM else 0
        return [rest - gold - bool(gold), gold, *[each] * count]

    def _head(self, place: int, models: dict[str, str]) -> tuple[Text, ...]:
        entry = self.entries[place]
        folder, column = entry.folder, self.column(entry)
        mark = ("●", "magenta") if folder and folder.id in self.marked else ""
        change = ", ".join(each for each in entry.changes if each != f"on {entry.model}")
        if entry.template and (not change or entry.is_reworded):
            change = entry.template
        title = entry.title if place != self.chosen else f"[{entry.title}]"
        top = Text.assemble(
            mark, title, "✎" if entry.note else "", " ", (one_line(change), "not bold")
        )
        top.stylize("cyan" if place == self.chosen else "")
        figure = Text("deleted" if not folder else "!" if folder.id in self.columns else "…", "dim")
        model = Text(one_line(entry.name or models[entry.model]), "not bold")
        left = f"{column.unanswered:,} unanswered" if column and column.unanswered else ""
        return top, model, column.head() if column else figure, Text(left, "not bold yellow")

    def _header(self, width: int) -> Text:
        widths, view = self._widths(width), self.in_view()
        models = short_models((self.entries[place].model for place in view), widths[-1])
        heads = [self._head(place, models) for place in view]
        titles = self.lead.labels.header(widths[0]) if self.lead else "", "gold"
        corner = [*[("", "")] * (self._top - 1), titles]
        lines = ([*own, *(head[n] for head in heads)] for n, own in enumerate(corner))
        return Text("\n").join(table_line(line, widths) for line in lines)

    def _line(self, index: int, width: int) -> Text:
        assert self.lead
        row, widths, cells = self.rows[index], self._widths(width), list[Text]()
        for place in self.in_view():
            column = self.column(entry := self.entries[place])
            cells.append(column.outcome(self.record(entry, row)) if column else Text())
            if place == self.chosen and index == self.cursor:
                cells[-1] = Text.assemble(cells[-1], style="reverse")
        label, gold = self.lead.labels.of(row.doc, widths[0]), brief(row.doc, row.doc["gold"])
        return table_line([label, gold, *cells], widths)
