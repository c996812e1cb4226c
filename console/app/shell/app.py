"""What every screen can call on: the session, other screens, questions, slow work and saving."""

import asyncio
import threading
import time
import traceback
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from rich.console import RenderableType
from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.screen import Screen

from probedeck.console.app.shell.session import Session, SessionChanged
from probedeck.console.app.shell.slow_link import MeteredDriver
from probedeck.console.app.shell.typeahead import TypeAhead
from probedeck.console.app.widgets.dialogs import Confirm, Dialog, question, typed_path
from probedeck.console.app.widgets.text_panes import Pager, fitted, sortable, sorted_by
from probedeck.console.app.wording import in_console
from probedeck.console.cli.output import LISTENER
from probedeck.console.text import plain, visible
from probedeck.engine.analysis.render.table import Table, save_table
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.spending import Estimate
from probedeck.errors import FileWarning, InputError, ProbedeckError
from probedeck.saving import is_ours, save, state_folder
from probedeck.store.files import timestamp
from probedeck.store.run import RunFolder

T = TypeVar("T")
Node = TypeVar("Node", bound=DOMNode)
Arguments = ParamSpec("Arguments")
READING_SECONDS = 1.5
"""After this long, the next key clears a message away."""


def flow(
    steps: Callable[Concatenate[Node, Arguments], Awaitable[object]],
) -> Callable[Concatenate[Node, Arguments], None]:
    """For a function, of the app or a screen, that awaits dialogs and slow work.

    A call starts it and returns. It ends in silence where the user escapes or says no, and its
    failure is a message, never a crash."""

    @wraps(steps)
    def start(node: Node, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        app, starting = cast(Shell, node.app), ExitStack()
        # Else a key could slip in before the steps begin, and reach the screen that they leave.
        starting.enter_context(app.typeahead.held())

        async def run() -> None:
            starting.close()
            with app.guarded():
                await steps(node, *arguments, **options)

        app.run_worker(run())

    return start


def _explain(error: Exception) -> str:
    """The message for a failure. One that we did not foresee has its traceback logged."""
    if isinstance(error, ProbedeckError):
        return str(error)
    log, trace = state_folder() / "console.log", "".join(traceback.format_exception(error))
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{timestamp()}\n{trace}\n")
    except OSError:
        return f"This is a fault in probedeck, and {log} cannot be written.\n{trace[-1000:]}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'The system says'}: {error.strerror}. Details are in {log}."
    return f"This is a fault in probedeck: {error!r:.200}. Its traceback is in {log}."


class Shell(App[None]):
    def __init__(self, session: Session) -> None:
        super().__init__(MeteredDriver)
        self.session = session
        self.typeahead = TypeAhead(self)
        self.busy: list[str] = []
        """What the user is waiting for. The last is shown."""
        self.way_back: Callable[[], Screen[None]] | None = None
        """Makes the screen that the run on show was opened from, for escape to return to."""
        self._told_at = 0.0

    def on_mount(self) -> None:
        self.run_worker(self._serve())

    async def _serve(self) -> None:
        # Our warnings are for the user. Standard error is not on the screen while the app is.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", FileWarning)
            warnings.showwarning = lambda message, *_, **__: self._warn(str(message))
            await self.typeahead.deliver()

    async def on_event(self, event: events.Event) -> None:
        if not self.typeahead.admits(event):
            return
        if isinstance(event, events.Key) and 0 < self._told_at < time.monotonic() - READING_SECONDS:
            self._told_at = 0.0
            self.clear_notifications()
        await super().on_event(event)

    # Other screens

    def show_history(self, marked: Sequence[RunFolder] = (), lists: bool = False) -> None:
        """On its grid, or with `lists` on its list of all runs."""
        raise NotImplementedError

    def open_training(self, folder: RunFolder) -> None:
        raise NotImplementedError

    @flow
    async def open_run(
        self, folder: RunFolder, way_back: Callable[[], Screen[None]] | None = None
    ) -> None:
        if spec_of(folder).kind == "finetune":
            self.open_training(folder)
            return
        await self.prepare(partial(self.session.open, folder), "opening")
        self.go_home()
        self.session_changed()
        self.way_back = way_back

    def go_home(self) -> None:
        while len(self.screen_stack) > 1:
            self.pop_screen()

    def session_changed(self) -> None:
        self.way_back = None
        self.screen_stack[0].post_message(SessionChanged())

    # Messages and questions

    def tell(self, message: str) -> None:
        self._told_at = time.monotonic()
        self.notify(visible(message), markup=False)

    def _warn(self, message: str) -> None:
        is_worded = LISTENER.get()  # By `carry_out`, which knows whether the command was typed.
        self.tell(f"⚠ {message if is_worded else in_console(message)}")

    def complain(self, error: Exception, worded: Callable[[str], str] = in_console) -> None:
        self._told_at = time.monotonic()
        self.notify(visible(worded(_explain(error))), severity="error", timeout=15, markup=False)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A failure says why, and leaves the console open."""
        try:
            yield
        except Exception as error:
            self.complain(error)

    async def run_action(self, *arguments: Any, **options: Any) -> bool:
        with self.guarded():
            return await super().run_action(*arguments, **options)
        return True

    async def visit(self, screen: Screen[T]) -> T | None:
        """Open it, and wait until it closes."""
        return await self.push_screen(screen, wait_for_dismiss=True)

    async def ask(self, dialog: Dialog[T]) -> T:
        """Escape, or a no, ends the flow."""
        if (answer := await self.visit(dialog)) is None or answer is False:
            raise asyncio.CancelledError
        return answer

    def agrees(self, question: str, details: str) -> bool:
        """From a background thread: put a question, and wait for the answer."""
        answer = Future[bool | None]()

        def put() -> None:
            self.push_screen(Confirm(question, plain(details)), answer.set_result)
            self.typeahead.end_wait()

        self.call_from_thread(put)
        return bool(answer.result())

    def approve(self, estimates: list[Estimate]) -> None:
        if not self.agrees("Send these requests?", "\n".join(map(str, estimates))):
            raise InputError("Nothing was sent.")

    # Slow work

    async def background(self, work: Callable[[], T], busy: str = "") -> T:
        """Do it off the keyboard's thread, while keys go on."""
        outcome, ended = Future[T](), asyncio.Event()

        def attempt() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)
            with suppress(RuntimeError):  # The app has closed in the meantime.
                self.call_later(ended.set)

        # A daemon, so that quitting never waits for a model.
        threading.Thread(target=attempt, daemon=True).start()
        with self._busy_with(busy):
            await ended.wait()
        return outcome.result()

    async def prepare(self, work: Callable[[], T], busy: str = "") -> T:
        """As `background`, for work that leads to the screen which the next keys are meant for.

        Those keys wait, so the work must not wait for a model or for the user."""
        with self.typeahead.held():
            return await self.background(work, busy)

    async def compute(self, work: Callable[[], T], busy: str) -> T:
        """As `prepare`, for work that changes nothing, so that the user may give it up."""
        task = await self._until_escape(work, f"{busy} (esc gives up)")
        task.cancel()  # This ends the flow, unless the work is done.
        return await task

    async def carry_out(self, work: Callable[[], T], busy: str) -> T:
        """As `prepare`, for work that may be long or ask a question, and that must be finished."""
        task = await self._until_escape(work, f"{busy} (esc leaves it running)")
        with self._busy_with(busy):
            return await task

    async def _until_escape(self, work: Callable[[], T], busy: str) -> asyncio.Task[T]:
        task = asyncio.create_task(self.background(work))
        with self._busy_with(busy), self.typeahead.held_until_escape() as escaped:
            await asyncio.wait((task, escaped), return_when=asyncio.FIRST_COMPLETED)
        return task

    @contextmanager
    def _busy_with(self, what: str) -> Iterator[None]:
        if not what:
            yield
            return
        self.busy.append(what)
        self._show_busy()
        try:
            yield
        finally:
            self.busy.remove(what)
            self._show_busy()

    def _show_busy(self) -> None:
        for screen in self.screen_stack:
            screen.query("KeyBar").refresh()

    # Results to read, copy and save

    def show(
        self,
        title: str,
        content: RenderableType,
        text: str,
        file: str = "probedeck.txt",
        write: Callable[[Path], object] | None = None,
        width: int = 0,
        **more: Callable[[], object],
    ) -> None:
        """`text` is what is copied, and saved unless `write` does that."""
        copy, save = partial(self.copy, text), partial(self.offer_to_save, file, write or text)
        self.push_screen(Pager(title, content, width, copy=copy, save=save, **more))

    def show_table(
        self, table: Table, order: int = 0, as_typed: bool = False, **more: Callable[[], object]
    ) -> None:
        """`order` counts the times that the user has asked for the next column to sort by."""
        columns, shown, title = sortable(table), table, "Table"
        if place := order % (len(columns) + 1):
            shown, title = (
                sorted_by(table, columns[place - 1]),
                f"Table by {columns[place - 1].title}",
            )

        def sort() -> None:
            self.pop_screen()
            self.show_table(table, order + 1, as_typed, **more)

        is_wide = (table.long or table).columns != table.columns
        notes = shown.notes if as_typed else list(map(in_console, shown.notes))
        content, width = fitted(replace(shown, notes=notes), self.size.width, may_turn=is_wide)
        title, write = f"{title} (saves as .md, .csv or .tex)", partial(save_table, shown)
        keys = more | {"sort": sort} if columns else more
        self.show(title, content, shown.render("markdown"), "table.md", write, width, **keys)

    def copy(self, text: str) -> None:
        self.copy_to_clipboard(text)
        self.tell(
            "Sent to your terminal's clipboard (OSC 52). If nothing arrives, w saves to a file."
        )

    @flow
    async def offer_to_save(self, name: str, content: str | Callable[[Path], object]) -> None:
        path = typed_path(await self.ask(question("Save to a file", name, path=True)))
        if is_ours(path):  # Any other file is refused or backed up.
            await self.ask(Confirm("Replace it?", plain(f"{path} exists.")))
        write = partial(save, content=content) if isinstance(content, str) else content
        await self.background(partial(write, path), "saving")
        self.tell(f"Saved {path}.")
