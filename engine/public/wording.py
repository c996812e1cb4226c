"""Messages as Python has them: an argument for each flag, and a function for each command."""

import inspect
import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast, get_type_hints

from probedeck.engine.core.wording import DECLARED, reword
from probedeck.engine.papers.finetunes import DATA_OPTIONS
from probedeck.engine.public.arguments import OPEN_ENDED, check_type
from probedeck.errors import REWORD, InputError, ProbedeckError, suggest

T = TypeVar("T", bound=Callable[..., Any])
_RENAMED = {"with": "other", "import": "import_file", "new": "new_study", "export": "frame"}
_OWNERS = {"": "probedeck", "Run": "run", "Experiment": "probedeck.Experiment(RUNS)"}
_NOT_HERE = ("days", "errors", "exercise", "share")
_CALLS: dict[str, Callable[..., Any]] = {}
_IS_SWITCH = {name: kind is bool for name, kind in DATA_OPTIONS.items()}
"""Of every argument that is no declared setting."""


def public(own: T) -> T:
    """For a function or a class of the API. Its arguments are then checked, and its errors and
    warnings are in Python's words."""
    if isinstance(own, type):
        for name, method in inspect.getmembers(own, inspect.isfunction):
            if not name.startswith("_") or name == "__init__":
                setattr(own, name, public(method))
        return cast(T, own)
    _CALLS.setdefault(own.__name__, own)
    for name, parameter in inspect.signature(own).parameters.items():
        _IS_SWITCH.setdefault(name, parameter.default is False)

    @wraps(own)
    def call(*arguments: Any, **options: Any) -> Any:
        is_outermost, before = REWORD.get() is str, REWORD.set(in_python)
        try:
            _check(own, arguments, options)
            return own(*arguments, **options)
        except ProbedeckError as error:
            error.args = (in_python(str(error)),) if is_outermost else error.args
            raise
        finally:
            REWORD.reset(before)

    return cast(T, call)


@cache
def _declared(own: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    return inspect.signature(own), get_type_hints(own)


def _check(own: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    signature, kinds = _declared(own)
    known = [name for name in signature.parameters if name != "self"]
    for each in signature.parameters.values():
        known = [*known[:-1], *OPEN_ENDED[each.name]] if each.kind is each.VAR_KEYWORD else known
    for name in (name for name in options if name not in known):
        if own.__name__ == "run" and name in _declared(_CALLS["experiment"])[0].parameters:
            raise InputError(f"{name} is for an experiment. Give it to probedeck.experiment.")
        raise InputError(f"Unknown argument {name!r}. {suggest(name, dict.fromkeys(known))}")
    try:
        given = signature.bind(*arguments, **options).arguments
    except TypeError as error:
        raise InputError(f"{own.__qualname__.removesuffix('.__init__')}(): {error}.") from None
    for name, value in given.items():
        check_type(name, value, kinds.get(name, Any))
    for name, value in given.get("style", {}).items():
        check_type(name, value, OPEN_ENDED["style"][name] | None)


def in_python(text: str) -> str:
    return reword(text, _argument, _call)


def _argument(flag: str, value: str) -> str:
    name, declared = _RENAMED.get(flag, flag.replace("-", "_")), DECLARED.get(flag)
    if declared and declared.kind is bool:
        return f"{declared.name}={not declared.default}"
    if _IS_SWITCH.get(name):
        return f"{name}=True"
    if declared or name in _IS_SWITCH:
        name = declared.name if declared else name
        return f"{name}={_literal(value)}" if value else f"`{name}`"
    typed = f"--{flag} {value}".strip()
    return f"{typed} (on the command line)" if flag in _NOT_HERE else typed


def _literal(value: str) -> str:
    """A word in capitals stands for a value, as it does on the command line."""
    if re.fullmatch(r"'.*'|[A-Z]+|\d[\d.e]*", value):
        return value
    if "," in (levels := value.partition("=")[2] or value):
        levels = f"[{', '.join(map(_literal, levels.split(',')))}]"
    elif "=" in value:
        levels = _literal(levels)
    else:
        return repr(value)
    return f"{{{_literal(value.partition('=')[0])}: {levels}}}" if "=" in value else levels


def _call(line: str) -> str:
    head, *flags = line.split(" --")
    command, *given = head.split()
    own = _CALLS.get(_RENAMED.get(command, command))
    arguments = [_argument(*each.partition(" ")[::2]).replace("`", "") for each in flags]
    names = {each.partition("=")[0] for each in arguments}
    if not own or not names <= {*inspect.signature(own).parameters}:
        return f"`probedeck {line}` (on the command line)"
    owner = _OWNERS[own.__qualname__.rpartition(".")[0]]
    if owner == "run" and given and (run := given.pop(0)) != "RUN":
        owner = f"probedeck.open_run({run!r})"
    return f"`{owner}.{own.__name__}({', '.join([*map(_literal, given), *arguments])})`"
