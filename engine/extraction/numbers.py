"""Which of the numbers in an output is its answer, for free numbers and numeric options."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from probedeck.engine.extraction.case import Case, Passage
from probedeck.engine.extraction.decision import Claim
from probedeck.engine.extraction.words import FUNCTION_WORDS, words_of
from probedeck.prompts.values.numerals import (
    Numeral,
    find_numerals,
    han_numeral,
    parse_quantity,
    spell_number,
)

_WRAP = r"(?:[\s*_`\"“$€£¥₹~+{(\[]|\\[$(\[,;!]|\\(?:boxed|text\w*|math\w+|displaystyle)\s*\{)"
_EQUALS = r"(?:(?<![<>!])=|≈|\\approx|＝)"
_LINKED = (
    rf"(?:<link>|[:：]|{_EQUALS}|\b(?:gets?|gives?(?: us)?|leaves|leaving|it's|that's)\b)"
    rf"(?:{_WRAP}|<softener>|the number|an?\b)*\Z"
)
_LIMIT = re.compile(
    r"(?:\b(?:than|least|most|over|under|above|below|exceeds?|exceeding|out of|per|every|step|case"
    rf"|figure|fig\.|table|equation|part|nearest|scale of|scale from)|[<>≤≥]|\\[lg]eq?){_WRAP}*\Z",
    re.I,
)
_DENIED = rf"<negation>(?:{_WRAP}|be\b|<softener>)*\Z"
_PRECISION = re.compile(r"[- ](?:decimal|significant|sig\b|d\.?p\b|s\.?f\b|point scale)|位", re.I)
_NUMBERING = re.compile(r"[.)]\**\s+\S")
_OPERATOR = r"(?:[+×÷·^]|\\times|\\cdot|\\div)"
_CONFIDENCE = re.compile(r"\b(?:confidence|certainty)(?:[ _](?:score|level))?\W*\Z", re.I)
_OPERAND_BEFORE = re.compile(
    rf"(?:\S\s*{_OPERATOR}|[\d)]\s*[*/x]|(?:[\d)%°}}]|\b[a-z])\s*[-−]|[√/]|\\(?:sqrt|[dt]?frac)"
    r"|\d:(?=\Z)|\}(?=\{)|\b(?:sin|cos|tan|log|ln)|[A-Za-z](?=\())[\s$({]*\Z"
)
_OPERAND_AFTER = re.compile(
    rf"[%°)]?\s*(?:{_OPERATOR}(?!\s*\{{?\\circ)|[*/x]\s*[\d(√π\\]|[-−]\s*[$(]?\d|\\pi|π|pi\b|√|\\sqrt)"
    r"|[xyzn]\b|[a-fikpqr]\}|!\s*[=/}]|\.?\\(?:overline|bar|dot)\b|[:.]\d|\(\d"
)
_BEFORE_A_RESULT = re.compile(
    r"(?:(?! \([a-z])(?!\b(?:when|for|at|if|since|because|and)\b).)*?"
    rf"{_EQUALS}{_WRAP}*(?:[-−]?\.?\d|\\[dt]?frac)"
)
_KNOWN = re.compile(r"\b(?:the|his|her|its|their|those|all|at|after|before) \Z|\bat \$\Z", re.I)
_ASIDE = re.compile(
    r"\b(?:because|since|although|though|if|unless|assuming|given that|whereas|while)\b"
    r"|(?:\A|,)\s*(?:as|when|after|with|which|where|including|rounded)\b|(?<![\w\\])\((?=[^)]*[a-z]{3})",
    re.I,
)
_CLAUSE = re.compile(r"(?:[^,;，；]|(?<=\d),(?=\d)|(?<=[\\{])[,;])+")
_RELEVANT = 0.5
"""The share of the question's words that a sentence repeats when it sets out to answer it."""
_LEAD_IN = rf"(?:{_WRAP}|[:：>—]|- |\.\.\.|<softener>|that\b|[A-Za-z]\s*{_EQUALS}|{_EQUALS})*"
_GOES_ON = re.compile(
    r"_|[KMB]\b|h\d| out of \d| in \d{1,3}\b(?! [a-z])"
    r"| ?(?:bn|mn|mil|grand|lakhs?|crores?)\b"
    r"| ?(?:hours?|h|minutes?|min|feet|ft|pounds|lbs?|years?|dollars?|k?[gm]),? (?:and )?\d"
    r"|['′°] ?\d|\.?\(\d| and an? (?:half|third|quarter)| (?:of )?an? (?:dozen|hundred)"
    r"|(?: a)?(?:[ *}$]|\\text\w*\{)+(?:thousand|[mbtr]+illion)\b|°?(?: ?[a-zA-Z]+){0,2} below zero"
    r"| (?:squared|cubed|factorial|over \d|to the power)|<sup>|\*\*\d| ?(?:→|->) ?\d"
)
_CLOSED = r"(?:[ *$}]|\\right\))*"
_IN_A_FORMULA = re.compile(
    rf"{_CLOSED}(?:[±×^](?!\{{?\\circ)|\\(?:pm|times|over|choose|ln|log|sin|cos|tan|exp)\b)"
    r"| ?[-−/] ?(?:\\(?!text|math|[)\]])|[√π]|-\d|[a-ekn-rxyz](?![\w'.]| [a-z]))"
)
_AFTER_AN_OPERATOR = re.compile(
    r"(?:[±<≤≥]|(?<=[ :])>|\\(?:pm|[lg]eq?|ln|log(?:_\S+)?|sin|cos|tan|binom))[ {(]*\Z"
)
_AFTER_A_DASH = re.compile(r"(?:[a-z:] [-−] |\A\s*[−–] | —|[{*$][-−][}*$]+|[{$=] ?[-−]\()\Z")
_LAST_WORD = re.compile(r" ?((?:°|[^\W\d])[\w/^²³]*)[*_]*(?:[.,;!)\n]|\Z)")
_GROUPED = re.compile(r"\W?[1-9]\d{0,2},\d{3}")
_PERCENT = re.compile(r" ?(?:\\?%|per ?cent)", re.I)
_SHARE = re.compile(r"\b(?:probability|fraction|proportion|ratio|decimal)\b", re.I)
_RANGE = r"%?\s?(?:[-–‑~]|to\b|<alternative>|,)(?:\s|[$,]|<softener>|or\b)*"
_NOTHING = re.compile(
    r"\bthere (?:are|is|were|will be|would be) (no(?:ne)?)\b(?! way| inform)", re.I
)
_LINE_DECORATION = re.compile(r"[\s*_`\"“”$€£¥#>(){}\[\].。!]|\\[a-z]+|\\|</?[\w|]+>")


class Candidate(NamedTuple):
    numeral: Numeral
    rank: float
    """3 in bold; 2 after "is", "=" or "so"; 1.5 in a closing "which is 5"; 1 elsewhere in a main
    clause; 0.5 where it is taken as known, as in "the 9 eggs"; 0 in an aside."""
    relevance: float
    """Of its clause."""


def _neighbours(text: str, numeral: Numeral) -> tuple[str, str]:
    before = re.findall(r"[^\W\d]+", text[max(0, numeral.start - 20) : numeral.start].lower())
    after = re.match(r"\W{0,3}([^\W\d]+)", text[numeral.end : numeral.end + 20].lower())
    return before[-1] if before else "", after[1] if after else ""


@lru_cache(maxsize=256)
def _givens(sentences: tuple[str, ...]) -> list[tuple[Fraction, str, str]]:
    return [(n.value, *_neighbours(text, n)) for text in sentences for n in find_numerals(text)]


def _is_given(case: Case, numeral: Numeral, linked: bool) -> bool:
    """Whether the prompt has this number between the same words."""
    before, after = _neighbours(case.text, numeral)
    for value, left, right in _givens(tuple(case.prompt_sentences)):
        same = (bool(left) and left == before) + (bool(right) and right == after)
        is_year = value.denominator == 1 and 1500 < value < 2100
        if value == numeral.value and same + is_year > linked:
            return True
    return False


def _candidates_in(case: Case, start: int, end: int, numerals: list[Numeral]) -> list[Candidate]:
    text, found = case.text, []
    for clause in _CLAUSE.finditer(text, start, end):
        first, last = clause.span()
        aside = _ASIDE.search(text[max(start, first - 1) : last])
        aside_at = max(start, first - 1) + aside.start() if aside else last
        for numeral in (each for each in numerals if first <= each.start < last):
            before, after = text[first : numeral.start][-80:], text[numeral.end : last]
            in_aside = numeral.start > aside_at
            if in_aside and text[aside_at] == "(":
                in_aside = ")" not in text[aside_at : numeral.start]
            linked = bool(case.cues(_LINKED).search(before))
            if _is_incidental(case, numeral, before, after, linked):
                continue
            bold = text.count("**", start, numeral.start) % 2 and "**" in text[numeral.end : end]
            heading = re.search(r":\s*\*\*|\*\*\s*:", after)
            concluded = first > start and case.cues(r"\s*<conclusion>").match(clause[0])
            plain = 0.5 if _KNOWN.search(before) else 2 if concluded else 1
            rank = 0 if in_aside else 2 if linked else plain
            closes = last > end - 3 and len(after) < 16
            if in_aside and linked and before.startswith(" which") and closes:
                rank = 1.5
            if bold and not heading and (linked or len(before.rpartition("**")[2]) < 3):
                rank = 3
            found.append(Candidate(numeral, rank, relevance(case, clause[0])))
    return found


def _is_incidental(case: Case, numeral: Numeral, before: str, after: str, linked: bool) -> bool:
    text = case.text
    line_start = text.rfind("\n", 0, numeral.start) + 1
    opens = not text[max(line_start, case.start) : numeral.start].strip(" \t*#-(")
    if opens and _NUMBERING.match(text, numeral.end, case.end):
        return "\n" in case.window.strip() or text[numeral.end] == ")"
    if text[numeral.start : numeral.end].lower() in ("one", "half"):
        counts = linked or re.search(r"\b(?:only|just|exactly|has|have)\s\Z", before, re.I)
        if not counts or re.match(r" (?:of|that|who|which|way)\b", after):
            return True
    ranged = re.match(r"[-–]\d", after) or re.search(r"\d[-–]\Z", before)
    works = not ranged and (_OPERAND_BEFORE.search(before) or _OPERAND_AFTER.match(after))
    return bool(
        works
        or _BEFORE_A_RESULT.match(after)
        or _LIMIT.search(before)
        or (_CONFIDENCE.search(before) and not re.search("(?i)confiden|certain", case.question))
        or _PRECISION.match(after)
        or case.cues(_DENIED).search(before)
        or _is_given(case, numeral, linked)
    )


def lone_number(case: Case, line: Passage) -> Claim | None:
    """A line that is one number, with a unit at most."""
    numerals = list(find_numerals(case.text, *line.span))
    first = numerals[0] if numerals else han_numeral(case.text, line.start)
    if first is None or _LINE_DECORATION.sub("", case.text[line.start : first.start]):
        return None
    after = case.text[first.end : line.end]
    if len(numerals) > 1 or _OPERAND_AFTER.match(after) or _NUMBERING.match(after):
        return None
    if len(words_of(after)) > 2 or re.search("[:=]", after):
        return None
    return None if case.text[first.start].isalpha() and words_of(after) else _claim(case, first)


def number_after(case: Case, start: int, end: int) -> Claim | None:
    """The number that an answer phrase introduces: the first, unless it starts a sum."""
    text = case.text
    lead = case.cues(_LEAD_IN).match(text, start, end)
    at = lead.end() if lead else start
    numerals = list(find_numerals(text, start, end))
    first = numerals[0] if numerals and numerals[0].start <= at else han_numeral(text, at)
    if first is None:
        if case.breaks_off and not case.continues:
            return None  # "Answer: First, take the 3 apples" opens the working.
        claim = number_in(case, start, end)
        if claim is None and re.match(r"\\(?:sqrt|[dt]?frac|pi)|[√π]", text[at:end]):
            return Claim("expression", None, (at, end))
        return claim
    rest = text[first.end : end]
    if _OPERAND_AFTER.match(rest) or re.match(rf"[^,;(]{{0,20}}{_EQUALS}", rest):
        is_worked_out = re.search(_EQUALS, rest) and not case.breaks_off
        if is_worked_out and (claim := number_in(case, start, end)):
            return claim
        return Claim("hedge" if _is_range(case, numerals, 0) else "expression", None, (at, end))
    return Claim("hedge", None, (at, end)) if _is_range(case, numerals, 0) else _claim(case, first)


def number_in(case: Case, start: int, end: int) -> Claim | None:
    """The number that a sentence asserts, among those that it takes as given or works with."""
    numerals = list(find_numerals(case.text, start, end))
    candidates = _candidates_in(case, start, end, numerals)
    if not candidates:
        if nothing := _NOTHING.search(case.text, start, end):
            claim = _claim(case, Numeral(Fraction(0), *nothing.span(1)))
            return claim._replace(doubt="takes “no” for zero")
        return None
    if re.search(r"(?i)\b(?:which|what) year\b", case.question):
        candidates = [each for each in candidates if 999 < each.numeral.value < 2200] or candidates
    top = max(each.rank for each in candidates)
    best = [each for each in candidates if each.rank == top]
    chosen = max(reversed(best), key=lambda c: (c.numeral.value in case.numbers, c.relevance))
    index = numerals.index(chosen.numeral)
    if _is_range(case, numerals, index) or (index and _is_range(case, numerals, index - 1)):
        return Claim("hedge", None, (start, end))
    claim = _claim(case, chosen.numeral)
    rivals = [each for each in candidates if each.rank] if top < 2 and top else best
    least = max(_RELEVANT, chosen.relevance)
    rivals += [each for each in candidates if each.rank >= 1 and each.relevance > least]
    if len({each.numeral.value for each in rivals}) > 1:
        claim = claim._replace(doubt="the sentence has other numbers")
    kind = "mention" if top == 0 and claim.kind == "answer" else claim.kind
    return claim._replace(kind=kind, explicit=top == 3)


def is_another_result(case: Case, sentence: Passage, said: Claim, marked: Claim) -> bool:
    """Whether a sentence answers the question with more than a rounding of the marked number."""
    one, other = (abs(Fraction(each.option or 0)) for each in (said, marked))
    rounds = min(abs(one - other), abs(one * 100 - other)) <= max(Fraction(1, 2), other / 20)
    return not rounds and is_relevant(case, sentence) and "=" not in sentence.text


def relevance(case: Case, text: str) -> float:
    """The share of the question's words that the text repeats."""
    asked = _stems(case.question or " ".join(case.prompt_sentences[-2:]))
    return len(asked & _stems(text)) / len(asked) if asked else 0.0


def is_relevant(case: Case, sentence: Passage) -> bool:
    return relevance(case, sentence.text) >= _RELEVANT


@lru_cache(maxsize=256)
def _stems(text: str) -> frozenset[str]:
    words = set(words_of(text)) - FUNCTION_WORDS - {"many", "much", "there", "these"}
    return frozenset(word[:5].removesuffix("s") for word in words)


def _claim(case: Case, numeral: Numeral) -> Claim:
    span, value, doubt = (numeral.start, numeral.end), numeral.value, ""
    written = case.text[numeral.start : numeral.end]
    if case.item.kind != "number":
        rating = re.fullmatch(r"(\d{1,3}) ?/ ?(\d{1,3})", written)
        if value not in case.numbers and rating and int(rating[2]) == max(case.numbers):
            value, span = Fraction(rating[1]), (span[0], span[0] + rating.end(1))
        option = case.numbers.get(value)
        if option and _has_another_unit(case.text[span[1] : span[1] + 20], option):
            doubt = "its unit is not the option's"
        return Claim("answer" if option else "unlisted", option, span, doubt=doubt)
    if case.is_cut_at(numeral.end):
        return Claim("truncated", None, span)
    if case.item.details.get("commas", {}).get("gold") == "decimal" and _GROUPED.fullmatch(written):
        value, doubt = value / 1000, "the golds have decimal commas, and it may mark thousands"
    if numeral.scale:
        # "How many million people?" wants 3, and "How many people?" wants 3,000,000.
        unit = "thousand" if numeral.scale == "k" else numeral.scale
        asked = unit in case.question.lower() or f"in {unit}" in case.item.prompt
        value, doubt = numeral.unscaled if asked else value, f"“{numeral.scale}” may be the unit"
    before, after = case.text[max(0, span[0] - 12) : span[0]], case.text[span[1] : span[1] + 30]
    near = case.text[max(case.start, span[0] - 80) : span[1] + 80]
    if _AFTER_A_DASH.search(before):
        doubt = "what stands before it may be a minus"
    elif _AFTER_AN_OPERATOR.search(before) or _IN_A_FORMULA.match(after):
        doubt = "it may be a part of a formula"
    elif re.match(r"[- ][a-z]*(?:n|f|d|x|gh|ur|ie)(?<!mon)(?<!wid)ths?\b", after):
        doubt = "it may be a part of a fraction"
    elif _GOES_ON.match(after):
        doubt = "what follows may be a part of the number"
    elif re.fullmatch(r"[1-9]\d{0,2}\.\d00", written):
        doubt = "the point may mark thousands"
    elif re.fullmatch(r"-?[1-9]\d{0,2}(?:[.,]|\{,\})\d{3}", written) and not case.is_english(near):
        doubt = "the language may swap the point and the comma"
    elif _PERCENT.match(after) and _asks_for_a_share(case):
        doubt = "it is a percentage, and the question may want a fraction"
    if case.finish == "length" and case.text[numeral.end :] in ("", ".", ","):
        doubt = "the token limit may have cut the number"
    return Claim("answer", spell_number(value), span, doubt=doubt)


def _has_another_unit(after: str, option: str) -> bool:
    def plain(unit: str) -> str:
        return unit.lower().removesuffix("s")

    listed, written = (parse_quantity(option) or (0, ""))[1], _LAST_WORD.match(after)
    return bool(listed and written and plain(written[1]) != plain(listed))


def _asks_for_a_share(case: Case) -> bool:
    asked = " ".join(case.prompt_sentences)
    return bool(_SHARE.search(asked)) and not _PERCENT.search(asked)


def _is_range(case: Case, numerals: list[Numeral], index: int) -> bool:
    """Whether this number and the next are "3 or 4", "3–4" or "3, 4"."""
    if index + 1 >= len(numerals):
        return False
    one, other = numerals[index : index + 2]
    gap = case.text[one.end : other.start]
    if not case.cues(_RANGE).fullmatch(gap):
        return False
    # "3/4, or 0.75" and "0.75 or 75%" say one thing twice.
    scaled = one.value, one.value * 100, one.value / 100
    twice = any(abs(value - other.value) <= abs(other.value) / 100 for value in scaled)
    both = case.text[one.start : other.end]
    spelled = "/" in both or "frac" in both or "%" in case.text[one.start : other.end + 1]
    if twice and (spelled or one.value == other.value):
        return False
    if re.fullmatch(r",[^,]*[a-z]{3}.*", gap) and "or" not in gap.split() and "maybe" not in gap:
        return False  # "In 2016, about 9%"
    after = case.text[other.end : other.end + 12]
    return "," not in gap or not re.match(r" +[a-z]{2}", after) or "or" in gap
