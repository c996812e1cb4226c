"""Measuring how far rounding moves a model's log-probabilities."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from probedeck.engine.backends.local.inference.plain import GOLDEN_RATIO, PlainPath, TokenScores
from probedeck.engine.backends.local.inference.scoring import score
from probedeck.engine.backends.local.model.precision import computing_dtype
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.nested_options import FP32_MARGIN, shared_length

TIMES_LARGEST, TIMES_MEAN = 3, 16
"""A gap holds the errors of two scores, and a run meets larger ones than a sample of it does.
Were errors normal, the second would be nine standard deviations of a gap."""
ENOUGH_TOKENS, FEWEST_ITEMS = 4096, 4
"""To compute for a sample."""
MOST_OPTIONS, TEXT_TOKENS, PASSAGE_TOKENS = 8, 24, 256


def probes_of(sample: list[Encoded], kind: str) -> list[Encoded]:
    """What to score of a run's items: their options, and where those are few, their prompts."""
    probes = [_shortened(each) for each in sample if each.continuations]
    if sum(len(row) for each in probes for row in each.continuations) < 2 * TEXT_TOKENS:
        probes += [_as_text(each, kind) for each in sample if kind != "masked" and each.context]
    chosen, computed = list[Encoded](), 0
    for place in sorted(range(len(probes)), key=lambda n: n * GOLDEN_RATIO % 1):
        if computed < ENOUGH_TOKENS or len(chosen) < FEWEST_ITEMS:
            each = probes[place]
            shared = max((shared_length([e.context, each.context]) for e in chosen), default=0)
            copies = sum(len(masked.masks) for masked in each.masked)
            computed += each.length * copies or each.length - shared * (kind == "causal")
            chosen.append(each)
    return chosen


def _shortened(each: Encoded) -> Encoded:
    step = -(-len(each.continuations) // MOST_OPTIONS)
    most = PASSAGE_TOKENS if each.request.kind == "passage" else None
    return replace(
        each,
        continuations=[row[:most] for row in each.continuations[::step]],
        masked=[one._replace(masks=one.masks[:TEXT_TOKENS]) for one in each.masked[::step]],
    )


def _as_text(each: Encoded, kind: str) -> Encoded:
    cut = max(1, len(each.context) - TEXT_TOKENS)
    context = each.context[:cut] if kind == "causal" else each.context
    return replace(each, context=context, continuations=[each.context[cut:] or each.context])


def log_probabilities(path: PlainPath, probes: list[Encoded], size: int) -> Any:
    """Of every scored token, in the order of the probes."""
    found: dict[int, TokenScores] = {}
    with torch.inference_mode(), path.arithmetic():
        for batch in path.plan(probes, size, 0):
            found |= dict(zip(map(id, batch), score(path, batch, size), strict=True))
    return torch.tensor([value for each in probes for row in found[id(each)] for value in row])


def nudged_log_probabilities(path: PlainPath, probes: list[Encoded], size: int) -> Any:
    """With the last bit of the embeddings changed. Every later sum then rounds otherwise, so scores
    move by about their own error. This needs no better precision to compare with."""

    def nudge(_layer: Any, _ids: Any, states: Any) -> Any:
        signs = torch.arange(states.shape[-1], device=states.device) % 3 - 1
        last_bit = torch.finfo(computing_dtype(path.model)).eps
        return (states * (1 + last_bit * signs)).to(states.dtype)

    path.give_way()  # Keys from before must not serve here, nor these afterwards.
    with ExitStack() as undo:
        undo.callback(path.give_way)
        for layer in path.model.modules():
            if isinstance(layer, torch.nn.Embedding):
                undo.enter_context(layer.register_forward_hook(nudge))
        return log_probabilities(path, probes, size)


def margin_of(errors: Any) -> float:
    """The gap between two tokens' log-probabilities that errors like these can close. 0 if that
    is less than is allowed for in any case."""
    sizes = errors.abs().nan_to_num(0, 0)
    margin = brief(max(TIMES_LARGEST * sizes.max(), TIMES_MEAN * sizes.mean()))
    return margin if margin > FP32_MARGIN else 0.0


def brief(value: Any) -> float:
    return float(f"{value:.2g}")
