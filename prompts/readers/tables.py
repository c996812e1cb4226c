"""Rows from a user's table, in whichever format it was saved."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from probedeck.errors import InputError, Warn, warn_user
from probedeck.prompts.cells import column_levels, column_name
from probedeck.prompts.item import Value, spell
from probedeck.prompts.readers.binary import parquet_rows, sheet_text
from probedeck.prompts.readers.delimited import delimited_rows
from probedeck.prompts.readers.jsonrows import IS_JSON, json_rows
from probedeck.prompts.readers.textfile import decode, read_bytes

_FENCE = re.compile(r"\A\s*```\w*(?=\s)|(?<=\n)```\s{0,9}\Z")


class Row(NamedTuple):
    line: int
    values: dict[str, Any]


@dataclass
class Table:
    name: str
    rows: list[Row]
    typed: bool
    """JSON keeps numbers and lists; every cell of a CSV file is text."""
    around: dict[str, Any] = field(default_factory=dict)
    """The other keys of a JSON object that holds the rows."""
    headings: dict[str, str] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list({name: None for row in self.rows for name in row.values})

    def heading(self, column: str) -> str:
        """As the file spells it."""
        return self.headings.get(column, column).strip("\ufeff\u200b").strip()

    def error(self, row: Row, message: str) -> InputError:
        return InputError(f"{self.name}, line {row.line}: {message}")

    def require(self, names: Collection[str]) -> None:
        columns = self.columns
        if missing := [name for name in names if name not in columns]:
            raise InputError(
                f"{self.name} has no column {' or '.join(map(repr, missing))}. "
                f"Its columns are: {', '.join(columns)[:300]}. Rename or add one."
            )

    def text(self, row: Row, column: str) -> str | None:
        value = row.values.get(column)
        if isinstance(value, list | dict):
            raise self.error(row, f"{column} must be text, not {value!r:.40}.")
        return None if value is None else spell(value)

    def infer_types(self, columns: Collection[str]) -> None:
        """Give each level one spelling, and convert columns of true/false or whole numbers."""
        for name in columns:
            cells = [row.values for row in self.rows if isinstance(row.values.get(name), Value)]
            if levels := column_levels([cell[name] for cell in cells], self.typed):
                for cell in cells:
                    cell[name] = levels[spell(cell[name])]


def read_table(
    path: Path,
    expected: Collection[str] = (),
    encoding: str | None = None,
    warn: Warn = warn_user,
    as_typed: bool = False,
) -> Table:
    """The `expected` columns tell a header from a title. With `as_typed`, a JSON number that
    would print otherwise, such as 5.00, is `Typed` text."""
    name = "standard input" if str(path) == "-" else str(path)
    data, around, headings, typed = read_bytes(path), dict[str, Any](), dict[str, str](), True
    if data.startswith(b"PAR1"):
        rows = parquet_rows(name, data)
    elif data.startswith(b"PK\x03\x04"):
        rows = delimited_rows(name, sheet_text(name, data, expected, warn), expected, headings)
        typed = False
    elif data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old Office file or has a password. Save it as plain .xlsx.")
    else:
        text = decode(name, data, encoding, warn)
        del data
        if text[:99].lstrip().startswith("```"):  # Pasted from a chat or a README.
            text = _FENCE.sub("", text)
        if typed := IS_JSON.match(text) is not None:
            rows, around = json_rows(name, text, expected, as_typed)
        else:
            rows = delimited_rows(name, text, expected, headings)
    table = Table(name, [], typed, around, headings)
    for line, given in rows:
        if not isinstance(given, dict):
            raise InputError(f"{name}, line {line}: a row must be a JSON object, in {{braces}}.")
        values = {column_name(key): value for key, value in given.items()} if typed else given
        if len(values) < len(given):
            raise InputError(f"{name}, line {line}: two keys differ in case alone. Rename one.")
        if typed and not values.keys() <= headings.keys():
            headings.update(zip(values, given, strict=True))
        if values:
            table.rows.append(Row(line, values))
    if not table.rows:
        raise InputError(f"{name} has no rows. Check that it is the right file.")
    return table
