"""The command line inside the console, which `:` opens."""

import io
import shlex
import sys
import threading
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.pickers import model_choices
from probedeck.console.app.widgets.dialogs import Field, Form, complete_path
from probedeck.console.app.widgets.flag_form import split
from probedeck.console.app.widgets.text_panes import WIDEST
from probedeck.console.app.wording import in_console
from probedeck.console.cli.commands import GROUP_OF, parser_for
from probedeck.console.cli.output import LISTENER, Listener
from probedeck.console.text import plain
from probedeck.engine.runs.finding import listed
from probedeck.errors import REWORD, InputError, ProbedeckError, suggest
from probedeck.prompts.study.studyfile import built_in_names
from probedeck.store.recent import recall, retain
from probedeck.store.store import Store

NAMES = sorted(GROUP_OF)
LONGEST_SHOWN = 200_000
REMEMBERED = 200
_RUNS = ("run", "runs", "first", "second")


class _OwnStream(threading.local):
    """Stands for standard output, and is another stream in each command's thread."""

    def __init__(self, usual: Any) -> None:
        self.stream = usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _own_streams() -> list[_OwnStream]:
    """Textual has replaced the real ones, and puts them back when it ends."""
    for name in ("stdout", "stderr"):
        if not isinstance(getattr(sys, name), _OwnStream):
            setattr(sys, name, _OwnStream(getattr(sys, name)))
    return [each for each in (sys.stdout, sys.stderr) if isinstance(each, _OwnStream)]


def _prepared(words: list[str], store: Path) -> tuple[Any, Namespace]:
    parser, action = parser_for(words[0])
    parser.set_defaults(store=str(store))
    arguments = parser.parse_intermixed_args(words[1:])
    if hasattr(arguments, "detach"):
        arguments.detach = True  # The console does the following.
    if any(str(value) == "-" for name, value in vars(arguments).items() if name != "answer"):
        raise InputError("The console has no standard input or output. Name a file instead of -.")
    return action, arguments


async def carry_out(app: Shell, words: list[str], as_typed: bool = False) -> None:
    """Call a command's function in this process, and show what it hands over. Whoever typed it
    is told of flags, and whoever pressed a key, of keys."""
    streams, origin, worded = _own_streams(), app.screen, str if as_typed else in_console
    listener = Listener(lambda question: app.agrees(question, printed()[-2000:]))
    buffer = io.BytesIO()
    own = io.TextIOWrapper(buffer, "utf-8", "replace", write_through=True)

    def printed() -> str:
        return buffer.getvalue().decode(errors="replace")

    def work() -> str:
        LISTENER.set(listener)
        REWORD.set(worded)
        for each in streams:
            each.stream = own
        try:
            action, arguments = _prepared(words, app.session.store.path)
            action(arguments)
        except SystemExit as exit:  # From argparse: help, or a mistake in the words.
            if exit.code:
                mistake = printed().strip().splitlines()[-1]
                raise InputError(f"{mistake}. See {words[0]} --help.") from None
        return printed()

    text = await app.carry_out(work, words[0])
    shown = "\n".join(map(str.rstrip, text[:LONGEST_SHOWN].splitlines()))
    if len(text) > LONGEST_SHOWN:
        shown += "\n… and more: w saves all of it."
    # Whoever has gone on to something else is only told.
    opens = app.screen is origin and words[0] not in ("name", "pause", "cancel")
    if opens and len(listener.runs) > 1:
        app.show_history(listener.runs, lists=True)
    elif opens and listener.runs:
        app.open_run(listener.runs[0])
    for table in reversed(listener.tables):
        app.show_table(table, 0, as_typed)
    # A run's own screen opens a moment later, and would cover a pager.
    if (len(shown) > 400 or shown.count("\n") > 3) and not listener.runs:
        width = min(WIDEST, max(map(cell_len, shown.splitlines())))
        app.show(f"probedeck {shlex.join(words)}", plain(shown), text, width=width)
    elif shown:
        app.tell(worded(shown[:1000]))


call = flow(carry_out)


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


async def remember_and_call(app: Shell, words: list[str], as_typed: bool = False) -> None:
    line = shlex.join(words)
    others = [each for each in recall("commands").get("history", []) if each != line]
    retain("commands", {"history": [*others, line][-REMEMBERED:]})
    await carry_out(app, words, as_typed)


def _line_words(typed: dict[str, str]) -> list[str]:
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
        super().__init__("Command", {"probedeck": self._field}, _line_words, note)
        self._history: list[str] = [*recall("commands").get("history", []), ""]
        self._place = len(self._history) - 1

    def action_move(self, step: int) -> None:
        self._history[self._place] = self._field.value
        self._place = max(0, min(self._place + step, len(self._history) - 1))
        self._field.value = self._history[self._place]
        self._field.action_end()


@flow
async def ask_command(app: Shell) -> None:
    try:
        await remember_and_call(app, await app.ask(CommandLine(app.session.store)), as_typed=True)
    except ProbedeckError as error:
        app.complain(error, worded=str)
