"""Choosing the next token, in a way that does not depend on what else is in the batch."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from probedeck.engine.backends.local.inference import sampling
from probedeck.engine.backends.local.model.precision import computing_dtype
from probedeck.engine.backends.local.tokens.encoding import Encoded, Thinking
from probedeck.engine.core.options import FP32_MARGIN
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.settling import is_settled

RECENT = 64
"""Tokens that are read back to see whether the answer is settled."""


def tie_margin(dtype: Any) -> float:
    """The gap between two log-probabilities that rounding in this dtype can close."""
    return {torch.float16: 0.03, torch.bfloat16: 0.25}.get(dtype, FP32_MARGIN)


@dataclass(frozen=True)
class Writing:
    """How replies are written."""

    limit: int
    temperature: float = 0.0
    until_settled: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "Writing":
        return cls(settings.max_new_tokens or 0, settings.temperature, settings.until == "settled")


@dataclass(slots=True, eq=False)
class Generation:
    prompt: Encoded
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False
    """By an end token, which is not among the tokens."""
    near_tie: bool = False
    not_finite: bool = False
    cut: bool = False
    """By a token limit."""
    settled: bool = False
    answer_from: int | None = None
    """The first token after any thinking, once it has come."""
    may_answer_until: int = 0
    """Until it has so many tokens, any one of them may begin the answer."""

    def __post_init__(self) -> None:
        thinking = self.prompt.thinking
        self.answer_from = None if thinking else 0
        self.may_answer_until = 8 if thinking and not thinking.opened else 0

    @property
    def ended(self) -> bool:
        return self.stopped or self.not_finite or self.cut or self.settled


on_token: ContextVar[Callable[[Generation], None] | None] = ContextVar("on_token", default=None)
"""Called after each token, while somebody watches an answer being written."""


class Chooser:
    def __init__(self, model: Any, tokenizer: Any, writing: Writing) -> None:
        self.writing, self._tokenizer, self._on_token = writing, tokenizer, on_token.get()
        # A low temperature magnifies rounding along with the logits.
        self._margin = tie_margin(computing_dtype(model)) / min(1, writing.temperature or 1)
        ends = model.generation_config.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        self._text_of = cache(lambda token: tokenizer.decode([token]))

    def choose(self, generations: Sequence[Generation], logits: Any) -> list[int]:
        """Pick a token for each row of `logits`, and add it to those that have not ended."""
        chosen, best, lead = self._pick(generations, logits)
        # In one transfer, since each makes the CPU wait for the device.
        found = torch.stack([chosen, best.isfinite(), lead < self._margin]).tolist()
        for generation, token, finite, close in zip(generations, *found, strict=True):
            if generation.ended:
                continue
            generation.not_finite = not finite
            generation.near_tie |= bool(close)
            generation.stopped = token in self._ends
            if finite and not generation.stopped:
                self._add(generation, token)
        return [token * finite for token, finite in zip(found[0], found[1], strict=True)]

    def _pick(self, generations: Sequence[Generation], logits: Any) -> sampling.Picked:
        if not (temperature := self.writing.temperature):
            return sampling.greedy(logits)
        seeds = [each.prompt.request.seed for each in generations]
        steps = [len(each.tokens) for each in generations]
        return sampling.sample(logits, temperature, seeds, steps)

    def _add(self, generation: Generation, token: int) -> None:
        generation.tokens.append(token)
        written, limit, prompt = len(generation.tokens), self.writing.limit, generation.prompt
        thinking = prompt.thinking if generation.answer_from is None else None
        if thinking and not self._begins_answer(generation, thinking):
            generation.cut = written >= min(prompt.steps(limit), (thinking.budget or limit) + 1)
        else:
            start = generation.answer_from = (
                written - 1 if thinking else generation.answer_from or 0
            )
            generation.cut = written >= min(prompt.steps(limit), start + limit)
            if self.writing.until_settled and "\n" in self._text_of(token):
                recent = generation.tokens[max(start, written - RECENT) :]
                text = self._tokenizer.decode(recent, skip_special_tokens=True)
                whole = written - start <= RECENT
                generation.settled = is_settled(text, prompt.text, prompt.request.options, whole)
        if self._on_token:
            self._on_token(generation)

    def _begins_answer(self, generation: Generation, thinking: Thinking) -> bool:
        """Reading each reply back at each step would take longer than a GPU's step does."""
        text, written = self._text_of(generation.tokens[-1]), len(generation.tokens)
        if thinking.marks.close[-1] in text:
            generation.may_answer_until = max(generation.may_answer_until, written + 4)
        if written > generation.may_answer_until:
            return False
        generation.may_answer_until += not text.strip()
        return thinking.answer_has_begun(generation.tokens)
