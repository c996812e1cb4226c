"""Whether a table's first row names its columns, or is data that must not be lost."""

import re
from collections.abc import Collection, Sequence
from textwrap import shorten

from probedeck.errors import InputError
from probedeck.prompts.amounts import is_number
from probedeck.prompts.cells import Column, column_name

NAME_THEM = "name the columns with --columns A,B,… or, in a study, with columns = […] under [data]"
_SENTENCE = re.compile(r"(?:\S+\s+){2,}\S*[.?!。]\W*|.{100,}|.{5,}[。？！]", re.S)


class NoHeader(InputError):
    def __init__(self, place: str, first_row: Sequence[str]) -> None:
        self.first_row, self.width = list(first_row), len(first_row)
        shown = shorten(", ".join(first_row), 80, placeholder=" …")
        super().__init__(
            f"{place} looks like data and not like a header: {shown!r}. The table has "
            f"{self.width} columns. Give it a header, or {NAME_THEM}."
        )


def counts_columns(cells: Sequence[str]) -> bool:
    """pandas heads columns that have no names with 0, 1, 2."""
    numbers = list(cells[not cells[0] :])
    return len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))


def is_data(
    first: Sequence[str], below: Sequence[Sequence[str]], expected: Collection[str]
) -> bool:
    """A heading is unlike the cells under it. With no sign either way, the row is a header."""
    is_like_the_rest = False
    for at, cell in enumerate(map(str.strip, first)):
        others = [row[at].strip() for row in below if at < len(row)]
        if not cell or not others:
            continue
        recurs, kind = 10 * others.count(cell) > len(others), Column.of(others).kind
        if column_name(cell) in expected and not recurs:
            return False
        if kind in ("number", "truth", "list") and Column.of([cell, *others]).kind != kind:
            if any(map(str.isalpha, cell)):
                return False
        elif recurs or _SENTENCE.fullmatch(cell[:100]) or (kind == "number" and is_number(cell)):
            is_like_the_rest = True
    return is_like_the_rest and not counts_columns(first)
