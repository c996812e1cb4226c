"""Rows from CSV and its kin, as people, scripts, spreadsheets and R save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from statistics import median_low
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.cells import column_name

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


def _find_header(text: str, expected: Collection[str]) -> tuple[int, str, list[str]]:
    """The first line that names an expected column, is as wide as the rows below, and has
    several cells; or that comes nearest. The lines above it are titles."""
    lines, best = text[:200_000].split("\n"), ((False,) * 3, 0, ",", list[str]())
    for at, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        delimiter = _delimiter(line[:5000], (sample := "\n".join(lines[at : at + 40]))[:10_000])
        found = list(_split(sample, delimiter, skipinitialspace=True))
        if found and found[0][0] == 1:
            names = list(map(column_name, found[0][1]))
            widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in found]
            own, usual = widths[0], median_low(widths)
            rank = (bool({*names} & {*expected}), min(own, usual) > 1, own >= usual - 1)
            # A heading can take several lines, but a stray quote must not swallow rows.
            end = at + 1 + sum(cell.count("\n") for cell in found[0][1] if f'"{cell}"' in sample)
            best = max(best, (rank, end, delimiter, found[0][1]), key=lambda each: each[0])
            if best[0] == (bool(expected), True, True):
                break
    return best[1:]


def delimited_rows(
    name: str, text: str, expected: Collection[str], headings: dict[str, str]
) -> Iterator[tuple[int, Any]]:
    """`headings` is given each column as the file spells it."""
    csv.field_size_limit(1 << 30)
    text = text.rstrip("\x1a")
    if ending := re.search(r"\r*\n|\r", text):
        # Whatever gave the rows Windows or old Mac line ends gave them to the cells too.
        text = text.replace(ending[0], "\n")
    top, delimiter, written = _find_header(text, expected)
    names = list(map(column_name, written))
    headings.update(zip(names, written, strict=True))
    for column in names:
        if column and names.count(column) > 1:
            raise InputError(f"{name}, line {top}: two columns are named {column!r}.")
    *_, header, body = ["", *text.split("\n", top), ""][: top + 2]
    spaced = header.count(delimiter + " ") == header.count(delimiter) > 0
    # Scripts write TSV with no quoting at all, so a stray quote must not join whole rows.
    unquoted = delimiter in ("\t", _NO_DELIMITER)
    bare = list(_split(body, delimiter, quoting=csv.QUOTE_NONE)) if unquoted else []
    whole_lines = bool(bare) and all(len(cells) == len(names) for _, cells in bare)
    try:
        split = _quoted_rows(body, delimiter, spaced)
    except csv.Error as error:
        if not whole_lines:
            raise InputError(
                f"{name}, line {top + error.args[0]}: a quoted cell does not end where it "
                'should. Close the quote, and double each quote inside the cell ("").'
            ) from None
        split = bare
    if whole_lines and len(names) > 1 and len(split) < len(bare):
        split = bare
    if (header.startswith('"') or delimiter == "\t") and all(
        len(cells) == len(names) + 1 and cells[-1] for _, cells in split
    ):
        names.insert(0, "")  # R's write.table gives its row names no heading.
    while len(names) > 1 and not names[-1]:
        names.pop()
    needed = max((i + 1 for i, column in enumerate(names) if column in expected), default=1)
    for line, cells in split:
        if cells == written and len(cells) > 1:
            continue  # Files joined with cat repeat their header.
        if len(cells) < needed or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{name}, line {top + line}: {len(cells)} cells, and the header has "
                f"{len(names)}. Put quotes round any text that holds {delimiter!r} or a line "
                "break, name every column, and remove rows that are not data."
            )
        yield top + line, {column: c for column, c in zip(names, cells, strict=False) if column}


def _quoted_rows(body: str, delimiter: str, spaced: bool) -> list[tuple[int, list[str]]]:
    try:
        return list(_split(body, delimiter, skipinitialspace=spaced, strict=True))
    except csv.Error:  # R's write.table marks a quote inside a cell with a backslash.
        return list(_split(body.replace('\\"', '""'), delimiter, strict=True))
