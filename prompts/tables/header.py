"""Whether a table's first row is its header, and whether its last row is a total."""

import re
from collections.abc import Collection, Mapping, Sequence
from statistics import mean
from textwrap import shorten

from probedeck.errors import InputError
from probedeck.prompts.values.amounts import is_number
from probedeck.prompts.values.cells import Column, column_name

NAME_THEM = "name the columns with --columns A,B,… or, in a study, with columns = […] under [data]"
_PHRASE = re.compile(r"\S+\s+\S+\s+\S.*|.{2,}[.?!。？！]\W*", re.S)
_YEAR = re.compile(r"(19|20)\d\d")
_USUAL_HEADING = re.compile(
    r"(id|item|name|word|noun|verb|adjective|subject|sentence|text|condition|category|type)s?\d?"
    r"|stimul(us|i)|\w+_\w+"
)
_TOTAL = re.compile(r"\W*(grand |sub-?)?(totals?|sum|mean|average|overall)\W*", re.I)


class NoHeader(InputError):
    def __init__(self, place: str, first_row: Sequence[str]) -> None:
        self.first_row, self.width = list(first_row), len(first_row)
        shown = shorten(", ".join(first_row), 80, placeholder=" …")
        super().__init__(
            f"{place} looks like data and not like a header: {shown!r}. The table has "
            f"{self.width} column{'s' if self.width > 1 else ''}. Give it a header, or "
            f"{NAME_THEM}. If that row is the header, give the names that it has."
        )


def counts_columns(cells: Sequence[str]) -> bool:
    """pandas heads columns that have no names with 0, 1, 2."""
    numbers = list(cells[not cells[0] :])
    return len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))


def is_data(
    first: Sequence[str], below: Sequence[Sequence[str]], expected: Collection[str]
) -> bool:
    """A heading is unlike the cells under it. Words over words give no sign, so only a usual
    heading shows that they are a header."""
    in_series = [] if any(map(_series, below[:1])) else _series(first)
    like, unlike = 0, int(bool(in_series))
    for at, cell in enumerate(map(str.strip, first)):
        others = [row[at].strip() for row in below if at < len(row)]
        form, forms = _form(cell), set(map(_form, others)) - {"missing"}
        recurs = 10 * others.count(cell) > len(others)
        if column_name(cell) in expected and not recurs:
            return False
        if not cell and at == 0 and all(others):  # The index that pandas and R write.
            unlike += 1
        elif not forms or form == "missing" or cell in in_series:
            continue
        elif form in forms:
            like += form != "word" or recurs
        elif forms in ({"figures"}, {"truth"}):
            return False
        else:
            unlike += 1
    if like == unlike == 0:
        return bool(below) and not any(
            _USUAL_HEADING.fullmatch(cell.strip().lower()) for cell in first
        )
    return like >= unlike and not counts_columns(first)


def _form(cell: str) -> str:
    if Column("number").meaning(cell) is None or not any(map(str.isalnum, cell)):
        return "missing"
    if is_number(cell) or not any(map(str.isalpha, cell)):
        return "figures"
    if cell.lower() in ("yes", "no", "true", "false"):
        return "truth"
    return "phrase" if _PHRASE.fullmatch(cell) else "word"


def _series(row: Sequence[str]) -> list[str]:
    """Years in their order, or three or more raters or trials that are counted."""
    cells = [cell for cell in map(str.strip, row) if is_number(cell)]
    are_years = all(map(_YEAR.fullmatch, cells)) and cells == sorted(set(cells))
    are_counted = cells == [str(n + 1) for n in range(len(cells))]
    return cells if (are_years and len(cells) > 1) or (are_counted and len(cells) > 2) else []


def is_total(rows: Sequence[Mapping[str, str]]) -> bool:
    """Whether the last row names no item, and holds sums or means of the columns above it."""
    *above, last = rows
    words = [cell for cell in last.values() if _form(cell) in ("word", "phrase")]
    if len(above) < 2 or len(words) > 1 or not all(map(_TOTAL.fullmatch, words)):
        return False
    fits = [
        _adds_up([row.get(name, "") for row in above], cell)
        for name, cell in last.items()
        if is_number(cell)
    ]
    is_unnamed = not next(iter(last.values()), "").strip()
    return any(fits) and (bool(words) or (is_unnamed and all(fits)))


def _adds_up(cells: list[str], total: str) -> bool:
    column = Column.of([*cells, total])
    numbers = [n for n in map(column.meaning, cells) if isinstance(n, int | float)]
    if len(set(numbers)) < 2:  # Every cell of a constant column is its mean.
        return False
    figures = (sum(numbers), mean(numbers))
    return column.meaning(total) in {round(n, digits) for n in figures for digits in range(1, 16)}
