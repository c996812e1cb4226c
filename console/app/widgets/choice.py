"""The rows of a form that take no text: a choice from a list, and the line of folded rows."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widgets import Static

from probedeck.console.app.keys import Key
from probedeck.console.text import one_line
from probedeck.errors import ProbedeckError

Offer = Callable[[Mapping[str, str]], Sequence[str]]
"""From a form's values to the choices of one row. It may read a file."""


class Choice(Static, can_focus=True):
    BINDINGS = [
        *(Key.LEFT.bind("step(-1)"), Key.RIGHT.bind("step(1)"), Key.MARK.bind("step(1)")),
        Key.OPEN.bind("screen.submit"),
    ]

    class Changed(Message):
        pass

    def __init__(self, value: str, hint: str, offer: Offer) -> None:
        super().__init__()
        self.value, self.placeholder, self._offer, self.choices = value, hint, offer, [value]
        self._typed = ""

    async def on_focus(self) -> None:
        # The keys that follow wait in this widget's own queue, and the screen goes on.
        with suppress(ProbedeckError):
            offered = await asyncio.to_thread(self._offer, getattr(self.screen, "values", {}))
            self.choices = [*offered] if self.value in offered else [*offered, self.value]
        self._choose(self.value)

    def render(self) -> Text:
        return Text(f"‹ {one_line(self.value) or 'default'} ›", no_wrap=True)

    def listed(self) -> Text:
        return Text("  ").join(
            Text(one_line(each) or "default", "reverse" if each == self.value else "")
            for each in self.choices
        )

    def _choose(self, value: str, typed: str = "") -> None:
        self.value, self._typed = value, typed
        self.refresh()
        self.post_message(self.Changed())

    def action_step(self, step: int) -> None:
        self._choose(self.choices[(self.choices.index(self.value) + step) % len(self.choices)])

    def on_key(self, event: events.Key) -> None:
        """Typing the start of a choice goes to it."""
        letter = (event.character or "").strip().casefold()
        for typed in (self._typed + letter, letter) if letter else ():
            if found := [each for each in self.choices if each.casefold().startswith(typed)]:
                self._choose(min(found, key=len), typed)
                break


class Fold(Static, can_focus=True):
    BINDINGS = [key.bind("screen.unfold") for key in (Key.OPEN, Key.MARK, Key.RIGHT)]
