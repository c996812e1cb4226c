"""The app: what every screen can call on."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Group
from rich.table import Table as RichTable
from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from probedeck.console.app.board import Board
from probedeck.console.app.desk import DEFAULT_MODEL, DEFAULT_STUDY, Desk
from probedeck.console.app.dialogs import Confirm, Pager, ask
from probedeck.console.app.page import Page, key_name
from probedeck.console.text import draw_table, plain, table_width, visible
from probedeck.engine.analysis.table import SUFFIXES, Table
from probedeck.engine.api.estimate import Estimate
from probedeck.engine.settings import Settings
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.selection import Selection
from probedeck.prompts.studyfile import load_study
from probedeck.store.store import Store

T = TypeVar("T")
_COLOURS = ("1a1b26", "f7768e", "9ece6a", "e0af68", "7aa2f7", "bb9af7", "7dcfff", "c0caf5")
_RGB = [(r, g, b) for r, g, b in map(bytes.fromhex, _COLOURS)]
PALETTE = TerminalTheme(_RGB[0], _RGB[-1], _RGB)
"""What red, green and the rest mean, to match the theme."""


class Deck(App[None]):
    TITLE = "probedeck"
    CSS_PATH = "deck.tcss"
    BINDINGS = [
        Binding("question_mark", "help", "help", key_display="?"),
        Binding("full_stop", "command_palette", "command palette", key_display="."),
    ]

    def __init__(self, desk: Desk, chosen: set[str]) -> None:
        """`chosen` names what the user gave on the command line: store, study, model, template."""
        super().__init__()
        self.desk, self.chosen = desk, chosen
        self.theme = "tokyo-night"
        self.ansi_theme_dark = PALETTE
        self.animation_level = "none"

    def get_default_screen(self) -> Screen[None]:
        return Board()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for binding in screen.keys() if isinstance(screen, Page) else ():
            action = partial(self.run_action, binding.action, screen)
            yield SystemCommand(
                binding.description, f"{key_name(binding)}: {binding.tooltip}", action
            )
        yield SystemCommand("help", "?: this screen's keys", self.action_help)
        yield SystemCommand("theme", "change the colours", self.action_change_theme)

    def action_help(self) -> None:
        if not isinstance(page := self.screen, Page):
            return
        keys = RichTable.grid(padding=(0, 2))
        for binding in page.keys():  # noqa: SIM118
            keys.add_row(
                Text(key_name(binding), "bold cyan"), Text(binding.tooltip or binding.description)
            )
        keys.add_row(Text(".", "bold cyan"), "The command palette")
        self.push_screen(Pager("Help", Group(Text(page.HELP + "\n"), keys)))

    def tell(self, message: str) -> None:
        self.notify(visible(message), markup=False)

    def complain(self, error: object) -> None:
        self.notify(visible(str(error)), severity="error", timeout=15, markup=False)

    def background(
        self, work: Callable[[], T], then: Callable[[T], object] = lambda _: None
    ) -> None:
        """Do slow work off the keyboard's thread. Its failure is a message, never a crash."""

        def attempt() -> None:
            outcome: Callable[[], object]
            try:
                outcome = partial(then, work())
            except ProbedeckError as error:
                outcome = partial(self.complain, error)
            except Exception as error:
                outcome = partial(self.complain, f"That failed unexpectedly: {error!r}")
            with suppress(RuntimeError):  # The app has closed in the meantime.
                self.call_later(self._finish, outcome)

        # A daemon, so that quitting never waits for a model.
        threading.Thread(target=attempt, daemon=True).start()

    def _finish(self, outcome: Callable[[], object]) -> None:
        try:
            outcome()
        except ProbedeckError as error:
            self.complain(error)

    def open_dialog(self, dialog: Screen[T], then: Callable[[T], object]) -> None:
        def closed(value: T | None) -> None:
            if value is not None and value is not False:
                self._finish(partial(then, value))

        self.push_screen(dialog, closed)

    def approve(self, estimates: list[Estimate]) -> None:
        """From a background thread: wait for the user's consent to spend."""
        answers: list[bool | None] = []
        answered = threading.Event()

        def closed(answer: bool | None) -> None:
            answers.append(answer)
            answered.set()

        def put() -> None:
            self.push_screen(
                Confirm("Send these requests?", plain("\n".join(map(str, estimates)))), closed
            )

        self.call_from_thread(put)
        answered.wait()
        if not answers[0]:
            raise InputError("Nothing was sent.")

    def copy(self, text: str) -> None:
        self.copy_to_clipboard(text)
        self.tell(
            "Sent to your terminal's clipboard (OSC 52). If nothing arrives, w saves to a file."
        )

    def offer_to_save(self, name: str, content: str | Callable[[Path], None]) -> None:
        def write(path: Path) -> None:
            try:
                if isinstance(content, str):
                    path.write_text(content, encoding="utf-8")
                else:
                    content(path)
            except OSError as error:
                raise InputError(f"Cannot write {path}: {error.strerror}.") from None

        def save(typed: str) -> None:
            path = Path(typed.strip()).expanduser()
            go = partial(
                self.background, partial(write, path), lambda _: self.tell(f"Saved {path}.")
            )
            if path.exists():
                self.open_dialog(Confirm("Replace it?", plain(f"{path} exists.")), lambda _: go())
            else:
                go()

        self.open_dialog(ask("Save to a file", name), save)

    def show_table(self, table: Table) -> None:
        def save(path: Path) -> None:
            forms = {suffix: form for form, suffix in SUFFIXES.items()}
            path.write_text(table.render(forms.get(path.suffix, "markdown")), encoding="utf-8")

        text = table.render("markdown")
        self.push_screen(
            Pager(
                "Table (saves as .md, .csv or .tex)",
                draw_table(table),
                text,
                save,
                "table.md",
                table_width(table),
            )
        )


def make_app(
    store: str | None = None,
    study: str | None = None,
    model: str | None = None,
    template: str | None = None,
    data: str | None = None,
) -> Deck:
    loaded = load_study(study or DEFAULT_STUDY, data)
    loaded.template_name(template)
    desk = Desk(
        Store(store), loaded, Settings(model or DEFAULT_MODEL).checked(), Selection(template)
    )
    given = {"store": store, "study": study, "model": model, "template": template or data}
    return Deck(desk, {name for name, value in given.items() if value})
