"""Writing many replies at once, where one that ends makes room for the next."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

import numpy
import torch

from probedeck.engine.backends.local.fast.attention import Attended, Rule, attend, mask_of
from probedeck.engine.backends.local.fast.packed import PackedModel
from probedeck.engine.backends.local.fast.pages import Layers, PagedAttention, Pages
from probedeck.engine.backends.local.fast.prefixes import PrefixCache, Trie
from probedeck.engine.backends.local.fast.treeattention import read, spoiled
from probedeck.engine.backends.local.inference.decoding import Chooser, Generation
from probedeck.engine.backends.local.model.hardware import spare_memory
from probedeck.engine.backends.local.tokens.encoding import Tokens
from probedeck.engine.core.nested_options import shared_length

FOR_REPLIES = 0.5
"""The share of the free memory that pages may take."""
HEADROOM = 256
"""Room is made for so many more tokens of a reply, since most end long before their limit."""
PAGE_SIZES, LARGEST_PAGE = ((16, 48), (32, 128), (64, 1024)), 128
"""In tokens, each for texts of up to so many. Larger pages are quicker, but stand emptier."""
SHORTEST_STEM, WORTH_A_STEM = 64, 512
"""In tokens: its length, and those that it saves."""


@dataclass(eq=False)
class _Stem:
    """A beginning that several prompts share. It is kept, and read, once for them all."""

    tokens: Tokens
    layers: Layers
    number: int


@dataclass(eq=False)
class _Row:
    generation: Generation
    lane: int
    stem: _Stem | None = field(repr=False)


class Decoder:
    def __init__(
        self, model: PackedModel, cache: PrefixCache, chooser: Chooser, lanes: int
    ) -> None:
        self._model, self._cache, self._chooser = model, cache, chooser
        self._rows: list[_Row] = []
        """Those with one stem stand together."""
        self._vacant, self._stems_made = list(range(lanes)), 0
        self._pages: Pages | None = None
        self._is_tight = False
        """Whether the pages lack the room that the replies are likely to need."""
        self._token, self._position, self._stem_length = numpy.zeros((3, lanes), int)
        """For each lane: the token to read next, its position, and where its pages begin."""

    @property
    def writing(self) -> list[Generation]:
        return [row.generation for row in self._rows]

    def room_for(self, waiting: list[Generation]) -> int:
        """How many of the first of these can begin now."""
        count = min(len(self._vacant), len(waiting))
        if self._pages is None or not self._is_tight:
            return count
        pages, stems = self._pages, self._stems()
        free = pages.free - len(self._rows)
        for place, each in enumerate(waiting[:count]):
            text = _text(each)
            stem = next((len(s.tokens) for s in stems if text[: len(s.tokens)] == s.tokens), 0)
            free -= pages.count(self._likely(each) - stem)
            if free < 0:
                return place or int(not self._rows)
        return count

    def begin(self, generations: list[Generation]) -> None:
        """Read their prompts, and whatever they have written, and choose a token for each."""
        texts = list(map(_text, generations))
        trie = Trie(texts)
        logits, slots = read(self._model, self._cache, trie, [path[-1] for path in trie.paths])
        if spoiled(self._cache, logits) and len(generations) > 1:
            for each in generations:
                self.begin([each])
            return
        self._chooser.choose(generations, logits)
        going = {
            each: (text, [slots[node] for node in path])
            for each, text, path in zip(generations, texts, trie.paths, strict=True)
            if not each.ended
        }
        if not going:
            return
        stems = self._find_stems(sorted(going.values()))
        rows, filling = [], {}
        for each, (text, own) in going.items():
            stem = next((s for s in stems if text[: len(s.tokens)] == s.tokens), None)
            lane, shared = self._vacant.pop(), len(stem.tokens) if stem else 0
            self._token[lane], self._position[lane] = each.tokens[-1], len(text)
            self._stem_length[lane], filling[lane] = shared, own[shared:]
            rows.append(_Row(each, lane, stem))
        self._reserve(rows).fill(filling, self._cache.layers)
        self._rows = sorted(self._rows + rows, key=lambda row: row.stem.number if row.stem else 0)

    def step(self) -> tuple[list[Generation], list[Generation]]:
        """Write a token of each reply. Returns those that ended, and those that must wait for
        memory and then begin again."""
        assert self._pages is not None
        pages, set_aside = self._pages, []
        pages.close_up()
        while True:
            lanes = numpy.array([row.lane for row in self._rows])
            places = self._position[lanes] - self._stem_length[lanes]
            ranks = places // pages.size
            turning = pages.table[lanes, ranks] < 0
            if turning.sum() > pages.free:
                self._reserve([])
            if turning.sum() <= pages.free:
                break
            youngest = min(self._rows, key=lambda row: len(row.generation.tokens))
            set_aside += self._remove([youngest])
        pages.extend(lanes[turning], ranks[turning])
        positions = self._position[lanes]
        attention = _StepAttention(PagedAttention(pages, lanes, places), self._rows, positions)
        logits = self._model.logits(self._token[lanes], positions, attention)
        self._token[lanes] = self._chooser.choose(self.writing, logits)
        self._position[lanes] += 1
        return self._remove([row for row in self._rows if row.generation.ended]), set_aside

    def _remove(self, rows: list[_Row]) -> list[Generation]:
        assert self._pages is not None
        for row in rows:
            self._pages.release(row.lane, spoiled=row.generation.not_finite)
            self._vacant.append(row.lane)
            self._rows.remove(row)
        return [row.generation for row in rows]

    def _longest(self, each: Generation) -> int:
        return len(each.prompt.context) + each.prompt.steps(self._chooser.writing.limit)

    def _likely(self, each: Generation) -> int:
        return min(self._longest(each), len(each.prompt.context) + len(each.tokens) + HEADROOM)

    def _reserve(self, new: list[_Row]) -> Pages:
        """Take at once what all lanes are likely to need, so that pages seldom have to move."""
        rows, lanes = self._rows + new, len(self._token)
        lengths = [self._likely(row.generation) - self._stem_length[row.lane] for row in rows]
        size = next((size for size, most in PAGE_SIZES if max(lengths) < most), LARGEST_PAGE)
        pages = self._pages = self._pages or Pages(size, lanes)
        likely, capacity = [pages.count(int(each)) for each in lengths], pages.capacity
        if capacity < sum(likely):
            spare = int(FOR_REPLIES * spare_memory(self._model.model))
            affordable = spare // (self._cache.token_bytes * pages.size)
            wanted = min(lanes * (max(likely) * 5 // 4), affordable)
            now = (self._position[row.lane] - self._stem_length[row.lane] for row in new)
            needed = max(*likely, capacity - pages.free + sum(pages.count(int(n)) for n in now))
            capacity = max(
                needed, wanted if wanted >= min(sum(likely), 1.5 * capacity) else capacity
            )
        self._is_tight = capacity < sum(likely)
        longest = max(self._longest(row.generation) for row in rows)
        pages.reserve(capacity, pages.count(longest), self._cache.layers)
        return pages

    def _stems(self) -> list[_Stem]:
        found = {row.stem: None for row in self._rows if row.stem}
        return sorted(found, key=lambda stem: -len(stem.tokens))

    def _find_stems(self, texts: list[tuple[Tokens, list[int]]]) -> list[_Stem]:
        """Those in use, and new ones for these sorted texts with their slots. Longest first."""
        stems = self._stems()
        for run in _sharing(texts):
            text, slots = run[0]
            # Rounded down, so that later prompts are likely to have the same.
            length = shared_length([text, run[-1][0]]) // 16 * 16
            known = (len(s.tokens) for s in stems if text[: len(s.tokens)] == s.tokens)
            if (len(run) - 1) * (length - max(known, default=0)) >= WORTH_A_STEM:
                layers = {
                    layer: (_by_head(keys, slots[:length]), _by_head(values, slots[:length]))
                    for layer, (keys, values) in self._cache.layers.items()
                }
                self._stems_made += 1
                stems.append(_Stem(text[:length], layers, self._stems_made))
        return sorted(stems, key=lambda stem: -len(stem.tokens))


def _text(generation: Generation) -> Tokens:
    return generation.prompt.context + generation.tokens


def _sharing(texts: list[tuple[Tokens, list[int]]]) -> Iterator[list[tuple[Tokens, list[int]]]]:
    run = texts[:1]
    for before, each in pairwise(texts):
        if shared_length([before[0], each[0]]) < SHORTEST_STEM:
            yield run
            run = []
        run.append(each)
    yield run


def _by_head(tokens: Any, slots: list[int]) -> Any:
    """[1, tokens, heads, size], with each head's tokens together in memory."""
    found = tokens.index_select(0, torch.tensor(slots, device=tokens.device))
    return found.transpose(0, 1).contiguous().transpose(0, 1)[None]


class _StepAttention:
    def __init__(self, paged: PagedAttention, rows: list[_Row], positions: Any) -> None:
        self._paged, self._positions, first = paged, positions, 0
        self._stems: list[tuple[_Stem, int, int]] = []
        self._masks: dict[tuple[Any, ...], Any] = {}
        for stem, own in groupby(row.stem for row in rows):
            end = first + len(list(own))
            if stem:
                self._stems.append((stem, first, end))
            first = end

    def __call__(self, layer: int, query: Any, key: Any, value: Any, rule: Rule) -> Attended:
        whole = self._paged(layer, query, key, value, rule)
        for stem, first, end in self._stems:
            keys, values = stem.layers[layer]
            mask, length = None, len(stem.tokens)
            if rule.window:
                lowest = self._positions[first:end, None] - rule.window + 1
                if (start := max(0, int(lowest.min()))) >= length:
                    continue
                keys, values = keys[:, start:], values[:, start:]
                if (kind := (stem, rule.window, query.device)) not in self._masks:
                    seen = torch.as_tensor(
                        numpy.arange(start, length) >= lowest, device=query.device
                    )
                    self._masks[kind] = mask_of(seen, query.dtype)[None]
                mask = self._masks[kind]
            whole.join(first, end, attend(query[None, first:end], keys, values, mask, rule))
        return whole
