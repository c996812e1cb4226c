"""A formula fitted to rows, by the method that their design calls for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy
from scipy.optimize import linprog

from probedeck.engine.analysis.regression.design import (
    Categories,
    DesignColumn,
    coding_note,
    design_columns,
    evaluate,
    first_redundant,
    matrix,
)
from probedeck.engine.analysis.regression.fixed import Fit, crossing, fit_fixed
from probedeck.engine.analysis.regression.formula import Formula
from probedeck.engine.analysis.regression.mixed import (
    Grouping,
    UntrustedError,
    fit_mixed,
    groupings,
)
from probedeck.engine.analysis.regression.rows import Rows
from probedeck.errors import InputError

FEW_CLUSTERS = 10


def fit_formula(
    formula: Formula, rows: Rows, logistic: bool | None, cluster: str | None
) -> tuple[str, Fit]:
    """The kind of model, and its fit. With no `logistic`, the outcomes decide."""
    if cluster and formula.random:
        raise InputError("Random effects already allow for groups. Leave out --cluster.")
    needed = {formula.outcome}.union(*formula.fixed, *(t for r in formula.random for t in r.terms))
    values = {each: evaluate(formula, each, rows) for each in formula.variables if each in needed}
    outcomes, logistic, meaning = _outcome(formula, values[formula.outcome], logistic)
    values[formula.outcome] = outcomes
    fixed = design_columns(formula, formula.fixed, values)
    _check_estimable(formula, fixed, outcomes, logistic)
    groups = groupings(formula, values, fixed, rows.cells)
    items = [Grouping("item", crossing(rows.items))] if 1 < len(set(rows.items)) < len(rows) else []
    weights = numpy.array(rows.weights or [1.0] * len(rows))
    weights /= weights.mean()
    # Weights add only noise to a model whose predictors already tell the strata apart.
    unexplained = weights - matrix(fixed) @ numpy.linalg.lstsq(matrix(fixed), weights)[0]
    uneven = min(unexplained.std(), weights.std())
    fit, doubts = None, []
    try:
        if groups and uneven > 0.1:
            raise UntrustedError("it cannot weight a stratified sample back")
        fit = fit_mixed(fixed, groups, items, outcomes, logistic) if groups else None
    except UntrustedError as reason:
        doubts.append(
            f"The mixed model is not shown, because {reason}. These are its fixed effects with "
            "clustered errors: they describe the average over all groups, and not a typical group."
        )
    if not fit:
        groups += [_named_clusters(cluster, rows, len(fixed))] if cluster else []
        used = weights if uneven > 1e-9 else None
        fit = _fit_clustered(fixed, outcomes, logistic, items + groups, used, bool(cluster))
    about = f"{' '.join(formula.text.split())}, on {len(rows):,} rows.{rows.left_out}{meaning}"
    fit.notes[:0], fit.doubts[:0] = [about, *coding_note(formula, values)], doubts
    plain = "regression in place of a mixed model" if doubts else "regression"
    return f"{'Logistic' if logistic else 'Linear'} {'mixed model' if fit.mixed else plain}", fit


def _named_clusters(name: str, rows: Rows, terms: int) -> Grouping:
    if (found := Grouping(name, crossing(rows.cells[name]))).size <= terms:
        raise InputError(
            f"Errors cannot be clustered by {name}: it has {found.size} clusters here, and needs "
            "more than the model has terms without being one. Cluster by another factor."
        )
    return found


def _fit_clustered(
    fixed: Sequence[DesignColumn],
    outcomes: Any,
    logistic: bool,
    groups: list[Grouping],
    weights: Any,
    named: bool,
) -> Fit:
    """A grouping that lies within another adds nothing to it."""
    kept: list[Grouping] = []
    for group in sorted(groups, key=lambda each: each.size):
        kept += [] if any(map(group.is_within, kept)) else [group]
    classic = named and len(kept) == 1 and kept[0] is groups[-1]
    fit = fit_fixed(fixed, outcomes, logistic, [each.codes for each in kept], weights, classic)
    for each in kept:
        rough = ", which is too few to trust" if each.size < FEW_CLUSTERS else ""
        fit.notes.append(f"Errors are clustered by {each.name} ({each.size:,} clusters{rough}).")
    if weights is not None:
        fit.notes.append("The sample is weighted back to the sizes of its strata.")
    if untested := ", ".join(row.term for row in fit.rows if row.p is None):
        fit.notes.append(f"No error is known for {untested:.200}: too few clusters differ there.")
    return fit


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
    formula: Formula, fixed: Sequence[DesignColumn], outcomes: Any, logistic: bool
) -> None:
    design = matrix(fixed)
    if len(design) <= len(fixed):
        raise InputError(f"{len(design)} rows are too few for {len(fixed)} terms. Use fewer terms.")
    if (redundant := first_redundant(design)) is not None:
        name, _, at = fixed[redundant]
        raise formula.error(
            at,
            f"{name} cannot be told apart from the terms before it, because cells of the design "
            "are empty or one predictor repeats another. Leave it out, or make it a grouping.",
        )
    if logistic and _is_separated(design, outcomes):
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


def _is_separated(design: Any, outcomes: Any) -> bool:
    """Separation is a direction along which no outcome gets less likely (Konis, 2007)."""
    signed = numpy.unique(design * (2 * outcomes - 1)[:, None], axis=0)
    signed = numpy.linalg.qr(signed)[0] * math.sqrt(len(signed))  # Free of the columns' units.
    best = linprog(-signed.sum(0), A_ub=-signed, b_ub=numpy.zeros(len(signed)), bounds=(-1, 1))
    return bool(best.success and -best.fun > 1e-4)
