"""What counts as right besides the gold itself: other golds, other spellings, and near numbers."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import regex

from probedeck.prompts.item import Kind
from probedeck.prompts.values.numerals import parse_quantity, spell_number

_FLOAT = re.compile(r"(?=\d*\.)[1-9](?:\.?\d){14}|\.0*[1-9]\d{14}")
"""So many digits come from binary arithmetic, in which 1.1 * 3 is 3.3000000000000003."""
_MAYBE_NEGATIVE = re.compile(r"[^\w(]*\([^-−+()]*\)\W*|.*\d ?[-−–]")
_SPELLINGS = (
    (regex.compile(r"[\p{Pd}−]"), "-"),
    (regex.compile("i\u0307"), "i"),  # What folding makes of İ
    (regex.compile(r"(?<=\b\pL)\.(?=\pL\b)"), ""),  # U.S.
    (regex.compile(r"(?<=(?<![\d.,])[1-9]\d{0,2}(?:,\d{3}){0,9}),(?=\d{3}\b)"), ""),  # 1,000
)
_MEANINGFUL = (
    r"(?:[\pL\pM\pN]|(?<=\d)[.,](?=\d)|(?<![\w.])\.(?=\d))+"  # Words, with their decimal marks
    r"|(?!`)[\pS%]|(?<=\w)#|(?<=\d ?)[-*/:](?= ?\d)"  # C++, 5%, C#, 1/2
    r"|(?<![\w-])-(?=\.?[\w\p{Sc}])|(?<=\w)-(?![\w-])"  # -5, and the blood group O-
)
_OF_PROSE, _OF_A_FORMULA = regex.compile(_MEANINGFUL), regex.compile(rf"{_MEANINGFUL}|[-/()\[\]']")
# As in x + 1, a/b, f'(x) and (0, 1]
_FORMULA = regex.compile(r"[\p{Sm}^]\s*[\w(]|\b[a-z](?: ?[-/] ?[a-z]\b|'?\()|\d, ?-?\d+[)\]]")
# Within a text, "a" may be a name or a word of another language: vitamin A, il a.
_ARTICLE = re.compile(r"(?:\bthe|\Aan?) (?=\w\w)")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_NO_EXPONENT = re.compile("[^²³¹⁰-⁻]+")


@lru_cache(maxsize=65536)
def norm(text: str, as_prose: bool = False) -> str:
    """The text without case, punctuation, Markdown, articles and extra spaces, in one Unicode form.

    Marks that change the meaning stay, and so does a text that is nothing but marks. A text with
    mathematics in it keeps more of them, unless it is taken `as_prose`."""
    text = _NO_EXPONENT.sub(lambda part: unicodedata.normalize("NFKC", part[0].casefold()), text)
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    parts = (_OF_PROSE if as_prose or not _FORMULA.search(text) else _OF_A_FORMULA).findall(text)
    return _ARTICLE.sub("", " ".join(parts if re.search(r"[^\W_]", text) else text.split()))


def has_words(text: str, words: str) -> bool:
    """Whole, so that 4 is not in 14. In a script without spaces, each character is a word."""
    whole, part = (_UNSPACED.sub(r" \g<0> ", norm(each, True)).split() for each in (text, words))
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(whole)} "


def golds_of(item: Mapping[str, Any]) -> list[str]:
    return [item["gold"], *item.get("details", {}).get("also_accept", ())]


@lru_cache(maxsize=65536)
def value_of(text: str) -> Fraction | None:
    return quantity[0] if (quantity := parse_quantity(text)) else None


def is_near(answer: str, gold: str, tolerance: str = "0") -> bool:
    given, wanted = value_of(answer), value_of(gold)
    if given is None or wanted is None:
        return False
    allowed = (value_of(tolerance) or 0) * (abs(wanted) / 100 if tolerance.endswith("%") else 1)
    if _FLOAT.search(gold):
        allowed += min(abs(wanted) / 10**10, Fraction(1, 10**6))
    # An answer of a third was stored as a decimal, so the gold is rounded alike.
    return abs(given - wanted) <= allowed or answer == spell_number(wanted)


def exact_match(output: str, reference: str) -> bool:
    """Equal word for word. Only the amount of white space is ignored."""
    return output.split() == reference.split()


def same_text(one: str, other: str, match: str) -> bool:
    return exact_match(one, other) if match == "exact" else norm(one) == norm(other)


def is_accepted(item: Mapping[str, Any], answer: str, match: str) -> bool:
    """Whether the answer is one of the item's golds. `match` says how free text is compared."""
    if answer == item["gold"] or item["options"] or "top" in item:
        return answer in golds_of(item)
    if item.get("kind") == "number":
        tolerance = item.get("details", {}).get("tolerance", "0")
        return any(is_near(answer, gold, tolerance) for gold in golds_of(item))
    return any(same_text(answer, gold, match) for gold in golds_of(item))


def grading_details(
    kind: Kind, gold: str | None, others: Sequence[str], tolerance: str | None
) -> dict[str, Any]:
    """The keys of an item's details. A ValueError says what is wrong."""
    if kind == "number" and gold is not None:
        for each in (gold, *others):
            if value_of(each) is None:
                raise ValueError(f"the gold {each!r:.60} is not a number such as -1.5 or 3/4.")
            if _MAYBE_NEGATIVE.fullmatch(each):
                raise ValueError(
                    f"the gold {each!r:.60} may be negative, as accountants write it. Put a minus "
                    "before the number, or drop the marks round it."
                )
    if tolerance is not None and not is_tolerance(tolerance):
        raise ValueError(f'the tolerance {tolerance!r:.40} is not an amount such as 0.01 or "1%".')
    others = [each for each in dict.fromkeys(others) if each and each != gold]
    return {k: v for k, v in {"also_accept": others, "tolerance": tolerance}.items() if v}


def is_tolerance(text: str) -> bool:
    try:
        return 0 <= float(text.removesuffix("%")) < math.inf and value_of(text) is not None
    except ValueError:
        return False
