"""The fast path of causal models: a prefix is computed once, and kept for as long as it can be."""

from collections.abc import Iterator
from operator import add, gt
from typing import Any, NamedTuple

from probedeck.engine.backends.local.fast.continuous import Decoder
from probedeck.engine.backends.local.fast.packed import PackedModel
from probedeck.engine.backends.local.fast.pool import Pool
from probedeck.engine.backends.local.fast.reading import read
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

FOR_KEYS = 0.5
"""The share of the memory that the weights leave which the pool may take."""
WORTH_SHEDDING = 1 << 28
"""In bytes. The prefix cache goes with them."""
CONVERSATION_TOKENS = 512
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
        self.packed, self.pool = PackedModel(model), Pool()
        self._usual_limit = 0
        """Of the prefix cache, while it is raised."""

    def reaches(self, batch: list[Encoded], limit: int = 0) -> bool:
        """Longer sequences take the plain path. So do those past a window that the configuration
        names, unless the layers have been seen to ask for it."""
        reach = self.traits.alone_past
        if self.traits.window not in self.packed.windows:
            reach = min(reach, self.traits.window)
        return all(each.length + each.steps(limit) <= reach for each in batch)

    def review_memory(self, new_run: bool = False) -> None:
        super().review_memory()
        spare, size = spare_memory(self.model), self.pool.token_bytes
        # A CPU's memory never runs out with an error: the system kills a process instead.
        if spare < len(self.pool) * size // 2:
            self.give_way()
        elif new_run and size:
            self.pool.limit = self.pool.limit or prefix_tokens(self.model, size)
        self.pool.most = int(FOR_KEYS * (len(self.pool) + spare / max(1, size)))

    def give_way(self) -> bool:
        """Replies that are being written go on in the old pool."""
        kept, self.pool = self.pool.limit, Pool(self.pool.token_bytes)
        return kept > 0

    def kept_between_turns(self, batch_size: int) -> int:
        """As many tokens as a full batch of replies takes in any case."""
        pool, on_cpu = self.pool, self.model.device.type == "cpu"
        wanted = batch_size * CONVERSATION_TOKENS if on_cpu else pool.most
        return int(max(pool.limit, min(wanted, pool.most)))

    def keep_conversations(self, batch_size: int) -> None:
        """Enlarge the prefix cache until it is shed, after their last turn."""
        if self.pool.limit:
            self._usual_limit = self._usual_limit or self.pool.limit
            self.pool.limit = self.kept_between_turns(batch_size)

    def shed(self) -> bool:
        limit = min(self._usual_limit or self.pool.limit, self.pool.limit)
        self.pool.limit, self._usual_limit = limit, 0
        if (self.pool.capacity - limit) * self.pool.token_bytes <= WORTH_SHEDDING:
            return False
        self.give_way()
        self.pool.limit = limit
        return True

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
            slots = self.pool.follow(branch, slots[:shared])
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
        texts = [(e.context + row[:-1], len(row)) for e in batch for row in e.continuations]
        logits, rows, slots = read(self.packed, self.pool, texts)
        if not slots and len(batch) > 1:
            return [self.score([each], pick)[0] for each in batch]
        own = iter(rows)
        wanted = [[[*zip(next(own), row, strict=True)] for row in e.continuations] for e in batch]
        return pick(logits, wanted)

    def decoder(self, writing: Writing) -> Decoder:
        return Decoder(self.packed, self.pool, Chooser(self.model, self.tokenizer, writing))

    def _write(self, generations: list[Generation], chooser: Chooser) -> None:
        """One batch to its end. A run has a `Writer` keep the decoder full instead."""
        if not self.reaches([each.prompt for each in generations], chooser.writing.limit):
            super()._write(generations, chooser)
            return
        decoder, waiting = Decoder(self.packed, self.pool, chooser), generations
        while waiting or decoder.writing:
            if count := decoder.room_for(waiting):
                decoder.begin(waiting[:count])
            waiting = waiting[count:] + (decoder.step()[1] if decoder.writing else [])


def _first_branch(each: Encoded) -> list[int]:
    """Passages and minimal pairs have no context to share, but often begin alike."""
    return each.context + each.continuations[0][:-1] if each.continuations else each.context
