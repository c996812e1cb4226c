"""Calling a command's function in this process, and showing what it hands over."""

import io
import shlex
import sys
import threading
from argparse import Namespace
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.widgets.pager import WIDEST
from probedeck.console.cli import COMMANDS, parser_for
from probedeck.console.cli.output import LISTENER, Listener
from probedeck.console.text import plain
from probedeck.errors import InputError

NAMES = sorted(name for names in COMMANDS.values() for name in names)
LONGEST_SHOWN = 200_000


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


@flow
async def call(app: Shell, words: list[str]) -> None:
    streams, origin = _own_streams(), app.screen
    listener = Listener(lambda question: app.agrees(question, printed()[-2000:]))
    buffer = io.BytesIO()
    own = io.TextIOWrapper(buffer, "utf-8", "replace", write_through=True)

    def printed() -> str:
        return buffer.getvalue().decode(errors="replace")

    def work() -> str:
        LISTENER.set(listener)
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
        app.show_runs(listener.runs)
    elif opens and listener.runs:
        app.open_run(listener.runs[0])
    for table in reversed(listener.tables):
        app.show_table(table)
    # A run's own screen opens a moment later, and would cover a pager.
    if (len(shown) > 400 or shown.count("\n") > 3) and not listener.runs:
        width = min(WIDEST, max(map(cell_len, shown.splitlines())))
        app.show(f"probedeck {shlex.join(words)}", plain(shown), text, width=width)
    elif shown:
        app.tell(shown[:1000])
