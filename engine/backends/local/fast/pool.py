"""The one place where attention's keys and values lie: a slot for each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy
import torch

from probedeck.engine.backends.local.tokens.encoding import Tokens

_START = -1
_TICK = 1 << 32
"""Longer than any text, so that a token's depth only breaks ties between times."""


@dataclass(eq=False)
class Lease:
    """No other text gets these slots for as long as this object lives."""

    slots: Any


class Pool:
    """A text is a list of slots, and texts that begin alike have the same ones.

    Tokens that have been read are kept in a tree, which is the prefix cache. When slots run short,
    the tokens that were used longest ago give way, from the end of their text backwards."""

    def __init__(self, token_bytes: int = 0) -> None:
        self.token_bytes = token_bytes
        """Known once anything has been read."""
        self.limit, self.most = 0, _TICK
        """In slots: for kept tokens, and for those and replies together. One batch or one reply
        that is larger still gets its slots."""
        self.layers: dict[int, tuple[Any, Any]] = {}
        """Keys and values, each [heads, slots, size]."""
        self.leases: WeakSet[Lease] = WeakSet()
        self._after: dict[int, dict[int, int]] = {_START: {}}
        """For a kept token's slot, the tokens that are kept after it, with their slots."""
        self._entries: dict[int, tuple[dict[int, int], int]] = {}
        """Where in those each kept slot is listed."""
        self._used = numpy.zeros(0, numpy.int64)
        """When each slot was last used, or 0 if its token is not kept."""
        self._now, self.capacity = _TICK, 0

    def __len__(self) -> int:
        return len(self._used)

    def follow(self, tokens: Tokens, slots: list[int], filled: Sequence[int] = ()) -> list[int]:
        """The slots of as many of the tokens as are kept, given those of the first few. If slots
        were just `filled` for all of them, the others are kept there."""
        for depth in range(len(slots), len(tokens)):
            after, token = self._after[slots[-1] if slots else _START], tokens[depth]
            if token not in after:
                if not filled:
                    break
                slot = after[token] = filled[depth]
                self._after[slot], self._entries[slot] = {}, (after, token)
            slots.append(after[token])
            self._used[slots[-1]] = self._now - depth
        return slots

    def lease(self, slots: Sequence[int]) -> Lease:
        self.leases.add(lease := Lease(numpy.array(slots)))
        return lease

    def leased(self) -> Any:
        """For each slot, whether it is."""
        found = numpy.zeros(len(self), bool)
        for lease in self.leases:
            found[lease.slots] = True
        return found

    def take(self, count: int, needed: Sequence[int] = ()) -> Any:
        """Slots that are neither leased nor `needed`. The next call may hand them out again,
        unless they have been kept or leased by then."""
        busy = self.leased()
        allowed = min(self.limit + busy.sum(), self.most)
        busy[list(needed)] = True
        vacant = (~busy & (self._used == 0)).sum()
        more = int(max(0, min(count - vacant, allowed - len(self)), count - (~busy).sum()))
        self._grow(len(self) + more)
        free = numpy.flatnonzero(~numpy.pad(busy, (0, more)))
        # In order, since neighbours in memory are read faster.
        slots = numpy.sort(free[self._used[free].argsort(kind="stable")[:count]])
        for slot in slots[self._used[slots] > 0].tolist():
            after, token = self._entries.pop(slot)
            del after[token], self._after[slot]
        self._used[slots] = 0
        self._now += _TICK
        return slots

    def _grow(self, size: int) -> None:
        if size > self.capacity:
            for_replies = min(2 * size, self.most) if self.leases else 0
            capacity = max(size, min(4 * size, self.limit), for_replies)
            for layer, old in self.layers.items():
                keys, values = self.layers[layer] = _empty_like(old, capacity)
                keys[:, : len(self)], values[:, : len(self)] = (t[:, : len(self)] for t in old)
            self.capacity = capacity
        self._used = numpy.pad(self._used, (0, size - len(self)))

    def write(self, layer: int, slots: Any, key: Any, value: Any) -> tuple[Any, Any]:
        """Store a layer's keys and values, each [heads, tokens, size], and return all it has."""
        if layer not in self.layers:
            self.layers[layer] = _empty_like((key, value), self.capacity)
            own = sum(each[:, 0].nbytes for pair in self.layers.values() for each in pair)
            self.token_bytes = max(self.token_bytes, own)
        keys, values = self.layers[layer]
        return keys.index_copy_(1, slots, key), values.index_copy_(1, slots, value)

    def wipe(self, slots: Any) -> None:
        """A mask hides any number, but not a NaN that fresh memory or an earlier text has left."""
        devices = {keys.device for keys, _ in self.layers.values()}
        moved = {device: torch.as_tensor(slots, device=device) for device in devices}
        for keys, values in self.layers.values():
            keys[:, moved[keys.device]] = values[:, moved[keys.device]] = 0


def _empty_like(pair: tuple[Any, Any], slots: int) -> tuple[Any, Any]:
    keys, values = (each.new_empty((len(each), slots, each.shape[2])) for each in pair)
    return keys, values
