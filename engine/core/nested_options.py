"""Options that begin alike, or of which one begins another, such as Ann and Ann Marie."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

FP32_MARGIN = 1e-3
"""The gap between two log-probabilities that rounding can close."""
SMALLEST_SHARE = 1e-9
"""Rounding can make a longer option seem to take all of a shorter one's probability."""


def shared_length(rows: Sequence[list[Any]]) -> int:
    """How many tokens all the rows start with."""
    low, high = min(rows), max(rows)
    return next((n for n, token in enumerate(low) if token != high[n]), len(low))


def any_nested(options: Sequence[str]) -> bool:
    return any(later.startswith(earlier) for earlier, later in pairwise(sorted(options)))


def nested(tokens: Mapping[str, Sequence[object]]) -> dict[str, list[str]]:
    """For each option whose tokens begin other options, the nearest of those."""
    if not any_nested(list(tokens)):
        return {}
    owners = {tuple(row): option for option, row in tokens.items()}
    longer: dict[str, list[str]] = {}
    for row, option in owners.items():
        starts = (row[:end] for end in range(len(row) - 1, 0, -1))
        if start := next(filter(owners.__contains__, starts), None):
            longer.setdefault(owners[start], []).append(option)
    return longer


def exclusive(
    scores: Mapping[str, float], tokens: Mapping[str, Sequence[object]]
) -> dict[str, float]:
    """Log-probabilities, where each option no longer counts the longer ones that it begins.

    A reply that is Ann Marie also begins with Ann, so by plain sums the longer could never win."""
    apart = dict(scores)
    for short, longer in nested(tokens).items():
        going_on = math.fsum(math.exp(min(0.0, scores[each] - scores[short])) for each in longer)
        apart[short] += math.log(max(1 - going_on, SMALLEST_SHARE))
    return apart
