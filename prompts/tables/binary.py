"""Tables that are not text: Excel workbooks and Parquet files."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import orjson

from probedeck.errors import InputError
from probedeck.prompts.files.limits import MOST_CELLS, MOST_LINES, check_count, check_size
from probedeck.prompts.files.text import unpacking
from probedeck.prompts.item import spell

# openpyxl shows none of these when it reads a row at a time.
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"[^>]*(?<!"str")><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_HIDDEN_ROW = re.compile(rb'<row [^>]*hidden="[1t]')
_DRESSED = re.compile(r'[%$¢-¥\u20a0-\u20c0]|"\s*\w|^(?!yyyy\\?-mm\\?-dd).*(yy|mmm|\bdd?\b)')
"""A format that shows the value otherwise: with a sign or a unit, or as another form of date."""


class Sheet(NamedTuple):
    title: str
    text: str
    """Its stored values, as CSV."""
    is_visible: bool
    notes: list[str]


def parquet_rows(name: str, data: bytes) -> Iterable[tuple[int, Any]]:
    from pyarrow import BufferReader, parquet

    with unpacking(name):
        file, size = parquet.ParquetFile(BufferReader(data)), 0
        check_count(name, file.metadata.num_rows, MOST_LINES, "rows")
        check_count(name, file.metadata.num_rows * file.metadata.num_columns, MOST_CELLS, "cells")
        for batch in file.iter_batches(100, use_threads=False):
            check_size(name, size := size + batch.nbytes)
        table = file.read(use_threads=False)
        if len({*table.column_names}) < table.num_columns:
            raise InputError(f"{name} has two columns of one name. Rename one.")
        if any("pandas.period" in f"{each.type} {each.metadata}" for each in table.schema):
            raise InputError(f"{name} has pandas periods, stored as codes. Save them as text.")
        columns = {n: _cells(table[n]) for n in table.column_names if "__index_level" not in n}
        # pandas describes an evenly spaced index, and does not store it.
        for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] not in (None, *columns):
                columns[str(index["name"])] = range(index["start"], index["stop"], index["step"])
        rows = list(zip(*columns.values(), strict=True))
    return enumerate((dict(zip(columns, row, strict=True)) for row in rows), 1)


def _cells(column: Any) -> Any:
    """As JSON's values, so that dates become text and NaN nothing."""
    if column.type in ("halffloat", "float", "double"):
        # By its digits, or else 0.1 in 32 bits would be 0.10000000149011612.
        texts = map(str, column.to_numpy())
        return [None if text == "nan" else text if "inf" in text else float(text) for text in texts]
    return orjson.loads(orjson.dumps(column.to_pylist(), _text, orjson.OPT_PASSTHROUGH_DATETIME))


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return f"{value:f}" if isinstance(value, Decimal) else str(value).removesuffix(" 00:00:00")


def read_sheets(name: str, data: bytes) -> list[Sheet]:
    """Those that are not empty."""
    from openpyxl import load_workbook

    with unpacking(name), warnings.catch_warnings(action="ignore"):
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if "xl/workbook.xml" not in [member.filename for member in members]:
            raise InputError(f"{name} is an archive or a document. Unpack it, or save it as CSV.")
        check_size(name, sum(member.file_size for member in members))
        book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return [sheet for each in book.worksheets if (sheet := _sheet(name, each))]


def _sheet(name: str, sheet: Any) -> Sheet | None:
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Some programs state too few rows.
    rows, width, dressed = list[list[str]](), 0, dict[int, str]()
    for cells in sheet.iter_rows():
        check_count(name, (width := max(width, len(cells))) * len(rows), MOST_CELLS, "cells")
        rows.append(list(map(_stored, cells)))
        for cell in (each for each in cells if each.value and not isinstance(each.value, str)):
            if _DRESSED.search(cell.number_format):
                dressed.setdefault(cell.column, f"{cell.coordinate} is {_stored(cell)}")
    if not any(map(any, rows)):
        return None
    rows = [row + [""] * (width - len(row)) for row in rows]
    source, notes = sheet._get_source().read(), []
    for merged in _MERGED.findall(source):
        left, top, _, bottom = range_boundaries(merged.decode())
        for row in rows[top:bottom] if left <= width else ():
            if any(row):  # A condition that is merged over its rows holds for each of them.
                row[left - 1] = rows[top - 1][left - 1]
    if dressed:
        notes.append(
            f"cells are read without their format, so {', '.join(list(dressed.values())[:3])}. "
            "To print them otherwise, format them in the template, or save the sheet as CSV"
        )
    if formula := _UNCOMPUTED.search(source):
        notes.append(
            f"uncomputed formulas, as in {formula[1].decode()}, are empty. Save it in Excel first"
        )
    if _HIDDEN_ROW.search(source):
        notes.append("hidden rows were read. Delete them to leave them out")
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return Sheet(sheet.title, text.getvalue(), sheet.sheet_state == "visible", notes)


def _stored(cell: Any) -> str:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # A code, such as 007.
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, str):  # Excel stores a carriage return as _x000D_.
        return re.sub("_x(00[01][0-9A-F]|005F)_", lambda code: chr(int(code[1], 16)), value)
    if value is None or isinstance(value, bool):
        return spell(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else _text(value)
