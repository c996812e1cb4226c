"""The one way in which runs begin: fitted, priced, approved, stored and queued."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.planning import Plan, create, fitted
from probedeck.engine.runs.results import current_rules, taken_rules
from probedeck.engine.runs.spending import Estimate, cap, estimates
from probedeck.engine.services.history import Stored, numbered
from probedeck.engine.services.runs import is_final, start, still_stands
from probedeck.errors import ProbedeckError, StoreError
from probedeck.prompts.item import OF_DESIGN, Value
from probedeck.prompts.selection import grouped
from probedeck.prompts.study.measures import same_measures
from probedeck.store.cache import digest
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

Approve = Callable[[list[Estimate]], None]
"""Raises unless the user agrees to spend this much."""
Enrol = Callable[[list[RunFolder], set[str]], None]
"""Is given the runs, and the ids of the new ones, before any other command can take them up."""


def launch(
    store: Store,
    plans: Iterable[Plan],
    approve: Approve | None = None,
    reuse: bool = False,
    enrol: Enrol | None = None,
) -> list[RunFolder]:
    """A run for each plan. With `reuse`, an earlier run that did just the same is resumed."""
    plans, seen = list(map(fitted, plans)), store.ids()
    earlier = earlier_runs(store, plans) if reuse else [None for _ in plans]
    costs = [
        cost
        for plan, run in zip(plans, earlier, strict=True)
        if run is None or not is_final(run)
        for cost in estimates(store, plan.items, plan.spec.settings, plan.spec.rules)
    ]
    if costs:
        assert approve, "a paid run needs someone to ask"
        approve(costs)
    earlier = [run if run and still_stands(run) else None for run in earlier]
    store.create()
    with store.alone():
        # The same command may have been given twice at once, or while this one was asking.
        meanwhile = by_model(store.find_each(sorted(store.ids() - seen)) if reuse else [])
        earlier = [
            run or next(_done_before(plan, meanwhile), None)
            for plan, run in zip(plans, earlier, strict=True)
        ]
        fresh = numbered(store, [plan for plan, run in zip(plans, earlier, strict=True) if not run])
        runs = [run or create(store, next(fresh)) for run in earlier]
        new = [run for run, old in zip(runs, earlier, strict=True) if not old]
        try:
            if budgets := [b for plan in plans if (b := plan.spec.settings.budget) is not None]:
                cap(runs, min(budgets))
        except ProbedeckError:
            for run in new:  # Or each could be resumed with the whole budget to itself.
                store.delete(run)
            raise
        if enrol:
            enrol(runs, {run.id for run in new})
    for plan, run, old in zip(plans, runs, earlier, strict=True):
        if old and not (state := run.state()).live and state.completed < state.items:
            run.set_execution(run.execution | plan.spec.settings.execution)
        start(store, run)
    return runs


def earlier_runs(store: Store, plans: Iterable[Plan]) -> list[RunFolder | None]:
    """For each fitted plan, the stored run that did just the same."""
    known = by_model(store.runs())

    def best(plan: Plan) -> RunFolder | None:
        # Whoever turns the cache off wants new replies. An unfinished run has yet to get them.
        found = [
            run
            for run in _done_before(plan, known)
            if plan.spec.settings.cache or run.state().status != "done"
        ]
        # The newest, unless the user is known to work with another.
        return max(found[::-1], key=lambda r: (bool(r.experiments), bool(r.name)), default=None)

    return list(map(best, plans))


def by_model(runs: Iterable[RunFolder]) -> dict[object, list[Stored]]:
    """So that a plan is compared with a few runs, and not with all."""
    return grouped(described(runs), lambda stored: model_key(stored[1]))


def model_key(spec: RunSpec) -> object:
    return spec.study, spec.template, spec.settings.model, spec.settings.revision


def _done_before(plan: Plan, known: dict[object, list[Stored]]) -> Iterator[RunFolder]:
    """Worked out from what runs hold, so that a new setting orphans no old run."""
    identity = plan.spec.identity()
    for run, spec in known.get(model_key(plan.spec), ()):
        with suppress(StoreError):  # A damaged run is done again.
            if (
                spec.identity() == identity
                and not spec.unbundled
                and plan.spec.rules in (current_rules(run), taken_rules(run))
                # Later turns printed the answers as they were first read.
                and (spec.rules == plan.spec.rules or not any(i.turns for i in plan.items[:1]))
                and same_measures(plan.spec.source, spec.source)
                and spec.folder_stamp == plan.spec.folder_stamp
                and (state := run.state()).reusable
                and state.status != "cancelled"
                and _same_tables(plan, run)
            ):
                yield run


def _same_tables(plan: Plan, run: RunFolder) -> bool:
    return all(
        _same_docs(run.table(name).after(), docs, name == "tests" or plan.spec.kind == "run")
        for name, docs in plan.tables().items()
        if run.table_path(name).exists()
    )


def _same_docs(stored: Sequence[Any], planned: Iterable[Any], are_items: bool) -> bool:
    """An earlier release may have put the same items in another order, with fewer particulars."""
    planned = list(planned)
    if not are_items or len(stored) != len(planned):
        return digest(stored) == digest(planned)
    by_id = {doc["id"]: doc for doc in stored}
    return all(_as_much_as(doc, old := by_id.get(doc["id"], {})) == digest(old) for doc in planned)


def _as_much_as(new: dict[str, Any], old: dict[str, Any]) -> str:
    doc = {name: value for name, value in new.items() if name in old or name not in OF_DESIGN}
    known = old.get("notes", {})
    notes = {n: v for n, v in doc.pop("notes", {}).items() if n in known or isinstance(v, Value)}
    return digest(doc | {"notes": notes} if notes else doc)
