"""The model's turns of one item or record, each of which is a plain item or record itself."""

import re
from collections.abc import Mapping
from typing import Any

from probedeck.prompts.item import Item

PRINTED = ("output", "answer")
"""What a later turn can print of an earlier one."""
SHARED = ("id", "repeat", "factors", "notes", "label", "system", "item_key", "sample_weight")
"""The fields that are stored once for all turns."""
UNSAID = re.compile("⟦[^⟦⟧]*⟧")


def mark(turn: str, part: str) -> str:
    """Stands in an item's texts for what the model has yet to say."""
    return f"⟦{turn}.{part}⟧"


def marks(turn: str) -> dict[str, str]:
    return {part: mark(turn, part) for part in PRINTED}


def texts_of(item: Item) -> list[str]:
    """All that the model is given at the item's last turn."""
    earlier = [each["content"] for each in item.earlier]
    return [item.system or "", *earlier, item.prompt, item.prefill]


def as_dialogue(doc: Mapping[str, Any]) -> str:
    """For people: what leads up to a turn, and who says it. A plain prompt stays as it is."""
    if not (doc.get("earlier") or doc.get("prefill")):
        return str(doc["prompt"])
    said = [(each["role"], each["content"]) for each in doc.get("earlier", ())]
    said += [("user", doc["prompt"]), ("assistant", doc.get("prefill", "") + "…")]
    return "\n".join(f"{role}: {text}" for role, text in said)


def earlier_slot(item: str, turn: str) -> str:
    """What stands for an earlier turn in place of an item's id, as in corrections."""
    return f"{item}.{turn}"


def own_part(doc: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier turn as it is stored inside the last."""
    return {name: value for name, value in doc.items() if name not in (*SHARED, "turns", "turn")}


def turn_of(doc: Mapping[str, Any], name: str) -> Any:
    """One turn of an item or record, or None if it has none of that name."""
    if doc.get("turn") == name:
        return doc
    if (own := doc.get("turns", {}).get(name)) is None:
        return None
    return {each: doc[each] for each in SHARED if each in doc} | own | {"turn": name}


def turns_of(doc: Mapping[str, Any]) -> list[Any]:
    """All the model's turns of an item or record, in their order."""
    return [*(turn_of(doc, name) for name in doc.get("turns", ())), doc]


def opening(doc: Mapping[str, Any]) -> str:
    """The prompt to which the model first replies, which is the same whatever the model."""
    return str((next(iter(doc["turns"].values())) if "turns" in doc else doc)["prompt"])


def as_output(turn: Mapping[str, Any], answer: str) -> str:
    """What stands for the output of a turn that has only an answer: a new word after a prefill."""
    return " " + answer if turn.get("prefill", "")[-1:].strip() else answer


def fill(text: str, said: Mapping[str, str]) -> str:
    """With these texts for its marks. What is put in stays as it is."""
    return UNSAID.sub(lambda found: said.get(found[0], found[0]), text)


def filled(doc: Mapping[str, Any], said: Mapping[str, str]) -> dict[str, Any]:
    """One turn of an item, with all its texts filled."""
    earlier = [each | {"content": fill(each["content"], said)} for each in doc.get("earlier", ())]
    texts = {name: fill(doc.get(name, ""), said) for name in ("prompt", "prefill")}
    return {**doc, **texts, "earlier": earlier}
