"""The fast path of causal models: a prefix is computed once, and kept for as long as it can be."""

from collections.abc import Iterator
from operator import add, gt
from typing import Any, NamedTuple

from probedeck.engine.backends.local.fast.continuous import Decoder
from probedeck.engine.backends.local.fast.packed import PackedModel
from probedeck.engine.backends.local.fast.prefixes import PrefixCache, Trie
from probedeck.engine.backends.local.fast.treeattention import read, spoiled
from probedeck.engine.backends.local.inference.decoding import Chooser, Generation, Writing
from probedeck.engine.backends.local.inference.plain import (
    FEW_OPTIONS,
    Picker,
    PlainPath,
    TokenScores,
    pick_scores,
)
from probedeck.engine.backends.local.model.hardware import prefix_tokens, spare_memory
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.nested_options import shared_length

KEPT_PER_NEW = 4
"""Kept tokens cost little, but may have given way by the time that their batch runs."""


class _Cost(NamedTuple):
    """What an item adds to a batch that holds the one before it."""

    items: int
    computed: int
    scored: int
    held: int


class TriePath(PlainPath):
    name = "trie"
    largest_window = 16384

    def __init__(self, model: Any, kind: str, tokenizer: Any) -> None:
        super().__init__(model, kind, tokenizer)
        self.packed, self.cache = PackedModel(model), PrefixCache()

    def reaches(self, batch: list[Encoded], limit: int = 0) -> bool:
        """Longer sequences take the plain path. So do those past a window that the configuration
        names, unless the layers have been seen to ask for it."""
        reach = self.traits.alone_past
        if self.traits.window not in self.packed.windows:
            reach = min(reach, self.traits.window)
        return all(each.length + each.steps(limit) <= reach for each in batch)

    def review_memory(self, new_run: bool = False) -> None:
        super().review_memory()
        cache = self.cache
        # A CPU's memory never runs out with an error: the system kills a process instead.
        if spare_memory(self.model) < len(cache) * cache.token_bytes // 2:
            self.give_way()
        elif new_run and cache.token_bytes:
            cache.limit = cache.limit or prefix_tokens(self.model, cache.token_bytes)

    def give_way(self) -> bool:
        kept, self.cache.limit = self.cache.limit, 0
        self.cache.clear()
        return kept > 0

    def batches(self, window: list[Encoded], size: int, limit: int = 0) -> list[list[Encoded]]:
        """Neighbours in the order of their tokens, who share the most. A prefix counts once."""
        near = sorted((e for e in window if self.reaches([e], limit)), key=_first_branch)
        room = self.room(size)
        most = _Cost(size, room.tokens, room.scored, KEPT_PER_NEW * room.tokens)
        batches: list[list[Encoded]] = []
        total = most
        for each, cost in zip(near, self._costs(near), strict=True):
            total = _Cost(*map(add, total, cost))
            if any(map(gt, total, most)):
                batches.append([])
                total = cost
            batches[-1].append(each)
        far = [each for each in window if not self.reaches([each], limit)]
        return batches + super().batches(far, size, limit)

    def _costs(self, ordered: list[Encoded]) -> Iterator[_Cost]:
        previous, slots = list[int](), list[int]()
        for each in ordered:
            branch = _first_branch(each)
            shared, previous = shared_length([previous, branch]), branch
            slots = self.cache.follow(branch, slots[:shared])
            logits = 1 + sum(len(option) - 1 for option in each.continuations)
            own = len(each.context) + logits - 1 - shared
            scored = min(logits, own + 1)
            yield _Cost(1, max(scored, own - max(0, len(slots) - shared)), scored, own)

    def options_at_once(self, each: Encoded, size: int) -> int:
        if not self.reaches([each]):
            return super().options_at_once(each, size)
        return max(FEW_OPTIONS, min(self.room(size)) // (each.length - len(each.context)))

    def score(self, batch: list[Encoded], pick: Picker = pick_scores) -> list[TokenScores]:
        if not self.reaches(batch):
            return super().score(batch, pick)
        trie = Trie([e.context + option[:-1] for e in batch for option in e.continuations])
        paths, wanted = iter(trie.paths), []
        rows: dict[int, int] = {}
        for each in batch:
            options = []
            for tokens in each.continuations:
                at = [rows.setdefault(node, len(rows)) for node in next(paths)[-len(tokens) :]]
                options.append(list(zip(at, tokens, strict=True)))
            wanted.append(options)
        logits, _ = read(self.packed, self.cache, trie, list(rows))
        if spoiled(self.cache, logits) and len(batch) > 1:
            return [self.score([each], pick)[0] for each in batch]
        return pick(logits, wanted)

    def decoder(self, writing: Writing, lanes: int) -> Decoder:
        return Decoder(self.packed, self.cache, Chooser(self.model, self.tokenizer, writing), lanes)

    def _write(self, generations: list[Generation], chooser: Chooser) -> None:
        """One batch to its end. A run has a `Writer` keep the decoder full instead."""
        if not self.reaches([each.prompt for each in generations], chooser.writing.limit):
            super()._write(generations, chooser)
            return
        decoder, waiting = Decoder(self.packed, self.cache, chooser, len(generations)), generations
        while waiting or decoder.writing:
            if count := decoder.room_for(waiting):
                decoder.begin(waiting[:count])
            waiting = waiting[count:] + (decoder.step()[1] if decoder.writing else [])


def _first_branch(each: Encoded) -> list[int]:
    """Passages and minimal pairs have no context to share, but often begin alike."""
    return each.context + each.continuations[0][:-1] if each.continuations else each.context
