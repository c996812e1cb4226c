"""Linear and logistic fits without random effects, and the checks that every fit needs first."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy

from probedeck.engine.analysis.report import FEW_CLUSTERS
from probedeck.errors import InputError
from probedeck.store.files import Doc

KEYS = ("estimate", "std_error", "ci_low", "ci_high", "p", "df")
UNCONVERGED = "The fit did not converge, so do not report these numbers. Simplify the formula."


@dataclass
class Fit:
    rows: list[Doc]
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Reasons not to take the numbers at face value."""
    singular: bool = False
    converged: bool = True


def estimates(term: str, numbers: Iterable[float]) -> Doc:
    known = [float(each) if math.isfinite(each) else None for each in numbers]
    return {"term": term} | dict.fromkeys(KEYS) | dict(zip(KEYS, known, strict=False))


def _unit_columns(design: Any) -> Any:
    lengths = numpy.linalg.norm(design, axis=0)
    return design / numpy.where(lengths > 0, lengths, 1)


def first_redundant(design: Any) -> int | None:
    """The first column that those before it determine, by the tolerance of R's lm."""
    left = numpy.zeros(design.shape[1])
    diagonal = numpy.diag(numpy.linalg.qr(_unit_columns(design), mode="r"))
    left[: len(diagonal)] = abs(diagonal)
    return next((int(n) for n in numpy.flatnonzero(left < 1e-7)), None)


def is_separated(design: Any, outcomes: Any) -> bool:
    """Separation is a direction along which no outcome gets less likely (Konis, 2007)."""
    from scipy.optimize import linprog

    signed = numpy.unique(design * (2 * outcomes - 1)[:, None], axis=0)
    signed = numpy.linalg.qr(signed)[0] * math.sqrt(len(signed))  # Free of the columns' units.
    best = linprog(-signed.sum(0), A_ub=-signed, b_ub=numpy.zeros(len(signed)), bounds=(-1, 1))
    return bool(best.success and -best.fun > 1e-4)


def fit_fixed(
    terms: Sequence[str],
    design: Any,
    outcomes: Any,
    logistic: bool,
    cluster: str | None = None,
    clusters: Sequence[str] = (),
) -> Fit:
    from statsmodels.discrete.discrete_model import Logit
    from statsmodels.regression.linear_model import OLS

    notes, options = [], dict[str, Any]()
    if cluster:
        names, groups = numpy.unique(clusters, return_inverse=True)
        if len(names) <= len(terms):  # As it is whenever the factor is also a fixed effect.
            raise InputError(
                f"Errors cannot be clustered by {cluster}: it has {len(names)} clusters here, and "
                "needs more than the model has terms without being one. Cluster by another factor."
            )
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
        rough = ", which is too few to trust" if len(names) < FEW_CLUSTERS else ""
        notes.append(f"Errors are clustered by {cluster} ({len(names)} clusters{rough}).")
    # Fitted on orthogonal columns, so that no predictor's units or offset can upset the solver.
    basis, triangle = numpy.linalg.qr(design)
    size = math.sqrt(len(design))
    with warnings.catch_warnings(action="ignore"):
        if logistic:
            fit = Logit(outcomes, basis * size).fit(disp=False, maxiter=100, **options)
        else:
            fit = OLS(outcomes, basis * size).fit(**options)
        test = fit.t_test(numpy.linalg.inv(triangle) * size)
        numbers = map(numpy.ravel, (test.effect, test.sd, *test.conf_int().T, test.pvalue))
        df = test.df_denom if fit.use_t else math.nan
        rows = [estimates(term, [*own, df]) for term, *own in zip(terms, *numbers, strict=True)]
    if logistic and not fit.mle_retvals["converged"]:
        return Fit(rows, notes, [UNCONVERGED], converged=False)
    return Fit(rows, notes)
