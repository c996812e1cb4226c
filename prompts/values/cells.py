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
from typing import Any, Literal, NamedTuple

import orjson

from probedeck.prompts.files.limits import is_too_deep
from probedeck.prompts.item import Value, spell

Comma = Literal["thousands", "decimal", "list", "unknown", "unseen"]
"""What a comma between digits is. If `unseen`, there is no reason to doubt a decimal point."""

_AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_AS_ASCII |= str.maketrans("−\xa0\u2009\u202f", "-   ")
"""Full-width characters, the minus sign, and the spaces that group digits."""
_CURRENCY = r"[A-Za-z]{0,2}[$¢-¥\u20a0-\u20c0]"
_AMOUNT = re.compile(
    rf"(?P<before>[-+]?(?:{_CURRENCY} ?)?|{_CURRENCY} ?[-+])(?P<digits>\.?\d(?:[\d.,'’ ]*\d)?\.?)"
    r"(?P<power>[eE][-+]?\d{1,3})?(?P<after>\D{0,20})"
)
_DIGITS: dict[Comma, tuple[str, re.Pattern[str]]] = {
    "thousands": (".", re.compile(r"(\d*|[1-9]\d{0,2}(,\d\d)*([,'’ ]\d{3})+)(\.\d*)?")),
    "decimal": (",", re.compile(r"(\d+|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d+)?")),
}
"""For each kind of comma, the decimal mark and the form of a number."""
_PLAIN = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
"""Most numbers look like this, and are told quickly."""
_TWOFOLD = re.compile(r"\D*[1-9]\d{0,2}[.,．，]\d{3}(?![.,．，]?\d)")
_CODE = re.compile(r"[^\d.]*(0\d|\d{16}|\d+[eE]\d|\d+\.$)")
_COMMA_LIST = re.compile(r"-?[\d.]+(, *-?[\d.]+)+")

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


class Amount(NamedTuple):
    """A cell that is one number, as people write it: 1,250.5, 1.250,5, -$3, 10 %."""

    before: str
    readings: dict[Comma, str]
    """Its digits as `float` takes them, for each kind of comma with which they make sense."""
    after: str
    text: str

    @property
    def unit(self) -> str:
        return self.before.strip("-+ ") + self.after.strip()

    @property
    def is_number(self) -> bool:
        """A price or a percentage is one. `3D` and `2 cats` are not."""
        return re.fullmatch(f"(%|{_CURRENCY})?", self.unit) is not None

    @property
    def is_code(self) -> bool:
        """007, a long id, the seat 1E3 and the ordinal 2. are names, until a number is needed."""
        return _CODE.match(self.text) is not None

    def has_scale_of(self, other: "Amount") -> bool:
        """A bare number can stand beside a price, but 900 is not more than 1 million."""
        if self.unit and other.unit:
            return self.unit == other.unit
        return self.is_number and other.is_number

    def digits(self, comma: Comma) -> str | None:
        """None if this kind of comma does not make one number of it."""
        if "," in self.text and comma == "list":
            return None
        if len(set(self.readings.values())) == 1:
            return next(iter(self.readings.values()))
        has_fraction = "," not in self.text and comma in ("unseen", "list")
        return self.readings.get("thousands" if has_fraction else comma)

    def plain(self, comma: Comma) -> str:
        """With a decimal point and no grouping. A ValueError goes on from `the column has`."""
        if digits := self.digits(comma):
            return self.before + digits + self.after
        if comma == "list":
            raise ValueError(f"{self.text!r:.40}, which lists several numbers.")
        raise ValueError(
            f"{self.text!r:.40}, which could be {' or '.join(self.readings.values())}. In such "
            "cells, drop the mark if it groups thousands, or else add a 0 to the decimals. In a "
            'study, you can instead write decimal = "." or decimal = "," under [data].'
        )

    def value(self, comma: Comma) -> float:
        size = float(self.plain(comma).removeprefix(self.before).removesuffix(self.after))
        return -size if "-" in self.before else size


@lru_cache(maxsize=4096)
def amount(text: str) -> Amount | None:
    text = (text if text.isascii() else text.translate(_AS_ASCII)).strip()
    if len(text) > 400 or not (found := _AMOUNT.fullmatch(text)):
        return None
    digits, power = found["digits"], found["power"] or ""
    readings = {
        comma: re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + power
        for comma, (mark, form) in _DIGITS.items()
        if form.fullmatch(digits)
    }
    return Amount(found["before"], readings, found["after"], text) if readings else None


def is_number(text: str) -> bool:
    if _PLAIN.fullmatch(text):
        return True
    return (found := amount(text)) is not None and found.is_number and not found.is_code


def is_ambiguous(cell: object) -> bool:
    """Whether its one mark could be a decimal mark or could group thousands, as in 1,250."""
    return isinstance(cell, str) and bool(_TWOFOLD.match(cell) and amount(cell))


def commas_shown(cells: Collection[object]) -> set[Comma]:
    """What the cells that can be read in one way only say of the commas beside them."""
    shown: set[Comma] = {"thousands" for cell in cells if isinstance(cell, float) and cell % 1}
    for text in {cell for cell in cells if isinstance(cell, str)}:
        if "," not in text and ("." not in text or ("thousands" in shown and text.count(".") == 1)):
            continue  # It can show nothing new.
        found = amount(text)
        if found and len(found.readings) == 1 and not text.endswith("."):
            shown.update(found.readings)
        elif not found and _COMMA_LIST.fullmatch(text.strip()):
            return {"list"}
    return shown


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


def comma_details(
    columns: Mapping[str, Column], cells: Mapping[str, object], number_golds: Iterable[Column]
) -> dict[str, dict[str, Comma]]:
    """For an item to keep, since a run may hold too few of the rows to tell what a comma is."""
    commas = {name: own.comma for name, own in columns.items() if own.decides(cells.get(name))}
    if any(gold.comma == "decimal" for gold in number_golds):
        commas["gold"] = "decimal"  # A reply may be written as the gold is.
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


def loosely(level: str) -> str:
    """The same for spellings that differ only as a slip of the hand would."""
    return unicodedata.normalize("NFKC", level).casefold().replace("’", "'").rstrip(".")


def lookalikes(levels: Mapping[str, Iterable[object]]) -> str | None:
    """A note, not an error: a slip of the hand splits a condition, but case can be the point."""
    for name, own in levels.items():
        seen: dict[str, str] = {}
        for level in dict.fromkeys(map(spell, own)):
            if (folded := loosely(level)) and seen.setdefault(folded, level) != level:
                return (
                    f"{seen[folded]!r} and {level!r} count as different levels of {name}. If they "
                    "are one, spell them alike in the data."
                )
    return None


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
