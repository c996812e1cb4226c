"""Reading something long: scroll, search, copy and save."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message

from probedeck.console.app.widgets.dialogs import Dialog, ask
from probedeck.console.app.widgets.record_columns import short_model
from probedeck.console.app.widgets.textpane import TextPane
from probedeck.console.text import draw_table, plain
from probedeck.engine.analysis.render.table import SUFFIXES, Column, Table
from probedeck.prompts.item import spell
from probedeck.saving import save

WIDEST = 120


def table_pager(table: Table, room: int, long: Table | None = None) -> "Pager":
    """A wide table scrolls sideways, and its notes do not. It is saved by the file's suffix.

    `long` has the same figures with one to a cell, for CSV."""

    def write(path: Path) -> None:
        forms = {suffix: form for form, suffix in SUFFIXES.items()}
        form = forms.get(path.suffix.lower(), "markdown")
        chosen = long if long and form == "csv" else table
        save(path, chosen.render(form))

    shown, room = replace(table, notes=[], signatures=[]), min(room, WIDEST) - 5
    if _width(shown) > room:
        shown = min(shown, _turned(shown), key=_width) if long else compact(shown)
    notes = Group(*map(plain, ["", *table.notes]), *(plain(s, "dim") for s in table.signatures))
    content = Group(draw_table(shown), Constrain(notes, room))
    title = "Table (saves as .md, .csv or .tex)"
    return Pager(title, content, table.render("markdown"), write, "table.md", _width(shown))


def _width(table: Table) -> int:
    titles = [column.title for column in table.columns]
    columns = zip(titles, *table.cells(), strict=True)
    return sum(2 + min(60, max(map(cell_len, cells))) for cells in columns)


def _turned(table: Table) -> Table:
    """Its rows as columns."""
    header, *lines = zip([column.title for column in table.columns], *table.cells(), strict=True)
    columns = [Column(title if n else "", (str(n),)) for n, title in enumerate(header)]
    rows = [{str(n): cell for n, cell in enumerate(line)} for line in lines]
    return replace(table, columns=columns, rows=rows)


def compact(table: Table) -> Table:
    """For the screen alone: what every row shares moves up to the title."""
    shared, columns = [table.title], list[Column]()
    for column in table.columns:
        values = {column.text(row) for row in table.rows}
        if column.show is spell and len(values) == 1 < len(table.rows):
            shared += [f"{column.title} {value}" for value in values if value]
        elif column.path == ("model",) and len(set(map(short_model, values))) == len(values):
            short = [row | {"model": short_model(row["model"])} for row in table.rows]
            table, columns = replace(table, rows=short), [*columns, column]
        else:
            columns.append(column)
    return replace(table, title=" · ".join(shared), columns=columns)


class Reader(TextPane):
    """A pane that can be searched."""

    BINDINGS = [
        Binding("slash", "search", "search", key_display="/", tooltip="Find text"),
        Binding("n", "match(1)", "next match", show=False),
        Binding("N", "match(-1)", "previous match", show=False),
        Binding("space", "page_down", "page down", show=False),
        Binding("g", "scroll_home", "top", show=False),
        Binding("G", "scroll_end", "bottom", show=False),
    ]

    def action_search(self) -> None:
        def search(query: str | None) -> None:
            self.find(query or "")
            self.border_subtitle = ""
            if query:
                self.action_match(1)

        self.app.push_screen(ask("Find", note="n and N step through the matches."), search)

    def action_match(self, step: int) -> None:
        self.border_subtitle = Text(self.next_match(step))


class Pager(Dialog[None]):
    BINDINGS = [Binding("q", "dismiss"), Binding("y", "copy"), Binding("w", "save")]

    @dataclass
    class Copy(Message):
        text: str

    @dataclass
    class Save(Message):
        name: str
        content: str | Callable[[Path], None]

    def __init__(
        self,
        title: str,
        content: RenderableType,
        text: str | None = None,
        save: Callable[[Path], None] | None = None,
        file: str = "probedeck.txt",
        width: int = 0,
    ) -> None:
        """`text` is what is copied, and saved unless `save` does that."""
        keys = " · y copy · w save" * (text is not None)
        super().__init__(title, f"↑↓←→ scroll · / find{keys} · esc")
        self._text, self._save, self._file = text, save, file
        self._reader = Reader("reader", content=content, least_width=width)
        self._reader.remove_class("pane")

    def body(self) -> ComposeResult:
        yield self._reader

    def on_mount(self) -> None:
        self.on_resize()

    def on_resize(self) -> None:
        reader, (width, height) = self._reader, self.app.size
        width = min(width, max(WIDEST, reader.least_width + 5))
        self.query_one(".dialog").styles.width = width
        reader.lay_out(width - 4)
        reader.styles.height = min(height - 2, reader.line_count + 1)

    def action_copy(self) -> None:
        if self._text is not None:
            self.app.post_message(self.Copy(self._text))

    def action_save(self) -> None:
        if self._text is not None:
            self.app.post_message(self.Save(self._file, self._save or self._text))
