"""Rows from a user's table, in whichever format it was saved."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from probedeck.errors import InputError, Warn, suggest, warn_user
from probedeck.prompts.files.folders import TABLES
from probedeck.prompts.files.text import decode, plain_line_ends, read_bytes
from probedeck.prompts.item import Value, spell
from probedeck.prompts.tables.binary import Sheet, parquet_rows, read_sheets
from probedeck.prompts.tables.delimited import NoHeader, delimited_rows
from probedeck.prompts.tables.jsonrows import IS_JSON, json_rows
from probedeck.prompts.values.cells import Column, Comma, column_levels, is_ambiguous
from probedeck.prompts.values.headings import column_name, stored_heading

_FENCE = re.compile(r"\A\s*```\w*(?=\s)|(?<=\n)```\s{0,9}\Z")
_HEADER = re.compile(r'[\w" -]{0,30}([\t,;|][\w" -]{0,30})+')
_USUAL_COMMAS: dict[str, Comma] = {",": "thousands", ";": "unknown"}
"""Spreadsheets part cells by semicolons where commas mark decimals, but other programs do too."""
Cells = dict[str, Any]
"""By column: texts, or any JSON values."""


class Row(NamedTuple):
    line: int
    values: Cells
    sheet: str = ""
    """If the table's rows come from several."""


@dataclass
class Table:
    name: str
    rows: list[Row]
    typed: bool
    """JSON keeps numbers and lists; every cell of a CSV file is text."""
    around: dict[str, Any] = field(default_factory=dict)
    """The other keys of a JSON object that holds the rows."""
    headings: dict[str, str] = field(default_factory=dict)
    unit: str = "line"
    """What a row's number counts."""
    usual_comma: Comma = "thousands"
    """What the file's format suggests that a comma in a number is."""
    stated_comma: Comma | None = None
    _meanings: dict[str, Column] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list({name: None for row in self.rows for name in row.values})

    def named(self, typed: str) -> str:
        """The column that a user means."""
        if (name := stored_heading(typed, columns := self.columns)) not in columns:
            raise InputError(f"{self.name} has no column {typed!r}. {suggest(typed, columns)}")
        return name

    def heading(self, column: str) -> str:
        """As the file spells it."""
        return self.headings.get(column, column).strip("\ufeff\u200b").strip()

    def place(self, row: Row) -> str:
        sheet = f", sheet {row.sheet!r}" if row.sheet else ""
        return f"{self.name}{sheet}, {self.unit} {row.line}"

    def error(self, row: Row, message: str) -> InputError:
        return InputError(f"{self.place(row)}: {message}")

    def cells(self, column: str) -> list[Any]:
        return [row.values.get(column) for row in self.rows]

    def column(self, name: str) -> Column:
        """What a comma is, the column's own cells say, or else the user, or else the table."""
        if name not in self._meanings:
            own = Column.of(cells := self.cells(name))
            if own.comma != "thousands" and (unclear := list(filter(is_ambiguous, cells))):
                own = replace(own, comma=self._settled(own.comma, unclear))
            self._meanings[name] = own
        return self._meanings[name]

    def _settled(self, shown: Comma, unclear: list[str]) -> Comma:
        has_points = any("." in cell for cell in unclear)
        if shown == "decimal" and self.usual_comma == "thousands" and has_points:
            shown = "unknown"  # In such a file, one slip must not make thousands of 1.234.
        if shown in ("unseen", "unknown") and self.stated_comma:
            return self.stated_comma
        return self._comma if shown == "unseen" else shown

    @cached_property
    def _comma(self) -> Comma:
        columns = [Column.of(self.cells(name)) for name in self.columns]
        shown = {each.comma for each in columns if each.kind == "number"} - {"unseen"}
        if self.usual_comma == "thousands":
            shown.add("thousands")
        return "unknown" if len(shown) > 1 else next(iter(shown), self.usual_comma)

    def require(self, names: Collection[str]) -> None:
        columns = self.columns
        if missing := [name for name in names if name not in columns]:
            raise self.lacks(missing, "Rename or add one.")

    def lacks(self, names: Collection[str], remedy: str) -> InputError:
        return InputError(
            f"{self.name} has no column {' or '.join(map(repr, names))}. "
            f"Its columns are: {', '.join(self.columns)[:300]}. {remedy}"
        )

    def texts(self, column: str) -> list[str]:
        return [spell(cell).strip() for cell in self.cells(column)]

    def text(self, row: Row, column: str) -> str | None:
        value = row.values.get(column)
        if isinstance(value, list | dict):
            raise self.error(row, f"{column} must be text, not {value!r:.40}.")
        return None if value is None else spell(value)

    def infer_types(self, columns: Collection[str]) -> None:
        """Give each level one spelling, and convert columns of true/false or whole numbers."""
        for name in columns:
            cells = [row.values for row in self.rows if isinstance(row.values.get(name), Value)]
            values = [cell[name] for cell in cells]
            # 12.000 is not the level 12 where points group thousands.
            stays_text = self.typed or any(map(self.column(name).decides, values))
            if levels := column_levels(values, stays_text):
                for cell in cells:
                    cell[name] = levels[spell(cell[name])]


def read_table(
    path: Path,
    expected: Collection[str] = (),
    encoding: str | None = None,
    warn: Warn = warn_user,
    as_typed: bool = False,
    columns: Sequence[str] = (),
    lines_as: str | None = None,
) -> Table:
    """The `expected` columns tell a header from a title, and `columns` stand in for a header.
    With `as_typed`, a JSON number that would print otherwise, such as 5.00, is `Typed` text.
    `lines_as` names the one column of a file that is plain text, with a row for each line."""
    name, data = "standard input" if str(path) == "-" else str(path), read_bytes(path)
    if data.startswith(b"PAR1"):
        table = _keyed(name, parquet_rows(name, data), {}, "row")
    elif data.startswith(b"PK\x03\x04"):
        table = _workbook(name, read_sheets(name, data), expected, columns, warn)
    elif data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old Office file or has a password. Save it as plain .xlsx.")
    else:
        text = decode(name, data, encoding, warn)
        del data
        if text[:99].lstrip().startswith("```"):  # Pasted from a chat or a README.
            text = _FENCE.sub("", text)
        if IS_JSON.match(text):
            table = _keyed(name, *json_rows(name, text, expected, as_typed))
        elif lines_as and not columns and _is_plain_text(path, text, expected):
            lines = enumerate(plain_line_ends(text).split("\n"), 1)
            table = Table(name, [Row(n, {lines_as: t}) for n, t in lines if t.strip()], False)
        else:
            table = _delimited(name, text, expected, columns, warn)
    if not table.rows:
        raise InputError(f"{name} has no rows. Check that it is the right file.")
    return table


def _is_plain_text(path: Path, text: str, expected: Collection[str]) -> bool:
    """Unless its name, a header, or a tab in every line makes it a table."""
    lines = [line for line in text[:10_000].splitlines() if line.strip()][:20]
    headers = (re.split(r"[\t,;|]", line) for line in lines[:5] if _HEADER.fullmatch(line))
    return not (
        {suffix[1:].lower() for suffix in path.suffixes} & {*TABLES}
        or any(column_name(cell.strip('" ')) in expected for cells in headers for cell in cells)
        or all("\t" in line.strip() for line in lines)
    )


def _keyed(name: str, rows: Iterable[tuple[int, Any]], around: dict[str, Any], unit: str) -> Table:
    """From rows that name their own cells."""
    table = Table(name, [], True, around, unit=unit)
    for line, given in rows:
        if not isinstance(given, dict):
            raise table.error(Row(line, {}), "a row must be a JSON object, in {braces}.")
        row = Row(line, {column_name(key): value for key, value in given.items()})
        if len(row.values) < len(given):
            raise table.error(row, "two keys differ in case alone. Rename one.")
        if not row.values.keys() <= table.headings.keys():
            table.headings.update(zip(row.values, given, strict=True))
        if row.values:
            table.rows.append(row)
    return table


def _delimited(
    name: str, text: str, expected: Collection[str], columns: Sequence[str], warn: Warn
) -> Table:
    numbered, headings, delimiter = delimited_rows(name, text, expected, columns, warn)
    rows = [Row(line, values) for line, values in numbered if values]
    return Table(name, rows, False, {}, headings, "line", _USUAL_COMMAS.get(delimiter, "unseen"))


def _workbook(
    name: str, sheets: list[Sheet], expected: Collection[str], columns: Sequence[str], warn: Warn
) -> Table:
    """The sheet that names the most expected columns, or else the longest, with those like it."""
    tables, errors, notes = dict[str, Table](), dict[str, InputError](), dict[str, list[str]]()
    for title, text, _, own in (sheet for sheet in sheets if sheet.is_visible):
        place = f"{name}, sheet {title!r}" if len(sheets) > 1 else name
        notes[title] = [f"{place}: {note}." for note in own]
        try:
            tables[title] = _delimited(place, text, expected, columns, notes[title].append)
        except InputError as error:  # A sheet of remarks need not be a table.
            errors[title] = error

    main = max(
        tables.values(),
        key=lambda own: (len(own.headings.keys() & expected), len(own.rows)),
        default=Table(name, [], False),
    )
    header = {*main.columns}
    for sheet in (each for each in sheets if each.title in errors):
        if not header:
            raise errors[sheet.title]
        if _is_part(sheet, errors[sheet.title], main, expected):
            raise InputError(f"{errors[sheet.title]} To leave that sheet out, hide it.")
    read = {
        title: own
        for title, own in tables.items()
        if _has_most(own.columns, header) and header.intersection(expected) <= {*own.columns}
    }
    for note in (note for title in read for note in notes[title]):
        warn(note)
    if left := [repr(sheet.title) for sheet in sheets if sheet.title not in read]:
        warn(
            f"{name}: hidden sheets and those with other columns were left out: {', '.join(left)}."
        )
    if len(read) <= 1:
        return replace(main, usual_comma="thousands")
    ours = "data_sheet" if "sheet" in header else "sheet"
    warn(f"{name}: the rows of {', '.join(map(repr, read))} were joined, with a column {ours}.")
    rows = [
        Row(row.line, row.values | {ours: title}, title)
        for title, own in read.items()
        for row in own.rows
    ]
    return Table(name, rows, False, {}, main.headings)


def _has_most(names: Iterable[str], header: set[str]) -> bool:
    return 2 * len(header & {*names}) > len(header)


def _is_part(sheet: Sheet, error: InputError, main: Table, expected: Collection[str]) -> bool:
    """Whether a sheet that could not be read may hold rows of the table."""
    words = map(column_name, re.findall(r'"([^"]*)"', sheet.text[:10_000]))
    is_longer = sheet.text.count("\n") > main.rows[-1].line
    return (
        _has_most(words, {*main.columns})
        or (isinstance(error, NoHeader) and error.width == len(main.columns))
        or (is_longer and main.headings.keys().isdisjoint(expected))
    )
