"""Saving a draft to the study file."""

from dataclasses import replace
from pathlib import Path

from rich.console import Group
from rich.text import Text

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Confirm, question, typed_path
from probedeck.console.token_views import word_diff
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.script import script_of
from probedeck.prompts.study.studyfile import BUILT_IN, read_source
from probedeck.prompts.study.turns import listed_turns


def differences(old: Draft, new: Draft) -> Group:
    parts = []
    for name, text in new.changes(old).items():
        both = (each.replace("\n", " \n ") for each in (getattr(old, name), text))
        parts += [Text(name, "bold"), word_diff(*both)]
    return Group(*parts or [Text("Nothing differs.")])


async def save(app: Shell, bench: Workbench, draft: Draft) -> None:
    session, path, copy = app.session, Path(bench.study.source.name), None
    bench.applied(draft)  # A broken part would make the whole study unreadable.
    note = "Under a new name, the present template stays as it is."
    if not (name := await app.ask(question("Save as the template", bench.template, note))):
        raise InputError("A template needs a name. Nothing was saved.")
    if path.parent == BUILT_IN:
        title = "Built-in studies stay as they are. Save a copy as"
        copy = await app.ask(question(title, f"my-{path.name}", path=True))
    else:
        await _confirm_changes(app, path, name, draft)

    def write() -> None:
        session.study = bench.save(draft, name, typed_path(copy) if copy else None)
        session.selection = replace(session.selection, template=name)
        if name != bench.template or session.prompts_from:  # The run on show is of another.
            session.results = session.prompts_from = None
        session.study_was_saved()

    await app.prepare(write, "saving")
    app.tell(f"Saved to {copy or path.name}, as the template {name}.")


async def _confirm_changes(app: Shell, path: Path, name: str, draft: Draft) -> None:
    source = read_source(str(path))
    old = source.parse().get("templates", {}).get(name)
    turns = [] if old is None else [turn for _, turn in listed_turns(source, (), old)]
    stored = Draft.of(source, name, script_of(turns) if turns else draft.prompt)
    if old is None:
        stored = replace(draft, extraction=stored.extraction)
    if draft.changes(stored):
        what = f"the template {name}" if old is not None else "what all templates share"
        await app.ask(Confirm(f"Overwrite {what} in {path.name}?", differences(stored, draft)))
