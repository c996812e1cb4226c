"""Fits without random effects, and errors that allow for groups of rows without modelling them."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import glmm
import numpy
from scipy.sparse import csr_array
from scipy.special import expit, stdtr, stdtrit

from probedeck.engine.analysis.regression.design import DesignColumn, matrix
from probedeck.errors import InputError


class Estimate(NamedTuple):
    term: str
    estimate: float | None = None
    std_error: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p: float | None = None
    df: float | None = None
    effect: str = "fixed"
    """Or `sd` or `cor`, of the random effects of `group`."""
    group: str | None = None


@dataclass
class Fit:
    rows: list[Estimate]
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Reasons not to take the numbers at face value."""
    singular: bool = False
    mixed: bool = False


def known(numbers: Iterable[float]) -> list[Any]:
    return [float(each) if math.isfinite(each) else None for each in numbers]


def tested(fixed: Sequence[DesignColumn], estimates: Any, errors: Any, df: Any) -> list[Estimate]:
    """With infinite degrees of freedom, t is z."""
    reach, p = errors * stdtrit(df, 0.975), 2 * stdtr(df, -abs(estimates / errors))
    numbers = zip(estimates, errors, estimates - reach, estimates + reach, p, df, strict=True)
    return [Estimate(each.name, *known(own)) for each, own in zip(fixed, numbers, strict=True)]


def solve(data: dict[str, Any], terms: Iterable[str], logistic: bool, weights: Any = None) -> Any:
    """glmm is given numbered columns, and never a user's names."""
    family = "binomial" if logistic else "gaussian"
    with warnings.catch_warnings(action="ignore"):
        return glmm.fit(data, f"y ~ {' + '.join(terms)}", family, weights=weights)


def fit_fixed(
    fixed: Sequence[DesignColumn],
    outcomes: Any,
    logistic: bool,
    clusters: list[Any],
    weights: Any,
    classic: bool = False,
) -> Fit:
    """`clusters` hold a code for each row. `classic` errors are those of R's vcovCL."""
    # Fitted on orthogonal columns, so that no predictor's units or offset can upset the solver.
    basis, triangle = numpy.linalg.qr(matrix(fixed))
    basis, back = basis * len(basis) ** 0.5, numpy.linalg.inv(triangle) * len(basis) ** 0.5
    data = {f"x{n}": column for n, column in enumerate(basis.T)}
    fit = solve({"y": outcomes} | data, ["0", *data], logistic, weights)
    if not fit.converged:
        raise InputError("The fit did not converge. Drop predictors that nearly repeat each other.")
    expected, spread = basis @ fit.beta, numpy.ones(len(basis))
    if weights is None:
        weights = 1
    elif not clusters:  # Under weights, only a sandwich's errors hold.
        clusters = [numpy.arange(len(basis))]
    if logistic:
        expected = expit(expected)
        spread = numpy.maximum(expected * (1 - expected), 1e-300)
    working, triangle = numpy.linalg.qr(basis * numpy.sqrt(weights * spread)[:, None])
    pulls = working @ (back @ numpy.linalg.inv(triangle)).T  # Of each row on each estimate.
    residuals = (outcomes - expected) * numpy.sqrt(weights / spread)
    df = numpy.full(len(fixed), math.inf if logistic else len(basis) - len(fixed))
    variances = (pulls**2).sum(0) * (1 if logistic else residuals @ residuals / df)
    if classic:
        sums = _summing(*clusters) @ (pulls * residuals[:, None])
        df = numpy.full(len(fixed), len(sums) - 1)
        variances = (sums**2).sum(0) * len(sums) / df * (len(basis) - 1) / (len(basis) - len(fixed))
    elif clusters:
        variances, df = _clustered(working, pulls, residuals, clusters)
    return Fit(tested(fixed, back @ fit.beta, numpy.sqrt(variances), df))


def _summing(codes: Any) -> Any:
    return csr_array((numpy.ones(len(codes)), (codes, numpy.arange(len(codes)))))


def crossing(*columns: Any) -> Any:
    """A code for each row, shared by the rows that agree in all of these."""
    return numpy.unique(numpy.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def is_constant(values: Any, codes: Any) -> bool:
    """Within each group of rows."""
    return numpy.array_equal(values[numpy.unique(codes, return_index=True)[1]][codes], values)


def _clustered(basis: Any, pulls: Any, residuals: Any, clusters: list[Any]) -> tuple[Any, Any]:
    """Crossed groupings add up, less what they share (Cameron, Gelbach and Miller, 2011)."""
    parts, dfs = numpy.stack([_sandwich(basis, pulls, residuals, each) for each in clusters], 1)
    if len(clusters) == 1:
        return parts[0], dfs[0]
    common = _sandwich(basis, pulls, residuals, crossing(*clusters))[0]
    total = numpy.maximum(parts.sum(0) - (len(parts) - 1) * common, parts.max(0))
    return total, numpy.maximum(total**2 / (parts**2 / dfs).sum(0), dfs.min(0))


def _sandwich(basis: Any, pulls: Any, residuals: Any, codes: Any) -> Any:
    """The bias-reduced variances of Bell and McCaffrey (2002), and their degrees of freedom."""
    sizes, order, adjusted = numpy.bincount(codes), numpy.argsort(codes), pulls.copy()
    for size in numpy.unique(sizes):  # A cluster draws the fit to itself, which this undoes.
        rows = order[sizes[codes[order]] == size].reshape(-1, size)
        axes, lengths, _ = numpy.linalg.svd(basis[rows], full_matrices=False)
        left = 1 - lengths[..., None] ** 2
        stretch = numpy.where(left > 1e-9, left, math.inf) ** -0.5
        adjusted[rows] += axes @ ((stretch - 1) * (axes.mT @ pulls[rows]))
    summing, found = _summing(codes), []
    for pull, own in zip(pulls.T, adjusted.T, strict=True):
        drawn = summing @ (basis * own[:, None])
        lost = (drawn**2).sum(1)
        kept, variance = summing @ own**2 - lost, ((summing @ (own * residuals)) ** 2).sum()
        # Residuals say nothing of a term that rests on one cluster, or on clusters all alike.
        whole = pull @ pull
        if kept.sum() < 0.999 * whole or variance < 1e-20 * whole * (residuals @ residuals):
            found.append((math.nan, math.nan))
        else:
            scatter = kept @ kept + ((drawn.T @ drawn) ** 2).sum() - lost @ lost
            found.append((variance, kept.sum() ** 2 / scatter))
    return numpy.transpose(found)
