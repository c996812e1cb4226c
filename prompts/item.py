"""An item: one cell of a study, ready to be put to a model."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

Value = str | int | float | bool
Factors = dict[str, Value]
Kind = Literal["choice", "text", "pair"]


def spell(value: object) -> str:
    """A factor value as it is typed on a command line or saved in a CSV file."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def item_id(factors: Mapping[str, object]) -> str:
    """An id that depends on the factor values alone, whatever their order or type."""
    spelled = {name: spell(value) for name, value in factors.items()}
    return hashlib.sha256(orjson.dumps(spelled, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


@dataclass(slots=True)
class Item:
    id: str
    prompt: str
    options: list[str]
    gold: str | None
    factors: Factors
    kind: Kind = "choice"
    label: str | None = None
    """One line that stands for the item in lists."""
    system: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """What scoring a rewritten sentence needs: its `source`, `phrases` and words to `restore`."""

    def to_doc(self) -> dict[str, Any]:
        doc: dict[str, Any] = {
            "id": self.id,
            "prompt": self.prompt,
            "options": self.options,
            "gold": self.gold,
            "factors": self.factors,
        }
        if self.kind != "choice":
            doc["kind"] = self.kind
        if self.label:
            doc["label"] = self.label
        if self.system:
            doc["system"] = self.system
        if self.details:
            doc["details"] = self.details
        return doc

    @classmethod
    def from_doc(cls, doc: Mapping[str, Any]) -> "Item":
        return cls(
            doc["id"],
            doc["prompt"],
            doc["options"],
            doc["gold"],
            doc["factors"],
            doc.get("kind", "choice"),
            doc.get("label"),
            doc.get("system"),
            doc.get("details", {}),
        )
