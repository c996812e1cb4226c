"""What went wrong most often in a try, and the changes that might put it right."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from probedeck.engine.backends.api import providers
from probedeck.engine.core.settings import DEFAULT_THINKING_TOKENS
from probedeck.engine.runs.results import Results, Row

LONGEST_ALIAS = 40
MOST_ALIASED_OPTIONS = 10
ENOUGH_ITEMS = 8


@dataclass(frozen=True)
class Remedy:
    summary: str
    """For the line that names the trouble."""
    action: str
    settings: dict[str, Any] = field(default_factory=dict)
    alias: tuple[str, str] | None = None
    """An option, and another way of saying it."""


@dataclass(frozen=True)
class Diagnosis:
    message: str
    remedies: list[Remedy] = field(default_factory=list)

    @property
    def offer(self) -> str:
        kinds = list(dict.fromkeys(remedy.summary for remedy in self.remedies))
        return " or ".join(filter(None, [", ".join(kinds[:-1]), *kinds[-1:]]))


def _gist(results: Results, row: Row) -> str:
    output = results.extractor.without_echo(row.item, row.doc.get("output", ""))
    return output.strip().partition("\n")[0].strip(" .!*")


def diagnose(results: Results) -> Diagnosis | None:
    rows, count = results.rows, len(results.rows)
    if errors := Counter(row.doc["error"] for row in rows if row.verdict == "error"):
        return Diagnosis(f"{errors.total()} of {count} failed: {errors.most_common(1)[0][0]:.200}")
    if unread := [row for row in rows if row.verdict == "unanswered" and "output" in row.doc]:
        text, times = Counter(_gist(results, row) for row in unread).most_common(1)[0]
        shown = f"“{text[:60]}…”" if len(text) > 60 else f"“{text}”" if text else "an empty output"
        which = f"most often {shown} ({times})" if times > 1 else f"such as {shown}"
        alike = [row for row in unread if _gist(results, row) == text]
        remedies = [*_aliases(text, alike), *_settings(results, unread)]
        return Diagnosis(f"{len(unread)} of {count} unread, {which}.", remedies)
    answers, golds = {row.answer for row in rows}, {row.doc["gold"] for row in rows}
    if count >= ENOUGH_ITEMS and len(answers) == 1 and len(golds) > 1 and None not in answers:
        return Diagnosis(f"The model answers “{answers.pop()!s:.60}” to every item.")
    return None


def _aliases(text: str, rows: list[Row]) -> list[Remedy]:
    """Only for a short, whole reply, and an option that these items share."""
    whole = all(row.doc.get("finish") in (None, "stop") for row in rows) or len(text.split()) == 1
    if not (whole and 0 < len(text) <= LONGEST_ALIAS and len(text.split()) <= 4):
        return []
    options = [o for o in rows[0].doc["options"] if all(o in row.doc["options"] for row in rows)]
    if set(text.casefold().split()) & {option.casefold() for option in options}:
        return []  # It names an option already, and was left unread for a reason.
    return [
        Remedy("an alias", f"read “{text}” as {option}", alias=(option, text))
        for option in options[:MOST_ALIASED_OPTIONS]
    ]


def _settings(results: Results, unread: list[Row]) -> list[Remedy]:
    settings, remedies = results.spec.settings, []
    cut = [row for row in unread if row.doc.get("finish") not in (None, "stop")]
    if any(row.doc.get("thinking") and not row.doc["output"] for row in cut):
        limit = 2 * (settings.thinking_tokens or DEFAULT_THINKING_TOKENS)
        action = f"allow {limit} tokens of thinking"
        remedies.append(Remedy("more thinking", action, {"thinking_tokens": limit}))
    elif cut:
        limit = 4 * (settings.max_new_tokens or results.spec.max_new_tokens)
        action = f"allow {limit} tokens, since {len(cut)} were cut off"
        remedies.append(Remedy("a longer limit", action, {"max_new_tokens": limit}))
    if all(row.doc["options"] for row in results.rows) and "score" in providers.modes(settings):
        scoring = {"mode": "score", "temperature": 0.0, "repeats": 1}
        scoring |= {"thinking": "auto", "thinking_tokens": None}
        remedies.append(Remedy("score mode", "score the options, so nothing is unread", scoring))
    return remedies
