"""Reading something long: scroll, search, copy and save."""

from collections.abc import Callable
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.constrain import Constrain
from textual.app import ComposeResult
from textual.binding import Binding

from probedeck.console.app.widgets.dialogs import Dialog
from probedeck.console.app.widgets.record_columns import short_model
from probedeck.console.app.widgets.textpane import Reader
from probedeck.console.text import draw_table, plain
from probedeck.engine.analysis.render.table import Column, Table
from probedeck.prompts.item import spell

WIDEST = 120


def fitted(table: Table, room: int, may_turn: bool) -> tuple[RenderableType, int]:
    """Drawn, with the width that it needs. A wide table scrolls sideways, and its notes do not."""
    shown, room = replace(table, notes=[], signatures=[]), min(room, WIDEST) - 5
    if _width(shown) > room:
        shown = min(shown, _turned(shown), key=_width) if may_turn else compact(shown)
    notes = Group(*map(plain, ["", *table.notes]), *(plain(s, "dim") for s in table.signatures))
    return Group(draw_table(shown), Constrain(notes, room)), _width(shown)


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


class Pager(Dialog[None]):
    BINDINGS = [Binding("q", "dismiss"), Binding("y", "keep('copy')"), Binding("w", "keep('save')")]

    def __init__(
        self, title: str, content: RenderableType, width: int = 0, **keeping: Callable[[], object]
    ) -> None:
        """`keeping` has the functions that `copy` and `save` it, if that can be done."""
        keys = " · y copy · w save" if keeping else ""
        super().__init__(title, f"↑↓←→ scroll · / find{keys} · esc")
        self._keeping = keeping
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

    def action_keep(self, way: str) -> None:
        if way in self._keeping:
            self._keeping[way]()
