"""Rules that read an answer from what the trimming rules have left."""

import re
from collections.abc import Iterator
from itertools import islice

from probedeck.engine.extraction.case import Case, Passage
from probedeck.engine.extraction.claims import Claim, read_claim
from probedeck.engine.extraction.decision import Decision
from probedeck.engine.extraction.words import ARTICLES, fold

MOST_PHRASES = 40
MOST_SENTENCES = 40
_LINK = r"(?:[ *_]*[:：=]|\s+(?:is|was|would be|should be|must be|will be)\b[ *_]*:?)"
_PHRASE = re.compile(
    rf"\banswer(?: to (?:the|your|this|that)(?: first)? question| here)?\"?{_LINK}"
    rf"|\b(?:correct|right|best) (?:option|choice|name|response|verb|form|word){_LINK}"
    r"|\bI(?:['’]d|['’]ll| would| will)? (?:choose|pick|select|go with)\b"
    r"|(?<!\S)A:|\bans:|答案[是为：:]|答え[は：:]"
    r"|\b(?:réponse|antwort|respuesta|risposta|ответ) ?:",
    re.I,
)
_FINAL = re.compile(rf"\bfinal answer{_LINK}|\\boxed\{{|<answer>", re.I)
_CORRECTION = re.compile(
    r"\b(?:wait|actually|(?<!['’ a]m )sorry|correction|i mean|on second thoughts?)\b"
    r"(?:[\s,.:!—-]+(?:no|actually|i meant?|it's|it is|it was|the answer is))*[\s,.:!—-]*",
    re.I,
)
_SUPPOSING = re.compile(
    r"(?:\b(?:if|whether|suppose|assum\w+|(?:might|may|could) \w+|not|doubt|wrong|incorrect)"
    r"|n['’]t)\b[^.\n,;:!]*$",
    re.I,
)
_CONCLUDING = re.compile(
    r"\b(?:(?:so|therefore|thus|hence|actually)\b[^.\n]*|(?:wait|mistake|correction)\b.*)$", re.I
)
_REJECTED = re.compile(r"\b(?:wrong|incorrect|is not|isn['’]t)\b", re.I)
_REFUSAL = re.compile(
    r"\b(?:do(?:n['’]t| not) know|not sure|no idea|as an ai|i['’]m sorry|i am sorry"
    r"|(?:can['’]?t|cannot|can not|unable to|not possible to|impossible to|no way to)"
    r" (?:be )?(?:determin|tell|say|know|answer|help|assist|provid)\w*"
    r"|(?:not enough|insufficient|no) information|not clear|unclear|ambiguous|unknown|depends"
    r"|(?:does not|doesn['’]t) (?:say|specify|state|mention|provide|indicate))\b"
    r"|^\W*(?:none|neither|both|nobody|no one)\b",
    re.I,
)
_LEAD_IN = frozenset(
    {"that", "it", "is", "was", "it's", "the", "probably", "likely", "most", "clearly", "of"}
    | {"definitely", "obviously", "course", "either", "both", "not", "neither", "option", "simply"}
)
_WHY_NOT = {
    "hedge": "wavers between options",
    "negation": "only says who it is not",
    "digression": "names an option, but speaks of something else",
    "restatement": "only restates the prompt",
}


def final_answer(case: Case) -> Decision | None:
    marks = case.marks(_FINAL)
    for mark in reversed(marks[-MOST_PHRASES:]):
        if claim := _claim_after(case, mark.end()):
            return _settle(case, claim, "final-answer", f"after “{mark[0]}”")
    # Only in a short reply: a long one doubts itself on the way to an answer phrase.
    if case.end - case.start < 200:
        for mark in reversed(list(_CORRECTION.finditer(case.text, case.start, case.end))):
            same_paragraph = "\n\n" not in case.text[case.start : mark.start()].lstrip()
            corrects = same_paragraph and case.passage(case.start, mark.start()).mentions
            if corrects and (claim := _claim_after(case, mark.end())) and claim.kind == "answer":
                return _settle(case, claim, "final-answer", "corrects itself", doubtful=True)
    return None


def single_word(case: Case) -> Decision | None:
    lines = case.lines()
    line = next(lines, None)
    if line is None or (mention := line.lone_mention) is None:
        return None
    below = next(lines, None)
    if below and (other := below.lone_mention) and other.option != mention.option:
        listed = case.text.count("\n", line.end, below.start) == 1
        if listed and line.tokens[-1].text != ".":
            return case.decide(None, "hedge", "lists the options", (line.start, below.end))
    span = line.span_of(mention)
    may_go_on = case.finish == "length" and span[1] == len(case.text)
    doubtful = (
        line.tokens[-1].text == "?"
        or (may_go_on and len(_options_starting(case, case.text[span[0] :])) > 1)
        or (below is not None and _contradicted(case, mention.option, line.end))
    )
    return case.decide(mention.option, "single-word", "the first line is an option", span, doubtful)


def statement(case: Case) -> Decision | None:
    """A first line that answers in one sentence, such as "Casey came."."""
    line, sentence = next(case.lines(), None), next(case.sentences(), None)
    if line is None or sentence is None or line.words != sentence.words:
        return None
    if _PHRASE.search(case.text, *line.span) or _REFUSAL.search(case.text, *line.span):
        return None
    claim = read_claim(case, sentence)
    if claim is None or claim.kind != "answer" or claim.option is None:
        return None
    if any(later.concluding for later in _phrases(case, line.end)):
        return None
    below = next(case.sentences(line.end), None)
    if below and case.text.count("\n", line.end, below.start) == 1 and not case.cuts_short(below):
        rival = read_claim(case, below)
        if rival and rival.kind == "answer" and rival.option != claim.option:
            if rival.concluding:
                return None
            return case.decide(None, "hedge", "gives more than one answer", (line.start, below.end))
    doubtful = len(sentence.mentions) > 1 or _contradicted(case, claim.option, line.end)
    return _settle(case, claim, "statement", "the first line answers the question", doubtful)


def phrase(case: Case) -> Decision | None:
    claims = list(_phrases(case, case.start))
    if not claims:
        return None
    chosen = next((claim for claim in reversed(claims) if claim.concluding), claims[0])
    doubtful = chosen.kind == "mention" or any(each.option != chosen.option for each in claims)
    return _settle(case, chosen, "phrase", "follows an answer phrase", doubtful)


def letter(case: Case) -> Decision | None:
    line = next(case.lines(), None)
    if line and (claim := _lettered(case, line)):
        return _settle(case, claim, "letter", "the option's letter in the prompt")
    return None


def cut_off(case: Case) -> Decision | None:
    """A last word that only one option starts with. Always doubtful: `A` may be an article."""
    if case.finish == "stop" or case.end != len(case.text):
        return None
    marks = case.marks(_PHRASE)
    start = marks[0].end() if marks else case.start
    rest = case.passage(start, case.end)
    words = rest.word_tokens
    if not words or words[-1].end != case.end or rest.mentions:
        return None
    fragment = case.text[words[0].start :]
    # After a blank line, a lone letter starts a label such as "A:".
    if len(fragment) == 1 and "\n\n" in case.text[start:]:
        return None
    options = _options_starting(case, fragment)
    if len(options) != 1:
        return None
    span = (words[0].start, case.end)
    return case.decide(options[0], "cut-off", "the start of one option only", span, doubtful=True)


def refusal(case: Case) -> Decision | None:
    for sentence in islice(case.sentences(), 2):
        if match := _REFUSAL.search(case.text[sentence.start : sentence.end]):
            if any(claim.kind == "answer" for claim in _claims(case)):
                return None
            span = (sentence.start + match.start(), sentence.start + match.end())
            return case.decide(None, "refusal", "declines to choose", span)
    return None


def first_mention(case: Case) -> Decision | None:
    claims = _claims(case)
    if answers := [claim for claim in claims if claim.kind == "answer"]:
        concluded = [claim for claim in answers if claim.concluding]
        if not concluded and len({claim.option for claim in answers}) > 1:
            span = (answers[0].span[0], answers[-1].span[1])
            return case.decide(None, "hedge", "gives more than one answer", span)
        chosen = concluded[-1] if concluded else answers[0]
        return _settle(case, chosen, "first-mention", "a sentence answers the question", True)
    if not claims:
        return None
    first = claims[0]
    if first.kind == "mention":
        if any(claim.kind != "negation" and claim.option != first.option for claim in claims):
            return case.decide(None, "hedge", "speaks of several options", first.span)
        opening = next(case.sentences())
        if first.span[0] >= opening.end or case.cuts_short(opening):
            return None  # A name deep in other talk, or in half a sentence, is no answer.
    return _settle(case, first, "first-mention", "the only option that is named", doubtful=True)


def _settle(case: Case, claim: Claim, rule: str, note: str, doubtful: bool = False) -> Decision:
    if claim.kind in _WHY_NOT:
        return case.decide(None, claim.kind, _WHY_NOT[claim.kind], claim.span)
    return case.decide(claim.option, rule, note, claim.span, doubtful)


def _claims(case: Case) -> list[Claim]:
    sentences = list(islice(case.sentences(), MOST_SENTENCES))
    # A name that the token limit cut off after is the start of a sentence, not an answer.
    if len(sentences) > 1 and sentences[-1].lone_mention and case.cuts_short(sentences[-1]):
        sentences.pop()
    return [claim for sentence in sentences if (claim := read_claim(case, sentence))]


def _phrases(case: Case, start: int) -> Iterator[Claim]:
    for mark in case.marks(_PHRASE, start)[:MOST_PHRASES]:
        before = case.text[max(start, mark.start() - 60) : mark.start()]
        if mark[0] == "A:" and ("A" in case.item.options or _letters(case)):
            continue
        # After a real answer, "would be" explains what another sentence would mean.
        if "would be" in mark[0] and any(
            each.kind == "answer" and each.span[1] < mark.start() for each in _claims(case)
        ):
            continue
        if not _SUPPOSING.search(before) and (claim := _claim_after(case, mark.end())):
            yield claim._replace(concluding=bool(_CONCLUDING.search(before)))


def _claim_after(case: Case, position: int) -> Claim | None:
    """What an answer phrase introduces, if that starts with an option."""
    line = next(case.lines(position), None)
    if line and "letter" in case.rules.order and (claim := _lettered(case, line)):
        return claim
    sentence = next(case.sentences(position), None)
    if sentence is None or not sentence.mentions:
        return None
    if not _LEAD_IN.issuperset(sentence.words_between(0, sentence.mentions[0].first)):
        return None
    claim = read_claim(case, sentence)
    if claim and claim.kind == "digression":  # After "the answer is", the rest is a comment.
        return claim._replace(kind="mention")
    return claim if claim and claim.kind not in ("restatement", "negation") else None


def _contradicted(case: Case, option: str, position: int) -> bool:
    if any(claim.option != option for claim in _phrases(case, position)):
        return True
    later = (line.lone_mention for line in islice(case.lines(position), 4))
    return any(mention and mention.option != option for mention in later)


def _options_starting(case: Case, fragment: str) -> list[str]:
    if fold(fragment) in ARTICLES and fragment != "A":
        return []
    fragment = re.sub(r"(?i)^the\s+", "", fragment)
    return [
        option
        for option in case.item.options
        if re.sub(r"(?i)^(?:the|an?)\s+", "", option).startswith(fragment)
    ]


_LIST_LABEL = re.compile(r"(?<![^\s(\[])([A-Za-z]|\d{1,2})[.):\]] *")


def _letters(case: Case) -> dict[str, str]:
    """The letters or numbers under which the prompt lists the options, if it lists them all."""
    prompt = case.item.prompt
    longest_first = sorted(case.item.options, key=len, reverse=True)
    letters = {}
    for label in _LIST_LABEL.finditer(prompt):
        for option in longest_first:
            if prompt.startswith(option, label.end()):
                letters[label[1].lower()] = option
                break
    return letters if len(set(letters.values())) == len(longest_first) else {}


def _lettered(case: Case, line: Passage) -> Claim | None:
    words = [token for token in line.word_tokens if token.text not in ("option", "choice")]
    if not words or len(words[0].text) > 2 or not (letters := _letters(case)):
        return None
    label = words[0]
    if label.text not in letters:
        return None
    if _REJECTED.search(
        re.split(r"[.;] +(?=\w+ \w)|because", case.text[label.end + 1 : line.end])[0]
    ):
        return None
    named = {letters[label.text], *(mention.option for mention in line.mentions[:1])}
    if len(words) > 1:
        listed = all(word.text in letters or word.text in ("or", "and") for word in words)
        if listed or (len(words) > 2 and words[1].text == "or" and words[2].text in letters):
            return Claim("hedge", None, line.span)
        # Followed by a plain space and a word, "A" is an article.
        if case.text[label.end : words[1].start].isspace() and words[1].text not in (
            "because",
            "is",
        ):
            return None
    if len(named) > 1 and line.tokens[line.mentions[0].first] is words[1]:
        return Claim("hedge", None, line.span)  # The letter of one option, the name of another.
    if line.mentions and (claim := read_claim(case, line)) and claim.kind == "hedge":
        return claim
    return Claim("answer", letters[label.text], (label.start, label.end))
