"""The functions that make, find and fit runs."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from probedeck.engine.analysis.regression.rows import Source, open_source
from probedeck.engine.analysis.regression.tables import WARNING, regress_formula
from probedeck.engine.public.arguments import (
    Filter,
    StorePath,
    approver,
    names_of,
    settings_of,
    where_of,
)
from probedeck.engine.public.experiments import Experiment
from probedeck.engine.public.results import Run
from probedeck.engine.runs.finding import find_run, listed
from probedeck.engine.runs.importing import importer
from probedeck.engine.runs.planning import Plan, plan_study
from probedeck.engine.runs.surprisal import plan_texts
from probedeck.engine.services.launch import launch
from probedeck.engine.services.runs import wait
from probedeck.errors import InputError, ProbedeckError, suggest
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import Places, load_study
from probedeck.prompts.tables.answerkey import GOLD_AS
from probedeck.prompts.tables.roles import Stated
from probedeck.store.files import Doc
from probedeck.store.store import Store


def items(
    study: str | os.PathLike[str],
    *,
    template: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    balance: bool = False,
) -> list[Doc]:
    selection = Selection(template, where_of(where), sample, seed, balance)
    return [item.to_doc() for item in load_study(os.fspath(study), data, encoding).items(selection)]


def run(
    study: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    template: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    balance: bool = False,
    store: StorePath = None,
    detach: bool = False,
    yes: bool = False,
    **settings: Any,
) -> Run:
    """Start a run and wait for it. `settings` are the command's options, such as mode="score"."""
    opened, selection = Store(store), Selection(template, where_of(where), sample, seed, balance)
    loaded = load_study(os.fspath(study), data, encoding)
    plan = plan_study(
        loaded, selection, settings_of(loaded.needs_scores, model=model, seed=seed, **settings)
    )
    return _launched(opened, plan, detach, yes)


def surprisal(
    path: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    column: str,
    join_by: str | Sequence[str] = (),
    encoding: str | None = None,
    columns: str | Sequence[str] = (),
    store: StorePath = None,
    detach: bool = False,
    **settings: Any,
) -> Run:
    """Score a table's texts and wait. `frame("word")` then has each word's surprisal."""
    chosen = settings_of(model=model, **settings)
    plan = plan_texts(Path(path), column, chosen, names_of(join_by), encoding, names_of(columns))
    return _launched(Store(store), plan, detach)


def _launched(store: Store, plan: Plan, detach: bool, yes: bool = False) -> Run:
    (folder,) = launch(store, [plan], approver(yes))
    if not detach and (state := wait(folder)).status != "done":
        raise ProbedeckError(f"Run {folder.id} is {state.status}. {state.reason or ''}".strip())
    return Run(folder) if detach else Run(folder).wait()


def runs(store: StorePath = None) -> list[Run]:
    return [Run(folder) for folder, _ in listed(Store(store))]


def open_run(name: str = "last", store: StorePath = None) -> Run:
    return Run(find_run(Store(store), name))


def import_file(
    path: str | os.PathLike[str],
    *,
    study: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    dedupe: bool = False,
    kind: Literal["number", "text"] | None = None,
    columns: str | Sequence[str] = (),
    gold: str | None = None,
    gold_as: Literal["text", "from-0", "from-1"] | None = None,
    output_column: str | None = None,
    store: StorePath = None,
) -> list[Run]:
    for name, given, known in (("kind", kind, ("number", "text")), ("gold_as", gold_as, GOLD_AS)):
        if given not in (*known, None):
            raise InputError(f"{name} cannot be {given!r}. {suggest(str(given), known)}")
    stated = Stated(encoding, names_of(columns), gold, gold_as, output_column, kind)
    loaded = load_study(study, data) if study else None
    made = importer.import_file(Store(store), Path(path), loaded, dedupe, stated)
    return [Run(folder).wait() for folder in made]  # For their warnings.


def regress(
    source: Any,
    formula: str,
    *,
    family: str | None = None,
    cluster: str | None = None,
    where: Filter = None,
    columns: str | Sequence[str] = (),
    store: StorePath = None,
) -> list[Doc]:
    """Fit a formula to one or more runs, a file, a data frame or a dictionary of columns."""
    opened: Source
    if isinstance(source, os.PathLike):
        opened = Path(source)
    elif isinstance(source, str):
        opened = open_source(Store(store), [source])
    elif hasattr(source, "keys"):
        import pandas

        try:
            frame = pandas.DataFrame(source).astype(object)
        except ValueError as error:
            raise InputError(f"{error}. Give each column a value for each row.") from None
        opened = frame.where(frame.notna(), None).rename(columns=str).to_dict("list")
    else:
        given = source if isinstance(source, list | tuple) else [source]
        if not given or not all(isinstance(each, Run | str) for each in given):
            raise InputError("Give runs, a file, a data frame or a dictionary of columns.")
        opened = Experiment(given, store)._results()
    table = regress_formula(opened, formula, family, cluster, where_of(where), names_of(columns))
    for note in table.notes:
        if note.startswith(WARNING):
            warnings.warn(note.removeprefix(WARNING), stacklevel=2)
    return table.rows
