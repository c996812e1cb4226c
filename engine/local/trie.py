"""Token sequences as a tree, so that a shared prefix is computed once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

SEGMENT = 32
"""Queries that attend together. Their ancestors are nearly the same, so few keys are masked."""


class Plan(NamedTuple):
    """Which keys each query sees, for attention in segments of equal size."""

    keys: Any
    """[segments, keys]: node numbers."""
    mask: Any
    """[segments, 1, queries, keys]: 0 to attend."""


class Trie:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Sequence[int], parent: int = -1) -> list[int]:
        """The nodes that spell `tokens` below `parent`, made where they do not exist."""
        nodes = []
        for token in tokens:
            node = self._children.get((parent, token))
            if node is None:
                node = self._children[parent, token] = self.grow(parent, token)
            nodes.append(parent := node)
        return nodes

    def grow(self, parent: int, token: int) -> int:
        self.tokens.append(token)
        self.parents.append(parent)
        self.depths.append(self.depths[parent] + 1 if parent >= 0 else 0)
        return len(self.tokens) - 1

    def plan(self, first: int, segment: int, dtype: Any, device: Any) -> Plan:
        """For the nodes from `first` on: each sees itself and its ancestors."""
        count = len(self) - first
        segment = min(segment, count)
        key_lists, sights = [], []
        for start in range(first, len(self), segment):
            # For each node, the set of columns that it sees, as the bits of an integer.
            seen: dict[int, int] = {-1: 0}
            keys: list[int] = []
            for query in range(start, start + segment):
                node = query = min(query, len(self) - 1)
                path = []
                while node not in seen:
                    path.append(node)
                    node = self.parents[node]
                for node in reversed(path):
                    seen[node] = seen[self.parents[node]] | 1 << len(keys)
                    keys.append(node)
                sights.append(seen[query])
            key_lists.append(keys)
        width = -(-max(map(len, key_lists)) // 16) * 16  # Whole vectors are a third faster.
        packed = bytearray(b"".join(sight.to_bytes(width // 8, "little") for sight in sights))
        bits = torch.frombuffer(packed, dtype=torch.uint8)[:, None] >> torch.arange(8) & 1
        blocked = (bits == 0).view(len(key_lists), 1, segment, width).to(device)
        mask = torch.zeros(blocked.shape, dtype=dtype, device=device)
        padded = [keys + keys[:1] * (width - len(keys)) for keys in key_lists]
        return Plan(torch.tensor(padded, device=device), mask.masked_fill_(blocked, -torch.inf))
