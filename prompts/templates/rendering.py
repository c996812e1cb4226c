"""Sandboxed Jinja, in which a name that is not defined is an error."""

import re
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import meta, nodes

from probedeck.errors import InputError, suggest
from probedeck.prompts.continuations import SLOT
from probedeck.prompts.conversation import PRINTED
from probedeck.prompts.templates.sandbox import Sandbox
from probedeck.prompts.values.cells import PLACE
from probedeck.prompts.values.headings import stored_heading, written_name

Blame = Callable[[str, int], InputError]
"""Makes the error for a problem on a line of the template."""

_SANDBOX = Sandbox()


def _bare_names(test: nodes.Node) -> Iterator[str]:
    if isinstance(test, nodes.Name):
        yield test.name
    elif isinstance(test, nodes.Not | nodes.And | nodes.Or):
        for operand in test.iter_child_nodes():
            yield from _bare_names(operand)


def _printed_turns(tree: nodes.Node) -> Iterator[nodes.Node]:
    """Each `x` of a plain `{{ x.output }}`, except in blocks whose text can still be changed."""
    for node in tree.iter_child_nodes():
        if isinstance(node, nodes.Output | nodes.If | nodes.For):
            yield from _printed_turns(node)
        elif isinstance(tree, nodes.Output) and isinstance(node, nodes.Getattr):
            yield from [node.node] if node.attr in PRINTED else []


def _offered(known: Collection[str]) -> list[str]:
    names = [name for name in known if name.isidentifier()]
    return [written_name(name, names) for name in names]


def _as_heading(text: str, line: int, known: Collection[str], having: str = "") -> str | None:
    """What to say if a tag on that line names a column as its file does, with spaces or dashes."""
    tags = " | ".join(re.findall(r"\{[{%].*?[}%]\}", "".join(text.split("\n")[line - 1 : line])))
    for name in sorted((n for n in _offered(known) if "_" in n.strip("_")), key=len, reverse=True):
        words = r"[ .()+&-]+".join(map(re.escape, name.strip("_").split("_")))
        if (found := re.search(rf"\b{words}\b", tags, re.I)) and having in found[0]:
            return f"write the column {found[0]!r} as {name}, in lower case and with underscores."
    return None


class Template:
    def __init__(
        self, text: str, known: Collection[str], blame: Blame, turns: Collection[str] = ()
    ) -> None:
        """It can also print what the model says in these earlier `turns`."""
        self.text = text
        self.blame = blame
        try:
            tree = _SANDBOX.parse(text)
            names = meta.find_undeclared_variables(tree)
            self._compiled = _SANDBOX.build(tree)
        except jinja2.TemplateSyntaxError as error:
            braces = "For literal braces, write {% raw %}…{% endraw %}."
            problem = f"{str(error.message).rstrip('.')}. {braces}"
            raise blame(_as_heading(text, error.lineno, known) or problem, error.lineno) from None
        except (RecursionError, SyntaxError, MemoryError, ValueError):
            raise blame(
                "the template is nested too deeply, or holds a huge number. Simplify it.", 1
            ) from None
        self.has_slot = "slot" in names and "slot" not in known  # A user's column comes first.
        plain = [name for name in (*known, *turns) if name.isidentifier()]
        names -= {"slot"} if self.has_slot else set()
        self._meant = {name: stored_heading(name, plain) for name in names}
        self.names = sorted({*self._meant.values()})
        printed = set(map(id, _printed_turns(tree)))
        for node in (node for node in tree.find_all(nodes.Name) if node.name in names):
            if (name := self._meant[node.name]) not in known and name not in turns:
                problem = f"unknown name {name!r}. {suggest(name, _offered([*known, *turns]))}"
                raise blame(_as_heading(text, node.lineno, known, name) or problem, node.lineno)
            if name in turns and id(node) not in printed:
                spelled = " or ".join(f"{{{{ {name}.{part} }}}}" for part in PRINTED)
                problem = "turns are written before the model runs, so nothing can test or change"
                raise blame(f"{problem} its reply. Print it as it is, with {spelled}.", node.lineno)
        tests = [node.test for node in tree.find_all(nodes.If)]
        tests += [node.test for node in tree.find_all(nodes.CondExpr)]
        tested = Counter(name for test in tests for name in _bare_names(test))
        uses = Counter(node.name for node in tree.find_all(nodes.Name))
        self.only_tested = {*self.names} - {self._meant[n] for n in names if tested[n] < uses[n]}
        """The names of which the template asks nothing but their truth."""
        self._rendered: dict[tuple[Any, ...], str] = {}
        self._room_to_remember = 10_000_000

    def render(self, context: Mapping[str, Any]) -> str:
        # In a factorial design, most templates see the same few values again and again.
        values = [context[name] for name in self.names]
        key = tuple(
            [v if type(v) is str else getattr(v, "_identity", 0) or (repr(v),) for v in values]
        )
        if (text := self._rendered.get(key)) is None:
            text = self._render(context)
            if self._room_to_remember > 0:
                self._room_to_remember -= (
                    len(text) + 100 + sum(len(k) for k in key if type(k) is str)
                )
                self._rendered[key] = text
        return text

    def _render(self, context: Mapping[str, Any]) -> str:
        try:
            return _SANDBOX.run(
                self._compiled, {"slot": SLOT} | {n: context[own] for n, own in self._meant.items()}
            )
        except Exception as error:  # A template is a small program, and can fail in any way.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            shown = "in a demonstration or " if {"demonstrations", "shown"} & {*self.names} else ""
            row = f", {shown}on the row at {context[PLACE]}" if PLACE in context else ""
            problem = f"the template fails: {str(error).rstrip('.')}{row}."
            hints = getattr(error, "__notes__", ())
            raise self.blame(" ".join([problem, *hints]), (lines and lines[-1]) or 1) from None
