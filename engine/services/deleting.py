"""Deleting runs and experiments."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from probedeck.engine.core.spec import READER
from probedeck.engine.runs.finding import derived, experiments, find_runs
from probedeck.errors import InputError, StoreError
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


@dataclass(frozen=True)
class Deletion:
    doomed: list[RunFolder]
    spared: list[RunFolder]
    """In an experiment that goes, but also in one that stays."""
    experiments: list[str]
    question: str

    def carry_out(self, store: Store) -> None:
        for run in self.doomed:
            for each in (*(part for part, _ in derived(store, run, READER, "probe")), run):
                store.delete(each)
        for run in self.spared:
            for name in self.experiments:
                run.join(name, None)


def plan_deletion(store: Store, names: Sequence[str]) -> Deletion:
    known = experiments(store)
    going = [name for name in known if f"@{name}" in names]
    needed = {run.id for name, runs in known.items() if name not in going for run in runs}
    named = find_runs(store, (name for name in names if name not in (f"@{n}" for n in going)))
    needed -= {run.id for run in named}
    runs, completed = find_runs(store, names), 0
    doomed = [run for run in runs if run.id not in needed]
    for run in doomed:
        with suppress(StoreError):  # A damaged run can be deleted too.
            if (state := run.state()).live:
                raise InputError(f"Run {run.id} is {state.status}. Cancel it first.")
            completed += state.completed
    what = f"run {doomed[0].id}" if len(doomed) == 1 else f"{len(doomed)} runs"
    question = f"Delete {what} ({completed:,} completed) for good?"
    return Deletion(doomed, [run for run in runs if run.id in needed], going, question)
