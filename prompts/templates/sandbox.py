"""Jinja's sandbox, which keeps a template from Python, with bounds on its time and memory."""

import re
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from contextvars import ContextVar
from functools import wraps
from types import GeneratorType
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from probedeck.errors import suggest
from probedeck.prompts.files.limits import LONGEST_OUTPUT, MOST_STEPS
from probedeck.prompts.values.as_typed import (
    Level,
    Typed,
    Unquoted,
    calculable,
    is_text,
    listed,
    meant,
)

_TOO_LONG = f"its text exceeds the limit of {LONGEST_OUTPUT:,} characters"
_MULTIPLIERS = {
    *("batch", "center", "expandtabs", "indent", "join", "ljust", "replace", "rjust", "slice"),
    *("to_bytes", "tojson", "translate", "urlize", "wordwrap", "zfill", "*"),
}
"""These can give as much as their subject times their argument."""
_FORMATTERS = {"format", "format_map", "%"}
_OF_NUMBERS = {"abs", "float", "int", "round"}
_OF_LISTS = {"count", "first", "join", "last", "length", "list", "map", "max", "min", "sort", "sum"}
_OF_MEANINGS = (
    "boolean",
    "divisibleby",
    "even",
    "false",
    "float",
    "integer",
    "number",
    "odd",
    "sameas",
    "true",
)
"""The filters, and the tests, that ask what a data file's cell means and not how it was typed."""
_LARGEST_FORESEEN = 100 * LONGEST_OUTPUT
"""Estimates run high, so anything that is safe to make is made and then measured."""
_HOLDERS = (list, tuple, set, range, dict, KeysView, ValuesView, ItemsView)
_steps: ContextVar[int] = ContextVar("steps", default=0)


def _spend(steps: int) -> None:
    _steps.set(spent := _steps.get() + steps)
    if spent > MOST_STEPS:
        raise OverflowError(f"it takes more than the limit of {MOST_STEPS:,} steps")


def _size(value: Any) -> int:
    """Roughly the length of its text, counted no further than the limit."""
    size, waiting = 0, [value]
    while waiting and size <= LONGEST_OUTPUT:
        each = waiting.pop()
        if isinstance(each, str | bytes):
            size += len(each)
        elif isinstance(each, int):
            size += each.bit_length() // 3
        elif isinstance(each, _HOLDERS):
            size += len(each)
            waiting += each.items() if isinstance(each, dict) else each
    return size


def _bounded(value: Any) -> Any:
    if (size := _size(value)) > LONGEST_OUTPUT:
        raise OverflowError(_TOO_LONG)
    _spend(1 + size // (100 if isinstance(value, str) else 10))
    return value


def _counted(values: Iterable[Any]) -> Iterator[Any]:
    for value in listed(values):
        _spend(1)
        yield value


def _foresee(name: str, subject: Any, arguments: list[Any]) -> None:
    """A slip such as `"a" * 10**10` would fill the memory before its result could be measured."""
    arguments = list(map(meant, arguments))
    if name in _FORMATTERS and isinstance(subject, str | bytes):
        # A width stands in the field, unless a star or inner braces take it from an argument.
        fields = re.findall(r"%(?:\([^()]*\))?[-+ #0-9.*]*|\{[^}]*", str(subject))
        text = " ".join(fields)
        text += str(arguments) if any("*" in each or "{" in each[1:] for each in fields) else ""
        widths = [int(digits[:12]) for digits in re.findall(r"[1-9]\d*", text)]
        largest = len(fields) * max([_size(arguments), *widths])
    elif name == "round":
        largest = max((abs(each) ** 3 for each in arguments if isinstance(each, int)), default=0)
    elif name in _MULTIPLIERS:
        sizes = [abs(each) if isinstance(each, int) else _size(each) for each in arguments]
        largest = max(1, _size(subject)) * max(sizes, default=1)
    else:
        return
    if largest > _LARGEST_FORESEEN:
        raise OverflowError(_TOO_LONG)


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def bounded(*arguments: Any, **options: Any) -> Any:
        subject, *rest = arguments[first:]
        if name in _OF_NUMBERS:  # `int(-1)` says what a word is to count as.
            subject = (
                meant(subject) if (rest or options) and is_text(subject) else calculable(subject)
            )
        subject = listed(subject) if name in _OF_LISTS else subject
        subject = _for_json(subject) if name == "tojson" else subject
        if isinstance(subject, Iterator) and name == "join":
            subject = _bounded(list(subject))
        _foresee(name, subject, [*rest, *options.values()])
        value = function(*arguments[:first], subject, *rest, **options)
        return map(_bounded, value) if isinstance(value, GeneratorType) else _bounded(value)

    return bounded


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _for_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    return value.meaning if isinstance(value, Unquoted) else value


def _of_meanings(test: Any) -> Callable[..., Any]:
    return lambda *values: test(*map(meant, values))


def _operands(operator: str, left: Any, right: Any) -> list[Any]:
    """A cell is a number in arithmetic, and text where it is joined to text or formatted."""
    if operator in ("+", "%") and (is_text(left) or is_text(right)):
        return [left, right]
    return [each if calculable(each) is each else each.number() for each in (left, right)]


def _key(holder: Any, key: Any) -> Any:
    """A cell looks things up by its spelling, or else by its meaning."""
    names = holder if isinstance(holder, dict) else vars(holder) if type(holder) is Level else ()
    return key.meaning if isinstance(key, Typed) and key not in names else key


class _QuietNamespace(Namespace):
    def __repr__(self) -> str:
        """Namespaces that hold each other could print without end."""
        return "<namespace>"


class _Undefined(jinja2.StrictUndefined):
    """The error for a field that a row lacks has a note with the likeliest that it has."""

    def __init__(self, hint: str | None = None, **about: Any) -> None:
        if not hint and isinstance(fields := about.get("obj"), dict):
            name = about["name"]

            def error(message: str) -> Exception:
                found = jinja2.UndefinedError(message)
                found.add_note(suggest(str(name), [n for n in fields if str(n).isidentifier()]))
                return found

            hint, about["exc"] = f"there is no field {name!r}", error
        super().__init__(hint, **about)


class _Metering(NodeTransformer):
    """Passes each loop's values, and each value that an expression builds, through a check."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **options: Any) -> nodes.Node:
        node = super().generic_visit(node, *arguments, **options)
        if isinstance(node, nodes.For):
            node.iter = _through("_counted", node.iter)
        if isinstance(node, nodes.Concat):
            node.nodes = [_through("_bounded", operand) for operand in node.nodes]
        built = isinstance(node, nodes.Concat | nodes.List | nodes.Dict | nodes.Tuple)
        sliced = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        if (built or sliced) and getattr(node, "ctx", "load") == "load":
            return _through("_bounded", node)
        return node


def _through(name: str, node: Any) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _printable(value: Any) -> Any:
    """`level.title` on a level without that field finds str.title, which must not be printed."""
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise LookupError(
            f"there is no field {getattr(value, '__name__', '')!r}; call a method with ()"
        )
    return value if isinstance(value, str) else _bounded(value)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "/", "//", "**", "%"})
    intercepted_unops = frozenset({"+", "-"})

    def __init__(self) -> None:
        super().__init__(
            undefined=_Undefined,
            keep_trailing_newline=True,
            finalize=_printable,
            optimized=False,
        )
        # The same item must always give the same prompt.
        del self.filters["random"], self.globals["lipsum"]
        self.globals["namespace"] = _QuietNamespace
        self.filters = {name: _bounded_filter(name, each) for name, each in self.filters.items()}
        self.filters |= {"_counted": _counted, "_bounded": _bounded}
        self.tests = self.tests | {name: _of_meanings(self.tests[name]) for name in _OF_MEANINGS}

    def build(self, tree: nodes.Template) -> jinja2.Template:
        _steps.set(0)
        return self.from_string(_Metering().visit(tree).set_environment(self))

    def run(self, template: jinja2.Template, context: dict[str, Any]) -> str:
        _steps.set(0)
        return self.concat(template.generate(context))

    @staticmethod
    def concat(parts: Iterable[str]) -> str:
        """Joins a template's output, and that of each macro and block in it."""
        kept, length = [], 0
        for part in parts:
            kept.append(part)
            if (length := length + len(part)) > LONGEST_OUTPUT:
                raise OverflowError(_TOO_LONG)
        return "".join(kept)

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        method = getattr(function, "__wrapped__", function)
        if isinstance(table := getattr(method, "__self__", None), dict) and arguments:
            arguments = (_key(table, arguments[0]), *arguments[1:])
        if hasattr(method, "__self__") and isinstance(method.__self__, str | bytes | int):
            if method.__name__ == "join":
                arguments = tuple(list(a) if isinstance(a, Iterator) else a for a in arguments)
            given = [value for name, value in options.items() if not name.startswith("_")]
            _foresee(method.__name__, method.__self__, [*arguments, *given])
        return _bounded(super().call(context, function, *arguments, **options))

    def getitem(self, obj: Any, argument: Any) -> Any:
        return super().getitem(listed(obj), _key(obj, argument))

    def call_unop(self, context: Any, operator: str, arg: Any) -> Any:
        return super().call_unop(context, operator, calculable(arg))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        left, right = _operands(operator, left, right)
        if operator == "**" and (abs(right) > 64 or _size(left) > 1000):
            raise OverflowError("a power exceeds the limit of 64")
        if isinstance(left, (str, bytes, *_HOLDERS)):
            _foresee(operator, left, [right])
        elif isinstance(right, (str, bytes, *_HOLDERS)):
            _foresee(operator, right, [left])
        return _bounded(super().call_binop(context, operator, left, right))
