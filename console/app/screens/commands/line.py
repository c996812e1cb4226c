"""The line that `:` opens, with its history and completion."""

import os
import shlex
from functools import partial

from probedeck.console.app.screens.commands.calling import NAMES, call
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.pickers import model_choices
from probedeck.console.app.widgets.dialogs import Field, Form, complete_path
from probedeck.console.cli import parser_for
from probedeck.engine.runs.finding import listed
from probedeck.errors import InputError, suggest
from probedeck.prompts.study.studyfile import built_in_names
from probedeck.store.recent import recall, retain
from probedeck.store.store import Store

REMEMBERED = 200
_RUNS = ("run", "runs", "first", "second")


def split(text: str) -> list[str]:
    try:
        return [os.path.expanduser(word) for word in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"{error}. Close it.") from None


def values_for(store: Store, name: str, before: str) -> list[str]:
    """What the argument of this name could be."""
    known = built_in_names() if name in ("study", "source") else []
    if name in ("model", "against", "reader"):
        known = list(model_choices(store))
    elif name in _RUNS:
        known = ["last", *(shlex.quote(run.name or run.id) for run, _ in listed(store))]
    word = before.rpartition(" ")[2]
    found = [f"{each} " for each in known if each.startswith(word)]
    return found or complete_path(before)


def complete(store: Store, before: str) -> list[str]:
    *earlier, word = before.lstrip().split(" ")
    if not earlier:
        return [f"{name} " for name in NAMES if name.startswith(word)]
    if earlier[0] not in NAMES:
        return []
    actions = parser_for(earlier[0])[0]._actions
    if word.startswith("-"):
        return [f"{flag} " for a in actions for flag in a.option_strings if flag.startswith(word)]
    wanted = [a for a in actions if earlier[-1] in a.option_strings and a.nargs != 0]
    wanted += [a for a in actions if not a.option_strings][: len(earlier)][::-1]
    if wanted and wanted[0].choices:
        return [f"{choice} " for choice in wanted[0].choices if choice.startswith(word)]
    return values_for(store, wanted[0].dest if wanted else "", before)


def remember_and_call(app: Shell, words: list[str]) -> None:
    line = shlex.join(words)
    others = [each for each in recall("commands").get("history", []) if each != line]
    retain("commands", {"history": [*others, line][-REMEMBERED:]})
    call(app, words)


def _words(typed: dict[str, str]) -> list[str]:
    words = split(typed["probedeck"].strip().removeprefix("probedeck "))
    if not words or words[0] not in NAMES:
        raise InputError(
            f"There is no command {words[0]!r}. {suggest(words[0], NAMES)}"
            if words and words[0] not in ("help", "--help", "-h")
            else f"The commands are: {', '.join(NAMES)}."
        )
    return words


class CommandLine(Form[list[str]]):
    def __init__(self, store: Store) -> None:
        self._field = Field(complete=partial(complete, store))
        note = "tab completes · ↑↓ earlier commands · COMMAND --help describes one"
        super().__init__("Command", {"probedeck": self._field}, _words, note)
        self._history: list[str] = [*recall("commands").get("history", []), ""]
        self._place = len(self._history) - 1

    def action_move(self, step: int) -> None:
        self._history[self._place] = self._field.value
        self._place = max(0, min(self._place + step, len(self._history) - 1))
        self._field.value = self._history[self._place]
        self._field.action_end()


@flow
async def ask_command(app: Shell) -> None:
    remember_and_call(app, await app.ask(CommandLine(app.session.store)))
