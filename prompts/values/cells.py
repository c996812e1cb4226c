"""What the cells of a user's column mean: numbers, yes and no, lists, text, or nothing."""

import ast
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, Literal

import orjson

from probedeck.prompts.files.limits import is_too_deep
from probedeck.prompts.item import Value, spell
from probedeck.prompts.values.amounts import Comma, amount, commas_shown, is_ambiguous, is_number

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "#N/A", "#DIV/0!", "#VALUE!", "#NUM!"}
)
"""As R, pandas, spreadsheets and databases write it."""
_GAPS = frozenset({"na", "NAN", "None", "null", "-", "–", "—", "."})
"""These are missing among numbers or truths, and are words among words."""
_TRUTHS = {"true": True, "false": False}
_ANSWERS = _TRUTHS | {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}
PLACE = "file and line"
"""The key that says where a row stands. No column's name has a space."""

# pandas writes 1 as 1.0, and a spreadsheet as 1E+00.
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]+)?|\.[0-9]+)([eE][-+][0-9]{1,2})?")
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.0+|(\.[0-9]+)?E\+0[0-9])?")
_ELEMENT = rf"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|(?i:true|false)|{_NUMBER.pattern})"""
_LIST = re.compile(rf"(?:\[|c?\()\s*+(?:{_ELEMENT}(?:\s*+,\s*+|\s++|(?=[\])])))*+[\])]", re.S)


@lru_cache(maxsize=1024)
def column_name(header: str) -> str:
    return re.sub(r"\s+", "_", header.strip("\ufeff\u200b").strip().lower())


def stored_heading(typed: str, columns: Iterable[str]) -> str:
    """The column that a heading means. One that resembles several must be typed exactly."""
    alike = {each for each in columns if column_name(each) == column_name(typed)}
    return alike.pop() if len(alike) == 1 else typed


def template_name(column: str) -> str:
    """`mean-ratings` would be a subtraction in a template, so it is `mean_ratings` there."""
    return column if column.isidentifier() else re.sub(r"\W+|^(?=\d)", "_", column).rstrip("_")


def tidy(text: str) -> str:
    plain = unicodedata.normalize("NFKC" if text.strip().isdecimal() else "NFC", text)
    return plain.replace("\xa0", " ").strip()


@dataclass(frozen=True)
class Column:
    """How the cells of a column are read. Its ValueErrors go on from `the column has`."""

    kind: Literal["number", "truth", "list", "text", "empty"] = "text"
    comma: Comma = "unseen"
    has_slips: bool = False
    """Its kind is text, but most of its cells are numbers."""

    @classmethod
    def of(cls, cells: Collection[object]) -> "Column":
        shown = commas_shown(cells)
        comma: Comma = "unknown" if len(shown) > 1 else next(iter(shown), "unseen")
        counts = Counter(spell(cell).strip() for cell in cells)
        if counts.keys() <= MISSING:
            return cls("empty", comma)
        filled = counts.keys() - MISSING - _GAPS
        if _are_answers(counts):
            return cls("truth", comma)
        numbers = sum(map(is_number, filled))
        if numbers == len(filled) > 0 and comma != "list":
            return cls("number", comma)
        if 2 * sum(map(_is_list, filled)) > len(filled):
            return cls("list", comma)
        return cls("text", comma, 2 * numbers > len(filled))

    def meaning(self, cell: object) -> Value | None:
        """A number, a truth, nothing, or else the tidied text, as for a number that is unclear."""
        return cell if isinstance(cell, int | float) else _meaning(self, spell(cell))

    def number(self, cell: object) -> float | None:
        """None if it is missing."""
        if isinstance(cell, int | float):
            return float(cell)
        if _is_gap(text := tidy(spell(cell))):
            return None
        is_a_letter = len(text) == 1 and self.kind != "truth" and self is not ALONE
        if text.lower() in _ANSWERS and not is_a_letter:
            return float(_ANSWERS[text.lower()])
        if (found := amount(text)) and found.is_number:
            return found.value(self.comma)
        raise ValueError(f"{text!r:.40}, which is no number.")

    def numbers(self, cell: object) -> list[float]:
        """One number, or several that are listed as in `4,2,3`, `4|2` or `[4, 2]`."""
        parts = cell if isinstance(cell, list) else [cell]
        if isinstance(cell, str):
            if bracketed := re.fullmatch(r"\[(.*)\]|c\((.*)\)", cell.strip()):
                parts = re.split(r"[\s,;|]+", bracketed[1] or bracketed[2] or "")
            else:
                parts = re.split("[,;|]" if self.comma == "list" else "[;|]", cell)
        return [value for value in map(self.number, parts) if value is not None]

    def plain(self, cell: object) -> str:
        """The cell, with a decimal point and no grouping if it could be read in two ways."""
        found = amount(spell(cell)) if is_ambiguous(cell) else None
        return found.plain(self.comma) if found else spell(cell)

    def decides(self, cell: object) -> bool:
        """Whether the cell would be read otherwise without its column."""
        if not isinstance(cell, str):
            return False
        if self.comma in ("thousands", "unseen") and "," not in cell and "，" not in cell:
            return False  # A point marks decimals here, as it does alone.
        found = amount(cell)
        return found is not None and found.digits(self.comma) != found.digits(ALONE.comma)


ALONE = Column()
"""Reads a cell by itself."""


def _is_gap(text: str) -> bool:
    return text in MISSING or text in _GAPS


def _are_answers(counts: Counter[str]) -> bool:
    """A lone F may be a sex, and `no` beside blanks or among many words a determiner."""
    answers = [text for text in counts if text.lower() in _ANSWERS]
    has_both = len({_ANSWERS[text.lower()] for text in answers}) == 2
    filled = counts.total() - sum(counts[gap] for gap in MISSING | _GAPS)
    if has_both and 2 * sum(counts[text] for text in answers) > filled:
        return True
    return all(text.lower() in ("yes", "no", *_TRUTHS) for text in counts)


def _is_list(text: str) -> bool:
    """`(1)` numbers an example."""
    return _LIST.fullmatch(text) is not None and (not text.startswith("(") or "," in text)


@lru_cache(maxsize=4096)
def _meaning(column: Column, text: str) -> Value | None:
    text = tidy(text)
    if text in MISSING or (column.kind in ("number", "truth") and _is_gap(text)):
        return None
    if text.lower() in (_ANSWERS if column.kind == "truth" else _TRUTHS):
        return _ANSWERS[text.lower()]
    if is_number(text) and (found := amount(text)) and found.digits(column.comma):
        return int(number) if (number := found.value(column.comma)).is_integer() else number
    return text


def meaning(text: str) -> Value | None:
    return _meaning(ALONE, text)


def unit_of(text: str) -> str:
    return found.unit if (found := amount(text)) else ""


def mean_the_same(one: str, other: str) -> bool:
    """`4` and `4.0`, or `True` and `TRUE`, which programs turn into each other on saving."""
    alike = repr(meaning(one)) == repr(meaning(other)) and unit_of(one) == unit_of(other)
    return alike and (one == other or meaning(one) is not None)


def comma_details(columns: Mapping[str, Column], cells: Mapping[str, object]) -> dict[str, Any]:
    """For an item to keep, since a run may hold too few of the rows to tell what a comma is."""
    commas = {name: own.comma for name, own in columns.items() if own.decides(cells.get(name))}
    return {"commas": commas} if commas else {}


def stored_comma(name: str, docs: Iterable[Mapping[str, Any]]) -> Comma | None:
    commas = (doc.get("details", {}).get("commas", {}).get(name) for doc in docs)
    return next(filter(None, commas), None)


def stored_column(
    name: str, cells: Collection[object], docs: Iterable[Mapping[str, Any]]
) -> Column:
    """A column of a run, as it was read when these items or records were made."""
    own = Column.of(cells)
    return Column(own.kind, stored_comma(name, docs) or own.comma)


def column_levels(values: Collection[Value], typed: bool) -> dict[str, Value | None] | None:
    """A column's level for each spelling: true and false, whole numbers, or tidied text.

    None leaves the column as it is. Item ids are made of these levels, so the rule is fixed.
    """
    tidied = {text: tidy(text) for text in set(map(spell, values))}
    texts = set(tidied.values()) - {""}
    convert: Callable[[str], Value] = str
    if typed and all(isinstance(value, str) for value in values):
        pass
    elif {text.lower() for text in texts} <= {"true", "false"}:
        convert = lambda text: text.lower() == "true"  # noqa: E731
    elif all(_WHOLE_NUMBER.fullmatch(text) and float(text) % 1 == 0 for text in texts):
        convert = lambda text: int(float(text))  # noqa: E731
    elif typed:
        return None
    return {spelling: convert(text) if text else None for spelling, text in tidied.items()}


def parse_texts(value: object) -> list[str]:
    """A list, or one written as A|B or as JSON, Python, NumPy or R print it."""
    if isinstance(value, dict):  # Data sets give choices by letter, or as texts and labels.
        is_lettered = list(value) == list(ascii_uppercase[: len(value)])
        value = list(value.values()) if is_lettered else value.get("text", value)
    if isinstance(value, str):
        text = value.strip()
        if _LIST.fullmatch(text):
            value = [_element(found[0]) for found in re.finditer(_ELEMENT, text, re.S)]
        else:
            value = [] if text in MISSING else text.split("|")
    if value is None:
        return []
    if not isinstance(value, list | tuple) or not all(isinstance(v, Value) for v in value):
        raise ValueError(f"{value!r:.60} is not a list of texts.")
    return [spell(each).strip() for each in value]


def parse_options(value: object) -> list[str]:
    options = parse_texts(value)
    if len(options) == 1 or "" in options or len(set(options)) < len(options):
        raise ValueError(value)
    return options


@lru_cache(maxsize=4096)
def _element(text: str) -> object:
    return parse_literal(text, None) if text[0] in "'\"" else text.lower()


def parse_literal(text: str, otherwise: object) -> Any:
    """The value that JSON or Python's repr wrote as `text`."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return otherwise
    return otherwise if is_too_deep(value) else value
