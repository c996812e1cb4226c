"""The fast path of recurrent and hybrid models: the state after a run's common prefix is kept."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from probedeck.engine.backends.local.fast.packed import Unsupported
from probedeck.engine.backends.local.inference.decoding import Chooser, Generation
from probedeck.engine.backends.local.inference.plain import (
    Picker,
    PlainPath,
    TokenScores,
    pick_scores,
)
from probedeck.engine.backends.local.model.hardware import FOR_A_BATCH, spare_memory
from probedeck.engine.backends.local.tokens.encoding import Encoded, Tokens
from probedeck.engine.core.nested_options import shared_length

STEP = 16
"""A prefix's length is a multiple of this, so that the next window is likely to have the same."""
KEPT = 4
_STATES = ("keys", "conv_states", "recurrent_states")


class StatePath(PlainPath):
    """A state cannot be cut back or branched in mid-batch, so only one prefix is shared."""

    name = "prefix-state"

    def __init__(self, model: Any, kind: str, tokenizer: Any) -> None:
        super().__init__(model, kind, tokenizer)
        self._states: dict[tuple[int, ...], Any] = {}
        """Oldest first, and None until a batch needs it."""
        self._row_bytes, self._most_rows = 1, 1

    def expect(self, window: list[Encoded]) -> None:
        if len(window) < 2:
            return
        if length := shared_length([each.context[:-1] for each in window]) // STEP * STEP:
            prefix = tuple(window[0].context[:length])
            self._states[prefix] = self._states.pop(prefix, None)
            self._states = dict(list(self._states.items())[-KEPT:])

    def review_memory(self, new_run: bool = False) -> None:
        super().review_memory()
        self._most_rows = max(1, int(FOR_A_BATCH * spare_memory(self.model)) // self._row_bytes)

    def batches(self, window: list[Encoded], size: int, limit: int = 0) -> list[list[Encoded]]:
        """Each row gets a copy of the state, which can outweigh thousands of tokens."""
        parts = []
        for batch in super().batches(window, size, limit):
            step = max(1, self._most_rows // max(len(each.continuations) or 1 for each in batch))
            parts += [batch[start : start + step] for start in range(0, len(batch), step)]
        return parts

    def options_at_once(self, each: Encoded, size: int) -> int:
        return min(super().options_at_once(each, size), self._most_rows)

    def give_way(self) -> bool:
        self._states = dict.fromkeys(self._states)
        return False

    def score(self, batch: list[Encoded], pick: Picker = pick_scores) -> list[TokenScores]:
        if not (prefix := self._prefix_of(batch, 0)):
            return super().score(batch, pick)
        rest = [replace(each, context=each.context[len(prefix) :]) for each in batch]
        return self.score_after(rest, pick, partial(self._after, prefix))

    def _write(self, generations: list[Generation], chooser: Chooser) -> None:
        batch = [each.prompt for each in generations]
        prefix = self._prefix_of(batch, chooser.writing.limit)
        if not prefix or len({len(each.context) for each in batch}) > 1:
            super()._write(generations, chooser)
            return
        rows = [each.context[len(prefix) :] for each in batch]
        given = self._after(prefix, len(batch))
        while not all(each.ended for each in generations):
            logits = self._forward(rows, given).logits[:, -1]
            rows = [[token] for token in chooser.choose(generations, logits)]

    def check_that_states_are_read(self, tokens: Tokens) -> None:
        """Some models go on from a state only a token at a time, and otherwise ignore it. In half
        precision that could pass for rounding, which a NaN in the state cannot."""
        spoiled = 0
        for name in _STATES:
            given = self._after(tuple(tokens[:5]), 1)
            if tensors := list(_tensors(given[self.cache_name], name)):
                spoiled += name != "keys"
                for tensor in tensors:
                    tensor.fill_(torch.nan)
                if not self._forward([tokens[5:]], given).logits.isnan().any():
                    raise Unsupported("it cannot go on from a saved state")
        if not spoiled:
            raise Unsupported("its state is kept where it cannot be copied")

    def _prefix_of(self, batch: list[Encoded], limit: int) -> tuple[int, ...]:
        if any(each.length + each.steps(limit) > self.traits.alone_past for each in batch):
            return ()
        contexts = [each.context[:-1] for each in batch]
        shared = tuple(contexts[0][: shared_length(contexts)])
        return max((p for p in self._states if shared[: len(p)] == p), key=len, default=())

    def _after(self, prefix: tuple[int, ...], rows: int) -> dict[str, Any]:
        """Arguments with which so many rows go on from the prefix."""
        if self._states.get(prefix) is None:
            output = self._forward([list(prefix)], {"use_cache": True})
            self._states[prefix] = output[self.cache_name]
            fixed = (t for name in _STATES[1:] for t in _tensors(self._states[prefix], name))
            self._row_bytes = max(1, sum(each.nbytes for each in fixed))
        state = deepcopy(self._states[prefix])
        state.reorder_cache(torch.zeros(rows, dtype=torch.long, device=self.model.device))
        return {self.cache_name: state, "use_cache": True}

    def _forward(self, rows: list[Tokens], given: dict[str, Any]) -> Any:
        last = {"logits_to_keep": 1} if self._keeps_logits else {}
        return self.model(torch.tensor(rows, device=self.model.device), **given, **last)


def _tensors(state: Any, name: str) -> Iterator[Any]:
    for layer in getattr(state, "layers", ()):
        found = getattr(layer, name, None)
        yield from filter(torch.is_tensor, found.values() if isinstance(found, dict) else [found])
