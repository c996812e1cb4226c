"""One output on its way down the chain of rules."""

import re
from collections.abc import Iterator
from functools import cached_property

from probedeck.engine.extraction.decision import Decision, Span, Step
from probedeck.engine.extraction.words import (
    Mention,
    Token,
    finder_for,
    fold,
    tokenize,
    words_of,
)
from probedeck.prompts.item import Item
from probedeck.prompts.rules import Rules

LONGEST_PASSAGE = 600
"""Characters of a line or sentence that are read, which bounds the work on a huge output."""
REACH = 20_000
_LINE = re.compile(r"\S[^\n]*")
_SENTENCE = re.compile(
    r"\S.*?(?:(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)[.!?]+[\"”'*)]*(?=\s)|[。！？]|$)", re.M
)


class Passage:
    """A line or a sentence of the output."""

    def __init__(self, case: "Case", start: int, end: int) -> None:
        self.start, self.end = start, min(end, start + LONGEST_PASSAGE)
        self.tokens = tokenize(case.text, start, self.end)
        self.mentions = case.finder.find(case.text, self.tokens)
        self.words = [token.text for token in self.tokens if token.is_word]

    @property
    def span(self) -> Span:
        return self.start, self.end

    def span_of(self, mention: Mention) -> Span:
        return self.tokens[mention.first].start, self.tokens[mention.last - 1].end

    def words_between(self, first: int, last: int | None) -> list[str]:
        return [token.text for token in self.tokens[first:last] if token.is_word]

    @property
    def lone_mention(self) -> Mention | None:
        """The option, if the passage is that and decoration."""
        if len(self.mentions) != 1:
            return None
        mention = self.mentions[0]
        others = self.words_between(0, mention.first) + self.words_between(mention.last, None)
        return None if others and others != ["the"] else mention

    @property
    def word_tokens(self) -> list[Token]:
        return [token for token in self.tokens if token.is_word]


class Case:
    """Rules narrow the window `start:end` on the raw text, which itself never changes."""

    def __init__(self, item: Item, text: str, finish: str | None, rules: Rules) -> None:
        self.item, self.text, self.finish, self.rules = item, text, finish, rules
        self.start, self.end = 0, len(text)
        self.steps: list[Step] = []
        self.doubtful = False
        self.emptied_by = "blank"
        aliases = {fold(option): tuple(names) for option, names in rules.aliases.items()}
        self.finder = finder_for(
            tuple([(option, aliases.get(fold(option), ())) for option in item.options])
        )
        self._passages: dict[Span, Passage] = {}

    def drop_before(self, position: int, rule: str, note: str) -> None:
        self._drop(Step(rule, note, (self.start, position)))
        self.start = position

    def drop_after(self, position: int, rule: str, note: str) -> None:
        self._drop(Step(rule, note, (position, self.end)))
        self.end = position

    def _drop(self, step: Step) -> None:
        self.steps.append(step)
        self.emptied_by = step.rule

    def decide(
        self, answer: str | None, rule: str, note: str, span: Span | None, doubtful: bool = False
    ) -> Decision:
        self.steps.append(Step(rule, note, span))
        return Decision(answer, rule, answer is None or doubtful or self.doubtful, self.steps)

    def passage(self, start: int, end: int) -> Passage:
        if (start, end) not in self._passages:
            self._passages[start, end] = Passage(self, start, end)
        return self._passages[start, end]

    def cuts_short(self, passage: Passage) -> bool:
        """Whether the token limit ended the output in the middle of this passage."""
        at_limit = self.finish == "length" and passage.end == len(self.text)
        return at_limit and passage.tokens[-1].is_word

    def marks(self, pattern: re.Pattern[str], start: int | None = None) -> list[re.Match[str]]:
        """Matches in the window; in a huge one, near its two ends, where answers are."""
        start, end = self.start if start is None else start, self.end
        spans = (
            [(start, start + REACH), (end - REACH, end)]
            if end - start > 2 * REACH
            else [(start, end)]
        )
        return [match for span in spans for match in pattern.finditer(self.text, *span)]

    def lines(self, start: int | None = None) -> Iterator[Passage]:
        return self._split(_LINE, start)

    def sentences(self, start: int | None = None) -> Iterator[Passage]:
        return self._split(_SENTENCE, start)

    def _split(self, pattern: re.Pattern[str], start: int | None) -> Iterator[Passage]:
        start = self.start if start is None else start
        visible = _LINE.search(self.text, start, self.end)
        if visible is None:
            return
        reach = min(self.end, visible.start() + 10 * LONGEST_PASSAGE)
        for match in pattern.finditer(self.text, visible.start(), reach):
            passage = self.passage(*match.span())
            if passage.words or passage.mentions:
                yield passage

    @cached_property
    def prompt_words(self) -> str:
        return f" {' '.join(words_of(self.item.prompt))} "

    @cached_property
    def question_words(self) -> frozenset[str]:
        """The words of the prompt's last question, without the options."""
        prompt = self.item.prompt[-LONGEST_PASSAGE:]
        asked = [text for text in _SENTENCE.findall(prompt) if "?" in text or "？" in text]
        options = {word for form in self.finder.forms for word in form}
        return frozenset(words_of(asked[-1]) if asked else ()) - options
