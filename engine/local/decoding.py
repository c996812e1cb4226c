"""Choosing the next token, in a way that does not depend on what else is in the batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from probedeck.engine.local.encoding import Encoded


def tie_margin(dtype: Any) -> float:
    """The gap between two log-probabilities that rounding in this dtype can close."""
    return {torch.float16: 0.03, torch.bfloat16: 0.25}.get(dtype, 1e-3)


@dataclass(slots=True)
class Generation:
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False
    """By an end token, which is not among the tokens."""
    near_tie: bool = False
    not_finite: bool = False

    @property
    def ended(self) -> bool:
        return self.stopped or self.not_finite


class Chooser:
    def __init__(self, model: Any, batch: Sequence[Encoded], temperature: float) -> None:
        self.generations = [Generation() for _ in batch]
        self._temperature = temperature
        self._margin = tie_margin(model.dtype)
        ends = model.generation_config.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        seeds = [each.request.seed for each in batch] if temperature else []
        self._random = [torch.Generator().manual_seed(seed) for seed in seeds]

    def choose(self, rows: Sequence[int], logits: Any) -> list[int]:
        """Pick a token for each of `rows`, and add it to those that have not ended.

        `logits` is spoiled, since copying it would cost a fiftieth of a small model's time."""
        logits = logits.float()
        if self._temperature:
            # The largest of the logits plus Gumbel noise is a sample from their softmax.
            size = logits.shape[-1]
            noise = [torch.empty(size).exponential_(generator=self._random[row]) for row in rows]
            logits = logits / self._temperature - torch.stack(noise).log().to(logits.device)
        best, chosen = logits.max(-1)
        second = logits.scatter_(1, chosen[:, None], -torch.inf).amax(-1)
        tokens: list[int] = chosen.tolist()
        finite, close = best.isfinite().tolist(), (best - second < self._margin).tolist()
        for position, row in enumerate(rows):
            generation = self.generations[row]
            if generation.ended:
                continue
            generation.not_finite = not finite[position]
            generation.near_tie |= close[position]
            generation.stopped = tokens[position] in self._ends
            if not generation.ended:
                generation.tokens.append(tokens[position])
        return tokens
