"""Small modal screens: pick, ask, fill in and confirm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rich.console import RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, ScrollableContainer, Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widgets import Input, SelectionList, Static, TextArea

from probedeck.console.app.widgets.completion import shared_start
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.text import one_line, plain
from probedeck.errors import ProbedeckError

T = TypeVar("T")
Complete = Callable[[str], list[str]]
"""From the text before the cursor to what its last word could be."""


class Field(Input):
    BINDINGS = [Binding("tab", "complete", show=False)]

    @dataclass
    class Offered(Message):
        """Tab has found these ways to go on."""

        words: list[str]

    def __init__(self, value: str = "", hint: str = "", complete: Complete | None = None) -> None:
        super().__init__(value, hint, compact=True, select_on_focus=False)
        self.cursor_blink = False  # An idle console sends nothing.
        self.cursor_position, self._complete = len(value), complete

    def action_complete(self) -> None:
        before = self.value[: self.cursor_position]
        words = self._complete(before) if self._complete else []
        if not words:
            self.screen.focus_next()
            return
        self.replace(shared_start(words), before.rfind(" ") + 1, len(before))
        self.post_message(self.Offered(words if len(words) > 1 else []))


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


class _Narrowing(Dialog[T]):
    """A list that is narrowed by typing. With `free`, what is typed is a choice too."""

    BINDINGS = [Binding("up", "move(-1)"), Binding("down", "move(1)")]
    KEYS = "↑↓ enter esc"

    def __init__(self, title: str, choices: Sequence[tuple[str, str]], free: bool = False) -> None:
        super().__init__(title, f"type to narrow{' or to name another' * free} · {self.KEYS}")
        self._choices, self._free = list(choices), free
        self._shown = self._choices
        self._lines = Lines(lambda i, _: self._line(*self._shown[i]), "choices", " Nothing here.")
        self._lines.can_focus = False

    def _line(self, value: str, label: str) -> Text:
        return Text(one_line(label))

    def body(self) -> ComposeResult:
        yield Field()
        yield self._lines

    def on_mount(self) -> None:
        self._lines.styles.height = min(14, len(self._choices) + 1)
        self._lines.show(len(self._shown))

    @property
    def current(self) -> str | None:
        return self._shown[self._lines.cursor][0] if self._shown else None

    def action_move(self, step: int) -> None:
        self._lines.action_move(step)

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        typed = event.value.strip()
        words = typed.casefold().split()
        found = [c for c in self._choices if all(word in c[1].casefold() for word in words)]
        self._shown = sorted(found, key=lambda c: (c[0] != typed, not c[0].startswith(typed)))
        if self._free and typed and all(value != typed for value, _ in found):
            self._shown.append((typed, typed))
        self._lines.show(len(self._shown), 0)


class Picker(_Narrowing[str]):
    @on(Input.Submitted)
    @on(Lines.Chosen)
    def _choose(self) -> None:
        if self.current is not None:
            self.dismiss(self.current)


class SeveralPicker(_Narrowing[list[str]]):
    """Enter takes the marked choices, and the one under the cursor if it has just been typed."""

    BINDINGS = [Binding("tab", "mark", priority=True)]
    KEYS = "tab marks several · enter"

    def __init__(self, title: str, choices: Sequence[tuple[str, str]], free: bool = False) -> None:
        super().__init__(title, choices, free)
        self._marked: list[str] = []

    def _line(self, value: str, label: str) -> Text:
        return Text(("[x] " if value in self._marked else "[ ] ") + one_line(label))

    def action_mark(self) -> None:
        if (value := self.current) is None:
            return
        self._marked.remove(value) if value in self._marked else self._marked.append(value)
        if value not in dict(self._choices):
            self._choices = [(value, value), *self._choices]
        self.query_one(Field).clear()
        self._lines.show(len(self._shown), self._lines.cursor + 1)

    @on(Input.Submitted)
    @on(Lines.Chosen)
    def _choose(self) -> None:
        also = self.current if self.query_one(Field).value or not self._marked else None
        if chosen := list(dict.fromkeys(filter(None, [*self._marked, also]))):
            self.dismiss(chosen)


class Form(Dialog[T]):
    """Labelled fields, which `read` turns into a value or refuses."""

    AUTO_FOCUS = "Field"
    BINDINGS = [
        Binding("up", "move(-1)", priority=True),
        Binding("down", "move(1)", priority=True),
    ]

    def __init__(
        self,
        title: str,
        fields: Mapping[str, str | Field],
        read: Callable[[dict[str, str]], T],
        note: str = "",
    ) -> None:
        super().__init__(title, f"{'↑↓ · ' * (len(fields) > 1)}enter applies · esc")
        self.fields = {k: Field(v) if isinstance(v, str) else v for k, v in fields.items()}
        self._read, self._note = read, note

    def body(self) -> ComposeResult:
        width = max(map(len, self.fields))
        with VerticalScroll(id="fields", can_focus=False):
            for label, field in self.fields.items():
                yield Horizontal(
                    Static(Text(f"{label:<{width}} "), classes="label"), field, classes="field"
                )
        yield Static(id="note")

    def _say(self, text: str) -> None:
        note = self.query_one("#note", Static)
        note.update(plain(text or self._note, "dim"))
        note.display = bool(text or self._note)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self._say(event.widget.placeholder if isinstance(event.widget, Field) else "")

    @on(Field.Offered)
    def _offer(self, event: Field.Offered) -> None:
        self._say("  ".join(word.strip() for word in event.words[:40]))

    def action_move(self, step: int) -> None:
        self.focus_next() if step > 0 else self.focus_previous()

    @on(Input.Submitted)
    def _submit(self) -> None:
        self.attempt(lambda: self._read({label: f.value for label, f in self.fields.items()}))


def ask(title: str, value: str = "", note: str = "", complete: Complete | None = None) -> Form[str]:
    return Form(title, {"›": Field(value, complete=complete)}, lambda values: values["›"], note)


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
