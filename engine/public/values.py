"""Arguments as Python has them, turned into what the commands would make of their flags."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, get_args, get_origin

from probedeck.engine.core.settings import CHOICES, Settings
from probedeck.engine.runs.spending import Estimate
from probedeck.engine.services.launch import Approve
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, parse_names
from probedeck.prompts.study.study import Study

StorePath = str | os.PathLike[str] | None
Filter = Mapping[str, object] | None


def where_of(where: Filter) -> Where:
    return {
        name: list(map(spell, value if isinstance(value, list | tuple | set) else [value]))
        for name, value in (where or {}).items()
    }


def names_of(names: str | Sequence[str]) -> list[str]:
    return parse_names(names) if isinstance(names, str) else list(names)


def settings_of(**given: Any) -> Settings:
    # A price comes from prices.toml alone.
    given = typed(
        {each.name: each.type for each in fields(Settings) if each.name != "price"}, given
    )
    return Settings(**{"mode": "score"} | given if given.get("scoring") else given)


def settings_for(study: Study, /, **given: Any) -> Settings:
    usual = {"mode": "score"} if study.needs_scores and not given.get("temperature") else {}
    return settings_of(**usual | given)


def typed(kinds: Mapping[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """From values as Python has them: NumPy's numbers, paths, and booleans for on and off."""
    for name, value in given.items():
        if name not in kinds:
            raise InputError(f"Unknown setting {name!r}. {suggest(name, kinds)}")
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = value.item() if getattr(value, "shape", None) == () else value
        if isinstance(value, bool) and "on" in CHOICES.get(name, ()):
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
