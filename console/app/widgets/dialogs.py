"""Small modal screens: pick, ask, fill in and confirm."""

import glob
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, ScrollableContainer, Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Input, Static, TextArea

from probedeck.console.app.keys import Key
from probedeck.console.app.widgets.choice import Choice, Fold
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line, plain, visible
from probedeck.errors import ProbedeckError
from probedeck.prompts.selection import parse_names

T = TypeVar("T")
Complete = Callable[[str], list[str]]
"""From the text before the cursor to what its last word could be."""
Choices = Mapping[str, str] | Iterable[str]
"""Values with their labels, or values that are their own labels."""


def _labelled(choices: Choices) -> dict[str, str]:
    return dict(choices) if isinstance(choices, Mapping) else {name: name for name in choices}


def _box(ticked: bool) -> Text:
    return Text("[x] " if ticked else "[ ] ")


def has_words(text: str, query: str) -> bool:
    return all(word in text.casefold() for word in query.casefold().split())


def shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def typed_path(text: str) -> Path:
    """Unlike `Path.expanduser`, this leaves a name such as ~old.csv as it is."""
    return Path(os.path.expanduser(text.strip()))


def complete_path(before: str) -> list[str]:
    word = before.rpartition(" ")[2]
    whole = os.path.expanduser(word)
    return sorted(
        word + path[len(whole) :] + ("/" if os.path.isdir(path) else "")
        for path in glob.glob(glob.escape(whole) + "*")
    )


class Field(Input):
    BINDINGS = [Key.PART.bind("complete")]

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


class Area(TextArea):
    """Shows control characters, and does not obey them."""

    def on_mount(self) -> None:
        self.cursor_blink = False

    def key_ctrl_home(self) -> None:
        self.move_cursor((0, 0))

    def key_ctrl_end(self) -> None:
        self.move_cursor(self.document.end)

    def get_line(self, line_index: int) -> Text:
        line = self.document.get_line(line_index)
        return Text("\t".join(map(visible, line.split("\t"))), end="", no_wrap=True)


class Dialog(ModalScreen[T]):
    BINDINGS = [Key.BACK.bind("dismiss")]

    def __init__(self, title: str, hint: str) -> None:
        super().__init__()
        self._title, self._hint = title, hint
        self._complaint = Static(id="complaint")

    def body(self) -> ComposeResult:
        yield from ()

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = Text(one_line(self._title))
            box.border_subtitle = Text(self._hint)
            yield from self.body()
            yield self._complaint

    def complain(self, error: ProbedeckError) -> None:
        self._complaint.update(plain(in_console(str(error), getattr(self, "fields", ())), "red"))
        self._complaint.display = True

    def attempt(self, make: Callable[[], T]) -> None:
        """Close with the value, or stay open and say what is wrong with it."""
        try:
            value = make()
        except ProbedeckError as error:
            self.complain(error)
        else:
            self.dismiss(value)


class _Narrowing(Dialog[T]):
    """A list that is narrowed by typing. With `free`, what is typed is a choice too."""

    BINDINGS = [Key.UP.while_typing("move(-1)"), Key.DOWN.while_typing("move(1)")]
    KEYS = "↑↓ enter esc"

    def __init__(self, title: str, choices: Choices, free: bool = False) -> None:
        hint = "type to narrow or to name another" if free else "type to narrow"
        super().__init__(title, f"{hint} · {self.KEYS}")
        self._choices, self._free = _labelled(choices), free
        self._shown = list(self._choices)
        self._marked: list[str] = []
        self._lines = Lines(lambda i, _: self._line(self._shown[i]), "choices", " Nothing here.")
        self._lines.can_focus = False

    def _line(self, value: str) -> Text:
        return Text(one_line(self._choices.get(value, value)))

    def body(self) -> ComposeResult:
        yield Field()
        yield self._lines

    def on_mount(self) -> None:
        self._lines.styles.height = min(14, len(self._choices) + 1)
        self._lines.show(len(self._shown))

    @property
    def current(self) -> str | None:
        return self._shown[self._lines.cursor] if self._shown else None

    def action_move(self, step: int) -> None:
        self._lines.action_move(step)

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        typed = event.value.strip()
        found = [value for value, label in self._choices.items() if has_words(label, typed)]
        self._shown = sorted(found, key=lambda value: (value != typed, not value.startswith(typed)))
        if self._free and typed and typed not in found:
            self._shown.append(typed)
        self._lines.show(len(self._shown), 0)


class Picker(_Narrowing[str]):
    @on(Input.Submitted)
    @on(Lines.Chosen)
    def _choose(self) -> None:
        if self.current is not None:
            self.dismiss(self.current)


class SeveralPicker(_Narrowing[list[str]]):
    """Enter takes the marked choices, and the one under the cursor if it has just been typed."""

    BINDINGS = [Key.PART.while_typing("mark")]
    KEYS = "tab marks several · enter"

    def _line(self, value: str) -> Text:
        return _box(value in self._marked) + super()._line(value)

    def action_mark(self) -> None:
        if (value := self.current) is None:
            return
        self._marked.remove(value) if value in self._marked else self._marked.append(value)
        if value not in self._choices:
            self._choices = {value: value} | self._choices
        self.query_one(Field).clear()
        self._lines.show(len(self._shown), self._lines.cursor + 1)

    @on(Input.Submitted)
    @on(Lines.Chosen)
    def _choose(self) -> None:
        also = self.current if self.query_one(Field).value or not self._marked else None
        if chosen := list(dict.fromkeys(filter(None, [*self._marked, also]))):
            self.dismiss(chosen)


class Checklist(Dialog[list[str]]):
    BINDINGS = [
        Key.OPEN.bind("done", priority=True),
        Key.MARK.bind("tick"),
        Key.MARK_ALL.bind("tick_all"),
    ]

    def __init__(self, title: str, choices: Choices, ticked: Iterable[str]) -> None:
        super().__init__(title, f"space toggles · {Key.MARK_ALL} all or none · enter applies · esc")
        self._choices = list(_labelled(choices).items())
        self._ticked = set(ticked).intersection(dict(self._choices))
        self._lines = Lines(self._line, "choices", " Nothing here.")

    def _line(self, index: int, width: int) -> Text:
        value, label = self._choices[index]
        return _box(value in self._ticked) + one_line(label)

    def body(self) -> ComposeResult:
        yield self._lines

    def on_mount(self) -> None:
        self._lines.styles.height = max(1, len(self._choices))
        self._lines.show(len(self._choices))

    @on(Lines.Chosen)
    def action_tick(self) -> None:
        if self._choices:
            self._ticked ^= {self._choices[self._lines.cursor][0]}
            self._lines.show(len(self._choices))

    def action_tick_all(self) -> None:
        self._ticked = set() if self._ticked else {value for value, _ in self._choices if value}
        self._lines.show(len(self._choices))

    def action_done(self) -> None:
        self.dismiss([value for value, _ in self._choices if value in self._ticked])


class Names(Field):
    """Columns or measures with commas between them, which are typed or ticked in a list."""

    def __init__(self, value: str, hint: str, offered: Iterable[str]) -> None:
        super().__init__(value, f"{Key.PART} lists them · {hint}")
        self._offered = list(offered)

    def action_complete(self) -> None:
        def take(ticked: list[str] | None) -> None:
            if ticked is not None:
                self.value = ", ".join(ticked)
                self.action_end()

        typed = parse_names(self.value)
        self.app.push_screen(Checklist("Choose", [*typed, *self._offered], typed), take)


class Form(Dialog[T]):
    """Labelled fields, which `read` turns into a value or refuses."""

    AUTO_FOCUS = "Field, Choice"
    BINDINGS = [Key.UP.while_typing("move(-1)"), Key.DOWN.while_typing("move(1)")]

    def __init__(
        self,
        title: str,
        fields: Mapping[str, str | Field | Choice],
        read: Callable[[dict[str, str]], T],
        note: str = "",
        main: Callable[[dict[str, str]], Collection[str]] = dict,
    ) -> None:
        """`main` names the fields that matter, given all values. The others are folded."""
        self.fields = {k: Field(v) if isinstance(v, str) else v for k, v in fields.items()}
        keys = "↑↓ · " if len(fields) > 1 else ""
        keys += "←→ choose · " if any(isinstance(each, Choice) for each in fields.values()) else ""
        super().__init__(title, f"{keys}enter applies · esc")
        self._read, self._note, self._main = read, note, main
        self._rows, self._fold = dict[str, Horizontal](), Fold()

    @property
    def values(self) -> dict[str, str]:
        return {label: field.value for label, field in self.fields.items()}

    def body(self) -> ComposeResult:
        width = max(map(len, self.fields))
        for label, field in self.fields.items():
            name = Static(Text(f"{label:<{width}} "), classes="label")
            self._rows[label] = Horizontal(name, field, classes="field")
        yield VerticalScroll(*self._rows.values(), self._fold, id="fields", can_focus=False)
        yield Static(id="note")
        self._refold()

    @on(Input.Changed)
    @on(Choice.Changed)
    def _refold(self) -> None:
        shown = self._main(self.values)
        for label, row in self._rows.items():
            row.display = label in shown or self.fields[label].has_focus
        folded = [label for label, row in self._rows.items() if not row.display]
        self._fold.update(Text(f"▸ {len(folded)} more: {', '.join(folded)}"))
        self._fold.display = bool(folded)

    def action_unfold(self) -> None:
        first = next(label for label, row in self._rows.items() if not row.display)
        self._main = dict
        self.set_focus(self.fields[first])
        self._refold()

    def _say(self, text: str, choices: Text | None = None) -> None:
        note = self.query_one("#note", Static)
        lines = [each for each in (choices, plain(text or self._note, "dim")) if each]
        note.update(Text("\n").join(lines))
        note.display = bool(lines)

    @on(events.DescendantFocus)
    @on(Choice.Changed)
    def _describe(self) -> None:
        if isinstance(field := self.focused, Choice):
            self._say(field.placeholder, field.listed())
        else:
            self._say(field.placeholder if isinstance(field, Field) else "enter shows them all")

    @on(Field.Offered)
    def _offer(self, event: Field.Offered) -> None:
        self._say("  ".join(word.strip() for word in event.words[:40]))

    def action_move(self, step: int) -> None:
        self.focus_next() if step > 0 else self.focus_previous()

    @on(Input.Submitted)
    def action_submit(self) -> None:
        self.attempt(lambda: self._read(self.values))


def question(title: str, value: str = "", note: str = "", path: bool = False) -> Form[str]:
    field = Field(value, complete=complete_path if path else None)
    return Form(title, {"›": field}, lambda typed: typed["›"].strip(), note)


class TextForm(Dialog[T]):
    BINDINGS = [Key.PART.while_typing("done")]

    def __init__(self, title: str, text: str, read: Callable[[str], T]) -> None:
        super().__init__(title, "tab goes on · esc")
        self._area, self._read = Area(text, compact=True), read

    def body(self) -> ComposeResult:
        yield self._area

    def action_done(self) -> None:
        self.attempt(lambda: self._read(self._area.text))


class Confirm(Dialog[bool]):
    """Its y and n are typed answers to a question, and so not in the table of keys."""

    BINDINGS = [Binding("y", "dismiss(True)"), Binding("n", "dismiss(False)")]

    def __init__(self, title: str, text: RenderableType) -> None:
        super().__init__(title, "y yes · n no")
        self._text = text

    def body(self) -> ComposeResult:
        yield ScrollableContainer(Static(self._text))
