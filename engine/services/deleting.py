"""Deleting runs and experiments: only what is named, and nothing that another run needs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from probedeck.engine.core.spec import READER, RunSpec
from probedeck.engine.runs.finding import described, experiments, find_runs
from probedeck.engine.runs.planning import model_files
from probedeck.engine.runs.results import output_keys
from probedeck.engine.services.experiments import is_own
from probedeck.engine.services.history import remember_tries
from probedeck.errors import InputError, StoreError
from probedeck.store.corrections import corrections_of
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

DAY = 86_400


@dataclass(frozen=True)
class Deletion:
    names: Sequence[str]
    doomed: list[RunFolder]
    parts: list[RunFolder]
    """Their probes and second readers, which mean nothing without them."""
    spared: list[RunFolder]
    """In an experiment that goes, but not that experiment's alone."""
    experiments: list[str]

    @property
    def question(self) -> str:
        completed = 0
        for run in self.doomed:
            with suppress(StoreError):  # A damaged run can be deleted too.
                completed += run.state().completed
        what = f"run {self.doomed[0].id}" if len(self.doomed) == 1 else f"{len(self.doomed)} runs"
        return f"Delete {what} ({completed:,} completed) for good?"

    @property
    def note(self) -> str:
        held = [run for run in self.spared if run.experiments.keys() - self.experiments]
        lines = []
        if held:
            size = "1 run" if len(held) == 1 else f"{len(held):,} runs"
            lines.append(f"Kept for another experiment: {size}.")
        if ids := " ".join(run.id for run in self.spared if run not in held):
            lines.append(
                "Kept, since they may have been started outside this experiment. To delete them, "
                f"give their ids: {ids}"
            )
        return "\n".join(lines)

    def carry_out(self, store: Store) -> None:
        with store.alone():
            now = plan_deletion(store, self.names)  # The question may have stood open for long.
            if [run.id for run in now.doomed] != [run.id for run in self.doomed]:
                raise InputError("The runs have just changed, so none was deleted. Ask again.")
            remember_tries(store, now.doomed)
            for run in now.doomed[:1]:
                with suppress(StoreError):  # It takes in what any run came with, for the others.
                    corrections_of(run).refresh(run, output_keys)
            for run in (*now.parts, *now.doomed):
                store.delete(run)
            for run in now.spared:
                for name in now.experiments:
                    run.join(name, None)


def plan_deletion(store: Store, names: Sequence[str]) -> Deletion:
    sets = {f"@{name}": name for name in experiments(store)}
    going = [sets[name] for name in names if name in sets]
    for name in (name for name in names if f"@{name}" in sets):
        # It may also be the start of some other run's id.
        if all(name not in (run.id, run.name) for run in store.runs()):
            raise InputError(f"{name} is an experiment. To delete it, write @{name}.")
    named = {run.id for run in find_runs(store, [name for name in names if name not in sets])}
    runs = {run.id: run for run in find_runs(store, names)}
    doomed = {key: run for key, run in runs.items() if key in named or _goes_with(run, going)}
    stored, parts = list(described(store.runs())), dict[str, RunFolder]()
    for run, spec in stored:  # Oldest first, so a probe is found before its own reader.
        of = spec.origin.of if spec.origin and spec.role in (READER, "probe") else None
        if run.id not in doomed and (of in doomed or of in parts):
            parts[run.id] = run
    _check_unneeded(doomed | parts, stored)
    return Deletion(
        names,
        list(doomed.values()),
        list(parts.values()),
        [run for key, run in runs.items() if key not in doomed and key not in parts],
        going,
    )


def old_tries(store: Store, days: float) -> list[str]:
    """The ids of those that have neither a name nor a note."""
    if not days >= 0:
        raise InputError("--days must be a number from 0 up.")
    return [
        run.id
        for run, spec in described(store.runs())
        if spec.is_try and not (run.name or run.note or run.state().live)
        if datetime.fromisoformat(spec.created).timestamp() <= time.time() - days * DAY
    ]


def _goes_with(run: RunFolder, going: Sequence[str]) -> bool:
    return all(name in going and is_own(run, name) for name in run.experiments)


def _check_unneeded(going: dict[str, RunFolder], stored: list[tuple[RunFolder, RunSpec]]) -> None:
    for run in going.values():
        with suppress(StoreError):
            if (state := run.state()).live:
                raise InputError(f"Run {run.id} is {state.status}. Cancel it first.")
    folders = {run.path.resolve(): run for run in going.values()}
    for run, spec in stored:
        if run.id in going or spec.unbundled or not (remedy := _still_needs_its_model(run, spec)):
            continue
        for folder in {above for file in model_files(spec.settings) for above in file.parents}:
            if holder := folders.get(folder):
                raise InputError(
                    f"Run {run.id} needs the checkpoint in run {holder.id}, so nothing was "
                    f"deleted. {remedy}"
                )


def _still_needs_its_model(run: RunFolder, spec: RunSpec) -> str | None:
    """What would end that need."""
    if spec.recipe and spec.recipe.lora and (run.path / "best").exists():
        return "It is an adapter on those weights: delete it too."
    with suppress(StoreError):
        if run.state().status not in ("done", "cancelled"):
            return "It is unfinished: resume it, cancel it, or delete it too."
    return None
