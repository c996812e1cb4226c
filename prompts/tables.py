"""Rows from CSV, TSV or JSON Lines, as people, scripts and spreadsheets save them."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from probedeck.errors import InputError
from probedeck.prompts.item import Value, spell
from probedeck.prompts.limits import DEEPEST_NESTING, TOO_DEEP, is_too_deep
from probedeck.prompts.textfile import read_text

DELIMITERS = ",\t;|"
HEADER_WITHIN_ROWS = 50
# As pandas (1.0) and spreadsheets (1E+00) write them too. A leading zero marks a code.
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.0+|(\.[0-9]+)?E\+0[0-9])?")
_FENCE = re.compile(r"\A\s*```\w*(?=\s)|(?<=\n)```\s{0,9}\Z")
_SURROGATE = re.compile(r"\\ud[89a-f][0-9a-f]{2}", re.I)


class Row(NamedTuple):
    line: int
    values: dict[str, Any]


@dataclass
class Table:
    name: str
    rows: list[Row]
    typed: bool
    """JSON keeps numbers and lists; every cell of a CSV file is text."""

    @property
    def columns(self) -> list[str]:
        return list({name: None for row in self.rows for name in row.values})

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
            tidied = {text: _tidy(text) for text in {spell(cell[name]) for cell in cells}}
            texts, kinds = set(tidied.values()) - {""}, {type(cell[name]) for cell in cells}
            convert: Callable[[str], Value] = str
            if self.typed and kinds == {str}:
                pass
            elif {text.lower() for text in texts} <= {"true", "false"}:
                convert = lambda text: text.lower() == "true"  # noqa: E731
            elif all(_WHOLE_NUMBER.fullmatch(text) and float(text) % 1 == 0 for text in texts):
                convert = lambda text: int(float(text))  # noqa: E731
            elif self.typed:
                continue
            for cell in cells:
                text = tidied[spell(cell[name])]
                cell[name] = convert(text) if text else None


def _tidy(text: str) -> str:
    plain = unicodedata.normalize("NFKC" if text.strip().isdecimal() else "NFC", text)
    return plain.replace("\xa0", " ").strip()


def column_name(header: str) -> str:
    return re.sub(r"\s+", "_", header.strip("\ufeff\u200b").strip().lower())


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Read a file. The header is the row that names most of the `expected` columns."""
    name = "standard input" if str(path) == "-" else str(path)
    text = read_text(path)
    if text[:99].lstrip().startswith("```"):  # Pasted from a chat or a README.
        text = _FENCE.sub("", text)
    is_json = re.match(r'(?:\s*(?:#|//).*\n)*\s*(?:\{\s*["\'}]|\[\s*[{\]])', text) is not None
    rows = list(_json_rows(name, text) if is_json else _delimited_rows(name, text, expected))
    if not rows:
        raise InputError(f"{name} has no rows. Check that it is the right file.")
    return Table(name, rows, is_json)


def parse_options(value: object) -> list[str]:
    """A list, or one written as JSON, as a Python literal or as A|B."""
    if isinstance(value, str):
        text = value.strip()
        value = text.split("|") if text else []
        if text[:1] in ("[", "(") and text[-1:] in ("]", ")"):
            value = parse_literal(text, value)
    if value is None:
        return []
    if not isinstance(value, list | tuple) or not all(isinstance(v, Value) for v in value):
        raise ValueError(value)
    options = [spell(option).strip() for option in value]
    if len(options) == 1 or "" in options or len(set(options)) < len(options):
        raise ValueError(value)
    return options


def parse_literal(text: str, otherwise: object) -> Any:
    """The value that JSON or Python's repr wrote as `text`."""
    import ast
    import warnings

    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return otherwise
    return otherwise if is_too_deep(value) else value


def _json_rows(name: str, text: str) -> Iterator[Row]:
    names: dict[str, str] = {}
    for line, value in _json_values(name, text):
        if not isinstance(value, dict):
            raise InputError(f"{name}, line {line}: a row must be a JSON object, in {{braces}}.")
        values = {names.get(k) or names.setdefault(k, column_name(k)): v for k, v in value.items()}
        if len(values) < len(value):
            raise InputError(f"{name}, line {line}: two keys differ in case alone. Rename one.")
        if values:
            yield Row(line, values)


def _json_values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """One value a line, or pretty-printed, or all in one list."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is pandas' missing value.
    between = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?:#|//).*)*")
    position, line = 0, 1
    while True:
        gap = between.match(text, position)
        assert gap is not None
        line += text.count("\n", position, gap.end())
        if (start := gap.end()) == len(text):
            return
        try:
            value, position = decoder.raw_decode(text, start)
            if _SURROGATE.search(text, start, position):
                # Half of a surrogate pair, left by a cut through an emoji, cannot be stored.
                mended = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
                value = json.loads(mended.decode("utf-16", "replace"))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{name}, line {getattr(error, 'lineno', line)}: not valid JSON "
                f"({getattr(error, 'msg', 'too large or deep')}). Fix or remove that row."
            ) from None
        brackets = text.count("[", start, position) + text.count("{", start, position)
        if brackets > DEEPEST_NESTING and is_too_deep(value):
            raise InputError(f"{name}, line {line}: {TOO_DEEP}. Flatten or remove that row.")
        yield line, value
        line += text.count("\n", start, position)


def _split(text: str, dialect: Mapping[str, Any]) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), **dialect)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(line) from error


def _find_header(text: str, expected: Collection[str]) -> tuple[str, int, list[str]]:
    best: tuple[tuple[int, int, int], str, int, list[str]] = ((-1, 0, 0), ",", 0, [])
    for delimiter in DELIMITERS:
        dialect = {"delimiter": delimiter, "skipinitialspace": True}
        for line, cells in islice(_split(text[:200_000], dialect), HEADER_WITHIN_ROWS):
            names = [column_name(cell) for cell in cells]
            found = len(set(expected).intersection(names))
            width = sum(map(bool, names))
            # Without expected names, the first row of several cells is the header.
            rank = (found, -line if width > 1 else -HEADER_WITHIN_ROWS - line, width)
            if rank > best[0]:
                best = rank, delimiter, line, names
    return best[1:]


def _delimited_rows(name: str, text: str, expected: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(1 << 30)
    text = text.rstrip("\x1a")
    if ending := re.search(r"\r*\n|\r", text):
        # Whatever gave the rows Windows or old Mac line ends gave them to the cells too.
        text = text.replace(ending[0], "\n")
    delimiter, header_line, names = _find_header(text, expected)
    for column in names:
        if column and names.count(column) > 1:
            raise InputError(f"{name}, line {header_line}: two columns are named {column!r}.")
    *_, header, body = ["", *text.split("\n", header_line), ""][: header_line + 2]
    spaced = header.count(delimiter + " ") == header.count(delimiter) > 0
    dialect = {"delimiter": delimiter, "skipinitialspace": spaced}
    # Scripts write TSV with no quoting at all, so a stray quote must not join whole rows.
    bare = list(_split(body, {**dialect, "quoting": csv.QUOTE_NONE})) if delimiter == "\t" else []
    whole_lines = bool(bare) and all(len(cells) == len(names) for _, cells in bare)
    try:
        split = list(_split(body, {**dialect, "strict": True}))
    except csv.Error as error:
        if not whole_lines:
            raise InputError(
                f"{name}, line {header_line + error.args[0]}: a quoted cell does not end where it "
                'should. Close the quote, and double each quote inside the cell ("").'
            ) from None
        split = bare
    if whole_lines and len(names) > 1 and len(split) < len(bare):
        split = bare
    while len(names) > 1 and not names[-1]:
        names.pop()
    needed = max((i + 1 for i, column in enumerate(names) if column in expected), default=1)
    for line, cells in split:
        if column_name(cells[-1]) == names[-1] and list(map(column_name, cells)) == names:
            continue  # Files joined with cat repeat their header.
        if len(cells) < needed or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{name}, line {header_line + line}: {len(cells)} cells, and the header has "
                f"{len(names)}. Put quotes round any text that holds {delimiter!r} or a line "
                "break, and remove rows that are not data."
            )
        pairs = zip(names, cells, strict=False)
        yield Row(header_line + line, {column: cell for column, cell in pairs if column})
