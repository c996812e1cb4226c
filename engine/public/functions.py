"""The functions that start, find and fit runs."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from probedeck.engine.analysis.regression import tables
from probedeck.engine.analysis.regression.rows import Source, open_source
from probedeck.engine.papers.finetunes import plan_source
from probedeck.engine.public.arguments import (
    FINETUNE_OPTIONS,
    TRAINING,
    FilePath,
    Filter,
    Names,
    approver,
    names_of,
    settings_of,
    typed,
    where_of,
)
from probedeck.engine.public.results import Experiment, Row, Run
from probedeck.engine.public.wording import in_python, public
from probedeck.engine.runs.finding import find_run, listed
from probedeck.engine.runs.finetune import Probe
from probedeck.engine.runs.importing import importer
from probedeck.engine.runs.importing.matching import study_for
from probedeck.engine.runs.planning import Plan, check_mode, plan_study
from probedeck.engine.runs.surprisal import plan_texts
from probedeck.engine.services import bundling, unbundling
from probedeck.engine.services.experiments import launch_experiment, plan_experiment
from probedeck.engine.services.forecast import forecast
from probedeck.engine.services.history import History
from probedeck.engine.services.launch import launch
from probedeck.engine.services.varying import robustness
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.scaffold import create_study, first_outline
from probedeck.prompts.study.studyfile import Places, load_study
from probedeck.prompts.tables.roles import Stated
from probedeck.store.store import Store

_PROBE_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["study", "template", "mode", "encoding"], str),
    **dict.fromkeys(["sample", "seed", "max_new_tokens"], int),
    "balance": bool,
    "where": dict,
    "data": str | list[str],
}


@public
def items(
    study: FilePath,
    *,
    template: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    balance: bool = False,
) -> list[Row]:
    selection = Selection(template, where_of(where), sample, seed, balance)
    found = load_study(os.fspath(study), data, encoding).items(selection)
    return [dict(item.to_doc()) for item in found]


@public
def run(
    study: FilePath,
    model: FilePath,
    *,
    template: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    balance: bool = False,
    store: FilePath | None = None,
    detach: bool = False,
    yes: bool = False,
    **settings: Any,
) -> Run:
    """Start a run and wait for it. `settings` are the command's options, such as mode="score"."""
    selection = Selection(template, where_of(where), sample, seed, balance)
    loaded = load_study(os.fspath(study), data, encoding)
    chosen = settings_of(loaded.needs_scores, model=model, seed=seed, **settings)
    check_mode(settings.get("mode"), (plan := plan_study(loaded, selection, chosen)).items)
    return _launched(store, plan, detach, yes)


@public
def experiment(
    study: FilePath,
    models: Sequence[FilePath],
    *,
    template: str | None = None,
    templates: Names = (),
    revisions: Names = (),
    name: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    balance: bool = False,
    store: FilePath | None = None,
    detach: bool = False,
    yes: bool = False,
    **settings: Any,
) -> Experiment:
    """Run every combination that has not been run, and wait."""
    if isinstance(models, str | os.PathLike) or not models:
        raise InputError(f"Give the models as a list, not {models!r}.")
    opened, loaded = Store(store), load_study(os.fspath(study), data, encoding)
    selection = Selection(template, where_of(where), sample, seed, balance)
    chosen = settings_of(loaded.needs_scores, model=models[0], seed=seed, **settings)
    combined = [os.fspath(each) for each in models], names_of(templates), names_of(revisions)
    for plan in (plans := plan_experiment(loaded, selection, chosen, *combined)):
        check_mode(settings.get("mode"), plan.items)
    name = loaded.name if name is None else name
    folders = launch_experiment(opened, name, forecast(opened, plans), approver(yes))
    begun = Experiment(list(map(Run, folders)))
    return begun if detach else begun.wait()


@public
def variants(
    study: FilePath,
    model: FilePath,
    *,
    wordings: Sequence[str] = (),
    measure: str | None = None,
    template: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    store: FilePath | None = None,
    yes: bool = False,
    **settings: Any,
) -> list[Row]:
    """Run a sample under each variant of the template, and under the `wordings`, and wait."""
    selection = Selection(template, where_of(where), sample, seed)
    loaded = load_study(os.fspath(study), data, encoding)
    chosen = settings_of(loaded.needs_scores, model=model, seed=seed, **settings)
    bench = Workbench(Store(store), loaded, selection, chosen, approver(yes))
    check_mode(settings.get("mode"), [bench.first_item(bench.saved)])
    bench.measure, listed = measure, [wordings] if isinstance(wordings, str) else wordings
    return robustness(bench, bench.saved, listed).rows


@public
def surprisal(
    path: FilePath,
    model: FilePath,
    *,
    column: str,
    join_by: Names = (),
    encoding: str | None = None,
    columns: Names = (),
    store: FilePath | None = None,
    detach: bool = False,
    **settings: Any,
) -> Run:
    """Score a table's texts and wait. `frame("word")` then has each word's surprisal."""
    chosen = settings_of(model=model, **settings)
    plan = plan_texts(Path(path), column, chosen, names_of(join_by), encoding, names_of(columns))
    return _launched(store, plan, detach)


@public
def finetune(
    source: FilePath,
    model: FilePath,
    *,
    probe: Any = (),
    store: FilePath | None = None,
    detach: bool = False,
    **options: Any,
) -> Run:
    """Start a finetune and wait for it. `options` are the command's, such as lora=16. A probe is a
    study, or a dictionary of `study` and its options; several go in a list."""
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("allow"), list | tuple):
        given["allow"] = ",".join(given["allow"])
    if "columns" in given:
        given["columns"] = names_of(given["columns"])
    given = typed(FINETUNE_OPTIONS, given)
    given |= {name: where_of(given.get(name)) for name in ("where", "hold_out")}
    how = {name: given.pop(name) for name in TRAINING if name in given}
    probes = list(map(_probe, probe if isinstance(probe, list | tuple) else [probe]))
    plan = plan_source(os.fspath(source), given, settings_of(model=model, **how), probes)
    return _launched(store, plan, detach)


def _probe(given: Any) -> Probe:
    options = typed(_PROBE_OPTIONS, dict(given) if isinstance(given, Mapping) else {"study": given})
    if "study" not in options:
        raise InputError("Give each probe its study.")
    study = load_study(*(options.pop(name, None) for name in ("study", "data", "encoding")))
    settings = {name: options.pop(name) for name in sorted({"mode", "max_new_tokens"} & {*options})}
    where = where_of(options.pop("where", None))
    return Probe(study, Selection(where=where, **options), settings)


def _launched(store: FilePath | None, plan: Plan, detach: bool, yes: bool = False) -> Run:
    (folder,) = launch(Store(store), [plan], approver(yes))
    begun = Run(folder) if detach else Run(folder).wait()
    if not detach and (state := folder.state()).status != "done":
        raise ProbedeckError(f"Run {folder.id} is {state.status}. {state.reason or ''}".strip())
    return begun


@public
def runs(store: FilePath | None = None) -> list[Run]:
    return [Run(folder) for folder, _ in listed(Store(store))]


@public
def history(study: FilePath, store: FilePath | None = None) -> list[Row]:
    """A study's tries and runs, labelled by what changed."""
    return History.of(Store(store), os.fspath(study)).rows()


@public
def open_run(name: str = "last", store: FilePath | None = None) -> Run:
    return Run(find_run(Store(store), name))


@public
def bundle(
    runs: Run | Sequence[Run | str],
    output: FilePath,
    *,
    data: bool = True,
    store: FilePath | None = None,
) -> dict[str, int]:
    """Returns the size of each data file that went in."""
    folders = [run._folder for run in Experiment(runs, store).runs]
    return bundling.bundle(Store(folders[0].path.parent.parent), folders, Path(output), data)[1]


@public
def unbundle(
    path: FilePath, *, study_to: FilePath | None = None, store: FilePath | None = None
) -> list[Run]:
    folder = None if study_to is None else Path(study_to)
    return list(map(Run, unbundling.unbundle(Store(store), Path(path), folder)))


def _stated(columns: Names, options: Names | None, **said: Any) -> Stated:
    options = None if options is None else names_of(options)
    return Stated(columns=names_of(columns), options=options, **said)


@public
def new_study(
    path: FilePath,
    data: FilePath,
    *,
    encoding: str | None = None,
    columns: Names = (),
    gold: str | None = None,
    gold_as: Literal["text", "from-0", "from-1"] | None = None,
    kind: Literal["number", "text", "pair"] | None = None,
    options: Names | None = None,
    factors: Names | None = None,
    prompt: Names | None = None,
) -> Path:
    stated = _stated(columns, options, encoding=encoding, gold=gold, gold_as=gold_as, kind=kind)
    named = (None if names is None else names_of(names) for names in (factors, prompt))
    outline, key = first_outline(Path(data), stated, *named)
    return Path(create_study(Path(path), outline.with_gold(key))[0].source.name)


@public
def import_file(
    path: FilePath,
    *,
    study: FilePath | None = None,
    data: Places = None,
    encoding: str | None = None,
    dedupe: bool = False,
    kind: Literal["number", "text"] | None = None,
    columns: Names = (),
    gold: str | None = None,
    gold_as: Literal["text", "from-0", "from-1"] | None = None,
    output_column: str | None = None,
    options: Names | None = None,
    store: FilePath | None = None,
) -> list[Run]:
    said = {"encoding": encoding, "gold": gold, "output_column": output_column}
    stated = _stated(columns, options, gold_as=gold_as, kind=kind, **said)
    loaded = study_for(os.fspath(study), data, [os.fspath(path)], encoding) if study else None
    made = importer.import_file(Store(store), Path(path), loaded, dedupe, stated)
    return [Run(folder).wait() for folder in made]  # For their warnings.


@public
def regress(
    source: Any,
    formula: str,
    *,
    family: str | None = None,
    cluster: str | None = None,
    where: Filter = None,
    columns: Names = (),
    store: FilePath | None = None,
) -> list[Row]:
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
    table = tables.regress(opened, formula, family, cluster, where_of(where), names_of(columns))
    for note in table.notes:
        if note.startswith(tables.WARNING):
            warnings.warn(in_python(note.removeprefix(tables.WARNING)), stacklevel=2)
    return table.rows
