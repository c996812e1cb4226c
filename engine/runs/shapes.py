"""Grouping outputs that are equal once each item's own words are masked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from probedeck.engine.extraction import Extractor
from probedeck.engine.runs.results import Row

_WORD = re.compile(r"\w+")
_SLOT_NAMES = "XYZWVUTS"


def _symbol(role: int) -> str:
    return _SLOT_NAMES[role : role + 1] or str(role)


@dataclass
class Group:
    shape: str
    rule: str
    rows: list[Row] = field(default_factory=list)
    roles: list[list[str]] = field(default_factory=list)
    """For each row, its options in the order of the shape's X, Y, …, which is how a correction
    of one row carries over to the others."""

    def symbol(self, example: Row, option: str) -> str:
        """What stands for this option of the row in the shape, if the shape has it."""
        symbol = _symbol(self.roles[self.rows.index(example)].index(option)) if self.roles else ""
        return f"⟨{symbol}⟩" if symbol and f"⟨{symbol}" in self.shape else ""

    def corrected(self, example: Row, answer: str | None) -> list[tuple[Row, str | None]]:
        if answer is None or not example.doc["options"]:
            return [(row, answer) for row in self.rows]
        role = self.roles[self.rows.index(example)].index(answer)
        return [(row, roles[role]) for row, roles in zip(self.rows, self.roles, strict=True)]


def group_by_shape(rows: Sequence[Row], run: Sequence[Row], extractor: Extractor) -> list[Group]:
    """Largest group first. A word is an item's own unless every prompt in the `run` has it."""
    spread = run[:: max(1, len(run) // 300)]
    vocabularies = [set(_WORD.findall(row.doc["prompt"])) for row in spread]
    shared = set.intersection(*vocabularies) if vocabularies else set()
    groups: dict[tuple[object, ...], Group] = {}
    for row in rows:
        shape, roles = _shape(row, shared, extractor)
        answer, rule = row.reading["answer"], row.reading["rule"]
        key = shape, rule, len(roles), roles.index(answer) if answer in roles else answer
        group = groups.setdefault(key, Group(shape, rule))
        group.rows.append(row)
        group.roles.append(roles)
    return sorted(groups.values(), key=lambda group: -len(group.rows))


def _shape(row: Row, shared: set[str], extractor: Extractor) -> tuple[str, list[str]]:
    options: list[str] = row.doc["options"]
    if "output" not in row.doc:
        return row.doc.get("error", "⟨scores⟩"), options
    text = extractor.without_echo(row.item, row.doc["output"])
    prefix = "⟨prompt⟩" if len(text) < len(row.doc["output"]) else ""
    own = set(_WORD.findall(row.doc["prompt"])) - shared
    roles: list[str] = []

    def mask(match: re.Match[str]) -> str:
        word = match[0]
        started = [option for option in options if option.startswith(word)]
        cut_off = word not in options and len(started) == 1 and match.end() == len(text)
        if word in options or cut_off:
            option = started[0] if cut_off else word
            if option not in roles:
                roles.append(option)
            return f"⟨{_symbol(roles.index(option))}{'…' if cut_off else ''}⟩"
        return "⟨·⟩" if word in own else word

    longest_first = sorted(options, key=len, reverse=True)
    pattern = "|".join(
        [*(rf"(?<!\w){re.escape(option)}(?!\w)" for option in longest_first), r"\w+"]
    )
    shape = re.sub(r"(?:⟨·⟩ )+⟨·⟩", "⟨·⟩", re.sub(pattern, mask, text))
    return prefix + shape, roles + [option for option in options if option not in roles]
