"""Factors and their crossing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from probedeck.errors import InputError, suggest
from probedeck.prompts.item import Factors, Value, spell
from probedeck.prompts.limits import MOST_COUNTING, MOST_FACTORS
from probedeck.prompts.selection import Where
from probedeck.prompts.source import KeyPath, Source


class Level(str):
    """A level with fields: it reads as its name, and `action.past` gives a field."""

    identity: object

    def __new__(cls, name: str, fields: Mapping[str, Any]) -> "Level":
        level = super().__new__(cls, name)
        level.__dict__.update(fields)
        # Two levels may share a name and differ in their fields.
        level.identity = object()
        return level

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):
            raise AttributeError(name)
        fields = [key for key in self.__dict__ if key != "identity"]
        raise LookupError(f"the level {str(self)!r} has no field {name!r}. {suggest(name, fields)}")


def plain(value: Value) -> Value:
    return str(value) if type(value) is Level else value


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
        return list(dict.fromkeys(level for group in self.groups for level in group.levels))

    @property
    def parents(self) -> set[str]:
        return {*self.other_than, *(name for group in self.groups for name in group.when)}

    def levels_in(self, cell: Mapping[str, Value]) -> list[Value]:
        """The levels of the first group whose condition the earlier factors meet."""
        for group in self.groups:
            if all(spell(cell[name]) in allowed for name, allowed in group.when.items()):
                taken = [cell[name] for name in self.other_than]
                return [level for level in group.levels if level not in taken]
        return []


class Design:
    """Every combination of levels that passes `where`, each factor given the ones before it."""

    def __init__(self, factors: dict[str, Factor], where: Where | None = None) -> None:
        self.factors = factors
        self._where = where or {}
        self._names = list(factors)
        self._counts: dict[tuple[Value, ...], int] = {}
        self._looked_at = 0
        parents = [factor.parents for factor in factors.values()]
        self._relevant = [
            [name for name in self._names[:depth] if any(name in p for p in parents[depth:])]
            for depth in range(len(factors))
        ]

    def _levels_after(self, cell: Factors) -> list[Value]:
        name = self._names[len(cell)]
        levels, allowed = self.factors[name].levels_in(cell), self._where.get(name)
        return levels if allowed is None else [each for each in levels if spell(each) in allowed]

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
        if len(cell) == len(self._names):
            return 1
        key = (len(cell), *(cell[name] for name in self._relevant[len(cell)]))
        if key not in self._counts:
            self._counts[key] = self._count(cell)
        return self._counts[key]

    def _count(self, cell: Factors) -> int:
        name, levels = self._names[len(cell)], self._levels_after(cell)
        matters_later = any(name in names for names in self._relevant[len(cell) + 1 :])
        self._looked_at += len(levels) * (20 if matters_later else 1) + 20
        if self._looked_at > MOST_COUNTING:
            raise InputError(
                "The factors depend on each other in too many ways for the design to be counted. "
                "Use fewer levels or conditions, or list the items in a [data] file."
            )
        if matters_later or not levels:
            return sum(self.size({**cell, name: level}) for level in levels)
        return len(levels) * self.size({**cell, name: levels[0]})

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
        source.expect_keys(path, value, ["other_than"])
        others = source.expect_texts(path, value["other_than"])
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
    if name not in earlier:
        raise source.error(path, f"{name!r} is not an earlier factor. {suggest(name, earlier)}")
    return earlier[name]


def _read_group(
    source: Source, path: KeyPath, table: Mapping[str, Any], earlier: Mapping[str, Factor]
) -> LevelGroup:
    if "levels" not in table:
        raise source.error(path, "give `levels = […]` here, or a `name` for a level with fields.")
    source.expect_keys(path, table, ["levels", "when"])
    when = {}
    for name, wanted in source.expect((*path, "when"), table.get("when", {}), dict).items():
        known = [spell(level) for level in _parent(source, (*path, "when"), name, earlier).levels]
        when[name] = {spell(each) for each in (wanted if isinstance(wanted, list) else [wanted])}
        for level in when[name].difference(known):
            raise source.error(
                (*path, "when"), f"{name} has no level {level!r}. {suggest(level, known)}"
            )
    return LevelGroup(_read_levels(source, (*path, "levels"), table["levels"]), when)


def _read_levels(source: Source, path: KeyPath, entries: object) -> list[Value]:
    levels: dict[str, Value] = {}
    for entry in source.expect(path, entries, list):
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
