"""One output on its way down the chain of rules."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice, pairwise

from probedeck.engine.core.records import Response
from probedeck.engine.extraction.cues import Cues
from probedeck.engine.extraction.decision import Claim, Decision, Span, Step
from probedeck.engine.extraction.labels import Reference, find_references
from probedeck.engine.extraction.prompt_layout import (
    Layout,
    Listing,
    are_letters,
    layouts_of,
    read_listing,
)
from probedeck.engine.extraction.words import (
    ENGLISH,
    Mention,
    OptionFinder,
    Token,
    finder_for,
    fold,
    tokenize,
    words_of,
)
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.values.numerals import parse_quantity

LONGEST_PASSAGE = 600
"""Characters of a line or sentence that are read, which bounds the work on a huge output."""
REACH = 20_000
MOST_SENTENCES = 40
"""How many sentences are read at each end of an output."""
SHORT_REPLY = 200
"""Characters beyond which an output is taken to reason or explain, and not just to answer."""
_LINE = re.compile(r"\S[^\n]*")
_FULL_STOP = r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)[.!?]++[\"”'*)]*(?=\s)"
_ASKS = re.compile("[?？]")
_SENTENCE = re.compile(
    rf"\S(?:[^.!?。！？\n]++|(?!{_FULL_STOP})[.!?]++)*+(?:{_FULL_STOP}|[。！？]|)"
)
_PLAIN_WORD = re.compile(r"(?<![^\s\"(*])[^\W_]")
_ODD_ONE = re.compile(r"\b(?:NOT|EXCEPT|(?i:incorrect|(?<!or )false|wrong|is not))\b|不正确|错误")
_WORDY = re.compile(r"\w\W+\w+\W+\w")
SEVERAL = "gives more than one answer"
_WHY_NOT = {
    "hedge": "wavers between answers",
    "negation": "only says what the answer is not",
    "digression": "names an option, but speaks of something else",
    "restatement": "only restates the prompt",
    "hearsay": "only reports what others might say",
    "contradiction": "gives one option's label with another's text",
    "unlisted": "gives a number that is not an option",
    "expression": "gives an expression, and not its value",
    "truncated": "the token limit may have cut the number",
}


@lru_cache(maxsize=4096)
def _option_values(options: tuple[str, ...]) -> dict[Fraction, str]:
    """The options that are numbers, if their values alone tell them apart."""
    parsed = [(found, o) for o in options if re.search(r"\d", o) and (found := parse_quantity(o))]
    values = {value: option for (value, _), option in parsed}
    units = {unit.removesuffix("s") for (_, unit), _ in parsed}
    return values if len(values) == len(parsed) and len(units) == 1 else {}


class Passage:
    """A line or a sentence of the output. Most are never looked into, so it is split on demand."""

    def __init__(self, case: "Case", start: int, end: int) -> None:
        self.start, self.end = start, min(end, start + LONGEST_PASSAGE)
        self.text = case.text[self.start : self.end]
        self._finder, self._whole = case.finder, case.text
        self._numbers = case.numbers.values() if case.wants_number else None

    @cached_property
    def tokens(self) -> list[Token]:
        return tokenize(self.text, self.start)

    @cached_property
    def mentions(self) -> list[Mention]:
        may_have_one = self._finder.may_be_in(self.text)
        return self._finder.find(self._whole, self.tokens) if may_have_one else []

    @cached_property
    def words(self) -> list[str]:
        return [token.text for token in self.tokens if token.is_word]

    @property
    def is_about_numbers(self) -> bool:
        """Whether it is to be read by its numbers: it names no option of another sort."""
        return self._numbers is not None and all(m.option in self._numbers for m in self.mentions)

    @property
    def is_blank(self) -> bool:
        return not (_PLAIN_WORD.search(self.text) or self.words or self.mentions)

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
        if self.text.count(" ") > self._finder.longest + 12 or len(self.mentions) != 1:
            return None
        mention = self.mentions[0]
        others = self.words_between(0, mention.first) + self.words_between(mention.last, None)
        return None if others and others != ["the"] else mention


class Case:
    """Rules narrow the window `start:end` on the raw text, which itself never changes."""

    def __init__(self, item: Item, response: Response, rules: Rules, cues: Cues) -> None:
        if item.prefill:  # The output goes on from it, as a base model's does from a prompt.
            item = replace(item, prompt=f"{item.prompt}\n{item.prefill}")
        self.item, self.rules, self.cues = item, rules, cues
        self.text: str = response["output"]
        self.finish: str | None = response.get("finish")
        spaced = self.text.removeprefix(item.prompt)[:1].isspace() and not response.get("thinking")
        said = response.get("written_as")
        self.continues = said == "continuation" if said else spaced
        """Whether it goes on from the prompt, as a base model does, and is no chat's reply."""
        self.start, self.end = 0, len(self.text)
        self.steps: list[Step] = []
        self.rule = ""
        """The name of the one that is being applied."""
        self.doubtful = False
        self.emptied_by = "blank"
        self.finder = self._finder()
        self.numbers = _option_values(tuple(item.options))
        self.wants_number = item.kind == "number" or bool(self.numbers)
        self.is_rewriting = "source" in item.details
        self.introduced: dict[int, Claim | None] = {}
        """What the answer mark that ends at each position introduces."""
        self._passages: dict[Span, Passage] = {}
        self._marks: dict[tuple[int, int, str], list[re.Match[str]]] = {}

    def _finder(self) -> OptionFinder:
        options, given = self.item.options, self.rules.aliases
        aliases = {fold(option): tuple(names) for option, names in given.items()}
        names = [(option, aliases.get(fold(option), ()) if given else ()) for option in options]
        if not (are_letters(options) and self.listing):
            return finder_for(tuple(names))
        # A letter in prose is seldom an option, so these are found as labels, or by their texts.
        texts = self.listing.texts
        return finder_for(tuple((o, (*own, *texts.get(o, ()))) for o, own in names), False)

    @cached_property
    def listing(self) -> Listing | None:
        if not self.item.options or "letter" not in self.rules.order:
            return None
        listed = read_listing(self.item.prompt[-REACH:], options := tuple(self.item.options))
        for said in reversed(self.item.earlier[::2]):  # "Are you sure?" lists nothing itself.
            if not listed and (found := read_listing(said["content"][-REACH:], options)):
                listed = replace(found, span=(0, 0))
        if listed or not (labels := self.item.details.get("labels")):
            return listed
        return Listing(dict(zip(labels, self.item.options, strict=False)))

    @cached_property
    def layouts(self) -> list[Layout]:
        """A sentence to rewrite has none, nor has a prompt that ends in its list of options."""
        prompt = self.item.prompt[-REACH:]
        ends_in_list = self.listing and self.listing.span[1] >= len(prompt.rstrip())
        return [] if ends_in_list or self.is_rewriting else layouts_of(prompt)

    @property
    def window(self) -> str:
        return self.text[self.start : self.end]

    @property
    def length(self) -> int:
        return self.end - self.start

    @cached_property
    def references(self) -> list[Reference]:
        """Where the trimmed output names options by their labels."""
        if self.listing is None:
            return []
        places = [match.start() for match in self.marks(self.listing.pattern)]
        return find_references(self.text, (self.start, self.end), places, self.listing, self.cues)

    def labels_in(self, passage: Passage) -> list[Reference]:
        return [each for each in self.references if passage.start <= each.span[0] < passage.end]

    @property
    def is_cut(self) -> bool:
        """Whether the token limit ended what is left of the output."""
        return self.finish == "length" and self.end == len(self.text)

    @property
    def breaks_off(self) -> bool:
        """Whether the token limit ended an output that was on its way to an answer, so that only
        a stated one counts. A base model always runs into the limit, so its output must be long."""
        return self.is_cut and (not self.continues or self.length > SHORT_REPLY)

    def is_cut_at(self, position: int) -> bool:
        """Whether the token limit ended a reply here, so that a text or a number may go on."""
        return self.is_cut and not self.continues and not self.text[position:].strip(" ")

    def drop_before(self, position: int, note: str) -> None:
        self.steps.append(Step(self.rule, note, (self.start, position)))
        self.start, self.emptied_by, self.introduced = position, self.rule, {}

    def drop_after(self, position: int, note: str) -> None:
        self.steps.append(Step(self.rule, note, (position, self.end)))
        self.end, self.emptied_by, self.introduced = position, self.rule, {}

    def decide(self, answer: str | None, note: str, span: Span, doubtful: bool = False) -> Decision:
        self.steps.append(Step(self.rule, note, span))
        return Decision(answer, self.rule, answer is None or doubtful or self.doubtful, self.steps)

    def abstain(self, reason: str, note: str, span: Span | None = None) -> Decision:
        return Decision(None, reason, True, [*self.steps, Step(reason, note, span)])

    def settle(self, claim: Claim, note: str, doubtful: bool = False) -> Decision:
        if claim.kind in _WHY_NOT:
            return self.abstain(claim.kind, _WHY_NOT[claim.kind], claim.span)
        if claim.kind == "mention" and not (doubtful or claim.doubt):
            claim = claim._replace(doubt="the sentence only mentions the option")
        note += f", but {claim.doubt}" if claim.doubt else ""
        return self.decide(claim.option, note, claim.span, doubtful or bool(claim.doubt))

    def passage(self, start: int, end: int) -> Passage:
        if (start, end) not in self._passages:
            self._passages[start, end] = Passage(self, start, end)
        return self._passages[start, end]

    def cuts_short(self, passage: Passage) -> bool:
        """Whether the token limit ended the output in the middle of this passage."""
        at_limit = self.finish == "length" and passage.end == len(self.text)
        return at_limit and passage.tokens[-1].is_word

    def marks(self, pattern: re.Pattern[str], start: int = 0) -> list[re.Match[str]]:
        """Matches in the window; in a huge one, near its two ends, where answers are."""
        key = first, end, _ = self.start, self.end, pattern.pattern
        if key not in self._marks:
            huge = end - first > 2 * REACH
            spans = [(first, first + REACH), (end - REACH, end)] if huge else [(first, end)]
            self._marks[key] = [m for span in spans for m in pattern.finditer(self.text, *span)]
        return [match for match in self._marks[key] if match.start() >= start]

    def may_hold(self, *kinds: str) -> bool:
        return self.cues.may_hold(self.window, *kinds)

    def lines(self, start: int | None = None) -> Iterator[Passage]:
        return self._split(_LINE, start)

    def sentences(self, start: int | None = None) -> Iterator[Passage]:
        return self._split(_SENTENCE, start)

    def _split(self, pattern: re.Pattern[str], start: int | None) -> Iterator[Passage]:
        if visible := _LINE.search(self.text, self.start if start is None else start, self.end):
            reach = min(self.end, visible.start() + 10 * LONGEST_PASSAGE)
            for match in pattern.finditer(self.text, visible.start(), reach):
                if not (passage := self.passage(*match.span())).is_blank:
                    yield passage

    def neighbours(self, span: Span) -> list[Passage]:
        """The sentences before and after the one that holds this span."""
        start, end = max(self.start, span[0] - SHORT_REPLY), min(self.end, span[1] + SHORT_REPLY)
        spans = [each.span() for each in _SENTENCE.finditer(self.text, start, end)]
        spans = [each for each in spans[start > self.start :] if _WORDY.search(self.text, *each)]
        before = [each for each in spans if each[1] <= span[0]][-1:]
        after = [each for each in spans if each[0] >= span[1]][:1]
        return [self.passage(*each) for each in before + after]

    def outer_sentences(self) -> list[Passage]:
        """The first and the last sentences, without those that only go through the options."""
        found = list(islice(self.sentences(), MOST_SENTENCES))
        if found and self.end - found[-1].end > 1:
            start = max(found[-1].end, self.end - 10 * LONGEST_PASSAGE)
            spans = [match.span() for match in _SENTENCE.finditer(self.text, start, self.end)]
            whole = spans[start > found[-1].end :][-MOST_SENTENCES:]
            found += [each for span in whole if not (each := self.passage(*span)).is_blank]
        listed = [each.line for each in self.references if each.listed]
        return [each for each in found if not any(a <= each.start < b for a, b in listed)]

    @cached_property
    def prompt_words(self) -> str:
        return f" {' '.join(words_of(self.item.prompt))} "

    @cached_property
    def prompt_sentences(self) -> list[str]:
        """Those near the prompt's end, where the item is, without its list of options."""
        prompt = self.item.prompt[-REACH:]
        first, last = self.listing.span if self.listing else (len(prompt), len(prompt))
        rest = f"{prompt[:first][-LONGEST_PASSAGE:]}\n{prompt[last:][-LONGEST_PASSAGE:]}"
        return _SENTENCE.findall(rest)

    @cached_property
    def stimuli(self) -> list[list[str]]:
        """The words of each sentence of the prompt that names several options, without labels."""
        parts = (part for each in self.prompt_sentences for part in re.split('[:"“”]', each))
        named = ((part, self.finder.find(part, tokenize(part))) for part in parts)
        return [words_of(part) for part, found in named if len({m.option for m in found}) > 1]

    @cached_property
    def question(self) -> str:
        """The last one, unless it only offers the options: "Who left? Ann or Bob?"."""
        pairs = reversed([*pairwise(["", *self.prompt_sentences])])
        before, last = next((pair for pair in pairs if _ASKS.search(pair[1])), ("", ""))
        offers = _ASKS.search(before) and set(words_of(last)) <= self.finder.words | {"or"}
        return before if offers else last

    @cached_property
    def asks_for_the_odd_one(self) -> bool:
        """Whether to call an option wrong may be to choose it: "Which is NOT a mammal?"."""
        asking = self.question or "".join(self.prompt_sentences[-3:])
        return bool(self.listing and _ODD_ONE.search(asking))

    def is_english(self, text: str) -> bool:
        """Whether the question and this part of the output are, or are too short to tell."""
        asked = set(words_of(self.question or " ".join(self.prompt_sentences)))
        said = set(words_of(text))
        if len(asked) >= 4 and not asked & ENGLISH:
            return False
        if len(said) < 2 or said & ENGLISH:
            return True
        return sum(word.isalpha() and f" {word} " not in self.prompt_words for word in said) < 2

    @cached_property
    def asked_words(self) -> set[str]:
        """What the question asks to count, as in "How many apples?", and not "5 thousand"."""
        return set(words_of(re.sub(r"\d\W*\w+", " ", self.question)))

    @cached_property
    def question_words(self) -> frozenset[str]:
        """The words of the prompt's last question, without the options."""
        return frozenset(words_of(self.question)) - self.finder.words
