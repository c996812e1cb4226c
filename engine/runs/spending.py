"""One budget for several runs, and what has been spent of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Purse, asked_tier, most_tokens, output_limit
from probedeck.engine.backends.api.pricing import Price
from probedeck.engine.core.keys import request_of
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.errors import InputError, Paused
from probedeck.prompts.item import Item
from probedeck.store.run import RunFolder, RunState


def _as_last_taken_up(run: RunFolder) -> Settings:
    return replace(spec_of(run).settings, **run.execution)


def current_settings(run: RunFolder) -> Settings:
    """As the run was last taken up, and at today's price if there is one."""
    settings = _as_last_taken_up(run)
    today = providers.priced(settings) if settings.provider != "local" else settings
    return today if today.price or asked_tier(settings) else settings


def _sharers(run: RunFolder, ids: Iterable[str]) -> list[RunFolder]:
    """Other runs of its store, as far as they have not been deleted."""
    paths = (run.path.with_name(other) for other in ids if other != run.id)
    return [RunFolder(path) for path in paths if path.is_dir()]


def cap(runs: Sequence[RunFolder], budget: float) -> None:
    """Let these runs, and any that already share a budget with them, spend so much in all."""
    group = {run.id: run for run in runs if spec_of(run).settings.provider != "local"}
    if not group:
        raise InputError("--budget is for API models. Leave it out.")
    if not 0 <= budget < math.inf:
        raise InputError("--budget must be a number from 0 up.")
    states = [run.state() for run in group.values()]
    others = {other for state in states if _can_spend(state) for other in state.budget_shared}
    group |= {run.id: run for run in _sharers(runs[0], others - group.keys())}
    shared = sorted(group) if len(group) > 1 else []
    changing = [
        (run, state)
        for run in group.values()
        if _can_spend(state := run.state())
        and (state.budget, state.budget_shared) != (budget, shared)
    ]
    for run, state in changing:
        providers.check_budget(replace(current_settings(run), budget=budget))
        if state.live:
            raise InputError(f"Run {run.id} is {state.status}. Pause it to change its budget.")
    for run, _ in changing:
        with run.table("records", writable=True):
            run.save_state(replace(run.saved_state(), budget=budget, budget_shared=shared))


def _can_spend(state: RunState) -> bool:
    return state.completed < state.items and state.status != "cancelled"


def left_to_spend(run: RunFolder, state: RunState) -> float | None:
    if state.budget is None:
        return None
    others = _sharers(run, state.budget_shared)
    if len(others) + 1 < len(state.budget_shared):
        raise Paused(
            "A run that shared this budget was deleted, and its spending is no longer known. "
            "Resume with a --budget for the runs that are left."
        )
    return state.budget - state.spent - sum(spent_by(each, each.saved_state()) for each in others)


def spent_by(run: RunFolder, state: RunState) -> float:
    """After a crash, the saved spending lags, and requests in flight may have been billed."""
    settings = _as_last_taken_up(run)
    if not settings.price or state.status not in ("running", "interrupted"):
        return state.spent
    price = Price(**settings.price)
    paid = [d["usage"] for d in run.table("records").after() if "usage" in d and "cached" not in d]
    recorded = sum(
        each.get("dollars") or price.cost(each["input"], each["output"]) for each in paid
    )
    items = map(Item.from_doc, run.table("items").after())
    most = most_tokens(request_of(max(items, key=lambda item: len(item.prompt)), "0"), settings)
    most.output = output_limit(settings, state.model.get("via", {}).get("thinking") == "on")
    flying = min(settings.concurrency, state.items - state.completed)
    return max(state.spent, recorded) + flying * Purse(settings).worst(most)
