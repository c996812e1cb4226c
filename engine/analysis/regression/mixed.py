"""Fits with random effects, and the cases in which they cannot be trusted."""

import math
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import combinations
from typing import Any, NamedTuple

import numpy

from probedeck.engine.analysis.regression.design import (
    DesignColumn,
    Values,
    design_columns,
    first_redundant,
    matrix,
)
from probedeck.engine.analysis.regression.fixed import (
    Estimate,
    Fit,
    crossing,
    is_constant,
    known,
    solve,
    tested,
)
from probedeck.engine.analysis.regression.formula import Formula

FEW_LEVELS = 5
LARGEST_SYSTEM = 20_000
"""Random effects outside the largest grouping. Their matrix may be dense: 3 GB at this size."""
WIDEST = 3.0
"""An SD in log-odds. Beyond it most groups are unanimous, and Laplace's approximation fails."""
_HARMLESS = ("singular", "gradient_search_fallback", "exact_profile_fallback", "search_limit")


class UntrustedError(Exception):
    """Its text says why, after "because"."""


class Grouping(NamedTuple):
    name: str
    codes: Any
    slopes: Sequence[int] = ()
    """Places among the fixed columns."""

    @property
    def size(self) -> int:
        return int(self.codes.max()) + 1

    def is_within(self, other: "Grouping") -> bool:
        return is_constant(other.codes, self.codes)


def groupings(
    formula: Formula, values: Values, fixed: Sequence[DesignColumn], texts: Mapping[str, list[str]]
) -> list[Grouping]:
    """The random effects, if the data can estimate them."""
    found: list[Grouping] = []
    names = [each.name for each in fixed]
    for effect in formula.random:
        slopes = design_columns(formula, effect.terms, values)[1:]
        for slope in (each for each in slopes if each.name not in names):
            why = "a random slope needs its fixed effect. Add it, or write both the same way."
            raise formula.error(slope.at, why)
        if any(name != "factor" for each in effect.group for name, _ in each.calls):
            raise formula.error(effect.at, "a grouping is a plain column. Remove the function.")
        codes = crossing(*(texts[each.column] for each in effect.group))
        own = Grouping(effect.name, codes, [names.index(each.name) for each in slopes])
        if problem := _inestimable(own, found, fixed):
            raise formula.error(effect.at, problem)
        found.append(own)
    return found


def _inestimable(own: Grouping, earlier: list[Grouping], fixed: Sequence[DesignColumn]) -> str:
    rows, effects = len(own.codes), own.size * (1 + len(own.slopes))
    if own.size < 2:
        return f"{own.name} has one level here, so nothing varies by it. Leave it out."
    if effects >= rows:
        return (
            f"{own.name} has {own.size:,} levels, which makes {effects:,} random effects for "
            f"{rows:,} rows. Group by something that more rows share, or drop a slope."
        )
    for other in (each for each in earlier if each.size == own.size and own.is_within(each)):
        return f"{own.name} groups the rows just as {other.name} does. Keep one of the two."
    levels = (numpy.column_stack([matrix(fixed), own.codes == n]) for n in range(own.size))
    if own.size <= len(fixed) and all(first_redundant(each) is not None for each in levels):
        return f"the fixed effects already tell the levels of {own.name} apart. Leave one out."
    for slope in (fixed[n] for n in own.slopes if is_constant(fixed[n].values, own.codes)):
        return f"{slope.name} never varies within one {own.name}. Drop that slope."
    return ""


def fit_mixed(
    fixed: Sequence[DesignColumn],
    asked: list[Grouping],
    items: list[Grouping],
    outcomes: Any,
    logistic: bool,
) -> Fit:
    """Rows that belong together get a random intercept, if the formula gives them none."""
    groups = asked + [each for each in items if not _inestimable(each, asked, fixed)]
    fit, design = _solved(fixed, groups, outcomes, logistic), matrix(fixed)
    cells = Grouping("cell", crossing(design, *(each.codes for each in groups)))
    are_repeated = len(outcomes) >= 1.5 * cells.size
    if are_repeated and not any(is_constant(design, each.codes) for each in groups):
        # The repeats of one condition of an item may agree more than the item's other rows do.
        wider = _solved(fixed, [*groups, cells], outcomes, logistic)
        if wider.loglik > fit.loglik + 0.05:  # A stricter test would miss too many.
            fit, groups = wider, [*groups, cells]
    kinds = {each["kind"]: each["title"] for each in fit.warnings if each["kind"] not in _HARMLESS}
    if not fit.converged or not numpy.isfinite(fit.se).all() or "variance_at_limit" in kinds:
        raise UntrustedError("it did not converge")
    df = [_between_df(n, fixed, groups) for n in range(len(fixed))] if logistic else fit.coef_df
    rows = tested(fixed, fit.beta, fit.se, numpy.where(numpy.isnan(df), math.inf, df))
    for n, group in enumerate(groups):
        rows += _random_rows(fit, n, group, fixed, logistic)
    if not logistic:
        rows.append(Estimate("sd(Residual)", fit.dispersion**0.5, effect="sd", group="Residual"))
    method = "Laplace approximation, between-within t" if logistic else "REML, Satterthwaite's t"
    sizes = ", ".join(f"{each.size:,} levels of {each.name}" for each in groups)
    notes = [f"{sizes}. {method}; log-likelihood {fit.loglik:.2f}; glmm {version('glmm')}."]
    for each in groups[len(asked) :]:
        what = "the same predictors and groups" if each is cells else "one item"
        notes.append(f"(1 | {each.name}) is added, since rows with {what} are not independent.")
    doubts = [f"{title}, so the errors are rough. Use fewer terms." for title in kinds.values()]
    if fit.singular:
        doubts.append(
            "The fit is singular: some variation between groups is estimated as 0, or as perfectly "
            "correlated with another. Consider dropping the smallest random effect."
        )
    for group in (each for each in groups if each.size < FEW_LEVELS):
        doubts.append(f"{group.name} has only {group.size} levels, too few to trust its variance.")
    return Fit(rows, notes, doubts, bool(fit.singular), mixed=True)


def _solved(
    fixed: Sequence[DesignColumn], groups: list[Grouping], outcomes: Any, logistic: bool
) -> Any:
    if sum(sorted(each.size * (1 + len(each.slopes)) for each in groups)[:-1]) > LARGEST_SYSTEM:
        raise UntrustedError("it has too many random effects to be held in memory")
    data = {"y": outcomes} | {f"x{n}": each.values for n, each in enumerate(fixed)}
    has_intercept = fixed[0].name == "(Intercept)"
    terms = [str(int(has_intercept)), *(f"x{n}" for n in range(has_intercept, len(fixed)))]
    for n, group in enumerate(groups):
        data[f"g{n}"] = group.codes.astype(str)
        terms.append(f"({' + '.join(['1', *(f'x{slope}' for slope in group.slopes)])} | g{n})")
    return solve(data, terms, logistic)


def _between_df(term: int, fixed: Sequence[DesignColumn], groups: list[Grouping]) -> float:
    """A term that only differs between groups is as well known as there are groups."""
    df = math.inf
    for group in groups:
        between = [n for n, each in enumerate(fixed) if is_constant(each.values, group.codes)]
        if term in between or term in group.slopes:
            outer = [each for each in groups if not is_constant(fixed[term].values, each.codes)]
            spent = [each.size + 1 for each in outer if each is not group and group.is_within(each)]
            df = min(df, max(1, group.size - max([len(between), *spent])))
    return df


def _random_rows(
    fit: Any, place: int, group: Grouping, fixed: Sequence[DesignColumn], logistic: bool
) -> list[Estimate]:
    names = ["(Intercept)", *(fixed[n].name for n in group.slopes)]
    with numpy.errstate(all="ignore"):
        sds, cors = fit.stddev_corr([name for name, _ in fit.re_groups].index(f"g{place}"))
    scaled = numpy.column_stack([group.codes * 0 + 1, *(fixed[n].values for n in group.slopes)])
    scaled = scaled * sds
    if logistic and (scaled @ numpy.nan_to_num(cors) * scaled).sum(1).mean() > WIDEST**2:
        raise UntrustedError(f"the rows of one {group.name} nearly always agree")
    found = [("sd", name, value) for name, value in zip(names, sds, strict=True)]
    for one, other in combinations(range(len(names)), 2):
        found.append(("cor", f"{names[one]},{names[other]}", cors[one, other]))
    return [
        Estimate(f"{kind}({name}|{group.name})", known([value])[0], effect=kind, group=group.name)
        for kind, name, value in found
    ]
