"""Numbers in prose and in golds: 1,234.5, −3, \\frac{1}{2}, 2 × 10³, twenty-one."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Context, Inexact
from fractions import Fraction
from typing import NamedTuple

ROUNDED_DIGITS = 12
"""Significant digits of a number that has no end as a decimal, such as a third."""
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_UNITS = {word: value for value, word in enumerate(_SMALL.split())}
_DECADES = {word: 20 + 10 * place for place, word in enumerate(_TENS.split())}
_SCALES = {"hundred": 100, "thousand": 10**3, "k": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"trillion": 10**12, "dozen": 12, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6}
_PARTS |= {"seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10}
_HAN_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_HAN_SCALES = {"十": 10, "百": 100, "千": 1000}

_GAP = r"(?:\s|\\[,;! ]|~){0,3}"
_THOUSANDS = r"(?:,?\\[,!]|\{,\}|[,'’٬ \u00a0\u2009\u202f])"
_DECIMAL = (
    r"(?:(?P<dotted>[1-9]\d{0,2}(?:(?:\.\d{3}){1,20},\d{1,60}|(?:\.\d{3}){2,20}))"
    rf"|(?P<grouped>[1-9]\d{{0,2}}(?:,\d\d){{0,5}}(?:{_THOUSANDS}\d{{3}}){{1,20}})"
    r"(?:[.,](?P<decimals>\d{1,60}))?"
    r"|(?<![,(\[])(?P<comma>\d{1,60}(?:,|\{,\})\d{1,60})(?![,.]\d)"
    r"|(?P<plain>\d{1,200}(?:[.．٫]\d{1,60})?|(?<![.)])\.\d{1,60}))(?!\d)"
)
_SIMPLE = r"[-−]?\d{1,30}(?:\.\d{1,30})?"
_FRACTION = (
    rf"\\[dt]?frac\s*(?:\{{\s*{_SIMPLE}\s*\}}|\d)\s*(?:\{{\s*{_SIMPLE}\s*\}}|\d)"
    r"|[¼-¾⅐-⅞]"
    r"|(?<!/)\d{1,30}(?:\.\d{1,30})? ?[/⁄] ?\d{1,30}(?:\.\d{1,30})?(?![.,/]?\d)"
)
_POWER = r"\^\s*[{(]?\s*[-−+]?\d{1,3}(?!\.?\d)(?:\s*[})])??|⁻?[⁰¹²³⁴-⁹]{1,3}"
_DIGIT_WORD = "|".join(_SMALL.split()[1:10])
_TO_99 = rf"(?:(?:{'|'.join(_DECADES)})(?:[- ](?:{_DIGIT_WORD}))?|{'|'.join(_UNITS)})\b"
_LARGE = r"(?:hundred|thousand|million|billion|trillion|dozen)\b"
_WORDS = (
    rf"(?:(?:{_TO_99}|a(?= {_LARGE}))(?:(?: {_LARGE}){{1,2}}(?:,? (?:and )?{_TO_99})?){{0,6}}"
    rf"(?: point(?: (?:zero|{_DIGIT_WORD})\b){{1,9}}| and a half\b|[- ](?:{'|'.join(_PARTS)})s?\b)?"
    r"|half\b)"
)
_MINUS = "[-−–－‑‐﹣]"
_MINUS_WORD = r"(?:minus|negative|минус|мінус) |[负負]|マイナス|마이너스 ?"
_AFTER_A_SIGN = r"(?:\\?[$€£¥₹]|\\[,;!]|\u2009|\*\*|\\(?:math|text)bf\{){0,2}"
# Not the 2 of H2O, x_2, cm^2 or COVID-19, nor the minus of 5-3.
_NUMERAL = re.compile(
    r"(?<![A-Za-z\d_^])(?<![_^][{(-])(?<![_^][{(]-)(?<![A-Za-z]-)(?<!\d\.)"
    rf"(?P<sign>(?<![)%°])(?:{_MINUS}|(?:(?<=[{{=])|(?<== ))[-−] |{_MINUS_WORD}){_AFTER_A_SIGN})?"
    rf"(?:(?:(?P<whole>\d{{1,9}})(?: |(?=[\\¼-¾⅐-⅞])))?(?P<fraction>{_FRACTION})"
    rf"|{_DECIMAL}(?:e(?P<exponent>[-−+]?\d{{1,3}})(?!\d)|(?P<power>{_POWER})"
    rf"|{_GAP}(?:[×x*·]|\\times|\\cdot){_GAP}10(?P<tens>{_POWER}))?"
    rf"|(?P<words>{_WORDS}))(?: ?(?P<scale>{_LARGE}|[万萬亿億]|(?<=\d)(?-i:k)\b))?",
    re.I,
)
_HAN = re.compile(
    r"(负)?([零一二两三四五六七八九十百千]{1,8})(?![零一二两三四五六七八九十百千万亿分点])"
)


class Numeral(NamedTuple):
    value: Fraction
    start: int
    end: int
    scale: str = ""
    """A word such as "million" that follows digits. The value includes it."""

    @property
    def unscaled(self) -> Fraction:
        return self.value / _SCALES.get(self.scale, 1)


def find_numerals(text: str, start: int = 0, end: int | None = None) -> Iterator[Numeral]:
    for match in _NUMERAL.finditer(text, start, len(text) if end is None else end):
        try:
            value = _value(match)
        except (ZeroDivisionError, KeyError):  # 1/0, or a letter that only resembles a Latin one.
            continue
        scale = (match["scale"] or "").lower()
        value *= _SCALES.get(scale, 1) * (-1 if match["sign"] else 1)
        yield Numeral(value, match.start(), match.end(), scale)


def han_numeral(text: str, start: int) -> Numeral | None:
    """A number in Chinese characters at this place. They are too common to be searched for."""
    if not (match := _HAN.match(text, start)):
        return None
    total = digit = 0
    for character in match[2]:
        if character in _HAN_SCALES:
            total, digit = total + (digit or 1) * _HAN_SCALES[character], 0
        else:
            digit = 10 * digit + _HAN_DIGITS[character]
    if len(match[2]) > 2 and match[2][-2] in _HAN_SCALES:  # 一百五 is 150.
        digit *= _HAN_SCALES[match[2][-2]] // 10
    return Numeral(Fraction(total + digit) * (-1 if match[1] else 1), start, match.end())


_BEFORE_ALONE = re.compile(r"(?:[\s$€£¥₹+~≈(]|\\[$(]|about|around|approximately)*", re.I)
_UNIT = re.compile(r"(?:(?!\\(?:pi|sqrt)|[π√])[^\d=<>+]|\^\{?-?\d\}?){0,40}")


def parse_quantity(text: str) -> tuple[Fraction, str] | None:
    """The value and unit of a text that is one number and no more, such as "$1,200" or "6 cm"."""
    numeral = next(find_numerals(text, 0, 400), None)
    if numeral is None or not _BEFORE_ALONE.fullmatch(text, 0, numeral.start):
        return None
    unit = text[numeral.end :]
    return (numeral.value, unit.strip(" .$}")) if _UNIT.fullmatch(unit) else None


def spell_number(value: Fraction) -> str:
    """The one way in which an answer is stored: a plain decimal that `float` and R can read."""
    context = Context(prec=400)
    decimal = context.divide(value.numerator, value.denominator)
    if context.flags[Inexact]:
        decimal = Context(prec=ROUNDED_DIGITS).plus(decimal)
    return format(context.normalize(decimal), "f")


def _value(match: re.Match[str]) -> Fraction:
    if match["words"]:
        return _spelled_out(match["words"].lower())
    if text := match["fraction"]:
        return _fraction(text) + int(match["whole"] or 0)
    if match["grouped"]:
        digits = re.sub(r"\D", "", match["grouped"]) + "." + (match["decimals"] or "0")
    elif match["dotted"]:
        digits = match["dotted"].replace(".", "").replace(",", ".")
    else:
        digits = re.sub(r"\D+", ".", match["comma"] or match["plain"])
    value = Fraction(digits)
    if match["power"]:
        power = _exponent(match["power"])
        if len(digits) * abs(power) > 2000:
            raise KeyError(power)
        return value**power
    return value * Fraction(10) ** _exponent(match["exponent"] or match["tens"] or "0")


def _exponent(text: str) -> int:
    return int(re.sub(r"[^-\d]", "", unicodedata.normalize("NFKC", text).replace("−", "-")))


def _fraction(text: str) -> Fraction:
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if text.startswith("\\"):
        parts = [part.strip("{ }\t\n") for part in re.findall(r"\{[^}]*\}|\d", text)]
    else:
        parts = re.findall(r"[\d.]+", text)
    return Fraction(parts[0]) / Fraction(parts[1])


def _spelled_out(text: str) -> Fraction:
    text, _, decimals = text.partition(" point ")
    total = group = Fraction(0)
    if text.endswith(" and a half"):
        text, total = text.removesuffix(" and a half"), Fraction(1, 2)
    for word in re.findall(r"\w+", text):
        if (part := word.removesuffix("s")) in _PARTS:
            return (total + group or Fraction(1)) / _PARTS[part]
        if word in ("hundred", "dozen"):
            group = (group or Fraction(1)) * _SCALES[word]
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], Fraction(0)
        elif word not in ("a", "and"):
            group += _DECADES.get(word) or _UNITS[word]
    return total + group + _after_point(decimals)


def _after_point(words: str) -> Fraction:
    return Fraction("0." + "".join(str(_UNITS[word]) for word in words.split()) + "0")
