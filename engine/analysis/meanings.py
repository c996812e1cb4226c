"""The cells of data frames and tidy tables, which hold numbers as numbers."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import Any

from probedeck.prompts.golds import value_of
from probedeck.prompts.item import StoredItem, Value
from probedeck.prompts.values.cells import is_number, stored_column, unit_of

_LARGEST = 10**308
"""A float holds no more."""


def give_numbers(
    rows: Sequence[dict[str, Any]], docs: Sequence[StoredItem], columns: Collection[str]
) -> None:
    """In place, for golds, answers and options, if every item asks for a number or has a scale."""
    if not all(doc.get("kind") == "number" or _is_scale(doc["options"]) for doc in docs):
        return
    for row, name in product(rows, columns):
        if row.get(name) and (value := value_of(row[name])) is not None and abs(value) < _LARGEST:
            row[name] = _number(value)


def _is_scale(options: Sequence[str]) -> bool:
    return bool(options) and all(is_number(each) and not unit_of(each) for each in options)


def give_meanings(
    rows: Sequence[dict[str, Any]], docs: Sequence[StoredItem], texts: Collection[str] = ()
) -> None:
    """In place, for all the columns but `texts`."""
    for name in {name for row in rows for name in row}.difference(texts):
        cells = {cell for row in rows if isinstance(cell := row.get(name), str)}
        if meanings := _meanings(name.removesuffix("_input"), cells, docs):
            for row in (row for row in rows if isinstance(row.get(name), str)):
                row[name] = meanings[row[name]]


def _meanings(name: str, cells: set[str], docs: Sequence[StoredItem]) -> Mapping[str, Value | None]:
    """Nothing if the column stays text, as it does with 007, yes and no, or both $ and %."""
    if {cell.lower() for cell in cells} - {""} in ({"true"}, {"false"}, {"true", "false"}):
        return {cell: cell.lower() == "true" if cell else None for cell in cells}
    if not any(map(is_number, cells)) or len(set(map(unit_of, cells)) - {""}) > 1:
        return {}
    column = stored_column(name, cells, docs)
    found = {cell: column.meaning(cell) for cell in cells}
    are_names = any("." in cell and f"{cell}0" in cells for cell in cells)  # 1.1 and 1.10
    if are_names or any(isinstance(each, str) for each in found.values()):
        return {}
    return {cell: _number(n) if isinstance(n, int) else n for cell, n in found.items()}


def _number(value: Fraction | int) -> float:
    """JSON and pandas cannot hold a whole number of any size."""
    return int(value) if value.denominator == 1 and abs(value.numerator) < 2**53 else float(value)
