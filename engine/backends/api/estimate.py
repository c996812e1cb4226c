"""What a paid run would send and cost."""

import os
from dataclasses import dataclass
from statistics import fmean

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import asked_tier, is_asked_to_think, output_limit
from probedeck.engine.backends.api.caveats import is_sound
from probedeck.engine.backends.api.pricing import Price
from probedeck.engine.core.keys import (
    baseline_of,
    cache_name,
    ended_under_lower_limits,
    request_key,
)
from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.cache import Cached, read_cache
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
        if not self.settings.price:
            return None
        price = Price(**self.settings.price)
        each = price.cost(self.input_tokens / self.requests, reply_tokens)
        return each * self.requests * (price.factor(asked_tier(self.settings)) or 1)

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
    cached = _trusted_cache(store, settings)
    items = [*items, *filter(None, (baseline_of(item, settings) for item in items))]
    keyed = {request_key(i, n, settings): i for i in items for n in range(settings.repeats)}
    per_option = settings.mode == "score" and settings.endpoint == "completions"
    sizes = [
        len((item.prompt + (item.system or "")).encode())
        for key, item in keyed.items()
        if key not in cached or not is_sound(cached[key], item, settings)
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


def _trusted_cache(store: Store, settings: Settings) -> dict[str, Cached]:
    if not settings.cache or providers.is_users_own(settings):
        return {}
    folder, whole = store.path / "cache", providers.revealed(settings, os.environ)
    identity = providers.identity(whole)
    own = read_cache(folder, cache_name(identity, whole))
    return ended_under_lower_limits(folder, identity, whole) | own
