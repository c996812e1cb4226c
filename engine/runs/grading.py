"""Whether an answer is right."""

from probedeck.engine.core.textmetrics import exact_match
from probedeck.prompts.golds import golds_of, is_near, norm
from probedeck.store.files import Doc


def same_text(one: str, other: str, match: str) -> bool:
    return exact_match(one, other) if match == "exact" else norm(one) == norm(other)


def is_right(record: Doc, answer: str, match: str) -> bool:
    if answer == record["gold"] or record["options"]:
        return answer in golds_of(record)
    if record.get("kind") == "number":
        tolerance = record.get("details", {}).get("tolerance", "0")
        return any(is_near(answer, gold, tolerance) for gold in golds_of(record))
    return any(same_text(answer, gold, match) for gold in golds_of(record))
