"""A formula fitted to rows: by statsmodels, or with random effects by the glmm library, which is
given numbered columns and never a user's names."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import combinations
from typing import Any, NamedTuple

import numpy

from probedeck.engine.analysis.regression.design import (
    Categories,
    DesignColumn,
    Values,
    coding_note,
    design_columns,
    evaluate,
)
from probedeck.engine.analysis.regression.formula import Formula, RandomEffect
from probedeck.engine.analysis.regression.rows import Observed, complete_rows
from probedeck.engine.analysis.report import FEW_CLUSTERS
from probedeck.errors import InputError
from probedeck.prompts.selection import Where

UNCONVERGED = "The fit did not converge, so do not report these numbers. Simplify the formula."
FEW_LEVELS = 5
LARGEST_SYSTEM = 20_000
"""Random effects outside the largest grouping. Their matrix may be dense: 3 GB at this size."""
_HARMLESS = ("singular", "gradient_search_fallback", "exact_profile_fallback", "search_limit")
_DOUBTS = {
    "ill_conditioned": "Some predictors are nearly collinear, so their estimates are imprecise.",
    "hessian_se_fallback": "The standard errors come from a simpler method, and may be too small.",
    "se_unavailable": "Standard errors could not be computed. Simplify the formula.",
    "satterthwaite_curvature": "The degrees of freedom, and so p and the intervals, are rough.",
}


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
    converged: bool = True


def fit_formula(
    formula: Formula, observed: Observed, logistic: bool | None, cluster: str | None, where: Where
) -> tuple[str, Fit, int]:
    """The kind of model, its fit, and the number of rows. With no `logistic`, outcomes decide."""
    if cluster and formula.random:
        raise InputError("Random effects already allow for groups. Leave out --cluster.")
    texts, meanings, places, left_out = complete_rows(formula, observed, cluster, where)
    needed = {formula.outcome}.union(*formula.fixed, *(t for r in formula.random for t in r.terms))
    values = {
        each: evaluate(formula, each, texts[each.column], places, meanings[each.column])
        for each in formula.variables
        if each in needed
    }
    values[formula.outcome], logistic, meaning = _outcome(
        formula, values[formula.outcome], logistic
    )
    outcomes, fixed = values[formula.outcome], design_columns(formula, formula.fixed, values)
    design = numpy.column_stack([each.values for each in fixed])
    _check_estimable(formula, fixed, design, outcomes, logistic)
    if formula.random:
        fit = fit_mixed(fixed, groupings(formula, values, fixed, texts), outcomes, logistic)
    else:
        terms = [each.name for each in fixed]
        fit = fit_fixed(terms, design, outcomes, logistic, cluster, texts.get(cluster or "", ()))
    about = f"{' '.join(formula.text.split())}, on {len(places):,} rows.{left_out}{meaning}"
    fit.notes = [about, *observed.notes, *coding_note(formula, values), *fit.notes]
    kind = "Logistic" if logistic else "Linear"
    return f"{kind} {'mixed model' if formula.random else 'regression'}", fit, len(places)


def _outcome(formula: Formula, values: Any, logistic: bool | None) -> tuple[Any, bool, str]:
    outcome, one = formula.outcome, "1"
    if isinstance(values, Categories):
        if len(values.levels) > 2:
            some = ", ".join(repr(level[:20]) for level in values.levels[:3])
            why = f"the outcome must be numbers or two categories, but has {len(values.levels):,}"
            raise formula.error(outcome.at, f"{why}, such as {some}. Choose another, or filter.")
        values, one = values.codes.astype(float), values.levels[1]
    is_binary = bool(numpy.isin(values, (0, 1)).all())
    if logistic and not is_binary:
        raise formula.error(outcome.at, "a logistic outcome must be 0 or 1. Leave out --family.")
    if not is_binary:
        return values, False, ""
    scale = "a probability" if logistic is False else "log-odds"
    return values, logistic is not False, f" Estimates are {scale} that {outcome.label} is {one}."


def _check_estimable(
    formula: Formula, fixed: Sequence[DesignColumn], design: Any, outcomes: Any, logistic: bool
) -> None:
    if len(design) <= len(fixed):
        raise InputError(f"{len(design)} rows are too few for {len(fixed)} terms. Use fewer terms.")
    if (redundant := first_redundant(design)) is not None:
        name, _, at = fixed[redundant]
        raise formula.error(
            at,
            f"{name} cannot be told apart from the terms before it, because cells of the design "
            "are empty or one predictor repeats another. Leave it out, or make it a grouping.",
        )
    if logistic and is_separated(design, outcomes):
        culprits = (c.name for c in fixed if len(set(outcomes[c.values != 0])) == 1)
        where = next((f", such as those at {name}" for name in culprits), "")
        raise InputError(
            f"Separation: the fixed effects predict some outcomes perfectly{where}, so there is no "
            "finite estimate. Exclude those rows with --where, or use fewer terms."
        )
    if not logistic:
        has_intercept = fixed[0].name == "(Intercept)"
        centred = outcomes - outcomes.mean() if has_intercept else outcomes
        if first_redundant(numpy.column_stack([design, centred])) is not None:
            why = "the predictors give the outcome exactly, so there is no error to estimate."
            raise formula.error(formula.outcome.at, f"{why} Leave out the one that repeats it.")


def estimates(term: str, numbers: Iterable[float]) -> Estimate:
    """The numbers are in the order of an `Estimate`'s."""
    known: list[Any] = [float(each) if math.isfinite(each) else None for each in numbers]
    return Estimate(term, *known)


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


class Grouping(NamedTuple):
    name: str
    codes: Any
    size: int
    slopes: list[int]
    """Places among the fixed columns."""


def groupings(
    formula: Formula, values: Values, fixed: Sequence[DesignColumn], texts: Mapping[str, list[str]]
) -> list[Grouping]:
    """The random effects, if the data can estimate them."""
    found: list[Grouping] = []
    names = [each.name for each in fixed]
    for effect in formula.random:
        seen: dict[tuple[str, ...], int] = {}
        cells = zip(*(texts[each.column] for each in effect.group), strict=True)
        codes = numpy.array([seen.setdefault(cell, len(seen)) for cell in cells])
        slopes = []
        for slope in design_columns(formula, effect.terms, values)[1:]:
            if slope.name not in names:
                why = f"a random slope needs its fixed effect, and {slope.name} is none. Add it."
                raise formula.error(slope.at, why)
            slopes.append(names.index(slope.name))
        own = Grouping(effect.name, codes, len(seen), slopes)
        if problem := _inestimable(effect, own, found, fixed):
            raise formula.error(effect.at, problem)
        found.append(own)
    sizes = sorted(each.size * (1 + len(each.slopes)) for each in found)
    if sum(sizes[:-1]) > LARGEST_SYSTEM:
        raise InputError(
            f"Beside the largest grouping, that makes {sum(sizes[:-1]):,} random effects, over the "
            f"limit of {LARGEST_SYSTEM:,}. Use fewer rows or random effects."
        )
    return found


def _inestimable(
    effect: RandomEffect, own: Grouping, earlier: list[Grouping], fixed: Sequence[DesignColumn]
) -> str | None:
    rows, effects = len(own.codes), own.size * (1 + len(own.slopes))
    if any(name != "factor" for each in effect.group for name, _ in each.calls):
        return "a grouping is a plain column. Remove the function."
    if own.size < 2:
        return f"{own.name} has one level here, so nothing varies by it. Leave it out."
    if effects >= rows:
        return (
            f"{own.name} has {own.size:,} levels, which makes {effects:,} random effects for "
            f"{rows:,} rows. Group by something that more rows share, or drop a slope."
        )
    for other in earlier:
        if numpy.array_equal(other.codes, own.codes):
            return f"{own.name} groups the rows just as {other.name} does. Keep one of the two."
    if own.size <= len(fixed):
        design = numpy.column_stack([each.values for each in fixed])
        levels = (numpy.column_stack([design, own.codes == n]) for n in range(own.size))
        if all(first_redundant(each) is not None for each in levels):
            return f"the fixed effects already tell the levels of {own.name} apart. Leave one out."
    first_rows = numpy.unique(own.codes, return_index=True)[1]
    for slope in (fixed[n] for n in own.slopes):
        if numpy.array_equal(slope.values[first_rows][own.codes], slope.values):
            return f"{slope.name} never varies within one {own.name}. Drop that slope."
    return None


def fit_mixed(
    fixed: Sequence[DesignColumn], groups: Sequence[Grouping], outcomes: Any, logistic: bool
) -> Fit:
    import glmm

    data = {"y": outcomes} | {f"x{n}": each.values for n, each in enumerate(fixed)}
    has_intercept = fixed[0].name == "(Intercept)"
    parts = [str(int(has_intercept)), *(f"x{n}" for n in range(has_intercept, len(fixed)))]
    for n, group in enumerate(groups):
        data[f"g{n}"] = group.codes.astype(str)
        parts.append(f"({' + '.join(['1', *(f'x{slope}' for slope in group.slopes)])} | g{n})")
    with warnings.catch_warnings(action="ignore"):
        fit = glmm.fit(data, f"y ~ {' + '.join(parts)}", "binomial" if logistic else "gaussian")
    if not numpy.isfinite(fit.beta).all():
        raise InputError(
            "The model could not be fitted to these rows. Drop random slopes, or predictors that "
            "nearly repeat each other."
        )
    kinds = {each["kind"]: each["title"] for each in fit.warnings}
    converged = bool(fit.converged) and "variance_at_limit" not in kinds
    outcome = Fit(_fixed_rows(fit, fixed), singular=bool(fit.singular), converged=converged)
    for n, group in enumerate(groups):
        names = ["(Intercept)", *(fixed[slope].name for slope in group.slopes)]
        place = [name for name, _ in fit.re_groups].index(f"g{n}")
        with numpy.errstate(all="ignore"):
            outcome.rows += _random_rows(group.name, names, *fit.stddev_corr(place))
    if not logistic:
        residual = estimates("sd(Residual)", [fit.dispersion**0.5])
        outcome.rows.append(residual._replace(effect="sd", group="Residual"))
    method = "Laplace approximation, Wald z" if logistic else "REML, Satterthwaite's t"
    sizes = ", ".join(f"{each.size:,} levels of {each.name}" for each in groups)
    outcome.notes.append(
        f"{sizes}. {method}; log-likelihood {fit.loglik:.2f}; glmm {version('glmm')}."
    )
    outcome.doubts = _doubts(outcome, kinds, groups)
    return outcome


def _fixed_rows(fit: Any, fixed: Sequence[DesignColumn]) -> list[Estimate]:
    from scipy.special import ndtr

    p = numpy.where(numpy.isfinite(fit.coef_df), fit.coef_p, 2 * ndtr(-abs(fit.beta / fit.se)))
    numbers = zip(fit.beta, fit.se, *fit.confint().T, p, fit.coef_df, strict=True)
    return [estimates(column.name, own) for column, own in zip(fixed, numbers, strict=True)]


def _random_rows(
    group: str, names: list[str], deviations: Any, correlations: Any
) -> list[Estimate]:
    found = [("sd", name, value) for name, value in zip(names, deviations, strict=True)]
    for one, other in combinations(range(len(names)), 2):
        found.append(("cor", f"{names[one]},{names[other]}", correlations[one, other]))
    return [
        estimates(f"{effect}({name}|{group})", [value])._replace(effect=effect, group=group)
        for effect, name, value in found
    ]


def _doubts(fit: Fit, kinds: Mapping[str, str], groups: Sequence[Grouping]) -> list[str]:
    doubts = [] if fit.converged else [UNCONVERGED]
    if fit.singular:
        doubts.append(
            "The fit is singular: some variation between groups is estimated as 0, or as perfectly "
            "correlated with another. Consider dropping the smallest random effect."
        )
    doubts += [_DOUBTS.get(kind, f"{kinds[kind]}.") for kind in kinds if kind not in _HARMLESS]
    for group in (each for each in groups if each.size < FEW_LEVELS):
        doubts.append(f"{group.name} has only {group.size} levels, too few to trust its variance.")
    return doubts
