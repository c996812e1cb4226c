"""Printing results and messages."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from rich.console import Console, RenderableType

from probedeck.console.text import draw_table, visible
from probedeck.engine.analysis.presenting import presented
from probedeck.engine.analysis.render.style import Style
from probedeck.engine.analysis.render.table import Table, save_table
from probedeck.errors import InputError
from probedeck.saving import saving
from probedeck.store.run import RunFolder


@dataclass
class Listener:
    """Takes a command's results as values, and its questions, when the console calls it."""

    agrees: Callable[[str], bool]
    tables: list[Table] = field(default_factory=list)
    runs: list[RunFolder] = field(default_factory=list)


LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)


def say(message: str) -> None:
    print(visible(message), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    # Escaped to ASCII, so that no text can steer a terminal or upset its encoding.
    print(json.dumps(value))


def draw(renderable: RenderableType, aside: bool = False) -> None:
    console = Console(stderr=aside, markup=False, highlight=False, emoji=False)
    if console.is_terminal:
        console.print(renderable)
        return
    console.width = 400  # A log or a pipe should get whole rows, but no padding to the longest.
    with console.capture() as drawn:
        console.print(renderable)
    lines = [line.rstrip(" ") for line in drawn.get().split("\n")]
    for above, line in pairwise(["", *lines[:-1]]):
        console.out(line[: max(80, len(above))] if set(line) == {"─"} else line)


def show(arguments: Namespace, value: object, text: str) -> None:
    if _is_standard_output(getattr(arguments, "output", None)):
        say(text)  # It would spoil the file.
    elif arguments.json:
        print_json(value)
    else:
        print(visible(text))


def style_of(arguments: Namespace) -> Style:
    """One for a command, so that it knows which names the figure has used."""
    given: dict[str, Any] = {
        each.name: getattr(arguments, each.name, None) for each in fields(Style)
    }
    given["rename"] = dict(arguments.rename)
    return cast(Style, vars(arguments).setdefault("style", Style(**given)))


def show_table(arguments: Namespace, table: Table, is_wide: bool = False) -> None:
    """Commands with the options of `add_table` can also restyle it and save it."""
    form, path, rows = getattr(arguments, "format", None), None, table.rows
    if hasattr(arguments, "rename"):
        table, path = presented(table, style_of(arguments), is_wide), arguments.output
        if getattr(arguments, "layout", None) == "wide":
            table.long = None  # Even for CSV.
    if path:
        save_table(table, path, form)
        say(f"Wrote {path}.")
    if arguments.json:
        print_json(rows)
        for note in (table.long or table).notes:
            say(note)
    elif form and not path:
        write([table.render(form)], None)
    elif listener := LISTENER.get():
        listener.tables.append(table)
    elif not _is_standard_output(path):
        draw(draw_table(table))


def write(chunks: Iterable[str], path: Path | None) -> None:
    if path is None or str(path) == "-" or _is_standard_output(path):
        for chunk in chunks:
            sys.stdout.buffer.write((visible(chunk) if sys.stdout.isatty() else chunk).encode())
        return
    with saving(path) as file:
        file.writelines(map(str.encode, chunks))


def _is_standard_output(path: Path | None) -> bool:
    with suppress(OSError):
        return path is not None and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False


def confirm(question: str, already: bool) -> None:
    if already:
        return
    if listener := LISTENER.get():
        if not listener.agrees(question):
            raise InputError("Nothing was done.")
        return
    if not sys.stdin.isatty():
        raise InputError(f"{question} There is no terminal to ask at, so add --yes to agree.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Nothing was done.")
