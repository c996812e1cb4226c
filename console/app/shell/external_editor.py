"""Handing the terminal to the user's own editor."""

import os
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from textual.app import App, SuspendNotSupported

from probedeck.console.app.keys import Key
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Confirm
from probedeck.console.app.wording import in_console
from probedeck.console.text import plain
from probedeck.errors import InputError
from probedeck.prompts.study.studyfile import BUILT_IN, read_source
from probedeck.prompts.study.writing import write_study


def edit_file(app: App[None], path: str) -> None:
    command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        with app.suspend():
            failed = subprocess.call(f"{command} {shlex.quote(path)}", shell=True)
    except SuspendNotSupported:
        failed = 1
    if failed:
        raise InputError(f"{command} did not finish. Set $EDITOR to an editor that works here.")


def edit_text(app: App[None], text: str, suffix: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"draft{suffix}")
        # Editors end a file with a line break, so one is added here and taken off again.
        path.write_text(text + "\n", encoding="utf-8")
        edit_file(app, str(path))
        return path.read_text(encoding="utf-8", errors="replace").removesuffix("\n")


async def edit_study(app: Shell) -> None:
    """The user edits a copy, which takes the file's place once it makes a study."""
    if (path := app.session.study_file) is None:
        raise InputError(f"This run has no study file. Choose a study with {Key.STUDY}.")
    if Path(path).parent == BUILT_IN:
        raise InputError(
            f"Built-in studies stay as they are. In the editor, {Key.SAVE} saves a copy."
        )
    old, study = read_source(path), app.session.study
    text = old.text
    while (text := edit_text(app, text.removesuffix("\n"), ".toml") + "\n") != old.text:
        write = partial(write_study, Path(path), text, old, study.data_path, study.encoding, True)
        try:
            await app.prepare(write, "checking")
            break
        except InputError as error:
            await app.ask(
                Confirm("Go on editing? If not, the edit is dropped", plain(in_console(str(error))))
            )
