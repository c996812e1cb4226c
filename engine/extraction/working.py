"""Which sentence of a worked solution gives its result, where no answer mark says so."""

import re

from probedeck.engine.extraction import quantities
from probedeck.engine.extraction.case import SHORT_REPLY, Case, Passage
from probedeck.engine.extraction.decision import Claim
from probedeck.engine.extraction.quantities import RELEVANT, relevance

Said = tuple[Passage, Claim]


def answers(case: Case, sentence: Passage, claim: Claim) -> bool:
    """Whether a sentence sets out to answer the question."""
    return claim.concluding or claim.explicit or relevance(case, sentence) >= RELEVANT


def result(case: Case, found: list[Said]) -> tuple[Claim, bool] | None:
    """The number that the reply arrives at, and whether that is beyond doubt."""
    if not found:
        return None
    answering = [(s, c) for s, c in found if answers(case, s, c) and c.kind != "mention"]
    said = found[-1] if _ends_on_it(case, found, answering) else _likeliest(case, found, answering)
    claim = said[1]
    if claim.kind == "mention" and any(other.option != claim.option for _, other in found):
        return None
    sure = claim.kind == "answer" and _is_unrivalled(case, said, found, answering)
    return claim, sure and not _is_unfinished(case, said, found)


def _opens(case: Case, sentence: Passage) -> bool:
    return sentence.start - case.start < SHORT_REPLY // 2


def _stands_alone(case: Case, sentence: Passage) -> bool:
    return sentence.end >= case.end - 2 and quantities.lone_number(case, sentence) is not None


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
        return relevance(case, said[0]) + said[1].explicit / 2 + said[1].concluding / 4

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
    if case.item.options and counts_something and relevance(case, sentence) < RELEVANT:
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
        goes_on = (
            trails_off
            and len(sentence.words) > 2
            and said[1].span[1] == len(case.text) > SHORT_REPLY
        )
    else:
        goes_on = trails_off or ("=" in ending.text and len(found) == 1)
    return goes_on or (case.is_cut and len(found) > 1) or case.cuts_short(found[-1][0])
