"""Reading a trie of prompts: only the tokens that are not in the prefix cache are computed."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy
import torch

from probedeck.engine.backends.local.fast.attention import Attended, Rule, attend, mask_of
from probedeck.engine.backends.local.fast.packed import PackedModel
from probedeck.engine.backends.local.fast.prefixes import PrefixCache, Trie

SEGMENT = 32
"""Queries that attend together. Their ancestors are nearly the same, so few keys are masked."""
WIDEST_SEGMENT = 384
"""In keys."""
SHORTEST_TRUNK, LONG_RUN = 32, 256
WORTH_A_TRUNK = 1 << 14
"""Pairs of a query and a key."""


def read(
    model: PackedModel, cache: PrefixCache, trie: Trie, wanted: Sequence[int]
) -> tuple[Any, list[int]]:
    """The logits after the nodes `wanted`, and each node's slot in the cache."""
    with cache.holding(trie) as (slots, is_new):
        is_query = list(is_new)
        for node in wanted:  # Logits are too large to keep, so their nodes are computed again.
            is_query[node] = True
        visible = _Visibility(trie, is_query)
        logits = model.logits(
            [trie.tokens[node] for node in visible.queries],
            [trie.depths[node] for node in visible.queries],
            _TreeAttention(trie, visible, cache, slots),
            [visible.first[node] for node in wanted],
        )
    return logits, slots


def spoiled(cache: PrefixCache, logits: Any) -> bool:
    """No mask hides a NaN, so one text's overflow reaches its batch-mates and the keys that they
    leave in the cache. Those are dropped, and each text must then be read alone."""
    if found := bool(logits[:, 0].isnan().any()):
        cache.clear()
    return found


class _Group(NamedTuple):
    """A range of the queries, and keys that they attend to together."""

    keys: list[int]
    first: int
    end: int


class _Visibility:
    """Each query sees itself and its ancestors: some in trunks, and the rest in its segment.

    A trunk is a run of nodes that a range of the queries sees whole, and so reads once. A segment
    is a few queries, with those of their ancestors that no trunk holds."""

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
        self.trunks: list[_Group] = []
        for node, (parent, depth) in enumerate(zip(trie.parents, trie.depths, strict=True)):
            floor = self.floors[parent]
            run = depth - floor
            forks = children[node] > 1 and run >= SHORTEST_TRUNK
            long = is_query[node] and run >= LONG_RUN
            if long or (forks and run * below[node] >= WORTH_A_TRUNK):
                keys = self._upwards(parent, floor, set())[::-1]
                self.trunks.append(_Group(keys, self.first[node], self.end[node]))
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

    def segments(self) -> list[list[_Group]]:
        """In groups of like width, each of which is padded to its widest."""
        groups: dict[int, list[_Group]] = {}
        keys: set[int] = set()
        first = 0

        def close(end: int) -> None:
            group = math.ceil(math.log(max(len(keys), 64), 1.5))
            groups.setdefault(group, []).append(_Group(sorted(keys), first, end))

        for place, node in enumerate(self.queries):
            more = self._upwards(node, self.floors[node], keys)
            if place - first == SEGMENT or (keys and len(keys) + len(more) > WIDEST_SEGMENT):
                close(place)
                keys, first = set(), place
                more = self._upwards(node, self.floors[node], keys)
            keys.update(more)
        close(len(self.queries))
        return list(groups.values())


class _Block(NamedTuple):
    """Segments of equal size."""

    queries: Any
    places: Any
    """Where the outputs go. Those of padding go past the end."""
    slots: Any
    mask: Any


class _Layout(NamedTuple):
    written: Any
    blocks: list[_Block]
    trunks: list[tuple[int, int, Any, Any]]
    """The range of queries, the slots, and a mask if a window cuts them."""


class _TreeAttention:
    def __init__(
        self, trie: Trie, visible: _Visibility, cache: PrefixCache, slots: list[int]
    ) -> None:
        self._cache, self._trunks, self._segments = cache, visible.trunks, visible.segments()
        self._slots, self._depths = numpy.array(slots), numpy.array(trie.depths)
        self._queries, self._floors = numpy.array(visible.queries), numpy.array(visible.floors)
        self._first, self._end = numpy.array(visible.first), numpy.array(visible.end)
        self._layouts: dict[tuple[Any, ...], _Layout] = {}

    def __call__(self, layer: int, query: Any, key: Any, value: Any, rule: Rule) -> Attended:
        kind = rule.window, query.device, query.dtype
        if kind not in self._layouts:
            self._layouts[kind] = self._lay_out(*kind)
        written, blocks, trunks = self._layouts[kind]
        stored = self._cache.write(layer, written, key, value)
        count, heads, _ = query.shape
        # Joining many trunks in half precision would add up their rounding.
        dtype = torch.float32 if trunks else query.dtype
        output = query.new_empty((count + 1, heads, value.shape[2]), dtype=dtype)
        weight = query.new_empty((count + 1, heads), dtype=torch.float32)
        for queries, places, slots, mask in blocks:
            tensors = query.index_select(0, queries), *(t.index_select(0, slots) for t in stored)
            own, keys, values = (t.unflatten(0, (len(mask), -1)) for t in tensors)
            part = attend(own, keys, values, mask, rule)
            output.index_copy_(0, places, part.output.flatten(0, 1).to(dtype))
            weight.index_copy_(0, places, part.weight.flatten(0, 1))
        whole = Attended(output[:count], weight[:count])
        for first, end, slots, mask in trunks:
            keys, values = (t.index_select(0, slots)[None] for t in stored)
            whole.join(first, end, attend(query[None, first:end], keys, values, mask, rule))
        return whole

    def _lay_out(self, window: int | None, device: Any, dtype: Any) -> _Layout:
        def moved(array: Any) -> Any:
            return torch.as_tensor(array, device=device)

        blocks = []
        for segments in self._segments:
            *indexes, seen = self._block(segments, window)
            queries, places, slots = (moved(each.ravel()) for each in indexes)
            blocks.append(_Block(queries, places, slots, mask_of(moved(seen), dtype)))
        trunks = []
        for trunk in self._trunks:
            keys, seen = self._within(trunk, window)
            if len(keys):
                mask = None if seen is None else mask_of(moved(seen), dtype)[None]
                trunks.append((trunk.first, trunk.end, moved(self._slots[keys]), mask))
        return _Layout(moved(self._slots[self._queries]), blocks, trunks)

    def _block(self, segments: list[_Group], window: int | None) -> tuple[Any, Any, Any, Any]:
        sizes = numpy.array([len(each.keys) for each in segments])
        width = -(-int(sizes.max()) // 16) * 16  # Whole vectors are a third faster.
        keys = numpy.array([s.keys + s.keys[:1] * (width - len(s.keys)) for s in segments])
        first, end = numpy.array([(each.first, each.end) for each in segments]).T[..., None]
        unbounded = first + numpy.arange((end - first).max())
        queries = numpy.minimum(unbounded, end - 1)
        nodes, place, key = self._queries[queries][..., None], queries[..., None], keys[:, None]
        lowest = self._floors[nodes]
        if window:
            lowest = numpy.maximum(lowest, self._depths[nodes] - window + 1)
        seen = (
            (self._first[key] <= place) & (place < self._end[key]) & (self._depths[key] >= lowest)
        )
        seen &= numpy.arange(width) < sizes[:, None, None]
        places = numpy.where(unbounded < end, queries, len(self._queries))
        return queries, places, self._slots[keys], seen

    def _within(self, trunk: _Group, window: int | None) -> tuple[Any, Any]:
        """The trunk's keys that any query's window holds, and which, unless all hold all."""
        keys = numpy.array(trunk.keys)
        if not window:
            return keys, None
        lowest = self._depths[self._queries[trunk.first : trunk.end]] - window + 1
        keys = keys[self._depths[keys] >= lowest.min()]
        seen = self._depths[keys] >= lowest[:, None]
        return keys, None if seen.all() else seen
