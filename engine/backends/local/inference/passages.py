"""The surprisal of each token of a text of any length, which is read in overlapping windows."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from probedeck.engine.backends.local.inference.plain import (
    PlainPath,
    TokenScores,
    Wanted,
    pick_scores,
)
from probedeck.engine.backends.local.inference.scoring import score_parts
from probedeck.engine.backends.local.model.precision import not_finite
from probedeck.engine.backends.local.tokens.encoding import Encoded, Encoder
from probedeck.engine.core.backend import Responses
from probedeck.engine.core.records import Response
from probedeck.errors import InputError

LONGEST_DEFAULT_WINDOW = 2048
"""Every position needs a row of logits, which for a long context would outweigh the model."""
LINE_BREAK = re.compile("[\n\r\t]")
Values = list[float | None]
_SPACES = ("Ġ", "▁", " ")
"""How vocabularies spell the space that starts a token."""
_BREAKS = ("Ċ", "č", "ĉ", "<0x0A>", "<0x0D>", "<0x09>", "\n", "\r", "\t")
"""And a line break or a tab."""


class PassageScorer:
    def __init__(self, encoder: Encoder) -> None:
        settings, most = encoder.settings, encoder.checkpoint.context_length
        self.encoder, self.corrected = encoder, settings.boundary == "corrected"
        self.window = settings.window or min(most, LONGEST_DEFAULT_WINDOW)
        self.stride = settings.stride or self.window // 2
        if encoder.kind == "masked" and (settings.window or settings.stride or self.corrected):
            raise InputError(
                f"{settings.model} is a masked model, which sees a whole text at once. Leave out "
                "--window, --stride and --boundary."
            )
        if self.window > most:
            raise InputError(f"{settings.model} sees at most {most:,} tokens. Lower --window.")
        if not 0 < self.stride < self.window:
            raise InputError(
                f"Windows of {self.window:,} tokens must overlap. Give a --stride below --window."
            )
        if self.corrected and not self._starting(_SPACES):
            raise InputError(
                f"{settings.model} has no tokens that start with a space, so its word boundaries "
                "need no correction. Leave out --boundary."
            )

    @property
    def facts(self) -> dict[str, int | str]:
        """For the signature."""
        if self.encoder.kind == "masked":
            return {}
        boundary = "corrected" if self.corrected else "raw"
        return {"window": self.window, "stride": self.stride, "boundary": boundary}

    @cached_property
    def _word_starts(self) -> set[int]:
        # Where spaces are not spelt as bytes, those letters stand for themselves.
        decode = self.encoder.tokenizer.decode
        breaks = {token for token in self._starting(_BREAKS) if decode([token])[:1].isspace()}
        return self._starting(_SPACES) | breaks

    def _starting(self, spellings: tuple[str, ...]) -> set[int]:
        vocabulary = self.encoder.tokenizer.get_vocab()
        return {token for name, token in vocabulary.items() if name.startswith(spellings)}

    @cached_property
    def _boundaries(self) -> list[Any]:
        """In running text, as Pimentel and Meister have them, and in a text of several lines."""
        usual = {*self._starting(_SPACES), self.encoder.tokenizer.eos_token_id} - {None}
        return [torch.tensor(sorted(each)) for each in (usual, usual | self._word_starts)]

    def answer(
        self, path: PlainPath, batch: list[Encoded], size: int, stopped: Callable[[], bool]
    ) -> Responses:
        """Nothing if the run is stopped among a long text's windows."""
        if path.kind == "masked":
            scored = zip(batch, path.score(batch), strict=True)
            return {each.request.key: _response(path, each, own[0]) for each, own in scored}
        windows = [list(self._windows(each)) for each in batch]
        pick = self._with_boundaries if self.corrected else pick_scores
        answered = {}
        for each, own in zip(batch, score_parts(path, windows, size, pick, stopped), strict=False):
            unpredicted: Values = [] if each.context else [None]
            scores, *edges = (
                unpredicted + [value for part in own for value in part[row]]
                for row in range(3 if self.corrected else 1)
            )
            if self.corrected:
                scores = self._correct(each, scores, *edges)
            answered[each.request.key] = _response(path, each, scores)
        return answered

    def _windows(self, each: Encoded) -> Iterator[Encoded]:
        """Each begins with the start token, if the text does, and scores only what is new."""
        # Any token will do at the end, where only the chance of a boundary is wanted.
        start, tokens = each.context, each.continuations[0] + ([0] if self.corrected else [])
        begin, done = 0, 0 if start else 1
        while done < len(tokens):
            end = begin + self.window - len(start)
            yield replace(
                each, context=start + tokens[begin:done], continuations=[tokens[done:end]]
            )
            begin, done = begin + self.stride, end

    def _with_boundaries(self, logits: Any, wanted: Wanted) -> list[TokenScores]:
        """Each token's log-probability, and then that of each kind of boundary in its place."""
        whole = logits.float()
        total = whole.logsumexp(-1)
        edges = [(whole[:, each].logsumexp(-1) - total).tolist() for each in self._boundaries]
        return [
            [scores, *([values[row] for row, _ in places] for values in edges)]
            for (scores,), (places,) in zip(pick_scores(logits, wanted), wanted, strict=True)
        ]

    def _correct(self, each: Encoded, scores: Values, usual: Values, in_lines: Values) -> Values:
        """A space says that the word before it has ended, so its probability belongs to that
        word (Pimentel and Meister, 2024; Oh and Schuler, 2024). So does a line break.

        Its chance counts once the text has had one, so that no word depends on later text."""
        (tokens,), first_break = each.continuations, LINE_BREAK.search(each.text)
        ends = [end for _, end in each.offsets]
        later = bisect_right(ends, first_break.start()) + 1 if first_break else len(usual)

        def shift(place: int, by: float) -> None:
            if place >= 0 and (score := scores[place]) is not None:
                scores[place] = score + by

        for place, edge in enumerate(usual[:later] + in_lines[later:]):
            if edge is None:
                continue
            if place == len(tokens) or tokens[place] in self._word_starts:
                shift(place - 1, edge)
                shift(place, -edge)
            elif place == 0:  # A text's first word is known to have no space before it.
                shift(place, -math.log(max(-math.expm1(edge), 1e-30)))
        return scores[:-1]


def _response(path: PlainPath, each: Encoded, scores: list[float] | Values) -> Response:
    if not all(score is None or math.isfinite(score) for score in scores):
        return {"error": not_finite(path.model.dtype)}
    # Cut from the text and not decoded, so that the pieces spell it whatever the tokenizer does.
    ends = [end for _, end in each.offsets]
    pieces = [each.text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    bits = [None if score is None else -score / math.log(2) for score in scores]
    return {"surprisals": {"text": list(zip(pieces, bits, strict=True))}, "offsets": each.offsets}
