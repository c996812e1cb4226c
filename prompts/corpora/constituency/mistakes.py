"""The kinds of error that the constituency paper looks for, beyond those of any rewriting."""

import re
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from probedeck.prompts.corpora.constituency.grammar import PREPOSITIONS

KINDS = ("boundary", "stray-preposition")


def kinds(
    item: Mapping[str, Any], words: list[str], surplus: set[str], repeated: set[str]
) -> dict[str, bool]:
    """Of the output's `words`, the gold does not call for `surplus`, of which `repeated` recur."""
    spaced, phrases = f" {' '.join(words)} ", item["details"]["phrases"]
    return {
        "boundary": any(head in words and f" {p} " not in spaced for head, p in phrases.items()),
        "repetition": not repeated.issubset(PREPOSITIONS),
        "stray-preposition": not surplus.isdisjoint(PREPOSITIONS),
    }


def figures(
    answers: Sequence[tuple[Mapping[str, Any], str]], same: Callable[[str, str], float]
) -> dict[str, float | None]:
    """From each item with its answer."""
    partitive = [same(a, i["gold"]) for i, a in answers if i["factors"].get("pseudopartitive")]
    # Which locative preposition is wanted cannot be read off a with-sentence.
    blind = [
        same(*(re.sub(r"\b(onto|into|in|over)\b", "_", text) for text in (answer, item["gold"])))
        for item, answer in answers
        if item["factors"].get("target") == "LOC"
    ]
    return {
        "pseudopartitive_items": len(partitive),
        "pseudopartitive_exact_match": fmean(partitive) if partitive else None,
        "preposition_blind_exact_match": fmean(blind) if blind else None,
    }
