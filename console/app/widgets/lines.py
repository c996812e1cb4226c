"""A list of any length that draws only the lines in view, and the layout of its columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text
from textual import events
from textual.cache import LRUCache
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from probedeck.console.app.keys import Key
from probedeck.console.text import one_line
from probedeck.errors import InputError


def cell(text: str, width: int, style: str = "") -> Text:
    fitted = Text(text, style)
    fitted.truncate(max(1, width), overflow="ellipsis", pad=True)
    return fitted


def table_line(cells: Iterable[str | Text], widths: Iterable[int]) -> Text:
    """Each cell cut or padded to its width. A negative width aligns right, and 0 leaves out."""
    fitted = []
    for each, width in zip(cells, widths, strict=True):
        text = Text(each) if isinstance(each, str) else each.copy()
        if width < 0:
            text.pad_left(max(0, -width - text.cell_len))
        text.truncate(abs(width), overflow="ellipsis", pad=True)
        fitted += [text] if width else []
    return Text(" ").join(fitted)


def widest(texts: Iterable[str], least: int, most: int) -> int:
    return min(most, max(least, max(map(cell_len, texts), default=0)))


class Lines(ScrollView, can_focus=True):
    COMPONENT_CLASSES = {"lines--cursor"}
    BINDINGS = [
        Key.UP.bind("move(-1)"),
        Key.DOWN.bind("move(1)"),
        Key.PAGE_UP.bind("page(-1)"),
        Key.PAGE_DOWN.bind("page(1)"),
        Key.FIRST.bind("move(-1000000000)"),
        Key.LAST.bind("move(1000000000)"),
        Key.OPEN.bind("choose"),
    ]

    @dataclass
    class CursorMessage(Message):
        lines: "Lines"

        @property
        def control(self) -> "Lines":
            return self.lines

    class Moved(CursorMessage):
        """The user has moved the cursor."""

    class Chosen(CursorMessage):
        """The user has pressed enter on a line, or clicked it twice."""

    def __init__(
        self,
        draw: Callable[[int, int], Text],
        id: str,
        empty: str = "",
        header: Callable[[int], Text] | None = None,
        header_lines: int = 1,
    ) -> None:
        """`draw` gives the line at an index, and `header` the columns' titles, for a width."""
        super().__init__(id=id, classes="pane")
        self.draw, self.empty, self._header = draw, empty, header
        self._top = header_lines if header else 0
        self.count = self.cursor = 0
        self._strips: LRUCache[tuple[int, int, bool], Strip] = LRUCache(256)

    def show(self, count: int, cursor: int | None = None) -> None:
        self.count = count
        self.virtual_size = Size(0, count + self._top)
        self._strips.clear()
        self._place(self.cursor if cursor is None else cursor)
        self.refresh()

    def grow(self, count: int) -> None:
        """Lines were added below, and those that exist are as they were."""
        if self.count < self.scroll_offset.y + self.size.height:
            self.show(count)
        else:
            self.count, self.virtual_size = count, Size(0, count + self._top)

    def redraw_header_and_cursor(self) -> None:
        for key in list(self._strips.keys()):
            if key[0] < 0 or key[0] == self.cursor:
                self._strips.discard(key)
        self.refresh(Region(0, 0, self.size.width, self._top))
        self.refresh_line(self.cursor + self._top)

    def _place(self, cursor: int) -> None:
        self.refresh_line(self.cursor + self._top)
        self.cursor = max(0, min(cursor, self.count - 1))
        self.refresh_line(self.cursor + self._top)
        self._reveal_cursor()

    def _reveal_cursor(self) -> None:
        if self.size.height:
            self.scroll_to_region(
                Region(0, self.cursor, 1, 1 + self._top), animate=False, force=True, immediate=True
            )

    def on_resize(self) -> None:
        self._reveal_cursor()

    def action_move(self, step: int) -> None:
        self._place(self.cursor + step)
        self.post_message(self.Moved(self))

    def action_choose(self) -> None:
        if self.count:
            self.post_message(self.Chosen(self))

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.size.height - 1 - self._top))

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.action_move(offset.y + self.scroll_offset.y - self._top - self.cursor)
            if event.chain == 2:
                self.action_choose()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y - self._top if y >= self._top else y - self._top
        key = index, self.scrollable_content_region.width, index == self.cursor
        if key not in self._strips:
            self._strips[key] = self._strip(*key)
        return self._strips[key]

    def _drawn(self, index: int, width: int) -> Text:
        try:
            return self.draw(index, width)
        except InputError as error:  # A study's formula can fail on any one record.
            return Text(one_line(str(error)), "red")

    def _strip(self, index: int, width: int, chosen: bool) -> Strip:
        style = self.rich_style
        if index < 0:
            line = Text(" ", "bold")
            if self._header and (self.count or self._top > 1):
                titles = self._header(width - 1).split(allow_blank=True)
                for place, title in enumerate(titles, -len(titles)):  # All at once, for speed.
                    self._strips[place, width, False] = self._fitted(line + title, width, style)
                line += titles[index]
        elif index >= self.count:
            line = Text(self.empty if index == 0 else "", "dim")
        else:
            line = Text("▸" if chosen else " ") + self._drawn(index, width - 1)
            if chosen:
                style += Style(bgcolor=self.get_component_rich_style("lines--cursor").bgcolor)
        return self._fitted(line, width, style)

    def _fitted(self, line: Text, width: int, style: Style) -> Strip:
        line.truncate(width, overflow="ellipsis", pad=True)
        return Strip((Text() + line).render(self.app.console)).apply_style(style).simplify()
