"""Which of the numbers in an output is its answer, for free numbers and numeric options."""

import re
from fractions import Fraction
from functools import lru_cache

from probedeck.engine.extraction.candidates import (
    EQUALS,
    NUMBERING,
    OPERAND_AFTER,
    WRAP,
    candidates_in,
)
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

RELEVANT = 0.5
"""The share of the question's words that a sentence repeats when it sets out to answer it."""
_LEAD_IN = rf"(?:{WRAP}|[:：>—]|- |\.\.\.|<softener>|that\b|[A-Za-z]\s*{EQUALS}|{EQUALS})*"
_GOES_ON = re.compile(
    r"_|[KMB]\b|h\d| out of \d| in \d{1,3}\b(?! [a-z])"
    r"| ?(?:bn|mn|mil|grand|lakhs?|crores?)\b"
    r"| ?(?:hours?|h|minutes?|min|feet|ft|pounds|lbs?|years?|dollars?|k?[gm]),? (?:and )?\d"
    r"|['′°] ?\d|\.?\(\d| and an? (?:half|third|quarter)"
    r"| (?:of )?an? (?:dozen|hundred)"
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


@lru_cache(maxsize=4096)
def option_values(options: tuple[str, ...]) -> dict[Fraction, str]:
    """The options that are numbers, if their values alone tell them apart."""
    parsed = [(found, o) for o in options if re.search(r"\d", o) and (found := parse_quantity(o))]
    values = {value: option for (value, _), option in parsed}
    units = {unit.removesuffix("s") for (_, unit), _ in parsed}
    return values if len(values) == len(parsed) and len(units) == 1 else {}


def wants_number(case: Case) -> bool:
    return case.item.kind == "number" or bool(option_values(tuple(case.item.options)))


def is_about_numbers(case: Case, passage: Passage) -> bool:
    """Whether the passage is to be read by its numbers: it names no option of another sort."""
    numeric = option_values(tuple(case.item.options)).values()
    return (bool(numeric) or case.item.kind == "number") and all(
        each.option in numeric for each in passage.mentions
    )


def lone_number(case: Case, line: Passage) -> Claim | None:
    """A line that is one number, with a unit at most."""
    numerals = list(find_numerals(case.text, *line.span))
    first = numerals[0] if numerals else han_numeral(case.text, line.start)
    if first is None or _LINE_DECORATION.sub("", case.text[line.start : first.start]):
        return None
    after = case.text[first.end : line.end]
    if len(numerals) > 1 or OPERAND_AFTER.match(after) or NUMBERING.match(after):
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
    if OPERAND_AFTER.match(rest) or re.match(rf"[^,;(]{{0,20}}{EQUALS}", rest):
        if (
            re.search(EQUALS, rest)
            and not case.breaks_off
            and (claim := number_in(case, start, end))
        ):
            return claim
        return Claim("hedge" if _is_range(case, numerals, 0) else "expression", None, (at, end))
    if _is_range(case, numerals, 0):
        return Claim("hedge", None, (at, end))
    return _claim(case, first)


def number_in(case: Case, start: int, end: int) -> Claim | None:
    """The number that a sentence asserts, among those that it takes as given or works with."""
    numerals = list(find_numerals(case.text, start, end))
    candidates = candidates_in(case, start, end, numerals)
    if not candidates:
        if nothing := _NOTHING.search(case.text, start, end):
            claim = _claim(case, Numeral(Fraction(0), *nothing.span(1)))
            return claim._replace(doubt="takes “no” for zero")
        return None
    if re.search(r"(?i)\b(?:which|what) year\b", case.question):
        candidates = [each for each in candidates if 999 < each.numeral.value < 2200] or candidates
    listed = option_values(tuple(case.item.options))
    top = max(each.rank for each in candidates)
    best = [each for each in candidates if each.rank == top]
    chosen = max(
        reversed(best), key=lambda each: (each.numeral.value in listed, _overlap(case, each.clause))
    )
    index = numerals.index(chosen.numeral)
    if _is_range(case, numerals, index) or (index and _is_range(case, numerals, index - 1)):
        return Claim("hedge", None, (start, end))
    claim = _claim(case, chosen.numeral)
    rivals = [each for each in candidates if each.rank] if top < 2 and top else best
    overlap = max(RELEVANT, _overlap(case, chosen.clause))
    rivals += [
        each for each in candidates if each.rank >= 1 and _overlap(case, each.clause) > overlap
    ]
    if len({each.numeral.value for each in rivals}) > 1:
        claim = claim._replace(doubt="the sentence has other numbers")
    kind = "mention" if top == 0 and claim.kind == "answer" else claim.kind
    return claim._replace(kind=kind, explicit=top == 3)


def is_another_result(case: Case, sentence: Passage, said: Claim, marked: Claim) -> bool:
    """Whether a sentence answers the question with more than a rounding of the marked number."""
    one, other = (abs(Fraction(each.option or 0)) for each in (said, marked))
    rounds = any(
        abs(one * factor - other) <= max(Fraction(1, 2), other / 20) for factor in (1, 100)
    )
    return not rounds and relevance(case, sentence) >= RELEVANT and "=" not in sentence.text


def relevance(case: Case, sentence: Passage) -> float:
    """The share of the question's words that the sentence repeats."""
    return _overlap(case, case.text[sentence.start : sentence.end])


def _overlap(case: Case, text: str) -> float:
    asked = _stems(case.question or " ".join(case.prompt_sentences[-2:]))
    return len(asked & _stems(text)) / len(asked) if asked else 0.0


@lru_cache(maxsize=256)
def _stems(text: str) -> frozenset[str]:
    words = set(words_of(text)) - FUNCTION_WORDS - {"many", "much", "there", "these"}
    return frozenset(word[:5].removesuffix("s") for word in words)


def _claim(case: Case, numeral: Numeral) -> Claim:
    span, value, doubt = (numeral.start, numeral.end), numeral.value, ""
    written = case.text[numeral.start : numeral.end]
    if case.item.kind != "number":
        values = option_values(tuple(case.item.options))
        rating = re.fullmatch(r"(\d{1,3}) ?/ ?(\d{1,3})", written)
        if value not in values and rating and int(rating[2]) == max(values):
            value, span = Fraction(rating[1]), (span[0], span[0] + rating.end(1))
        option = values.get(value)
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
    elif re.fullmatch(r"-?[1-9]\d{0,2}(?:[.,]|\{,\})\d{3}", written) and not case.is_english(
        case.text[max(case.start, span[0] - 80) : span[1] + 80]
    ):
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
    twice = any(
        abs(one.value * factor - other.value) <= abs(other.value) / 100
        for factor in (1, 100, Fraction(1, 100))
    )
    spelled = "/" in case.text[one.start : other.end] or "%" in case.text[one.start : other.end + 1]
    if twice and (
        spelled or one.value == other.value or "frac" in case.text[one.start : other.end]
    ):
        return False
    if re.fullmatch(r",[^,]*[a-z]{3}.*", gap) and "or" not in gap.split() and "maybe" not in gap:
        return False  # "In 2016, about 9%"
    after = case.text[other.end : other.end + 12]
    return "," not in gap or not re.match(r" +[a-z]{2}", after) or "or" in gap
