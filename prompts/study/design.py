"""A study's factors, crossed with each other."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.files.limits import MOST_COUNTING, MOST_FACTORS
from probedeck.prompts.files.toml_source import KeyPath, Source
from probedeck.prompts.item import Factors, Value, distinct, spell
from probedeck.prompts.selection import (
    Where,
)
from probedeck.prompts.tables.roles import is_level
from probedeck.prompts.values.as_typed import Level

_CELL_COST = 20
"""Of counting what follows a partial cell, in levels that are only counted."""


def plain(value: Any) -> Any:
    """As JSON holds it."""
    if type(value) in (str, bool, float):
        return value
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {spell(name): plain(each) for name, each in value.items()}
    return value if value is None or (is_level(value) and type(value) is not Level) else str(value)


@dataclass
class LevelGroup:
    levels: list[Value]
    when: dict[str, set[str]] = field(default_factory=dict)


@dataclass
class Factor:
    groups: list[LevelGroup]
    other_than: list[str] = field(default_factory=list)

    @property
    def levels(self) -> list[Value]:
        return distinct(level for group in self.groups for level in group.levels)

    @property
    def parents(self) -> set[str]:
        return {*self.other_than, *(name for group in self.groups for name in group.when)}

    @cached_property
    def _admitted(self) -> dict[str, tuple[int, dict[str, int]]]:
        """For each factor in a condition, a bit for each group: set if the group ignores that
        factor, and for each level, if it names that level. Trying each group in turn is slow."""
        admitted = {}
        for name in {name for group in self.groups for name in group.when}:
            by_level: dict[str, int] = {}
            for place, group in enumerate(self.groups):
                for level in group.when.get(name, ()):
                    by_level[level] = by_level.get(level, 0) | 1 << place
            ignoring = sum(1 << n for n, group in enumerate(self.groups) if name not in group.when)
            admitted[name] = ignoring, by_level
        return admitted

    @cached_property
    def _spelled(self) -> list[dict[str, Value]]:
        return [{spell(level): level for level in group.levels} for group in self.groups]

    def levels_in(self, cell: Factors, allowed: Collection[str] | None = None) -> list[Value]:
        """Those of the first group whose condition the earlier factors meet."""
        fitting = -1
        for name, (ignoring, by_level) in self._admitted.items():
            fitting &= ignoring | by_level.get(spell(cell[name]), 0)
        levels = dict(self._spelled[(fitting & -fitting).bit_length() - 1]) if fitting else {}
        for name in self.other_than:
            levels.pop(spell(cell[name]), None)
        return [level for name, level in levels.items() if allowed is None or name in allowed]


class Design:
    """Every combination of levels that passes `where`, each factor given the ones before it."""

    def __init__(self, factors: dict[str, Factor], where: Where | None = None) -> None:
        self.factors = factors
        self._where = where or {}
        self._names = list(factors)
        parents = [factor.parents for factor in factors.values()]
        self._relevant = [
            [name for name in self._names[:depth] if any(name in p for p in parents[depth:])]
            for depth in range(len(factors) + 1)
        ]
        """Before each factor, the earlier ones that it or a later one depends on."""
        self._sizes: dict[tuple[object, ...], int] = {}
        self._looked_at = 0

    def _levels_after(self, cell: Factors) -> list[Value]:
        name = self._names[len(cell)]
        return self.factors[name].levels_in(cell, self._where.get(name))

    def _extensions(self, cell: Factors) -> Iterator[Factors]:
        name = self._names[len(cell)]
        return ({**cell, name: level} for level in self._levels_after(cell))

    def cells(self) -> list[Factors]:
        cells: list[Factors] = [{}]
        for _ in self._names:
            # A cell that leads nowhere would only multiply.
            cells = [more for cell in cells if self.size(cell) for more in self._extensions(cell)]
        return cells

    def size(self, cell: Factors | None = None) -> int:
        """The number of cells that start as `cell` does, without making them."""
        cell = cell or {}
        if (depth := len(cell)) == len(self._names):
            return 1
        state = (depth, *[spell(cell[name]) for name in self._relevant[depth]])
        if state not in self._sizes:
            name, levels = self._names[depth], self._levels_after(cell)
            matters_later = name in self._relevant[depth + 1]
            cost = max(_CELL_COST, 4 * len(state))  # A long state is slower to look up.
            self._look_at(cost + len(levels) * (cost if matters_later else 1))
            if matters_later or not levels:
                self._sizes[state] = sum(map(self.size, self._extensions(cell)))
            else:
                self._sizes[state] = len(levels) * self.size({**cell, name: levels[0]})
        return self._sizes[state]

    def _look_at(self, levels: int) -> None:
        self._looked_at += levels
        if self._looked_at > MOST_COUNTING:
            raise InputError(
                "The factors depend on each other in too many ways for the design to be counted. "
                "Use fewer levels or conditions, or list the items in a [data] file."
            )

    def cell_at(self, index: int) -> Factors:
        """`cells()[index]`, for designs too large to list."""
        cell: Factors = {}
        for _ in self._names:
            for longer in self._extensions(cell):
                if index < self.size(longer):
                    cell = longer
                    break
                index -= self.size(longer)
        return cell


def read_design(source: Source, table: Mapping[str, Any]) -> Design:
    if len(table) > MOST_FACTORS:
        raise source.error(("factors",), f"the limit is {MOST_FACTORS} factors. Merge some.")
    factors: dict[str, Factor] = {}
    for name, value in table.items():
        path = ("factors", name)
        if not name.isidentifier() or name in ("options", "gold"):
            raise source.error(
                path, "name a factor with letters, digits and _, other than options and gold."
            )
        factors[name] = _read_factor(source, path, value, factors)
    return Design(factors)


def _read_factor(
    source: Source, path: KeyPath, value: object, earlier: Mapping[str, Factor]
) -> Factor:
    if isinstance(value, dict) and "other_than" in value:
        others = source.checked(path, value, {"other_than": list[str]})["other_than"]
        parents = [_parent(source, path, other, earlier) for other in others]
        if not parents:
            raise source.error(path, "name at least one earlier factor in other_than.")
        return Factor(parents[0].groups, others)
    entries = [value] if isinstance(value, dict) else source.expect(path, value, list)
    if entries and all(isinstance(entry, dict) and "name" not in entry for entry in entries):
        return Factor(
            [
                _read_group(source, path if entry is value else (*path, index), entry, earlier)
                for index, entry in enumerate(entries)
            ]
        )
    return Factor([LevelGroup(_read_levels(source, path, entries))])


def _parent(source: Source, path: KeyPath, name: str, earlier: Mapping[str, Factor]) -> Factor:
    return earlier[source.expect_among(path, name, earlier, "there is no earlier factor")]


def _read_group(
    source: Source, path: KeyPath, table: Mapping[str, Any], earlier: Mapping[str, Factor]
) -> LevelGroup:
    if "levels" not in table:
        raise source.error(path, "give `levels = […]` here, or a `name` for a level with fields.")
    source.checked(path, table, {"levels": list, "when": dict})
    when = {}
    for name, wanted in table.get("when", {}).items():
        known = [spell(level) for level in _parent(source, (*path, "when"), name, earlier).levels]
        when[name] = {spell(each) for each in (wanted if isinstance(wanted, list) else [wanted])}
        for level in when[name]:
            source.expect_among((*path, "when"), level, known, f"{name} has no level")
    return LevelGroup(_read_levels(source, (*path, "levels"), table["levels"]), when)


def _read_levels(source: Source, path: KeyPath, entries: list[Any]) -> list[Value]:
    levels: dict[str, Value] = {}
    for entry in entries:
        level = entry
        if isinstance(entry, dict):
            level = Level(source.expect(path, entry.get("name"), str), entry)
        elif not isinstance(entry, Value):
            raise source.error(path, f"write the level {entry} as text in quotes.")
        if spell(level) in levels:
            raise source.error(path, f"the level {spell(level)!r} is listed twice. Remove one.")
        levels[spell(level)] = level
    if not levels:
        raise source.error(path, "list at least one level.")
    return list(levels.values())
