"""The form of a model's options, made from the flags of `run`, so that it has them all."""

import json
import shlex
from argparse import Action, ArgumentParser
from collections.abc import Collection
from typing import Any

from probedeck.console.app.widgets.dialogs import Field, Form
from probedeck.console.cli import arguments
from probedeck.engine.backends.api import providers
from probedeck.engine.core.settings import Settings, parse_fields
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def _flags(settings: Settings) -> list[Action]:
    """Those that apply to this kind of model. The device has a picker of its own."""
    parser, local = ArgumentParser(add_help=False), ArgumentParser(add_help=False)
    parser.add_argument("--sample", type=int, help="this many items; default: all")
    parser.add_argument("--seed", type=int, help="for order and sampling")
    arguments.add_model_options(parser)
    arguments.add_hardware(local)
    arguments.add_local(local)
    (served,) = (group for group in parser._action_groups if group.title == "API models")
    foreign = served._group_actions if settings.provider == "local" else local._actions
    absent = {"yes", "device", *(action.dest for action in foreign)} - {"cache"}
    return [action for action in parser._actions if action.dest not in absent]


def _spelled(value: object) -> str:
    if isinstance(value, dict):
        return shlex.join(f"{name}={json.dumps(each)}" for name, each in value.items())
    return spell(value)


def _value(action: Action, text: str) -> Any:
    if action.nargs == 0:
        if text.lower() not in _TRUTH:
            raise InputError(f"{action.dest} is true or false. {suggest(text, _TRUTH)}")
        return _TRUTH[text.lower()]
    try:
        if action.metavar == "NAME=VALUE":
            return parse_fields(shlex.split(text))
        return action.type(text) if callable(action.type) else text
    except ValueError:
        wanted = "a number" if action.type else "NAME=VALUE with its quotes closed"
        raise InputError(f"{action.dest} must be {wanted}, not {text!r}.") from None


def options_form(
    settings: Settings, sample: int | None, without: Collection[str] = ()
) -> Form[tuple[Settings, int | None]]:
    flags = [action for action in _flags(settings) if action.dest not in without]
    now, usual = vars(settings) | {"sample": sample}, vars(Settings(settings.model))

    def read(typed: dict[str, str]) -> tuple[Settings, int | None]:
        values = now | {
            flag.dest: _value(flag, text) if text else usual.get(flag.dest)
            for flag in flags
            for text in [typed[flag.dest].strip()]
        }
        return Settings.from_doc(values).checked(), values["sample"]

    def field(flag: Action) -> Field:
        choices = providers.modes(settings) if flag.dest == "mode" else flag.choices or ()
        hint = [" | ".join(choices), flag.help] if flag.nargs != 0 else ["true | false"]
        return Field(_spelled(now[flag.dest]), " · ".join(filter(None, hint)))

    return Form("Options (empty means the default)", {f.dest: field(f) for f in flags}, read)
