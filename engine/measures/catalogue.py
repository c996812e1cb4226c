"""The measures that runs offer: their study's, the built-in ones, and any formula."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from probedeck.engine.core.model import distinct_labels, distinct_wordings
from probedeck.engine.runs.results import Results, columns_of
from probedeck.errors import InputError, suggest
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.formulas.nodes import FormulaError, Levels, Node
from probedeck.prompts.formulas.parsing import OF_A_RUN, OWN_NAMES, Expression, limited, parsed
from probedeck.prompts.formulas.records import RecordScope, is_judged, predictions_of
from probedeck.prompts.item import Item, StoredItem, Value, distinct, spell
from probedeck.prompts.study.measures import BUILT_IN, SECTIONS, formula_texts
from probedeck.prompts.study.studyfile import read_source
from probedeck.prompts.values.cells import Column, stored_column
from probedeck.prompts.values.headings import stored_heading

Part = Literal["word", "region"]
PART_COLUMNS = {"region": ("region", "region_name", "text"), "word": ("word", "position")}
_ABOUT = {
    "model_correct": "",
    "log_odds()": "the gold's log-probability less that of the other options together",
    "bits": "each {}'s surprisal",
}


@dataclass(frozen=True)
class Measure:
    name: str
    formula: Node
    about: str = ""
    """Its formula's text, or a few words."""
    part: Part | None = None
    """Set if each word or region of a passage has a value."""
    conditions: Sequence[Levels] = ()
    """Those that it compares within an item."""

    @property
    def crossed(self) -> list[str]:
        """The factors whose levels it compares within an item."""
        return list({name: None for levels in self.conditions for name in levels})

    @property
    def pairs_repeats(self) -> bool:
        return self.formula.pairs_repeats and "repeat" not in self.crossed

    @property
    def unit(self) -> str:
        """A `share` or a `change` in one, or else a `count`, `nats`, `bits` or nothing."""
        name = node.name if (node := self.formula).kind == "aggregate" and node.is_of_all else ""
        if name == "count" or (name == "sum" and node.args[0].is_test):
            return "count"
        return {"rate": "share", "change": "change"}.get(node.scale, node.unit)

    @property
    def is_accuracy(self) -> bool:
        """Its tables show coverage beside it."""
        return self.name == "accuracy" and self.formula.is_test

    @property
    def against_gold(self) -> bool:
        """It is each record's verdict."""
        return self.is_accuracy and self.formula.name == "model_correct"

    @property
    def described(self) -> str:
        about = "" if self.about in ("", self.name) else f": {self.about}"
        return self.name + about + (f", in {self.formula.unit}" if self.formula.unit else "")


@lru_cache(maxsize=64)
def _stated(source: Source | None) -> tuple[dict[str, str], ...]:
    """A study's measures, and its predictions."""
    source = source or Source("", "")
    return tuple(formula_texts(source, source.parse(), section) for section in SECTIONS)


def _of_every_record(test: Node) -> Node:
    """Beside a prediction that compares conditions, one of single records must hold for each."""
    always = replace(test, kind="constant", name=1, args=())
    each = replace(test, kind="function", name="GtE", args=(limited(test, {}), always))
    return test if test.compares else each


class Measures:
    """Of one run, or of several that are taken together and follow the first one's study."""

    def __init__(self, *runs: Results) -> None:
        self.runs, self.results = runs, runs[0]
        self._items: list[StoredItem] = []
        for run in runs:
            # Once a run is whole, its records say all that its items do, and are already read.
            whole = len(run.rows) >= run.state.items
            self._items += [row.doc for row in run.rows] if whole else run.items
        self._first = self._items[0] if self._items else Item("", "", [], "", {}).to_doc()
        self._meanings: dict[str, Column] = {}

    @cached_property
    def run_columns(self) -> dict[str, dict[str, str | None]]:
        """By each run's id, what OF_A_RUN names."""
        labels = distinct_labels([run.model for run in self.runs])
        templates = distinct_wordings([run.spec for run in self.runs])
        return {
            run.folder.id: {"run": run.folder.id, "model": run.folder.name or labels[run.model]}
            | {"template": template}
            for run, template in zip(self.runs, templates, strict=True)
        }

    @cached_property
    def factors(self) -> list[str]:
        shapes = dict.fromkeys(tuple(doc["factors"]) for doc in self._items)
        return list({name: None for names in shapes for name in names})

    @cached_property
    def columns(self) -> list[str]:
        """The user's own: the factors, and the rest of the data."""
        shapes = dict.fromkeys(tuple(doc["notes"]) for doc in self._items if "notes" in doc)
        return list({name: None for names in (self.factors, *shapes) for name in names})

    @cached_property
    def turns(self) -> set[str]:
        """The names of the model's turns, in any template of the study or in the records."""
        source = self.results.spec.source
        templates = source.parse().get("templates", {}).values() if source else ()
        listed = (
            turn for own in templates if isinstance(own, dict) for turn in own.get("turns", ())
        )
        stored = (name for doc in self._items for name in (*doc.get("turns", ()), doc.get("turn")))
        return set(filter(None, (*(turn.get("model") for turn in listed), *stored)))

    def levels(self, name: str) -> list[Value]:
        if name in OF_A_RUN and name not in self.columns:
            return distinct(filter(None, (own[name] for own in self.run_columns.values())))
        return distinct(own[name] for own in map(columns_of, self._items) if name in own)

    def meaning(self, name: str) -> Column:
        """How the cells of a column are read."""
        if name not in self._meanings:
            self._meanings[name] = stored_column(name, self.levels(name), self._items)
        return self._meanings[name]

    @cached_property
    def part(self) -> Part | None:
        if self._first.get("kind") != "passage":
            return None
        return "region" if "regions" in self._first else "word"

    @cached_property
    def _part_columns(self) -> list[str]:
        if self.part is None:
            return []
        ours = ["bits", *PART_COLUMNS[self.part]]
        listed = self._first.get("details", {}).get("words")
        theirs = [*self.columns, *(listed[0][2] if listed else ())]
        return [*ours, *(f"{name}_input" if name in ours else name for name in theirs)]

    @cached_property
    def _own_predictions(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for doc in self._items if self.part else ():
            for name, text in predictions_of(doc).items():
                found.setdefault(name, set()).add(text)
        return {name: found[name] for name in sorted(found, key=lambda name: (len(name), name))}

    @cached_property
    def _stated(self) -> Sequence[dict[str, str]]:
        """An export that was imported without its study brings the study's formulas."""
        held = self._first.get("details", {}).get("formulas")
        if self.results.spec.source or not isinstance(held, dict):
            return _stated(self.results.spec.source)
        found = (own if isinstance(own := held.get(each), dict) else {} for each in SECTIONS)
        return [{name: spell(text) for name, text in own.items()} for own in found]

    @property
    def for_export(self) -> dict[str, dict[str, str]]:
        measures, predictions = self._stated
        added = {name: text for name, text in self._added.items() if name in self.declared}
        found = zip(SECTIONS, (measures | added, predictions), strict=True)
        return {section: texts for section, texts in found if texts}

    @cached_property
    def _declared(self) -> dict[str, str]:
        measures, predictions = self._stated
        found = measures | predictions
        for name in self._own_predictions:
            found.setdefault(name, f"holds({name!r})")
        if self._first.get("scale"):
            found.setdefault("rating", "rating()")
        return found

    @cached_property
    def _added(self) -> dict[str, str]:
        """What the study's file has gained since the run."""
        if file := self.results.spec.study_file:
            with suppress(InputError):  # It may be half edited.
                measures, predictions = _stated(read_source(file))
                return {n: t for n, t in (measures | predictions).items() if n not in self._texts}
        return {}

    @cached_property
    def _texts(self) -> dict[str, str]:
        """The formula of each measure that is on offer, with the main one first."""
        found: dict[str, str] = {}
        stated = self._stated[1]
        if has_gold := any(map(is_judged, self._items or [self._first])):
            found["accuracy"] = "model_correct"
        elif stated or self._own_predictions:
            tests = [f"({text})" for text in stated.values()]
            found["accuracy"] = " and ".join(
                [*tests, "holds('')"] if self._own_predictions else tests
            )
        found |= self._declared
        for name, text in self._built_in(has_gold):
            found.setdefault(name, text)
        return found

    def _built_in(self, has_gold: bool) -> Iterator[tuple[str, str]]:
        first, options = self._first, self._first["options"]
        if self.part:
            yield from {"bits": "bits", "logp": "logp()"}.items()
            yield "logp_per_token", "logp() / tokens()"
        elif has_gold and self.results.mode == "score":
            if options:
                yield "log_odds", "log_odds()"
            elif first["gold"]:
                yield "logp(gold)", "logp(gold)"
        elif not has_gold and options:
            fixed = all(set(doc["options"]) == set(options) for doc in self._items)
            for option in map(repr, sorted(options)) if fixed else ["options[0]"]:
                yield f"share({option})", f"share({option})"
        elif not has_gold and first.get("kind") == "number":
            yield "answer", "model_answer"
        elif not has_gold:
            yield "answered", "model_answer is not missing"

    @property
    def offered(self) -> list[str]:
        return [*self._texts, *(name for name in self.declared if name in self._added)]

    @cached_property
    def main(self) -> Measure:
        """What tables show unless they are told otherwise."""
        return self.find(next(iter(self._texts)))

    @cached_property
    def declared(self) -> dict[str, Measure]:
        """The study's own, with those added since that suit the run. Exports carry them."""
        found = {name: self.find(name) for name in self._declared}
        for name in self._added:
            with suppress(InputError):
                self.find(name).formula.evaluate(RecordScope(self._first))
                found[name] = self.find(name)
        return found

    @property
    def needs_scores(self) -> bool:
        """As for the run's study."""
        measures, predictions = self._stated
        texts = [*(measures | predictions).values()]
        texts += filter(None, [self._first.get("details", {}).get("correct")])
        return any(self._parsed("", text, checked=False).needs_scores for text in texts)

    def find(self, name: str | None) -> Measure:
        """A measure by its name, or else a column or a formula."""
        if name is None:
            return self.main
        if name in self._texts:
            return self._measure(name, self._texts[name], checked=False)
        if name in self._added:
            return self._measure(name, self._added[name])
        if re.fullmatch(r"[^\W\d]\w*", name) and self.heading(name) not in self.columns:
            with suppress(FormulaError):
                if name not in BUILT_IN:
                    return self._measure(name, self._of_a_turn(name))
            lacks = "no gold, and so no" if name == "accuracy" else "no measure"
            hint = suggest(name, [*self._texts, *self._added])
            raise InputError(f"Run {self.results.folder.id} has {lacks} {name!r}. {hint}")
        return self.column(name)

    def heading(self, typed: str, of_parts: bool = False) -> str:
        columns = self._part_columns if of_parts else self.columns
        return stored_heading(typed, columns, [*OWN_NAMES, *self._texts, *self._added])

    def column(self, text: str, of_parts: bool = False) -> Measure:
        """A column by its name, which need not be one that a formula could spell, or else a
        measure or a formula."""
        columns = self._part_columns if of_parts else self.columns
        if (name := self.heading(text, of_parts)) in columns:
            return Measure(text, Node("name", name, text, 0))
        try:
            formula = self._texts.get(text) or self._of_a_turn(text)
            return self._measure(text, formula, text not in self._texts)
        except FormulaError:
            if re.fullmatch(r"[\w.-]*", text) and not ("." in text and self.turns):
                raise InputError(f"Unknown factor {text!r}. {suggest(text, columns)}") from None
            raise

    def _of_a_turn(self, name: str) -> str:
        """A tidy table's column `first_answer` is the formula `first.answer`."""
        turn, _, part = name.rpartition("_")
        is_ours = part in ("prompt", "gold", "output", "answer", "correct") and turn in self.turns
        return f"{turn}.{part}" if is_ours and name not in self._added else name

    def _parsed(self, name: str, text: str, checked: bool) -> Expression:
        if text == "model_correct":  # The usual case needs no look at the columns.
            return parsed(text)
        others = BUILT_IN | self._texts | self._added
        others = {n: each for n, each in others.items() if n not in (name, each, "answer")}
        return Expression(text, [*self.columns, *self._part_columns], others, checked)

    def _measure(self, name: str, text: str, checked: bool = True) -> Measure:
        formula = self._parsed(name if name != text else "", text, checked)
        root, conditions = formula.root, formula.conditions
        if checked:
            formula.check_turns(self.turns if formula.turns else ())
            named = {factor for node in root.walk() for factor in node.levels}
            known = named & {*self.columns, *OF_A_RUN}
            formula.check_conditions(
                {factor: self.levels(factor) for factor in known}, self.factors
            )
        if name == "accuracy" and root.compares and root.name == "And":
            root = replace(root, args=tuple(map(_of_every_record, root.args)))
        is_plain_mean = (root.kind, root.name) == ("aggregate", "mean")
        if is_plain_mean and not (root.options or root.levels or root.args[0].aggregates):
            root = root.args[0]
        if any(node.kind == "reading" and node.name == "holds" for node in root.walk()):
            own = sorted(text for texts in self._own_predictions.values() for text in texts)
            conditions += [levels for each in own for levels in parsed(each).conditions]
        of_parts = self.part and formula.names & {"bits", *PART_COLUMNS[self.part]} - {
            *self.columns
        }
        found = Measure(name, root, formula.text, self.part if of_parts else None, conditions)
        if name == "accuracy" and not found.against_gold:
            return replace(found, about="whether all predictions hold for an item")
        return replace(found, about=_ABOUT[text].format(self.part)) if text in _ABOUT else found

    @property
    def conditions(self) -> list[str]:
        """The factors whose levels the study's formulas compare."""
        return list({name: None for each in self._declared for name in self.find(each).crossed})

    @property
    def telling(self) -> list[str]:
        """The few columns that say which passage a record is."""
        named = [*self.results.item_by, *self.conditions] or self.results.spec.group_by
        return list(dict.fromkeys(named or self.factors[:2]))
