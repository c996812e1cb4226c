"""What every screen shares: a line of keys, and access to the app."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar, cast

from rich.text import Text
from textual.binding import Binding
from textual.screen import Screen
from textual.widget import Widget

if TYPE_CHECKING:
    from probedeck.console.app.deck import Deck
    from probedeck.console.app.desk import Desk

T = TypeVar("T")
ROOMY = (110, 30)
"""The smallest terminal in which all panes show at once."""


def refresh_seconds() -> float:
    """How often a live run is redrawn. A slow link needs it less often."""
    with suppress(KeyError, ValueError):
        return min(60.0, max(0.1, float(os.environ["PROBEDECK_REFRESH_SECONDS"])))
    return 0.25


def key_name(binding: Binding) -> str:
    return binding.key_display or binding.key.partition(",")[0].replace("escape", "esc")


class KeyBar(Widget):
    def render(self) -> Text:
        page = cast(Page, self.screen)
        parts = [
            Text.assemble(" ", (key_name(binding), "bold cyan"), f" {binding.description} ")
            for binding in page.keys()  # noqa: SIM118
            if binding.show
        ]
        ending = Text.assemble(" ", ("?", "bold cyan"), " help") if not page.typing else Text()
        while sum(map(len, parts)) + len(ending) > self.size.width and parts:
            parts.pop()
        return Text("").join([*parts, ending])


class Page(Screen[None]):
    HELP = ""

    @property
    def deck(self) -> "Deck":
        return cast("Deck", self.app)

    @property
    def desk(self) -> "Desk":
        return self.deck.desk

    @property
    def typing(self) -> bool:
        """Whether plain keys go into a text."""
        return False

    def background(self, work: Callable[[], T], then: Callable[[T], object]) -> None:
        """As the app's, but the outcome is dropped if this screen has closed by then."""
        self.deck.background(work, lambda outcome: then(outcome) if self.is_attached else None)

    def keys(self) -> list[Binding]:
        return [binding for binding in self.BINDINGS if isinstance(binding, Binding)]

    def on_resize(self) -> None:
        self.set_class(self.size.width < ROOMY[0] or self.size.height < ROOMY[1], "narrow")
