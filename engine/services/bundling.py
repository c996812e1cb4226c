"""Runs, with the files that their studies read, in one file for a colleague."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from probedeck.engine.core.spec import RunSpec, spec_of
from probedeck.engine.runs.finding import described, with_parts
from probedeck.engine.runs.finetune import points
from probedeck.engine.runs.recounting import data_digest, draw_mark
from probedeck.engine.runs.review import carried
from probedeck.engine.runs.run_items import RunItems
from probedeck.errors import InputError, warn_user
from probedeck.prompts.files.text import files_read
from probedeck.prompts.selection import grouped
from probedeck.prompts.study.studyfile import BUILT_IN, parse_study
from probedeck.store.bundle import Inputs, write_bundle
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

GIVEN = "given-data"
"""The folder for data that lay outside its study's own."""


def inputs_of(specs: dict[str, RunSpec]) -> dict[str, Inputs]:
    """What each run's study reads now, with a warning where the run read something else. A
    published corpus that was only pointed to is not the sender's to hand on."""
    found: dict[str, Inputs] = {}
    ours = (run for run, spec in specs.items() if spec.source and not spec.is_foreign)
    alike = grouped(ours, lambda run: (specs[run].source, specs[run].data, specs[run].encoding))
    for (source, data, encoding), runs in alike.items():
        assert source is not None
        try:
            with files_read() as paths:
                study = parse_study(source, data, encoding)
        except InputError as error:
            warn_user(f"Run {runs[0]} comes without its data, so it cannot be run again. {error}")
            continue
        inputs = _laid_out(Path(source.name).parent, paths, data.split("\n") if data else [])
        if data and (not study.reads_table or Path(source.name).parent == BUILT_IN):
            own = {name: path for name, path in inputs.files.items() if not name.startswith(GIVEN)}
            if own != inputs.files:
                warn_user(
                    f"The corpus of {study.name} has a licence of its own, and is left out. To "
                    "send it, keep it in the folder of a study of yours."
                )
            inputs = inputs._replace(files=own)
        found |= dict.fromkeys(runs, inputs)
        for run, spec in ((run, specs[run]) for run in runs):
            wording = study.templates.get(spec.saved_template or "")
            seed = spec.selection.seed if spec.selection else 0
            drawn = draw_mark(wording.demonstrations, seed) if wording else None
            is_redrawn = drawn and spec.role != "rerun" and spec.demonstrations not in (None, drawn)
            if is_redrawn or spec.data_digest not in (None, data_digest(study)):
                warn_user(
                    f"The data of {spec.study} have changed since run {run}. Its records are as "
                    "they were, and a new run will use the data as they are now."
                )
                break
    return found


def _laid_out(folder: Path, paths: Sequence[str], given: Sequence[str]) -> Inputs:
    """They keep their places beside the study, and beside each other."""
    folder = folder.resolve()
    outside = [p for p in map(os.path.abspath, (*paths, *given)) if folder not in Path(p).parents]
    root = os.path.commonpath(map(os.path.dirname, outside or ["/"]))

    def name(path: str) -> str:
        if (path := os.path.abspath(path)) in outside:
            return f"{GIVEN}/{os.path.relpath(path, root)}"
        return os.path.relpath(path, folder)

    return Inputs({name(path): path for path in paths}, list(map(name, given)))


def _as_judged(run: RunFolder) -> Doc:
    """With what an item is here and now, so that the receiver gets the same intervals."""
    source = RunItems(run).judged_source
    return run.description | ({"source": asdict(source)} if source else {})


def bundle(
    store: Store, runs: Sequence[RunFolder], path: Path, data: bool = True
) -> tuple[list[RunFolder], dict[str, int]]:
    """The runs that it holds, and the size of each data file."""
    finetunes = [run for run in runs if spec_of(run).kind == "finetune"]
    chosen = with_parts(store, [*runs, *(p.run for run in finetunes for p in points(store, run))])
    inputs = inputs_of({run.id: spec for run, spec in described(chosen) if data})
    write_bundle(chosen, path, carried, inputs, _as_judged)
    return chosen, {p: os.path.getsize(p) for each in inputs.values() for p in each.files.values()}
