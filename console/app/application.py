"""The app: what it opens on, the keys that work everywhere, and the screens that they open.

Whatever the first frame does not need is imported when its key is pressed.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from rich.console import Group
from rich.table import Table as RichTable
from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual.app import App
from textual.binding import Binding
from textual.screen import Screen

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.main.screen import MainScreen
from probedeck.console.app.screens.main.studies import study_from_table
from probedeck.console.app.screens.study.choosing import is_table, nearby_files
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.page import Page
from probedeck.console.app.shell.session import DEFAULT_MODEL, DEFAULT_STUDY, Session
from probedeck.console.app.widgets.dialogs import Picker, typed_path
from probedeck.console.app.widgets.text_panes import Pager
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.bundle import is_bundle
from probedeck.store.run import RunFolder
from probedeck.store.store import Store, recent_stores

_COLOURS = ("1a1b26", "f7768e", "9ece6a", "e0af68", "7aa2f7", "bb9af7", "7dcfff", "c0caf5")
_RGB = [(r, g, b) for r, g, b in map(bytes.fromhex, _COLOURS)]
PALETTE = TerminalTheme(_RGB[0], _RGB[-1], _RGB)
"""What red, green and the rest mean, to match the theme."""


class ProbedeckApp(Shell):
    TITLE = "probedeck"
    CSS_PATH = "application.tcss"
    BINDINGS = [
        Key.PLAYGROUND.bind("playground", "Send the model any text (or F2)"),
        Key.COMMAND.bind("command", "Type any probedeck command"),
        Key.HELP.bind("help", "List this screen's keys"),
        Key.PALETTE.bind("command_palette", "Find an action by its name"),
        Key.THEME.bind("change_theme", "Change the colours"),
    ]

    def __init__(
        self, session: Session, chosen: set[str], start: Callable[[Shell], None] | None = None
    ) -> None:
        """`chosen` names what the user gave on the command line: store, study, model, template.

        `start` takes the place of opening the latest run."""
        super().__init__(session)
        self._chosen, self._start = chosen, start
        self.theme = "tokyo-night"
        self.ansi_theme_dark = PALETTE
        self.animation_level = "none"

    def get_default_screen(self) -> Screen[None]:
        return MainScreen()

    def on_mount(self) -> None:
        if self._start:
            self.session_changed()
            self._start(self)
        else:
            self._open_latest_run(self._chosen)

    @flow
    async def _open_latest_run(self, chosen: set[str]) -> None:
        """Or, if no store is here, offer the files that are, and the stores used lately."""
        session, run = self.session, None
        if "template" not in chosen:
            find = partial(session.latest_run, "study" in chosen, "model" in chosen)
            run = await self.prepare(find)
        if run:
            self.open_run(run)
        if not run or spec_of(run).kind == "finetune":
            self.session_changed()
        if session.store.exists or chosen & {"store", "study"} or os.environ.get("PROBEDECK_STORE"):
            return
        files, stores = await self.prepare(lambda: (nearby_files(), _recent_stores()))
        if not (files or stores):
            return
        picker = Picker("Nothing has run here yet. Begin with one of these", files | stores)
        picker.styles.background = self.screen.styles.background  # It hides the built-in study.
        if (path := await self.ask(picker)) in files:
            study_from_table(self, Path(path))
        else:
            session.store = Store(path)
            self._open_latest_run({"store"})

    def _keys(self, page: Page) -> list[tuple[Binding, Screen[Any] | App[None]]]:
        """The first binding of each meaning, with its owner."""
        found: dict[str | None, tuple[Binding, Screen[Any] | App[None]]] = {}
        for binding in page.keys():  # noqa: SIM118
            found.setdefault(binding.id, (binding, page))
        for binding in cast(list[Binding], self.BINDINGS):
            found.setdefault(binding.id, (binding, self))
        return list(found.values())

    @flow
    async def action_command_palette(self) -> None:
        """Textual's own finds its matches later, and so loses keys that were typed ahead."""
        if not isinstance(page := self.screen, Page):
            return
        known = {binding.description: (binding, owner) for binding, owner in self._keys(page)}
        choices = {n: f"{n:<15} {b.key_display:<6} {b.tooltip}" for n, (b, _) in known.items()}
        binding, owner = known[await self.ask(Picker("Action", choices))]
        await self.run_action(binding.action, owner)

    @flow
    async def action_change_theme(self) -> None:
        self.theme = await self.ask(Picker("Theme", list(self.available_themes)))

    def action_help(self) -> None:
        if not isinstance(page := self.screen, Page):
            return
        keys = RichTable.grid(padding=(0, 2))
        for binding, _ in self._keys(page):
            key = Text(binding.key_display or "", "bold cyan")
            keys.add_row(key, Text(binding.description, "bold"), Text(binding.tooltip))
        self.push_screen(Pager("Help", Group(Text(page.HELP + "\n"), keys)))

    def action_command(self) -> None:
        from probedeck.console.app.screens.commands import ask_command

        ask_command(self)

    def action_playground(self) -> None:
        from probedeck.console.app.screens.playground import PlaygroundScreen

        if isinstance(page := self.screen, Page) and not isinstance(page, PlaygroundScreen):
            self.push_screen(PlaygroundScreen(page.playground_start()))

    def show_history(self, marked: Sequence[RunFolder] = (), lists: bool = False) -> None:
        from probedeck.console.app.screens.history.screen import HistoryScreen

        if any(isinstance(screen, HistoryScreen) for screen in self.screen_stack):
            self.go_home()
        self.push_screen(HistoryScreen(marked, lists))

    def open_training(self, folder: RunFolder) -> None:
        from probedeck.console.app.screens.training.screen import open_training

        open_training(self, folder)


def _recent_stores() -> dict[str, str]:
    """Those with the most live runs first."""
    counts = Counter[str]()
    for store in recent_stores():
        counts[str(store.path)] = 0
        for run in store.runs():
            with suppress(ProbedeckError):
                counts[str(store.path)] += run.state().live
    live = {path: f", {n} live" if n else "" for path, n in counts.most_common()}
    return {path: f"{'recent runs' + note:<20} {path}" for path, note in live.items()}


def _start_from(name: str, encoding: str | None) -> Callable[[Shell], None] | None:
    """For a bundle, or a table to make a study from. An Excel file is a zip too."""
    path = typed_path(name)
    if is_bundle(path) or (path.suffix == ".zip" and not is_table(name)):
        from probedeck.console.app.screens.study.bundles import open_bundle

        return partial(open_bundle, path=path)
    return partial(study_from_table, path=path, encoding=encoding) if is_table(name) else None


def make_app(
    store: str | None = None,
    study: str | None = None,
    model: str | None = None,
    template: str | None = None,
    data: str | None = None,
    encoding: str | None = None,
) -> ProbedeckApp:
    start = _start_from(study, encoding) if study else None
    if start and (data or template):
        raise InputError(f"{study} is no study file. Leave out --data and --template.")
    loaded = load_study(
        DEFAULT_STUDY if start or not study else study, data, None if start else encoding
    )
    loaded.template_name(template)
    session = Session(
        Store(store), loaded, Settings(model or DEFAULT_MODEL).checked(), Selection(template)
    )
    given = {"store": store, "study": study, "model": model, "template": template or data}
    return ProbedeckApp(session, {name for name, value in given.items() if value}, start)
