"""The one way in which runs begin: fitted, priced, approved, stored and queued."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime

from probedeck.engine.backends.api.estimate import Estimate, estimate
from probedeck.engine.core.spec import EXECUTION, RunSpec
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.planning import Plan, create, fitted, model_files
from probedeck.engine.runs.results import current_rules, taken_rules
from probedeck.engine.services.runs import start
from probedeck.errors import StoreError
from probedeck.prompts.measures import same_measures
from probedeck.store.cache import digest
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

Approve = Callable[[list[Estimate]], None]
"""Raises unless the user agrees to spend this much."""


def launch(
    store: Store, plans: Iterable[Plan], approve: Approve | None = None, reuse: bool = False
) -> list[RunFolder]:
    """A run for each plan. With `reuse`, an earlier run that did just the same is resumed."""
    plans = list(map(fitted, plans))
    earlier = earlier_runs(store, plans) if reuse else [None for _ in plans]
    costs = [
        cost
        for plan, run in zip(plans, earlier, strict=True)
        if run is None or (state := run.state()).completed < state.items
        if (cost := estimate(store, plan.items, plan.spec.settings))
    ]
    if costs:
        assert approve, "a paid run needs someone to ask"
        approve(costs)
    runs = []
    for plan, run in zip(plans, earlier, strict=True):
        settings, budget = plan.spec.settings, None
        if run is None:
            run = create(store, plan)
        elif (state := run.state()).completed < state.items:
            budget = settings.budget
            if not state.live:  # With the price at which the rest has just been approved.
                run.set_execution({name: getattr(settings, name) for name in (*EXECUTION, "price")})
        start(store, run, budget)
        runs.append(run)
    return runs


def earlier_runs(store: Store, plans: Iterable[Plan]) -> list[RunFolder | None]:
    """For each fitted plan, the stored run that did just the same."""
    known = list(described(store.runs()))
    return [_done_before(plan, known) for plan in plans]


def _done_before(plan: Plan, known: list[tuple[RunFolder, RunSpec]]) -> RunFolder | None:
    """Worked out from what runs hold, so that a new setting orphans no old run."""
    identity = plan.spec.identity()
    for run, spec in known:
        with suppress(StoreError):  # A damaged run is done again.
            if (
                spec.identity() == identity
                and not spec.unbundled
                and plan.spec.rules in (current_rules(run), taken_rules(run))
                and same_measures(plan.spec.source, spec.source)
                and _same_weights(plan.spec, spec)
                and run.state().status != "cancelled"
                and _same_tables(plan, run)
            ):
                return run
    return None


def _same_weights(new: RunSpec, old: RunSpec) -> bool:
    if old.folder_stamp:
        return old.folder_stamp == new.folder_stamp
    # Format 1 kept no stamp.
    began = datetime.fromisoformat(old.created).timestamp()
    return all(path.stat().st_mtime <= began for path in model_files(new.settings))


def _same_tables(plan: Plan, run: RunFolder) -> bool:
    return all(
        digest(run.table(name).after()) == digest(docs)
        for name, docs in plan.tables().items()
        if run.table_path(name).exists()
    )
