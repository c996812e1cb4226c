"""A formula's variables as numbers or levels, and its terms as columns coded as R codes them."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy

from probedeck.engine.analysis.regression.formula import (
    INTERCEPT,
    MOST_TERMS,
    Formula,
    Term,
    Variable,
)
from probedeck.engine.analysis.regression.rows import Rows
from probedeck.errors import suggest
from probedeck.prompts.values.cells import Column, amount, is_number, tidy

_ARITHMETIC: dict[str, Callable[[Any], Any]] = {
    "log": numpy.log,
    "log2": numpy.log2,
    "log10": numpy.log10,
    "sqrt": numpy.sqrt,
    "abs": numpy.abs,
    "scale": lambda values: (values - values.mean()) / values.std(ddof=1),
}


@dataclass(frozen=True)
class Categories:
    levels: list[str]
    """The first is the reference."""
    codes: Any
    sum_coded: bool = False


Values = Mapping[Variable, Any]
"""An array of numbers or `Categories` for each variable."""


class DesignColumn(NamedTuple):
    name: str
    values: Any
    at: int
    """Where the formula asks for it."""


def _number(text: str, column: Column) -> float | None:
    """Here a truth is a category, as it is in R."""
    with suppress(ValueError):
        return column.number(text) if amount(text) else None
    return None


def _truth_as_in_r(text: str) -> str:
    return text.upper() if text.lower() in ("true", "false") else text


def categories(texts: Sequence[str], column: Column, as_in_r: bool) -> Categories:
    def order(text: str) -> tuple[bool, float, str, str]:
        """Numbers by size; words as R sorts them in an English locale, or else as reports do."""
        number = _number(text, column)
        return number is None, number or 0.0, text.casefold() if as_in_r else text, text.swapcase()

    if as_in_r:
        texts = list(map(_truth_as_in_r, texts))
    levels = sorted(set(texts), key=order)
    code = {level: n for n, level in enumerate(levels)}
    return Categories(levels, numpy.array([code[text] for text in texts]))


def evaluate(formula: Formula, variable: Variable, rows: Rows) -> Any:
    texts, cells = rows.cells[variable.column], rows.meanings[variable.column]

    def refuse(row: int, why: str) -> Exception:
        return formula.error(variable.at, f"at {rows.places[row]}, {variable.column} {why}")

    column, found = variable.column, categories(texts, cells, formula.as_in_r)
    numbers = [_number(level, cells) for level in found.levels]
    words = [level for level, n in zip(found.levels, numbers, strict=True) if n is None]
    first = variable.calls[0][0] if variable.calls else None
    values: Any = found
    if first in _ARITHMETIC or not first:
        if not words:
            values = numpy.array(numbers)[found.codes]
        elif first or len(words) < len(numbers) or is_number(words[0]):
            # R would make a level of every number, because of one typing mistake.
            remedy = "" if first else f" If these are categories, write factor({column})."
            why = f"is {words[0][:40]!r}, not a number such as 1.5. Correct it."
            try:
                cells.plain(words[0])
            except ValueError as unclear:
                why = f"is {unclear}"
            raise refuse(list(found.codes).index(found.levels.index(words[0])), why + remedy)
    for function, argument in variable.calls:
        if (function in _ARITHMETIC) == isinstance(values, Categories):
            why = f"{function} cannot be applied to the result of the function inside it."
            raise formula.error(variable.at, why)
        if function in _ARITHMETIC:
            with numpy.errstate(all="ignore"):
                values = _ARITHMETIC[function](values) if len(texts) > 1 else values
        elif function == "C":
            values = replace(values, sum_coded=True)
        elif function == "relevel":
            if (reference := _truth_as_in_r(tidy(argument))) not in values.levels:
                why = f"{column} has no level {argument!r}. {suggest(argument, values.levels)}"
                raise formula.error(variable.at, why)
            old, levels = values.levels, sorted(values.levels, key=lambda each: each != reference)
            moved = numpy.array([levels.index(level) for level in old])
            values = Categories(levels, moved[values.codes])
    if len(found.levels) < 2:
        why = f"{column} is {texts[0][:40]!r} in every row that is used, so it tells nothing."
        raise formula.error(variable.at, f"{why} Leave it out, or loosen the filter.")
    if not isinstance(values, Categories):
        for row in numpy.flatnonzero(~(abs(values) < 1e100))[:1]:
            why = f"is {texts[row]}, so {variable.label} has no usable value. Leave such rows out."
            raise refuse(row, why)
    return values


def design_columns(formula: Formula, terms: Sequence[Term], values: Values) -> list[DesignColumn]:
    """A factor in a term loses its reference level if earlier terms hold the rest of the term."""
    columns: list[DesignColumn] = []
    spans_intercept = INTERCEPT in terms
    for n, term in enumerate(terms):
        parts, at = [], max((each.at for each in term), default=0)
        for variable in sorted(term, key=formula.variables.index):
            own, rest = values[variable], term - {variable}
            if not isinstance(own, Categories):
                parts.append([(variable.label, own)])
                continue
            if len(own.levels) > MOST_TERMS:
                why = (
                    f"{variable.label} has {len(own.levels):,} levels, too many for fixed effects."
                )
                raise formula.error(variable.at, f"{why} Write + (1 | {variable.column}).")
            contrasted = spans_intercept and (not rest or any(rest <= old for old in terms[:n]))
            parts.append([(variable.label + k, v) for k, v in _coded(own, contrasted)])
            spans_intercept = True
        if len(columns) + math.prod(map(len, parts)) > MOST_TERMS:
            raise formula.error(at, f"that makes over {MOST_TERMS} terms. Use fewer.")
        for backwards in product(*reversed(parts)):
            name = ":".join(label for label, _ in reversed(backwards)) or "(Intercept)"
            ones = numpy.ones(len(values[formula.outcome]))
            columns.append(DesignColumn(name, math.prod((v for _, v in backwards), start=ones), at))
    return columns


def matrix(columns: Sequence[DesignColumn]) -> Any:
    return numpy.column_stack([each.values for each in columns])


def first_redundant(design: Any) -> int | None:
    """The first column that those before it determine, by the tolerance of R's lm."""
    lengths, left = numpy.linalg.norm(design, axis=0), numpy.zeros(design.shape[1])
    diagonal = numpy.diag(numpy.linalg.qr(design / numpy.where(lengths, lengths, 1), mode="r"))
    left[: len(diagonal)] = abs(diagonal)
    return next((int(n) for n in numpy.flatnonzero(left < 1e-7)), None)


def _coded(factor: Categories, contrasted: bool) -> list[tuple[str, Any]]:
    dummies = [(level, 1.0 * (factor.codes == n)) for n, level in enumerate(factor.levels)]
    if contrasted and factor.sum_coded:
        return [(str(n), each - dummies[-1][1]) for n, (_, each) in enumerate(dummies[:-1], 1)]
    return dummies[contrasted:]


def coding_note(formula: Formula, values: Values) -> list[str]:
    said = []
    for variable in (each for each in formula.variables if any(each in t for t in formula.fixed)):
        if isinstance(own := values[variable], Categories) and own.sum_coded:
            numbered = ", ".join(f"{n} is {level}" for n, level in enumerate(own.levels[:-1], 1))
            said.append(f"{variable.column} against the mean of its levels ({numbered})")
        elif isinstance(own, Categories):
            said.append(f"{variable.column} against {own.levels[0]}")
    return [f"Contrasts: {'; '.join(said)}."] if said else []
