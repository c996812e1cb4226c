"""What a cell of a user's table means: a number, true or false, nothing, or a list of options."""

import ast
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any

import orjson

from probedeck.prompts.item import Value, spell
from probedeck.prompts.limits import is_too_deep

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"})
"""As R, pandas, spreadsheets and databases write it. `None` and `null` are also words."""
PLACE = "file and line"
"""The key that says where a row stands. No column's name has a space."""
# A leading zero marks a code. pandas writes 1 as 1.0, and a spreadsheet as 1E+00.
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


@lru_cache(maxsize=4096)
def meaning(text: str) -> Value | None:
    """From this cell alone, so that no other row can change it."""
    text = tidy(text)
    if text in MISSING:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _NUMBER.fullmatch(number := text.replace("\u2212", "-")):
        return int(float(number)) if float(number).is_integer() else float(number)
    return text


def is_number(text: str) -> bool:
    """As `meaning` reads plain digits, and quick on a sentence."""
    return bool(_NUMBER.fullmatch(text.strip()))


def mean_the_same(one: str, other: str) -> bool:
    """`4` and `4.0`, or `True` and `TRUE`, which programs turn into each other on saving."""
    return repr(meaning(one)) == repr(meaning(other)) and (one == other or meaning(one) is not None)


class Typed(str):
    """A cell in a template: text that prints as it was typed, and tests as what it means."""

    meaning: Any

    def __new__(cls, text: str) -> "Typed":
        cell = super().__new__(cls, text)
        cell.meaning = meaning(text)
        return cell

    def __bool__(self) -> bool:
        return bool(self.meaning)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return bool(self.meaning == other)
        theirs = other.meaning if isinstance(other, Typed) else meaning(other)
        # Quotes ask for the spelling, so that '1.10' is not '1.1'.
        spelling = not isinstance(other, Typed) and type(theirs) in (int, float)
        return self.strip() == other.strip() if spelling else bool(self.meaning == theirs)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def number(self) -> Any:
        if not isinstance(self.meaning, int | float):
            raise TypeError(f"the cell {str(self)!r} is not a number")
        return self.meaning

    def _against(self, other: object) -> tuple[Any, Any]:
        theirs = meaning(other) if isinstance(other, str) else other
        if isinstance(self.meaning, str) and isinstance(theirs, str):
            return self.meaning, theirs
        return self.number(), Typed(other).number() if isinstance(other, str) else other

    def __lt__(self, other: object) -> bool:
        mine, theirs = self._against(other)
        return bool(mine < theirs)

    def __gt__(self, other: object) -> bool:
        mine, theirs = self._against(other)
        return bool(mine > theirs)

    def __le__(self, other: object) -> bool:
        return not self > other

    def __ge__(self, other: object) -> bool:
        return not self < other

    def __index__(self) -> int:
        if not isinstance(number := self.number(), int):
            raise TypeError(f"the cell {str(self)!r} is not a whole number")
        return int(number)

    def __int__(self) -> int:
        return int(self.number())

    def __float__(self) -> float:
        return float(self.number())

    def __radd__(self, other: Any) -> Any:
        """For the `sum` filter."""
        return other + (str(self) if isinstance(other, str) else self.number())

    def lower(self) -> str:
        """Jinja's `sort`, `min` and `max` compare texts in lower case."""
        return Typed(str.lower(self))

    def __format__(self, spec: str) -> str:
        numeric = re.search(r"[bdeEfFgGnoxX%,_]$", spec)
        return format(self.number() if numeric else str(self), spec)


class Unquoted(Typed):
    """A cell whose level is a number or a truth, and so has no quotes in a list or in JSON."""

    def __repr__(self) -> str:
        return str(self)


def meant(value: Any) -> Any:
    """A cell's number, truth or absence; anything else as it is."""
    is_more_than_text = isinstance(value, Typed) and not isinstance(value.meaning, str)
    return value.meaning if is_more_than_text else value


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
