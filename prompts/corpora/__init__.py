"""The published corpora that built-in studies take their items from."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from probedeck.prompts.corpora import control
from probedeck.prompts.tables.reading import Table

_MISTAKES = {"phrases": "constituency.mistakes"}
"""By the detail that marks a corpus's items: its module of `KINDS`, `kinds` and `figures`."""


def own_mistakes(item: Mapping[str, Any]) -> ModuleType | None:
    """The error analysis of the corpus that this item comes from, if it has one."""
    marks = _MISTAKES.keys() & item.get("details", {}).keys()
    return import_module(f"{__name__}.{_MISTAKES[marks.pop()]}") if marks else None


def translate_outputs(table: Table) -> None:
    """If these are the outputs that a study's authors published, give them import's columns."""
    if control.is_published(table):
        control.translate(table)
