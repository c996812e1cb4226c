"""What paid runs would cost, one budget for several of them, and what has been spent of it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import (
    Purse,
    asked_tier,
    is_asked_to_think,
    most_tokens,
    output_limit,
)
from probedeck.engine.core.cache_keys import request_of
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.backlog import Backlog
from probedeck.engine.runs.reuse import look_up
from probedeck.errors import InputError, Paused
from probedeck.prompts.item import Item
from probedeck.store.cache import Cached, ResponseCache
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

BYTES_PER_TOKEN, TOKENS_PER_MESSAGE = 3.5, 8
USUAL_REPLY_TOKENS, USUAL_THINKING_TOKENS = 100, 1000
"""Guesses, for a model whose replies the cache does not show yet."""


@dataclass(frozen=True)
class Estimate:
    settings: Settings
    requests: int
    input_tokens: int
    reply_tokens: int
    """The likely length of one reply."""
    limit: int

    def dollars_at(self, reply_tokens: int) -> float | None:
        each = Purse(self.settings).likely(self.input_tokens / self.requests, reply_tokens)
        return each * self.requests if self.settings.price else None

    @property
    def dollars(self) -> float | None:
        return self.dollars_at(self.reply_tokens)

    def __str__(self) -> str:
        cost = "The price is unknown"
        if self.settings.price:
            cost = (
                f"Estimated cost: ${self.dollars:,.4f} if replies take {self.reply_tokens:,} "
                f"tokens, and ${self.dollars_at(self.limit):,.4f} at that limit, at prices of "
                f"{self.settings.price['date']}"
            )
        return (
            f"{self.requests:,} requests to {self.settings.model} at {self.settings.base_url}: "
            f"about {self.input_tokens:,} tokens in, and at most {self.limit:,} out for each. "
            f"{cost}."
        )


def estimate(store: Store, items: list[Item], settings: Settings) -> Estimate | None:
    """None if the run is free. `settings` are fitted ones."""
    if not providers.may_cost_money(settings):
        return None
    backlog, cached = Backlog(items, set(), settings), dict[str, Cached]()
    if settings.cache and not providers.is_users_own(settings):
        read = partial(ResponseCache, store.path / "cache", writable=False)
        _, cached = look_up(read, settings, os.environ, providers.identity(settings))
    backlog.complete(backlog.hits(cached))
    per_option = settings.mode == "score" and settings.endpoint == "completions"
    sizes = [
        len((item.prompt + (item.system or "")).encode())
        for item in map(backlog.item, backlog.waiting)
        for _ in (item.options if per_option else [""])
    ]
    tokens = round(sum(sizes) / BYTES_PER_TOKEN) + TOKENS_PER_MESSAGE * len(sizes)
    limit = 1 if per_option else output_limit(settings, thinks=True)
    guess = USUAL_THINKING_TOKENS if is_asked_to_think(settings) else USUAL_REPLY_TOKENS
    seen = [
        each.response["usage"]["output"] for each in cached.values() if "usage" in each.response
    ]
    likely = min(limit, round(fmean(seen)) if seen else min(guess, output_limit(settings)))
    return Estimate(settings, len(sizes), tokens, likely, limit) if sizes else None


def as_last_taken_up(run: RunFolder) -> Settings:
    return replace(spec_of(run).settings, **run.execution)


def current_settings(run: RunFolder) -> Settings:
    """As the run was last taken up, and at today's price if there is one."""
    settings = as_last_taken_up(run)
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
    Settings.declared()["budget"].check(budget)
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
    settings = as_last_taken_up(run)
    if not settings.price or state.status not in ("running", "interrupted"):
        return state.spent
    purse = Purse(settings)
    paid = [d["usage"] for d in run.table("records").after() if "usage" in d and "cached" not in d]
    recorded = sum(
        each.get("dollars") or purse.likely(each["input"], each["output"]) for each in paid
    )
    items = map(Item.from_doc, run.table("items").after())
    most = most_tokens(request_of(max(items, key=lambda item: len(item.prompt)), "0"), settings)
    most.output = output_limit(settings, state.model.get("via", {}).get("thinking") == "on")
    flying = min(settings.concurrency, state.items - state.completed)
    return max(state.spent, recorded) + flying * purse.worst(most)
