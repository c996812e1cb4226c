"""Means of observations, with 95% intervals that count each item once."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from probedeck.engine.analysis.stats import wilson


class Mean(NamedTuple):
    n: int
    clusters: int
    mean: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p: float | None = None
    """Of a two-sided t test against 0."""


def mean_by_item(values: Sequence[float], items: Sequence[Hashable], binary: bool = False) -> Mean:
    """The error is clustered by item. With one value for each item, this is Student's interval,
    or Wilson's for values that are true or false."""
    from scipy.special import stdtr, stdtrit

    if not values:
        return Mean(0, 0)
    n, mean = len(values), math.fsum(value / len(values) for value in values)
    residuals: dict[Hashable, float] = defaultdict(float)
    for item, value in zip(items, values, strict=True):
        residuals[item] += (value - mean) / n
    size = len(residuals)
    if binary and size == n:
        return Mean(n, size, sum(values) / n, *wilson(sum(values), n))
    if size < 2:
        return Mean(n, size, mean)
    error = math.hypot(*residuals.values()) * math.sqrt(size / (size - 1))
    t = float(stdtrit(size - 1, 0.975))
    if binary:
        mean = sum(values) / n
        worth = min(n, mean * (1 - mean) / max(error**2, 1e-300)) if 0 < mean < 1 else size
        return Mean(n, size, mean, *wilson(mean * worth, worth, t))
    varies = error > 1e-14 * max(map(abs, values))  # Or else the error is only that of rounding.
    p = 2 * float(stdtr(size - 1, -abs(mean) / error)) if varies else None
    return Mean(n, size, mean, mean - t * error, mean + t * error, p)
