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
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.extraction import Decision, Extractor
from probedeck.engine.runs.conversations import Conversations, asked_turns, rehearsed
from probedeck.engine.runs.reuse import look_up
from probedeck.errors import InputError, Paused
from probedeck.prompts.continuations import continuations_of
from probedeck.prompts.conversation import texts_of
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import Rules
from probedeck.store.cache import ResponseCache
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
    turn: str | None = None
    slack: int = 0
    """How many more tokens a request would hold if the earlier turns wrote up to their limits."""

    def dollars_at(self, reply_tokens: int, slack: int = 0) -> float | None:
        each = Purse(self.settings).likely(self.input_tokens / self.requests + slack, reply_tokens)
        return each * self.requests if self.settings.price else None

    @property
    def dollars(self) -> float | None:
        return self.dollars_at(self.reply_tokens)

    def __str__(self) -> str:
        cost = "The price is unknown"
        if self.settings.price:
            cost = (
                f"Estimated cost: ${self.dollars:,.4f} if replies take {self.reply_tokens:,} "
                f"tokens, and ${self.dollars_at(self.limit, self.slack):,.4f} at that limit, at "
                f"prices of {self.settings.price['date']}"
            )
        return (f"Turn {self.turn}: " if self.turn else "") + (
            f"{self.requests:,} requests to {self.settings.model} at {self.settings.base_url}: "
            f"about {self.input_tokens:,} tokens in, and at most {self.limit:,} out for each. "
            f"{cost}."
        )


def estimates(store: Store, items: list[Item], settings: Settings, rules: Rules) -> list[Estimate]:
    """One for each turn that would cost money. `settings` are fitted ones."""
    if not providers.may_cost_money(settings):
        return []
    extractor, found, slack = Extractor(rules), [], 0
    left = Conversations(items, set(), settings, extractor)
    for backlog in left.backlogs:
        own, seen = backlog.settings, []
        if own.cache and not providers.is_users_own(own):
            read = partial(ResponseCache, store.path / "cache", writable=False)
            name, cached = look_up(read, own, os.environ, providers.identity(own))
            backlog.use_cache(name, cached)
            seen = [e.response["usage"]["output"] for e in cached.values() if "usage" in e.response]
        hits, per_option = backlog.hits(), own.mode == "score" and own.endpoint == "completions"
        sizes = [
            len("".join(texts_of(item)).encode())
            for item in (backlog.item(key) for key in backlog.waiting if key not in hits)
            for _ in ({*item.options, *continuations_of(item)} if per_option else ()) or [""]
        ]
        tokens = round(sum(sizes) / BYTES_PER_TOKEN) + TOKENS_PER_MESSAGE * len(sizes)
        limit = 1 if per_option else output_limit(own, thinks=True)
        guess = USUAL_THINKING_TOKENS if is_asked_to_think(own) else USUAL_REPLY_TOKENS
        likely = min(limit, round(fmean(seen)) if seen else min(guess, output_limit(own)))
        if sizes:
            found.append(Estimate(own, len(sizes), tokens, likely, limit, backlog.turn.turn, slack))
        most = (own.max_new_tokens or 0) if own.mode == "generate" else 1
        slack += max(0, most - likely) if sizes else 0
        for key in list(backlog.waiting) if backlog.is_followed else ():
            # Its key keeps one imagined reply apart from another.
            imagined = Response(output=key.ljust(round(min(most, likely) * BYTES_PER_TOKEN)))
            response = hits[key].response if key in hits else imagined
            for item, repeat, whole in backlog.answered_by(key, response, cached=False):
                said = extractor.decide(item, whole) if key in hits else Decision(key[:8], "")
                left.take(item, repeat, whole, said)
    return found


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
    others = {other for state in states if state.can_go_on for other in state.budget_shared}
    group |= {run.id: run for run in _sharers(runs[0], others - group.keys())}
    shared = sorted(group) if len(group) > 1 else []
    changing = [
        (run, state)
        for run in group.values()
        if (state := run.state()).can_go_on
        and (state.budget, state.budget_shared) != (budget, shared)
    ]
    for run, state in changing:
        providers.check_budget(replace(current_settings(run), budget=budget))
        if state.live:
            raise InputError(f"Run {run.id} is {state.status}. Pause it to change its budget.")
    for run, _ in changing:
        with run.table("records", writable=True):
            run.save_state(replace(run.saved_state(), budget=budget, budget_shared=shared))


def left_to_spend(run: RunFolder, state: RunState) -> float | None:
    if state.budget is None:
        return None
    others = _sharers(run, state.budget_shared)
    if len(others) + 1 < len(state.budget_shared):
        raise Paused(
            "A run that shared this budget was deleted, and its spending is no longer known. Give "
            "the runs that are left a new budget: `probedeck resume RUN --budget USD`."
        )
    return state.budget - state.spent - sum(spent_by(each, each.saved_state()) for each in others)


def spent_by(run: RunFolder, state: RunState) -> float:
    """After a crash, the saved spending lags, and requests in flight may have been billed."""
    settings = as_last_taken_up(run)
    if not settings.price or state.status not in ("running", "interrupted"):
        return state.spent
    purse = Purse(settings)
    # A record holds its earlier turns too, but they were stored when they came.
    stored = [*run.table("turns").after(), *run.table("records").after()]
    paid = [doc["usage"] for doc in stored if "usage" in doc and "cached" not in doc]
    recorded = sum(
        each.get("dollars") or purse.likely(each["input"], each["output"]) for each in paid
    )
    items = list(map(Item.from_doc, run.table("items").after()))
    limits = [turn.max_new_tokens or settings.max_new_tokens or 0 for turn in asked_turns(items)]
    settings = replace(settings, max_new_tokens=max(limits))
    longest = max(rehearsed(items, " " * max(limits))[-1], key=lambda i: len("".join(texts_of(i))))
    most = most_tokens(request_of(longest, "0"), settings)
    most.output = output_limit(settings, state.model.get("via", {}).get("thinking") == "on")
    flying = min(settings.concurrency, state.items - state.completed)
    return max(state.spent, recorded) + flying * purse.worst(most)
