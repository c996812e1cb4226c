"""What every screen shares: a status line above, a line of keys below, and access to the app."""

from asyncio import CancelledError
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar, cast

from rich.text import Text
from textual import getters
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widget import Widget

from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.session import Session
from probedeck.console.app.shell.slow_link import BUDGET, refresh_seconds
from probedeck.console.app.shell.status import Notice, StatusBar
from probedeck.console.app.widgets.dialogs import Confirm
from probedeck.engine.core.settings import Settings
from probedeck.engine.services import runs
from probedeck.prompts.item import Item
from probedeck.store.run import RunFolder, RunState, Status

T = TypeVar("T")
ROOMY = (110, 30)
"""The smallest terminal in which all panes show at once."""


class Start(NamedTuple):
    """What the playground opens with."""

    prompt: str
    system: str | None
    settings: Settings

    @classmethod
    def of(cls, item: Item | None, settings: Settings) -> "Start":
        return cls(item.prompt, item.system, settings) if item else cls("", None, settings)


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
        helping = [] if page.typing else [Binding("?", "", "help")]
        ending = Text("").join(map(_hint, [*leaving, *helping]))
        ending.rstrip()
        if page.app.busy:
            ending = Text(f" {page.app.busy[-1]}… ", "bold reverse yellow")
        while sum(map(len, parts)) + len(ending) > self.size.width and parts:
            parts.pop()
        return Text("").join([*parts, ending])


class Page(Screen[None]):
    HELP = ""
    WHILE_TYPING: list[Binding] = []
    """What the line of keys shows then, in place of `BINDINGS`."""

    app = getters.app(Shell)

    def __init__(self) -> None:
        super().__init__()
        self.status, self.notice, self.key_bar = StatusBar(), Notice(), KeyBar()

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        return [self.status, *self.body(), self.key_bar]

    @property
    def session(self) -> Session:
        return self.app.session

    @property
    def typing(self) -> bool:
        """Whether plain keys go into a text."""
        return False

    async def background(self, work: Callable[[], T], busy: str = "") -> T:
        """As the app's, but the flow ends if this screen has closed in the meantime."""
        outcome = await self.app.background(work, busy)
        if not self.is_attached:
            raise CancelledError
        return outcome

    def follow(self, tick: Callable[[], object], seconds: float | None = None) -> None:
        """Call `tick` a few times a second while this screen shows, and as the link allows."""

        def look() -> None:
            if self.is_active and BUDGET.allows_redraw:
                with self.app.guarded():
                    tick()

        self.set_interval(seconds or refresh_seconds(), look)

    @flow
    async def halt(self, run: RunFolder, status: Status, kind: str, what_stays: str) -> None:
        """Pause it, or ask and cancel it."""
        if status == "cancelled":
            if "x" in self.idle_keys():
                return
            text = Text(f"It cannot be resumed. {what_stays}")
            await self.app.ask(Confirm(f"Cancel this {kind}?", text))
        await self.background(partial(runs.halt, self.session.store, run, status))

    def keys(self) -> list[Binding]:
        if self.typing and self.is_active:
            return self.WHILE_TYPING
        return [binding for binding in self.BINDINGS if isinstance(binding, Binding)]

    def idle_keys(self) -> set[str]:
        """Those that would do nothing now. The line of keys has room for few, and omits them."""
        return set()

    def playground_start(self) -> Start:
        return Start.of(None, self.session.settings)

    def on_descendant_focus(self) -> None:
        self.key_bar.refresh()

    def on_resize(self) -> None:
        self.set_class(self.size.width < ROOMY[0] or self.size.height < ROOMY[1], "narrow")
