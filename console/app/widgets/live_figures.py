"""A run's figures by group, and the rows that a group or search leaves, kept up as it grows.

Whatever passes over the whole run is slow, and is for a background thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

from probedeck.console.app.widgets.record_values import stands_alone, values_of
from probedeck.engine.analysis.render.table import Figures
from probedeck.engine.analysis.search import search
from probedeck.engine.analysis.summary import Summary, chosen, usual_grouping
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.run import Slot

SAMPLED, MOST_LEVELS = 2000, 50
Key = tuple[str, ...]
Version = tuple[int, int]


def _by_value(sign: int) -> Callable[[Figures], Any]:
    """Numbers come before texts, and those before what has no value."""
    return lambda row: (
        (0, sign * value)
        if isinstance(value := row["value"], float)
        else (1 + (value is None), spell(value))
    )


ORDERS: dict[str, Callable[[Figures], Any]] = {
    "": lambda _: 0,
    "highest first": _by_value(-1),
    "lowest first": _by_value(1),
    "least answered first": lambda row: row.get("coverage") or 0,
    "smallest n first": lambda row: row["n"],
}
"""Ties stay in the order of their names."""


def _version(results: Results) -> Version:
    return len(results.rows), results.edits


class Found(NamedTuple):
    """What a search left."""

    query: str = ""
    rows: Sequence[Row] = ()
    version: Version | None = None

    @classmethod
    def of(cls, results: Results, query: str) -> "Found":
        still = results.snapshot()
        with bulk_allocation():
            return cls(query, search(query, still), _version(still)) if query else cls()


@dataclass
class Count:
    """The figures at one moment, or else why there are none."""

    version: Version | None = None
    total: Figures = field(default_factory=dict)
    groups: dict[Key, Figures] = field(default_factory=dict)
    members: dict[Key, list[Row]] = field(default_factory=dict)
    values: dict[Slot, float] = field(default_factory=dict)
    """Each record's, where that takes the whole table."""
    problem: str = ""


class LiveFigures:
    """Of the study's own measure and grouping, unless others are named."""

    def __init__(
        self, results: Results, by: Sequence[str] | None = None, name: str | None = None
    ) -> None:
        """Slow. It has no figures until it takes a count."""
        measures = Measures(results)
        self.results, self.measure = results, measures.find(name)
        self.usual = usual_grouping(measures, self.measure)
        self.by = self.usual if by is None else list(by)
        self.telling = measures.telling if measures.part else []
        values_of(results).prepare(self.measure)
        self.order, self.found = "", Found()
        self.group: Key | None = None
        self.take(Count())

    def recount(self) -> Count:
        """Slow."""
        still = self.results.snapshot()
        try:
            with bulk_allocation():  # The table is gone again before the collector can see it.
                return self._count(still)
        except InputError as error:
            return Count(_version(still), problem=str(error))

    def _count(self, still: Results) -> Count:
        table = chosen(Observations.of(still), measure := self.measure, self.by)
        whole = Summary(table, measure)
        count = Count(_version(still), whole.figures())
        count.values = {} if stands_alone(measure) else whole.by_record()
        for levels, own in table.groups(self.by) if self.by else ():
            if records := own.records:
                count.members[key := tuple(map(spell, levels.values()))] = records
                count.groups[key] = Summary(own, measure).figures()
        return count

    def changed(self, by: Sequence[str] | None, name: str | None) -> "LiveFigures":
        """Slow. It comes with its figures, or is refused."""
        other = LiveFigures(self.results, by, name)
        if (count := other.recount()).problem:
            raise InputError(count.problem)
        other.found, other.order = self.found, self.order if self.order in other.orders else ""
        other.take(count)
        return other

    def take(self, count: Count) -> None:
        self.count, order = count, ORDERS[self.order]
        self.keys = sorted(count.groups, key=lambda key: order(count.groups[key]))
        self.narrow(self.group if self.group in count.groups else None, self.found)

    @property
    def orders(self) -> list[str]:
        unsuited = "smallest n first" if self.measure.against_gold else "least answered first"
        return [name for name in ORDERS if name != unsuited]

    @property
    def is_behind(self) -> bool:
        versions = [self.count.version, *([self.found.version] if self.found.query else [])]
        return bool(self.results.rows) and set(versions) != {_version(self.results)}

    def narrow(self, group: Key | None, found: Found) -> None:
        self.group, self.found = group, found
        self.rows: Sequence[Row] = found.rows if found.query else self.results.rows
        if group is not None:
            kept, members = set(found.rows), self.count.members[group]
            self.rows = [row for row in members if row in kept] if found.query else members

    def key_at(self, index: int) -> Key | None:
        """The first line is for all the groups together."""
        return self.keys[index - 1] if 0 < index <= len(self.keys) else None

    def index_of(self, key: Key | None) -> int:
        return self.keys.index(key) + 1 if key and key in self.count.groups else 0

    def groupable(self) -> dict[str, int]:
        """The factors, and those other columns that have few values, each with how many."""
        run, rows = values_of(self.results), self.results.rows
        drawn = Random(0).sample(rows, min(SAMPLED, len(rows)))
        seen = [run.observed(row.doc, row) for row in drawn]
        sample = Observations(run.measures, seen, seen).suited_to(self.measure).rows
        names = {name: None for each in sample for name in each.columns if name != "bits"}
        sizes = {}
        for name in (n for n in (*names, "gold", "answer") if n not in self.measure.crossed):
            size = len({spell(each.level(name)) for each in sample})
            is_few = size <= len(sample) / 2 and (size > 1 or name in names)
            if is_few or name in drawn[0].factors:
                sizes[name] = size
        return sizes

    def next_grouping(self, step: int) -> list[str]:
        """They are the study's own, each column by itself, and none."""
        single = [(name,) for name, size in self.groupable().items() if 1 < size <= MOST_LEVELS]
        ways = list(dict.fromkeys([tuple(self.usual), *single, ()]))
        place = ways.index(tuple(self.by)) + step if tuple(self.by) in ways else 0
        return list(ways[place % len(ways)])
