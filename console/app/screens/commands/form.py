"""A form for any command, made from its parser, which opens with the values last used."""

from argparse import SUPPRESS, Action, _AppendAction
from os.path import expanduser

from probedeck.console.app.screens.commands.line import remember_and_call, split, values_for
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.widgets.dialogs import Field, Form
from probedeck.console.cli import parser_for
from probedeck.errors import InputError, suggest
from probedeck.store.recent import recall, retain
from probedeck.store.store import Store

_THE_CONSOLES_OWN = ("help", "store", "json", "detach", "yes")


def _label(action: Action) -> str:
    return action.option_strings[0].lstrip("-") if action.option_strings else action.dest


def _choices(action: Action) -> list[str]:
    return ["yes", "no"] if action.nargs == 0 else list(map(str, action.choices or ()))


def _field(store: Store, action: Action, value: str) -> Field:
    choices = _choices(action)

    def complete(before: str) -> list[str]:
        if choices or not before or action.type in (int, float):
            return [
                each for each in choices if before and each.startswith(before) and each != before
            ]
        found = [each.rstrip() for each in values_for(store, action.dest, before)]
        return [] if found == [before] else found

    hints = ["required" if action.required else "", action.help, " | ".join(choices)]
    return Field(value, " · ".join(filter(None, hints)) or str(action.metavar or ""), complete)


def _words(action: Action, text: str) -> list[str]:
    """What the command line would be given for this field."""
    label, choices = _label(action), _choices(action)
    if not text:
        if action.required:
            raise InputError(f"Fill in {label}.")
        return []
    several = isinstance(action, _AppendAction) or action.nargs in ("+", "*")
    values = split(text) if several else [expanduser(text)]
    for value in values:
        try:
            typed = action.type(value) if callable(action.type) else value
        except ValueError:
            raise InputError(f"{label} must be a number, not {value!r}.") from None
        if choices and str(typed) not in choices:
            raise InputError(f"Unknown {label} {value!r}. {suggest(value, choices)}")
    if action.nargs == 0:
        return [action.option_strings[0]] if text == "yes" else []
    return [f"{action.option_strings[0]}={v}" if action.option_strings else v for v in values]


@flow
async def open_form(app: Shell, command: str, first_time: dict[str, str]) -> None:
    parser, store = parser_for(command)[0], app.session.store
    actions = [a for a in parser._actions if a.dest not in _THE_CONSOLES_OWN and a.help != SUPPRESS]
    actions.sort(key=lambda action: not action.required)
    last = recall(f"{command}-form") or first_time

    def read(typed: dict[str, str]) -> list[str]:
        retain(f"{command}-form", dict(typed))
        return [command, *(w for a in actions for w in _words(a, typed[_label(a)].strip()))]

    fields = {_label(a): _field(store, a, str(last.get(_label(a), ""))) for a in actions}
    title = f"{command}: {(parser.description or '').partition('.')[0]}"
    remember_and_call(app, await app.ask(Form(title, fields, read)))
