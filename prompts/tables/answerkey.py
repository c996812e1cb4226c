"""How a table writes its golds: as texts, numbers, letters or positions, and among what options."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.golds import value_of
from probedeck.prompts.item import spell
from probedeck.prompts.tables.reading import Row, Table
from probedeck.prompts.values.cells import MISSING, meaning, parse_texts
from probedeck.prompts.values.headings import stored_heading

GOLD_AS = {"text": "as texts", "from-0": "as positions from 0", "from-1": "as positions from 1"}
AROUND_A_MARK = "(). "
WORKED = "#### "
"""GSM8K and its kin give a worked solution, with the answer after this."""
MOST_LABELS = 10
_LETTERS = string.ascii_uppercase
_MARKS: dict[str, Sequence[str]] = {
    "text": (),
    "letter": _LETTERS,
    "from-0": [str(n) for n in range(100)],
    "from-1": [str(n) for n in range(1, 100)],
}
_LISTED_LETTER = re.compile(r"^ ?\(?([A-J])(?:[.)](?!\S)|$)", re.M)


@lru_cache(maxsize=4096)
def _mark(text: str) -> str:
    """The same for `b`, `(B)` and `B.`, and for 1 and 1.0."""
    return spell(meaning(text)).strip(AROUND_A_MARK).upper() or text


def is_number_gold(gold: str) -> bool:
    """A leading zero marks a code."""
    return value_of(gold) is not None and not re.fullmatch(r"0\d+", gold)


@dataclass
class AnswerKey:
    table: Table
    gold: str | None
    columns: list[str]
    """One that lists each row's options, or one for each option, or none."""
    gold_as: str | None = None
    words: Sequence[str] = ()
    """The options of every row, in place of columns."""

    @classmethod
    def among(
        cls, table: Table, gold: str | None, options: Sequence[str], gold_as: str | None
    ) -> "AnswerKey":
        """The options are columns if all of them name one, and else the words themselves."""
        known = table.columns
        columns = [stored_heading(name, known) for name in options]
        if set(columns).issubset(known):
            return cls(table, gold, columns, gold_as)
        if len(options) == 1:
            raise table.lacks(options, "Name the one that lists the options, or give two or more.")
        return cls(table, gold, [], gold_as, options)

    @cached_property
    def options(self) -> list[list[str]]:
        """Each row's."""
        return [list(self.words) or self._options(row) for row in self.table.rows]

    def _options(self, row: Row) -> list[str]:
        cells = [row.values.get(name) for name in self.columns]
        try:
            options = parse_texts(cells[0] if len(cells) == 1 else list(map(spell, cells)))
        except ValueError as error:
            remedy = f"If {self.columns[0]} holds none, rename it."
            raise self.table.error(row, f"cannot read the options. {error} {remedy}") from None
        while len(cells) > 1 and options and not options[-1]:
            options.pop()
        return options

    @cached_property
    def _cells(self) -> list[Any]:
        return [row.values.get(self.gold or "") for row in self.table.rows]

    @cached_property
    def is_worked(self) -> bool:
        return all(f"\n{WORKED}" in spell(cell) for cell in self._cells)

    @cached_property
    def are_lists(self) -> bool:
        return all(isinstance(cell, list) for cell in self._cells)

    @cached_property
    def written(self) -> list[list[str]]:
        """Each row's golds as the table spells them. JSON can list several."""
        if self.is_worked:
            return [[spell(cell).rpartition(WORKED)[2].strip()] for cell in self._cells]
        listed = (cell if isinstance(cell, list) else [cell] for cell in self._cells)
        return [[text for each in own if (text := spell(each).strip())] for own in listed]

    @cached_property
    def _open(self) -> list[str]:
        """The golds of the rows that have no options."""
        rows = zip(self.written, self.options, strict=True)
        return [gold for own, options in rows if not options for gold in own]

    @cached_property
    def _are_numbers(self) -> list[bool]:
        return [is_number_gold(gold) for gold in self._open if gold not in MISSING]

    @cached_property
    def is_number(self) -> bool:
        return set(self._are_numbers) == {True}

    @cached_property
    def is_mostly_number(self) -> bool:
        return 2 * sum(self._are_numbers) > len(self._are_numbers)

    def labels(self, prompts: Sequence[str], outputs: Sequence[str] = ()) -> list[str]:
        """The options that the golds of a table without any make up: letters, or few that recur."""
        if not self._open or self.columns or self.is_worked or set(map(len, self.written)) != {1}:
            return []
        # Spellings that differ in case alone are one option, as they are to a gold.
        golds = {_mark(gold): gold for gold in reversed(self._open)}
        if golds.keys() <= set(_LETTERS[:MOST_LABELS]) and all(map(str.isupper, golds.values())):
            seen = {*golds, *_LISTED_LETTER.findall("\n".join([*prompts, *outputs]))}
            if "A" in seen:  # Without it they are symbols, as H, C and F are.
                return list(_LETTERS[: _LETTERS.index(max("B", *seen)) + 1])
        asked = len(set(prompts))
        recur = 1 < len(golds) <= min(MOST_LABELS, max(2, asked // 2)) and len(golds) < asked
        is_short = max(map(len, golds)) <= 40
        return sorted(golds.values()) if recur and is_short else []

    def _chosen(self, way: str) -> list[str | None]:
        """The option that each row's gold stands for, if golds are written this way."""
        places = {mark: place for place, mark in enumerate(_MARKS[way])}
        return [
            option_called(own[0], options, places) if own else None
            for own, options in zip(self.written, self.options, strict=True)
        ]

    @cached_property
    def ways(self) -> list[str]:
        """The ways of reading the golds that fit best and give different options. A way that
        fits half of the rows or fewer is chance, and the rest of a way that fits more are slips."""
        if self.gold_as:
            return [self.gold_as]
        chosen = {way: self._chosen(way) for way in _MARKS}
        fit = {way: len(own) - own.count(None) for way, own in chosen.items()}
        if 2 * (best := max(fit.values())) <= sum(map(bool, self.options)):
            return []
        ways = {tuple(chosen[way]): way for way in reversed(fit) if fit[way] == best}
        # Where every row has the same scale, such as 1 to 5, a gold is a point of it.
        is_scale = len(set(map(tuple, self.options))) == 1
        if fit["text"] == best and (is_scale or fit["letter"] == best):
            return ["text"]
        return [way for way in fit if way in ways.values()]

    @cached_property
    def marks(self) -> Sequence[str]:
        """What the golds call the first option, the second and so on. Empty if by their texts."""
        if len(self.ways) > 1:
            readings = " or ".join(GOLD_AS[way] for way in self.ways)
            flags = " or ".join(f"--gold-as {way}" for way in self.ways)
            raise InputError(
                f"In {self.table.name}, the column {self.gold} could give the right options "
                f"{readings}. Say which, with {flags}."
            )
        return _MARKS[self.ways[0]][: max(map(len, self.options))] if self.ways else ()

    @cached_property
    def golds(self) -> list[list[str]]:
        """Each row's, as the texts of options or as answers. A text need not be an option."""
        places = {mark: place for place, mark in enumerate(self.marks)}
        column = self.table.column(self.gold or "")

        def meant(row: Row, gold: str, options: list[str]) -> str:
            if options and (option := option_called(gold, options, places)):
                return option
            if options and places:
                known = ", ".join(self.marks[: len(options)])
                raise self.table.error(row, f"the gold {gold!r:.40} is none of {known}. Fix it.")
            if options or not self.is_mostly_number:
                return gold
            try:
                return column.plain(gold)
            except ValueError as error:
                raise self.table.error(row, f"{self.gold} has {error}") from None

        rows = zip(self.table.rows, self.written, self.options, strict=True)
        return [[meant(row, gold, options) for gold in own] for row, own, options in rows]


def option_called(gold: str, options: Sequence[str], places: dict[str, int]) -> str | None:
    """By its mark's place, or without any by its text."""
    if places:
        place = places.get(_mark(gold), len(options))
        return options[place] if place < len(options) else None
    if gold in options:
        return gold
    same = [option for option in options if _mark(option) == _mark(gold)]
    return same[0] if len(same) == 1 else None
