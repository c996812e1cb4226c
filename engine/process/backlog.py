"""What is left of a run, and which of it a worker has in hand."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from probedeck.engine.backend import Request
from probedeck.engine.keys import request_key
from probedeck.engine.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.run import Slot


class Backlog:
    def __init__(self, items: list[Item], answered: set[Slot], settings: Settings) -> None:
        self.waiting: dict[str, list[tuple[Item, int]]] = {}
        """The items and repeat numbers that each outstanding request will answer."""
        self.claimed: set[str] = set()
        for repeat in range(settings.repeats):
            for item in items:
                if (item.id, repeat) not in answered:
                    key = request_key(item, repeat, settings)
                    self.waiting.setdefault(key, []).append((item, repeat))

    @property
    def unclaimed(self) -> int:
        return len(self.waiting) - len(self.claimed)

    def unclaimed_keys(self) -> Iterator[str]:
        return (key for key in self.waiting if key not in self.claimed)

    def request(self, key: str) -> Request:
        item = self.waiting[key][0][0]
        return Request(key, item.prompt, item.options, item.system, item.kind, int(key[:7], 16))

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
