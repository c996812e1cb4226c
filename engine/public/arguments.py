"""Arguments as Python has them, turned into what the commands would make of their flags."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from probedeck.engine.analysis.render.style import Style
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.papers.finetunes import DATA_OPTIONS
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
TRAINING = {each.name: each.kind for each in _DECLARED if each.training}
FINETUNE_OPTIONS = DATA_OPTIONS | Recipe.__annotations__ | TRAINING
OPEN_ENDED = {"settings": _SETTINGS, "options": FINETUNE_OPTIONS, "style": Style.__annotations__}
"""What `**settings` and the like can hold."""
_WORDS: dict[Any, str] = {str: "text", int: "a whole number", float: "a number"}
_WORDS |= {bool: "True or False", os.PathLike: "a path", Mapping: "a dictionary"}
_WORDS |= {dict: "a dictionary", Sequence: "a list", list: "a list", tuple: "a pair"}
_REMEDIES = {
    "study": "A study is a TOML file, which new_study can write.",
    "data": "Data are read from files, so save a data frame with to_csv first.",
    "model": "For several models, use probedeck.experiment(study, models).",
    **dict.fromkeys(["prompt", "factors"], "It names columns of the data."),
}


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
        check_type(name, value, kinds[name])
        given[name] = value
    return given


def check_type(name: str, value: Any, kind: Any) -> None:
    kinds = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    if any(_fits(value, each) for each in kinds):
        return
    if get_origin(kinds[0]) is Literal:
        raise InputError(f"{name} cannot be {value!r}. {suggest(str(value), get_args(kinds[0]))}")
    bare = (get_origin(each) or each for each in kinds if each is not NoneType)
    wanted = " or ".join(_WORDS.get(each) or f"a {each.__name__}" for each in bare)
    shown = f"a {type(value).__name__}" if hasattr(value, "keys") else f"{value!r:.60}"
    raise InputError(f"Give {name} as {wanted}, not {shown}. {_REMEDIES.get(name, '')}".strip())


def _fits(value: Any, kind: Any) -> bool:
    """NumPy's numbers count as Python's, and any collection as a list."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in parts)
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if origin in (Sequence, tuple):
        is_table = isinstance(value, Mapping) or getattr(value, "ndim", 1) != 1
        if is_table or not isinstance(value, Iterable):
            return False
        return isinstance(value, Iterator) or all(_fits(each, parts[0]) for each in value)
    value = value.item() if getattr(value, "shape", None) == () else value
    wider = {int: Integral, bool: Integral, float: Real}
    return origin is Any or isinstance(value, wider.get(origin, origin))


def approver(yes: bool) -> Approve:
    def approve(costs: list[Estimate]) -> None:
        if not yes:
            raise InputError(f"{' '.join(map(str, costs))} Pass yes=True to agree.")

    return approve
