"""The table of observations, from which every figure is worked out.

It groups with dictionaries and NumPy. Importing pandas would take longer than a usual `report`,
and its grouped statistics take no weights, which samples and the bootstrap need.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import Any

from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.measures.observations import Observation, Unit, records_of, spelled
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.formulas.functions import as_number, known
from probedeck.prompts.formulas.nodes import Levels
from probedeck.prompts.formulas.parsing import OF_A_RUN
from probedeck.prompts.formulas.records import is_at
from probedeck.prompts.item import Value, spell
from probedeck.prompts.selection import Where, grouped
from probedeck.prompts.study.filtering import taken
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.run import Slot

GroupLevels = dict[str, Value | None]
_Key = Callable[[Observation], tuple[str, ...]]


def natural_order(levels: Iterable[object]) -> list[tuple[int, float, str]]:
    """Numbers by size, before words by alphabet."""
    texts = map(spell, levels)
    return [(0, float(t), "") if re.fullmatch(r"-?\d+(\.\d+)?", t) else (1, 0.0, t) for t in texts]


@dataclass(frozen=True)
class Observations:
    """Wherever a method takes a column, it takes a formula too."""

    measures: Measures
    rows: Sequence[Observation]
    design: Sequence[Observation]
    """The rows before any were left out. They decide which conditions belong together."""
    item_by: Sequence[str] = ()
    of_parts: bool = False
    _unit_keys: dict[str, _Key] = field(default_factory=dict)

    @classmethod
    def of(cls, *runs: Results, item_by: Sequence[str] = ()) -> "Observations":
        """A row for each record. `item_by` names the columns that make an item, in place of
        what the design says."""
        measures = Measures(*runs)
        with bulk_allocation():
            rows = [each for run in runs for each in records_of(measures, run)]
        table = cls(measures, rows, rows, [*map(measures.heading, item_by)] or runs[0].item_by)
        for each, item in zip(rows, table.keys(item_by), strict=True) if item_by else ():
            each.item = each.cluster = "|".join(item)
        return table

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, rows: Iterable[Observation]) -> "Observations":
        return replace(self, rows=list(rows))

    def clustered(self, labels: Iterable[str]) -> "Observations":
        """The same rows, with these as the groups that are independent of each other."""
        rows = list(map(copy, self.rows))
        for each, label in zip(rows, labels, strict=True):
            each.cluster = label
        return self.only(rows)

    @property
    def records(self) -> list[Row]:
        """Those behind the rows, with the errors, each once."""
        members = (member for each in self.rows for member in each.members)
        return list({id(each.row): each.row for each in members if each.row}.values())

    def suited_to(self, measure: Measure) -> "Observations":
        """With a row for each word or region, if the measure is of those."""
        if measure.part is None or self.of_parts:
            return self
        parts = [part for each in self.rows for part in each.parts(measure.part)]
        return replace(self, rows=parts, design=parts, of_parts=True, _unit_keys={})

    def cells(self, column: str | Measure) -> list[Any]:
        """Each row's value. One that compares conditions stands with each of their records."""
        found = self.measures.column(column, self.of_parts) if isinstance(column, str) else column
        if found.part and not self.of_parts:
            raise InputError(
                f"{found.name} differs between a passage's {found.part}s. Choose a measure of "
                "those, such as bits."
            )
        node = found.formula
        if node.kind == "name":
            return [each.level(node.name) for each in self.rows]
        rows = self.units(found).rows
        if node.aggregates:
            from probedeck.engine.measures.aggregates import Evaluation

            values = Evaluation(rows).cells(node)
        else:
            values = [
                None if node.compares and e.status != "done" else node.evaluate(e) for e in rows
            ]
        if not node.compares:
            return values
        own = {id(m): value for unit, value in zip(rows, values, strict=True) for m in unit.members}
        return [own.get(id(each)) for each in self.rows]

    def keys(self, columns: Sequence[str | Measure]) -> list[tuple[str, ...]]:
        """Python holds 1, 1.0 and True to be equal, but they are three levels."""
        spellings = [[v if type(v) is str else spell(v) for v in self.cells(c)] for c in columns]
        return list(zip(*spellings, strict=True)) if columns else [()] * len(self)

    def where(self, where: Where | None) -> "Observations":
        if not where:
            return self

        def test(text: str, wanted: list[str]) -> list[bool]:
            own = self.measures.column(text, self.of_parts)
            return taken(text, own.formula, wanted, lambda n: self.cells(replace(own, formula=n)))

        tests = zip(self.rows, *starmap(test, where.items()), strict=True)
        return self.only(each for each, *kept in tests if all(kept))

    def order(self, by: Sequence[str]) -> Callable[[Iterable[object]], list[Any]]:
        """How to sort these columns' levels. Regions go in the order of the sentence."""
        regions = {}
        if self.of_parts and "region_name" in by:
            known = (each.columns for each in self.design if each.part is not None)
            regions = {own["region_name"]: own["region"] for own in known}

        def key(levels: Iterable[object]) -> list[Any]:
            pairs = zip(by, levels, strict=True)
            return natural_order(regions.get(v, v) if n == "region_name" else v for n, v in pairs)

        return key

    def groups(self, by: Sequence[str]) -> Iterator[tuple[GroupLevels, "Observations"]]:
        """In order. With no `by` there is always one."""
        if not by:
            yield {}, self
            return
        columns = [self.cells(name) for name in by]
        spellings = [[v if type(v) is str else spell(v) for v in cells] for cells in columns]
        places = grouped(range(len(self)), zip(*spellings, strict=True))
        for key in sorted(places, key=self.order(by)):
            own = self.only(map(self.rows.__getitem__, places[key]))
            levels = {
                n: _level(cells[places[key][0]]) for n, cells in zip(by, columns, strict=True)
            }
            # What is still to come has no word or answer yet, and so no group by those.
            if None not in levels.values() or any(each.status == "done" for each in own.rows):
                yield levels, own

    def units(self, measure: Measure) -> "Observations":
        """With a row for each set of records that the measure compares, if it compares any."""
        if not measure.formula.compares:
            return self
        sets = self.compared(measure)
        return self.only(Unit(own) for own in sets if _met(own, measure.conditions))

    def compared(self, measure: Measure) -> list[list[Observation]]:
        """The sets of rows within which the measure compares conditions."""
        if (name := repr(measure.conditions)) not in self._unit_keys:
            self._unit_keys[name] = self._unit_key(measure)
        keys: Iterable[object] = map(self._unit_keys[name], self.rows)
        if measure.pairs_repeats:
            keys = zip(keys, (each.record.get("repeat", 0) for each in self.rows), strict=True)
        return list(grouped(self.rows, keys).values())

    def _unit_key(self, measure: Measure) -> _Key:
        """An item, and each other factor that does not set the compared conditions apart."""
        conditions, crossed = measure.conditions, measure.crossed
        rows = [each for each in self.design if _met([each], conditions)]
        items = grouped(rows, (each.item for each in rows)).values()
        is_within = all(
            any(len({spell(each.level(name)) for each in own}) > 1 for own in items)
            for name in crossed
        )
        others = [name for name in self.measures.factors if name not in crossed]
        names = [] if is_within else [n for n in self.item_by if n not in crossed] or others
        names = (
            [*names, "region"] if measure.part == "region" and "region" not in crossed else names
        )

        def key(each: Observation) -> tuple[str, ...]:
            return (each.item if is_within else "", *spelled(each, names))

        # Each record's own conditions: three corners of a 2x2 have every level, and are not whole.
        met = {id(each): tuple(is_at(each, levels) for levels in conditions) for each in rows}

        def whole(*more: str) -> int:
            """How many units would keep all their conditions."""
            found = 0
            for own in grouped(rows, map(key, rows)).values():
                split = grouped([met[id(each)] for each in own], (spelled(e, more) for e in own))
                parts = [set(part) for part in split.values()]
                found += parts.count(set().union(*parts))
            return found

        of_runs = [name for name in OF_A_RUN if len(self.measures.runs) > 1 and name not in crossed]
        for name in (name for name in (*others, *of_runs, "id") if name not in names):
            names = [*names, name] if whole(name) >= whole() else names
        cells = grouped(rows, (key(each) + spelled(each, crossed) for each in rows)).values()
        is_crowded = any(len({each.doc["id"] for each in own}) > 1 for own in cells)
        # A difference of means is the mean of the differences, but a test of means is not.
        if is_crowded and (measure.formula.is_test or not (is_within or self.item_by)):
            raise InputError(
                f"The records cannot be paired for {measure.name}. If the levels belong to "
                "different items, write the measure as mean(x, FACTOR='B') - mean(x, FACTOR='A'). "
                "If each item has them all, name the columns that make an item with --on, or with "
                "item_by in the study."
            )
        return key


def _met(rows: Sequence[Observation], conditions: Sequence[Levels]) -> bool:
    return any(is_at(each, levels) for each in rows for levels in conditions)


def _level(cell: object) -> Value | None:
    return cell if cell is None or isinstance(cell, int | float) else spell(cell)


def values_by_record(results: Results) -> dict[Slot, dict[str, Any]]:
    """Those of the study's measures that give each record a value."""
    declared = Measures(results).declared.values()
    own = [each for each in declared if not each.part and not each.formula.is_of_all]
    if not own:
        return {}
    table = Observations.of(results)
    found = {each.row.slot: dict[str, Any]() for each in table.rows if each.row}
    for measure in own:
        for each, value in zip(table.rows, table.cells(measure), strict=True):
            if each.row:
                value = None if each.status == "error" else known(value)
                found[each.row.slot][measure.name] = _exported(value)
    return found


def _exported(value: object) -> object:
    with suppress(ValueError):
        return as_number(value)
    return _level(value)
