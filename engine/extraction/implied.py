"""The last rules, for outputs that mark no answer: they weigh what the sentences say, and find
the result of a worked solution."""

import re
from itertools import islice

from probedeck.engine.extraction.case import SEVERAL, SHORT_REPLY, Case, Passage
from probedeck.engine.extraction.decision import Claim, Decision, Span
from probedeck.engine.extraction.numbers import is_relevant, lone_number, relevance
from probedeck.engine.extraction.sentences import poles, read_claim, restated

Said = tuple[Passage, Claim]
# These decline only at the very start. Further on, they are words of the reasoning.
_EVASION = re.compile(
    r"\b(?:not clear|unclear|ambiguous|unknown|depends)\b"
    r"|\A\W*(?:none|neither|both|nobody|no one)\b",
    re.I,
)
_SIGN_OFF = re.compile(r"\b(?:let me know|hope th|feel free|would you like)|\A\W*</?\w+>\Z", re.I)
_FINISHED = re.compile(r"[.!。！*]\W*\Z")


def refusal_in(case: Case, passage: Passage, opening: bool = True) -> Span | None:
    text = passage.text
    match = case.cues("<refusal>").search(text) or (_EVASION.search(text) if opening else None)
    if match is None:
        return None
    span = (passage.start + match.start(), passage.start + match.end())
    options = [passage.span_of(mention) for mention in passage.mentions]  # "Cannot be determined"
    return None if any(start <= span[0] < end for start, end in options) else span


def refusal(case: Case) -> Decision | None:
    spans = [refusal_in(case, each) for each in islice(case.sentences(), 2)]
    if case.length > SHORT_REPLY // 2:
        spans += [refusal_in(case, each, opening=False) for each in case.outer_sentences()[-2:]]
    if not (found := [span for span in spans if span]):
        return None
    for sentence, claim in _claims(case):
        if case.wants_number:
            stands = claim.span[0] > found[-1][0] and _is_answering(case, sentence, claim)
        else:
            is_plain = claim.explicit or claim.concluding or sentence.start < found[0][0]
            stands = is_plain or case.length <= SHORT_REPLY
        if claim.kind == "answer" and stands:
            return None
    return case.abstain("refusal", "declines to choose", found[0])


def first_mention(case: Case) -> Decision | None:
    found = _claims(case)
    if case.wants_number and all(s.is_about_numbers for s, _ in found):
        return _result(case, found) if found else None
    claims = [claim for _, claim in found]
    answers = [claim for claim in claims if claim.kind == "answer"]
    last_word = closing_claim(case)
    # A reply that opens with its answer may well end on another option, in explaining it.
    settled = [c for c in answers if c.explicit or c.concluding or c.span[0] < case.start + 120]
    if last_word and not settled and not poles(case):
        leads = found and found[0][0] is next(case.sentences())
        if not (leads and _opens_with_one(case, found[0][0])) or last_word.concluding:
            return case.settle(last_word, "the reply ends on it", doubtful=True)
    if answers:
        return _among_answers(case, answers)
    if case.breaks_off:
        return None
    if stance := restated(case):
        return case.settle(stance, "takes a side in other words", doubtful=True)
    if not claims:
        return None
    first, last = claims[0], claims[-1]
    if first.kind == "negation" and case.asks_for_the_odd_one and _is_answering(case, *found[0]):
        return case.settle(first._replace(kind="mention"), "the one that is denied", doubtful=True)
    if last.kind == "mention" and last.concluding and case.length > SHORT_REPLY // 2:
        return case.settle(last, "the conclusion names one option", doubtful=True)
    if first.kind == "mention":
        opening = next(case.sentences())
        if any(claim.kind != "negation" and claim.option != first.option for claim in claims):
            if found[0][0] is opening and _opens_with_one(case, opening):
                return case.settle(first, "the reply opens with it", doubtful=True)
            return case.abstain("hedge", "speaks of several options", first.span)
        buried = first.span[0] >= opening.end or case.cuts_short(opening)
        if buried and (case.finish == "length" or not is_relevant(case, found[-1][0])):
            return None  # A name deep in other talk, or in half a sentence, is no answer.
    return case.settle(first, "the only option that is named", doubtful=True)


def closing_claim(case: Case) -> Claim | None:
    """The one listed option that the last sentence of a finished reply puts forward."""
    if not case.listing or case.finish == "length":
        return None
    sentences = [each for each in case.outer_sentences()[-4:] if not _SIGN_OFF.search(each.text)]
    last = sentences[-1] if sentences else None
    if not last or not _FINISHED.search(last.text) or refusal_in(case, last, opening=False):
        return None
    if labels := case.labels_in(last):
        open_ = [each for each in labels if each.role != "rejected"]
        claim = open_[-1].claim() if len({each.option for each in open_}) == 1 else None
    else:
        claim = read_claim(case, last)
    if claim is None or claim.kind not in ("answer", "mention", "digression"):
        return None
    return claim._replace(kind="answer")


def _claims(case: Case) -> list[Said]:
    sentences = case.outer_sentences()
    # A name that the token limit cut off after is the start of a sentence, not an answer.
    if len(sentences) > 1 and sentences[-1].lone_mention and case.cuts_short(sentences[-1]):
        sentences.pop()
    found = [(each, claim) for each in sentences if (claim := read_claim(case, each))]
    return [said for said in found if not case.breaks_off or is_stated(case, *said)]


def is_stated(case: Case, sentence: Passage, claim: Claim) -> bool:
    """Whether it is more than a step of the working, in an output that breaks off."""
    is_first = sentence is next(case.sentences())
    opens = is_first or (case.continues and _opens(case, sentence))
    if claim.kind != "answer" or not {"could", "might", "may"}.isdisjoint(sentence.words):
        return False
    if not sentence.is_about_numbers:
        return opens or claim.explicit
    if is_first and sentence.text != "1." and lone_number(case, sentence):
        return True
    return case.continues and opens and _is_answering(case, sentence, claim)


def _among_answers(case: Case, answers: list[Claim]) -> Decision | None:
    explicit = [claim for claim in answers if claim.explicit]
    concluded = [claim for claim in answers if claim.concluding]
    in_bold = [claim for claim in answers if case.text.endswith("**", 0, claim.span[0])]
    contenders = concluded[-1:] or explicit or in_bold or answers
    if len({claim.option for claim in contenders}) > 1:
        return case.abstain("hedge", SEVERAL, (answers[0].span[0], answers[-1].span[1]))
    agreed = len({claim.option for claim in answers}) == 1
    return _settle(case, contenders[0], agreed and bool(explicit))


def _opens_with_one(case: Case, opening: Passage) -> bool:
    """Whether the first sentence sets out to answer, and names one of the listed options."""
    if not case.listing or len(opening.mentions) != 1:
        return False
    approves = case.cues(r"<correct>|\bof choice\b").search(opening.text)
    return bool(approves) or is_relevant(case, opening)


def _settle(case: Case, claim: Claim, sure: bool) -> Decision:
    declines = any(refusal_in(case, each, opening=False) for each in case.outer_sentences())
    if sure and not claim.doubt and not declines and "statement" in case.rules.order:
        case.rule = "statement"
        return case.settle(claim, "a sentence plainly answers the question")
    return case.settle(claim, "a sentence answers the question", doubtful=True)


def _is_answering(case: Case, sentence: Passage, claim: Claim) -> bool:
    """Whether a sentence sets out to answer the question."""
    return claim.concluding or claim.explicit or is_relevant(case, sentence)


def _result(case: Case, found: list[Said]) -> Decision | None:
    """The number that the reply arrives at."""
    answering = [(s, c) for s, c in found if _is_answering(case, s, c) and c.kind != "mention"]
    said = found[-1] if _ends_on_it(case, found, answering) else _likeliest(case, found, answering)
    claim = said[1]
    if claim.kind == "mention" and any(other.option != claim.option for _, other in found):
        return None
    sure = claim.kind == "answer" and _is_unrivalled(case, said, found, answering)
    return _settle(case, claim, sure and not _is_unfinished(case, said, found))


def _opens(case: Case, sentence: Passage) -> bool:
    return sentence.start - case.start < SHORT_REPLY // 2


def _stands_alone(case: Case, sentence: Passage) -> bool:
    return sentence.end >= case.end - 2 and lone_number(case, sentence) is not None


def _ends_on_it(case: Case, found: list[Said], answering: list[Said]) -> bool:
    sentence, last = found[-1]
    if _stands_alone(case, sentence) or (answering[-1:] == found[-1:] and last.concluding):
        return True
    if any(claim.option == last.option and "=" in sum_.text for sum_, claim in found[-2:-1]):
        return True
    # Working ends on its result, unless the reply gave that before and is now checking it.
    given = any(
        (other.start < case.start + 3 and "=" not in other.text)
        or ((claim.concluding or claim.explicit) and claim.option in sentence.words)
        for other, claim in answering
    )
    return "=" in sentence.text and sentence in case.outer_sentences()[-2:] and not given


def _likeliest(case: Case, found: list[Said], answering: list[Said]) -> Said:
    def weight(said: Said) -> float:
        return relevance(case, said[0].text) + said[1].explicit / 2 + said[1].concluding / 4

    if answering:
        return max(reversed(answering), key=weight)
    # "It's 18! Each of the 3 boxes holds 6."
    first, last = found[0][0], found[-1][0]
    blurts = first is next(case.sentences()) and len(first.words) < 5 and len(found) < 4
    asserted = [said for said in found if said[1].kind != "mention"] or found
    return asserted[0 if blurts and "=" not in first.text + last.text else -1]


def _is_unrivalled(case: Case, said: Said, found: list[Said], answering: list[Said]) -> bool:
    sentence, claim = said
    counts_something = re.match(r" [a-z]{4}", case.text[claim.span[1] : claim.span[1] + 5])
    if case.item.options and counts_something and not is_relevant(case, sentence):
        return False  # "The sentence has 3 words" is no rating.
    if all(other.option == claim.option for _, other in found):
        return bool(answering) or len(found) == 1
    if sentence.words[:1] == ["if"] and "if" not in case.question_words:
        return False
    rivalled = any(
        other.option != claim.option
        and (each.start > sentence.start or (other.explicit and _opens(case, each)))
        for each, other in answering
    )
    stands = said in answering or _stands_alone(case, found[-1][0])
    return claim.option == found[-1][1].option and stands and not rivalled


def _is_unfinished(case: Case, said: Said, found: list[Said]) -> bool:
    sentence, ending = said[0], case.outer_sentences()[-1]
    trails_off = case.finish != "stop" and ending.text[-1].isalnum()
    if ending is sentence:  # An import need not say that it was cut.
        at_the_end = said[1].span[1] == len(case.text) > SHORT_REPLY
        goes_on = trails_off and len(sentence.words) > 2 and at_the_end
    else:
        goes_on = trails_off or ("=" in ending.text and len(found) == 1)
    return goes_on or (case.is_cut and len(found) > 1) or case.cuts_short(found[-1][0])
