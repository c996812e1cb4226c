"""What is left of a run, and which of it a worker has in hand."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from probedeck.engine.backends.api.caveats import usable
from probedeck.engine.core.backend import Request
from probedeck.engine.core.cache_keys import baseline_of, request_key, request_of
from probedeck.engine.core.nested_options import any_nested
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.cache import Cached
from probedeck.store.run import Slot

MOST_NESTED = 200
BASELINE = -1
"""In place of a repeat's number, for a request that scores options after a neutral prompt."""


class Backlog:
    def __init__(self, items: list[Item], answered: set[Slot], settings: Settings) -> None:
        self._settings = settings
        self.waiting: dict[str, list[tuple[Item, int]]] = {}
        """The items and repeat numbers that each outstanding request will answer."""
        self.claimed: set[str] = set()
        self._baseline_keys: dict[str, str] = {}
        self._baselines: dict[str, Response | None] = {}
        self._held: dict[str, list[tuple[Item, int, Response]]] = {}
        """Responses that came before their baseline did, by its key."""
        for repeat in range(settings.repeats):
            for item in items:
                if (item.id, repeat) not in answered:
                    if neutral := baseline_of(item, settings):
                        self._add_baseline(item, neutral, request_key(neutral, 0, settings))
                    key = request_key(item, repeat, settings)
                    self.waiting.setdefault(key, []).append((item, repeat))

    def _add_baseline(self, item: Item, neutral: Item, key: str) -> None:
        self._baseline_keys[item.id] = key
        if key not in self._baselines:
            self._baselines[key] = None
            self.waiting.setdefault(key, []).append((neutral, BASELINE))

    def answered_by(
        self, key: str, response: Response, cached: bool
    ) -> Iterator[tuple[Item, int, Response]]:
        """The items and repeats that have all they need once this response is in."""
        for position, (item, repeat) in enumerate(self.waiting[key]):
            reused = (cached or position) and "error" not in response
            own = response | {"cached": True} if reused else response
            if repeat == BASELINE:
                self._baselines[key] = response
                for item, repeat, held in self._held.pop(key, []):
                    yield item, repeat, _with_baseline(held, response)
            elif (other := self._baseline_keys.get(item.id)) is None:
                yield item, repeat, own
            elif baseline := self._baselines[other]:
                yield item, repeat, _with_baseline(own, baseline)
            else:
                self._held.setdefault(other, []).append((item, repeat, own))

    @property
    def unclaimed(self) -> int:
        return len(self.waiting) - len(self.claimed)

    def unclaimed_keys(self) -> Iterator[str]:
        return (key for key in self.waiting if key not in self.claimed)

    def hits(self, entries: dict[str, Cached]) -> dict[str, Cached]:
        """Those of a cache's entries that save a request."""
        return {
            key: hit._replace(response=response)
            for key in self.unclaimed_keys()
            if (hit := entries.get(key))
            if (response := usable(hit, self.item(key), self._settings))
        }

    def item(self, key: str) -> Item:
        return self.waiting[key][0][0]

    def request(self, key: str) -> Request:
        return request_of(self.item(key), key)

    @contextmanager
    def claim(self, count: int) -> Iterator[list[Request]]:
        """Whatever is not completed by the end of the block is free for any worker again."""
        keys = list(islice(self.unclaimed_keys(), count))
        self.claimed.update(keys)
        try:
            yield list(map(self.request, keys))
        finally:
            self.claimed.difference_update(keys)

    def complete(self, keys: Iterable[str]) -> None:
        for key in keys:
            del self.waiting[key]
            self.claimed.discard(key)


def _with_baseline(response: Response, baseline: Response) -> Response:
    if "error" in response:
        return response
    if "error" in baseline:
        return {"error": f"With the neutral prompt: {baseline['error']}"}
    return {**response, "baseline_scores": baseline.get("scores", {})}  # A blocked one has none.


def telling_examples(items: Sequence[Item]) -> list[Request]:
    """The longest, the first of each shape and with each character, and those with nested
    options. With these a backend can say what it will do, even if the cache then answers all."""
    chosen = [max(items, key=lambda item: len(item.prompt))] if items else []
    shapes: set[tuple[str, bool, bool]] = set()
    in_prompts: set[str] = set()
    in_options: set[str] = set()
    nested: set[tuple[str, ...]] = set()
    for item in items:
        known = len(shapes), len(in_prompts), len(in_options), len(nested)
        shapes.add((item.kind, bool(item.prompt), bool(item.system)))
        in_prompts.update(item.prompt, item.system or "")
        in_options.update(*item.options)
        if item.kind == "choice" and len(nested) < MOST_NESTED and any_nested(item.options):
            nested.add(tuple(item.options))
        if known != (len(shapes), len(in_prompts), len(in_options), len(nested)):
            chosen.append(item)
    return [Request(item.id, item.prompt, item.options, item.system, item.kind) for item in chosen]
