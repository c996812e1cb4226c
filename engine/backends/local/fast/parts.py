"""The attention of a pass through the model, be it over prompts or over one token of each reply.

A query sees its own text up to itself. Slots that many queries in a row all see form a trunk, which
is read once for them. The rest are read by segments: a few queries with the slots that any of them
sees. Parts of like size run together, as a block."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy
import torch

from probedeck.engine.backends.local.fast.attention import Attended, Rule, attend, mask_of
from probedeck.engine.backends.local.fast.pool import Pool

SEGMENT, WIDEST_SEGMENT = 32, 384
"""In queries and in keys. Neighbours see nearly the same keys, so few are masked."""
SHORTEST_TRUNKS = 512, 256, 128, 64, 32
"""Long ones are sought first, so that a text is not cut into many."""
WORTH_A_TRUNK = 512
"""The keys that segments no longer have to read."""
ALIKE, LARGEST_BLOCK = 1.3, 1 << 16
"""The ratio within which a block's parts are of one size, and the most keys that it has."""


class _Part(NamedTuple):
    level: int
    """0 for segments. No query is in two parts of one level."""
    first: int
    end: int
    """A range of the queries."""
    floor: int
    top: int
    """It has `top - floor` keys, from the position `floor` on."""


class _Block(NamedTuple):
    level: int
    queries: Any
    """[parts, queries], where a shorter part repeats its last."""
    slots: Any
    depths: Any
    """Each [parts, keys]: a key's slot, and its position in its text."""
    related: Any
    """[parts, queries or 1, keys]: whether the key is in the query's text."""


class Pass:
    """Each text is an array of slots, and its queries are its positions from its start on.

    With `steps`, a text has one query at a time, and `advance` moves on to the next.
    All such passes read the same tensors, and ask nothing of the host."""

    def __init__(
        self, pool: Pool, texts: Sequence[Any], starts: Sequence[int], device: Any, steps: int = 0
    ) -> None:
        self._pool, self._ahead, self._slots = pool, max(0, steps - 1), numpy.concatenate(texts)
        lengths = numpy.array([len(each) for each in texts])
        counts = lengths - self._ahead - starts
        self._depths = _ranges(numpy.array(starts), counts)
        self._origins = (lengths.cumsum() - lengths).repeat(counts)
        """For each query, where its text begins among the slots."""
        self._common = self._depths.copy()
        """How many of the keys that it sees the query before it sees too."""
        self._common[counts.cumsum() - counts] = [0, *(_shared(*two) for two in pairwise(texts))]
        self._parts = list(self._cut(1 if steps else SEGMENT))
        own = self._slots[(self._origins + self._depths)[:, None] + numpy.arange(steps or 1)]
        self._own = torch.as_tensor(own, device=device)
        self._step = torch.zeros(1, dtype=torch.long, device=device)
        self.positions = torch.tensor(self._depths, device=device)
        self._blocks: dict[tuple[Any, ...], list[_Block]] = {}
        self._masks: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}

    def advance(self) -> None:
        self._step += 1
        self.positions += 1
        self._masks.clear()

    def __call__(self, layer: int, query: Any, key: Any, value: Any, rule: Rule) -> Attended:
        kind = rule.window, query.device
        if kind not in self._blocks:
            self._blocks[kind] = list(self._lay_out(*kind))
        blocks = self._blocks[kind]
        if kind not in self._masks:
            own = self._own.index_select(1, self._step)[:, 0].to(query.device)
            self._masks[kind] = own, [self._mask(each, rule.window, query) for each in blocks]
        own, masks = self._masks[kind]
        stored = self._pool.write(layer, own, key.transpose(0, 1), value.transpose(0, 1))
        # Joining many trunks in half precision would add up their rounding.
        dtype = torch.float32 if blocks[-1].level else query.dtype
        output = query.new_empty((*query.shape[:2], value.shape[2]), dtype=dtype)
        weight = query.new_empty(query.shape[:2], dtype=torch.float32)
        for block, mask in zip(blocks, masks, strict=True):
            places = block.queries.ravel()
            asking = query.index_select(0, places).unflatten(0, block.queries.shape)
            part = attend(asking, *stored, block.slots, mask, rule)
            if block.level:
                part = Attended(*(t.index_select(0, places) for t in (output, weight))).join(part)
            output.index_copy_(0, places, part.output.to(dtype))
            weight.index_copy_(0, places, part.weight)
        return Attended(output, weight)

    def _mask(self, block: _Block, window: int | None, like: Any) -> Any:
        seen = block.related
        if window or (self._ahead and not block.level):
            positions = self.positions.to(like.device).take(block.queries)[..., None]
            seen = seen & (block.depths[:, None] <= positions)
            if window:
                seen &= block.depths[:, None] > positions - window
        return mask_of(seen, like.dtype)

    def _cut(self, together: int) -> Iterator[_Part]:
        floors, level = numpy.zeros_like(self._depths), 1
        # A query's own key stays in its segment, which is thus never empty.
        between = numpy.minimum(self._common[1:], self._depths[:-1])
        for shortest in SHORTEST_TRUNKS:
            while trunks := list(_trunks(between, floors, shortest, together, level)):
                for trunk in trunks:
                    floors[trunk.first : trunk.end] = trunk.top
                yield from trunks
                level += 1
        first, keys, floor, depths = 0, 0, floors.tolist(), self._depths.tolist()
        for query, common in enumerate(self._common.tolist()):
            more = depths[query] + 1 - max(common, floor[query])
            is_full = query - first == together or more > max(1, WIDEST_SEGMENT - keys)
            if query and (is_full or floor[query] != floor[first]):
                yield _Part(0, first, query, floor[first], floor[first] + keys + self._ahead)
                first, keys, more = query, 0, depths[query] + 1 - floor[query]
            keys += more
        yield _Part(0, first, len(depths), floor[first], floor[first] + keys + self._ahead)

    def _lay_out(self, window: int | None, device: Any) -> Iterator[_Block]:
        alike: dict[tuple[int, ...], list[_Part]] = {}
        for level, first, end, floor, top in self._parts:
            if window:
                lowest = self._depths[first:end] - window + 1
                if not len(near := first + numpy.flatnonzero(lowest < top)):
                    continue
                first, end, floor = near[0], near[-1] + 1, max(floor, lowest.min())
            sizes = max(top - floor, 64), end - first if level else 1
            kind = level, *(math.ceil(math.log(size, ALIKE)) for size in sizes)
            alike.setdefault(kind, []).append(_Part(level, first, end, floor, top))
        for (level, width, _), parts in sorted(alike.items()):
            step = math.ceil(LARGEST_BLOCK / ALIKE**width)
            for start in range(0, len(parts), step):
                arrays = self._block(
                    level, *numpy.array(parts[start : start + step]).T[1:, :, None]
                )
                yield _Block(level, *(torch.as_tensor(each, device=device) for each in arrays))

    def _block(self, level: int, first: Any, end: Any, floor: Any, top: Any) -> tuple[Any, ...]:
        """Each query brings the keys that the one before it lacks, and hides those it has left."""
        unbounded = first + numpy.arange((end - first).max())
        queries = numpy.minimum(unbounded, end - 1)
        common = self._common[queries]
        lows = numpy.where(queries > first, numpy.maximum(common, floor), floor)
        highs = numpy.minimum(self._depths[queries] + 1 + self._ahead, top)
        counts = (highs - lows).clip(0) * (unbounded < end)
        sizes = counts.sum(1)
        columns = numpy.arange(-(-sizes.max() // 16) * 16)  # Whole vectors are a third faster.
        real = columns < sizes[:, None]
        keys = (sizes.cumsum() - sizes)[:, None] + columns * real
        depths = _ranges(lows.ravel(), counts.ravel())[keys]
        bringers = queries.ravel().repeat(counts.ravel())[keys]
        related = real[:, None]
        if not level and queries.shape[1] > 1:
            since = queries[..., None] - bringers[:, None]
            left = (since > 0) & (common[..., None] <= depths[:, None])
            related = related & (since >= 0) & ~numpy.logical_or.accumulate(left, 1)
        return queries, self._slots[self._origins[bringers] + depths], depths, related


def _trunks(between: Any, floors: Any, shortest: int, together: int, level: int) -> Iterator[_Part]:
    linked = (between >= floors[1:] + shortest) & (floors[1:] == floors[:-1])
    for first, last in numpy.flatnonzero(numpy.diff(linked, 1, 0, False, False)).reshape(-1, 2):
        floor, top = floors[first], between[first:last].min()
        if (top - floor) * ((last + 1 - first) / together - 1) >= WORTH_A_TRUNK:
            yield _Part(level, first, last + 1, floor, top)


def _ranges(starts: Any, counts: Any) -> Any:
    """So many numbers from each start, one range after another."""
    return numpy.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)


def _shared(one: Any, other: Any) -> int:
    differs = one[: len(other)] != other[: len(one)]
    return int(differs.argmax()) if differs.any() else len(differs)
