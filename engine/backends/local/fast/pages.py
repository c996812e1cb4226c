"""The keys and values of replies that are being written, in pages that attention reads in place."""

import heapq
from typing import Any

import numpy
import torch

from probedeck.engine.backends.local.fast.attention import Attended, Rule, attend, mask_of, softmax

Layers = dict[int, tuple[Any, Any]]


def _sums_rows(keys: Any) -> bool:
    """A CPU's matrix kernel is slow to start on so few queries, and embedding_bag twice as fast."""
    return bool(keys.device.type == "cpu" and keys.dtype == torch.float32)


class Pages:
    """A page holds consecutive tokens of one lane, and a lane one reply at a time.

    Attention takes every page as a group of its own, and then joins each lane's pages. So a reply
    grows, ends or is replaced without any other being moved or padded."""

    def __init__(self, size: int, lanes: int) -> None:
        self.size, self.capacity = size, 0
        self.layers: Layers = {}
        """Keys and values, each [pages, heads, tokens, size]."""
        self.table = numpy.full((lanes, 0), -1)
        """Each lane's pages in order, and then -1."""
        self.lane, self.rank = numpy.zeros((2, 0), int)
        """For each page: its lane, and its place among that lane's."""
        self.top = 0
        """No page from here on is in use."""
        self._holes: list[int] = []
        self._clean = 0
        self._rows: dict[tuple[int, ...], Any] = {}

    @property
    def free(self) -> int:
        return self.capacity - self.top + len(self._holes)

    def count(self, tokens: int) -> int:
        return -(-tokens // self.size)

    def reserve(self, capacity: int, longest: int, like: Layers) -> None:
        """Room for so many pages, and for `longest` in one lane. `like` is the prefix cache's."""
        more = max(0, longest - self.table.shape[1])
        self.table = numpy.pad(self.table, ((0, 0), (0, more)), constant_values=-1)
        if capacity <= self.capacity:
            return
        for layer, (key, value) in like.items():
            shape = capacity, key.shape[1], self.size
            keys, values = (t.new_empty((*shape, t.shape[2])) for t in (key, value))
            if _sums_rows(keys):
                keys = keys.view(*shape[:2], -1, self.size).mT
            if layer in self.layers:
                keys[: self.top], values[: self.top] = (t[: self.top] for t in self.layers[layer])
            self.layers[layer] = keys, values
        self.lane, self.rank = (numpy.resize(each, capacity) for each in (self.lane, self.rank))
        self.capacity, self._clean = capacity, self.top

    def take(self, lane: int, rank: int) -> int:
        page = heapq.heappop(self._holes) if self._holes else self.top
        self.top = max(self.top, page + 1)
        self.table[lane, rank], self.lane[page], self.rank[page] = page, lane, rank
        return page

    def fill(self, slots: dict[int, list[int]], cached: Layers) -> None:
        """Begin each lane with the tokens at its slots in the prefix cache."""
        pages, padded = [], []
        for lane, own in slots.items():
            pages += [self.take(lane, rank) for rank in range(self.count(len(own)))]
            padded += own + own[-1:] * (-len(own) % self.size)
        source = torch.tensor(padded, dtype=torch.long).view(-1, 1, self.size)
        target = torch.tensor(pages, dtype=torch.long)
        for layer, pair in cached.items():
            heads, device = pair[0].shape[1], pair[0].device
            rows = (source.to(device) * heads + torch.arange(heads, device=device)[:, None]).ravel()
            for tokens, paged in zip(pair, self.layers[layer], strict=True):
                found = tokens.flatten(0, 1).index_select(0, rows)
                paged.index_copy_(0, target.to(device), found.view(-1, *paged.shape[1:]))
        self._clean = max(self._clean, self.top)

    def extend(self, lanes: Any, ranks: Any) -> None:
        for lane, rank in zip(lanes.tolist(), ranks.tolist(), strict=True):
            self.take(lane, rank)
        if self.top > self._clean:  # A mask hides any number, but not the NaNs of fresh memory.
            end = min(self.capacity, self.top + 16)
            self._wipe(slice(self._clean, end))
            self._clean = end

    def release(self, lane: int, spoiled: bool) -> None:
        pages = self.table[lane][self.table[lane] >= 0].tolist()
        if spoiled:
            self._wipe(pages)
        self.table[lane] = -1
        for page in pages:
            heapq.heappush(self._holes, page)

    def close_up(self) -> None:
        """Attention reads the holes too, so fill them once no new reply is taking them."""
        if len(self._holes) <= self.top // 4:
            return
        holes, top = set(self._holes), self.top - len(self._holes)
        old = [page for page in range(top, self.top) if page not in holes]
        new = [page for page in holes if page < top]
        for paged in (each for pair in self.layers.values() for each in pair if old):
            source, target = (torch.tensor(pages, device=paged.device) for pages in (old, new))
            paged.index_copy_(0, target, paged.index_select(0, source))
        self.lane[new], self.rank[new] = self.lane[old], self.rank[old]
        self.table[self.lane[new], self.rank[new]] = new
        self.top, self._holes = top, []

    def attend(self, layer: int, query: Any, mask: Any, rule: Rule) -> Attended:
        """Each page on its own, with its query: [pages, heads, size]."""
        keys, values = (each[: self.top] for each in self.layers[layer])
        if not _sums_rows(keys):
            found = attend(query[:, None], keys.transpose(1, 2), values.transpose(1, 2), mask, rule)
            return Attended(found.output[:, 0], found.weight[:, 0])
        shares, weight = softmax(self._products(query * rule.scale, keys.mT), mask, rule.cap)
        return Attended(self._products(shares, values), weight)

    def _products(self, vectors: Any, matrices: Any) -> Any:
        """Each head's vector times its page's matrix, as a weighted sum of the matrix's rows."""
        count, heads, rows = vectors.shape
        kind = heads, *matrices.shape[1:3]
        if len(self._rows.get(kind, ())) < count:
            numbers = torch.arange(2 * count * kind[1] * rows, dtype=torch.int32)
            self._rows[kind] = numbers.view(-1, *kind[1:]).repeat_interleave(heads // kind[1], 1)
        return torch.nn.functional.embedding_bag(
            self._rows[kind][:count].view(-1, rows),
            matrices.flatten(0, 2),
            per_sample_weights=vectors.reshape(-1, rows),
            mode="sum",
        ).view(count, heads, -1)

    def _wipe(self, pages: Any) -> None:
        for keys, values in self.layers.values():
            keys[pages] = values[pages] = 0


class PagedAttention:
    """One step of some lanes. Each writes its token at `places`, counted from its first page."""

    def __init__(self, pages: Pages, lanes: Any, places: Any) -> None:
        self._pages = pages
        ranks, offsets = numpy.divmod(places, pages.size)
        rows = numpy.zeros(len(pages.table), int)
        rows[lanes] = numpy.arange(len(lanes))
        readers = rows[pages.lane[: pages.top]]
        newest = places[readers] - pages.rank[: pages.top] * pages.size
        table = pages.table[lanes, : ranks.max() + 1]
        padded = numpy.where(table < 0, table[:, :1], table)
        self._indexes = pages.table[lanes, ranks], offsets, readers, newest, padded, table >= 0
        self._layouts: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def __call__(self, layer: int, query: Any, key: Any, value: Any, rule: Rule) -> Attended:
        kind = rule.window, query.device, query.dtype
        if kind not in self._layouts:
            self._layouts[kind] = self._lay_out(*kind)
        page, offset, readers, mask, table, absent = self._layouts[kind]
        keys, values = self._pages.layers[layer]
        keys[page, :, offset], values[page, :, offset] = key, value
        outputs, weights = (
            each.index_select(0, table).unflatten(0, (len(query), -1)).transpose(1, 2)
            for each in self._pages.attend(layer, query.index_select(0, readers), mask, rule)
        )
        shares, weight = softmax(weights, absent)
        return Attended((outputs * shares[..., None]).sum(2), weight)

    def _lay_out(self, window: int | None, device: Any, dtype: Any) -> tuple[Any, ...]:
        moved = (torch.as_tensor(each, device=device) for each in self._indexes)
        page, offset, readers, newest, table, present = moved
        behind = newest[:, None, None] - torch.arange(self._pages.size, device=device)
        seen = (behind >= 0) & (behind < window) if window else behind >= 0
        absent = mask_of(present, torch.float32)[:, None]
        return page, offset, readers, mask_of(seen, dtype), table.ravel(), absent
