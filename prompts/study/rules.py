"""A study's `[extraction]` table: which rules read answers, and with what additions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from probedeck.prompts.files.limits import pattern_problem
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import Item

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
CUE_KINDS = (
    *("answer", "final", "choice", "field", "option", "correct", "wrong", "link", "negation"),
    *("alternative", "softener", "conclusion", "correction", "refusal", "hearsay", "question"),
    *("reasoning", "yes", "no"),
)
LONGEST_CUE = 80
MOST_FORMS = 1000
MATCHES = ("loose", "exact")
_KEYS = {
    **dict.fromkeys(["rules", "disable", "patterns", "stop"], list[str]),
    "aliases": dict[str, list[str]],
    "cues": dict.fromkeys(CUE_KINDS, list[str]),
    "match": MATCHES,
}


@dataclass(frozen=True)
class Rules:
    order: list[str] = field(default_factory=lambda: list(RULE_NAMES))
    aliases: dict[str, list[str]] = field(default_factory=dict)
    patterns: list[str] = field(default_factory=list)
    stop: list[str] = field(default_factory=list)
    cues: dict[str, list[str]] = field(default_factory=dict)
    scoring: str = "sum"
    match: str = "loose"
    """How free text is compared with its gold: by `norm`, or word for word."""

    def for_items(self, items: Iterable[Item]) -> "Rules":
        """Only free text can match loosely, and a sentence to rewrite never does."""
        free = any(
            "text" in (item.kind, *(turn.get("kind") for turn in item.turns.values()))
            and "source" not in item.details
            for item in items
        )
        return self if free else replace(self, match="exact")


def read_rules(source: Source) -> Rules:
    """The file need hold nothing else."""
    table = source.checked(("extraction",), source.parse().get("extraction", {}), _KEYS)
    for key in ("rules", "disable"):
        for name in table.get(key, ()):
            source.expect_among(("extraction", key), name, RULE_NAMES, "unknown rule")
    patterns = table.get("patterns", [])
    for problem in filter(None, map(pattern_problem, patterns)):
        raise source.error(("extraction", "patterns"), problem)
    cues = {kind: entries for kind, entries in table.get("cues", {}).items() if entries}
    for kind, entries in cues.items():
        for problem in filter(None, map(cue_problem, entries)):
            raise source.error(("extraction", "cues", kind), problem)
    order = [n for n in table.get("rules", RULE_NAMES) if n not in table.get("disable", ())]
    stop = [text for text in table.get("stop", ()) if text]
    match = table.get("match", Rules.match)
    return Rules(order, table.get("aliases", {}), patterns, stop, cues, match=match)


def cue_problem(entry: str) -> str | None:
    forms = math.prod(word.count("|") + 1 for word in entry.split())
    if not entry.strip("| *") or len(entry) > LONGEST_CUE or forms > MOST_FORMS:
        return f"{entry!r:.40} cannot be a cue. Give words of up to {LONGEST_CUE} characters."
    return None
