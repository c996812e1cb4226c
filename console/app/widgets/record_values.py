"""One record's value of a measure, as it is now and without a pass over the run."""

from contextlib import suppress
from functools import cached_property, lru_cache

from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.measures.observations import Observation
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import StoredItem
from probedeck.store.run import Slot


def stands_alone(measure: Measure) -> bool:
    """Whether one item's records settle its value."""
    return not (measure.formula.aggregates or measure.part)


class RecordValues:
    def __init__(self, results: Results) -> None:
        self.results, self.measures = results, Measures(results)
        self._compared: dict[str, dict[str, list[Observation]]] = {}

    def prepare(self, *others: Measure) -> None:
        """Slow: it does what a key would otherwise wait for."""
        for measure in filter(stands_alone, [*self.measures.declared.values(), *others]):
            with suppress(InputError):  # It is told where the value would stand.
                self._compared_with(measure)
                for row in self.results.rows[:1]:
                    measure.formula.evaluate(self.observed(row.doc, row))

    @cached_property
    def _design(self) -> Observations:
        """It has a row for what is still to come, and so serves for the whole run."""
        return Observations.of(self.results.snapshot())

    def _compared_with(self, measure: Measure) -> dict[str, list[Observation]]:
        if (name := repr([measure.conditions, measure.pairs_repeats])) not in self._compared:
            sets = self._design.compared(measure) if measure.formula.compares else []
            self._compared[name] = {each.doc["id"]: own for own in sets for each in own}
        return self._compared[name]

    def observed(self, doc: StoredItem, row: Row | None) -> Observation:
        (item,) = self.results.items_of([doc])
        return Observation(self.measures, self.results, row.doc if row else doc, row, item, 1.0)

    def unit(self, row: Row, measure: Measure) -> Observation | None:
        """The record, with any others that the measure compares it with."""
        if not measure.formula.compares:
            return self.observed(row.doc, row)
        docs, repeats = dict[Slot, StoredItem](), range(self.results.spec.settings.repeats)
        for each in self._compared_with(measure).get(row.doc["id"], ()):
            slots = [each.row.slot] if each.row else [(each.doc["id"], n) for n in repeats]
            slots = [(each.doc["id"], row.doc["repeat"])] if measure.pairs_repeats else slots
            docs |= dict.fromkeys(slots, each.doc)
        now = [self.observed(doc, self.results.by_slot.get(slot)) for slot, doc in docs.items()]
        return next(iter(self._design.only(now).units(measure).rows), None)

    def siblings(self, row: Row) -> list[Row]:
        compared = (each for each in self.measures.declared.values() if each.conditions)
        with suppress(InputError):
            units = [self.unit(row, each) for each in filter(stands_alone, compared)]
            return [member.row for unit in units if unit for member in unit.members if member.row]
        return []


values_of = lru_cache(maxsize=4)(RecordValues)
