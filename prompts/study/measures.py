"""A study's formulas: its `[measures]`, its `[predictions]`, and what it calls `correct`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from probedeck.prompts.files.toml_source import KeyPath, Source
from probedeck.prompts.formulas.nodes import FormulaError, Levels, Node, Scope
from probedeck.prompts.formulas.parsing import OF_A_RUN, Expression, parsed
from probedeck.prompts.formulas.records import RecordScope
from probedeck.prompts.item import Item, Value

SECTIONS = ("measures", "predictions")
BUILT_IN = {"accuracy": "model_correct", "log_odds": "log_odds()", "rating": "rating()"}
"""The measures that a formula can name in any study."""


def same_measures(one: Source | None, other: Source | None) -> bool:
    """Whether two versions of a study would read the same numbers off the same records."""
    tops = [source.parse() if source else {} for source in (one, other)] if one != other else []
    return not tops or all(tops[0].get(key) == tops[1].get(key) for key in (*SECTIONS, "item_by"))


def formula_texts(source: Source, top: Mapping[str, Any], section: str) -> dict[str, str]:
    table = source.expect((section,), top.get(section, {}), dict)
    return {name: source.expect((section, name), text, str) for name, text in table.items()}


@dataclass
class Formulas:
    source: Source
    all: dict[KeyPath, Expression] = field(default_factory=dict)
    """By where each stands in the file."""

    @classmethod
    def read(
        cls,
        source: Source,
        top: Mapping[str, Any],
        names: Collection[str],
        levels: Mapping[str, Collection[Value]],
        turns: Collection[str] = (),
    ) -> "Formulas":
        measures, texts = dict(BUILT_IN), dict[KeyPath, str]()
        for section in SECTIONS:
            for name, text in formula_texts(source, top, section).items():
                if name == "accuracy" or ("measures", name) in texts:
                    problem = "another measure has this name. Choose a new one."
                    raise source.error((section, name), problem)
                measures[name] = texts[section, name] = text
        if "correct" in top:
            texts["correct",] = top["correct"]
        if top.get("kind") == "passage" or top.get("regions"):
            names = [*names, "bits"]
        formulas = cls(source)
        for path, text in texts.items():
            others = {name: each for name, each in measures.items() if name != path[-1]}
            try:
                formulas.all[path] = formula = Expression(text, names, others)
                formula.check_conditions(levels)
                formula.check_turns(turns)
                _check_use(path[0], formula, names)
            except FormulaError as error:
                raise source.error(path, str(error)) from None
        return formulas

    @cached_property
    def names(self) -> set[str]:
        """The columns that they need, also as `correct` spells them."""
        formulas = [*self.all.values(), *([parsed(self.correct)] if self.correct else ())]
        named = {name for each in formulas for name in each.names}
        return named | {name.removeprefix("factor_") for name in named}

    @property
    def correct(self) -> str | None:
        """Spelled so that it needs no study."""
        return formula.expanded if (formula := self.all.get(("correct",))) else None

    def check(self, item: Item) -> None:
        """Give it the continuations that they read, and find a misspelt region before any run."""
        if not self.all:
            return
        doc = {**item.to_doc(), "continuations": item.continuations}
        for turn in item.turns.values():
            turn["continuations"] = {}
        for path, formula in self.all.items():
            try:
                _Planned(doc).follow(formula.root)
                if path == ("correct",):
                    _try_replies(formula.root, doc)
            except FormulaError as error:
                raise self.source.error(path, str(error)) from None


class _Planned(RecordScope):
    """An item that has no response yet, and takes note of what is asked of one."""

    def continuation(self, function: str, text: str) -> None:
        asked = self.record["continuations"]
        asked[text] = asked.get(text) or function == "rank"

    def under(self, levels: Levels, together: bool) -> Sequence[Scope]:
        """It may be run with any model and template."""
        known = {name: level for name, level in levels.items() if self.value(name) is not None}
        return super().under(known, together)

    def follow(self, root: Node) -> None:
        """Both ways, where the response will decide."""
        root.evaluate(self)
        for node in (node for node in root.walk() if node.kind == "if"):
            test, *branches = node.args
            with suppress(FormulaError):
                for branch in branches if test.evaluate(self) is None else ():
                    branch.evaluate(self)


def _try_replies(correct: Node, item: Mapping[str, Any]) -> None:
    """A formula that can use no reply at all would leave every record unanswered."""
    replies = [(answer, output) for answer in item["options"] or ["0"] for output in (answer, "0")]
    for tried, (answer, output) in enumerate(replies, 1):
        with suppress(FormulaError) if tried < len(replies) else nullcontext():
            correct.evaluate(_Planned({**item, "output": output, "continuations": {}}, answer))
            return


def _check_use(key: object, formula: Expression, columns: Collection[str]) -> None:
    root = formula.root
    if key == "predictions" and (not root.is_test or root.aggregates):
        raise root.error("a prediction is true or false of each item. Compare with < or >.")
    if key == "correct":
        if not root.is_test:
            raise root.error(
                "write a test, such as has_words(output, gold). A column of right answers "
                "belongs in gold."
            )
        for node in root.walk():
            is_of_a_run = node.kind == "name" and node.name in {*OF_A_RUN, "item"} - {*columns}
            if is_of_a_run or node.kind in ("aggregate", "condition"):
                raise node.error("correct is about one record alone. Put this under [measures].")
