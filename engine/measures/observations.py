"""Measures and their observations: of a record, of its words or regions, or of several records
that are the conditions of one item."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any, Literal, NamedTuple

from probedeck.engine.runs.results import Row, columns_of
from probedeck.errors import InputError
from probedeck.prompts.formulas import Expression, Levels, Misuse
from probedeck.prompts.item import Factors, StoredItem, Value, spell
from probedeck.prompts.passages import regions_of, words_of
from probedeck.prompts.study.measures import RecordScope


class Observation(NamedTuple):
    item: str
    repeat: int
    factors: Factors
    """With the data's other columns."""
    value: float | None
    """None where the record gives no number, such as an output with no answer in it."""
    cluster: str = ""
    """Observations that share this are not independent: one item's repeats, conditions or words."""
    rows: Sequence[Row] = ()
    """The records behind it."""
    part: int | None = None
    """Which word or region of a passage, counting from 0."""

    @property
    def columns(self) -> Factors:
        """As a `Row` calls them, so that both are grouped alike."""
        return self.factors


def spelled(columns: Mapping[str, object], names: Iterable[str]) -> str:
    """One key for the levels of several columns."""
    return "\N{INFORMATION SEPARATOR ONE}".join([spell(columns.get(name)) for name in names])


@dataclass(frozen=True)
class Measure:
    name: str
    scale: Literal["binary", "continuous"]
    """Chooses the statistics."""
    unit: str
    value: Callable[[Row], float | None] = lambda _: None
    """Of one record, where the measure has such a thing."""
    about: str = ""
    """Its formula, or a few words."""
    item_by: Sequence[str] = ()
    """The columns that tell one item from another. Without them, each record's id does."""
    part: Literal["word", "region"] | None = None
    needs_scores: bool = False
    against_gold: bool = False
    """It is plain accuracy, which has tables of its own with coverage and chance."""

    def observe(self, rows: Iterable[Row]) -> list[Observation]:
        """Errors are no observations, and so are in no denominator."""
        return [self._observation(row) for row in rows if "error" not in row.doc]

    def _observation(self, row: Row) -> Observation:
        return Observation(*row.slot, row.columns, self.value(row), self.item_of(row), (row,))

    def item_of(self, row: Row) -> str:
        return spelled(row.columns, self.item_by) if self.item_by else row.slot[0]


ACCURACY = Measure(
    "accuracy",
    "binary",
    "share",
    lambda row: {"correct": 1.0, "wrong": 0.0}.get(row.verdict),
    against_gold=True,
)


parsed = lru_cache(maxsize=1024)(Expression)


def shared(cells: Sequence[Mapping[str, Value]]) -> Factors:
    """The columns that are the same in all of these."""
    first, *others = cells
    return {n: v for n, v in first.items() if all(spell(o.get(n)) == spell(v) for o in others)}


class _ItemScope:
    """Where several records fit a condition, as repeats do, it stands for their mean."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.records = [RecordScope(row.doc, row.answer) for row in rows]

    def value(self, name: str) -> Any:
        first, *others = (record.value(name) for record in self.records)
        if any(other != first for other in others):
            raise Misuse(f"{name} differs between an item's conditions, so it has no one value.")
        return first

    def read(self, function: str, arguments: list[Value], levels: Levels) -> float | None:
        values = [
            record.read(function, arguments, levels)
            for record in self.records
            if all(spell(record.value(name)) == level for name, level in levels.items())
        ]
        known = [value for value in values if value is not None]
        return fmean(known) if known else None


def evaluate(formula: Expression, rows: Sequence[Row]) -> float | None:
    """A test of single records holds for an item if it holds for each of them."""
    if formula.conditions:
        return formula.evaluate(_ItemScope(rows))
    return all_hold([formula.evaluate(RecordScope(row.doc, row.answer)) for row in rows])


def all_hold(values: Sequence[float | None]) -> float | None:
    return None if None in values or not values else float(all(values))


@dataclass(frozen=True)
class AcrossConditions(Measure):
    """One observation for each item whose records are all there."""

    of_item: Callable[[Sequence[Row]], float | None] = lambda _: None
    crossed: Sequence[str] = ()
    planned: Sequence[StoredItem] = field(default=(), repr=False)
    """All the run's items, to tell which conditions are still to come."""

    def key(self, doc: StoredItem) -> str:
        others = [name for name in doc["factors"] if name not in self.crossed]
        return spelled(columns_of(doc), self.item_by or others)

    @cached_property
    def _members(self) -> dict[str, list[StoredItem]]:
        members: dict[str, list[StoredItem]] = {}
        for doc in self.planned:
            members.setdefault(self.key(doc), []).append(doc)
        for docs in [] if self.item_by else members.values():
            if len({spelled(doc["factors"], self.crossed) for doc in docs}) < len(docs):
                raise InputError(
                    f"The factors do not tell which records {self.name} should compare. Name the "
                    "columns that make an item with --on, or with item_by in the study."
                )
        return members

    def observe(self, rows: Iterable[Row]) -> list[Observation]:
        members, found = self._members, dict[str, list[Row]]()
        for row in rows:
            if "error" not in row.doc:
                found.setdefault(self.key(row.doc), []).append(row)
        for own in found.values():  # Runs are paired by the first, whichever order they came in.
            own.sort(key=lambda row: row.slot)
        return [
            Observation(key, 0, shared([r.columns for r in own]), self.of_item(own), key, own)
            for key, own in found.items()
            if len({row.doc["id"] for row in own}) >= len(members.get(key, ()))
        ]

    def unfinished(self, rows: Sequence[Row]) -> tuple[list[Factors], list[Factors]]:
        """The items that an error holds up, and those that only wait for a record."""
        done = {each.item for each in self.observe(rows)}
        failed = {self.key(row.doc) for row in rows if "error" in row.doc}
        errors, pending = list[Factors](), list[Factors]()
        for key, docs in self._members.items():
            if key not in done:
                (errors if key in failed else pending).append(shared(list(map(columns_of, docs))))
        return errors, pending


def region_parts(row: Row) -> Iterator[tuple[Factors, float | None]]:
    for number, (name, part) in enumerate(regions_of(row.doc).items(), 1):
        ours = {"region": number, "region_name": name, "text": part.text}
        yield beside(ours, row.columns), part.bits


def word_parts(row: Row) -> Iterator[tuple[Factors, float | None]]:
    for position, part in enumerate(words_of(row.doc)):
        ours = {"word": part.text, "position": position}
        theirs = {**row.columns, **part.columns}
        if spell(part.columns.get("word")).strip() == part.text:
            theirs.pop("word", None)
        yield beside(ours, theirs), part.bits


def beside(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """The user's columns and ours. One of theirs that clashes gets the ending `_input`."""
    joined = {}
    for name, value in theirs.items():
        if name in ours:
            name += "_input"
            while name in theirs:
                name += "_"
        joined[name] = value
    return {**joined, **ours}


@dataclass(frozen=True)
class Surprisal(Measure):
    """An observation for each region of a passage, or else for each word."""

    def observe(self, rows: Iterable[Row]) -> list[Observation]:
        parts = region_parts if self.part == "region" else word_parts
        return [
            whole._replace(factors=own, value=bits, part=place)
            for whole in super().observe(rows)
            for place, (own, bits) in enumerate(parts(whole.rows[0]))
        ]
