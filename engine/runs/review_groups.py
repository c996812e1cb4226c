"""Groups of outputs for which one decision of a reviewer is right."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from probedeck.engine.extraction import Extractor
from probedeck.engine.extraction.words import FUNCTION_WORDS, finder_for, tokenize, words_of
from probedeck.engine.runs.results import Row
from probedeck.prompts.conversation import as_dialogue

_SYMBOLS = "XYZWVUTS"
_LISTING = frozenset({"or", "and", "nor"})
_OF_ANY_TASK = FUNCTION_WORDS | {"answer", "i", "you"}


def _symbol(role: int) -> str:
    return _SYMBOLS[role : role + 1] or str(role)


@dataclass
class Group:
    shape: str
    rule: str
    rows: list[Row] = field(default_factory=list)
    roles: list[list[str]] = field(default_factory=list)
    """For each row, the options that it names, in the order of the shape's X, Y, …"""

    @property
    def ids(self) -> list[str]:
        return [row.slot[0] for row in self.rows]

    @property
    def answer(self) -> str | None:
        """What was read. Where that differs between its rows, what stands for it in the shape."""
        answer: str | None = (row := self.rows[0]).reading["answer"]
        if answer in row.doc["options"] and len({r.reading["answer"] for r in self.rows}) > 1:
            return self.symbol(row, str(answer)) or "varies"
        return answer

    def symbol(self, example: Row, option: str) -> str:
        """What stands for this option of the row in the shape, if the shape has it."""
        named = self.roles[self.rows.index(example)] if len(self.rows) > 1 else []
        return f"⟨{_symbol(named.index(option))}⟩" if option in named else ""

    def others(self, example: Row, most: int = 3) -> list[Row]:
        """A few rows from all over the group, with outputs unlike the example's and each other."""
        unlike = {row.doc.get("output"): row for row in self.rows}
        del unlike[example.doc.get("output")]
        return [*unlike.values()][:: max(1, len(unlike) // most)][:most]

    def corrected(self, example: Row, answer: str | None) -> list[tuple[Row, str | None]]:
        """The rows that a decision on the example settles, each with its own answer."""
        if answer is None:
            return [(row, None) for row in self.rows]
        if answer == example.reading["answer"]:
            return [(row, row.reading["answer"]) for row in self.rows]
        if answer in (named := self.roles[self.rows.index(example)]):
            role = named.index(answer)
            return [(row, own[role]) for row, own in zip(self.rows, self.roles, strict=True)]
        if not example.doc["options"] or "output" not in example.doc:
            return [(example, answer)]
        setting = _setting(example)
        return [(row, answer) for row in self.rows if _setting(row) == setting]


def group_by_shape(rows: Sequence[Row], extractor: Extractor) -> list[Group]:
    """Largest group first. A group's outputs differ only in which options they name."""
    groups: dict[tuple[object, ...], Group] = {}
    for row in rows:
        echo, text = _said(row, extractor)
        named: list[str] = []
        shape = _masked(text, row.doc["options"], named) if "output" in row.doc else text
        answer, rule = row.reading["answer"], row.reading["rule"]
        roles = [*named, *row.doc["options"]]
        read = roles.index(answer) if answer in roles else answer
        question = _question(row, shape, named)
        key = row.doc.get("turn"), echo, shape, len(named), rule, read, question
        group = groups.setdefault(key, Group(echo + text, rule))
        if group.rows:  # An output that stands for no other is shown as it is.
            group.shape = echo + shape
        group.rows.append(row)
        group.roles.append(named)
    return sorted(groups.values(), key=lambda group: -len(group.rows))


def _setting(row: Row) -> object:
    """What "Annie" or "the former" stands for depends on what the prompt says of the options."""
    sentences, options = re.split(r"(?<=[.?!]) |\n", as_dialogue(row.doc)), row.doc["options"]
    return row.doc["output"], options, [s for s in sentences if _masked(s, options, []) != s]


def _said(row: Row, extractor: Extractor) -> tuple[str, str]:
    """A mark for an echo of the prompt, and the rest of the output."""
    if "output" not in row.doc:
        return "", row.doc.get("error", "⟨scores⟩")
    text = extractor.without_echo(row.item, row.doc["output"])
    return "⟨prompt⟩" if len(text) < len(row.doc["output"]) else "", text


def _masked(text: str, options: Sequence[str], named: list[str]) -> str:
    """With a symbol for each mention of an option. Adds those options to `named`."""
    tokens = tokenize(text)
    found = finder_for(tuple((option, ()) for option in options)).find(text, tokens)
    spans = [(m.option, tokens[m.first].start, tokens[m.last - 1].end, "") for m in found]
    if tokens and tokens[-1].is_word and not (found and found[-1].last == len(tokens)):
        begun = [option for option in options if option.startswith(text[tokens[-1].start :])]
        spans += [(begun[0], tokens[-1].start, len(text), "…")] if len(begun) == 1 else []
    shape, done = "", 0
    for option, start, end, cut_off in spans:
        named += [option] * (option not in named)
        shape += f"{text[done:start]}⟨{_symbol(named.index(option))}{cut_off}⟩"
        done = end
    return shape + text[done:]


def _question(row: Row, shape: str, named: Sequence[str]) -> str:
    """The prompt's wording, if the output takes up its words or relates one option to another.
    "X chased Y" answers X where the prompt asks who chased, and Y where it asks who fled."""
    prompt = as_dialogue(row.doc)
    words = [piece.rpartition("⟨")[0] for piece in f"{shape}⟨".split("⟩")]
    is_listing = len(named) < 2 or _LISTING.issuperset(words_of(" ".join(words[1:-1])))
    if is_listing and (set(words_of(" ".join(words))) - _OF_ANY_TASK).isdisjoint(words_of(prompt)):
        return ""
    return _masked(prompt, row.doc["options"], [*named])
