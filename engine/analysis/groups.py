"""Grouping records by their factors, and counting verdicts as every table does."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from operator import attrgetter
from typing import TypeVar

from probedeck.engine.analysis.render.table import Figures, Table, factor_columns
from probedeck.engine.analysis.stats import wilson
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import Factors, Value, spell
from probedeck.prompts.selection import Where
from probedeck.prompts.values.cells import stored_heading

Key = tuple[Value | None, ...]
T = TypeVar("T")


class _SpelledKey(Key):
    """Python holds 1, 1.0 and True to be equal, but they are three levels."""

    def __hash__(self) -> int:
        return hash(tuple(map(spell, self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and list(map(spell, self)) == list(map(spell, other))

    def __ne__(self, other: object) -> bool:
        return not self == other


def key_of(factors: Factors, by: Sequence[str]) -> Key:
    key = tuple([factors.get(name) for name in by])
    return key if all(type(level) is str for level in key) else _SpelledKey(key)


def natural_order(key: Key) -> list[tuple[int, float, str]]:
    """Numbers by size, before words by alphabet."""
    texts = map(spell, key)
    return [(0, float(t), "") if re.fullmatch(r"-?\d+(\.\d+)?", t) else (1, 0.0, t) for t in texts]


def grouped(
    things: Iterable[T], by: Sequence[str], columns: Callable[[T], Factors] = attrgetter("columns")
) -> dict[Key, list[T]]:
    """Records or observations by their levels, in order. With no `by` there is always a group."""
    groups: dict[Key, list[T]] = {} if by else {(): []}
    for each in things:
        groups.setdefault(key_of(columns(each), by), []).append(each)
    return {key: groups[key] for key in sorted(groups, key=natural_order)}


def group_label(levels: Mapping[str, object]) -> str:
    """A bare number or truth value means little without its factor's name."""
    words = (v if isinstance(v, str) else f"{name}={spell(v)}" for name, v in levels.items())
    return " ".join(words) or "all"


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass(slots=True)
class Tally:
    correct: int = 0
    wrong: int = 0
    unanswered: int = 0
    errors: int = 0
    pending: int = 0
    overridden: int = 0
    measured: int = 0
    """Answered, with no gold to be right or wrong by."""

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Tally":
        tally = cls()
        for row in rows:
            tally.add(row)
        return tally

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> "Tally":
        return cls(*map(sum, zip(*map(astuple, tallies), strict=True)))

    def add(self, row: Row) -> None:
        verdict = row.verdict
        if verdict == "correct":
            self.correct += 1
        elif verdict == "wrong":
            self.wrong += 1
        elif verdict == "unanswered":
            self.unanswered += 1
        elif verdict == "measured":
            self.measured += 1
        else:
            self.errors += 1
        if row.override:
            self.overridden += row.overridden

    @property
    def answered(self) -> int:
        return self.correct + self.wrong + self.measured

    @property
    def items(self) -> int:
        """Errors and pending items are in no denominator."""
        return self.answered + self.unanswered

    def to_doc(self) -> Figures:
        judged = self.correct + self.wrong
        low, high = wilson(self.correct, judged) if judged else (None, None)
        bounded = 0 if self.measured else self.items
        return {
            "items": self.items,
            "answered": self.answered,
            "correct": self.correct,
            "errors": self.errors,
            "pending": self.pending,
            "overridden": self.overridden,
            "accuracy": ratio(self.correct, judged),
            "coverage": ratio(self.answered, self.items),
            "strict_accuracy": ratio(self.correct, bounded),
            "ci_low": low,
            "ci_high": high,
            "upper_bound": ratio(self.correct + self.unanswered, bounded),
        }


class Headings:
    def __init__(self, *runs: Results, others: Iterable[str] = ()) -> None:
        self._known = [name for run in runs for row in run.rows[:1] for name in row.columns]
        self._known += others

    def stored(self, name: str) -> str:
        return stored_heading(name, self._known)

    def names(self, typed: Iterable[str]) -> list[str]:
        return list(map(self.stored, typed))

    def where(self, typed: Where | None) -> Where:
        return {self.stored(name): levels for name, levels in (typed or {}).items()}

    def restored(self, table: Table, by: list[str]) -> Table:
        """A table whose first columns are `by`, with those named as they were typed."""
        if self.names(by) == by:
            return table
        rows = [
            row | {"factors": {name: row["factors"][self.stored(name)] for name in by}}
            for row in table.rows
        ]
        return replace(table, columns=[*factor_columns(by), *table.columns[len(by) :]], rows=rows)
