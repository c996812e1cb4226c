"""The numbers in a sentence that it may be asserting, ranked by how it puts them."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from probedeck.engine.extraction.case import Case
from probedeck.prompts.values.numerals import Numeral, find_numerals

WRAP = r"(?:[\s*_`\"“$€£¥₹~+{(\[]|\\[$(\[,;!]|\\(?:boxed|text\w*|math\w+|displaystyle)\s*\{)"
EQUALS = r"(?:(?<![<>!])=|≈|\\approx|＝)"
_LINKED = (
    rf"(?:<link>|[:：]|{EQUALS}|\b(?:gets?|gives?(?: us)?|leaves|leaving|it's|that's)\b)"
    rf"(?:{WRAP}|<softener>|the number|an?\b)*\Z"
)
_LIMIT = re.compile(
    r"(?:\b(?:than|least|most|over|under|above|below|exceeds?|exceeding|out of|per|every|step|case"
    rf"|figure|fig\.|table|equation|part|nearest|scale of|scale from)|[<>≤≥]|\\[lg]eq?){WRAP}*\Z",
    re.I,
)
_DENIED = rf"<negation>(?:{WRAP}|be\b|<softener>)*\Z"
_PRECISION = re.compile(r"[- ](?:decimal|significant|sig\b|d\.?p\b|s\.?f\b|point scale)|位", re.I)
NUMBERING = re.compile(r"[.)]\**\s+\S")
_OPERATOR = r"(?:[+×÷·^]|\\times|\\cdot|\\div)"
_CONFIDENCE = re.compile(r"\b(?:confidence|certainty)(?:[ _](?:score|level))?\W*\Z", re.I)
_OPERAND_BEFORE = re.compile(
    rf"(?:\S\s*{_OPERATOR}|[\d)]\s*[*/x]|(?:[\d)%°}}]|\b[a-z])\s*[-−]|[√/]|\\(?:sqrt|[dt]?frac)"
    r"|\d:(?=\Z)|\}(?=\{)|\b(?:sin|cos|tan|log|ln)|[A-Za-z](?=\())[\s$({]*\Z"
)
OPERAND_AFTER = re.compile(
    rf"[%°)]?\s*(?:{_OPERATOR}(?!\s*\{{?\\circ)|[*/x]\s*[\d(√π\\]|[-−]\s*[$(]?\d|\\pi|π|pi\b|√|\\sqrt)"
    r"|[xyzn]\b|[a-fikpqr]\}|!\s*[=/}]|\.?\\(?:overline|bar|dot)\b|[:.]\d|\(\d"
)
_BEFORE_A_RESULT = re.compile(
    r"(?:(?! \([a-z])(?!\b(?:when|for|at|if|since|because|and)\b).)*?"
    rf"{EQUALS}{WRAP}*(?:[-−]?\.?\d|\\[dt]?frac)"
)
_KNOWN = re.compile(r"\b(?:the|his|her|its|their|those|all|at|after|before) \Z|\bat \$\Z", re.I)
_ASIDE = re.compile(
    r"\b(?:because|since|although|though|if|unless|assuming|given that|whereas|while)\b"
    r"|(?:\A|,)\s*(?:as|when|after|with|which|where|including|rounded)\b|(?<![\w\\])\((?=[^)]*[a-z]{3})",
    re.I,
)
_CLAUSE = re.compile(r"(?:[^,;，；]|(?<=\d),(?=\d)|(?<=[\\{])[,;])+")


class Candidate(NamedTuple):
    numeral: Numeral
    rank: float
    """3 in bold; 2 after "is", "=" or "so"; 1.5 in a closing "which is 5"; 1 elsewhere in a main
    clause; 0.5 where it is taken as known, as in "the 9 eggs"; 0 in an aside."""
    clause: str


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


def candidates_in(case: Case, start: int, end: int, numerals: list[Numeral]) -> list[Candidate]:
    text, found = case.text, []
    for clause in _CLAUSE.finditer(text, start, end):
        first, last = clause.span()
        aside = _ASIDE.search(text[max(start, first - 1) : last])
        aside_at = max(start, first - 1) + aside.start() if aside else last
        for numeral in (each for each in numerals if first <= each.start < last):
            before, after = (
                text[first : numeral.start][-80:],
                text[numeral.end : max(last, numeral.end)],
            )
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
            if (
                in_aside
                and linked
                and before.startswith(" which")
                and last > end - 3
                and len(after) < 16
            ):
                rank = 1.5
            if bold and not heading and (linked or len(before.rpartition("**")[2]) < 3):
                rank = 3
            found.append(Candidate(numeral, rank, clause[0]))
    return found


def _is_incidental(case: Case, numeral: Numeral, before: str, after: str, linked: bool) -> bool:
    text = case.text
    line_start = text.rfind("\n", 0, numeral.start) + 1
    opens = not text[max(line_start, case.start) : numeral.start].strip(" \t*#-(")
    if opens and NUMBERING.match(text, numeral.end, case.end):
        return "\n" in text[case.start : case.end].strip() or text[numeral.end] == ")"
    if text[numeral.start : numeral.end].lower() in ("one", "half"):
        counts = linked or re.search(r"\b(?:only|just|exactly|has|have)\s\Z", before, re.I)
        if not counts or re.match(r" (?:of|that|who|which|way)\b", after):
            return True
    ranged = re.match(r"[-–]\d", after) or re.search(r"\d[-–]\Z", before)
    works = not ranged and (_OPERAND_BEFORE.search(before) or OPERAND_AFTER.match(after))
    return bool(
        works
        or _BEFORE_A_RESULT.match(after)
        or _LIMIT.search(before)
        or (_CONFIDENCE.search(before) and not re.search("(?i)confiden|certain", case.question))
        or _PRECISION.match(after)
        or case.cues(_DENIED).search(before)
        or _is_given(case, numeral, linked)
    )
