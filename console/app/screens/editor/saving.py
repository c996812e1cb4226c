"""Saving a draft to the study file, and going back to a version that was tried."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Group
from rich.text import Text

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.completion import complete_path, typed_path
from probedeck.console.app.widgets.dialogs import Confirm, Picker, ask
from probedeck.console.views import word_diff
from probedeck.engine.analysis.groups import Tally
from probedeck.engine.analysis.rewording import figures
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.studyfile import BUILT_IN, read_source


def differences(old: Draft, new: Draft) -> Group:
    parts = []
    for name, text in new.changes(old).items():
        both = (each.replace("\n", " \n ") for each in (getattr(old, name), text))
        parts += [Text(name, "bold"), word_diff(*both)]
    return Group(*parts or [Text("Nothing differs.")])


def save(app: Shell, bench: Workbench, draft: Draft, then: Callable[[], object]) -> None:
    session, path = app.session, Path(bench.study.source.name)
    bench.applied(draft)  # A broken part would make the whole study unreadable.

    def write(name: str, copy: str | None = None) -> None:
        def work() -> None:
            session.study = bench.save(draft, name, typed_path(copy) if copy else None)
            session.selection = replace(session.selection, template=name)
            session.results = session.prompts_from = None
            session.study_was_saved()

        def done(_: None) -> None:
            app.tell(f"Saved to {copy or path.name}, as the template {name}.")
            then()

        app.prepare(work, done, "saving")

    def named(typed: str) -> None:
        if not (name := typed.strip()):
            raise InputError("A template needs a name. Nothing was saved.")
        if path.parent == BUILT_IN:
            question = "Built-in studies stay as they are. Save a copy as"
            app.open_dialog(
                ask(question, f"my-{path.name}", "", complete_path), partial(write, name)
            )
            return
        source = read_source(str(path))
        old = source.parse().get("templates", {}).get(name)
        prompt = draft.prompt if old is None else old["prompt"] if isinstance(old, dict) else old
        stored = Draft.of(source, name, prompt)
        if old is None:
            stored = replace(stored, system=draft.system)
        if draft.changes(stored):
            what = f"the template {name}" if old is not None else "what all templates share"
            question = f"Overwrite {what} in {path.name}?"
            app.open_dialog(Confirm(question, differences(stored, draft)), lambda _: write(name))
        else:
            write(name)

    note = "Under a new name, the present template stays as it is."
    app.open_dialog(ask("Save as the template", bench.template, note), named)


def offer_versions(
    app: Shell, bench: Workbench, draft: Draft, restore: Callable[[Draft], object]
) -> None:
    drafts = {"file": bench.saved}

    def listed() -> list[tuple[str, str]]:
        choices = [("file", "as in the study file")]
        for number, (version, folder) in enumerate(bench.versions(), 1):
            result = "records gone"
            if folder and folder.path.exists():
                result = _outcome(Results(folder), bench.measure)
            drafts[str(number)] = version
            choices.append((str(number), f"{number}. {result}  …{version.prompt[-32:]}∎"))
        return choices

    def offer(name: str) -> None:
        question = "Restore this version? Its changes from the draft:"
        dialog = Confirm(question, differences(draft, drafts[name]))
        app.open_dialog(dialog, lambda _: restore(drafts[name]))

    app.prepare(listed, lambda choices: app.open_dialog(Picker("Versions", choices), offer))


def _outcome(results: Results, name: str | None) -> str:
    measures = Measures(results)
    measure = measures.main
    with suppress(InputError):  # An earlier try may have been in another mode.
        measure = measures.find(name)
    if not measure.against_gold:
        return figures(measure, measure.observe(results.rows))
    tally = Tally.of(results.rows)
    return f"{tally.correct} right of {tally.answered} answered, of {tally.items}"
