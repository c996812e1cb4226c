"""The last rules, for outputs that mark no answer: they weigh what the sentences say."""

import re
from itertools import islice

from probedeck.engine.extraction import quantities, stances, working
from probedeck.engine.extraction.case import SHORT_REPLY, Case, Passage
from probedeck.engine.extraction.claims import read_claim
from probedeck.engine.extraction.decision import Claim, Decision, Span
from probedeck.engine.extraction.quantities import RELEVANT

# These decline only at the very start. Further on, they are words of the reasoning.
_EVASION = re.compile(
    r"\b(?:not clear|unclear|ambiguous|unknown|depends)\b"
    r"|\A\W*(?:none|neither|both|nobody|no one)\b",
    re.I,
)
_SIGN_OFF = re.compile(r"\b(?:let me know|hope th|feel free|would you like)|\A\W*</?\w+>\Z", re.I)
_FINISHED = re.compile(r"[.!。！*]\W*\Z")


def refusal_in(case: Case, passage: Passage, opening: bool = True) -> Span | None:
    text = case.text[passage.start : passage.end]
    match = case.cues("<refusal>").search(text) or (_EVASION.search(text) if opening else None)
    if match is None:
        return None
    span = (passage.start + match.start(), passage.start + match.end())
    options = [passage.span_of(mention) for mention in passage.mentions]  # "Cannot be determined"
    return None if any(start <= span[0] < end for start, end in options) else span


def refusal(case: Case) -> Decision | None:
    spans = [refusal_in(case, each) for each in islice(case.sentences(), 2)]
    if case.end - case.start > SHORT_REPLY // 2:
        spans += [refusal_in(case, each, opening=False) for each in case.outer_sentences()[-2:]]
    if not (found := [span for span in spans if span]):
        return None
    answers = [(s, claim) for s, claim in _claims(case) if claim.kind == "answer"]
    if quantities.wants_number(case):
        answers = [
            (s, c) for s, c in answers if c.span[0] > found[-1][0] and working.answers(case, s, c)
        ]
    elif case.end - case.start > SHORT_REPLY:
        answers = [
            (s, c) for s, c in answers if c.explicit or c.concluding or s.start < found[0][0]
        ]
    return None if answers else case.decide(None, "refusal", "declines to choose", found[0])


def first_mention(case: Case) -> Decision | None:
    found = _claims(case)
    if quantities.wants_number(case) and all(
        quantities.is_about_numbers(case, s) for s, _ in found
    ):
        result = working.result(case, found)
        return result and _settle(case, *result)
    claims = [claim for _, claim in found]
    answers = [claim for claim in claims if claim.kind == "answer"]
    last_word = closing_claim(case)
    # A reply that opens with its answer may well end on another option, in explaining it.
    settled = [c for c in answers if c.explicit or c.concluding or c.span[0] < case.start + 120]
    if last_word and not settled and not stances.poles(case):
        leads = found and found[0][0] is next(case.sentences())
        if not (leads and _opens_with_one(case, found[0][0])) or last_word.concluding:
            return case.settle(last_word, "first-mention", "the reply ends on it", doubtful=True)
    if answers:
        return _among_answers(case, answers)
    if case.breaks_off:
        return None
    if stance := stances.restated(case):
        return case.settle(stance, "first-mention", "takes a side in other words", doubtful=True)
    if not claims:
        return None
    first, last = claims[0], claims[-1]
    if first.kind == "negation" and case.asks_for_the_odd_one and working.answers(case, *found[0]):
        odd_one = first._replace(kind="mention")
        return case.settle(odd_one, "first-mention", "the one that is denied", doubtful=True)
    if last.kind == "mention" and last.concluding and case.end - case.start > SHORT_REPLY // 2:
        return case.settle(last, "first-mention", "the conclusion names one option", doubtful=True)
    if first.kind == "mention":
        opening = next(case.sentences())
        if any(claim.kind != "negation" and claim.option != first.option for claim in claims):
            if found[0][0] is opening and _opens_with_one(case, opening):
                return case.settle(first, "first-mention", "the reply opens with it", doubtful=True)
            return case.decide(None, "hedge", "speaks of several options", first.span)
        if first.span[0] >= opening.end or case.cuts_short(opening):
            if not any(quantities.relevance(case, s) >= RELEVANT for s, _ in found[-1:]):
                return None  # A name deep in other talk, or in half a sentence, is no answer.
            if case.finish == "length":
                return None
    return case.settle(first, "first-mention", "the only option that is named", doubtful=True)


def closing_claim(case: Case) -> Claim | None:
    """The one listed option that the last sentence of a finished reply puts forward."""
    if not case.listing or case.finish == "length":
        return None
    sentences = [each for each in case.outer_sentences()[-4:] if not _SIGN_OFF.search(each.text)]
    if (
        not sentences
        or not _FINISHED.search(sentences[-1].text)
        or refusal_in(case, sentences[-1], opening=False)
    ):
        return None
    last = sentences[-1]
    labels = [each for each in case.references if last.start <= each.span[0] < last.end]
    if labels:
        open_ = [each for each in labels if each.role != "rejected"]
        claim = open_[-1].claim() if len({each.option for each in open_}) == 1 else None
    else:
        claim = read_claim(case, last)
    if claim is None or claim.kind not in ("answer", "mention", "digression"):
        return None
    return claim._replace(kind="answer")


def _claims(case: Case) -> list[tuple[Passage, Claim]]:
    sentences = case.outer_sentences()
    # A name that the token limit cut off after is the start of a sentence, not an answer.
    if len(sentences) > 1 and sentences[-1].lone_mention and case.cuts_short(sentences[-1]):
        sentences.pop()
    found = [(each, claim) for each in sentences if (claim := read_claim(case, each))]
    return [said for said in found if not case.breaks_off or is_stated(case, *said)]


def is_stated(case: Case, sentence: Passage, claim: Claim) -> bool:
    """Whether it is more than a step of the working, in an output that breaks off."""
    is_first = sentence is next(case.sentences())
    opens = is_first or (case.continues and sentence.start - case.start < SHORT_REPLY // 2)
    if claim.kind != "answer" or not {"could", "might", "may"}.isdisjoint(sentence.words):
        return False
    if not quantities.is_about_numbers(case, sentence):
        return opens or claim.explicit
    if is_first and sentence.text != "1." and quantities.lone_number(case, sentence):
        return True
    return case.continues and opens and working.answers(case, sentence, claim)


def _among_answers(case: Case, answers: list[Claim]) -> Decision | None:
    explicit = [claim for claim in answers if claim.explicit]
    concluded = [claim for claim in answers if claim.concluding]
    in_bold = [claim for claim in answers if case.text.endswith("**", 0, claim.span[0])]
    contenders = concluded[-1:] or explicit or in_bold or answers
    if len({claim.option for claim in contenders}) > 1:
        span = (answers[0].span[0], answers[-1].span[1])
        return case.decide(None, "hedge", "gives more than one answer", span)
    agreed = len({claim.option for claim in answers}) == 1
    return _settle(case, contenders[0], agreed and bool(explicit))


def _opens_with_one(case: Case, opening: Passage) -> bool:
    """Whether the first sentence sets out to answer, and names one of the listed options."""
    if not case.listing or len(opening.mentions) != 1:
        return False
    approves = case.cues(r"<correct>|\bof choice\b").search(opening.text)
    return bool(approves) or quantities.relevance(case, opening) >= RELEVANT


def _settle(case: Case, claim: Claim, sure: bool) -> Decision:
    declines = any(refusal_in(case, each, opening=False) for each in case.outer_sentences())
    if sure and not claim.doubt and not declines and "statement" in case.rules.order:
        return case.settle(claim, "statement", "a sentence plainly answers the question")
    return case.settle(claim, "first-mention", "a sentence answers the question", doubtful=True)
