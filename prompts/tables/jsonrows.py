"""Rows from JSON Lines, and from JSON in the shapes that scripts, pandas and R give it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.files.limits import DEEPEST_NESTING, TOO_DEEP, is_too_deep
from probedeck.prompts.values.as_typed import Typed
from probedeck.prompts.values.headings import column_name

IS_JSON = re.compile(r'(?:\s*(?:#|//).*\n)*\s*(?:\{\s*["\'}]|\[\s*[{\]])')
_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?:#|//).*)*")
_SURROGATE = re.compile(r"\\ud[89a-f][0-9a-f]{2}", re.I)


def json_rows(
    name: str, text: str, expected: Collection[str], as_typed: bool
) -> tuple[list[tuple[int, Any]], dict[str, Any], str]:
    """The numbered rows, any object that held them, and whether the numbers count lines or rows."""
    rows = list(_values(name, text, as_typed))
    whole = rows[0][1] if len(rows) == 1 else None
    if isinstance(whole, dict) and (held := _held(whole, expected)):
        return list(enumerate(held, 1)), whole, "row"
    if len(dict(rows)) < len(rows):
        return list(enumerate((row for _, row in rows), 1)), {}, "row"
    return rows, {}, "line"


def _held(whole: dict[str, Any], expected: Collection[str]) -> list[Any] | None:
    """The rows inside a file's only object, unless that object is itself the better row."""
    parts = list(whole.values())
    shapes = [part for part in parts if isinstance(part, list) and part and type(part[0]) is dict]

    def named(keys: Iterable[str]) -> int:
        return sum(column_name(key) in expected for key in keys)

    try:
        if {"columns", "data"} <= set(whole) <= {"columns", "data", "index"}:
            return [dict(zip(map(str, whole["columns"]), r, strict=True)) for r in whole["data"]]
        if parts and all(isinstance(part, dict) for part in parts):
            if all(map(str.isdecimal, whole)) or named(parts[0]) > named(whole):
                return parts
            index = {label: None for part in parts for label in part}
            return [{name: part.get(label) for name, part in whole.items()} for label in index]
        if not shapes and all(isinstance(part, list) for part in parts):
            return [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    except (TypeError, ValueError):
        return None
    best = max(shapes, key=lambda rows: (named(rows[0]), len(rows)), default=None)
    return best if best and (named(best[0]) > named(whole) or not named(whole)) else None


def _values(name: str, text: str, as_typed: bool) -> Iterator[tuple[int, Any]]:
    """One value a line, or pretty-printed, or all in one list."""
    decoder = json.JSONDecoder(
        parse_constant=lambda _: None,  # NaN is pandas' missing value.
        parse_float=(lambda n: float(n) if repr(float(n)) == n else Typed(n)) if as_typed else None,
    )
    position, line = 0, 1
    while (gap := _BETWEEN.match(text, position)) and (start := gap.end()) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
            if _SURROGATE.search(text, start, position):
                # Half of a surrogate pair, left by a cut through an emoji, cannot be stored.
                mended = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
                value = json.loads(mended.decode("utf-16", "replace"))
        except (ValueError, RecursionError) as error:
            why = "too large or deep"
            if isinstance(error, json.JSONDecodeError):
                line, why = error.lineno, f"{error.msg}, at character {error.colno:,}"
            raise InputError(
                f"{name}, line {line}: not valid JSON ({why}). Fix or remove that row."
            ) from None
        brackets = text.count("[", start, position) + text.count("{", start, position)
        if brackets > DEEPEST_NESTING and is_too_deep(value):
            raise InputError(f"{name}, line {line}: {TOO_DEEP}. Flatten or remove that row.")
        yield line, value
        line += text.count("\n", start, position)
