"""What a paid run would send and cost."""

from dataclasses import dataclass

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import output_limit
from probedeck.engine.backends.api.caveats import is_outdated
from probedeck.engine.backends.api.pricing import Price
from probedeck.engine.core.keys import baseline_of, cache_name, request_key
from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.cache import read_cache
from probedeck.store.store import Store

BYTES_PER_TOKEN, TOKENS_PER_MESSAGE = 3.5, 8


@dataclass(frozen=True)
class Estimate:
    settings: Settings
    requests: int
    input_tokens: int
    output_tokens: int

    @property
    def dollars(self) -> float | None:
        price = self.settings.price
        return Price(**price).cost(self.input_tokens, self.output_tokens) if price else None

    def __str__(self) -> str:
        cost = "The price is unknown"
        if self.settings.price:
            date = self.settings.price["date"]
            cost = f"Estimated cost: ${self.dollars:,.4f}, at prices of {date}"
        return (
            f"{self.requests:,} requests to {self.settings.model} at {self.settings.base_url}: "
            f"about {self.input_tokens:,} tokens in and at most {self.output_tokens:,} out. {cost}."
        )


def estimate(store: Store, items: list[Item], settings: Settings) -> Estimate | None:
    """None if the run is free. `settings` are fitted ones."""
    if not providers.may_cost_money(settings):
        return None
    name = cache_name(providers.identity(settings), settings)
    cached = read_cache(store.path / "cache", name) if settings.cache else {}
    items = [*items, *filter(None, (baseline_of(item, settings) for item in items))]
    keyed = {request_key(i, n, settings): i for i in items for n in range(settings.repeats)}
    per_option = settings.mode == "score" and settings.endpoint == "completions"
    sizes = [
        len((item.prompt + (item.system or "")).encode())
        for key, item in keyed.items()
        if key not in cached or is_outdated(cached[key], item, settings)
        for _ in (item.options if per_option else [""])
    ]
    tokens = round(sum(sizes) / BYTES_PER_TOKEN) + TOKENS_PER_MESSAGE * len(sizes)
    limit = 1 if per_option else output_limit(settings)
    return Estimate(settings, len(sizes), tokens, limit * len(sizes)) if sizes else None
