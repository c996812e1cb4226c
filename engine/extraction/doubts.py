"""Why a person should look at an option or a number, whichever rule read it."""

import re
from itertools import islice

import regex

from probedeck.engine.extraction import marks, numbers, stated
from probedeck.engine.extraction.case import SHORT_REPLY, Case, Passage
from probedeck.engine.extraction.decision import Claim, Decision, rivals
from probedeck.engine.extraction.labels import COPULA
from probedeck.engine.extraction.sentences import read_claim
from probedeck.engine.extraction.words import words_of

_BOX = re.compile(r"\\boxed\{(?=\s*[^\s}])")
_CUE = r"(?:<answer>|<link>|<choice>|<field>|<option>|<correct>|<softener>|<conclusion>|<final>)"
_IN_A_PHRASE = r"\pL\pM\pN *_'’\"“”«»「」$"
_LEADING = regex.compile(rf"[{_IN_A_PHRASE}-]*\Z")
_TRAILING = regex.compile(rf"[{_IN_A_PHRASE}}}(（-]*")
_NOT_LATIN = regex.compile(r"[^\P{L}\p{Latin}\p{Greek}]")
_SIGN = regex.compile(r"(?![\x00-\x7f°≈＝→⇒∴℃℉✅✓✔])[\p{Sm}\p{So}\p{Pd}\p{Mn}‰‱′″]")


def with_doubts(case: Case, decision: Decision) -> Decision:
    if decision.doubtful or (span := decision.span) is None or case.item.kind == "text":
        return decision
    claim = Claim("answer", decision.answer, span)
    is_all = case.window.strip(" \n.") == case.text[slice(*span)]
    if not is_all and (doubt := _against(case, claim) or _beside(case, claim)):
        return case.settle(claim._replace(doubt=doubt), case.steps.pop().note)
    return decision


def _against(case: Case, claim: Claim) -> str:
    """What the rest of the output says against it."""
    start, end = claim.span
    marked = [each for _, each in marks.final_claims(case)] + marks.phrase_claims(case, case.start)
    labels = [each for each in stated.chosen_labels(case) if each.span[0] > end]
    if any(each.option != claim.option for each in marked):
        return "the output gives another answer too"
    if any(marks.claim_after(case, box.end()) is None for box in case.marks(_BOX)):
        return "the output boxes something else"
    if any(each.option != claim.option and each.role != "asserted" for each in labels):
        return "another option is put forward later"
    if _has_a_strange_text(case, claim):
        return "the label is followed by a text that is not its option's"
    if _another_line_differs(case, claim):
        return "another line gives another answer"
    if marks.is_retracted(case, end):
        return "the output goes on to correct itself"
    if case.breaks_off and start - case.start > SHORT_REPLY:
        return "the token limit ended the output before it was done"
    if _declines(case, claim):
        return "the output also says that it cannot answer"
    is_marked = case.listing or (marked and case.item.kind == "number")
    if is_marked and any(_differs(case, each, claim) for each in case.neighbours(claim.span)):
        return "the sentence next to it gives another answer"
    return "a later conclusion differs" if _concludes_otherwise(case, claim) else ""


def _has_a_strange_text(case: Case, claim: Claim) -> bool:
    """ "B. dog", where B is Milgram. More words are likely to be a reason."""
    label = next((each for each in case.references if each.span == claim.span), None)
    if label is None or label.spelled_out or label.role != "alone":
        return False
    said = words_of(case.cues(f"{_CUE}|{COPULA}").sub(" ", case.text[label.end : label.line[1]]))
    own = words_of(label.option)
    return 0 < len(said) <= 3 and label.option != label.label and set(said).isdisjoint(own)


def _declines(case: Case, claim: Claim) -> bool:
    start, end = claim.span
    stretches = (0, case.start + SHORT_REPLY // 2), (start - SHORT_REPLY, end + SHORT_REPLY)
    declining = case.cues("<refusal>")
    return not declining.search(claim.option or "") and any(
        declining.search(case.text, max(case.start, first), min(case.end, last))
        for first, last in stretches
    )


def _another_line_differs(case: Case, claim: Claim) -> bool:
    """The opening line, or if that is the claim's own, one of the next."""
    opening = next(case.lines(), None)
    if opening is None or claim.span[0] < opening.end:
        below = (stated.lone_answer(case, line) for line in islice(case.lines(), 1, 5))
        return any(each and each.option != claim.option for each in below)
    if labels := [each for each in case.references if each.span[0] < opening.end]:
        return labels[0].role == "alone" and labels[0].option != claim.option
    said = read_claim(case, opening) if opening.mentions and len(opening.words) < 9 else None
    return rivals(said, claim.option)


def _differs(case: Case, sentence: Passage, claim: Claim) -> bool:
    """ "The nearest is Mercury. Answer: A", where A is Venus."""
    other = None if case.labels_in(sentence) else read_claim(case, sentence)
    if not rivals(other, claim.option) or other.doubt:
        return False
    if not sentence.is_about_numbers:
        return True
    if sentence.end > claim.span[0]:
        return False
    return bool(case.listing or numbers.is_another_result(case, sentence, other, claim))


def _concludes_otherwise(case: Case, claim: Claim) -> bool:
    if case.end - claim.span[1] < 30:
        return False
    for sentence in reversed(case.outer_sentences()[-4:]):
        if sentence.start > claim.span[1] and case.cues("<conclusion>").match(sentence.text):
            return rivals(read_claim(case, sentence), claim.option)
    return False


def _beside(case: Case, claim: Claim) -> str:
    """What stands next to it, and is not understood. The rules know English and the cue words."""
    start, end = claim.span
    end = next((each.end for each in case.references if each.span == claim.span), end)
    before = case.text[max(case.start, start - 80) : start].rpartition("\n")[2]
    after = case.text[end : min(case.end, end + 80)].partition("\n")[0]
    is_a_number = case.wants_number and not case.listing
    if is_a_number and (sign := _SIGN.search(before[-1:] + after[:1])):
        return f"“{sign[0]}” may be a part of the number"
    leading, trailing = _LEADING.findall(before)[0], _TRAILING.findall(after)[0]
    if not _NOT_LATIN.search(leading + trailing) and case.is_english(f"{before} {after}"):
        return ""
    following = words_of(case.cues(f"{_CUE}|{COPULA}").sub(" ", trailing))
    is_led_in = case.cues(rf"(?:\A|{_CUE})[\W_]*\Z").search(leading)
    rest = islice(case.sentences(start), 1)
    named = {each.option for sentence in rest for each in sentence.mentions} - {claim.option}
    if is_led_in and case.asked_words.issuperset(following) and not named:
        return ""
    return "the rules do not know the words next to it"
