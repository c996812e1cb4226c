"""Logistic regression of correctness on factors, with errors clustered by another."""

import warnings
from collections.abc import Sequence
from typing import Any

from probedeck.engine.analysis.report import FEW_CLUSTERS, answered, cluster_of, sign, title_of
from probedeck.engine.analysis.table import Table, column, decimal, p_value
from probedeck.engine.analysis.tally import grouped
from probedeck.engine.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors

MOST_TERMS = 200


def regress(
    results: Results, factors: Sequence[str], cluster: str | None = None, where: Where | None = None
) -> Table:
    import numpy
    from statsmodels.discrete.discrete_model import Logit

    levels = results.levels()
    check_factors(factors, levels)
    check_factors([cluster] if cluster else [], [*levels, "item"])
    rows = answered(results.where(where or {}))
    terms, references = _terms(rows, factors)
    # Built by hand: a formula would run the factors' names as Python.
    design = numpy.array(
        [[1.0, *(row.factors.get(name) == level for name, level in terms)] for row in rows]
    )
    outcomes = numpy.array([row.verdict == "correct" for row in rows], dtype=float)
    _check_identified(design, outcomes, factors)
    notes = [f"Log-odds of a correct answer on {len(rows):,} answered items, against {references}."]
    options: dict[str, Any] = {}
    if cluster:
        names, groups = numpy.unique(
            [str(cluster_of(r, cluster)) for r in rows], return_inverse=True
        )
        if len(names) <= design.shape[1] or cluster in factors:
            raise InputError(
                f"Errors cannot be clustered by {cluster}: it has {len(names)} clusters here, and "
                "needs more than the model has terms without being one. Cluster by another factor."
            )
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
        rough = ", which is too few to trust" if len(names) < FEW_CLUSTERS else ""
        notes.append(f"Errors are clustered by {cluster} ({len(names)} clusters{rough}).")
    with warnings.catch_warnings(action="ignore"):
        fit = Logit(outcomes, design).fit(disp=False, maxiter=100, **options)
    labels = ["intercept", *(f"{name}={spell(level)}" for name, level in terms)]
    keys = ("estimate", "std_error", "ci_low", "ci_high", "p")
    estimates = zip(fit.params, fit.bse, *fit.conf_int().T, fit.pvalues, strict=True)
    table = [
        {"term": label, **dict(zip(keys, map(float, values), strict=True))}
        for label, values in zip(labels, estimates, strict=True)
    ]
    columns = [column("term"), *(column(key, decimal) for key in keys[:-1]), column("p", p_value)]
    return sign(Table(f"Regression: {title_of(results)}", columns, table, notes), results)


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


def _check_identified(design: Any, outcomes: Any, factors: Sequence[str]) -> None:
    import numpy
    from scipy.optimize import linprog

    if numpy.linalg.matrix_rank(numpy.unique(design, axis=0)) < design.shape[1]:
        raise InputError(
            f"The effects of {' and '.join(factors)} cannot be told apart, because cells of their "
            "crossing are empty. Leave one out, or cluster by it."
        )
    # Separation is a direction along which no outcome gets less likely (Konis, 2007).
    signed = numpy.unique(design * (2 * outcomes - 1)[:, None], axis=0)
    best = linprog(-signed.sum(0), A_ub=-signed, b_ub=numpy.zeros(len(signed)), bounds=(-1, 1))
    if best.success and -best.fun > 1e-6:
        raise InputError(
            f"Separation: {' and '.join(factors)} together predict some answers perfectly, so "
            "there is no finite estimate. Use fewer factors, or `report --by` them."
        )
