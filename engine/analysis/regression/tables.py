"""The table of a regression."""

from collections.abc import Sequence

from probedeck.engine.analysis.regression.formula import of_factors, parse_formula
from probedeck.engine.analysis.regression.rows import Source, read_rows
from probedeck.engine.analysis.render.table import Table, column, interval_columns, p_value
from probedeck.engine.analysis.signing import sign
from probedeck.errors import InputError, suggest
from probedeck.prompts.selection import Where

IS_LOGISTIC = {"gaussian": False, "linear": False, "binomial": True, "logistic": True}
WARNING = "Warning: "
"""Starts each note that casts doubt on a fit."""


def regress(
    source: Source,
    model: str | Sequence[str],
    family: str | None = None,
    cluster: str | None = None,
    where: Where | None = None,
    file_columns: Sequence[str] = (),
) -> Table:
    """`model` is a formula, or the factors that may predict `correct`."""
    from probedeck.engine.analysis.regression.fitting import fit_formula

    if family and family not in IS_LOGISTIC:
        raise InputError(f"Unknown family {family!r}. {suggest(family, IS_LOGISTIC)}")
    formula = parse_formula(model) if isinstance(model, str) else of_factors(model)
    used = read_rows(source, formula, cluster, where or {}, file_columns)
    kind, fit = fit_formula(formula, used, IS_LOGISTIC.get(family or ""), cluster)
    # A fit that does not converge is never shown.
    flags = {"n": len(used), "singular": fit.singular, "converged": True, "mixed": fit.mixed}
    rows = [row._asdict() | flags for row in fit.rows]
    if not formula.as_in_r:
        rows[0]["term"] = "intercept"
    columns = [column("term"), *(column(key, _significant) for key in ("estimate", "std_error"))]
    columns += interval_columns(_significant)
    if any(row.df for row in fit.rows):
        columns.append(column("df", "{:.1f}".format))
    notes = [*(WARNING + each for each in fit.doubts), *fit.notes]
    title = f"{kind}{' (singular)' if fit.singular else ''}: {used.title}"
    columns.append(column("p", p_value))
    return sign(Table(title, columns, rows, notes), *used.runs, kept=used.kept)


def _significant(value: float) -> str:
    """A slope can be tiny in its predictor's units, and still matter."""
    return f"{value:.3f}" if abs(value) >= 0.01 or not value else f"{value:.2g}"
