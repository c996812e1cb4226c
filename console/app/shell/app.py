"""The app: what every screen can call on."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rich.terminal_theme import TerminalTheme
from textual import events
from textual.app import App
from textual.screen import Screen

from probedeck.console.app.shell.errors import explain, warnings_shown
from probedeck.console.app.shell.session import (
    Session,
    SessionChanged,
)
from probedeck.console.app.shell.slow_link import MeteredDriver
from probedeck.console.app.shell.typeahead import TypeAhead
from probedeck.console.app.widgets.completion import complete_path, typed_path
from probedeck.console.app.widgets.dialogs import Confirm, ask
from probedeck.console.app.widgets.pager import Pager, table_pager
from probedeck.console.text import plain, visible
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.spending import Estimate
from probedeck.errors import InputError
from probedeck.saving import is_ours, save
from probedeck.store.run import RunFolder

T = TypeVar("T")
READING_SECONDS = 1.5
"""After this long, the next key clears a message away."""
_COLOURS = ("1a1b26", "f7768e", "9ece6a", "e0af68", "7aa2f7", "bb9af7", "7dcfff", "c0caf5")
_RGB = [(r, g, b) for r, g, b in map(bytes.fromhex, _COLOURS)]
PALETTE = TerminalTheme(_RGB[0], _RGB[-1], _RGB)
"""What red, green and the rest mean, to match the theme."""


class Shell(App[None]):
    def __init__(
        self, session: Session, chosen: set[str], table: tuple[Path, str | None] | None = None
    ) -> None:
        """`chosen` names what the user gave on the command line: store, study, model, template.

        `table` is one to make a study from, with its encoding."""
        super().__init__(MeteredDriver)
        self.session, self.chosen, self.table = session, chosen, table
        self.theme = "tokyo-night"
        self.ansi_theme_dark = PALETTE
        self.animation_level = "none"
        self.typeahead = TypeAhead(self)
        self.busy: list[str] = []
        """What the user is waiting for. The last is shown."""
        self.way_back: Callable[[], Screen[None]] | None = None
        """Makes the screen that the run on show was opened from, for escape to return to."""
        self._told_at = 0.0
        self._closing_stack = ExitStack()

    def on_mount(self) -> None:
        self.run_worker(self.typeahead.deliver)
        self._closing_stack.enter_context(warnings_shown(self.tell))

    def on_unmount(self) -> None:
        self._closing_stack.close()

    def on_pager_copy(self, event: Pager.Copy) -> None:
        self.copy(event.text)

    def on_pager_save(self, event: Pager.Save) -> None:
        self.offer_to_save(event.name, event.content)

    async def on_event(self, event: events.Event) -> None:
        if not self.typeahead.admits(event):
            return
        if isinstance(event, events.Key) and 0 < self._told_at < time.monotonic() - READING_SECONDS:
            self._told_at = 0.0
            self.clear_notifications()
        await super().on_event(event)

    def session_changed(self) -> None:
        self.way_back = None
        for screen in self.screen_stack:
            screen.post_message(SessionChanged())

    def go_home(self) -> None:
        while len(self.screen_stack) > 1:
            self.pop_screen()

    def open_run(
        self, folder: RunFolder, way_back: Callable[[], Screen[None]] | None = None
    ) -> None:
        def show(_: None) -> None:
            self.go_home()
            self.session_changed()
            self.way_back = way_back

        if spec_of(folder).kind == "finetune":
            self.open_training(folder)
        else:
            self.prepare(partial(self.session.open, folder), show, "opening")

    def show_runs(self, marked: Sequence[RunFolder] = ()) -> None:
        raise NotImplementedError

    def open_training(self, folder: RunFolder) -> None:
        raise NotImplementedError

    def tell(self, message: str) -> None:
        self._told_at = time.monotonic()
        self.notify(visible(message), markup=False)

    def complain(self, error: object) -> None:
        self._told_at = time.monotonic()
        self.notify(visible(str(error)), severity="error", timeout=15, markup=False)

    def background(
        self,
        work: Callable[[], T],
        then: Callable[[T], object] = lambda _: None,
        busy: str = "",
        finally_: Callable[[], object] = lambda: None,
    ) -> None:
        """Do slow work off the keyboard's thread. Its failure is a message, never a crash."""

        def finish(outcome: Callable[[], object]) -> None:
            if busy:
                self.busy.remove(busy)
                self._show_busy()
            self.guarded(outcome)
            finally_()

        def attempt() -> None:
            outcome: Callable[[], object]
            try:
                outcome = partial(then, work())
            except Exception as error:
                outcome = partial(self.complain, explain(error))
            with suppress(RuntimeError):  # The app has closed in the meantime.
                self.call_later(finish, outcome)

        if busy:
            self.busy.insert(0, busy)
            self._show_busy()
        # A daemon, so that quitting never waits for a model.
        threading.Thread(target=attempt, daemon=True).start()

    def prepare(self, work: Callable[[], T], then: Callable[[T], object], busy: str = "") -> None:
        """As `background`, for work that leads to the screen which the next keys are meant for.

        Those keys wait, so the work must not wait for a model or for the user."""
        self.background(work, then, busy, self.typeahead.hold())

    def compute(self, work: Callable[[], T], then: Callable[[T], object], busy: str) -> None:
        """As `prepare`, for work that changes nothing, so that the user may give it up."""
        end_wait = self._keys_wait(f"{busy} (esc gives up)")
        self.background(work, lambda value: then(value) if end_wait() else None, finally_=end_wait)

    def carry_out(self, work: Callable[[], T], then: Callable[[T], object], busy: str) -> None:
        """As `prepare`, for work that may be long or ask a question, and that must be finished."""
        self.background(work, then, busy, self._keys_wait(f"{busy} (esc leaves it running)"))

    def _keys_wait(self, busy: str) -> Callable[[], bool]:
        """Until escape, or a call of the returned function, which says if they were waiting."""
        waiting = True

        def end() -> bool:
            nonlocal waiting
            if not waiting:
                return False
            waiting = False
            self.busy.remove(busy)
            self._show_busy()
            release()
            return True

        release = self.typeahead.hold(end)
        self.busy.append(busy)
        self._show_busy()
        return end

    def _show_busy(self) -> None:
        for screen in self.screen_stack:
            screen.query("KeyBar").refresh()

    def guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self.complain(explain(error))

    async def run_action(self, *arguments: Any, **options: Any) -> bool:
        """A key that fails says why, and leaves the console open."""
        try:
            return await super().run_action(*arguments, **options)
        except Exception as error:
            self.complain(explain(error))
            return True

    def open_dialog(self, dialog: Screen[T], then: Callable[[T], object]) -> None:
        def closed(value: T | None) -> None:
            if value is not None and value is not False:
                self.guarded(partial(then, value))

        self.push_screen(dialog, closed)

    def agrees(self, question: str, details: str) -> bool:
        """From a background thread: put a question, and wait for the answer."""
        answers: list[bool | None] = []
        answered = threading.Event()

        def closed(answer: bool | None) -> None:
            answers.append(answer)
            answered.set()

        def put() -> None:
            self.push_screen(Confirm(question, plain(details)), closed)
            self.typeahead.end_wait()

        self.call_from_thread(put)
        answered.wait()
        return bool(answers[0])

    def approve(self, estimates: list[Estimate]) -> None:
        if not self.agrees("Send these requests?", "\n".join(map(str, estimates))):
            raise InputError("Nothing was sent.")

    def copy(self, text: str) -> None:
        self.copy_to_clipboard(text)
        self.tell(
            "Sent to your terminal's clipboard (OSC 52). If nothing arrives, w saves to a file."
        )

    def offer_to_save(self, name: str, content: str | Callable[[Path], object]) -> None:
        def chosen(typed: str) -> None:
            path = typed_path(typed)
            write = partial(save, content=content) if isinstance(content, str) else content
            go = partial(
                self.background,
                partial(write, path),
                lambda _: self.tell(f"Saved {path}."),
                "saving",
            )
            if is_ours(path):  # Any other file is refused or backed up.
                self.open_dialog(Confirm("Replace it?", plain(f"{path} exists.")), lambda _: go())
            else:
                go()

        self.open_dialog(ask("Save to a file", name, complete=complete_path), chosen)

    def show_table(self, table: Table) -> None:
        self.push_screen(table_pager(table, self.size.width))
