"""The measures that a run offers: its study's, the built-in ones, and any formula."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

from probedeck.engine.measures.observations import (
    ACCURACY,
    AcrossConditions,
    Measure,
    Surprisal,
    all_hold,
    evaluate,
    parsed,
)
from probedeck.engine.runs.results import Results, Row, columns_of
from probedeck.errors import InputError, suggest
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.formulas import Expression, FormulaError, as_number
from probedeck.prompts.golds import golds_of
from probedeck.prompts.item import Item, StoredItem, levels_of
from probedeck.prompts.study.measures import Formulas, RecordScope, known_names, known_scores
from probedeck.prompts.study.studyfile import read_source
from probedeck.prompts.values.as_typed import Typed
from probedeck.prompts.values.cells import Column, stored_column


def _log_odds(row: Row) -> float | None:
    scores, golds = known_scores(row.doc), golds_of(row.doc)
    right = [score for option, score in scores.items() if option in golds and score is not None]
    wrong = [score for option, score in scores.items() if option not in golds and score is not None]
    if not right or not wrong or None in scores.values():
        return None
    return _log_sum(right) - _log_sum(wrong)


def _log_sum(scores: list[float]) -> float:
    most = max(scores)
    return most + math.log(math.fsum(math.exp(score - most) for score in scores))


def _cell(name: str, column: Column, row: Row) -> float | None:
    try:
        cell = row.columns.get(name)
        return as_number(Typed(cell, column) if isinstance(cell, str) else cell)
    except ValueError as error:
        raise InputError(f"The column {name} has {error}") from None


@lru_cache(maxsize=64)
def _declared(source: Source) -> tuple[Formulas, list[str]]:
    top = source.parse()
    return Formulas.read(source, top), source.expect_texts(("item_by",), top.get("item_by", []))


class Measures:
    def __init__(self, results: Results, item_by: Sequence[str] = ()) -> None:
        """`item_by` stands in for the study's."""
        self.results, source = results, results.spec.source
        self._formulas, own = _declared(source or Source("", ""))
        self.item_by = tuple(item_by or own)
        # Once a run is whole, its records say all that its items do, and are already read.
        whole = len(results.rows) >= results.state.items
        docs = [row.doc for row in results.rows] if whole else results.items
        self._items = list({doc["id"]: doc for doc in docs}.values())
        self._first = self._items[0] if self._items else Item("", "", [], "", {}).to_doc()

    @property
    def main(self) -> Measure:
        """What tables show unless they are told otherwise."""
        return next(iter(self.offered.values()))

    @property
    def needs_scores(self) -> bool:
        """As for the run's study."""
        return any(each.needs_scores for each in self._formulas.all.values())

    @cached_property
    def declared(self) -> dict[str, Measure]:
        """The study's own, which exports carry."""
        found = {n: self._of_formula(n, each) for n, each in self._formulas.all.items()}
        for name in sorted(self._item_predictions, key=lambda name: (len(name), name)):
            found.setdefault(name, self._predicted(name, [name]))
        if self._first.get("scale"):
            found.setdefault("rating", self._of_formula("rating", parsed("rating()")))
        return found

    @cached_property
    def offered(self) -> dict[str, Measure]:
        found: dict[str, Measure] = {}
        has_gold = any(doc["gold"] is not None for doc in self._items or [self._first])
        if has_gold:
            found["accuracy"] = replace(ACCURACY, item_by=self.item_by)
        elif self._formulas.predictions or self._item_predictions:
            found["accuracy"] = self._predicted("accuracy", None)
        found |= self.declared
        for measure in self._built_in(has_gold):
            found.setdefault(measure.name, replace(measure, item_by=self.item_by))
        return found

    def _built_in(self, has_gold: bool) -> Iterator[Measure]:
        first, options = self._first, self._first["options"]
        formulas = {}
        if first.get("kind") == "passage":
            part: Literal["word", "region"] = "region" if "regions" in first else "word"
            yield Surprisal("bits", "continuous", "", about=f"each {part}'s surprisal", part=part)
            formulas = {"logp": "logp()", "logp_per_token": "logp() / tokens()"}
        elif has_gold and options and self.results.spec.settings.mode == "score":
            about = "the gold's log-probability less that of the other options together"
            yield Measure("log_odds", "continuous", "nats", _log_odds, about)
        elif not has_gold and options:
            fixed = all(set(doc["options"]) == set(options) for doc in self._items)
            named = map(repr, sorted(options)) if fixed else ["options[0]"]
            formulas = {f"share({option})": f"share({option})" for option in named}
        elif not has_gold and first.get("kind") == "number":
            formulas = {"answer": "answer"}
        elif not has_gold:
            about = "whether there is an answer"
            yield Measure("answered", "binary", "share", lambda r: float(bool(r.answer)), about)
        yield from (self._of_formula(name, parsed(text)) for name, text in formulas.items())

    def find(self, name: str | None) -> Measure:
        """By name, or from a formula. A name may have been added to the study file since."""
        if name is None:
            return self.main
        if name in self.offered:
            return self.offered[name]
        levels = levels_of(map(columns_of, self._items))
        known, text = known_names(levels), name
        if name in levels:  # A column's name need not be one that a formula could spell.
            value = partial(_cell, name, stored_column(name, levels[name], self._items))
            return Measure(name, "continuous", "", value, item_by=self.item_by)
        if re.fullmatch(r"[\w-]+", name) and name not in known:
            if name not in (added := self._added_since()):
                lacks = "no gold, and so no" if name == "accuracy" else "no measure"
                hint = suggest(name, [*self.offered, *added])
                raise InputError(f"Run {self.results.folder.id} has {lacks} {name!r}. {hint}")
            text = added[name].text
        try:
            formula = Expression(text, known)
            formula.check_conditions(levels)
        except FormulaError as error:
            raise InputError(f"In the measure: {error}") from None
        return self._of_formula(name, formula)

    def _added_since(self) -> dict[str, Expression]:
        spec = self.results.spec
        if spec.source is None or spec.unbundled or not os.path.isfile(spec.source.name):
            return {}
        return _declared(read_source(spec.source.name))[0].all

    def _of_formula(self, name: str, formula: Expression) -> Measure:
        def value(row: Row) -> float | None:
            return formula.evaluate(RecordScope(row.doc, row.answer))

        scale: Literal["binary", "continuous"] = "binary" if formula.is_test else "continuous"
        measure = Measure(name, scale, formula.unit, value, formula.text, self.item_by)
        measure = replace(measure, needs_scores=formula.needs_scores)
        if not formula.conditions:
            return measure
        return self._across(measure, lambda rows: evaluate(formula, rows), formula.crossed)

    def _across(
        self, measure: Measure, of_item: Callable[[Sequence[Row]], float | None], crossed: list[str]
    ) -> Measure:
        alike: dict[str, Any] = vars(measure) | {"value": lambda _: None, "item_by": self.item_by}
        return AcrossConditions(**alike, of_item=of_item, crossed=crossed, planned=self._items)

    @cached_property
    def _item_predictions(self) -> dict[str, set[str]]:
        """Those that came with the items, as a SyntaxGym suite's do."""
        found: dict[str, set[str]] = {}
        for doc in self._items if self._first.get("kind") == "passage" else ():
            for name, text in _own_predictions(doc).items():
                found.setdefault(name, set()).add(text)
        return found

    def _predicted(self, name: str, only: list[str] | None) -> Measure:
        stated = {} if only else self._formulas.predictions

        def holds(rows: Sequence[Row]) -> float | None:
            own = {n: parsed(text) for n, text in _own_predictions(rows[0].doc).items()}
            chosen = [each for n, each in (own | stated).items() if not only or n in only]
            return all_hold([evaluate(each, rows) for each in chosen])

        about = f"whether {'this prediction holds' if only else 'all predictions hold'} for an item"
        crossed = self._crossed(stated.values())
        return self._across(Measure(name, "binary", "share", about=about), holds, crossed)

    def _crossed(self, formulas: Iterable[Expression]) -> list[str]:
        own = [parsed(text) for texts in self._item_predictions.values() for text in texts]
        return list({factor: None for each in (*formulas, *own) for factor in each.crossed})

    @property
    def conditions(self) -> list[str]:
        """The factors whose levels the study's formulas compare."""
        return self._crossed(self._formulas.all.values())

    @property
    def telling(self) -> list[str]:
        """The few columns that say which passage a record is."""
        named = [*self.item_by, *self.conditions] or self.results.spec.group_by
        return list(dict.fromkeys(named or list(self._first.get("factors", ()))[:2]))


def _own_predictions(doc: StoredItem) -> dict[str, str]:
    listed = doc.get("details", {}).get("predictions")
    return {name: str(text) for name, text in listed.items()} if isinstance(listed, dict) else {}


def values_by_record(results: Results) -> dict[tuple[str, int], dict[str, float | None]]:
    """The study's measures. One that compares conditions stands with each of an item's records."""
    declared = Measures(results).declared
    values = {row.slot: dict.fromkeys(declared) for row in results.rows} if declared else {}
    for name, measure in declared.items():
        for each in measure.observe(results.rows):
            for row in each.rows:
                values[row.slot][name] = each.value
    return values
