"""What is left of a run, and which of it a worker has in hand."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from probedeck.engine.core.backend import Doc, Request
from probedeck.engine.core.keys import baseline_of, request_key, request_of
from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.run import Slot

BASELINE = -1
"""In place of a repeat's number, for a request that scores options after a neutral prompt."""


class Backlog:
    def __init__(self, items: list[Item], answered: set[Slot], settings: Settings) -> None:
        self.waiting: dict[str, list[tuple[Item, int]]] = {}
        """The items and repeat numbers that each outstanding request will answer."""
        self.claimed: set[str] = set()
        self._baseline_keys: dict[str, str] = {}
        self._baselines: dict[str, Doc | None] = {}
        self._held: dict[str, list[tuple[Item, int, Doc]]] = {}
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

    def answered_by(self, key: str, response: Doc, cached: bool) -> Iterator[tuple[Item, int, Doc]]:
        """The items and repeats that have all they need once this response is in."""
        for position, (item, repeat) in enumerate(self.waiting[key]):
            reused = (cached or position) and "error" not in response
            own = {**response, "cached": True} if reused else response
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


def _with_baseline(response: Doc, baseline: Doc) -> Doc:
    if "error" in response:
        return response
    if "error" in baseline:
        return {"error": f"With the neutral prompt: {baseline['error']}"}
    return {**response, "baseline_scores": baseline.get("scores", {})}  # A blocked one has none.
