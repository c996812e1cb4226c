"""A message is written once, in the command line's words, and reworded where it is shown.

It names a flag as in "Use --mode score.", and a command in backticks after "probedeck". Whatever
stands in quotes, in other backticks or on an indented line is someone else's text, and stays."""

import re
from collections.abc import Callable

from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings

DECLARED = {
    each.flag[2:]: each
    for each in (*Recipe.declared().values(), *Settings.declared().values())
    if each.flag
}
"""By their flags, without the dashes."""
_WORDS = {name: each.choices for name, each in DECLARED.items()}
_WORDS |= {"device": ("cpu", "mps", "ray"), "reasoning-effort": ("low",), "on": ("id",)}
_WORDS |= {"kind": ("number", "text"), "gold-as": ("text",)}
"""After a flag, these are its value. Any other plain word goes on with the sentence."""
_PIECES = re.compile(
    r"""
    `probedeck\ (?P<command>[^`\n]+)`
    | `[^`\n]*` | “[^”]*”? | «[^»]*»? | \n\ .*
    | (?<!\w)(?P<quote>['"])(?:\\.|(?!(?P=quote)).)*(?P=quote)?
    | (?<![^\s(])--(?P<flag>[a-z][a-z-]*)
      (?:\ (?P<value>'[^']*' | [a-z]+ | [A-Z]+ | \d\w* | \w\S*?(?:\d|[=:,]\S+?)))?
      (?=[.,;:)]*(?:\s|$))
    """,
    re.VERBOSE,
)


def reword(text: str, flag: Callable[[str, str], str], command: Callable[[str], str]) -> str:
    """`flag` gets a flag's name and its value, if any. `command` gets what follows "probedeck".
    Where either returns nothing, the words stay."""

    def piece(found: re.Match[str]) -> str:
        if not (name := found["flag"]):
            return (found["command"] and command(found["command"])) or found[0]
        value = found["value"] or ""
        if value.isalpha() and value.islower() and value not in _WORDS.get(name, ()):
            return f"{flag(name, '') or '--' + name} {value}"
        return flag(name, value) or found[0]

    return _PIECES.sub(piece, text)
