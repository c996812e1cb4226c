"""Reading a batch of texts: what they share is computed once, and what is kept not at all."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch

from probedeck.engine.backends.local.fast.packed import PackedModel
from probedeck.engine.backends.local.fast.parts import Pass
from probedeck.engine.backends.local.fast.pool import Pool
from probedeck.engine.backends.local.tokens.encoding import Tokens
from probedeck.engine.core.nested_options import shared_length


def read(
    model: PackedModel, pool: Pool, texts: Sequence[tuple[Tokens, int]]
) -> tuple[Any, list[list[int]], dict[int, list[int]]]:
    """For texts, each with the number of its last tokens after which logits are wanted: the logits,
    each text's rows of them, and its slots, by its number.

    No mask hides a NaN, so one text's overflow reaches its batch-mates. Then nothing is kept, there
    are no slots, and each text must be read alone."""
    paths: dict[int, tuple[Any, int, int]] = {}
    """A path has kept tokens' slots, and then the complements of queries' numbers."""
    rows: list[list[int]] = [[] for _ in texts]
    wanted: dict[int, int] = {}
    tokens, needed, previous, kept = Tokens(), list[int](), Tokens(), list[int]()
    path, first_query = numpy.zeros(0, int), 0
    for number, (text, count) in sorted(enumerate(texts), key=lambda each: each[1]):
        shared, previous = shared_length([previous, text]), text
        kept = pool.follow(text, kept[:shared])
        needed += kept[shared:]
        # Logits are too large to keep, so the tokens before them are computed again.
        start = min(len(kept), len(text) - count)
        if start <= shared and first_query <= len(text) - count:
            start, first_query = shared, min(first_query, shared)
        else:
            path, first_query = numpy.array(kept[:start], int), start
        path = numpy.append(path[:start], ~(len(tokens) + numpy.arange(len(text) - start)))
        tokens += text[start:]
        paths[number] = path, start, shared
        rows[number] = [wanted.setdefault(~query, len(wanted)) for query in path[-count:].tolist()]
    fresh = pool.take(len(tokens), needed)
    for path, _, _ in paths.values():
        path[path < 0] = fresh[~path[path < 0]]
    new, starts = zip(
        *((p, start) for p, start, _ in paths.values() if start < len(p)), strict=True
    )
    attention = Pass(pool, new, starts, model.device)
    logits = model.logits(torch.tensor(tokens, device=model.device), attention, list(wanted))
    slots = {}
    if not logits[:, 0].isnan().any():
        for number, (path, _, shared) in paths.items():
            kept = slots[number] = pool.follow(texts[number][0], kept[:shared], path.tolist())
    return logits, rows, slots
