"""Messages as the console has them: a row and its key for each flag, or else a `:` command."""

from collections.abc import Collection
from functools import cache

from textual._context import active_app

from probedeck.console.app.keys import Key
from probedeck.console.cli.commands import GROUP_OF, parser_for
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.wording import reword

_SETTINGS = {"--sample", *(each.flag for each in Settings.declared().values())}
_PICKED = {"model": Key.MODEL, "device": Key.DEVICE, "template": Key.TEMPLATE, "by": Key.GROUP}
_PICKED |= {"measure": Key.MEASURE, "where": Key.LEVELS}
_ANALYSES = ("on", "contrast", "cluster", "over", "with")
_FORMS = {"import": Key.IMPORT, "finetune": Key.FINETUNE}
EVENED = "drop items until each right answer is equally common"


@cache
def _commands() -> dict[str, list[str]]:
    """By flag, those that take it, the most usual first."""
    found: dict[str, list[str]] = {}
    for command in dict.fromkeys(("run", *_FORMS, "report", "table", "figure", *GROUP_OF)):
        for flag in parser_for(command)[0]._option_string_actions:
            found.setdefault(flag, []).append(command)
    return found


def _row(name: str, value: str, is_training: bool) -> tuple[str, Key | None]:
    """What sets this flag: its label, and the key that leads there."""
    takers = _commands()[f"--{name}"]
    if is_training and "finetune" in takers and name not in ("by", "where"):
        return name, Key.FINETUNE
    if key := Key.SEARCH if name == "where" and value[:1] == "'" else _PICKED.get(name):
        return key.label, key
    if name == "balance":
        return EVENED, Key.LEVELS
    if f"--{name}" in _SETTINGS:
        return name, Key.SETTINGS
    return name, Key.ANALYSE if name in _ANALYSES else _FORMS.get(takers[0])


def in_console(text: str, rows: Collection[str] = ()) -> str:
    """`rows` are the labels of the form that shows it, which need no key."""
    screens = app.screen_stack if (app := active_app.get(None)) else []
    bound = {getattr(each, "id", None) for screen in screens[-1:] for each in screen.BINDINGS}
    is_training, told = Key.FINISH.name in bound, set[Key]()

    def press(key: Key) -> str:
        is_here = len(screens) == 1 or (key is Key.SETTINGS and key.name in bound)
        is_here = is_here and not is_training
        said = "" if key in told else f" (key {key}{'' if is_here else ' on the main screen'})"
        told.add(key)
        return said

    def flag(name: str, value: str) -> str:
        shown = value and f": {value.strip(chr(39))}"
        if f"{name} {value}" in rows:
            return f"“{name} {value}”"
        if label := next((each for each in (name, f"{name}s", f"pair {name}") if each in rows), ""):
            return f"“{label}{shown}”"
        if name == "help" or f"--{name}" not in _commands():
            return ""
        typed = f"--{name} {value}".strip()
        if name == "store":
            return f"{typed} (when you start probedeck)"
        label, key = _row(name, value, is_training)
        return (
            f"“{label}{shown}”{press(key)}" if key else f"`:{_commands()[f'--{name}'][0]} {typed}`"
        )

    def command(line: str) -> str:
        key = (_FORMS | {"runs": Key.HISTORY, "review": Key.REVIEW}).get(line)
        return f"“{key.label}”{press(key)}" if key else f"`:{line}`"

    return reword(text, flag, command)
