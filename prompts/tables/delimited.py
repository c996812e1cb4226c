"""Rows from CSV and its kin, told apart from titles, the header and a row of totals."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import mean, median_low, mode
from textwrap import shorten
from typing import Any, NamedTuple

from probedeck.errors import InputError, Warn
from probedeck.prompts.values.cells import Column, is_number
from probedeck.prompts.values.headings import column_name, is_among

HEADER_WITHIN_LINES = 50
_NO_DELIMITER = "\x1f"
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
        if is_among(cell, expected) and not recurs:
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


def _split(text: str, delimiter: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, **dialect)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(line) from error


def _delimiter(header: str, sample: str) -> str:
    """The header's own mark that gives the most rows its width, and then the most columns. The
    sniffers of csv and clevercsv can take the comma of a heading such as `rt (ms, mean)` for it."""

    def fit(mark: str) -> tuple[bool, int, int]:
        first, *widths = [len(cells) for _, cells in _split(sample, mark)] or [0]
        # All rows can have one cell more: R's row name, or nothing after a last separator.
        return first > 1, max(widths.count(first), widths.count(first + 1)), first

    marks = [mark for mark in "\t;,|" if mark in header] + ([" "] if '" "' in header else [])
    return max(marks, key=fit, default=_NO_DELIMITER)


class _Header(NamedTuple):
    start: int
    """The number of lines above it."""
    end: int
    delimiter: str
    cells: list[str]


def _width(cells: list[str]) -> int:
    """Up to the last cell that is filled, since a spreadsheet pads a title with empty ones."""
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _find_header(lines: list[str], expected: Collection[str]) -> _Header:
    """The first line that names an expected column, is as wide as the rows below, and has
    several cells; or that comes nearest. The lines above it are titles."""
    best = (False,) * 3, _Header(0, 0, ",", [])
    for at, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        delimiter = _delimiter(line[:5000], (sample := "\n".join(lines[at : at + 40]))[:10_000])
        found = list(_split(sample, delimiter, skipinitialspace=True))
        if found and found[0][0] == 1:
            cells, usual = found[0][1], median_low(_width(row) for _, row in found)
            is_named = any(is_among(cell, expected) for cell in cells)
            is_spread = sum(bool(cell.strip()) for cell in cells) > 1 or _width(cells) == usual
            has_several = is_spread and usual > 1 and (len(found) > 1 or is_named)
            rank = (is_named, has_several, _width(cells) >= usual - 1)
            # A heading can take several lines, but a stray quote must not swallow rows.
            end = at + 1 + sum(cell.count("\n") for cell in cells if f'"{cell}"' in sample)
            best = max(best, (rank, _Header(at, end, delimiter, cells)), key=lambda each: each[0])
            if best[0] == (bool(expected), True, True):
                break
    return best[1]


def _stated_header(name: str, lines: list[str], columns: Sequence[str]) -> _Header:
    """No line is a header, unless the first has these very names."""
    sample = "\n".join(lines[:HEADER_WITHIN_LINES])

    def width(cells: list[str]) -> int:
        """Without any empty cells beyond the named ones."""
        return max(_width(cells), min(len(cells), len(columns)))

    widths = {mark: [width(cells) for _, cells in _split(sample, mark)] for mark in "\t;,| "}
    if not widths[","]:
        return _Header(0, 0, ",", list(columns))

    def fit(mark: str) -> tuple[bool, bool, int]:
        usual = mode(widths[mark])
        return usual > 1 and mark != " ", usual == len(columns), widths[mark].count(usual)

    delimiter = max(widths, key=fit) if len(columns) > 1 else _NO_DELIMITER
    if len(columns) > 1 and (found := mode(widths[delimiter])) != len(columns):
        raise InputError(
            f"{name} has {found} columns, and {len(columns)} are named. Name each one."
        )
    line, first = next(_split(sample, delimiter), (0, [""]))
    same = sum(column_name(a) == column_name(b) for a, b in zip(first, columns, strict=False))
    is_header = 2 * same > len(columns) or counts_columns(first)
    return _Header(0, line if is_header else 0, delimiter, list(columns))


def _check_titles(name: str, lines: list[str], header: _Header, warn: Warn) -> None:
    """Lines just above the header that are as wide as it is may be rows, and the header too."""
    rows = []
    for line in reversed(lines[: header.start]):
        _, cells = next(_split(line, header.delimiter), (0, []))
        if line.startswith("#") or sum(bool(cell.strip()) for cell in cells) < _width(header.cells):
            break
        rows.append(cells)
    if len(rows) > 1 and len(header.cells) > 1:
        raise NoHeader(f"{name}, line {header.start - len(rows) + 1},", rows[-1])
    if rows:
        warn(
            f"{name}: line {header.start + 1} was taken for the header, and what is above it for a "
            f"title. If those are rows, {NAME_THEM}."
        )


def delimited_rows(
    name: str, text: str, expected: Collection[str], columns: Sequence[str], warn: Warn
) -> tuple[list[tuple[int, Any]], dict[str, str], str]:
    """The rows with their lines, each column as the file spells it, and the delimiter."""
    csv.field_size_limit(1 << 30)
    text = text.rstrip("\x1a")
    if ending := re.search(r"\r*\n|\r", text):
        # Whatever gave the rows Windows or old Mac line ends gave them to the cells too.
        text = text.replace(ending[0], "\n")
    lines = text[:200_000].split("\n")
    header = _stated_header(name, lines, columns) if columns else _find_header(lines, expected)
    _, top, delimiter, written = header
    _check_titles(name, lines, header, warn)
    split = _body(name, text, header)
    if not columns and is_data(written, [cells for _, cells in split[:1000]], expected):
        raise NoHeader(f"{name}, line {header.start + 1},", written)
    names = list(map(column_name, written))
    headings = dict(zip(names, written, strict=True))
    for column in names:
        if column and names.count(column) > 1:
            raise InputError(f"{name}, line {top or 1}: two columns are named {column!r}.")
    may_be_from_r = not columns and (lines[header.start].startswith('"') or delimiter == "\t")
    if may_be_from_r and all(len(cells) == len(names) + 1 and cells[-1] for _, cells in split):
        names.insert(0, "")  # R's write.table gives its row names no heading.
    while len(names) > 1 and not names[-1] and not columns:
        names.pop()
    needed = max((i + 1 for i, column in enumerate(names) if is_among(column, expected)), default=1)
    rows = []
    for line, cells in split:
        if len(cells) < needed or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{name}, line {top + line}: {len(cells)} cells, and "
                f"{len(names)} columns are named. Put quotes round "
                f"any text that holds {delimiter!r} or a line break, name every column, and "
                "remove rows that are not data."
            )
        rows.append((top + line, {n: cell for n, cell in zip(names, cells, strict=False) if n}))
    if rows and is_total([cells for _, cells in rows]):
        warn(f"{name}, line {rows.pop()[0]}, sums up the rows above it, and was left out.")
    return rows, headings, delimiter


def _body(name: str, text: str, header: _Header) -> list[tuple[int, list[str]]]:
    """The rows under the header, with their lines counted from there."""
    _, top, delimiter, written = header
    *above, body = [*text.split("\n", top), ""][: top + 1]
    first = above[-1] if above else body.partition("\n")[0]
    spaced = first.count(delimiter + " ") == first.count(delimiter) > 0
    # Scripts write TSV with no quoting at all, so a stray quote must not join whole rows.
    unquoted = delimiter in ("\t", _NO_DELIMITER)
    bare = list(_split(body, delimiter, quoting=csv.QUOTE_NONE)) if unquoted else []
    whole_lines = bool(bare) and all(len(cells) == len(written) for _, cells in bare)
    try:
        split = _quoted_rows(body, delimiter, spaced)
    except csv.Error as error:
        if not whole_lines:
            raise InputError(
                f"{name}, line {top + error.args[0]}: a quoted cell does not end where it "
                'should. Close the quote, and double each quote inside the cell ("").'
            ) from None
        split = bare
    if whole_lines and len(written) > 1 and len(split) < len(bare):
        split = bare
    # Files joined with cat repeat their header.
    return [(line, cells) for line, cells in split if cells != written or len(cells) == 1]


def _quoted_rows(body: str, delimiter: str, spaced: bool) -> list[tuple[int, list[str]]]:
    try:
        return list(_split(body, delimiter, skipinitialspace=spaced, strict=True))
    except csv.Error:  # R's write.table marks a quote inside a cell with a backslash.
        return list(_split(body.replace('\\"', '""'), delimiter, strict=True))
