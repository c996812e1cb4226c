"""What every screen shares: a status line above, a line of keys below, and access to the app."""

from asyncio import CancelledError
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import partial
from typing import NamedTuple, TypeVar, cast

from rich.text import Text
from textual import getters
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Static

from probedeck.console.app.keys import Key
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.session import Session, lost_weights
from probedeck.console.app.shell.slow_link import BUDGET, refresh_seconds
from probedeck.console.app.widgets.dialogs import Confirm
from probedeck.console.app.widgets.lines import cell
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line, plain, progress_text, short_path
from probedeck.engine.core.backend import Request
from probedeck.engine.core.cache_keys import request_of
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import fixed_mode
from probedeck.engine.runs.results import Results
from probedeck.engine.services import runs
from probedeck.prompts.conversation import UNSAID, texts_of, turns_of
from probedeck.prompts.item import Item
from probedeck.prompts.study.editing import Draft
from probedeck.store.run import RunFolder, RunState, Status

T = TypeVar("T")
EVENED = "items dropped"
ROOMY = (110, 30)
"""The smallest terminal in which all panes show at once."""


def _more(others: Sized) -> str:
    return f" +{len(others)}" if others else ""


class StatusBar(Widget):
    def __init__(self) -> None:
        super().__init__(id="status")
        self._parts: list[str] = []
        self._state: RunState | str = ""

    def set(self, parts: Iterable[str | None], state: RunState | str) -> None:
        shown = [short_path(one_line(part)) for part in parts if part], state
        if shown != (self._parts, self._state):
            self._parts, self._state = shown
            self.refresh()

    def show(self, session: Session, results: Results | None, item: Item | None) -> None:
        if results:
            spec, model = results.spec, results.state.model
            if (device := spec.settings.device) != "auto":
                model = model | {"device": device}
            hardware = " ".join(str(model[key]) for key in ("device", "dtype") if key in model)
            if (found := model.get("rounding", {})).get("dtype") == model.get("dtype") and found:
                hardware += f" ±{found['mean']:g}" if "mean" in found else ""
            parts = spec.study, results.label, spec.template, spec.settings.mode
            evened = EVENED if spec.selection and spec.selection.balance else None
            self.set([parts[0], evened, *parts[1:], hardware, results.folder.id], results.state)
            return
        source, selection = session.prompts_from, session.selection
        what = f"prompts of {source.folder.id}" if source else session.study.name
        filters = " ".join(f"{name}={','.join(levels)}" for name, levels in selection.where.items())
        model_names = session.settings.model + _more(session.more_models)
        templates = None if source else session.template + _more(session.more_templates)
        sample = f"sample of {selection.sample:,}" if selection.sample else None
        place = None if session.settings.device == "auto" else session.settings.device
        runs = session.run_count
        start = f"{Key.RUN} starts " + (f"{runs} runs" if runs > 1 else "the run")
        evened = EVENED if selection.balance else None
        mode = (item and fixed_mode([item])) or session.settings.mode
        self.set([what, evened, model_names, templates, mode, place, sample, filters], start)

    def render(self) -> Text:
        state, width = self._state, self.size.width
        right = Text(state if isinstance(state, str) else progress_text(state), "bold")
        if isinstance(state, RunState) and state.items:
            size = 24 if width >= 120 else 0 if len(right) > 36 else 8
            done = size * (state.completed + state.errors) // state.items
            colour = "green" if state.status == "done" else "cyan" if state.live else "yellow"
            right = Text.assemble(("━" * done, colour), ("─" * (size - done), "dim"), " ", right)
        left = cell(" " + " · ".join(self._parts), width - right.cell_len - 2)
        left.stylize("bold cyan", 1, 1 + len(self._parts[0]) if self._parts else 1)
        return Text.assemble(left, " ", right)


class Notice(Static):
    def __init__(self) -> None:
        super().__init__(id="notice")
        self._shown = Text()

    def set(self, lines: list[Text]) -> None:
        text = Text("\n").join(lines)
        if text != self._shown:
            self._shown, self.display = text, bool(lines)
            self.update(text)

    def show_state(self, state: RunState, *caveats: str | None) -> None:
        warnings = [*state.warnings[-2:], *caveats]
        lines = [plain(f"⚠ {in_console(text)}", "yellow") for text in warnings if text]
        if state.reason:
            reason = state.reason if state.bad_input else f"{state.reason} {Key.RUN} resumes."
            lines.insert(0, plain(in_console(reason), "bold red"))
        self.set(lines)

    def show(self, results: Results, caveat: str | None = None) -> None:
        lost = "This step's weights are not kept: new prompts go to the best checkpoint."
        spec = results.spec
        self.show_state(results.state, caveat, spec.caveat, lost * lost_weights(spec))


class Start(NamedTuple):
    """What the playground opens with."""

    request: Request
    settings: Settings
    draft: Draft | None = None
    turn: str | None = None
    """The template that asks this, and at which of the model's turns."""

    @classmethod
    def of(cls, item: Item | None, settings: Settings, draft: Draft | None = None) -> "Start":
        item = item or Item("", "", [], None, {})
        if UNSAID.search("".join(texts_of(item))):  # The model has yet to reply.
            item = Item.from_doc(turns_of(item.to_doc())[0])
        return cls(request_of(item, "0"), settings, draft, item.turn)


def _hint(binding: Binding) -> Text:
    return Text.assemble(" ", (binding.key_display or "", "bold cyan"), f" {binding.description} ")


def idle_controls(states: Sequence[RunState]) -> set[Key]:
    """Of the keys that pause, resume and cancel, those that none of these runs would heed."""
    unended = [state for state in states if state.status not in ("done", "cancelled")]
    live = [state.live for state in unended]
    heeded = {Key.PAUSE: any(live), Key.RUN: not all(live), Key.CANCEL: bool(live)}
    return {key for key in heeded if not heeded[key]}


class KeyBar(Widget):
    """As many of a screen's keys as fit, and always the way out."""

    def render(self) -> Text:
        page = cast(Page, self.screen)
        idle = {key.name for key in page.idle_keys()}
        shown = [each for each in page.keys() if each.show and each.id not in idle]  # noqa: SIM118
        leaving = [each for each in shown if each.description in (Key.BACK.label, Key.QUIT.label)]
        parts = [_hint(binding) for binding in shown if binding not in leaving]
        helping = [] if page.typing else [Key.HELP.bind("")]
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
            if Key.CANCEL in self.idle_keys():
                return
            text = Text(f"It cannot be resumed. {what_stays}")
            await self.app.ask(Confirm(f"Cancel this {kind}?", text))
        await self.background(partial(runs.halt, self.session.store, run, status))

    def keys(self) -> list[Binding]:
        if self.typing and self.is_active:
            return self.WHILE_TYPING
        return [binding for binding in self.BINDINGS if isinstance(binding, Binding)]

    def idle_keys(self) -> set[Key]:
        """Those that would do nothing now. The line of keys has room for few, and omits them."""
        return set()

    def playground_start(self) -> Start:
        return Start.of(None, self.session.settings)

    def on_descendant_focus(self) -> None:
        self.key_bar.refresh()

    def on_resize(self) -> None:
        self.set_class(self.size.width < ROOMY[0] or self.size.height < ROOMY[1], "narrow")
