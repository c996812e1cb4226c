"""What the history's keys do to runs, whichever view they were chosen in."""

from collections.abc import Sequence
from functools import partial

from rich.text import Text

from probedeck.console.app.keys import Key
from probedeck.console.app.screens import analyses
from probedeck.console.app.screens.commands import call
from probedeck.console.app.screens.editor.saving import differences
from probedeck.console.app.screens.editor.screen import Editor
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.pickers import MODEL_TITLE, model_choices
from probedeck.console.app.widgets.dialogs import (
    Confirm,
    Field,
    Form,
    Picker,
    SeveralPicker,
    question,
)
from probedeck.console.text import one_line
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import described, experiments
from probedeck.engine.services import runs
from probedeck.engine.services.deleting import plan_deletion
from probedeck.engine.services.history import Entry, History
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError, plural
from probedeck.store.run import RunFolder, Status


def _bench(app: Shell, entries: Sequence[Entry]) -> Workbench:
    bench = app.session.workbench(app.approve)
    own = {entry.version and entry.version.key for entry in bench.history.entries}
    if not (entries and all(entry.version and entry.version.key in own for entry in entries)):
        raise InputError(
            f"That is no version of the open study. Open it with {Key.OPEN} in the list of runs."
        )
    return bench


async def edit(app: Shell, entry: Entry) -> None:
    """Take a version, with its settings and its model, back into the editor."""
    bench = await app.prepare(lambda: _bench(app, [entry]).at(entry), "opening")
    assert entry.version
    draft, kept, session = entry.version.draft, bench.kept_draft(), app.session
    known = [bench.saved, *(each.version.draft for each in bench.history.entries if each.version)]
    if kept not in known:
        title = "Replace your draft, which has been neither tried nor saved?"
        await app.ask(Confirm(title, differences(kept, draft)))
    app.go_home()
    session.settings, session.selection = bench.settings, bench.selection
    session.results = session.prompts_from = None
    await app.visit(Editor(bench, draft))
    if session.results is None:
        app.session_changed()


async def run(
    app: Shell, entries: Sequence[Entry], folders: Sequence[RunFolder]
) -> list[RunFolder]:
    """Resume what has stopped. If all has ended, run the versions on every item."""
    if any(folder.state().can_go_on for folder in folders):
        await app.background(partial(runs.start_all, app.session.store, folders), "resuming")
        return []
    if not entries or not all(entry.is_sample for entry in entries):
        raise InputError(f"That run is finished. {Key.MODEL} puts it to another model.")
    return await app.carry_out(
        lambda: _bench(app, entries).run_again(entries), "starting the engine"
    )


async def put_to_models(app: Shell, entries: Sequence[Entry]) -> list[RunFolder]:
    bench = await app.prepare(partial(_bench, app, entries))
    models = await app.ask(SeveralPicker(MODEL_TITLE, model_choices(bench.store), free=True))
    return await app.carry_out(partial(bench.run_again, entries, models), "starting the engine")


async def analyse(app: Shell, folders: Sequence[RunFolder], history: History) -> None:
    ids = {folder.id for folder in folders}
    entries = [entry for entry in history.entries if entry.folder and entry.folder.id in ids]
    # A draft that has been saved since goes by its template's name.
    names = {e.title: e.template for e in entries if e.spec and e.spec.wording == e.title}
    typed = {"rename": "; ".join(f"{old} -> {new}" for old, new in names.items() if new)}
    typed["measures"] = app.session.measure or ""
    notes = [f"{e.spec.wording or e.model}: {e.note}" for e in entries if e.spec and e.note]
    if entries and history.tried > 1:
        notes.append(f"{history.tried} versions of the prompt and its settings were tried.")
    title = f"Of {plural(len(folders), 'run')} ({Key.MARK} marks others)"
    kinds = ["Table", "Figure", "Write-up, as one HTML page", "Share with a co-author"]
    match await app.ask(Picker(title, kinds)):
        case "Table":
            analyses.table(app, folders, notes, **typed)
        case "Figure":
            analyses.figure(app, folders, **typed)
        case "Share with a co-author":
            await bundle(app, folders)
        case _:
            analyses.write_up(app, folders)


async def annotate(app: Shell, folder: RunFolder, title: str) -> None:
    fields = {
        "note": Field(folder.note or "", "what you want to remember of it"),
        "name": Field(folder.name or "", "tables and figures use it in place of the model's"),
    }

    def keep(typed: dict[str, str]) -> bool:
        runs.annotate(app.session.store, folder, typed["name"].strip(), typed["note"].strip())
        return True

    await app.ask(Form(title, fields, keep))


def _experiment(app: Shell, folders: Sequence[RunFolder]) -> str | None:
    """The one whose runs are exactly these."""
    known, ids = experiments(app.session.store), {folder.id for folder in folders}
    names = reversed(folders[0].experiments)
    return next((n for n in names if len(ids) > 1 and {r.id for r in known[n]} == ids), None)


async def bundle(app: Shell, folders: Sequence[RunFolder]) -> None:
    usual = f"{_experiment(app, folders) or 'runs'}.zip"
    note = f"To share others, go back and mark them with {Key.MARK}, or all with {Key.MARK_ALL}."
    title = f"Share {plural(len(folders), 'run')} with the study's data, as the file"
    path = await app.ask(question(title, usual, note, path=True))
    call(app, ["bundle", *(folder.id for folder in folders), f"--output={path}"])


async def _confirm(app: Shell, verb: str, folders: Sequence[RunFolder], warning: str) -> None:
    lines = [
        one_line(f"{run.id}  {s.study}/{s.wording or s.kind} · {run.name or s.settings.model}")
        for run, s in described(folders)
    ]
    text = Text("\n".join([warning, *lines]))  # A long list scrolls.
    await app.ask(Confirm(f"{verb} {plural(len(lines), 'run')}?", text))


async def halt(app: Shell, folders: Sequence[RunFolder], status: Status) -> None:
    if status == "cancelled":
        await _confirm(
            app, "Cancel", folders, "A cancelled run cannot be resumed. Its records stay."
        )
    await app.background(partial(runs.halt_all, app.session.store, folders, status), "stopping")


async def delete(app: Shell, folders: Sequence[RunFolder], marked: list[str]) -> None:
    store, name = app.session.store, _experiment(app, folders)
    deletion = plan_deletion(store, [f"@{name}"] if name else [run.id for run in folders])
    warning = f"Their records and checkpoints go for good.\n{deletion.note}".strip()
    await _confirm(app, "Delete", deletion.doomed, warning)
    marked.clear()  # Or the next key would act on the runs that were spared.
    await app.background(partial(deletion.carry_out, store), "deleting")


async def move(app: Shell, folder: RunFolder, step: int) -> None:
    engine = Engine(app.session.store)
    if folder.id not in (queue := await app.prepare(engine.queue)):
        raise InputError("Only a run that waits in the queue can be moved.")
    await app.prepare(partial(engine.move, folder.id, queue.index(folder.id) + step))
