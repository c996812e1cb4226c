"""Scoring and ranking options, in parts if need be, and the response that is stored of that."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from probedeck.engine.backends.local.inference.plain import (
    Picker,
    PlainPath,
    TokenScores,
    Wanted,
    pick_scores,
)
from probedeck.engine.backends.local.model.precision import computing_dtype, not_finite
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Request
from probedeck.engine.core.nested_options import FP32_MARGIN, exclusive
from probedeck.engine.core.records import STORED_TOKENS, Response

TOP_TOKENS = 10
AT_ONCE = 256
"""Tokens, each of which is compared with a whole row of logits."""


class Ranked(float):
    """A token's log-probability, which also knows its rivals."""

    ranks: list[int]
    """The best rank that rounding allows, the one found, and the worst."""
    top: list[tuple[int, float]]
    """The likeliest tokens at its place."""


def pick_ranked(path: PlainPath, logits: Any, wanted: Wanted) -> list[TokenScores]:
    pairs = list({pair: None for item in wanted for row in item for pair in row})
    found, known = {}, len(path.tokenizer)
    for start in range(0, len(pairs), AT_ONCE):
        rows, tokens = map(list, zip(*pairs[start : start + AT_ONCE], strict=True))
        rivals = logits[rows].log_softmax(-1, dtype=torch.float32)
        own = rivals[range(len(rows)), tokens][:, None]
        best, rank, worst = ((rivals > own + d).sum(-1) for d in (path.margin, 0, -path.margin))
        ranks = torch.stack([best + 1, rank + 1, worst.maximum(rank + 1)], 1).tolist()
        values, ids = (each.tolist() for each in rivals[:, :known].topk(min(TOP_TOKENS, known)))
        for n, value in enumerate(own[:, 0].tolist()):
            one = found[rows[n], tokens[n]] = Ranked(value)
            one.ranks, one.top = ranks[n], list(zip(ids[n], values[n], strict=True))
    return [[[found[pair] for pair in row] for row in item] for item in wanted]


def score(path: PlainPath, batch: list[Encoded], size: int) -> list[TokenScores]:
    """As `path.score`, but an item whose options cannot all run at once runs in parts."""
    is_ranked = any(each.request.is_open for each in batch)
    pick: Picker = partial(pick_ranked, path) if is_ranked else pick_scores
    found = score_parts(path, [_parts(path, each, size) for each in batch], size, pick)
    return [[option for part in own for option in part] for own in found]


def score_parts(
    path: PlainPath,
    split: list[list[Encoded]],
    size: int,
    pick: Picker = pick_scores,
    stopped: Callable[[], bool] = lambda: False,
) -> list[list[TokenScores]]:
    """For each item of a batch, the scores of its parts. Nothing if it is stopped midway."""
    parts = [part for own in split for part in own]
    found: dict[int, TokenScores] = {}
    for some in [parts] if 0 < len(parts) <= len(split) else path.plan(parts, size, 0):
        if found and stopped():
            return []
        found.update(zip(map(id, some), path.score(some, pick), strict=True))
    return [[found[id(part)] for part in own] for own in split]


def _parts(path: PlainPath, each: Encoded, size: int) -> list[Encoded]:
    options = each.continuations
    if not each.context and path.kind == "causal":  # The first token is taken as given.
        return [replace(each, context=row[:1], continuations=[row[1:]]) for row in options]
    step = 1 if each.length > path.traits.alone_past else path.options_at_once(each, size)
    if step >= len(options) or each.masked:
        return [each]
    return [
        replace(each, continuations=options[n : n + step]) for n in range(0, len(options), step)
    ]


def pieces(tokenizer: Any, ids: list[int]) -> list[str]:
    """Each token's text, with the leading space that decoding it alone may drop."""
    texts = [tokenizer.decode([token], clean_up_tokenization_spaces=False) for token in ids]
    marked = (name.startswith("▁") for name in tokenizer.convert_ids_to_tokens(ids))
    return [
        f" {text}" if mark and not text.startswith(" ") else text
        for text, mark in zip(texts, marked, strict=True)
    ]


def scored(path: PlainPath, each: Encoded, scores: TokenScores) -> Response:
    request, by_text = each.request, dict(zip(each.request.texts, scores, strict=False))
    if not all(math.isfinite(value) for row in scores for value in row):
        return {"error": not_finite(computing_dtype(path.model))}
    response: Response = {"tokens": {text: len(row) for text, row in by_text.items()}}
    if request.options:
        response = _of_options(path, each, scores[: len(request.options)]) | response
    if request.is_open:
        response |= _of_continuations(request, cast(dict[str, list[Ranked]], by_text))
    if request.is_cloze:
        top = response["top"] = likeliest_tokens(path, scores)[:STORED_TOKENS]
        if top[0][1] - top[1][1] < max(path.margin, FP32_MARGIN):
            response["near_tie"] = True
    return response | {"near_tie": True} if too_close(response, "sum") else response


def _of_options(path: PlainPath, each: Encoded, scores: TokenScores) -> Response:
    options, response = each.request.options, Response()
    rows = dict(zip(options, each.continuations, strict=False))
    sums = dict(zip(options, map(math.fsum, scores), strict=True))
    margin = path.margin * math.sqrt(max(map(len, scores)))
    if each.request.kind == "pair":
        response["surprisals"] = {
            option: _surprisals(path.tokenizer, row if each.context else row[1:], own)
            for (option, row), own in zip(rows.items(), scores, strict=True)
        }
    elif not each.masked:  # The number of masks already tells an option from a longer one.
        whole, sums = sums, exclusive(sums, rows)
        # What is left of a probability keeps all of its error.
        margin *= math.exp(max(whole[option] - sums[option] for option in sums))
    if margin > FP32_MARGIN:
        response["margin"] = round(margin, 4)
    return {"scores": dict(sums), **response}


def _of_continuations(request: Request, rows: dict[str, list[Ranked]]) -> Response:
    """Several tokens have the worst of their ranks, so 1 means that greedy decoding writes them.
    A rank that rounding could move is left out, unless it is wanted or may decide the answer."""
    response: Response = {"logps": {}, "ranks": {}}
    for text, is_wanted in request.continuations.items():
        if text not in request.options:
            response["logps"][text] = math.fsum(rows[text])
        best, rank, worst = (max(token.ranks[n] for token in rows[text]) for n in range(3))
        if best == worst or is_wanted or best == 1:
            response["ranks"][text] = rank
            if best < worst:
                response["near_tie"] = True
        if is_wanted and len(rows[text]) > 1:
            response["caveats"] = ["several-tokens"]
    return response


def likeliest_tokens(path: PlainPath, scores: TokenScores) -> list[Any]:
    """At the slot of a cloze test, each with its log-probability."""
    ids, values = zip(*cast(Ranked, min(scores, key=len)[0]).top, strict=True)
    return list(zip(pieces(path.tokenizer, list(ids)), values, strict=True))


def too_close(response: Response, rule: str) -> bool:
    """Whether rounding could let any option catch up with the best, by sum, token or char, or
    could change a rank."""
    sums: Any = response.get("scores")
    if "ranks" in response and response.get("near_tie"):
        return True
    if not sums:
        return False
    by: Any = {"token": response["tokens"], "char": {option: len(option) for option in sums}}
    sizes = [max(1, by.get(rule, {}).get(option) or 1) for option in sums]
    shares = ((total / n, n) for total, n in zip(sums.values(), sizes, strict=True))
    (best, size), *others = sorted(shares, reverse=True)
    margin = response.get("margin", FP32_MARGIN)
    return any(best - other < margin / min(size, n) for other, n in others)


def _surprisals(tokenizer: Any, tokens: list[int], scores: list[float]) -> list[tuple[str, float]]:
    bits = [-score / math.log(2) for score in scores]
    return list(zip(pieces(tokenizer, tokens), bits, strict=True))
