"""The manual's two pages of reference, made from the declarations of the flags and the keys."""

import argparse
import textwrap

from probedeck.console.app.application import ProbedeckApp
from probedeck.console.app.screens.editor.screen import Editor
from probedeck.console.app.screens.history.screen import HistoryScreen
from probedeck.console.app.screens.main.screen import MainScreen
from probedeck.console.app.screens.playground import PlaygroundScreen
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.screens.review import Review
from probedeck.console.app.screens.study.screen import StudyScreen
from probedeck.console.app.screens.training.screen import Training
from probedeck.console.cli.commands import COMMANDS, common_parser, parser_for

GENERATED = "<!-- Written by `python scripts/manual.py reference`. -->"
COMMANDS_OPENING = """\
# Commands

This page lists every command and flag, as `probedeck COMMAND --help` does. With no command,
`probedeck [STUDY] [--model MODEL]` opens the [console](console.md). Every command takes
`--store DIR`, the folder that holds your runs, and [`--json`](scripting.md).
A flag is explained where it first appears."""
SHARED_OPENING = """\
## Flags that commands share

A command takes those that apply to it. A link to Settings also covers the three groups after it."""
KEYS_OPENING = """\
# Keys

A key means the same on every screen of the [console](console.md), and `?` lists those of the screen
that you are on. While you are typing, letters are text: press `esc` first."""
OF_MODELS = ("settings", "local models", "surprisal of passages", "API models")
"""These groups of flags follow each other, so one link serves a command that takes them all."""
SCREENS = {
    "Everywhere": ProbedeckApp,
    "The main screen": MainScreen,
    "The study screen": StudyScreen,
    "The editor": Editor,
    "The history": HistoryScreen,
    "One output": RecordScreen,
    "Review": Review,
    "A finetune": Training,
    "The playground": PlaygroundScreen,
}


def commands_page() -> str:
    common = {action.dest for action in common_parser("")._actions}
    shared: dict[str, dict[str, str]] = {}
    explained: set[str] = set()
    parts = [COMMANDS_OPENING]
    for heading, commands in COMMANDS.items():
        parts.append(f"## {heading.replace('_', ' ').capitalize()}")
        for command in commands:
            parser = parser_for(command)[0]
            positions, own, *titled = parser._action_groups
            flags = [action for action in own._group_actions if action.dest not in common]
            lines = {_line(action): action for action in flags}
            also = [f"`{lines[line].option_strings[0]}`" for line in lines if line in explained]
            titles = [str(group.title) for group in titled if group._group_actions]
            for group in titled:
                for action in group._group_actions:
                    known = shared.setdefault(str(group.title), {})
                    known.setdefault(action.option_strings[0], _line(action))
            if set(titles) >= set(OF_MODELS):
                titles = [title for title in titles if title not in OF_MODELS[1:]]
            also += [f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles]
            usage = " ".join([command, *map(_position, positions._group_actions)])
            also_takes = f"Also: {', '.join(dict.fromkeys(also))}." if also else ""
            parts.append(_wrapped(f"**`{usage}`** {parser.description} {also_takes}"))
            new = [*(_line(each) for each in positions._group_actions if not each.choices), *lines]
            parts.append("\n".join(line for line in new if line not in explained))
            explained.update(new)
    parts.append(SHARED_OPENING)
    for title, lines in shared.items():
        parts += [f"### {title[0].upper()}{title[1:]}", "\n".join(lines.values())]
    return _page(parts)


def _position(action: argparse.Action) -> str:
    name = (
        "|".join(action.choices) if action.choices else str(action.metavar or action.dest).upper()
    )
    return {"+": f"{name}…", "*": f"[{name}…]", "?": f"[{name}]"}.get(str(action.nargs), name)


def _line(action: argparse.Action) -> str:
    if not action.option_strings:
        return _wrapped(f"- `{_position(action)}`: {action.help}")
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    values = [] if action.nargs == 0 else value if isinstance(value, tuple) else [value]
    usage = " ".join(["/".join(action.option_strings), *values])
    return _wrapped(f"- `{usage}`: {str(action.help).replace('%%', '%')}")


def keys_page() -> str:
    parts, explained = [KEYS_OPENING], set[str]()
    for title, screen in SCREENS.items():
        firsts = {binding.id: binding for binding in reversed(screen.BINDINGS)}
        bindings = [binding for binding in screen.BINDINGS if firsts[binding.id] is binding]
        new = [binding for binding in bindings if binding.id not in explained]
        lines = [f"- `{each.key_display}` {each.tooltip or each.description}" for each in new]
        known = [f"`{b.key_display}` {b.description}" for b in bindings if b not in new]
        parts += [f"## {title}", "\n".join(map(_wrapped, lines))]
        parts.append(_wrapped(f"Also: {', '.join(known)}.") if known else "")
        explained.update(binding.id for binding in bindings)
    return _page(parts)


def _wrapped(text: str) -> str:
    indent = "  " if text.startswith("- ") else ""
    words = " ".join(text.split())
    return textwrap.fill(words, 100, subsequent_indent=indent, break_on_hyphens=False)


def _page(parts: list[str]) -> str:
    return "\n\n".join(filter(None, [*parts, GENERATED])) + "\n"


PAGES = {"commands.md": commands_page, "keys.md": keys_page}
