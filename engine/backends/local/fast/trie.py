"""A batch's token sequences as a tree, and which of its nodes attend to which."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from probedeck.engine.backends.local.tokens.encoding import Tokens
from probedeck.engine.core.options import shared_length

SEGMENT = 32
"""Queries that attend together. Their ancestors are nearly the same, so few keys are masked."""
WIDEST_SEGMENT = 384
"""In keys."""
SHORTEST_TRUNK, LONG_RUN = 32, 256
WORTH_A_TRUNK = 1 << 14
"""Pairs of a query and a key."""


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


class Trunk(NamedTuple):
    """A run of nodes that a range of the queries sees whole, and so reads once."""

    keys: list[int]
    first: int
    end: int


class Segment(NamedTuple):
    """A range of the queries, with those of their ancestors that no trunk holds."""

    keys: list[int]
    first: int
    end: int


class Sights:
    """Each query sees itself and its ancestors: some in trunks, and the rest in its segment."""

    def __init__(self, trie: Trie, is_query: Sequence[bool]) -> None:
        self._trie = trie
        self.queries = [node for node, wanted in enumerate(is_query) if wanted]
        below, children = [*map(int, is_query), 0], [0] * (len(trie) + 1)
        for node in reversed(range(len(trie))):
            below[parent := trie.parents[node]] += below[node]
            children[parent] += 1
        self.first = list(accumulate(is_query[:-1], initial=0))
        self.end = [first + count for first, count in zip(self.first, below, strict=False)]
        """A node is seen by the queries from `first` up to `end`."""
        self.floors = [0] * (len(trie) + 1)
        """A node's ancestors above this depth are in trunks."""
        self.trunks: list[Trunk] = []
        for node, (parent, depth) in enumerate(zip(trie.parents, trie.depths, strict=True)):
            floor = self.floors[parent]
            run = depth - floor
            forks = children[node] > 1 and run >= SHORTEST_TRUNK
            long = is_query[node] and run >= LONG_RUN
            if long or (forks and run * below[node] >= WORTH_A_TRUNK):
                keys = self._upwards(parent, floor, set())[::-1]
                self.trunks.append(Trunk(keys, self.first[node], self.end[node]))
                floor = depth
            self.floors[node] = floor

    def _upwards(self, node: int, floor: int, known: set[int]) -> list[int]:
        found, parents = [], self._trie.parents
        for _ in range(self._trie.depths[node] - floor + 1):
            if node in known:
                break
            found.append(node)
            node = parents[node]
        return found

    def segments(self) -> list[list[Segment]]:
        """In groups of like width, each of which is padded to its widest."""
        groups: dict[int, list[Segment]] = {}
        keys: set[int] = set()
        first = 0

        def close(end: int) -> None:
            group = math.ceil(math.log(max(len(keys), 64), 1.5))
            groups.setdefault(group, []).append(Segment(sorted(keys), first, end))

        for place, node in enumerate(self.queries):
            more = self._upwards(node, self.floors[node], keys)
            if place - first == SEGMENT or (keys and len(keys) + len(more) > WIDEST_SEGMENT):
                close(place)
                keys, first = set(), place
                more = self._upwards(node, self.floors[node], keys)
            keys.update(more)
        close(len(self.queries))
        return list(groups.values())
