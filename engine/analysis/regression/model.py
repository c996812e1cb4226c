"""A formula fitted to rows: which rows are used, which model it is, and what is said about it."""

from collections.abc import Sequence
from typing import Any

import numpy

from probedeck.engine.analysis.regression.design import (
    Categories,
    DesignColumn,
    cell_text,
    coding_note,
    design_columns,
    evaluate,
)
from probedeck.engine.analysis.regression.fitting import (
    Fit,
    first_redundant,
    fit_fixed,
    fit_mixed,
    groupings,
    is_separated,
)
from probedeck.engine.analysis.regression.formula import Formula
from probedeck.engine.analysis.regression.rows import Observed, find_column
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors, resolve_where
from probedeck.prompts.values.cells import Column


def fit_formula(
    formula: Formula, observed: Observed, logistic: bool | None, cluster: str | None, where: Where
) -> tuple[str, Fit, int]:
    """The kind of model, its fit, and the number of rows. With no `logistic`, outcomes decide."""
    if cluster and formula.random:
        raise InputError("Random effects already allow for groups. Leave out --cluster.")
    texts, meanings, places, left_out = _complete_rows(formula, observed, cluster, where)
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


def _complete_rows(
    formula: Formula, observed: Observed, cluster: str | None, where: Where
) -> tuple[dict[str, list[str]], dict[str, Column], list[str], str]:
    """The cells of the rows that pass the filter and lack nothing, by the user's name for them."""
    if not observed.rows:
        raise InputError(f"There are no rows to fit in {observed.title}. Wait for some records.")
    known = observed.columns
    for variable in formula.variables:
        if find_column(variable.column, known) is None:
            hint = suggest(variable.column, [*observed.others, *known])
            raise formula.error(variable.at, f"nothing is named {variable.column[:40]!r}. {hint}")
    names = [each.column for each in formula.variables] + ([cluster] if cluster else [])
    columns = {name: find_column(name, known) or name for name in (*names, *where)}
    check_factors(columns.values(), known)
    kept: Sequence[int] = range(len(observed.rows))
    for name, wanted in where.items():
        cells = [spell(row.get(columns[name])).strip() for row in observed.rows]
        levels = set(resolve_where({name: wanted}, {name: dict.fromkeys(cells)})[name])
        kept = [n for n in kept if cells[n] in levels]
    meanings = {name: observed.column(columns[name]) for name in names}
    texts = {
        name: [cell_text(observed.rows[n].get(columns[name]), meanings[name]) for n in kept]
        for name in names
    }
    gaps = ", ".join(
        f"{own.count(None):,} lack {name}" for name, own in texts.items() if None in own
    )
    whole = [n for n, own in enumerate(zip(*texts.values(), strict=True)) if None not in own]
    if not whole:
        raise InputError(f"No row is left to fit: {gaps or 'none passes the filter'}. Check them.")
    return (
        {name: [own[n] or "" for n in whole] for name, own in texts.items()},
        meanings,
        [observed.places[kept[n]] for n in whole],
        f" {len(kept) - len(whole):,} more are left out: {gaps}." if gaps else "",
    )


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
