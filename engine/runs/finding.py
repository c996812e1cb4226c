"""Finding runs by what people call them, summing them up, and opening their results."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from probedeck.engine.core.spec import CHECKPOINTS, RunSpec, spec_of
from probedeck.engine.runs.results import Results, current_reader
from probedeck.engine.runs.signature import signature
from probedeck.errors import InputError, StoreError, suggest
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store


def described(runs: Iterable[RunFolder]) -> Iterator[tuple[RunFolder, RunSpec]]:
    """Without the damaged ones, which must not stand in the way of the others."""
    for run in runs:
        with suppress(StoreError):
            yield run, spec_of(run)


def listed(store: Store) -> list[tuple[RunFolder, RunSpec]]:
    """Oldest first."""
    return [(run, spec) for run, spec in described(store.runs()) if spec.is_listed]


def find_run(store: Store, name: str) -> RunFolder:
    """By id, the start of one, name, or `last`."""
    if len(members := find_runs(store, [name])) > 1:
        ids = ", ".join(run.id for run in members[:6]) + (", …" if len(members) > 6 else "")
        raise InputError(f"{name} is {len(members)} runs, and one is needed here. Choose: {ids}.")
    return members[0]


def find_runs(store: Store, names: Iterable[str]) -> list[RunFolder]:
    """Each run once. `@NAME` stands for the runs of an experiment."""
    names, meant = list(names), dict[str, list[RunFolder]]()
    if marked := {name for name in names if name.startswith("@")}:
        meant = {f"@{name}": runs for name, runs in experiments(store).items()}
    if unknown := marked - meant.keys():
        for name in unknown - {run.name for run in store.runs()}:  # A run's name may start so.
            raise InputError(f"No experiment {name}. {suggest(name, meant)}")
    # A probe is no run that the user began, and `pause last` must still mean its finetune.
    if "last" in names and (runs := [r for r, spec in listed(store) if spec.role != "probe"]):
        meant["last"] = runs[-1:]
    rest = [name for name in names if name not in meant]
    # An experiment's name needs its @ only where a run has that name, or that whole id.
    if bare := set(rest) - store.ids():
        known = experiments(store)
        if bare := bare & known.keys():
            meant |= {name: known[name] for name in bare - {run.name for run in store.runs()}}
            rest = [name for name in rest if name not in meant]
    meant |= {name: [run] for name, run in zip(rest, store.find_each(rest), strict=True)}
    return list({run.id: run for name in names for run in meant[name]}.values())


def experiments(store: Store) -> dict[str, list[RunFolder]]:
    places: dict[str, list[tuple[str, RunFolder]]] = {}
    for run in store.runs():
        with suppress(StoreError):
            for name, place in run.experiments.items():
                places.setdefault(name, []).append((place, run))
    return {
        name: [run for _, run in sorted(own, key=lambda pair: pair[0])]
        for name, own in places.items()
    }


def derived(store: Store, run: RunFolder, *roles: str) -> list[tuple[RunFolder, RunSpec]]:
    """The runs that were made for this one in these roles, oldest first."""
    made = _made_for(store.path, store.ids()).get(run.id, [])
    return [(other, spec) for other, spec in described(map(RunFolder, made)) if spec.role in roles]


@lru_cache(maxsize=2)
def _made_for(store: Path, _ids: frozenset[str]) -> dict[str, list[Path]]:
    """What a run was made for never changes, so this holds until runs come or go."""
    made: dict[str, list[Path]] = {}
    for run, spec in described(Store(store).runs()):
        if spec.origin:
            made.setdefault(spec.origin.of, []).append(run.path)
    return made


def evaluations(store: Store, finetune: RunFolder) -> dict[str, RunFolder]:
    """By checkpoint: `best`, and `last` where that is another."""
    return {str(spec.role): run for run, spec in derived(store, finetune, *CHECKPOINTS)}


def finetune_of(store: Store, run: RunFolder) -> RunFolder:
    """The run itself, or the finetune that it evaluates or probes."""
    spec = spec_of(run)
    if spec.origin and spec.role in (*CHECKPOINTS, "probe"):
        return store.find(spec.origin.of)
    if spec.kind != "finetune":
        raise InputError(f"Run {run.id} is not a finetune. `probedeck runs` lists those.")
    return run


def with_parts(store: Store, runs: Iterable[RunFolder]) -> list[RunFolder]:
    """Each run once, followed by the runs that hold its results."""
    found: dict[str, RunFolder] = {}
    for run in runs:
        parts = evaluations(store, run).values() if spec_of(run).kind == "finetune" else ()
        found |= {each.id: each for each in (run, *parts)}
    return list(found.values())


def open_results(store: Store, run: RunFolder | str) -> Results:
    """A run's records. For a finetune, those of its best checkpoint's evaluation."""
    run = find_run(store, run) if isinstance(run, str) else run
    if spec_of(run).kind != "finetune":
        return Results(run)
    if (best := evaluations(store, run).get("best")) is None:
        status = run.state().status
        aim = "evaluate it" if status == "done" else "end it as it is now and evaluate it"
        raise InputError(
            f"Finetune {run.id} is {status}, and has no evaluation. To {aim}, use "
            f"`probedeck finish {run.id}`."
        )
    return Results(best)


def summary(run: RunFolder, state: RunState | None = None, signed: bool = True) -> dict[str, Any]:
    """A run as --json prints it. To be `signed`, it may have to read all its records."""
    state, spec = state or run.state(), spec_of(run)
    shown: dict[str, Any] = {
        "id": run.id,
        "name": run.name,
        "kind": spec.kind,
        "study": spec.study,
        "template": spec.template,
        "model": spec.settings.model,
        "mode": spec.settings.mode,
        "created": spec.created,
        "status": state.status,
        "items": state.items,
        "completed": state.completed,
        "errors": state.errors,
        "cached": state.cached,
        "reason": state.reason,
        "warnings": state.warnings,
        "backend": state.model,
        "model_seconds": state.model_seconds,
        "signature": signature(run, state) if signed else None,
    }
    if note := run.note:
        shown["note"] = note
    if run.experiments:
        shown["experiments"] = list(run.experiments)
    if spec.kind == "finetune":
        best = run.path / "best"
        shown["checkpoint"] = str(best) if best.is_dir() else None
    if reader := current_reader(run):
        shown["reader"] = reader
    if run.execution.get("price", spec.settings.price):
        shown |= {"spent": state.spent, "budget": state.budget}
    if (origin := spec.origin) and origin.role in CHECKPOINTS:
        evaluated = {"finetune": origin.of, "checkpoint": origin.role, "model": origin.model}
        shown["evaluates"] = evaluated
    elif origin and origin.role == "probe":
        shown["origin"] = asdict(origin)
    return shown
