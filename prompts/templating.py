"""Sandboxed Jinja, in which a name that is not defined is an error."""

import traceback
from collections.abc import Callable, Collection, Mapping, Sized
from math import prod
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from probedeck.errors import InputError, suggest

Blame = Callable[[str, int], InputError]
"""Makes the error for a problem on a line of the template."""

LONGEST_OUTPUT = 1_000_000
_TOO_LONG = f"its text exceeds the limit of {LONGEST_OUTPUT:,} characters"


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """A slip such as `"a" * 10**10` would fill the memory before anything could check it."""
        sizes = [len(side) if isinstance(side, Sized) else side for side in (left, right)]
        if operator == "**" and abs(right) > 64:
            raise OverflowError("a power exceeds the limit of 64")
        if (isinstance(left, Sized) or isinstance(right, Sized)) and prod(sizes) > LONGEST_OUTPUT:
            raise OverflowError(_TOO_LONG)
        return super().call_binop(context, operator, left, right)


def _no_methods(value: Any) -> Any:
    """`level.title` on a level without that field finds str.title, which must not be printed."""
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise LookupError(
            f"there is no field {getattr(value, '__name__', '')!r}; call a method with ()"
        )
    return value


_ENVIRONMENT = _Sandbox(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=_no_methods
)
# The same item must always give the same prompt.
del _ENVIRONMENT.filters["random"], _ENVIRONMENT.globals["lipsum"]


class Template:
    def __init__(self, text: str, known: Collection[str], blame: Blame) -> None:
        self.text = text
        self.blame = blame
        try:
            tree = _ENVIRONMENT.parse(text)
            self.names = sorted(meta.find_undeclared_variables(tree))
            self._compiled = _ENVIRONMENT.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise blame(
                f"{str(error.message).rstrip('.')}. For literal braces, write "
                "{% raw %}…{% endraw %}.",
                error.lineno,
            ) from None
        except (RecursionError, SyntaxError):
            raise blame("the template is nested too deeply. Simplify it.", 1) from None
        for node in tree.find_all(jinja2.nodes.Name):
            if node.name in self.names and node.name not in known:
                raise blame(f"unknown name {node.name!r}. {suggest(node.name, known)}", node.lineno)
        self._rendered: dict[tuple[Any, ...], str] = {}

    def render(self, context: Mapping[str, Any]) -> str:
        # In a factorial design, most templates see the same few values again and again.
        key = tuple([getattr(value := context[name], "identity", value) for name in self.names])
        try:
            text = self._rendered.get(key)
        except TypeError:  # A list from a data file cannot be a key.
            return self._render(context)
        if text is None:
            text = self._rendered[key] = self._render(context)
        return text

    def _render(self, context: Mapping[str, Any]) -> str:
        try:
            parts, length = [], 0
            for part in self._compiled.generate({name: context[name] for name in self.names}):
                parts.append(part)
                if (length := length + len(part)) > LONGEST_OUTPUT:
                    raise OverflowError(_TOO_LONG)
            return "".join(parts)
        except Exception as error:  # A template is a small program, and can fail in any way.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            raise self.blame(
                f"the template fails: {str(error).rstrip('.')}.", (lines and lines[-1]) or 1
            ) from None
