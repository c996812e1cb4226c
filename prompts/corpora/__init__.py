"""The published corpora that built-in studies take their items from."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from probedeck.prompts.corpora.constituency import mistakes


def own_mistakes(item: Mapping[str, Any]) -> ModuleType | None:
    """The error analysis of the corpus that this item comes from, if it has one."""
    return mistakes if "phrases" in item.get("details", {}) else None
