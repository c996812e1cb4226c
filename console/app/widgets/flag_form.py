"""A form made from a parser's flags. It gives the words that a command line would have."""

import re
import shlex
from argparse import Action, _AppendAction
from collections.abc import Callable, Iterable, Mapping, Sequence
from os.path import expanduser
from typing import TypeVar

from probedeck.console.app.widgets.choice import Choice, Offer
from probedeck.console.app.widgets.dialogs import Field, Form
from probedeck.engine.analysis.search import split_query
from probedeck.errors import InputError

T = TypeVar("T")


def split(text: str) -> list[str]:
    try:
        return [expanduser(word) for word in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"{error}. Close it.") from None


def _filters(text: str) -> list[str]:
    """As in a search, so that a formula needs no quotes."""
    where, formula = split_query(text)
    clauses = [f"{name}={levels}" for name, own in where.items() for levels in own]
    is_quoted = re.fullmatch(r"""'[^']*'|"[^"]*\"""", formula)
    return [*clauses, *filter(None, [formula[1:-1] if is_quoted else formula])]


def _probes(text: str) -> list[str]:
    """Each as it stands, with semicolons between them, unless they are in a shell's quotes."""
    if text[0] in "'\"":
        return split(text)
    return [expanduser(each.strip()) for each in text.split(";") if each.strip()]


def _words(label: str, action: Action, text: str) -> list[str]:
    if not text and action.required:
        raise InputError(f"Fill in {label}.")
    if not text or action.nargs == 0 or " " in label:
        return [action.option_strings[0], *label.split()[1:]] if text == "yes" else []
    several = isinstance(action, _AppendAction) or action.nargs in ("+", "*")
    own = {"where": _filters, "probe": _probes}.get(action.dest)
    values = own(text) if own else split(text) if several else [expanduser(text)]
    convert = action.type if callable(action.type) else str
    for value in values:
        try:
            convert(value)
        except ValueError:
            raise InputError(f"{label} must be a number, not {value!r}.") from None
    return [f"{action.option_strings[0]}={v}" if action.option_strings else v for v in values]


def flag_form(
    title: str,
    actions: Iterable[Action],
    values: Mapping[str, str],
    main: Callable[[Mapping[str, str]], Sequence[str]],
    read: Callable[[list[str]], T],
    offers: Mapping[str, Offer],
    complete: Callable[[str, str], list[str]] = lambda name, before: [],
) -> Form[T]:
    """Rows go by their flags' names. `offers` has the choices that no flag can know beforehand."""
    rows: dict[str, Action] = {}
    for action in actions:
        label = action.option_strings[0].lstrip("-") if action.option_strings else action.dest
        # A flag that takes some of several words has a row for each.
        words = str(action.metavar).split("|") if action.dest == "allow" else [""]
        rows |= {f"{label} {word}".strip(): action for word in words}

    def field(label: str, action: Action) -> Field | Choice:
        value, hint = values.get(label, ""), action.help or str(action.metavar or "")
        if action.nargs == 0 or " " in label:
            return Choice(value or "no", hint, lambda _: ("no", "yes"))
        if label in offers or action.choices:
            stated: Sequence[str] = ["", *map(str, action.choices or ())]
            return Choice(value, hint, offers.get(label, lambda _: stated))

        def ways(before: str) -> list[str]:
            found = (
                complete(action.dest, before) if before and action.type not in (int, float) else []
            )
            return [] if found == [before] else found

        return Field(value, f"required · {hint}" if action.required else hint, ways)

    def shown(typed: Mapping[str, str]) -> set[str]:
        return {*main(typed), *(label for label, text in typed.items() if text not in ("", "no"))}

    def words_of(typed: dict[str, str]) -> T:
        return read(
            [w for label, a in rows.items() for w in _words(label, a, typed[label].strip())]
        )

    places = {label: place for place, label in enumerate(main(values))}
    order = sorted(rows, key=lambda label: places.get(label, len(places)))
    return Form(title, {label: field(label, rows[label]) for label in order}, words_of, main=shown)
