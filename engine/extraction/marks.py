"""Answer marks, such as "The answer is" and "\\boxed{", and what follows them."""

import re
from collections.abc import Iterator

from probedeck.engine.extraction import numbers
from probedeck.engine.extraction.case import SHORT_REPLY, Case, Passage
from probedeck.engine.extraction.cues import START
from probedeck.engine.extraction.decision import Claim
from probedeck.engine.extraction.labels import is_rejected, joins_another, reference_at
from probedeck.engine.extraction.sentences import polar_word, read_claim
from probedeck.engine.extraction.words import word_set

MOST_MARKS = 40
_COLON = r"[ \t*_\"'”]*(?:[:：=】]|->|→|(?<= )[-–—](?= ))"
_OF_WHAT = (
    r"(?:\s+(?:<option>|<correct>|<final>|here|value|number)){0,2}"
    r"(?:\s+(?:to|for|of|among|from|à|a|auf)\s[^.\n:,]{0,70}?|,[^.\n:,]{0,50},|\s*\([^()\n]{0,30}\))??"
)
_LINK = rf"(?:{_COLON}|[\s*]*(?:<softener>\s*)?<link>(?:[ *_]*[:：])?|\**[ \t]*(?=\n))"
FINAL = (
    rf"{START}(?:(?:<final>[\s_]*(?:\w+ )?(?:<answer>|<option>|verdict)|<answer>\s*<final>)"
    rf"{_OF_WHAT}{_LINK}"
    r"|\\(?:boxed|fbox)\s*\{|\\boxed |<(?:(?:final_)?answer|solution|final)>|\[answer\]"
    r"|<\|begin_of_box\|>|\n#### (?=[-$]?\d[\d.,]*\s*\Z))"
)
_SYMBOL = re.compile(r"[\\<\[#]")
PHRASE = (
    rf"{START}(?:(?:<answer>|<correct>\s*的?(?:<option>|<field>|name|verb|form|word)|<option>\s+<correct>)"
    rf"{_OF_WHAT}{_LINK}|答案(?=[A-Z(（])|\bans[.-]|<choice>(?!项)|(?<!\S)(?<![-*] )(?-i:A):"
    r"|<answer> \w\w (?=\W{0,3}(?-i:[A-J])\W*\Z))"
)
# Some models put their whole reply in the tag, working and all.
_TAGGED_REPLY = re.compile(rf"<\w+>[^<]{{{SHORT_REPLY}}}")
_FIELD = rf"(?:(?m:^)[-\s*#>]{{0,9}}|[\"'])<field>{_COLON}|<(?:choice|label|result|output)[>]"
CORRECTION = (
    rf"{START}(?<!['’ a]m )<correction>"
    r"(?:[\s,.:!—-]+(?:no|actually|i meant?|it's|it is|it was|the answer is))*[\s,.:!—-]*"
)
_RETRACTION = (
    r"~~|(?:\?|\.\.\.|…) no[.,!]"
    r"|(?:[.!?\n。]|but|hmm,?)[\s*]*(?:<correction>|(?:edit|update)\**:|(?:no, )?that"
    r"(?:(?:'s not| is not| can't be| cannot be) right|(?:'s| is) <wrong>))"
)
_SUPPOSING = (
    r"(?:\b(?:if|whether|suppose|assum\w+|(?:might|may|could) \w+|not|doubt|wrong|incorrect"
    r"|initial|previous|first thought)|n['’]t|<hearsay>)\b[^.\n,;:!]*\Z"
    r"|\b(?:as|form|format|example|e\.g\.)[:,]?\s+[\"'`]\Z|错误的?\Z"
    r"|\b(?:for example|for instance|suppose)\b[^.\n]*\Z"
)
_ELSEWHERE = re.compile(r"\b(?:second|third|\w+th|next|previous|other) question")
_CONCLUDING = (
    rf"{START}(?:(?:<conclusion>|\bactually\b)[^.。\n]*\Z|\b(?:wait|mistake|correction)\b.*\s*\Z)"
)
_TO_A_LABEL = (
    r"(?:[\s*_$`\"'“‘「(\[{（【:：>=.…—#-]|\\[(\[]|\\[a-z]+|</?\w+>|<softener>|<option>|<link>"
    r"|the\b|that\b|either\b|both\b|(?-i:[ao] (?=[*(]*[A-Z]\b))){0,30}"
)
_LEAD_IN = word_set("that it is was it's the of course either both not neither option a an")
LATE = "the label comes late in the sentence"
NO_OPTION = ("unlisted", "expression")


def final_claims(case: Case) -> list[tuple[re.Match[str], Claim]]:
    if not (_SYMBOL.search(case.text, case.start) or case.may_hold("final")):
        return []
    marks = [mark for mark in case.marks(case.cues(FINAL))[-MOST_MARKS:] if is_meant(case, mark)]
    marks = [mark for mark in marks if not _TAGGED_REPLY.match(case.text, mark.start(), case.end)]
    return [(mark, claim) for mark in marks if (claim := claim_after(case, mark.end()))]


def phrases(case: Case, start: int = 0) -> list[re.Match[str]]:
    likely = case.may_hold("answer", "choice", "correct") or "A:" in case.text
    return case.marks(case.cues(PHRASE), start) if likely else []


def phrase_claims(case: Case, start: int) -> list[Claim]:
    """What the answer phrases from `start` on introduce; failing those, labels like "Verdict:"."""
    if case.end - start < 3:
        return []
    claims = list(_claims(case, phrases(case, start), start))
    if claims or not (re.search("[:：>]", case.text[start : case.end]) and case.may_hold("field")):
        return claims
    return list(_claims(case, case.marks(case.cues(_FIELD), start), start))


def is_meant(case: Case, mark: re.Match[str]) -> bool:
    """Not "If the answer is", "Some say the answer is" or "The wrong answer is"."""
    before = case.text[max(case.start, mark.start() - 60) : mark.start()].rpartition("\n")[2]
    return not (before and case.cues(_SUPPOSING).search(before)) and not _ELSEWHERE.search(mark[0])


def is_retracted(case: Case, position: int) -> bool:
    return bool(case.cues(_RETRACTION).search(case.text, position, min(case.end, position + 2000)))


def _claims(case: Case, marks: list[re.Match[str]], start: int) -> Iterator[Claim]:
    if len(marks) > MOST_MARKS:
        marks = marks[: MOST_MARKS // 2] + marks[-MOST_MARKS // 2 :]
    for mark in marks:
        is_label = mark[0] == "A:" and ("A" in case.item.options or case.listing)
        if is_label and not re.fullmatch(r" \(?[A-J]\W*", case.text[mark.end() : case.end][:9]):
            continue
        if not is_meant(case, mark) or not (claim := claim_after(case, mark.end())):
            continue
        before = case.text[max(start, mark.start() - 60) : mark.start()]
        concluding = bool(case.cues(_CONCLUDING).search(before))
        # After a real answer, "would be" explains what another sentence would mean.
        if "would be" in mark[0] and not concluding and _answered_before(case, mark.start()):
            continue
        if re.search(r"(?:might|could|may) be|seems|appears", mark[0]):
            claim = claim._replace(doubt="the answer is only tentative")
        if "first question" in mark[0]:
            claim = claim._replace(doubt="it may be about another question")
        # An output that loops through one phrase has not reasoned its way to the last of them.
        is_last_word = mark[0] != "A:" and [each[0] for each in marks].count(mark[0]) < 3
        yield claim._replace(concluding=concluding or (is_last_word and closes(case, claim)))


def closes(case: Case, claim: Claim) -> bool:
    """Whether the claim is the last line of a reply that has reasoned its way there."""
    if claim.span[0] - case.start < SHORT_REPLY or case.finish == "length":
        return False
    rest = case.text[claim.span[1] : case.end]
    return len(rest) < 2000 and "\n" not in rest.strip()


def _answered_before(case: Case, position: int) -> bool:
    if case.wants_number or case.listing:
        return False
    earlier = (read_claim(case, each) for each in case.outer_sentences() if each.end < position)
    return any(claim and claim.kind == "answer" for claim in earlier)


def claim_after(case: Case, position: int) -> Claim | None:
    """What a mark introduces, if that starts with an option, its label or a number."""
    if position not in case.introduced:
        claim = _introduced(case, position)
        is_vague = claim and (claim.kind == "mention" or claim.doubt == LATE)
        case.introduced[position] = None if is_vague and case.breaks_off else claim
    return case.introduced[position]


def _introduced(case: Case, position: int) -> Claim | None:
    if case.listing and (lead := case.cues(_TO_A_LABEL).match(case.text, position, case.end)):
        window, text = (case.start, case.end), case.text
        if label := reference_at(text, window, lead.end(), case.listing, case.cues):
            known = next((each for each in case.references if each.span == label.span), label)
            passed_over = known.listed and known.role != "approved"
            if passed_over and "\n" in text[position : label.span[0]]:
                return None
            rejected = not known.listed and is_rejected(text, label, case.cues)
            if rejected and not case.asks_for_the_odd_one:
                return None
            label.joined = joins_another(text, window, label, case.listing, case.cues)
            return _beside_labels(case, label.claim(), label.end)
    if (sentence := next(case.sentences(position), None)) is None:
        return None
    claim = None
    if sentence.is_about_numbers:
        if "\n" not in case.text[position : sentence.start] or not _is_a_step(case, sentence.start):
            claim = numbers.number_after(case, sentence.start, sentence.end)
    elif sentence.mentions:
        lead_in = sentence.words_between(0, sentence.mentions[0].first)
        words = " ".join(word for word in lead_in if word not in _LEAD_IN)
        if not words or case.cues(r"(?:<softener>\s*)+").fullmatch(words):
            claim = _text_after(case, sentence)
    claim = claim or polar_word(case, sentence)
    labels = [each for each in case.labels_in(sentence) if each.role not in ("rejected", "listed")]
    if labels and (claim is None or claim.kind in NO_OPTION):
        return labels[0].claim()._replace(doubt=LATE)
    return claim and _beside_labels(case, claim, claim.span[1])


def _is_a_step(case: Case, position: int) -> bool:
    """Whether a heading such as "Answer:" is followed by the working, and not by its result."""
    rest = case.text[position : case.end].strip()
    line = next(case.lines(position))
    return "\n" in rest and not numbers.lone_number(case, line) and len(line.words) > 3


def _text_after(case: Case, sentence: Passage) -> Claim | None:
    claim, first = read_claim(case, sentence), sentence.mentions[0]
    if claim is None or claim.kind == "negation":
        return None
    opens = len(sentence.words_between(0, first.first)) < 2 and len(sentence.mentions) < 2
    rest = sentence.tokens[first.last : first.last + 1]
    set_off = opens and (not rest or not (rest[0].is_word or rest[0].text == ":"))
    if claim.kind in ("restatement", "mention", "hearsay") and set_off:
        return Claim("answer", first.option, sentence.span_of(first))
    if claim.kind == "digression":  # After "the answer is", the rest is a comment.
        return claim._replace(kind="mention")
    return None if claim.kind in ("restatement", "hearsay") else claim


def _beside_labels(case: Case, claim: Claim, position: int) -> Claim:
    """Doubt a claim if the rest of its sentence puts forward another option by its label."""
    if claim.kind != "answer" or not case.listing:
        return claim
    stop = re.compile(r"[.!?。]\s|\n|\Z").search(case.text, position, case.end)
    for each in case.references:
        beside = stop and position <= each.span[0] < stop.start()
        if beside and each.option != claim.option and each.role != "rejected":
            if not re.search(r"\w", case.text[position : each.span[0]]):
                return Claim("contradiction", None, (claim.span[0], each.end))
            return claim._replace(doubt="the same sentence names another option")
    return claim
