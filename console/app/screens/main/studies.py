"""The ways from the main screen into the study and its prompt."""

from functools import partial
from pathlib import Path

from probedeck.console.app.shell.app import Shell, flow
from probedeck.prompts.study.editing import Draft


async def open_study(app: Shell) -> None:
    from probedeck.console.app.screens.study.screen import edit_study

    if await edit_study(app) == "made":
        await open_editor(app)


@flow
async def study_from_table(app: Shell, path: Path, encoding: str | None = None) -> None:
    from probedeck.console.app.screens.study.screen import take_up

    if await take_up(app, str(path), encoding) == "made":
        await open_editor(app)


async def open_editor(app: Shell, made: Draft | None = None) -> None:
    from probedeck.console.app.screens.editor.screen import Editor

    bench = await app.prepare(partial(app.session.workbench, app.approve), "opening")
    editor = Editor(bench)
    if made:
        await editor.take(made)
    await app.visit(editor)
    if app.session.results is None:  # The template may have been saved, or a setting fixed.
        app.session_changed()
