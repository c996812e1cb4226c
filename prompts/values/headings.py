"""The spellings of a column's name."""

import re
from collections.abc import Collection
from functools import lru_cache
from keyword import iskeyword

_TAKEN = ("gold", "options", "slot", "demonstrations", "shown", "file", "row")
"""Words with a meaning of their own in a study."""


@lru_cache(maxsize=1024)
def column_name(header: str) -> str:
    return re.sub(r"\s+", "_", header.strip("\ufeff\u200b").strip().lower())


def stored_heading(typed: str, columns: Collection[str], ours: Collection[str] = ()) -> str:
    """The column that a user means, or else what they typed. `RT (ms)` is also `rt_ms`.

    One that resembles several must be typed exactly. The formula `log(rt)` is never the column
    `log_rt`, nor is one of `ours`, such as `correct`, the column `Correct?`."""
    if typed in columns:
        return typed
    name, stored = column_name(typed), {each: column_name(each) for each in columns}
    alike = [each for each, own in stored.items() if own == name]
    if not alike and typed not in ours:
        alike = [c for c, own in stored.items() if name in (plain_name(own), template_name(own))]
    return alike[0] if len(alike) == 1 else typed


def is_among(header: str, names: Collection[str]) -> bool:
    return column_name(header) in names or plain_name(header) in names


def plain_name(column: str) -> str:
    """Its words in lower case, joined by underscores, which can be typed anywhere."""
    return "_".join(re.findall(r"[^\W_]+", column.lower())) or column


def written_name(column: str, columns: Collection[str]) -> str:
    """What we call a column in what we write: its plain form, if that can mean nothing else."""
    plain = plain_name(column)
    is_keyword = iskeyword(plain) or iskeyword(plain.title())  # Jinja's True is also true.
    is_free = column.islower() and plain.isidentifier() and not is_keyword
    return plain if is_free and stored_heading(plain, columns, _TAKEN) == column else column


def template_name(column: str) -> str:
    """`mean-ratings` would be a subtraction in a template, so it is `mean_ratings` there."""
    return column if column.isidentifier() else re.sub(r"\W+|^(?=\d)", "_", column).rstrip("_")


def written_in_template(column: str, columns: Collection[str]) -> str:
    return template_name(written_name(column, columns))
