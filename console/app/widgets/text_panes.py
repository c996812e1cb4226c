"""Text to read: a scrolling pane, one that can be searched, and a dialog around that."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, takewhile, zip_longest

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from probedeck.console.app.keys import Key
from probedeck.console.app.widgets.dialogs import Dialog, question
from probedeck.console.text import draw_table, plain
from probedeck.engine.analysis.naming import short_models
from probedeck.engine.analysis.render.table import Column, Figures, Interval, Table
from probedeck.engine.measures.table import natural_order
from probedeck.prompts.item import spell

WIDEST = 120
_FIGURE = re.compile(r"[-+]?\d[\d,]*(\.\d+)?(e[-+]\d+)?")
_SIGNED = "A saved table also lists each run's model, data and settings."
_FOUND = Style(reverse=True, bold=True, underline=True)
_MORE = Strip([Segment("→", Style(reverse=True))])
"""It ends a line that goes on out of sight."""
_LESS = Strip([Segment("←", Style(reverse=True))])


class _Pinned(Group):
    """A title, a table and, after a blank line, notes. Only the figures scroll sideways."""

    names_width = 0


class TextPane(ScrollView, can_focus=True):
    """It redraws only the lines that change.

    A Static would lay the whole screen out again at each update, which is most of a key's delay."""

    BINDINGS = [Key.DOWN.bind("scroll_down"), Key.UP.bind("scroll_up")]

    def __init__(
        self, id: str, title: str = "", content: RenderableType = "", least_width: int = 0
    ) -> None:
        """Content is wrapped to the pane, or to `least_width`, which then scrolls sideways."""
        super().__init__(id=id, classes="pane")
        self.border_title = title
        self._content, self.least_width = content, least_width
        self._strips: list[Strip] = []
        self._width = self._table_end = 0
        self._found: dict[int, list[tuple[int, int]]] = {}
        self._starts: list[int] = []
        self._match = -1

    @property
    def line_count(self) -> int:
        return len(self._strips)

    def show(self, content: RenderableType) -> None:
        self._content = content
        if self.size.width > 1:
            self.lay_out(self.size.width)

    def lay_out(self, room: int) -> None:
        width = self._width = max(room - 1, self.least_width)  # One column is the scroll bar's.
        console = self.app.console
        options = console.options.update(width=width, markup=False)
        lines = console.render_lines(self._content, options, pad=False)
        old, self._strips = self._strips, [Strip(line).simplify() for line in lines]
        self._table_end = len(list(takewhile(lambda strip: strip.text.strip(), self._strips)))
        # Each new size lays the whole screen out again, so all that fits has one size.
        self.virtual_size = Size(width, max(len(lines), self.size.height))
        if self._found:
            self.find("")
        top = self.scroll_offset.y
        pairs = zip_longest(*(each[top : top + self.size.height] for each in (old, self._strips)))
        for y, (before, after) in enumerate(pairs, top):
            if before is None or after is None or before != after:
                self.refresh_line(y)

    def on_resize(self) -> None:
        if self._width != max(self.size.width - 1, self.least_width) or not self._strips:
            self.show(self._content)
        else:
            self.virtual_size = Size(self._width, max(self.line_count, self.size.height))

    def on_show(self) -> None:
        self.show(self._content)

    def find(self, query: str) -> None:
        """Mark the text wherever it stands, even across a line's end."""
        self._found, self._starts = {}, []
        texts = [strip.text for strip in self._strips] if query.strip() else []
        offsets = [0, *accumulate(len(text) + 1 for text in texts)]
        pattern = r"\s*".join(map(re.escape, "".join(query.split())))
        for match in re.finditer(pattern, "\n".join(texts), re.IGNORECASE) if texts else ():
            first, last = (bisect_right(offsets, at) - 1 for at in (match.start(), match.end() - 1))
            self._starts.append(first)
            for y in range(first, last + 1):
                begin, end = (cell_len(texts[y][: max(0, at - offsets[y])]) for at in match.span())
                self._found.setdefault(y, []).append((begin, end))
        self._match = bisect_right(self._starts, self.scroll_offset.y - 1) - 1
        self.refresh()

    def render_line(self, y: int) -> Strip:
        (x, top), width = self.scroll_offset, self.size.width
        strip = self._strips[y + top] if y + top < len(self._strips) else Strip.blank(width)
        for begin, end in self._found.get(y + top, ()):
            marked = strip.crop(begin, end).apply_style(_FOUND)
            strip = Strip.join([strip.crop(0, begin), marked, strip.crop(end)])
        if isinstance(self._content, _Pinned) and y + top >= self._table_end:
            x = 0
        shown = strip.crop_extend(x, x + width, None)
        if x and isinstance(self._content, _Pinned) and 0 < y + top < self._table_end:
            kept = self._content.names_width
            shown = Strip.join([strip.crop_extend(0, kept, None), _LESS, shown.crop(kept + 1)])
        edge = self.scrollable_content_region.width
        if strip.cell_length > x + edge and strip.crop(x + edge).text.strip():
            shown = Strip.join([shown.crop(0, edge - 1), _MORE, shown.crop(edge)])
        return shown.apply_style(self.rich_style)


class Reader(TextPane):
    """A pane that can be searched."""

    BINDINGS = [
        Key.SEARCH.bind("search"),
        Key.NEXT.bind("match(1)"),
        Key.PREVIOUS.bind("match(-1)"),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Without matches, next and previous are the screen's."""
        return action != "match" or bool(self._starts)

    def action_search(self) -> None:
        def search(query: str | None) -> None:
            self.find(query or "")
            self.border_subtitle = ""
            if query:
                self.action_match(1)

        note = f"{Key.NEXT} and {Key.PREVIOUS} step through the matches."
        self.app.push_screen(question("Find", note=note), search)

    def action_match(self, step: int) -> None:
        if not self._starts:
            self.border_subtitle = "not found"
            return
        self._match = (self._match + step) % len(self._starts)
        y = self._starts[self._match]
        x = max(0, self._found[y][0][1] - self.size.width + 8)
        self.scroll_to(x, max(0, y - 2), animate=False, immediate=True)
        self.border_subtitle = f"match {self._match + 1:,} of {len(self._starts):,}"


def fitted(table: Table, room: int, may_turn: bool) -> tuple[RenderableType, int]:
    """Drawn, with the width that it needs. A wide table scrolls sideways, and its notes do not."""
    shown, room = replace(table, notes=[], caption=None), min(room, WIDEST) - 5
    if _width(shown) > room:
        shown = min(shown, _turned(shown), key=_width) if may_turn else compact(shown)
    signed = [plain(_SIGNED, "dim")] * bool(table.signatures)
    notes = Group(*map(plain, ["", *filter(None, [table.caption]), *table.notes]), *signed)
    drawn = _Pinned(draw_table(shown), Constrain(notes, room))
    names = shown.columns[:1] + list(takewhile(_is_name, shown.columns[1:]))
    drawn.names_width = min(room // 2, _width(replace(shown, columns=names)) - 2)
    return drawn, _width(shown)


def _is_name(column: Column) -> bool:
    return column.path[0] in ("factors", "model")


def sortable(table: Table) -> list[Column]:
    """The columns whose cells differ, but for intervals."""
    own = (each for each in table.shown if not isinstance(each, Interval))
    return [each for each in own if len(set(map(each.text, table.rows))) > 1]


def sorted_by(table: Table, column: Column) -> Table:
    """Names go up, and figures down. The overall rows come last."""
    is_name = column is table.columns[0] or _is_name(column)

    def place(row: Figures) -> tuple[object, ...]:
        value, text = column.value(row), column.text(row)
        if not isinstance(value, int | float):  # A cell of several figures starts with its own.
            found = _FIGURE.match(text)
            value = float(found[0].replace(",", "")) if found else None
        is_overall = bool(row.get("overall")) or table.columns[0].text(row) == "all"
        size = -math.inf if is_name or value is None else value
        return is_overall, -size, natural_order([text.casefold()])

    return replace(table, rows=sorted(table.rows, key=place))


def _width(table: Table) -> int:
    titles = [column.title for column in table.shown]
    columns = zip(titles, *table.cells(), strict=True)
    return sum(2 + min(60, max(map(cell_len, cells))) for cells in columns)


def _turned(table: Table) -> Table:
    """Its rows as columns."""
    header, *lines = zip([column.title for column in table.shown], *table.cells(), strict=True)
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
        elif column.path == ("model",):
            names = short_models(row["model"] or "" for row in table.rows)
            short = [row | {"model": names[row["model"] or ""]} for row in table.rows]
            table, columns = replace(table, rows=short), [*columns, column]
        else:
            columns.append(column)
    return replace(table, title=" · ".join(shared), columns=columns)


class Pager(Dialog[None]):
    WAYS = {"copy": Key.COPY, "save": Key.SAVE, "edit": Key.SETTINGS, "sort": Key.SORT}
    BINDINGS = [key.bind(f"keep('{way}')") for way, key in WAYS.items()]

    def __init__(
        self, title: str, content: RenderableType, width: int = 0, **keeping: Callable[[], object]
    ) -> None:
        """`keeping` has the functions that `copy`, `save`, `edit` and `sort` it, if any."""
        keys = "".join(f" · {key} {key.label}" for way, key in self.WAYS.items() if way in keeping)
        super().__init__(title, f"↑↓←→ scroll · {Key.SEARCH} find{keys} · esc")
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
