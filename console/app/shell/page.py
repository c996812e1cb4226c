"""What every screen shares: a line of keys, and access to the app."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

from rich.text import Text
from textual import getters
from textual.binding import Binding
from textual.screen import Screen
from textual.widget import Widget

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.session import Session
from probedeck.console.app.shell.slow_link import BUDGET, refresh_seconds
from probedeck.engine.core.settings import Settings
from probedeck.store.run import RunState

T = TypeVar("T")
ROOMY = (110, 30)
"""The smallest terminal in which all panes show at once."""


class Start(NamedTuple):
    """What the playground opens with."""

    prompt: str
    system: str | None
    settings: Settings


def key_name(binding: Binding) -> str:
    return binding.key_display or binding.key.partition(",")[0].replace("escape", "esc")


def _hint(binding: Binding) -> Text:
    return Text.assemble(" ", (key_name(binding), "bold cyan"), f" {binding.description} ")


def idle_controls(states: Sequence[RunState]) -> set[str]:
    """Of the keys that pause, resume and cancel, those that none of these runs would heed."""
    unended = [state for state in states if state.status not in ("done", "cancelled")]
    live = [state.live for state in unended]
    return {
        key for key, heeded in (("p", any(live)), ("r", not all(live)), ("x", live)) if not heeded
    }


class KeyBar(Widget):
    """As many of a screen's keys as fit, and always the way out."""

    def render(self) -> Text:
        page = cast(Page, self.screen)
        idle = page.idle_keys()
        shown = [each for each in page.keys() if each.show and each.key not in idle]  # noqa: SIM118
        leaving = [each for each in shown if each.description in ("back", "quit")]
        parts = [_hint(binding) for binding in shown if binding not in leaving]
        helping = [Binding("?", "", "help")] * (not page.typing)
        ending = Text("").join(map(_hint, [*leaving, *helping]))
        ending.rstrip()
        if page.app.busy:
            ending = Text(f" {page.app.busy[-1]}… ", "bold reverse yellow")
        while sum(map(len, parts)) + len(ending) > self.size.width and parts:
            parts.pop()
        return Text("").join([*parts, ending])


class Page(Screen[None]):
    HELP = ""

    app = getters.app(Shell)

    @property
    def session(self) -> Session:
        return self.app.session

    @property
    def typing(self) -> bool:
        """Whether plain keys go into a text."""
        return False

    def background(
        self, work: Callable[[], T], then: Callable[[T], object], busy: str = ""
    ) -> None:
        """As the app's, but the outcome is dropped if this screen has closed by then."""
        self.app.background(work, lambda value: then(value) if self.is_attached else None, busy)

    def follow(self, tick: Callable[[], object], seconds: float | None = None) -> None:
        """Call `tick` a few times a second while this screen shows, and as the link allows."""
        self.set_interval(
            seconds or refresh_seconds(),
            lambda: self.app.guarded(tick) if self.is_active and BUDGET.allows_redraw else None,
        )

    def keys(self) -> list[Binding]:
        return [binding for binding in self.BINDINGS if isinstance(binding, Binding)]

    def idle_keys(self) -> set[str]:
        """Those that would do nothing now. The line of keys has room for few, and omits them."""
        return set()

    def playground_start(self) -> Start:
        return Start("", None, self.session.settings)

    def on_descendant_focus(self) -> None:
        self.query(KeyBar).refresh()

    def on_resize(self) -> None:
        self.set_class(self.size.width < ROOMY[0] or self.size.height < ROOMY[1], "narrow")
