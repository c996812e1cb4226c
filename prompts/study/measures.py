"""A study's `[measures]` and `[predictions]`, and what their formulas read from a record."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from probedeck.errors import suggest
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.formulas import Expression, FormulaError, Levels, Misuse, as_number
from probedeck.prompts.item import Item, Value, spell
from probedeck.prompts.passages import Part, regions_of, tokens_of
from probedeck.prompts.values.as_typed import Typed
from probedeck.prompts.values.cells import Column, stored_comma

OWN_NAMES = ("answer", "model_answer", "gold", "options")
SECTIONS = ("measures", "predictions")


def known_names(names: Collection[str]) -> list[str]:
    """What a formula can name, in a study that has these."""
    return [*names, *OWN_NAMES, *(["factor_answer"] if "answer" in names else [])]


def same_measures(one: Source | None, other: Source | None) -> bool:
    """Whether two versions of a study would read the same numbers off the same records."""
    tops = [source.parse() if source else {} for source in (one, other)] if one != other else []
    return not tops or all(tops[0].get(key) == tops[1].get(key) for key in (*SECTIONS, "item_by"))


def known_scores(record: Mapping[str, Any]) -> dict[str, float | None]:
    """Each option's log-probability, with half its bound for one that a server did not list.

    Such items hold the strongest preferences, so leaving them out would bias every mean. An option
    stays unknown only where it could be the likeliest, and the item has no answer either."""
    scores: dict[str, float | None] = dict(record.get("scores", {}))
    best = max((score for score in scores.values() if score is not None), default=-math.inf)
    if (bound := record.get("unknown_below")) is None or bound >= best:
        return scores
    return {option: bound - math.log(2) if s is None else s for option, s in scores.items()}


class RecordScope:
    """One record. Given an item alone, it checks what a formula asks, and knows no value."""

    def __init__(self, record: Mapping[str, Any], answer: str | None = None) -> None:
        self.record, self.answer = record, answer

    def value(self, name: str) -> Any:
        for holder in (self.record["factors"], self.record.get("notes", {})):
            if name in holder:
                comma = stored_comma(name, [self.record]) if type(holder[name]) is str else None
                return Typed(holder[name], Column(comma=comma)) if comma else holder[name]
        if name == "factor_answer":
            return self.value("answer")
        if name in ("answer", "model_answer"):
            return self.answer
        return self.record[name] if name in OWN_NAMES else None

    def read(self, function: str, arguments: list[Value], levels: Levels) -> float | None:
        if self.record.get("kind") == "passage":
            return self._of_passage(function, arguments)
        if function == "bits":
            raise Misuse("bits is for a study with [regions]. For an option, use logp.")
        if function == "rating":
            return self._rating()
        if not arguments:
            raise Misuse(f"name an option, as in {function}(options[0]).")
        option, options = spell(arguments[0]).strip(), self.record["options"]
        if option not in options:
            raise Misuse(f"an item has no option {option!r}. {suggest(option, options)}")
        if function == "share":
            return self._shares.get(option)
        found = known_scores(self.record) if function == "logp" else self.record.get("tokens", {})
        return found.get(option)

    @cached_property
    def _shares(self) -> dict[str, float]:
        """Of the probability that the options have together, or 1 for a written answer."""
        if "scores" not in self.record:
            options = [] if self.answer is None else self.record["options"]
            return {option: float(option == self.answer) for option in options}
        known = known_scores(self.record)
        scores = [score for o in self.record["options"] if (score := known.get(o)) is not None]
        if len(scores) < len(self.record["options"]):
            return {}
        weights = [math.exp(score - max(scores)) for score in scores]
        return {o: w / sum(weights) for o, w in zip(self.record["options"], weights, strict=True)}

    def _rating(self) -> float | None:
        options, scale = self.record["options"], self.record.get("scale")
        with suppress(ValueError):
            scale = scale or {option: as_number(option) for option in options}
        if not scale or None in scale.values():
            raise Misuse("a rating needs options that are numbers, or a `scale` that gives some.")
        shares = self._shares
        return math.fsum(share * scale[o] for o, share in shares.items()) if shares else None

    @cached_property
    def _regions(self) -> dict[str, Part]:
        return regions_of(self.record)

    def _of_passage(self, function: str, arguments: list[Value]) -> float | None:
        if function in ("share", "rating"):
            raise Misuse(f"{function} needs options, and a passage has none. Use bits or logp.")
        names = list(map(self._region, arguments))
        if "offsets" not in self.record:
            return None
        parts = [self._regions[name] for name in names] or [
            token for token in tokens_of(self.record) if token.tokens
        ]
        if not parts or any(part.bits is None for part in parts):
            return None
        if function == "tokens":
            return sum(part.tokens for part in parts)
        bits = math.fsum(part.bits or 0 for part in parts)
        return bits if function == "bits" else -bits * math.log(2)

    def _region(self, given: Value) -> str:
        names: list[str] = list(self.record.get("regions", {}))
        if not isinstance(given, str) and given in range(1, len(names) + 1):
            return names[int(given) - 1]
        if (name := spell(given)) not in names:
            raise Misuse(f"an item has no region {given!r}. {suggest(name, names)}")
        return name


@dataclass
class Formulas:
    source: Source
    measures: dict[str, Expression] = field(default_factory=dict)
    predictions: dict[str, Expression] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        source: Source,
        top: Mapping[str, Any],
        names: Collection[str] | None = None,
        levels: Mapping[str, Collection[Value]] | None = None,
    ) -> "Formulas":
        """Names and levels are checked if they are given."""
        formulas, known = cls(source), None if names is None else known_names(names)
        for section in SECTIONS:
            for name, text in source.expect((section,), top.get(section, {}), dict).items():
                path = section, name
                if name == "accuracy" or name in formulas.measures:
                    raise source.error(path, "another measure has this name. Choose a new one.")
                try:
                    formula = Expression(source.expect(path, text, str), known)
                    if levels is not None:
                        formula.check_conditions(levels)
                except FormulaError as error:
                    raise source.error(path, str(error)) from None
                if section == "predictions" and not formula.is_test:
                    raise source.error(path, "a prediction is true or false. Compare with < or >.")
                getattr(formulas, section)[name] = formula
        return formulas

    @cached_property
    def all(self) -> dict[str, Expression]:
        return self.measures | self.predictions

    @cached_property
    def names(self) -> list[str]:
        return sorted({name for each in self.all.values() for name in each.names})

    def check(self, item: Item) -> None:
        """Find a misspelt option or region before any model runs."""
        for name, formula in self.all.items():
            try:
                formula.evaluate(_Unanswered(item.to_doc()))
            except FormulaError as error:
                section = SECTIONS[name in self.predictions]
                raise self.source.error((section, name), str(error)) from None


class _Unanswered(RecordScope):
    def read(self, function: str, arguments: list[Value], levels: Levels) -> float | None:
        if all(spell(self.value(name)) == level for name, level in levels.items()):
            super().read(function, arguments, levels)
        return None
