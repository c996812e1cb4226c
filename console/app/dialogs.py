"""Small modal screens: pick, ask, fill in, confirm and read."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from rich.console import RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, ScrollableContainer, Vertical
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widgets import Input, SelectionList, Static, TextArea

from probedeck.console.app.lines import Lines
from probedeck.console.text import one_line, plain
from probedeck.errors import ProbedeckError

if TYPE_CHECKING:
    from probedeck.console.app.deck import Deck

T = TypeVar("T")


class Field(Input):
    def __init__(self, value: str = "", id: str | None = None) -> None:
        super().__init__(value, id=id, compact=True, select_on_focus=False)
        self.cursor_blink = False  # An idle console sends nothing.


class Dialog(ModalScreen[T]):
    BINDINGS = [Binding("escape", "dismiss", "close")]

    def __init__(self, title: str, hint: str) -> None:
        super().__init__()
        self._title, self._hint = title, hint

    def body(self) -> ComposeResult:
        yield from ()

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = Text(one_line(self._title))
            box.border_subtitle = Text(self._hint)
            yield from self.body()
            yield Static(id="complaint")

    def attempt(self, make: Callable[[], T]) -> None:
        """Close with the value, or stay open and say what is wrong with it."""
        try:
            value = make()
        except ProbedeckError as error:
            complaint = self.query_one("#complaint", Static)
            complaint.update(plain(str(error), "red"))
            complaint.display = True
        else:
            self.dismiss(value)


class Picker(Dialog[str]):
    """Choose from a list, narrowed by typing. With `free`, what is typed is a choice too."""

    BINDINGS = [Binding("up", "move(-1)"), Binding("down", "move(1)")]

    def __init__(self, title: str, choices: Sequence[tuple[str, str]], free: bool = False) -> None:
        super().__init__(title, f"type to narrow{' or to name another' * free} · ↑↓ enter esc")
        self._choices, self._free = list(choices), free
        self._shown = self._choices
        self._lines = Lines(
            lambda index, _: Text(one_line(self._shown[index][1])), "choices", " Nothing here."
        )
        self._lines.can_focus = False

    def body(self) -> ComposeResult:
        yield Field()
        yield self._lines

    def on_mount(self) -> None:
        self._lines.styles.height = min(14, len(self._choices) + 1)
        self._lines.show(len(self._shown))

    def action_move(self, step: int) -> None:
        self._lines.action_move(step)

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        typed = event.value.strip()
        words = typed.casefold().split()
        found = [c for c in self._choices if all(word in c[1].casefold() for word in words)]
        self._shown = sorted(found, key=lambda choice: choice[0] != typed)
        if self._free and typed and all(value != typed for value, _ in found):
            self._shown.append((typed, typed))
        self._lines.show(len(self._shown), 0)

    @on(Input.Submitted)
    def _choose(self) -> None:
        if self._shown:
            self.dismiss(self._shown[self._lines.cursor][0])


class Form(Dialog[T]):
    """Labelled fields, which `read` turns into a value or refuses."""

    BINDINGS = [Binding("up", "app.focus_previous"), Binding("down", "app.focus_next")]

    def __init__(
        self,
        title: str,
        fields: dict[str, str],
        read: Callable[[dict[str, str]], T],
        note: str = "",
    ) -> None:
        super().__init__(title, f"{'↑↓ · ' * (len(fields) > 1)}enter applies · esc")
        self._fields = {label: Field(value) for label, value in fields.items()}
        self._read, self._note = read, note

    def body(self) -> ComposeResult:
        width = max(map(len, self._fields))
        for label, field in self._fields.items():
            yield Horizontal(
                Static(Text(f"{label:<{width}} "), classes="label"), field, classes="field"
            )
        if self._note:
            yield Static(plain(self._note, "dim"))

    @on(Input.Submitted)
    def _submit(self) -> None:
        self.attempt(lambda: self._read({label: f.value for label, f in self._fields.items()}))


def ask(title: str, value: str = "", note: str = "") -> Form[str]:
    return Form(title, {"›": value}, lambda values: values["›"], note)


class _Boxes(SelectionList[int]):
    """Textual tells ticked from unticked by colour alone."""

    def render_line(self, y: int) -> Strip:
        line, index = super().render_line(y), self.scroll_offset.y + y
        if index >= self.option_count:
            return line
        box = "[x]" if index in self.selected else "[ ]"
        # The mark's own style carries the row's number, which a click needs.
        mark, label = (next(iter(line.crop(x, x + 1))).style for x in (1, 3))
        style = (label or Style()) + Style.from_meta(mark.meta if mark else {})
        return Strip.join([Strip([Segment(box, style)]), line.crop(3)])


class Checklist(Dialog[list[int]]):
    BINDINGS = [Binding("enter", "done", priority=True), Binding("a", "toggle_all")]

    def __init__(self, title: str, entries: Sequence[tuple[str, bool]]) -> None:
        super().__init__(title, "space toggles · a all or none · enter applies · esc")
        rows = (
            (Text(one_line(label)), index, chosen) for index, (label, chosen) in enumerate(entries)
        )
        self._list = _Boxes(*rows, compact=True)

    def body(self) -> ComposeResult:
        yield self._list

    def action_toggle_all(self) -> None:
        self._list.deselect_all() if self._list.selected else self._list.select_all()

    def action_done(self) -> None:
        self.dismiss(sorted(self._list.selected))


class TextForm(Dialog[T]):
    BINDINGS = [Binding("tab", "done", priority=True)]

    def __init__(self, title: str, text: str, read: Callable[[str], T]) -> None:
        super().__init__(title, "tab goes on · esc")
        self._area, self._read = TextArea(text, compact=True), read
        self._area.cursor_blink = False

    def body(self) -> ComposeResult:
        yield self._area

    def action_done(self) -> None:
        self.attempt(lambda: self._read(self._area.text))


class Confirm(Dialog[bool]):
    BINDINGS = [Binding("y", "dismiss(True)"), Binding("n", "dismiss(False)")]

    def __init__(self, title: str, text: RenderableType) -> None:
        super().__init__(title, "y yes · n no")
        self._text = text

    def body(self) -> ComposeResult:
        yield ScrollableContainer(Static(self._text))


class Pager(Dialog[None]):
    BINDINGS = [Binding("q", "dismiss"), Binding("y", "copy"), Binding("w", "save")]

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
        super().__init__(title, f"↑↓←→ scroll{' · y copy · w save' * (text is not None)} · esc")
        self._content, self._text, self._save, self._width = content, text, save, width
        self._file = file

    def body(self) -> ComposeResult:
        content = Static(self._content)
        content.styles.min_width = self._width
        yield ScrollableContainer(content)

    def action_copy(self) -> None:
        if self._text is not None:
            cast("Deck", self.app).copy(self._text)

    def action_save(self) -> None:
        if self._text is not None:
            cast("Deck", self.app).offer_to_save(self._file, self._save or self._text)
