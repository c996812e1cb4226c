"""Errors whose message is written for the user: the cause, then the remedy."""

import difflib
import warnings
from collections.abc import Callable, Iterable
from contextvars import ContextVar


class ProbedeckError(Exception):
    """A failure that is shown as one message, without a traceback."""

    exit_status = 1


class InputError(ProbedeckError):
    """A file, name or argument that the user gave cannot be used."""

    exit_status = 2


class StoreError(ProbedeckError):
    """The store is damaged, in use or not writable."""


class DeviceError(ProbedeckError):
    """This device or node cannot do the job, though another might."""


class Paused(ProbedeckError):
    """A run has stopped for a reason that the user can remove, and can then be resumed."""


class FileWarning(UserWarning):
    """A file was read, in a way that its owner should check."""


Warn = Callable[[str], None]
REWORD: ContextVar[Callable[[str], str]] = ContextVar("reword", default=str)
"""Puts a warning into the words of whoever called, as engine/core/wording.py describes."""


def warn_user(message: str) -> None:
    warnings.warn(REWORD.get()(message), FileWarning, stacklevel=2)


def theirs(text: str) -> str:
    """Another program's message. If it names a flag, quotes keep that from being reworded."""
    return f"“{text}”" if "--" in text else text


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest known name, else the choices."""
    choices = list(known)
    folded = {choice.casefold(): choice for choice in choices}
    begun = [each for each in folded if len(name) > 2 and each.startswith(name.casefold())]
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    if nearest := begun if 0 < len(begun) <= 3 and name.casefold() not in folded else nearest:
        return f"Did you mean {' or '.join(repr(folded[each]) for each in nearest)}?"
    if not choices:
        return "There are none to choose from."
    return f"Choose from: {', '.join(choices[:20])}{', …' if len(choices) > 20 else ''}."
