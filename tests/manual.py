"""The manual's pages as scripts. Each runs from top to bottom in a folder that has `examples/`.

A `console` block holds commands and their outputs, in which a line `…` stands for any lines. A
block with a title is a file to write, or if that is in `examples/`, an excerpt of it. A block
under a comment `<!-- needs … -->` cannot be run here."""

import os
import re
import shlex
import shutil
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from driving import console
from forked import ForkedCli
from loopback import Server
from probedeck.console.cli.commands import GROUP_OF
from support import ROOT, command_line
from terminal import Terminal

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(
    r"(?P<needs><!-- needs [^\n]*\n+)?^(?P<indent> *)```(?P<kind>\w*)"
    r'(?: title="(?P<title>[^"]+)")?\n(?P<text>.*?)^(?P=indent)```',
    re.S | re.M,
)
_COMMAND = re.compile(r"^ *\$ (?P<typed>(?:.*\\\n)*.*)\n(?P<shown>(?:(?! *\$ ).*\n)*)", re.M)
_VARYING = re.compile(r"\b(?=\d*[a-f])[0-9a-f]{8}\b|\b\d{8}\b|\d{4}-\d\d-\d\d \d\d:\d\d")
"""Runs' ids and dates."""


@dataclass
class Block:
    kind: str
    title: str | None
    text: str
    indent: str
    start: int
    can_run: bool

    def commands(self):
        for found in _COMMAND.finditer(self.text if self.kind == "console" else ""):
            program, *words = shlex.split(found["typed"].replace("\\\n", " "), comments=True)
            assert program == "probedeck", found["typed"]
            shown = [
                line.removeprefix(self.indent) for line in found["shown"].rstrip().splitlines()
            ]
            start = self.start + found.start("shown")
            end = start + len(found["shown"].rstrip()) + bool(shown)
            yield Command(words, shown, slice(start, end), self.indent)

    @property
    def content(self):
        return re.sub(f"^{self.indent}", "", self.text, flags=re.M)


@dataclass
class Command:
    words: list[str]
    shown: list[str]
    place: slice
    """Of the shown output, in the page's text."""
    indent: str

    @property
    def opens_console(self):
        return not self.words or self.words[0] not in (*GROUP_OF, "--help", "--version")

    def agrees_with(self, done):
        """The lines shown are its whole output, perhaps after some of its warnings."""
        lines = [_VARYING.sub("", line).rstrip() for line in self.shown]
        pattern = "".join("(?:.*\n)*" if x == "…" else re.escape(x) + "\n" for x in lines)
        said = [line for line in done.stderr.splitlines() if line in self.shown]
        printed = [_VARYING.sub("", line).rstrip() for line in [*said, *done.stdout.splitlines()]]
        return bool(re.fullmatch(pattern, "\n".join(printed).rstrip() + "\n"))


def blocks(page):
    return [
        Block(
            *found.group("kind", "title", "text", "indent"), found.start("text"), not found["needs"]
        )
        for found in _BLOCK.finditer(page.read_text())
    ]


class _AsTyped(ForkedCli):
    def arguments(self, words):
        return list(words)


def play(page, folder):
    """Run a page, and give each command with what it printed."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    names = {}
    with (
        chdir(folder),
        _only_loopback() as url,
        command_line(folder / ".probedeck", _AsTyped) as cli,
    ):
        for block in (block for block in blocks(page) if block.can_run):
            if block.title and not block.title.startswith("examples/"):
                Path(block.title).parent.mkdir(parents=True, exist_ok=True)
                Path(block.title).write_text(block.content)
            elif block.kind == "python" and page.name != "architecture.md":
                exec(_redirected(block.content, url), names)
            for command in block.commands():
                words = [_redirected(word, url) for word in command.words]
                if command.opens_console:
                    with Terminal(*words) as terminal:
                        terminal.sees("help")
                else:
                    yield command, cli(*words)


def _redirected(text, url):
    return re.sub(r"https?://[^\s\"']+", url, text)


@contextmanager
def _only_loopback():
    with Server() as server:
        names = ("OPENAI_BASE_URL", "AI21_API_HOST")
        variables = dict.fromkeys(names, server.url) | {"OPENAI_API_KEY": "k", "AI21_API_KEY": "k"}
        try:
            with mock.patch.dict(os.environ, variables):
                yield server.url
        finally:
            server.shutdown()


async def follow_tutorial(folder, size=(80, 24)):
    """Press the tutorial's keys. Gives a picture of the second try, and all that was on screen."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    seen = []
    with chdir(folder), command_line(folder / ".probedeck"):
        async with console(None, "examples/stories.csv", "google/flan-t5-small", size) as user:

            async def step(*keys, sees):
                await user.does(*keys, sees=sees)
                seen.append(user.screen())

            await step(sees="One item is")
            await step("w", "enter", sees="ctrl+t")
            await step("ctrl+t", sees="v1:")
            await user.does("up", "end")
            await user.types(" Think about what they saw.")
            await step("ctrl+t", sees="v1 → v2")
            picture = user.app.export_screenshot(title="probedeck", simplify=True)
            await step("escape", "r", sees="done")
            await step("a", sees="by")
            await step("enter", sees="all")
    return picture, "\n".join(seen)
