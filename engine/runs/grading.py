"""Whether an answer is right."""

from probedeck.engine.core.textmetrics import exact_match
from probedeck.prompts.golds import golds_of, is_near
from probedeck.store.files import Doc


def is_right(record: Doc, answer: str) -> bool:
    if answer == record["gold"] or record["options"]:
        return bool(answer == record["gold"])
    if record.get("kind") == "number":
        tolerance = record.get("details", {}).get("tolerance", "0")
        return any(is_near(answer, gold, tolerance) for gold in golds_of(record))
    return any(exact_match(answer, gold) for gold in golds_of(record))
