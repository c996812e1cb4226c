"""Any command of the command line, from inside the console."""

import os
import re
import shlex
import subprocess
import sys
from typing import TYPE_CHECKING

from rich.text import Text

from probedeck.console.app.dialogs import Form, Pager
from probedeck.console.text import visible
from probedeck.engine.process.protocol import shell_environment
from probedeck.errors import InputError

if TYPE_CHECKING:
    from probedeck.console.app.board import Board

_STARTS_A_RUN = ("run", "rerun", "finetune", "resume")


def _words(typed: dict[str, str]) -> list[str]:
    try:
        words = [os.path.expanduser(word) for word in shlex.split(typed["probedeck"])]
    except ValueError as error:
        raise InputError(f"{error}. Close it.") from None
    return words or ["--help"]


def ask_command(board: "Board", start: str) -> None:
    store = board.desk.store

    def execute(words: list[str]) -> None:
        detach = ["--detach"] if words[0] in (*_STARTS_A_RUN, "grid") else []

        def call() -> "subprocess.CompletedProcess[str]":
            return subprocess.run(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "probedeck",
                    "--store",
                    str(store.path),
                    *words,
                    *detach,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=shell_environment(),
                text=True,
                errors="replace",
            )

        def show(done: "subprocess.CompletedProcess[str]") -> None:
            made = None
            if not done.returncode and words[0] in (*_STARTS_A_RUN, "import", "unbundle"):
                # Not the store's last run, which may be another terminal's by now.
                known = {run.id: run for run in store.runs()}
                named = re.findall(r"\b[0-9a-f]{8}\b", done.stdout)
                made = next((known[name] for name in named if name in known), None)
            shown = visible("\n".join(map(str.rstrip, done.stdout[:200_000].splitlines())))
            pager = Pager(f"probedeck {shlex.join(words)}", Text(shown), done.stdout)
            board.app.push_screen(pager, lambda _: board.open_run(made) if made else None)
            if made:
                board.deck.tell("esc opens the run.")

        board.deck.tell("Working…")
        board.deck.background(call, show)

    note = "Without words, lists the commands. COMMAND --help describes one."
    board.deck.open_dialog(Form("Command", {"probedeck": start}, _words, note), execute)
