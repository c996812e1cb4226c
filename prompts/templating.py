"""Sandboxed Jinja, in which a name that is not defined is an error."""

import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jinja2
from jinja2 import meta

from probedeck.errors import InputError, suggest
from probedeck.prompts.sandbox import Sandbox

Blame = Callable[[str, int], InputError]
"""Makes the error for a problem on a line of the template."""

_SANDBOX = Sandbox()


class Template:
    def __init__(self, text: str, known: Collection[str], blame: Blame) -> None:
        self.text = text
        self.blame = blame
        try:
            tree = _SANDBOX.parse(text)
            self.names = sorted(meta.find_undeclared_variables(tree))
            self._compiled = _SANDBOX.build(tree)
        except jinja2.TemplateSyntaxError as error:
            raise blame(
                f"{str(error.message).rstrip('.')}. For literal braces, write "
                "{% raw %}…{% endraw %}.",
                error.lineno,
            ) from None
        except (RecursionError, SyntaxError, MemoryError, ValueError):
            raise blame(
                "the template is nested too deeply, or holds a huge number. Simplify it.", 1
            ) from None
        for node in tree.find_all(jinja2.nodes.Name):
            if node.name in self.names and node.name not in known:
                raise blame(f"unknown name {node.name!r}. {suggest(node.name, known)}", node.lineno)
        self._rendered: dict[tuple[Any, ...], str] = {}
        self._room_to_remember = 10_000_000

    def render(self, context: Mapping[str, Any]) -> str:
        # In a factorial design, most templates see the same few values again and again.
        key = tuple([getattr(value := context[name], "identity", value) for name in self.names])
        try:
            text = self._rendered.get(key)
        except TypeError:  # A list from a data file cannot be a key.
            return self._render(context)
        if text is None:
            text = self._render(context)
            if self._room_to_remember > 0:
                self._room_to_remember -= len(text) + 100
                self._rendered[key] = text
        return text

    def _render(self, context: Mapping[str, Any]) -> str:
        try:
            return _SANDBOX.run(self._compiled, {name: context[name] for name in self.names})
        except Exception as error:  # A template is a small program, and can fail in any way.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            raise self.blame(
                f"the template fails: {str(error).rstrip('.')}.", (lines and lines[-1]) or 1
            ) from None
