"""The app: the keys that work everywhere, and the screens that they open."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rich.console import Group
from rich.table import Table as RichTable
from rich.text import Text
from textual.app import App
from textual.binding import Binding
from textual.screen import Screen

from probedeck.console.app.screens.main.screen import MainScreen
from probedeck.console.app.screens.main.studies import is_table
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.page import Page, key_name
from probedeck.console.app.shell.session import (
    DEFAULT_MODEL,
    DEFAULT_STUDY,
    Session,
)
from probedeck.console.app.widgets.completion import typed_path
from probedeck.console.app.widgets.dialogs import Picker
from probedeck.console.app.widgets.pager import Pager
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


class ProbedeckApp(Shell):
    TITLE = "probedeck"
    CSS_PATH = "application.tcss"
    BINDINGS = [
        Binding("P,f2", "playground", "playground", tooltip="Put any text to the model (or F2)"),
        Binding("colon", "command", "command", key_display=":", tooltip="Any probedeck command"),
        Binding("question_mark", "help", "help", key_display="?", tooltip="This screen's keys"),
        Binding("full_stop", "command_palette", "palette", key_display=".", tooltip="Find a key"),
        Binding("C", "change_theme", "theme", tooltip="Change the colours"),
    ]

    def get_default_screen(self) -> Screen[None]:
        return MainScreen()

    def _keys(self, page: Page) -> list[tuple[Binding, Screen[Any] | App[None]]]:
        own = page.keys()
        named = set(map(key_name, own))
        shared = (b for b in self.BINDINGS if isinstance(b, Binding) and key_name(b) not in named)
        return [*((binding, page) for binding in own), *((binding, self) for binding in shared)]

    def action_command_palette(self) -> None:
        """Textual's own finds its matches later, and so loses keys that were typed ahead."""
        if not isinstance(page := self.screen, Page):
            return
        known = {binding.description: (binding, owner) for binding, owner in self._keys(page)}
        choices = [(n, f"{n:<15} {key_name(b):<6} {b.tooltip}") for n, (b, _) in known.items()]

        def chosen(name: str) -> None:
            binding, owner = known[name]
            self.call_later(self.run_action, binding.action, owner)

        self.open_dialog(Picker("Action", choices), chosen)

    def action_change_theme(self) -> None:
        choices = [(name, name) for name in self.available_themes]
        self.open_dialog(Picker("Theme", choices), partial(setattr, self, "theme"))

    def action_help(self) -> None:
        if not isinstance(page := self.screen, Page):
            return
        keys = RichTable.grid(padding=(0, 2))
        for binding, _ in self._keys(page):
            keys.add_row(
                Text(key_name(binding), "bold cyan"), Text(binding.tooltip or binding.description)
            )
        self.push_screen(Pager("Help", Group(Text(page.HELP + "\n"), keys)))

    def action_command(self) -> None:
        from probedeck.console.app.screens.commands.line import ask_command

        ask_command(self)

    def action_playground(self) -> None:
        from probedeck.console.app.screens.playground import PlaygroundScreen

        if isinstance(page := self.screen, Page) and not isinstance(page, PlaygroundScreen):
            self.push_screen(PlaygroundScreen(page.playground_start()))

    def show_runs(self, marked: Sequence[RunFolder] = ()) -> None:
        from probedeck.console.app.screens.runs.screen import RunsScreen

        self.go_home()
        self.push_screen(RunsScreen(marked))

    def open_training(self, folder: RunFolder) -> None:
        from probedeck.console.app.screens.training.screen import open_training

        open_training(self, folder)


def make_app(
    store: str | None = None,
    study: str | None = None,
    model: str | None = None,
    template: str | None = None,
    data: str | None = None,
    encoding: str | None = None,
) -> ProbedeckApp:
    table = (typed_path(study), encoding) if study and is_table(study) else None
    if table and (data or template):
        raise InputError(
            f"{study} is a table to make a study from. Leave out --data and --template."
        )
    loaded = load_study(
        DEFAULT_STUDY if table or not study else study, data, None if table else encoding
    )
    loaded.template_name(template)
    session = Session(
        Store(store), loaded, Settings(model or DEFAULT_MODEL).checked(), Selection(template)
    )
    given = {"store": store, "study": study, "model": model, "template": template or data}
    return ProbedeckApp(session, {name for name, value in given.items() if value}, table)
