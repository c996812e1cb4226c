"""The form of a model's options, with a row for each setting that applies to the model."""

import shlex
from collections.abc import Collection
from typing import Any

from probedeck.console.app.widgets.dialogs import Field, Form
from probedeck.engine.backends.api import providers
from probedeck.engine.core.declaration import Setting, parse_fields, spell_fields
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_SAMPLE = Setting(None, "this many items; default: all", name="sample", kind=int, flag="--sample")


def _value(row: Setting, text: str) -> Any:
    if not text:
        return row.default
    if row.kind is bool:
        if text.lower() not in _TRUTH:
            raise InputError(f"{row.name} is true or false. {suggest(text, _TRUTH)}")
        return _TRUTH[text.lower()]
    try:
        return parse_fields(shlex.split(text)) if row.kind is dict else row.kind(text)
    except ValueError:
        wanted = "NAME=VALUE with its quotes closed" if row.kind is dict else "a number"
        raise InputError(f"{row.name} must be {wanted}, not {text!r}.") from None


def options_form(
    settings: Settings, sample: int | None, without: Collection[str] = ()
) -> Form[tuple[Settings, int | None]]:
    rows = [
        each
        for each in (_SAMPLE, *settings.declared().values())
        # The device has a picker of its own.
        if each.flag and settings.suits(each) and each.name not in ("device", *without)
    ]
    now: dict[str, Any] = vars(settings) | {"sample": sample}

    def read(typed: dict[str, str]) -> tuple[Settings, int | None]:
        values = now | {row.name: _value(row, typed[row.name].strip()) for row in rows}
        chosen = values.pop("sample")
        return Settings(**values).checked(), chosen

    def field(row: Setting) -> Field:
        value = now[row.name]
        choices = providers.modes(settings) if row.name == "mode" else row.choices
        hint = ["true | false"] if row.kind is bool else [" | ".join(choices), row.described]
        text = shlex.join(spell_fields(value)) if isinstance(value, dict) else spell(value)
        return Field(text, " · ".join(filter(None, hint)))

    return Form("Options (empty means the default)", {row.name: field(row) for row in rows}, read)
