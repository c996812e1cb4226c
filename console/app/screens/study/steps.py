"""The parts of a study, each as a question whose answer leads to a changed study or a question."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from probedeck.console.app.keys import Key
from probedeck.console.text import one_line
from probedeck.errors import InputError
from probedeck.prompts.study.outline import Outline
from probedeck.prompts.tables.answerkey import GOLD_AS, AnswerKey

GOLD = "Right answer (gold)"
CONTAINS = "has_words(output, gold)"
RIGHT = {
    "loose": "it is the gold, apart from case, punctuation and articles",
    "exact": "it is the gold, letter for letter",
    "number": "it gives the gold's number",
    "contains": "the gold is anywhere in the output, as whole words",
    "formula": "a formula of your own holds…",
}
MEASURES = {
    "length = len(output)": "the length of the output",
    "vote = mean(mode(answer, over=item) == gold)": "the accuracy of an item's commonest answer",
    "gold_logp = logp(gold)": "the gold's log probability (needs score mode)",
    "": "a formula of your own…",
}


@dataclass
class Step:
    title: str
    then: Callable[[Any], "Outline | Step"]
    value: str | list[str] = ""
    """As the study has it. A list is of ticked choices."""
    choices: dict[str, str] = field(default_factory=dict)
    """Without any, the answer is typed."""


def _columns(outline: Outline, names: Iterable[str] | None = None) -> dict[str, str]:
    table, labels = outline.table, {}
    width = min(20, max(map(len, table.columns), default=0))
    for name in table.columns if names is None else names:
        own = list(dict.fromkeys(table.texts(name)))
        labels[name] = f"{name:<{width}} {len(own):>5,} different: {one_line(', '.join(own[:8]))}"
    return labels


def settled(key: AnswerKey, change: Callable[[AnswerKey], Outline]) -> Outline | Step:
    if len(key.ways) < 2:
        return change(key)
    ways = {way: GOLD_AS[way] for way in key.ways}
    title = f"How does {key.gold} give the right options?"
    return Step(title, lambda way: change(replace(key, gold_as=way)), "", ways)


def _gold(outline: Outline) -> Step:
    def then(name: str) -> Outline | Step:
        if name == "…":
            title = "The gold, as a template: {{ first if verb == 'promised' else second }}"
            typed = outline.top.get("gold", "")
            return Step(title, lambda text: outline.changed({"gold": text or None}), typed)
        if name == outline.gold and len(outline.key(name, outline.options).ways) < 2:
            return outline
        return settled(outline.key_for(name or None), outline.with_key)

    choices = _columns(outline) | {"": "none does", "…": "it is worked out from several…"}
    now = outline.gold or ("…" if "gold" in outline.top else "".join(outline.table.columns[-1:]))
    return Step("Which column holds the right answer?", then, now, choices)


def _options(outline: Outline) -> Step:
    now, columns = outline.options, _columns(outline)
    are_columns = set(now) <= columns.keys()

    def chosen(options: list[str]) -> Outline | Step:
        return settled(outline.key(outline.gold, options), outline.with_options)

    def ticked(names: list[str]) -> Outline | Step:
        """In the table's order, which is the one that a gold's letter counts in."""
        return outline if names == now else chosen([name for name in columns if name in names])

    def typed(text: str) -> Outline | Step:
        return chosen([*filter(None, map(str.strip, text.split("|" if "|" in text else ",")))])

    title = "Tick a column for each option, or the one that lists them"
    steps: dict[str, Outline | Step] = {
        "columns": Step(title, ticked, now * are_columns, columns),
        "words": Step("The words, such as: yes, no", typed, " | ".join(now * (not are_columns))),
    }
    choices = {
        "columns": "in columns: one for each option, or one that lists them…",
        "words": "the same words for every item, such as yes and no…",
        "none": "there are none: the model answers freely",
    }
    way = "columns" if are_columns else "words"
    return Step("Where are the options?", lambda way: steps.get(way) or chosen([]), way, choices)


def _factors(outline: Outline) -> Step:
    if "data" in outline.top and "reader" not in outline.top["data"]:
        names = [n for n in outline.table.columns if n not in outline.worked_out]
        title = "Tick the conditions to compare. Tables are grouped by the first two"
        return Step(title, outline.with_factors, outline.factors, _columns(outline, names))
    title = f"Tick the factors to group tables by ({Key.EXTERNAL} edits their levels)"
    return _ticks(outline, title, "group_by", outline.study.levels)


def _ticks(outline: Outline, title: str, key: str, names: Iterable[str]) -> Step:
    now, choices = outline.listed(key), _columns(outline, names)
    return Step(title, lambda ticked: outline.changed({key: ticked or None}), now, choices)


def _way_of_grading(outline: Outline) -> str:
    if correct := outline.top.get("correct"):
        return "contains" if correct == CONTAINS else "formula"
    is_number = outline.top.get("kind") == "number"
    return "number" if is_number else str(outline.top.get("extraction", {}).get("match", "loose"))


def _right(outline: Outline, ways: dict[str, str]) -> Step:
    def then(way: str) -> Outline | Step:
        if way == "formula":
            typed = outline.top.get("correct", CONTAINS)
            title = "A test of output, answer, gold and your columns"
            return Step(title, lambda text: outline.changed({"correct": text or None}), typed)
        changes: dict[Any, Any] = {"correct": CONTAINS if way == "contains" else None}
        if not outline.options:
            changes["extraction", "match"] = way if way == "exact" else None
            changes |= {"kind": way} if way == "number" else {"kind": None, "tolerance": None}
        return outline.changed(changes)

    return Step("An answer is right if", then, _way_of_grading(outline), ways)


def _measure(outline: Outline, old: str, start: str) -> Step:
    def then(text: str) -> Outline:
        name, _, formula = map(str.strip, text.partition("="))
        if text.strip() and not (name.isidentifier() and formula):
            raise InputError("Write a name, then =, then a formula: length = len(output)")
        if name != old and name in outline.top.get("measures", ()):
            raise InputError(f"There is a measure {name} already. Choose another name.")
        changes = {old: None} | {name: formula}
        return outline.changed({("measures", n): own for n, own in changes.items() if n})

    return Step("NAME = FORMULA, of output, answer, gold, correct and your columns", then, start)


def parts(outline: Outline) -> dict[str, tuple[str, Callable[[], Step]]]:
    """By their headings: what each is now, and the question that changes it."""
    top, shown, factors = outline.top, outline.shown, outline.factors
    ways = RIGHT
    if outline.options:
        ways = {"loose": "the model chooses the gold option", "formula": RIGHT["formula"]}
    way = _way_of_grading(outline)
    right = top["correct"] if way == "formula" else ways.get(way, ways["loose"])
    names = [name for name in outline.table.columns if name not in top.get("variables", ())]
    item_title = "If several rows are versions of one item, tick the columns that identify it"
    found: dict[str, tuple[str, Callable[[], Step]]] = {
        GOLD: (outline.gold or top.get("gold", "none"), partial(_gold, outline)),
        "Options": (", ".join(outline.options) or "none: free text", partial(_options, outline)),
        "Factors": (", ".join(factors) or "none", partial(_factors, outline)),
        "One item is": (
            f"all that share {' and '.join(by)}"
            if (by := outline.listed("item_by"))
            else ("a row" if "data" in top else "a combination of levels"),
            partial(_ticks, outline, item_title, "item_by", names),
        ),
        "Right if": (right, partial(_right, outline, ways)),
    }
    if shown is not None:
        title = "Tick the columns that the model sees"
        step = lambda: Step(title, outline.with_prompt, shown, _columns(outline))  # noqa: E731
        found = {"Prompt shows": (", ".join(shown), step)} | found
    for name, formula in top.get("measures", {}).items():
        found[f"Measure {name}"] = formula, partial(_measure, outline, name, f"{name} = {formula}")
    adding = partial(
        Step, "Measure", partial(_measure, outline, ""), next(iter(MEASURES)), MEASURES
    )
    return found | {"Add a measure": ("", adding)}
