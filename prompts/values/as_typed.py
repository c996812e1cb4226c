"""Values in templates and formulas. A cell prints as it was typed, and tests as what it means."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from probedeck.errors import suggest
from probedeck.prompts.values.cells import ALONE, Column, amount, is_number, parse_texts, unit_of

_ISO_DATE = re.compile(r"\d{4}-\d\d")


class Typed(str):
    column: Column

    def __new__(cls, text: str, column: Column = ALONE) -> "Typed":
        cell = super().__new__(cls, text)
        cell.column = column
        return cell

    @cached_property
    def meaning(self) -> Any:
        return self.column.meaning(self)

    def __bool__(self) -> bool:
        return bool(self.meaning)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            needs_number = type(other) in (int, float) and self.is_unclear
            return bool((self.number() if needs_number else self.meaning) == other)
        if self.strip() == other.strip():
            return True
        theirs = self._cell(other).meaning
        # Quotes ask for the spelling, so that '1.10' is not '1.1'.
        if type(theirs) in (int, float) and not isinstance(other, Typed):
            return False
        return bool(self.meaning == theirs) and unit_of(str(self)) == unit_of(str(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def is_unclear(self) -> bool:
        return isinstance(self.meaning, str) and is_number(self.meaning)

    def _cell(self, other: str) -> "Typed":
        return other if isinstance(other, Typed) else Typed(other, self.column)

    def number(self) -> Any:
        try:
            number = self.column.number(self)
        except ValueError as error:
            raise TypeError(f"a cell has {error}") from None
        if number is None:
            raise TypeError(f"the cell {str(self)!r} is not a number")
        return int(number) if number.is_integer() else number

    def _against(self, other: object) -> tuple[Any, Any]:
        """What to compare, to put two things in order."""
        if not isinstance(other, str):
            return self.number(), other
        pair = self, self._cell(other)
        ours, theirs = map(amount, map(str, pair))
        if ours and theirs and ours.has_scale_of(theirs):
            return ours.value(self.column.comma), theirs.value(pair[1].column.comma)
        are_texts = all(isinstance(each.meaning, str) for each in pair)
        # As words, 10:30 would come before 9:15.
        are_figures = all(each[:1].isdecimal() and not _ISO_DATE.match(each) for each in pair)
        if (ours and theirs) or (are_texts and are_figures):
            raise TypeError(
                f"{str(self)!r} and {str(other)!r} cannot be put in order. Give them as numbers "
                "in one unit, or dates as in 2020-01-31. To order them as words, write x ~ ''"
            )
        return (self.meaning, pair[1].meaning) if are_texts else (self.number(), pair[1].number())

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
        is_a_word = self[:1].isalpha() and isinstance(self.meaning, str)  # Nan is not nan.
        return str.lower(self) if is_a_word else Typed(str.lower(self), self.column)

    def __format__(self, spec: str) -> str:
        numeric = re.search(r"[bdeEfFgGnoxX%,_]$", spec)
        return format(self.number() if numeric else str(self), spec)


class Unquoted(Typed):
    """A cell whose level is a number or a truth, and so has no quotes in a list or in JSON."""

    def __repr__(self) -> str:
        return str(self)


class Level(str):
    """A level with fields: it reads as its name, and `action.past` gives a field."""

    _identity: object

    def __new__(cls, name: str, fields: Mapping[str, Any]) -> "Level":
        level = super().__new__(cls, name)
        level.__dict__.update(fields)
        # Two levels may share a name and differ in their fields.
        level._identity = object()
        return level

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        fields = [key for key in self.__dict__ if key != "_identity"]
        raise LookupError(f"the level {str(self)!r} has no field {name!r}. {suggest(name, fields)}")


def as_cell(text: str, sources: Iterable[object]) -> str:
    """A variable's text: the cell that it copies, or else a number or a truth if it is one."""
    for source in sources:
        if isinstance(source, Typed) and str(source) == text:
            return source
    return Typed(text) if text in ("True", "False") or is_number(text) else text


def listed(value: Any) -> Any:
    """The elements of a cell in a column of lists; anything else as it is."""
    is_list = isinstance(value, Typed) and value.column.kind == "list"
    return list(map(Typed, parse_texts(value))) if is_list else value


def meant(value: Any) -> Any:
    """A cell's number, truth or absence; anything else as it is."""
    is_more_than_text = isinstance(value, Typed) and not isinstance(value.meaning, str)
    return value.meaning if is_more_than_text else value


def calculable(value: Any) -> Any:
    """As `meant`, but a number that is unclear, or a word among numbers, is refused."""
    is_doubtful = isinstance(value, Typed) and (value.is_unclear or value.column.has_slips)
    return value.number() if is_doubtful and isinstance(value.meaning, str) else meant(value)


def is_text(value: Any) -> bool:
    return isinstance(meant(value), str) and not (isinstance(value, Typed) and value.is_unclear)
