"""Rows from CSV and its kin, as people, scripts, spreadsheets and R save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from statistics import median_low, mode
from typing import Any, NamedTuple

from probedeck.errors import InputError, Warn
from probedeck.prompts.tables.header import NAME_THEM, NoHeader, counts_columns, is_data, is_total
from probedeck.prompts.values.cells import column_name

HEADER_WITHIN_LINES = 50
_NO_DELIMITER = "\x1f"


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
    marks = [mark for mark in ",\t;|" if mark in header] + [" "] * ('" "' in header)
    if len(marks) > 1:
        from clevercsv import Detector

        found = Detector().detect(sample, marks) or Detector().detect(header, marks)
        marks = [found.delimiter] if found and found.delimiter else marks
    return marks[0] if marks else _NO_DELIMITER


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
            is_named = bool({*map(column_name, cells)} & {*expected})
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
    needed = max((i + 1 for i, column in enumerate(names) if column in expected), default=1)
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
