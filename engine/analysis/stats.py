"""95% intervals. The closed-form ones are written out, because a live console cannot wait the
seconds that importing statsmodels takes; tests hold them against it."""

import math
from collections.abc import Hashable, Sequence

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

    difference = first - second
    return difference - reach(first - low1, high2 - second), difference + reach(
        high1 - first, second - low2
    )


def clustered(outcomes: Sequence[bool], clusters: Sequence[Hashable]) -> tuple[float, float] | None:
    """Wilson's interval at the effective sample size, with t for the few clusters there are.

    None with a single cluster, whose variance cannot be known.
    """
    import numpy
    from scipy.stats import t
    from statsmodels.regression.linear_model import OLS

    numbers = {cluster: index for index, cluster in enumerate(dict.fromkeys(clusters))}
    if len(numbers) < 2:
        return None
    rate, size = sum(outcomes) / len(outcomes), float(len(numbers))
    if 0 < rate < 1:
        groups = numpy.array([numbers[cluster] for cluster in clusters])
        model = OLS(numpy.array(outcomes, dtype=float), numpy.ones(len(outcomes)))
        variance = model.fit(cov_type="cluster", cov_kwds={"groups": groups}).cov_params()[0, 0]
        size = min(len(outcomes), rate * (1 - rate) / max(float(variance), 1e-300))
    return wilson(rate * size, size, float(t.ppf(0.975, len(numbers) - 1)))
