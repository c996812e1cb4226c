"""Tables that are not text: Excel workbooks and Parquet files."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import chain
from typing import Any

import orjson

from probedeck.errors import InputError, Warn
from probedeck.prompts.cells import column_name
from probedeck.prompts.item import spell
from probedeck.prompts.limits import MOST_CELLS, MOST_LINES, check_count, check_size
from probedeck.prompts.readers.textfile import unpacking

_DRESSING = re.compile(r'"([^"]*)"|\\(.)|[_*].|\[\$([^\]-]*)[^\]]*\]|\[\w+\]')
_AROUND = rf'(?:{_DRESSING.pattern}|[^#0?,;"\\_*[])*+'
_FORMAT = re.compile(
    rf"(?P<before>{_AROUND})(?P<grouped>#,##)?(?P<digits>0+(?:\.0+)?)(?P<after>{_AROUND})(?:;.*)?"
)
# openpyxl shows none of these when it reads a row at a time.
_UNSEEN = {
    rb'(?<!"str")><f>[^<]*</f>(<v ?/>|<v></v>)?</c>': "uncomputed formulas. Save it in Excel first",
    rb'<mergeCell ref="\D+(\d+):\D++(?!\1")': "merged rows, empty after the first. Fill each cell",
    rb'<row [^>]*hidden="[1t]': "hidden rows, which were read. Delete them to leave them out",
}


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


def sheet_text(name: str, data: bytes, expected: Collection[str], warn: Warn) -> str:
    """As CSV, the first visible sheet that names an expected column, or else the longest."""
    from openpyxl import load_workbook

    with unpacking(name), warnings.catch_warnings(action="ignore"):
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if "xl/workbook.xml" not in [member.filename for member in members]:
            raise InputError(f"{name} is an archive or a document. Unpack it, or save it as CSV.")
        check_size(name, sum(member.file_size for member in members))
        book, size = load_workbook(io.BytesIO(data), read_only=True, data_only=True), 0
        sheets: dict[str, tuple[list[list[str]], list[str]]] = {}
        for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs state too few rows.
            rows, doubts = sheets[sheet.title] = [], []
            for row in sheet.iter_rows():
                check_count(name, size := size + len(row) + 1, MOST_CELLS, "cells")
                rows.append([_shown(cell, doubts) for cell in row])
    titles = [title for title, (rows, _) in sheets.items() if any(map(any, rows))]
    if not titles:
        return ""
    named = [t for t in titles if {*map(column_name, chain(*sheets[t][0][:50]))} & {*expected}]
    longest = max(titles, key=lambda title: sum(map(any, sheets[title][0])))
    rows, doubts = sheets[title := named[0] if named else longest]
    if len(titles) > 1:
        warn(f"{name} has {len(titles)} sheets, and only {title!r} was read.")
    if doubts:
        what = f"{len(doubts):,} cells are rounded, or may look otherwise on screen"
        warn(f"{name}: {what}. {doubts[0]}. Format them as General or Text to keep what is typed.")
    source = book[title]._get_source().read()
    for pattern, what in _UNSEEN.items():
        if re.search(pattern, source):
            warn(f"{name} has {what}.")
    width = max(len(row) for row in rows if any(row))
    check_count(name, width * len(rows), MOST_CELLS, "cells")
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()


def _shown(cell: Any, doubts: list[str]) -> str:
    """The cell as the spreadsheet shows it: $5.00 is stored as 5, with a format."""
    value, form = cell.value, cell.number_format
    if isinstance(value, str):  # Excel stores a carriage return as _x000D_.
        return re.sub("_x(00[01][0-9A-F]|005F)_", lambda code: chr(int(code[1], 16)), value)
    if value is None or isinstance(value, bool):
        return spell(value).upper()
    text = shown = f"{value:.15g}" if isinstance(value, float) else _text(value)
    parts = _FORMAT.fullmatch(form)
    if parts and isinstance(value, int | float) and (value > 0 or ";" not in form):
        number = abs(Decimal(text)) * (100 if "%" in _DRESSING.sub("", form) else 1)
        rounded = number.quantize(Decimal(parts["digits"]), context=Context(400, ROUND_HALF_UP))
        digits = format(rounded, ",f" if parts["grouped"] else "f").zfill(len(parts["digits"]))
        before, after = (_DRESSING.sub(r"\1\2\3", parts[side]) for side in ("before", "after"))
        shown = f"{'-' * (value < 0)}{before}{digits}{after}"
        if rounded == number:
            return shown
    if form not in ("General", "GENERAL", "@"):
        doubts.append(f"{cell.coordinate} holds {text} in the format {form!r}, read as {shown}")
    return shown
