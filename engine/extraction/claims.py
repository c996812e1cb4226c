"""What one sentence says about the options: it names one, wavers, denies or merely restates.

The cue words are English. In other languages, a sentence that names one option is still read.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from rapidfuzz import fuzz

from probedeck.engine.extraction.case import Case, Passage
from probedeck.engine.extraction.decision import Span
from probedeck.engine.extraction.words import Mention

Kind = Literal["answer", "mention", "hedge", "negation", "restatement", "digression"]


class Claim(NamedTuple):
    kind: Kind
    option: str | None
    span: Span
    concluding: bool = False


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_JOINING = _set("or and nor either both maybe perhaps possibly vs the also else it is could be")
_SUBORDINATING = _set(
    "because since as after when while although though if whether unless given according "
    "based whereas"
)
_CONCLUDING = _set("so therefore thus hence consequently")
_CONTRASTING = _set("but however")
_FUNCTION_WORDS = _set(
    "who what which whom whose where when why how is was are were be the a an of to in on or and "
    "do does did by with for it that this question either has have had will would"
)
_AUXILIARIES = _set("is was will would has had did does who that the one person must then also")
_NAMING_THE_ANSWER = _set("answer correct right best choice option candidate plausible")
_SOFTENERS = _set(
    "probably likely most definitely clearly certainly actually obviously indeed really quite"
    " very entirely fully"
)
_DENIED_BEFORE = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|rather than|instead of|except"
    r"|wrong|incorrect|doubt)|n't|不 是)"
    r"(?: (?:be|been|have|the|think|believe|sure|answer|it|it's|is|was|that))*$"
)
_DENIED_AFTER = re.compile(
    r"(?:(?:is|was|did|does|will|would|has|had|could|can) )?(?:not|never|cannot|\w+n't)\b"
    r"|(?:(?:\w+ )?(?:is|was|would be) )?(?:wrong|incorrect)\b"
)
_IDENTIFYING = re.compile(
    r"(?:\b(?:it|that|who|one|person|answer)\b.*\b(?:is|was|be)|\b(?:it's|that's)"
    r"|\bi(?:'d| would| will|'ll)? (?:say|think|guess|choose|pick|believe|go with))(?: the)?$"
)


def read_claim(case: Case, passage: Passage) -> Claim | None:
    if not passage.mentions:
        return None
    if lone := passage.lone_mention:
        asks = passage.tokens[-1].text == "?"
        return Claim("mention" if asks else "answer", lone.option, passage.span_of(lone))
    if _wavers(passage):
        return Claim("hedge", None, passage.span)
    # "Yes, the city changes" repeats the question, but answers it first.
    opening = passage.mentions[0]
    sets_off = opening.last < len(passage.tokens) and passage.tokens[opening.last].text == ","
    if not (sets_off and not passage.words_between(0, opening.first)) and _restates(
        case, passage.words
    ):
        return Claim("restatement", None, passage.span)
    if any(token.text in "?？" for token in passage.tokens[-2:]):
        return None
    claims = [
        claim for first, last in _clauses(passage) for claim in _read(case, passage, first, last)
    ]
    for kind in ("answer", "mention"):
        named = [claim for claim in claims if claim.kind == kind]
        if len({claim.option for claim in named}) > 1:
            return Claim("hedge" if kind == "answer" else "restatement", None, passage.span)
        if named:
            return named[0]._replace(concluding=bool(_CONCLUDING.intersection(passage.words)))
    return claims[0] if claims else None


def _wavers(passage: Passage) -> bool:
    """Two options with nothing between them but "or", a slash or list numbers."""
    for left, right in pairwise(passage.mentions):
        between = passage.words_between(left.last, right.first)
        marks = {token.text for token in passage.tokens[left.last : right.first]}
        before = passage.words_between(0, left.first)
        after = passage.words_between(right.last, None)
        joined = all(word in _JOINING or len(word) == 1 for word in between)
        if left.option != right.option and "otherwise" in between:
            return True
        if left.option == right.option or not joined or "".join(between) in ("不是", "而是"):
            continue
        if {"or", "and", "nor", "/", "或"} & marks:
            # "Between Avery and Casey, Casey came" only sets the scene.
            if not ({"between", "of"} & set(before[-2:]) and right is not passage.mentions[-1]):
                return True
        elif not after and all(len(word) == 1 and word.isascii() for word in before):
            return True
    return False


def _restates(case: Case, words: list[str]) -> bool:
    """The words come from the prompt, and are more than an option plus the question's own."""
    options = {word for form in case.finder.forms for word in form}
    if set(words) <= options | case.question_words:
        return False
    text = f" {' '.join(words)} "
    return text in case.prompt_words or (
        len(words) > 4 and fuzz.partial_ratio(text, case.prompt_words, score_cutoff=92) > 0
    )


def _clauses(passage: Passage) -> Iterator[tuple[int, int]]:
    """Token ranges of the main clauses: reasons and conditions assert nothing."""
    inside = {i for mention in passage.mentions for i in range(mention.first, mention.last)}
    first, subordinate = 0, False
    for index, token in enumerate(passage.tokens):
        opens_subordinate = token.text in _SUBORDINATING
        divides = token.text in ",;:(—–，" or token.text in _CONCLUDING | _CONTRASTING
        if index not in inside and (opens_subordinate or divides):
            if not subordinate:
                yield first, index
            first, subordinate = index + 1, opens_subordinate
    if not subordinate:
        yield first, len(passage.tokens)


def _read(case: Case, passage: Passage, first: int, last: int) -> Iterator[Claim]:
    mentions = [mention for mention in passage.mentions if first <= mention.first < last]
    if mentions and _restates(case, passage.words_between(first, last)):
        yield Claim("restatement", None, passage.span)
        return
    for mention in mentions:
        yield Claim(
            _role(case, passage, mention, first, last), mention.option, passage.span_of(mention)
        )


def _role(case: Case, passage: Passage, mention: Mention, first: int, last: int) -> Kind:
    before = [w for w in passage.words_between(first, mention.first) if w not in _SOFTENERS]
    after = [w for w in passage.words_between(mention.last, last) if w not in _SOFTENERS]
    if _DENIED_BEFORE.search(" ".join(before)) or _DENIED_AFTER.match(" ".join(after)):
        return "negation"
    sequel = [token.text for token in passage.tokens[mention.last : mention.last + 2]]
    if sequel in ([",", "who"], [",", "which"]) or (len(sequel) == 2 and sequel[0] == ":"):
        return "mention"  # It is being described, and not yet chosen.
    if before[-2:] == ["would", "be"]:
        return "mention"  # Perhaps of another sentence than the one that was asked about.
    asked = case.question_words - _FUNCTION_WORDS
    predicate = next((word for word in after if word not in _AUXILIARIES), "")
    if (
        (before in ([], ["the"]) and not predicate and "was" not in after and "is" not in after)
        or predicate in asked
        or (len(predicate) > 3 and any(word.startswith(predicate) for word in asked))
        or predicate in _NAMING_THE_ANSWER
        or (_IDENTIFYING.search(" ".join(before)) and after[:1] in ([], ["not"], ["rather"]))
    ):
        return "answer"
    # "Casey was born in Ohio" goes on about something else. Only English shows that reliably.
    topic = [
        word for word in after if word.isalpha() and word not in _FUNCTION_WORDS | _AUXILIARIES
    ]
    english = not _FUNCTION_WORDS.isdisjoint(case.question_words) and "".join(topic).isascii()
    strays = len(topic) > 1 and not any(f" {word} " in case.prompt_words for word in topic)
    return "digression" if english and strays else "mention"
