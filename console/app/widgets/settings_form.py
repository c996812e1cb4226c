"""The form of the settings that apply to a model."""

import shlex
from argparse import ArgumentParser
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from probedeck.console.app.widgets.dialogs import Form
from probedeck.console.app.widgets.flag_form import flag_form
from probedeck.console.cli.arguments import add_settings, given
from probedeck.engine.backends.api import providers
from probedeck.engine.core.declaration import Setting, spell_fields
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import check_mode
from probedeck.prompts.item import Item
from probedeck.prompts.study.sampling import check_sample

_SAMPLE = Setting(None, "this many items; default: all", name="sample", kind=int, flag="--sample")
_MAIN = ("sample", "mode", "max_new_tokens", "temperature", "scoring")
_MAIN_FOR = {True: ("chat", "dtype"), False: ("base_url", "budget")}
"""By whether the model is local."""


def options_form(
    settings: Settings,
    sample: int | None,
    without: Collection[str] = (),
    items: Callable[[], Sequence[Item]] = list,
) -> Form[tuple[Settings, int | None]]:
    rows = {
        each.name: each
        for each in (_SAMPLE, *settings.declared().values())
        # The device has a picker of its own.
        if each.flag and settings.suits(each) and each.name not in ("device", *without)
    }
    add_settings(parser := ArgumentParser(add_help=False), rows.values())
    values = {"mode": settings.mode, "sample": str(sample or "")}
    for each, value in settings.changed():
        text = shlex.join(spell_fields(value)) if each.kind is dict else str(value)
        values[str(each.flag)[2:]] = "yes" if each.kind is bool else text

    def main(typed: Mapping[str, str]) -> list[str]:
        mode = typed.get("mode", settings.mode)
        own = (rows[n] for n in (*_MAIN, *_MAIN_FOR[settings.provider == "local"]) if n in rows)
        return [str(each.flag)[2:] for each in own if each.fits_mode(mode)]

    def read(words: list[str]) -> tuple[Settings, int | None]:
        changed = given(parser.parse_args(words), rows.values())
        check_sample(size := changed.pop("sample", None))
        # The form offers the scoring rule only in score mode, whatever the turns' modes are.
        if changed.get("mode", settings.mode) != settings.mode and "scoring" not in changed:
            check_mode(changed["mode"], items())
        return replace(settings.without(lambda each: each.name in rows), **changed).checked(), size

    offers = {"mode": lambda _: providers.modes(settings)}
    return flag_form("Settings", parser._actions, values, main, read, offers)
