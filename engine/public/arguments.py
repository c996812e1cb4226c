"""Arguments as Python has them, turned into what the commands would make of their flags."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, get_args, get_origin

from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.spending import Estimate
from probedeck.engine.services.launch import Approve
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, parse_names, parse_where

FilePath = str | os.PathLike[str]
Names = str | Sequence[str]
"""A list, or one text with commas."""
Filter = Mapping[str, object] | str | None
"""Levels by column, or a formula."""
_DECLARED = Settings.declared().values()
_SETTINGS = {"model": str} | {e.name: Settings.__annotations__[e.name] for e in _DECLARED if e.flag}
_SWITCHES = [each.name for each in _DECLARED if "on" in each.choices]


def where_of(where: Filter) -> Where:
    if isinstance(where, str):
        return parse_where([where])
    return {
        name: list(map(spell, value if isinstance(value, list | tuple | set) else [value]))
        for name, value in (where or {}).items()
    }


def names_of(names: Names) -> list[str]:
    return parse_names(names) if isinstance(names, str) else list(names)


def settings_of(needs_scores: bool = False, /, **given: Any) -> Settings:
    return Settings.of(typed(_SETTINGS, given), needs_scores)


def typed(kinds: Mapping[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """From values as Python has them: NumPy's numbers, paths, and booleans for on and off."""
    for name, value in given.items():
        if name not in kinds:
            raise InputError(f"Unknown setting {name!r}. {suggest(name, kinds)}")
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = value.item() if getattr(value, "shape", None) == () else value
        if isinstance(value, bool) and name in _SWITCHES:
            value = "on" if value else "off"
        allowed = tuple(get_origin(kind) or kind for kind in get_args(kinds[name]) or [kinds[name]])
        whole = (int,) if float in allowed or bool in allowed else ()
        if not isinstance(value, allowed + whole):
            raise InputError(f"Give {name} as {allowed[0].__name__}, not {value!r}.")
        given[name] = value
    return given


def approver(yes: bool) -> Approve:
    def approve(costs: list[Estimate]) -> None:
        if not yes:
            raise InputError(f"{' '.join(map(str, costs))} Pass yes=True to agree.")

    return approve
