"""A study's `[extraction]` table: which rules read answers, and with what additions."""

import math
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from probedeck.errors import suggest
from probedeck.prompts.limits import MOST_REPEATS
from probedeck.prompts.source import Source

RULE_NAMES = (
    "echo",
    "reasoning",
    "stop",
    "continuation",
    "pattern",
    "final-answer",
    "single-word",
    "statement",
    "phrase",
    "letter",
    "cut-off",
    "refusal",
    "first-mention",
)


@dataclass(frozen=True)
class Rules:
    order: list[str] = field(default_factory=lambda: list(RULE_NAMES))
    aliases: dict[str, list[str]] = field(default_factory=dict)
    patterns: list[str] = field(default_factory=list)
    stop: list[str] = field(default_factory=list)

    def to_doc(self) -> dict[str, Any]:
        return asdict(self)


def read_rules(source: Source, table: dict[str, Any]) -> Rules:
    source.expect_keys(("extraction",), table, ["rules", "disable", "aliases", "patterns", "stop"])

    def texts(key: str, default: list[str]) -> list[str]:
        return source.expect_texts(("extraction", key), table.get(key, default))

    order, disabled = texts("rules", list(RULE_NAMES)), texts("disable", [])
    for key, names in (("rules", order), ("disable", disabled)):
        for name in names:
            if name not in RULE_NAMES:
                raise source.error(
                    ("extraction", key), f"unknown rule {name!r}. {suggest(name, RULE_NAMES)}"
                )
    patterns = texts("patterns", [])
    for pattern in patterns:
        if problem := pattern_problem(pattern):
            raise source.error(("extraction", "patterns"), problem)
    path = ("extraction", "aliases")
    aliases = {
        option: source.expect_texts((*path, option), names)
        for option, names in source.expect(path, table.get("aliases", {}), dict).items()
    }
    stop = [text for text in texts("stop", []) if text]
    return Rules([name for name in order if name not in disabled], aliases, patterns, stop)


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
