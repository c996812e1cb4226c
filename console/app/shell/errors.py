"""Telling the user's mistakes from ours."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from probedeck.errors import FileWarning, ProbedeckError
from probedeck.saving import state_folder
from probedeck.store.files import timestamp


@contextmanager
def warnings_shown(tell: Callable[[str], None]) -> Iterator[None]:
    """Ours are for the user. Standard error is not on the screen while the app is."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", FileWarning)
        warnings.showwarning = lambda message, *_, **__: tell(f"⚠ {message}")
        yield


def explain(error: Exception) -> str:
    """The message for a failure. One that we did not foresee has its traceback logged."""
    if isinstance(error, ProbedeckError):
        return str(error)
    log, trace = state_folder() / "console.log", "".join(traceback.format_exception(error))
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{timestamp()}\n{trace}\n")
    except OSError:
        return f"This is a fault in probedeck, and {log} cannot be written.\n{trace[-1000:]}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'The system says'}: {error.strerror}. Details are in {log}."
    return f"This is a fault in probedeck: {error!r:.200}. Its traceback is in {log}."
