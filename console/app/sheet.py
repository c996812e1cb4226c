"""A scrolling pane of text that redraws only the lines that change.

A Static would lay the whole screen out again at each update, which is most of a key's delay.
"""

from itertools import zip_longest

from rich.console import RenderableType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip


class Sheet(ScrollView, can_focus=True):
    def __init__(self, id: str, title: str = "", content: RenderableType = "") -> None:
        super().__init__(id=id, classes="pane")
        self.border_title = title
        self._content = content
        self._strips: list[Strip] = []

    def show(self, content: RenderableType) -> None:
        self._content = content
        if not (width := self.size.width - 1) > 0:  # One column is the scroll bar's.
            return
        console = self.app.console
        lines = console.render_lines(content, console.options.update(width=width, markup=False))
        old, self._strips = self._strips, [Strip(line, width) for line in lines]
        self.virtual_size = Size(0, max(len(lines), self.size.height))
        for y, (before, after) in enumerate(zip_longest(old, self._strips)):
            if before is None or after is None or before != after:
                self.refresh_line(y)

    def on_resize(self) -> None:
        self.show(self._content)

    def render_line(self, y: int) -> Strip:
        index, width = y + self.scroll_offset.y, self.size.width
        strip = self._strips[index] if index < len(self._strips) else Strip.blank(width)
        return strip.adjust_cell_length(width).apply_style(self.rich_style)
