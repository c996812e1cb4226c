"""Regression tables: of a formula, or of correctness on a list of factors."""

from collections.abc import Sequence

from probedeck.engine.analysis.groups import Headings, grouped
from probedeck.engine.analysis.regression.formula import MOST_TERMS, parse_formula
from probedeck.engine.analysis.regression.rows import Source, observe
from probedeck.engine.analysis.render.table import Table, column, decimal, p_value
from probedeck.engine.analysis.report import answered, cluster_of, sign, title_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors

IS_LOGISTIC = {"gaussian": False, "linear": False, "binomial": True, "logistic": True}
WARNING = "Warning: "
"""Starts each note that casts doubt on a fit."""
_NUMBERS = ("estimate", "std_error", "ci_low", "ci_high")


def regress_formula(
    source: Source,
    text: str,
    family: str | None = None,
    cluster: str | None = None,
    where: Where | None = None,
    file_columns: Sequence[str] = (),
) -> Table:
    from probedeck.engine.analysis.regression.fitting import fit_formula

    if family and family not in IS_LOGISTIC:
        raise InputError(f"Unknown family {family!r}. {suggest(family, IS_LOGISTIC)}")
    formula, where = parse_formula(text), where or {}
    names = [*(each.column for each in formula.variables), *filter(None, [cluster]), *where]
    observed = observe(source, names, file_columns)
    kind, fit, n = fit_formula(formula, observed, IS_LOGISTIC.get(family or ""), cluster, where)
    flags = {"n": n, "singular": fit.singular, "converged": fit.converged}
    rows = [row._asdict() | flags for row in fit.rows]
    flag = " (unconverged)" if not fit.converged else " (singular)" if fit.singular else ""
    columns = [column("term"), *(column(key, _significant) for key in _NUMBERS)]
    if any(row.df for row in fit.rows):
        columns.append(column("df", "{:.1f}".format))
    notes = [*(WARNING + each for each in fit.doubts), *fit.notes]
    title = f"{kind}{flag}: {observed.title}"
    return sign(Table(title, [*columns, column("p", p_value)], rows, notes), *observed.runs)


def _significant(value: float) -> str:
    """A slope can be tiny in its predictor's units, and still matter."""
    return f"{value:.3f}" if abs(value) >= 0.01 or not value else f"{value:.2g}"


def regress(
    results: Results, factors: Sequence[str], cluster: str | None = None, where: Where | None = None
) -> Table:
    """Logistic regression of correctness, with every factor taken as categories."""
    import numpy

    from probedeck.engine.analysis.regression.fitting import (
        first_redundant,
        fit_fixed,
        is_separated,
    )

    headings, measure = Headings(results), Measures(results).main
    factors, cluster = headings.names(factors), cluster and headings.stored(cluster)
    levels = results.columns([*factors, *filter(None, [cluster])])
    check_factors(factors, levels)
    check_factors([cluster] if cluster else [], [*levels, "item"])
    if not (rows := answered(results.where(where or {}))):
        raise InputError("No item has a right or wrong answer here. Loosen the filter.")
    terms, references = _terms(rows, factors)
    design = numpy.array(
        [[1.0, *(spell(row.columns.get(n)) == spell(level) for n, level in terms)] for row in rows]
    )
    outcomes = numpy.array([row.verdict == "correct" for row in rows], dtype=float)
    if first_redundant(design) is not None:
        raise InputError(
            f"The effects of {' and '.join(factors)} cannot be told apart, because cells of their "
            "crossing are empty. Leave one out, or cluster by it."
        )
    if is_separated(design, outcomes):
        raise InputError(
            f"Separation: {' and '.join(factors)} together predict some answers perfectly, so "
            "there is no finite estimate. Use fewer factors, or `report --by` them."
        )
    labels = ["intercept", *(f"{name}={spell(level)}" for name, level in terms)]
    clusters = [cluster_of(row, measure, cluster) for row in rows] if cluster else []
    fit = fit_fixed(labels, design, outcomes, True, cluster, clusters)
    about = f"Log-odds of a correct answer on {len(rows):,} answered items"
    about += f", against {references}." if references else "."
    notes = [*(WARNING + each for each in fit.doubts), about, *fit.notes]
    columns = [column("term"), *(column(key, decimal) for key in _NUMBERS), column("p", p_value)]
    found = [row._asdict() for row in fit.rows]
    return sign(Table(f"Regression: {title_of(results)}", columns, found, notes), results)


def _terms(rows: list[Row], factors: Sequence[str]) -> tuple[list[tuple[str, object]], str]:
    terms: list[tuple[str, object]] = []
    references = []
    for name in factors:
        groups = grouped(rows, [name])
        if len(groups) < 2:
            raise InputError(
                f"{name} has answers at {len(groups)} of its levels; the rest are empty "
                "cells. Leave it out, or loosen the filter."
            )
        for (level,), group in groups.items():
            if len(verdicts := {row.verdict for row in group}) == 1:
                raise InputError(
                    f"Separation: every answer at {name}={spell(level)} is {verdicts.pop()}, so "
                    "its effect has no finite estimate. Exclude it with --where, or use `report`."
                )
        reference, *others = (level for (level,) in groups)
        references.append(f"{name}={spell(reference)}")
        terms += [(name, level) for level in others]
    if len(terms) > MOST_TERMS:
        raise InputError(f"That makes {len(terms)} terms, over {MOST_TERMS}. Use fewer factors.")
    return terms, ", ".join(references)
