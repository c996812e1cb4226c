"""The ordered chain of rules."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import regex

from probedeck.engine.extraction import freetext, prose, quantities, reading, trimming
from probedeck.engine.extraction.case import Case
from probedeck.engine.extraction.continuation import continuation
from probedeck.engine.extraction.cues import cues_with
from probedeck.engine.extraction.decision import Claim, Decision, Step
from probedeck.engine.extraction.doubts import doubt_about
from probedeck.engine.extraction.scoring import likeliest
from probedeck.errors import InputError
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import Rules

PATTERN_SECONDS = 1.0
Rule = Callable[[Case], Decision | None]

_TRIMMING: dict[str, Rule] = {
    "echo": trimming.echo,
    "reasoning": trimming.reasoning,
    "stop": trimming.stop,
    "continuation": continuation,
}
_READING: dict[str, Rule] = {
    "final-answer": reading.final_answer,
    "single-word": reading.single_word,
    "statement": reading.statement,
    "phrase": reading.phrase,
    "letter": reading.letter,
    "cut-off": reading.cut_off,
    "refusal": prose.refusal,
    "first-mention": prose.first_mention,
}
_FREE_TEXT: dict[str, Rule] = {
    **_TRIMMING,
    "echo": trimming.echo_before_text,
    "final-answer": freetext.final_answer,
    "statement": freetext.statement,
    "phrase": freetext.phrase,
}
_EMPTIED = {
    "blank": "nothing but white space",
    "echo": "nothing follows the repeated prompt",
    "reasoning": "nothing follows the reasoning",
    "stop": "emptied by stop string",
    "continuation": "goes on to something else without answering",
}
_WITHHELD = {
    "refusal": ("refusal", "the model refused"),
    "content_filter": ("refusal", "the provider's filter withheld the reply"),
    "reasoning": ("truncated", "reasoning used up the token limit; raise --max-new-tokens"),
}
_VISIBLE = re.compile(r"\S")


class Extractor:
    def __init__(self, rules: Rules | None = None) -> None:
        self.rules = rules or Rules()
        self.runaway: str | None = None
        """The message about a pattern that ran out of time. It is not tried again."""
        self._cues = cues_with(self.rules.cues)
        self._patterns = [regex.compile(pattern) for pattern in self.rules.patterns]

    def decide(self, item: Item, response: Mapping[str, Any]) -> Decision:
        if "error" in response:
            return Decision(None, "error", steps=[Step("error", response["error"])])
        if "scores" in response:
            return likeliest(response, self.rules.scoring)
        if "offsets" in response:
            return Decision(None, "passage", steps=[Step("passage", "measured, not answered")])
        case = Case(item, response, self.rules, self._cues)
        if response.get("thinking") and _is_empty(case):
            case.emptied_by = "reasoning"
            case.finish = "reasoning" if case.finish == "length" else case.finish
        if case.finish in _WITHHELD:
            return case.decide(None, *_WITHHELD[case.finish], None)
        for name in self.rules.order:
            rule = self._rule(name, item)
            if rule is None:
                continue
            if name not in _TRIMMING and _is_empty(case):
                break
            if decision := rule(case):
                return decision if name == "pattern" else _weighed(case, decision)
            if name not in _TRIMMING:
                case.steps.append(Step(name, "no"))
        if _is_empty(case):
            return case.decide(None, case.emptied_by, _EMPTIED[case.emptied_by], None)
        if item.kind == "text" and (decision := freetext.whole(case)):
            return decision
        if case.is_cut:
            return case.decide(None, "truncated", "no answer within the token limit", None)
        return case.decide(None, "no-answer", "no rule found an answer", None)

    def decide_or_fail(self, item: Item, response: Mapping[str, Any]) -> Decision:
        decision = self.decide(item, response)
        if self.runaway:
            raise InputError(self.runaway)
        return decision

    def without_echo(self, item: Item, output: str) -> str:
        case = Case(item, {"output": output}, self.rules, self._cues)
        (trimming.echo_before_text if item.kind == "text" else trimming.echo)(case)
        return output[case.start :]

    def _rule(self, name: str, item: Item) -> Rule | None:
        if name == "pattern":
            return self._by_pattern if self._patterns else None
        if item.kind == "text":
            return _FREE_TEXT.get(name)
        return _TRIMMING.get(name) or _READING[name]

    def _by_pattern(self, case: Case) -> Decision | None:
        window = case.text[case.start : case.end]
        for pattern in self._patterns:
            try:
                match = None if self.runaway else pattern.search(window, timeout=PATTERN_SECONDS)
            except TimeoutError:
                self.runaway = (
                    f"The pattern {pattern.pattern!r} ran for over {PATTERN_SECONDS:g} s on one "
                    "output and was stopped. Remove nested repeats such as (a+)+, and re-extract."
                )
            if self.runaway:
                return case.decide(None, "runaway-pattern", self.runaway, None)
            if match is None or match[group := min(1, pattern.groups)] is None:
                continue
            span = (case.start + match.start(group), case.start + match.end(group))
            note = f"matches {pattern.pattern}"
            if case.item.kind == "text":
                return case.decide(match[group].strip(), "pattern", note, span)
            passage = case.passage(*span)
            named = {each.option for each in passage.mentions}
            if case.listing and (labelled := case.listing.option(match[group].strip(" ()"))):
                named = named or {labelled}
            if quantities.is_about_numbers(case, passage) and not named:
                if claim := quantities.number_after(case, *span):
                    return case.settle(claim, "pattern", note)
            elif len(named) == 1:
                return case.decide(named.pop(), "pattern", note, span)
        return None


def _weighed(case: Case, decision: Decision) -> Decision:
    if decision.doubtful or decision.span is None or case.item.kind == "text":
        return decision
    if doubt := doubt_about(case, Claim("answer", decision.answer, decision.span)):
        rule, note, span = case.steps.pop()
        return case.decide(decision.answer, rule, f"{note}, but {doubt}", span, doubtful=True)
    return decision


def _is_empty(case: Case) -> bool:
    return _VISIBLE.search(case.text, case.start, case.end) is None
