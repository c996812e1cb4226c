"""95% intervals and tests. The closed-form ones are written out, because a live console cannot
wait the seconds that importing statsmodels takes; tests hold them against it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from probedeck.engine.analysis.render.table import Figures

Z = 1.959963984540054
WILSON, NEWCOMBE = "Wilson's method", "Newcombe's method"
_GO_BY_P = (
    "An interval and its p disagree on whether there is a difference. Go by p, which is exact. "
    "The interval is approximate, above all where few pairs differ."
)
MOST_RESAMPLES, FEWEST_RESAMPLES = 2000, 200
FEWEST_ITEMS, FEWEST_FOR_R = 8, 4
"""To resample. In simulation, an sd's interval held the truth in 88% of draws of 8 items and 80% of
6. A correlation's held it in 95% of draws of 4, and 86% of 3."""
_ROWS_IN_ALL, _ROWS_AT_ONCE = 10_000_000, 500_000
"""They bound a bootstrap's time, and its memory."""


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


class Estimate(NamedTuple):
    n: int
    clusters: int
    value: Any = None
    ci_low: float | None = None
    ci_high: float | None = None
    p: float | None = None
    """Two-sided, against 0."""
    test: str | None = None
    """What p is from."""
    interval: str | None = None
    """What the interval is from."""
    t: float | None = None
    df: float | None = None
    """Where p is from a t test."""


def mean_by_item(
    values: Sequence[float],
    items: Sequence[Hashable],
    is_rate: bool = False,
    weights: Sequence[float] = (),
) -> Estimate:
    """The error is clustered by item. With one value for each item, this is Student's interval,
    or Wilson's for values that are true or false. Otherwise those get Wilson's at the effective
    sample size, with t for the few items there are. A single item's variance cannot be known."""
    if not values:
        return Estimate(0, 0)
    n, size = len(values), len(set(items))
    binary = is_rate and set(values) <= {0, 1}
    if binary and size == n and len(set(weights)) < 2:
        return Estimate(n, size, sum(values) / n, *wilson(sum(values), n), interval=WILSON)
    from scipy.special import stdtr, stdtrit

    mean, error, worth, df = _by_item(values, items, weights, is_rate)
    if size < 2:
        return Estimate(n, size, mean)
    t = float(stdtrit(size - 1 if binary else df, 0.975))
    if binary:
        is_even = mean in (0, 1) or len(set(Counter(items).values())) < 2
        if is_even and len(set(weights)) < 2 and worth / t**2 < size / Z**2:
            # At worst each item is worth one trial, and that bound is no estimate, so needs no t.
            worth, t = size, Z
        return Estimate(n, size, mean, *wilson(mean * worth, worth, t), interval=WILSON)
    varies = error > 1e-14 * max(map(abs, values))  # Or else the error is only that of rounding.
    p = 2 * float(stdtr(df, -abs(mean) / error)) if varies else None
    ends = mean - t * error, mean + t * error
    found = Estimate(n, size, mean, *ends, p, "a paired t test by item", "Student's t")
    found = found._replace(t=mean / error, df=df) if varies else found
    return within(found, 0, 1) if is_rate else found


def _by_item(
    values: Sequence[float], items: Sequence[Hashable], weights: Sequence[float], is_rate: bool
) -> tuple[float, float, float, float]:
    """The mean, its error, how many independent trials a rate is worth, and the degrees of
    freedom, which are fewer where some items weigh much more than the rest."""
    n, heaviest = len(values), max(weights, default=1)
    weights = [weight / heaviest for weight in weights] or [1.0] * n
    total, residuals = math.fsum(weights), defaultdict[Hashable, float](float)
    shares = (value * (weight / total) for value, weight in zip(values, weights, strict=True))
    mean = fmean(values, weights) if is_rate else math.fsum(shares)
    for item, value, weight in zip(items, values, weights, strict=True):
        residuals[item] += (value - mean) * (weight / total)
    size, most = len(residuals), total**2 / math.fsum(weight**2 for weight in weights)
    error = math.hypot(*residuals.values()) * math.sqrt(size / max(1, size - 1))
    worth = mean * (1 - mean) / max(error * error, 1e-300) if 0 < mean < 1 else size * most / n
    evenness = (total**2 / most) ** 2 / math.fsum(weight**4 for weight in weights) / n
    return mean, error, min(worth, most), max(1, size * evenness - 1)


def within(found: Estimate, least: float, most: float) -> Estimate:
    if found.ci_low is None or found.ci_high is None:
        return found
    return found._replace(ci_low=max(least, found.ci_low), ci_high=min(most, found.ci_high))


def mcnemar_p(only_first: int, only_second: int) -> float:
    """Exact and two-sided. A live console cannot wait for statsmodels, which a test compares."""
    from scipy.special import betainc

    fewer, more = sorted((only_first, only_second))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5))) if more else 1.0


def tested(
    pairs: Sequence[tuple[float, float]],
    items: Sequence[Hashable],
    are_rates: bool,
    weights: Sequence[float] = (),
) -> Estimate:
    """The mean of first − second with a t test by item, or for true and false McNemar's."""
    mean = mean_by_item([one - other for one, other in pairs], items, weights=weights)
    if not are_rates:
        return mean
    cells = ((min(a, b), max(a - b, 0), max(b - a, 0), 1 - max(a, b)) for a, b in pairs)
    table = list(map(sum, zip(*cells, strict=True)))
    is_simple = mean.clusters == mean.n > 0 and len(set(weights)) < 2
    is_simple &= all(value in (0, 1) for pair in pairs for value in pair)
    # Items that all change alike give t no error, and are then counted as one pair each.
    if is_simple or (mean.p is None and mean.clusters > 1):
        shares = [each * mean.clusters / mean.n for each in table]
        p = mcnemar_p(round(shares[1]), round(shares[2]))
        return Estimate(
            *mean[:3], *paired_difference(*shares), p, "an exact McNemar test", NEWCOMBE
        )
    return within(mean, -1, 1)


def p_against(
    rate: float, values: Sequence[float], items: Sequence[Hashable], weights: Sequence[float]
) -> float | None:
    """Two-sided, for values that are true or false: exact if they are independent, and else the
    score test that agrees with their interval."""
    from scipy.special import stdtr
    from scipy.stats import binomtest

    if (size := len(set(items))) == len(values) > 0 and len(set(weights)) < 2:
        return float(binomtest(round(sum(values)), size, rate).pvalue)
    if size < 2 or rate == 1:
        return None
    mean, _, worth, _ = _by_item(values, items, weights, True)
    return 2 * float(stdtr(size - 1, -abs(mean - rate) * math.sqrt(worth / rate / (1 - rate))))


def fisher(found: Estimate) -> Estimate:
    """With the interval and the test of a correlation between independent points."""
    from scipy.special import betainc

    r, points = found.value, found.n
    low, high = (-1.0, 1.0) if points < 4 else (r, r)
    if points >= 4 and abs(r) < 1:
        low, high = (math.tanh(math.atanh(r) + z / math.sqrt(points - 3)) for z in (-Z, Z))
    p = float(betainc(points / 2 - 1, 0.5, 1 - r * r))
    return Estimate(*found[:3], low, high, p, "a t test of the correlation", "Fisher's z")


def bootstrapped(
    found: Estimate, of_draws: Callable[[Any], Any], rows: int, of_run: int, is_r: bool = False
) -> Estimate:
    """With an interval from seeded resamples of the items. It spans the percentile interval and
    Efron's BCa, since with few items each misses where the other holds, and is widened as t is over
    the normal (Hesterberg, 2015). `of_draws` gets a line for each resample, with the times that
    each item is in it. The `rows` are a part of so many `of_run`, whose groups share the time."""
    import numpy
    from scipy.special import ndtr, ndtri, stdtr, stdtrit

    if found.value is None or (size := found.clusters) < (FEWEST_FOR_R if is_r else FEWEST_ITEMS):
        return found
    total = min(MOST_RESAMPLES, max(FEWEST_RESAMPLES, _ROWS_IN_ALL // max(rows, of_run)))
    step, random = max(1, _ROWS_AT_ONCE // rows), numpy.random.default_rng(0)

    def over(count: int, times: Callable[[Any], Any]) -> Any:
        batches = numpy.split(numpy.arange(count)[:, None], range(step, count, step))
        parts = [numpy.broadcast_to(of_draws(1.0 * times(each)), len(each)) for each in batches]
        return (joined := numpy.concatenate(parts))[~numpy.isnan(joined)]

    def drawn(lines: Any) -> Any:
        picks = random.integers(size, size=(len(lines), size)) + size * (lines - lines[0])
        return numpy.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)

    values = over(total, drawn)
    if len(values) < total / 2 or numpy.ptp(values) <= 1e-12 * abs(found.value):
        return found  # The resamples say nothing of its error.
    near = 1e-12 * numpy.ptp(values)
    if not values.min() - near <= found.value <= values.max() + near:
        return found  # They show only its bias, as with the sd of many small groups' means.
    values[abs(values) < near] = 0  # Or else rounding would decide whether 0 is reached.
    folds = random.permutation(size) % min(size, total // 10)
    skew, df = _shape(over(folds.max() + 1, lambda lines: folds != lines), size)

    def score(point: float) -> float:
        """Where it lies among the resamples, on the normal scale. Ties count half."""
        below = (values < point - near).sum() + (values <= point + near).sum()
        return float(ndtri((below / 2 + 0.5) / (len(values) + 1)))

    bias, widening = score(found.value), math.sqrt(size / (size - 1))

    def ends(z: float) -> list[float]:
        corrected = [bias + (bias + own) / max(1 - skew * (bias + own), 0.01) for own in (-z, z)]
        return [found.value, *numpy.quantile(values, ndtr([-z, z, *corrected])).tolist()]

    # p is the level at which the interval would just reach 0.
    short, long = 0.0, 8.0
    while long - short > 1e-3:
        reached = min(own := ends(middle := (short + long) / 2)) <= 0 <= max(own)
        short, long = (short, middle) if reached else (middle, long)
    p = max(2 * float(stdtr(df, -short / widening)), 2 / (len(values) + 1))
    own = ends(float(stdtrit(df, 0.975)) * widening)
    if max(own) - min(own) <= near:
        return found  # Nearly all of them agree, as with the median of a few whole numbers.
    return Estimate(*found[:3], min(own), max(own), p, "resampling whole items", "a bootstrap")


def _shape(left_out: Any, items: int) -> tuple[float, float]:
    """BCa's acceleration, and Satterthwaite's degrees of freedom, from a statistic's values as
    each part of the items is left out. If a few items carry it, it has few degrees of freedom."""
    if len(left_out) < 2 or not (length := math.hypot(*(pulls := left_out.mean() - left_out))):
        return 0.0, items - 1
    pulls = pulls / length
    unsteadiness = (pulls**4).sum() - 3 / len(pulls) + 2 / items
    return float((pulls**3).sum() / 6), min(items - 1, 2 / max(float(unsteadiness), 1e-12))


def tests_named(rows: Sequence[Figures], note: str = "p is from {}.") -> list[str]:
    """A note on what these rows' p values are from, if they have any."""
    tests = dict.fromkeys(row["test"] for row in rows if row.get("p") is not None)
    exact = (row for row in rows if row.get("interval") == NEWCOMBE and row.get("p") is not None)
    disagree = any((row["ci_low"] <= 0 <= row["ci_high"]) == (row["p"] < 0.05) for row in exact)
    notes = [note.format(" or ".join(tests))] if tests else []
    return [*notes, _GO_BY_P] if disagree else notes


def intervals_named(rows: Sequence[Figures], unit: str = "item") -> list[str]:
    own = [row for row in rows if row["ci_low"] is not None]
    methods = " or ".join(dict.fromkeys(row["interval"] for row in own))
    clustered = f", clustered by {unit}" if any(row["clusters"] < row["n"] for row in own) else ""
    return [f"Intervals are from {methods}{clustered}."] if own else []


def add_holm(groups: Sequence[Figures]) -> None:
    """Holm's correction over the groups that have a p."""
    # Not statsmodels': it collects garbage at each call, which takes longer with every open run.
    known = sorted((group for group in groups if group["p"] is not None), key=lambda g: g["p"])
    for group in groups:
        group["p_holm"] = None
    highest = 0.0
    for rank, group in enumerate(known):
        group["p_holm"] = highest = max(highest, min(1.0, float(group["p"]) * (len(known) - rank)))
