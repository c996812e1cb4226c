"""A batch's token sequences as a tree, and its nodes' keys and values kept from batch to batch."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

from probedeck.engine.backends.local.tokens.encoding import Tokens
from probedeck.engine.core.nested_options import shared_length

Edge = tuple[int, int]
"""The slot of a token's parent, or -1 at the start, and the token."""
_ABSENT = -2


class Trie:
    """Nodes are numbered depth first, so a node's descendants follow it without a gap."""

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self.paths: list[list[int]] = [[] for _ in sequences]
        """The nodes that spell each sequence."""
        previous: Tokens = []
        path: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            tokens = sequences[index]
            shared, first = shared_length([previous, tokens]), len(self.tokens)
            path = [*path[:shared], *range(first, first + len(tokens) - shared)]
            self.tokens += tokens[shared:]
            self.parents += path[shared - 1 : -1] if shared else [-1, *path[:-1]]
            self.depths += range(shared, len(tokens))
            self.paths[index], previous = path, tokens

    def __len__(self) -> int:
        return len(self.tokens)


class PrefixCache:
    """A slot for each token. When all are taken, the token that was used longest ago gives way.

    A token is always marked as used after its descendants, so it never gives way before them."""

    def __init__(self) -> None:
        self.limit = 0
        """In tokens. A batch that is larger still gets its slots."""
        self.layers: dict[int, tuple[Any, Any]] = {}
        """Keys and values, each [slots, heads, size]."""
        self.token_bytes = 0
        """Known once anything has been stored."""
        self._slots: OrderedDict[Edge, int] = OrderedDict()
        self._made = 0

    def __len__(self) -> int:
        return len(self._slots)

    def clear(self) -> None:
        self.layers, self._slots, self._made = {}, OrderedDict(), 0

    @contextmanager
    def holding(self, trie: Trie) -> Iterator[tuple[list[int], list[bool]]]:
        """A slot for each node, and whether it is new. The block must fill those that are."""
        slots = [_ABSENT] * len(trie) + [-1]
        edges = []
        for node, (parent, token) in enumerate(zip(trie.parents, trie.tokens, strict=True)):
            edges.append(edge := (slots[parent], token))
            slots[node] = self._slots.get(edge, _ABSENT)
        is_new = [slot == _ABSENT for slot in slots[:-1]]
        for edge, new in zip(reversed(edges), reversed(is_new), strict=True):
            if not new:
                self._slots.move_to_end(edge)
        for node in compress(range(len(trie)), is_new):
            slots[node] = self._vacant(max(self.limit, len(trie)))
            edges[node] = slots[trie.parents[node]], trie.tokens[node]
        try:
            yield slots[:-1], is_new
        except BaseException:
            self.clear()  # Some layers' slots were never filled.
            raise
        self.token_bytes = sum(part[0].nbytes for pair in self.layers.values() for part in pair)
        self._slots.update(compress(zip(edges, slots, strict=False), is_new))
        for edge in reversed(edges):
            self._slots.move_to_end(edge)

    def follow(self, tokens: list[int], slots: list[int]) -> list[int]:
        """The slots of as many of the tokens as are kept, given those of the first few."""
        for token in tokens[len(slots) :]:
            if (slot := self._slots.get((slots[-1] if slots else -1, token))) is None:
                break
            slots.append(slot)
        return slots

    def _vacant(self, room: int) -> int:
        if self._made >= room:
            return self._slots.popitem(last=False)[1]
        self._made += 1
        return self._made - 1

    def write(self, layer: int, slots: Any, key: Any, value: Any) -> tuple[Any, Any]:
        """Store a layer's keys and values, and return all that it has."""
        old = self.layers.get(layer, (key[:0], value[:0]))
        if len(old[0]) < self._made:
            # A CPU's memory costs nothing until it is written to. A GPU's is taken at once.
            room = self.limit if key.device.type == "cpu" else min(self.limit, 2 * self._made)
            keys, values = (t.new_empty((max(room, self._made), *t.shape[1:])) for t in old)
            keys[: len(old[0])], values[: len(old[0])] = old
            self.layers[layer] = keys, values
        keys, values = self.layers[layer]
        return keys.index_copy_(0, slots, key), values.index_copy_(0, slots, value)
