"""Bounds on what a user's or a colleague's file can ask of this machine."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO

from probedeck.errors import InputError

MIB = 1 << 20
LARGEST_FILE = 2048 * MIB
"""Once unpacked."""
LARGEST_STUDY = 16 * MIB
LONGEST_LINE = 256 * MIB
MOST_LINES = 20_000_000
MOST_CELLS = 100_000_000
"""In a workbook or a Parquet file, which can describe far more than they hold."""
MOST_FILES = 10_000
DEEPEST_NESTING = 64
MOST_FACTORS = 100
MOST_ITEMS = 1_000_000
MOST_RECORDS = 10_000_000
"""Items times repeats."""
MOST_COUNTING = 20_000_000
"""Levels to look at in finding the size of a design whose factors depend on each other."""
LONGEST_OUTPUT = 1_000_000
"""Characters that a template gives, or holds in any one value on the way."""
MOST_STEPS = 200_000
"""For one rendering: loop turns, calls, and hundreds of characters that expressions make."""
MOST_REPEATS = 1_000_000
"""The product of a regular expression's counted repeats, which compiling writes out."""
PATTERN_SECONDS = 1.0
"""For a regular expression on one text."""
LONGEST_FORMULA = 4000
MOST_TURNS = 10_000
"""Of a formula's loops, for one record."""
TOO_DEEP = f"lists and tables are nested beyond the limit of {DEEPEST_NESTING}"


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(DEEPEST_NESTING + 1):
        holders = [each for each in level if isinstance(each, list | tuple | dict)]
        if not holders:
            return False
        level = [v for each in holders for v in (each.values() if isinstance(each, dict) else each)]
    return True


def check_size(name: object, size: int, largest: int = LARGEST_FILE) -> None:
    if size > largest:
        raise InputError(
            f"{name} holds more than the limit of {largest // MIB:,} MiB. Check that it is the "
            "right file, or split it."
        )


def check_count(name: object, count: int, most: int, things: str) -> None:
    if count > most:
        raise InputError(f"{name} has more than the limit of {most:,} {things}. Take part of it.")


def checked_pieces(name: object, file: IO[bytes], largest: int) -> Iterator[bytes]:
    """A file's bytes in pieces, until they pass a limit."""
    size = lines = unended = 0
    while piece := file.read(min(MIB, LONGEST_LINE)):
        check_size(name, size := size + len(piece), largest)
        ends = [at for at in (piece.find(b"\n"), piece.find(b"\r")) if at >= 0]
        if unended + min(ends, default=len(piece)) > LONGEST_LINE:
            raise InputError(
                f"{name}, line {lines + 1}: longer than the limit of {LONGEST_LINE // MIB} MiB. "
                "Save one row a line."
            )
        last = max(piece.rfind(b"\n"), piece.rfind(b"\r"))
        unended = len(piece) - last - 1 if ends else unended + len(piece)
        lines += piece.count(b"\n") or piece.count(b"\r")
        check_count(name, lines, MOST_LINES, "lines")
        yield piece


@lru_cache(maxsize=256)
def pattern_problem(pattern: str) -> str | None:
    import regex

    counts = re.findall(r"\{\s*0*([1-9][0-9]{0,9})", pattern)
    if math.prod(map(int, counts)) > MOST_REPEATS:
        return f"{pattern!r:.60} multiplies its {{n}} beyond {MOST_REPEATS:,}. Use + or * for some."
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        return f"{pattern!r} is not a regular expression: {error}."
    return None
