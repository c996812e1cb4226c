"""95% intervals and tests. The closed-form ones are written out, because a live console cannot
wait the seconds that importing statsmodels takes; tests hold them against it."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from probedeck.engine.analysis.render.table import Figures

Z = 1.959963984540054


def wilson(successes: float, trials: float, z: float = Z) -> tuple[float, float]:
    spread = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    centre, scale = successes + z * z / 2, trials + z * z
    low, high = (centre - spread) / scale, (centre + spread) / scale
    return 0.0 if successes == 0 else low, 1.0 if successes == trials else high


def paired_difference(
    both: float, only_first: float, only_second: float, neither: float
) -> tuple[float, float]:
    """For first − second on the same items: method 10 of Newcombe (1998)."""
    pairs = both + only_first + only_second + neither
    right = both + only_first, both + only_second
    first, second = right[0] / pairs, right[1] / pairs
    (low1, high1), (low2, high2) = wilson(right[0], pairs), wilson(right[1], pairs)
    margins = right[0] * right[1] * (pairs - right[0]) * (pairs - right[1])
    association = both * neither - only_first * only_second
    if association > 0:
        association = max(association - pairs / 2, 0)
    phi = association / math.sqrt(margins) if margins else 0.0

    def reach(a: float, b: float) -> float:
        return math.sqrt(max(0.0, a * a - 2 * phi * a * b + b * b))

    below, above = reach(first - low1, high2 - second), reach(high1 - first, second - low2)
    return first - second - below, first - second + above


class Mean(NamedTuple):
    n: int
    clusters: int
    mean: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p: float | None = None
    """Of a two-sided t test against 0."""


def mean_by_item(
    values: Sequence[float], items: Sequence[Hashable], binary: bool = False, always_t: bool = False
) -> Mean:
    """The error is clustered by item. With one value for each item, this is Student's interval,
    or Wilson's for values that are true or false. Otherwise those get Wilson's at the effective
    sample size, with t for the few items there are. A single item's variance cannot be known."""
    from scipy.special import stdtr, stdtrit

    if not values:
        return Mean(0, 0)
    n, mean = len(values), math.fsum(value / len(values) for value in values)
    residuals: dict[Hashable, float] = defaultdict(float)
    for item, value in zip(items, values, strict=True):
        residuals[item] += (value - mean) / n
    size = len(residuals)
    if binary and size == n and not always_t:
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


def mcnemar_p(only_first: int, only_second: int) -> float:
    """Exact and two-sided. A live console cannot wait for statsmodels, which a test compares."""
    from scipy.special import betainc

    fewer, more = sorted((only_first, only_second))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5))) if more else 1.0


def tested(pairs: Sequence[tuple[float, float]], items: Sequence[Hashable], binary: bool) -> Mean:
    """The mean of first − second with a t test by item, or for true and false McNemar's."""
    mean, cells = mean_by_item([one - other for one, other in pairs], items), Counter(pairs)
    table = [cells[1, 1], cells[1, 0], cells[0, 1], cells[0, 0]]
    # Items that all change alike give t no error, and are then counted as one pair each.
    counts_items = mean.clusters == mean.n or (mean.p is None and mean.clusters > 1)
    if binary and counts_items and sum(table) == mean.n > 0:
        shares = [each * mean.clusters / mean.n for each in table]
        low, high = paired_difference(*shares)
        p = mcnemar_p(round(shares[1]), round(shares[2]))
        return mean._replace(ci_low=low, ci_high=high, p=p)
    return mean


def add_holm(groups: Sequence[Figures]) -> None:
    """Holm's correction over the groups that have a p."""
    # Not statsmodels': it collects garbage at each call, which takes longer with every open run.
    known = sorted((group for group in groups if group["p"] is not None), key=lambda g: g["p"])
    for group in groups:
        group["p_holm"] = None
    highest = 0.0
    for rank, group in enumerate(known):
        group["p_holm"] = highest = max(highest, min(1.0, float(group["p"]) * (len(known) - rank)))
