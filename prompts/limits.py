"""Bounds on what a user's or a colleague's file can ask of this machine."""

MIB = 1 << 20
LARGEST_FILE = 2048 * MIB
"""Once unpacked."""
LARGEST_STUDY = 16 * MIB
LONGEST_LINE = 256 * MIB
DEEPEST_NESTING = 64
MOST_FACTORS = 100
MOST_ITEMS = 1_000_000
MOST_COUNTING = 20_000_000
"""Levels to look at in finding the size of a design whose factors depend on each other."""
LONGEST_OUTPUT = 1_000_000
"""Characters that a template gives, or holds in any one value on the way."""
MOST_STEPS = 200_000
"""For one rendering: loop turns, calls, and hundreds of characters that expressions make."""
MOST_REPEATS = 1_000_000
"""The product of a regular expression's counted repeats, which compiling writes out."""
TOO_DEEP = f"lists and tables are nested beyond the limit of {DEEPEST_NESTING}"


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(DEEPEST_NESTING + 1):
        holders = [each for each in level if isinstance(each, list | tuple | dict)]
        if not holders:
            return False
        level = [v for each in holders for v in (each.values() if isinstance(each, dict) else each)]
    return True
