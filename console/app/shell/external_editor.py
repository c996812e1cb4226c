"""Handing the terminal to the user's own editor."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from textual.app import App, SuspendNotSupported

from probedeck.console.app.keys import Key
from probedeck.console.app.shell.app import Shell
from probedeck.errors import InputError
from probedeck.prompts.study.studyfile import BUILT_IN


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


def edit_study(app: Shell) -> None:
    if (path := app.session.study_file) is None:
        raise InputError(f"This run has no study file. Choose a study with {Key.STUDY}.")
    if Path(path).parent == BUILT_IN:
        raise InputError(
            f"Built-in studies stay as they are. In the editor, {Key.SAVE} saves a copy."
        )
    edit_file(app, path)
