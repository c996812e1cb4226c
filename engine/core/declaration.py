"""How a setting is declared, on its field. Its flag, its row in a form, its checks, and its place
in cache keys and signatures all follow from that."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Literal, Self, get_args, get_origin

from probedeck.errors import InputError, suggest


@dataclass(frozen=True)
class Setting:
    default: Any
    """Cache keys leave out what is at its default, so this can never change once released."""
    help: str
    takes: str | tuple[str, ...] = "N"
    """A word that stands for the value in --help, or else the choices."""
    bounds: Literal["above 0", "0 or more", None] = "above 0"
    """Of a number."""
    effect: Literal["response", "request", "decision", "work", "cost"] = "response"
    """What it changes. One that changes a `response` is in the cache key and the signature once it
    is set. So is one that makes up the `request`, but they name it themselves, set or not. A
    `decision` is made from stored responses. A run may go on with its `work` done another way."""
    backend: Literal["local", "served", None] = None
    """The only kind of model that it applies to."""
    lenient: bool = False
    """The other kind ignores it with a warning, and does not refuse it."""
    mode: Literal["generate", "score", "passages", None] = None
    """The only mode that it applies to. Passages are scored."""
    tied_to: Literal["model", "provider", None] = None
    """It is dropped when that changes."""
    training: bool = False
    """A finetune takes it too."""
    label: str | None = ""
    """In the signature. None where that has what the backend or the rules made of it instead."""
    always_signed: bool = False
    """A recipe's signature has it even at its default."""
    flag: str | None = ""
    """None if users cannot give it. This and the label are made from the name unless stated."""
    listed: bool = False
    """Its value is some of the choices, with commas between them."""
    name: str = ""
    kind: type = str

    @property
    def choices(self) -> tuple[str, ...]:
        return () if isinstance(self.takes, str) else self.takes

    @property
    def described(self) -> str:
        """The help, with the default unless it speaks of that itself."""
        is_added = self.default and self.kind is not bool and "default" not in self.help
        return f"{self.help}; default: {self.default}" if is_added else self.help

    def fits_mode(self, mode: str) -> bool:
        return self.mode is None or (self.mode == "generate") == (mode == "generate")

    def words(self, value: Any) -> list[str]:
        """Of a command line that gives this value."""
        if self.kind is bool:
            return [str(self.flag)]
        values = spell_fields(value) if self.kind is dict else [value]
        return [f"{self.flag}={each}" for each in values]

    def check(self, value: Any) -> None:
        if self.choices:
            for word in filter(None, map(str.strip, value.split(","))) if self.listed else [value]:
                if word not in self.choices:
                    hint = suggest(str(word), self.choices)
                    raise InputError(f"{self.flag} cannot be {word!r}. {hint}")
        elif self.kind in (int, float) and self.bounds:
            if not (0 < value < 2**31 if self.bounds == "above 0" else 0 <= value < 2**32):
                raise InputError(f"{self.flag} must be {self.bounds}, not {value}.")
        elif self.kind is dict and self.flag and not _is_json_object(value):
            raise InputError(f"{self.name} must map names to JSON values, not {value!r}.")


def setting(default: Any, help: str, takes: str | tuple[str, ...] = "N", **traits: Any) -> Any:
    """A field of a `Declared` class. `traits` are the other attributes of `Setting`."""
    return field(default=default, metadata={Setting: Setting(default, help, takes, **traits)})


@dataclass(frozen=True)
class Declared:
    """A dataclass whose fields are settings."""

    @classmethod
    @cache
    def declared(cls) -> dict[str, Setting]:
        found = {}
        for each in (each for each in fields(cls) if each.metadata):
            own, dashed = each.metadata[Setting], each.name.replace("_", "-")
            kind, *_ = get_args(each.type) or [each.type]  # The X of `X | None`.
            found[each.name] = replace(
                own,
                name=each.name,
                kind=get_origin(kind) or kind,
                flag=f"--{dashed}" if own.flag == "" else own.flag,
                label=dashed if own.label == "" else own.label,
            )
        return found

    def changed(self) -> list[tuple[Setting, Any]]:
        """The settings that are not at their defaults, with their values."""
        values = ((each, getattr(self, name)) for name, each in self.declared().items())
        return [(each, value) for each, value in values if value not in (each.default, {})]

    def without(self, is_dropped: Callable[[Setting], object]) -> Self:
        dropped = filter(is_dropped, self.declared().values())
        return replace(self, **{each.name: each.default for each in dropped})

    def identity(self) -> Self:
        """Without what leaves the responses, or the trained weights, as they are."""
        return self.without(lambda each: each.effect not in ("response", "request"))


def parse_fields(typed: Iterable[str]) -> dict[str, Any]:
    """From texts such as `top_k=20`. A value is read as JSON, or else as text."""
    parsed: dict[str, Any] = {}
    for text in typed:
        name, equals, value = map(str.strip, text.partition("="))
        if not equals or not name.isidentifier() or name in parsed:
            raise InputError(f"Write NAME=VALUE, once for each name, not {text!r}.")
        # As text, Python's False would be true in a template.
        parsed[name] = {"True": True, "False": False, "None": None}.get(value, value)
        with suppress(ValueError):
            parsed[name] = json.loads(value)
    return parsed


def spell_fields(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={json.dumps(value)}" for name, value in values.items()]


def _is_json_object(value: object) -> bool:
    with suppress(TypeError, ValueError):
        return isinstance(value, dict) and json.loads(json.dumps(value, allow_nan=False)) == value
    return False
