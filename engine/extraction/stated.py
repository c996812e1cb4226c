"""Rules that read an answer from what the trimming rules have left."""

import re
from itertools import islice

from probedeck.engine.extraction import implied, marks, numbers
from probedeck.engine.extraction.case import SEVERAL, SHORT_REPLY, Case, Passage
from probedeck.engine.extraction.decision import Claim, Decision, rivals
from probedeck.engine.extraction.labels import Reference
from probedeck.engine.extraction.sentences import poles, read_claim
from probedeck.engine.extraction.words import ARTICLES, fold, words_of

_ALONE = "the first line is an option"
_COURTESY = re.compile(r"\b(?:I can|(?:happy|glad) to) (?:help|assist|answer)\b")
_PLACE = re.compile(
    r"\W{0,9}(?:the )?(?:(first)|(second)|(third)|(fourth)) (?:option|choice|one)\W*", re.I
)


def final_answer(case: Case) -> Decision | None:
    if found := marks.final_claims(case):
        mark, claim = found[-1]
        later = [each for each in marks.phrase_claims(case, claim.span[1]) if each.kind == "answer"]
        if _is_usable(case, claim) or not (later or case.references):
            if later and later[-1].concluding and marks.is_retracted(case, claim.span[1]):
                claim = later[-1]
            return case.settle(claim, f"after “{mark[0].strip()}”")
    # Only in a short reply: a long one doubts itself on the way to an answer phrase.
    if 12 < case.length < SHORT_REPLY and case.may_hold("correction"):
        for mark in reversed(case.marks(case.cues(marks.CORRECTION))):
            before = case.passage(case.start, mark.start())
            same_paragraph = case.listing or "\n\n" not in before.text.lstrip()
            if not same_paragraph or not _names_any(case, before):
                continue
            after = marks.claim_after(case, mark.end())
            if after and after.kind == "answer" and after.span[0] - mark.end() < 25:
                return case.settle(after, "corrects itself", doubtful=True)
    return None


def _is_usable(case: Case, claim: Claim) -> bool:
    return claim.kind not in marks.NO_OPTION or not case.item.options


def single_word(case: Case) -> Decision | None:
    said = case.window.strip()
    if said in case.item.options and len(said) > 2 and said.isalpha() and case.finish != "length":
        start = case.text.index(said, case.start)
        return case.decide(said, _ALONE, (start, start + len(said)))
    lines = case.lines()
    line = next(lines, None)
    if line is None or (claim := lone_answer(case, line)) is None:
        return None
    below = next(lines, None)
    if below and (other := lone_answer(case, below)) and other.option != claim.option:
        listed = case.text.count("\n", line.end, below.start) == 1
        if listed and line.tokens[-1].text != ".":
            if any(later.concluding for later in marks.phrase_claims(case, below.end)):
                return None
            return case.abstain("hedge", "lists the options", (line.start, below.end))
    marked = marks.phrase_claims(case, line.end) if case.wants_number else []
    if below and any(claim.kind != "answer" or each.option != claim.option for each in marked):
        return None  # Working often starts with a number.
    may_go_on = case.finish == "length" and claim.span[1] == len(case.text)
    ambiguous = may_go_on and len(_options_starting(case, case.text[claim.span[0] :])) > 1
    note = _ALONE if case.item.options else "the first line is a number"
    return case.settle(claim, note, doubtful=ambiguous or line.tokens[-1].text == "?")


def statement(case: Case) -> Decision | None:
    """A first line that answers in one sentence, such as "Casey came."."""
    line, sentence = next(case.lines(), None), next(case.sentences(), None)
    if line is None or sentence is None or not (line.mentions or poles(case)):
        return None
    if line.span != sentence.span and words_of(case.text[sentence.end : line.end][:40]):
        return None
    if line.is_about_numbers or case.labels_in(line):
        return None
    if any(mark.start() < line.end for mark in marks.phrases(case)):
        return None
    claim = read_claim(case, sentence)
    if not claim or claim.kind != "answer" or not claim.option or implied.refusal_in(case, line):
        return None
    if any(later.concluding for later in marks.phrase_claims(case, line.end)):
        return None
    if case.breaks_off and not implied.is_stated(case, sentence, claim):
        return None
    below = next(case.sentences(line.end), None)
    if below and case.text.count("\n", line.end, below.start) == 1 and not case.cuts_short(below):
        other = read_claim(case, below)
        if rivals(other, claim.option):
            both = line.start, below.end
            return None if other.concluding else case.abstain("hedge", SEVERAL, both)
    doubtful = len(sentence.mentions) > 1 or bool(_COURTESY.search(line.text))
    return case.settle(claim, "the first line answers the question", doubtful)


def phrase(case: Case) -> Decision | None:
    claims = marks.phrase_claims(case, case.start)
    # "The answer is 17. The closest is (C)."
    usable = [each for each in claims if _is_usable(case, each)]
    if not claims or (not usable and chosen_labels(case)):
        return None
    usable = [each for each in usable if each.doubt != marks.LATE] or usable or claims
    # A reply that answers first may run on into anything. One that reasons first means its last.
    first = usable[0] if usable[0].span[0] - case.start < SHORT_REPLY else usable[-1]
    chosen = next((claim for claim in reversed(usable) if claim.concluding), first)
    return case.settle(chosen, "follows an answer phrase")


def letter(case: Case) -> Decision | None:
    if not case.listing or not case.references:
        return _by_place(case)
    opening = next(case.lines(), None)
    chosen = chosen_labels(case)
    note = "the option's label in the prompt"
    if chosen and opening and chosen[0].span[0] < opening.end and chosen[0].role == "alone":
        goes_through = chosen[0].option == next(iter(case.listing.options.values()))
        goes_through = goes_through and len({each.option for each in case.references}) > 2
        if not goes_through or all(each.role != "approved" for each in chosen):
            return case.settle(chosen[0].claim(), note)
    if case.breaks_off:
        stated = [e for e in chosen if e.role == "approved" or e.span[0] - case.start < 12]
        is_one = len({each.option for each in stated}) == 1 and not case.asks_for_the_odd_one
        return case.settle(stated[0].claim(), note) if is_one else None
    rejected = [each for each in case.references if each.role == "rejected"]
    unchosen = all(each.role == "approved" for each in chosen)
    if len({each.option for each in rejected}) == 1 and unchosen and case.asks_for_the_odd_one:
        return case.settle(rejected[-1].claim(), "the one called wrong", doubtful=True)
    if last_word := implied.closing_claim(case):
        # A letter in the midst of the working is as often a variable or a musical note.
        wanted = last_word.option
        chosen = [e for e in chosen if e.option == wanted or e.role == "approved" or e.spelled_out]
    if chosen:
        claim, last = chosen[-1].claim(), chosen[-1]
        ends = marks.closes(case, claim) or last.role == "alone" or last.line[1] >= case.end - 2
        discussed = {e.option for e in case.references if e.role != "rejected" and not e.listed}
        if len({each.option for each in chosen}) > 1:
            approved = [each for each in chosen if each.role == "approved"]
            if not (_is_concluded(case, last) or (ends and len(approved) < 2)):
                return case.abstain("hedge", SEVERAL, claim.span)
            if len({each.option for each in approved}) > 1:
                claim = claim._replace(doubt="other options are called right too")
        elif last.role == "approved" and case.asks_for_the_odd_one:
            claim = claim._replace(doubt="the question asks which option is wrong")
        elif last.role != "approved" and not ends and len(discussed) > 1:
            claim = claim._replace(doubt="other options are discussed too")
        elif _is_in_passing(case, last):
            claim = claim._replace(doubt="the letter may be no label")
        return case.settle(claim, note)
    named = [each for each in case.references if each.role == "mentioned" and not each.joined]
    if not named or (last_word and last_word.option != named[-1].option) or implied.refusal(case):
        return None
    if last_word or len({each.option for each in named}) == 1 or _is_concluded(case, named[-1]):
        return case.settle(named[-1].claim(), "the label named last", doubtful=True)
    return None


def _is_concluded(case: Case, label: Reference) -> bool:
    return bool(case.cues("<conclusion>").search(case.text[label.line[0] : label.span[0]]))


def cut_off(case: Case) -> Decision | None:
    """A last word that only one option starts with. Always doubtful: `A` may be an article."""
    at_the_limit = case.finish != "stop" and case.end == len(case.text)
    if not at_the_limit or case.wants_number or case.is_cut_at(case.end):
        return None
    found = marks.phrases(case)
    start = found[0].end() if found else case.start
    rest = case.passage(start, case.end)
    words = [token for token in rest.tokens if token.is_word]
    if not words or words[-1].end != case.end or rest.mentions:
        return None
    fragment = case.text[words[0].start :]
    # After a blank line, a lone letter starts a label such as "A:".
    if len(fragment) == 1 and "\n\n" in case.text[start:]:
        return None
    if len(options := _options_starting(case, fragment)) != 1:
        return None
    span = (words[0].start, case.end)
    return case.decide(options[0], "the start of one option only", span, doubtful=True)


def _is_in_passing(case: Case, label: Reference) -> bool:
    """A bare letter in a long reply, neither called an option nor standing at either end."""
    if label.spelled_out or label.role == "approved" or case.length < SHORT_REPLY:
        return False
    before = case.text[max(case.start, label.span[0] - 30) : label.end]
    at_an_end = label.line[0] - case.start < 60 and label.role == "alone"
    at_an_end = at_an_end or case.end - label.end < 12
    return not at_an_end and not case.cues(r"<option>|\*\*|\(\w\)").search(before)


def _by_place(case: Case) -> Decision | None:
    match = _PLACE.fullmatch(case.text, case.start, case.end) if case.listing else None
    if match is None or case.listing is None or case.passage(*match.span()).mentions:
        return None
    option = next(islice(case.listing.options.values(), (match.lastindex or 1) - 1, None), None)
    return case.decide(option, "its place in the list", match.span()) if option else None


def chosen_labels(case: Case) -> list[Reference]:
    return [each for each in case.references if each.role in ("alone", "approved", "asserted")]


def _names_any(case: Case, passage: Passage) -> bool:
    number = case.wants_number and numbers.number_in(case, *passage.span)
    return bool(passage.mentions or number or case.labels_in(passage))


def lone_answer(case: Case, line: Passage) -> Claim | None:
    """The answer, if the line is that and decoration."""
    mention = line.lone_mention
    if mention is None and not (case.wants_number and line.text.count(" ") < 16):
        return None
    if (mention is None or len(mention.option) < 3) and case.labels_in(line):
        return None  # "C" or "(2)" as a label comes before the option with that text.
    if mention:
        return Claim("answer", mention.option, line.span_of(mention))
    return numbers.lone_number(case, line)


def _options_starting(case: Case, fragment: str) -> list[str]:
    if fold(fragment) in ARTICLES and fragment != "A":
        return []
    fragment = re.sub(r"(?i)^the\s+", "", fragment)
    article = re.compile(r"(?i)^(?:the|an?)\s+")
    return [option for option in case.item.options if article.sub("", option).startswith(fragment)]
