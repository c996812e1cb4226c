"""Writing many replies at once, where one that ends makes room for the next."""

import numpy
import torch

from probedeck.engine.backends.local.fast.packed import PackedModel
from probedeck.engine.backends.local.fast.parts import Pass
from probedeck.engine.backends.local.fast.pool import Lease, Pool
from probedeck.engine.backends.local.fast.reading import read
from probedeck.engine.backends.local.inference.decoding import Chooser, Generation
from probedeck.engine.backends.local.tokens.encoding import Tokens
from probedeck.engine.core.nested_options import shared_length

HEADROOM = 256
"""Room is left for so many more tokens of a reply, since most end long before their limit."""
STRETCH, IDLE = 16, 1 / 32
"""One plan serves for so many steps, or until this share of its replies have ended. Each step
reads the same tensors and goes to the host once, so that a CUDA graph could capture it."""


class Decoder:
    """Within a stretch, each step reads the same tensors and goes to the host once."""

    def __init__(self, model: PackedModel, pool: Pool, chooser: Chooser) -> None:
        self._model, self.pool, self._chooser = model, pool, chooser
        self._leases: dict[Generation, Lease] = {}
        """The slots of each reply's text, and a few for its next tokens."""
        self._steps_left = 0

    @property
    def writing(self) -> list[Generation]:
        return [each for each in self._leases if not each.ended]

    def room_for(self, waiting: list[Generation]) -> int:
        """How many of the first of these can begin now. One always can, if it is alone."""
        if self._steps_left:
            return 0
        leased, previous, kept = self.pool.leased(), Tokens(), list[int]()
        free = self.pool.most - leased.sum() - sum(map(self._likely_more, self._leases))
        for place, each in enumerate(waiting):
            shared, previous = shared_length([previous, text := _text(each)]), text
            kept = self.pool.follow(text, kept[:shared])
            free -= len(text) - shared - leased[kept[shared:]].sum() + self._likely_more(each)
            if free < 0:
                return place or int(not self._leases)
        return len(waiting)

    def begin(self, generations: list[Generation]) -> None:
        """Read their prompts, and whatever they have written, and choose a token for each."""
        logits, rows, slots = read(self._model, self.pool, [(_text(e), 1) for e in generations])
        if not slots and len(generations) > 1:
            for each in generations:
                self.begin([each])
            return
        self._chooser.choose(generations, logits[[row for (row,) in rows]])
        for number, each in enumerate(generations):
            if not each.ended:
                self._leases[each] = self.pool.lease(slots[number])

    def step(self) -> tuple[list[Generation], list[Generation]]:
        """Write a token of each reply. Returns those that ended, and those that must wait for
        memory and then begin again."""
        set_aside = [] if self._steps_left else self._plan()
        going, logits = self.writing, self._model.logits(self._tokens, self._pass)
        picked = self._chooser.pick(logits, self._draws)
        self._tokens.copy_(picked[0])
        self._draws[1] += 1
        self._pass.advance()
        self._chooser.accept(list(self._leases), picked)
        self._steps_left -= 1
        over = [each for each in self._leases if each.ended]
        if not self._steps_left or len(over) >= IDLE * len(self._leases):
            self._steps_left = 0
            for each in over:
                self._release(each)
        return [each for each in going if each.ended], set_aside

    def _plan(self) -> list[Generation]:
        pool, set_aside = self.pool, []
        while True:
            short = [v for k, v in self._leases.items() if len(v.slots) < _position(k) + STRETCH]
            if len(self._leases) == 1 or pool.leased().sum() + STRETCH * len(short) <= pool.most:
                break
            set_aside.append(min(self._leases, key=lambda each: len(each.tokens)))
            self._release(set_aside[-1])
        pool.wipe(fresh := pool.take(STRETCH * len(short)))
        for lease, more in zip(short, fresh.reshape(-1, STRETCH), strict=True):
            lease.slots = numpy.append(lease.slots, more)
        # In this order, replies that share slots are neighbours.
        self._leases = dict(sorted(self._leases.items(), key=lambda each: each[1].slots.tobytes()))
        # A reply that has ended is still run, so none may come to the end of the model's context.
        steps = min(STRETCH, *(each.prompt.room - len(each.tokens) for each in self._leases))
        starts, device = [*map(_position, self._leases)], self._model.device
        texts = [v.slots[: _position(k) + steps] for k, v in self._leases.items()]
        self._pass = Pass(pool, texts, starts, device, steps)
        self._tokens = torch.tensor([each.tokens[-1] for each in self._leases], device=device)
        self._draws, self._steps_left = self._chooser.draws(list(self._leases), device), steps
        return set_aside

    def _release(self, each: Generation) -> None:
        """What it wrote is kept, so that a text which goes on from it need not read it again."""
        slots = self._leases.pop(each).slots.tolist()
        if not each.not_finite:
            self.pool.follow(_text(each)[: _position(each) + each.stopped], [], slots)

    def _likely_more(self, each: Generation) -> int:
        return min(each.prompt.steps(self._chooser.writing.limit) - len(each.tokens), HEADROOM)


def _text(generation: Generation) -> Tokens:
    return generation.prompt.context + generation.tokens


def _position(generation: Generation) -> int:
    """Of its last token, which is read next."""
    return len(generation.prompt.context) + len(generation.tokens) - 1
