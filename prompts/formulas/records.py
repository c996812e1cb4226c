"""What a formula sees of one record."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any

from probedeck.errors import suggest
from probedeck.prompts.continuations import as_answer
from probedeck.prompts.conversation import turn_of
from probedeck.prompts.formulas.functions import as_number
from probedeck.prompts.formulas.nodes import Levels, Scope
from probedeck.prompts.formulas.parsing import CLASHING, OWN_NAMES, parsed
from probedeck.prompts.golds import golds_of, is_accepted
from probedeck.prompts.item import Value, spell
from probedeck.prompts.passages import Part, regions_of, tokens_of
from probedeck.prompts.values.as_typed import Typed
from probedeck.prompts.values.cells import Column, stored_column
from probedeck.prompts.values.headings import stored_heading

Answers = Mapping[str, str | None]
"""Of a record's earlier turns, by name."""
_PREFIXED = {
    f"{owner}_{name}": name for owner in ("model", "factor") for name in (*CLASHING, "item")
}
_STORED_AS = {"logp": "logps", "rank": "ranks", "tokens": "tokens"}


def known_scores(record: Mapping[str, Any]) -> dict[str, float | None]:
    """Each option's log-probability, with half its bound for one that a server did not list.

    Such items hold the strongest preferences, so leaving them out would bias every mean. An option
    stays unknown only where it could be the likeliest, and the item has no answer either."""
    scores: dict[str, float | None] = dict(record.get("scores", {}))
    best = max((score for score in scores.values() if score is not None), default=-math.inf)
    if (bound := record.get("unknown_below")) is None or bound >= best:
        return scores
    return {option: bound - math.log(2) if s is None else s for option, s in scores.items()}


def states_correct(item: Mapping[str, Any]) -> bool:
    """Whether a formula says what is correct for it."""
    return "correct" in item.get("details", ())


def judges_whole(item: Mapping[str, Any]) -> bool:
    """Whether that formula names turns, and so gives the whole conversation's verdict."""
    return states_correct(item) and bool(parsed(spell(item["details"]["correct"])).turns)


def is_judged(item: Mapping[str, Any]) -> bool:
    """Whether it has a gold, or else a formula that says what is correct."""
    return item["gold"] is not None or states_correct(item)


def judge(
    record: Mapping[str, Any], answer: str | None, match: str, earlier: Answers | None = None
) -> bool | None:
    """Whether the record is correct. None if there is nothing to judge, or to judge it by."""
    if "details" in record and (text := record["details"].get("correct")):
        root = parsed(spell(text)).root
        value = root.number(root.evaluate(RecordScope(record, answer, match, earlier)))
        return None if value is None else bool(value)
    return None if answer is None or record["gold"] is None else is_accepted(record, answer, match)


def predictions_of(item: Mapping[str, Any]) -> dict[str, str]:
    """Those that came with the item, as a SyntaxGym suite's do."""
    listed = item.get("details", {}).get("predictions")
    return {name: str(text) for name, text in listed.items()} if isinstance(listed, dict) else {}


def is_at(scope: Scope, levels: Levels) -> bool:
    return all(spell(scope.value(name)) == level for name, level in levels.items())


class RecordScope:
    """Given an item alone, it checks what a formula asks, and knows only the item's values."""

    whole: "RecordScope | None" = None
    """Of a turn that a formula names, the record that holds it."""

    def __init__(
        self,
        record: Mapping[str, Any],
        answer: str | None = None,
        match: str = "exact",
        earlier: Answers | None = None,
    ) -> None:
        self.record, self.answer, self.match, self._answers = record, answer, match, earlier or {}

    def at(self, turn: str) -> Scope | None:
        whole = self.whole or self
        if turn not in (*whole.record.get("turns", ()), last := whole.record.get("turn")):
            return None
        found = copy(whole) if turn == last else whole.earlier(turn)
        found.whole = whole
        return found

    def earlier(self, turn: str) -> "RecordScope":
        return type(self)(turn_of(self.record, turn), self._answers.get(turn), self.match)

    def value(self, name: str) -> Any:
        """The user's own columns come first."""
        if name in self.record["factors"]:
            return self._typed(name, self.record["factors"][name])
        if name in self.record.get("notes", ()):
            return self._typed(name, self.record["notes"][name])
        if name in _PREFIXED and name.startswith("factor_"):
            return self.value(_PREFIXED[name])
        return self.own(_PREFIXED.get(name, name))

    def _typed(self, name: str, cell: Any) -> Any:
        return Typed(cell, self.column(name, cell)) if type(cell) is str else cell

    def column(self, name: str, cell: str) -> Column:
        return stored_column(name, [cell], [self.record])

    def own(self, name: str) -> Any:
        match name:
            case "answer":
                return self.answer
            case "correct":  # In the study's own formula for it, this is the usual verdict.
                return None if self.answer is None else self.read("accepted", [self.answer])
            case "golds":
                return None if self.record["gold"] is None else golds_of(self.record)
            case "output" if self.record.get("finish") == "unasked":
                return None
            case "gold" | "options" | "output" | "prompt" | "id" | "repeat":
                return self.record.get(name)
        # An item's formula for `correct` is read with no list of columns.
        heading = stored_heading(name, [*self.record["factors"], *self.record.get("notes", ())])
        return None if heading == name or name in OWN_NAMES else self.value(heading)

    def under(self, levels: Levels, together: bool) -> Sequence[Scope]:
        return [self] if is_at(self, levels) else []

    def read(self, function: str, arguments: list[Value]) -> Any:
        record = self.record
        if function == "holds":
            return None
        if record.get("kind") == "passage":
            return self._of_passage(function, arguments)
        if function == "bits":
            raise ValueError("bits is for a study with [regions]. For an option, use logp.")
        if function == "rating":
            return self._rating()
        if function == "log_odds":
            return self._log_odds()
        if not arguments:
            raise ValueError(f"name an option or a text, as in {function}(gold).")
        text, options = spell(arguments[0]), record["options"]
        if function == "accepted":
            return None if record["gold"] is None else is_accepted(record, text.strip(), self.match)
        if text.strip() in options:
            text = text.strip()
        elif function == "share" or record.get("kind") == "pair":
            raise ValueError(f"an item has no option {text!r}. {suggest(text, options)}")
        if function == "share":
            return self._shares.get(text)
        if text not in options or function == "rank":
            return self.continuation(function, text) if text else None
        return (known_scores(record) if function == "logp" else record.get("tokens", {})).get(text)

    def continuation(self, function: str, text: str) -> Any:
        record = self.record
        if text in (known := record.get(_STORED_AS[function], {})):
            return known[text]
        for token, logp in record.get("top", ())[:1]:
            if text == self.answer == as_answer(token):
                return logp if function == "logp" else 1
        is_ranked = record.get("continuations", {}).get(text)
        is_to_come = text == record.get("gold") and not record.keys() & {"output", "scores", "top"}
        if is_to_come or is_ranked or (is_ranked is False and function != "rank"):
            return None
        raise ValueError(
            f"the run has no {function} of {text!r:.60}. Put this formula under [measures] in the "
            "study, and run that again in score mode. The text cannot come from a model's reply."
        )

    @cached_property
    def _scores(self) -> dict[str, float]:
        """Of all the options, or else of none."""
        known, options = known_scores(self.record), self.record["options"]
        scores = {option: score for option in options if (score := known.get(option)) is not None}
        return scores if len(scores) == len(options) else {}

    @cached_property
    def _shares(self) -> dict[str, float]:
        """Of the probability that the options have together, or 1 for a written answer."""
        if "scores" not in self.record:
            options = [] if self.answer is None else self.record["options"]
            return {option: float(option == self.answer) for option in options}
        total = _log_sum(list(self._scores.values())) if self._scores else 0
        return {option: math.exp(score - total) for option, score in self._scores.items()}

    def _log_odds(self) -> float | None:
        golds = golds_of(self.record)
        right = [score for option, score in self._scores.items() if option in golds]
        wrong = [score for option, score in self._scores.items() if option not in golds]
        return _log_sum(right) - _log_sum(wrong) if right and wrong else None

    def _rating(self) -> float | None:
        options, scale = self.record["options"], self.record.get("scale")
        with suppress(ValueError):
            scale = scale or {option: as_number(option) for option in options}
        if not scale or None in scale.values():
            raise ValueError(
                "a rating needs options that are numbers, or a `scale` that gives some."
            )
        shares = self._shares
        return math.fsum(share * scale[o] for o, share in shares.items()) if shares else None

    @cached_property
    def _regions(self) -> dict[str, Part]:
        return regions_of(self.record)

    def _of_passage(self, function: str, arguments: list[Value]) -> float | None:
        if function not in ("bits", "logp", "tokens"):
            raise ValueError(f"{function} needs options, and a passage has none. Use bits or logp.")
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
            raise ValueError(f"an item has no region {given!r}. {suggest(name, names)}")
        return name


def _log_sum(scores: list[float]) -> float:
    most = max(scores)
    return most + math.log(math.fsum(math.exp(score - most) for score in scores))
