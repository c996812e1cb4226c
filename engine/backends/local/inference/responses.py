"""From a local model's tokens and log-probabilities to the response that is stored."""

import math
from typing import Any

from probedeck.engine.backends.local.inference.decoding import Generation, tie_margin
from probedeck.engine.backends.local.inference.plain import TokenScores
from probedeck.engine.backends.local.model.precision import not_finite
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Doc
from probedeck.engine.core.options import FP32_MARGIN, exclusive


def pieces(tokenizer: Any, ids: list[int]) -> list[str]:
    """Each token's text, with the leading space that decoding it alone may drop."""
    texts = [tokenizer.decode([token], clean_up_tokenization_spaces=False) for token in ids]
    marked = (name.startswith("▁") for name in tokenizer.convert_ids_to_tokens(ids))
    return [
        f" {text}" if mark and not text.startswith(" ") else text
        for text, mark in zip(texts, marked, strict=True)
    ]


def said(tokenizer: Any, generation: Generation) -> Doc:
    """The output so far, and any thinking apart from it."""
    tokens, thinking = generation.tokens, generation.prompt.thinking
    thought, answer = thinking.split(tokens) if thinking else (None, None)
    if thought is not None:
        return {"output": answer or "", "thinking": thought}
    text = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return {"output": text}


def written(tokenizer: Any, dtype: Any, each: Encoded, generation: Generation) -> Doc:
    if generation.not_finite:
        return {"error": not_finite(dtype)}
    response = said(tokenizer, generation) | {"finish": "stop" if generation.stopped else "length"}
    if generation.settled:
        response["finish"] = "settled"
    elif len(generation.tokens) >= each.room:
        response["context_full"] = True
    if "thinking" in response and not response["output"] and not generation.stopped:
        response["finish"] = "reasoning"
    return response | {"near_tie": True} if generation.near_tie else response


def scored(tokenizer: Any, dtype: Any, each: Encoded, scores: TokenScores) -> Doc:
    options, rows = each.request.options, each.continuations
    sums = dict(zip(options, map(math.fsum, scores), strict=True))
    if not all(map(math.isfinite, sums.values())):
        return {"error": not_finite(dtype)}
    response: Doc = {"scores": sums, "tokens": dict(zip(options, map(len, scores), strict=True))}
    if each.request.kind == "pair":
        response["surprisals"] = {
            option: _surprisals(tokenizer, row if each.context else row[1:], own)
            for option, row, own in zip(options, rows, scores, strict=True)
        }
    else:
        response["scores"] = exclusive(sums, dict(zip(options, rows, strict=True)))
    if tie_margin(dtype) > FP32_MARGIN:
        response["margin"] = tie_margin(dtype)
    best, second = [*sorted(response["scores"].values(), reverse=True), -math.inf][:2]
    return response | {"near_tie": True} if best - second < tie_margin(dtype) else response


def _surprisals(tokenizer: Any, tokens: list[int], scores: list[float]) -> list[tuple[str, float]]:
    bits = [-score / math.log(2) for score in scores]
    return list(zip(pieces(tokenizer, tokens), bits, strict=True))
