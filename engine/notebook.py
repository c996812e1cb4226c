"""The Python API: the commands' own functions, for scripts and notebooks."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from tinydb import TinyDB

from probedeck.engine import export
from probedeck.engine import runs as control
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.strategies import heuristics
from probedeck.engine.api.estimate import estimate
from probedeck.engine.importing import importer
from probedeck.engine.results import Results
from probedeck.engine.settings import Settings
from probedeck.errors import InputError, ProbedeckError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Selection, Where, parse_names
from probedeck.prompts.studyfile import load_study
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

StorePath = str | os.PathLike[str] | None
Filter = Mapping[str, object] | None


def _where(where: Filter) -> Where:
    return {
        name: list(map(spell, value if isinstance(value, list | tuple | set) else [value]))
        for name, value in (where or {}).items()
    }


def _names(names: str | Sequence[str]) -> list[str]:
    return parse_names(names) if isinstance(names, str) else list(names)


class Run:
    """A stored run. Its methods return what the commands of the same name print with --json."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.id = folder.id

    def __repr__(self) -> str:
        return "<Run {id}: {study}, {model}, {status}>".format(**self.summary())

    def summary(self) -> Doc:
        return control.summary(self._folder)

    def wait(self) -> "Run":
        control.wait(self._folder)
        return self

    def report(
        self,
        by: str | Sequence[str] = (),
        where: Filter = None,
        *,
        cluster: str | None = None,
        chance: bool = False,
    ) -> list[Doc]:
        return report(Results(self._folder), _names(by), _where(where), cluster, chance).rows

    def compare(
        self,
        other: "Run | str",
        by: str | Sequence[str] = (),
        where: Filter = None,
        *,
        on: str | Sequence[str] = (),
    ) -> list[Doc]:
        if isinstance(other, str):
            other = open_run(other, self._folder.path.parent.parent)
        first, second, both = Results(self._folder), Results(other._folder), _where(where)
        return compare(first, second, _names(by), (both, both), _names(on)).rows

    def heuristics(self, where: Filter = None) -> list[Doc]:
        return heuristics(Results(self._folder), _where(where)).rows

    def frame(self) -> Any:
        """A pandas data frame of the exported records, with a column for each factor."""
        import pandas

        results = Results(self._folder)
        frame = pandas.DataFrame(export.flattened(results, results.rows))
        return frame.astype({"correct": "boolean"}) if results.rows else frame

    def records(self) -> TinyDB:
        """The raw records, read-only, for TinyDB's `Query`."""
        return self._folder.table("records")


def items(
    study: str | os.PathLike[str],
    *,
    template: str | None = None,
    data: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
) -> list[Doc]:
    selection = Selection(template, _where(where), sample, seed)
    return [item.to_doc() for item in load_study(os.fspath(study), data).items(selection)]


def run(
    study: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    template: str | None = None,
    data: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    store: StorePath = None,
    detach: bool = False,
    yes: bool = False,
    **settings: Any,
) -> Run:
    """Start a run and wait for it. `settings` are the command's options, such as mode="score"."""
    known = [field.name for field in fields(Settings)]
    for name in settings.keys() - known:
        raise InputError(f"Unknown setting {name!r}. {suggest(name, known)}")
    opened, selection = Store(store), Selection(template, _where(where), sample, seed)
    spec, chosen = control.plan_study(load_study(os.fspath(study), data), selection)
    fitted = control.fit_settings(Settings(os.fspath(model), seed=seed, **settings), spec, chosen)
    if not yes and (cost := estimate(opened, chosen, fitted)):
        raise InputError(f"{cost} Pass yes=True to agree.")
    folder = control.create_run(opened, spec, chosen, fitted)
    control.start(opened, folder)
    if not detach and (state := control.wait(folder)).status != "done":
        raise ProbedeckError(f"Run {folder.id} is {state.status}. {state.reason or ''}".strip())
    return Run(folder)


def runs(store: StorePath = None) -> list[Run]:
    return list(map(Run, control.listed(Store(store).runs())))


def open_run(name: str = "last", store: StorePath = None) -> Run:
    return Run(Store(store).find(name))


def import_file(
    path: str | os.PathLike[str],
    *,
    study: str | None = None,
    dedupe: bool = False,
    store: StorePath = None,
) -> list[Run]:
    loaded = load_study(study) if study else None
    return list(map(Run, importer.import_file(Store(store), Path(path), loaded, dedupe)))
