"""What a formula can do with single values. Each raises a ValueError for a value that is of no use
to it, and gives None for a result that is missing."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import regex

from probedeck.prompts.files.limits import PATTERN_SECONDS, pattern_problem
from probedeck.prompts.golds import has_words, is_near, is_tolerance, norm
from probedeck.prompts.item import spell
from probedeck.prompts.values.as_typed import Typed
from probedeck.prompts.values.cells import ALONE, is_number, mean_the_same, parse_texts

EQUAL_WITHIN = 0.001
"""As in SyntaxGym. Scores that are equal in theory differ by rounding."""
ANY_NUMBER = range(2, 100)


def known(value: Any) -> Any:
    """None for a cell that is empty or says NA, and a list for a cell that spells one."""
    if not isinstance(value, Typed):
        return value
    if value.meaning is None:
        return None
    return parse_texts(str(value)) if value.column.kind == "list" else value


def as_number(value: object) -> float | None:
    """None for what is missing or not finite."""
    try:
        number = (value.column if isinstance(value, Typed) else ALONE).number(value)
    except OverflowError:
        return None
    except ValueError as error:
        raise ValueError(f"a number is needed here, and this is {error}") from None
    return number if number is not None and math.isfinite(number) else None


def as_text(value: object) -> str | None:
    if isinstance(value, list | dict):
        raise ValueError("a text is needed here, and this is a list. Write any(… for x in list).")
    return None if known(value) is None else spell(value)


def equal(one: object, other: object, quoted: bool = False) -> bool | None:
    """Quotes ask for the spelling. Otherwise the answer 5 is the gold 5.0."""
    are_texts = isinstance(one, str) and isinstance(other, str)
    if are_texts and quoted and str(one) == str(other):
        return True  # Even where that is NA.
    if known(one) is None or known(other) is None:
        return None
    if are_texts:
        return str(one) == str(other) or (not quoted and mean_the_same(_plain(one), _plain(other)))
    if isinstance(one, list | dict) or isinstance(other, list | dict):
        return bool(known(one) == known(other))
    try:
        first, second = as_number(one), as_number(other)
    except ValueError:
        if any(isinstance(each, str) and is_number(str(each)) for each in (one, other)):
            raise
        return False
    return None if first is None or second is None else abs(first - second) <= EQUAL_WITHIN


def _plain(text: object) -> str:
    if isinstance(text, Typed) and not isinstance(text.meaning, str):
        return text.column.plain(str(text))
    return str(text)


def _contains(part: object, whole: object) -> bool:
    if isinstance(whole, list | dict):
        return any(equal(part, each) for each in whole)
    return bool(text := as_text(part)) and str(text) in spell(whole)


def _element(whole: object, place: object) -> Any:
    if isinstance(whole, dict):
        return whole.get(spell(place))
    if not isinstance(whole, list):
        raise ValueError("only a list has elements, and this is not a list.")
    index = as_number(place)
    if index is None or index % 1 or not -len(whole) <= index < len(whole):
        raise ValueError(f"an item has {len(whole)} of these, counted from 0.")
    return whole[int(index)]


def _list(*values: object) -> list[object]:
    # Else loops could double a list at each turn.
    if any(isinstance(x, list) for each in values if isinstance(each, list) for x in each):
        raise ValueError("lists can be nested only two deep.")
    return list(values)


def _position(part: object, whole: object) -> int | None:
    """Counted from 0, as elements are."""
    if not isinstance(whole, list):
        raise ValueError("write the list second, as in position(gold, options).")
    # Options such as 5 and 5.0 mean the same, and only their spelling tells them apart.
    found = (n for quoted in (True, False) for n, x in enumerate(whole) if equal(part, x, quoted))
    return next(found, None)


def _search(text: str, pattern: str) -> regex.Match[str] | None:
    if problem := pattern_problem(pattern):
        raise ValueError(problem)
    try:
        return regex.search(pattern, text, timeout=PATTERN_SECONDS)
    except TimeoutError:
        raise ValueError("the pattern is too slow. Remove nested repeats such as (a+)+.") from None


def _find(text: str, pattern: str) -> str | None:
    """The first match, or its first group if the pattern has any."""
    found = _search(text, pattern)
    return None if found is None else found[1 if found.re.groups else 0]


def _near(one: str, other: str, tolerance: str) -> bool:
    if not is_tolerance(tolerance):
        raise ValueError("write the tolerance as an amount such as 0.01, or a share: '1%'.")
    return is_near(one, other, tolerance)


def _defined(function: Callable[..., float]) -> Callable[..., float | None]:
    def compute(*numbers: float) -> float | None:
        try:
            found = as_number(function(*numbers))
        except (ArithmeticError, ValueError):
            return None
        # As a group's name, or as a text, 3 + 4 is 7 and not 7.0.
        return found if found is None or found % 1 or abs(found) > 1e15 else int(found)

    return compute


def _bin(number: float, width: float) -> int | None:
    place = number / width if width > 0 else math.nan
    # In binary, 0.6 / 0.2 is just under 3.
    return math.floor(round(place, 9)) if math.isfinite(place) else None


class Function(NamedTuple):
    compute: Callable[..., Any]
    sizes: Sequence[int]
    """How many arguments it takes."""
    takes: Callable[[Any], Any] | None = as_number
    """Prepares each argument. If one is then missing, so is the result."""
    is_test: bool = False
    for_arrays: str = ""
    """NumPy's name for it, if it works on numbers alone."""


def _arithmetic(function: Callable[..., float], size: int | range, name: str) -> Function:
    return Function(_defined(function), (size,) if isinstance(size, int) else size, for_arrays=name)


FUNCTIONS = {
    "abs": _arithmetic(abs, 1, "abs"),
    "exp": _arithmetic(math.exp, 1, "exp"),
    "log": _arithmetic(math.log, 1, "log"),
    "sqrt": _arithmetic(math.sqrt, 1, "sqrt"),
    "min": _arithmetic(min, ANY_NUMBER, "minimum"),
    "max": _arithmetic(max, ANY_NUMBER, "maximum"),
    "bin": Function(_bin, (2,)),
    # Else an equation anywhere in an output would change how the answer in it is spelled.
    "norm": Function(lambda text: norm(text, as_prose=True), (1,), as_text),
    "len": Function(lambda x: len(x if isinstance(x, list | dict) else spell(x)), (1,), known),
    "position": Function(_position, (2,), known),
    "startswith": Function(str.startswith, (2,), as_text, True),
    "endswith": Function(str.endswith, (2,), as_text, True),
    "has_words": Function(has_words, (2,), as_text, True),
    "matches": Function(lambda *texts: _search(*texts) is not None, (2,), as_text, True),
    "find": Function(_find, (2,), as_text),
    "near": Function(_near, (3,), as_text, True),
}
OPERATORS = {
    "Add": _arithmetic(operator.add, 2, "add"),
    "Sub": _arithmetic(operator.sub, 2, "subtract"),
    "Mult": _arithmetic(operator.mul, 2, "multiply"),
    "Div": _arithmetic(operator.truediv, 2, "divide"),
    "Pow": _arithmetic(math.pow, 2, "power"),
    "USub": _arithmetic(operator.neg, 1, "negative"),
    "UAdd": _arithmetic(operator.pos, 1, "positive"),
    "Not": Function(operator.not_, (1,), as_number, True, "logical_not"),
    "And": Function(lambda *values: all(values), ANY_NUMBER, as_number, True, "logical_and"),
    "Or": Function(lambda *values: any(values), ANY_NUMBER, as_number, True, "logical_or"),
    "Lt": Function(operator.lt, (2,), as_number, True, "less"),
    "LtE": Function(operator.le, (2,), as_number, True, "less_equal"),
    "Gt": Function(operator.gt, (2,), as_number, True, "greater"),
    "GtE": Function(operator.ge, (2,), as_number, True, "greater_equal"),
    "Eq": Function(equal, (2,), None, True),
    "Spelled": Function(lambda one, other: equal(one, other, True), (2,), None, True),
    "Missing": Function(lambda value: known(value) is None, (1,), None, True),
    "Holds": Function(lambda value: bool(as_number(value)), (1,), None, True, "nan_to_num"),
    "In": Function(_contains, (2,), known, True),
    "List": Function(_list, range(10_000), None),
    "Element": Function(_element, (2,), known),
}
"""By the names that Python's parser has for them, where it has any."""
READINGS: dict[str, Sequence[int]] = {
    "logp": range(2),
    "tokens": range(2),
    "rank": range(1, 2),
    "share": range(1, 2),
    "rating": range(1),
    "log_odds": range(1),
    "bits": range(100),
    "accepted": range(1, 2),
    "holds": range(1, 2),
}
"""The functions that read a record, with the numbers of arguments that each takes."""
AGGREGATES = {
    **dict.fromkeys(["mean", "sum", "sd", "median", "range", "min", "max", "mode"], range(1, 2)),
    **dict.fromkeys(["corr", "auroc"], range(2, 3)),
    "count": range(2),
}
"""The functions that reduce many records, which `engine/measures/aggregates.py` works out."""
