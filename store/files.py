"""File operations that stay correct when a process dies half way."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

from probedeck.errors import InputError, StoreError
from probedeck.saving import whole

Doc = dict[str, Any]


def timestamp() -> str:
    """The present, in a form that sorts as text."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into a message with a remedy."""
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> StoreError:
    return StoreError(
        f"Cannot write {path}: {error.strerror or error}. Free some space or fix the "
        "permissions, or choose another folder with --store DIR."
    )


def read_json(path: Path) -> Doc:
    try:
        value = orjson.loads(path.read_bytes())
    except OSError as error:
        raise StoreError(
            f"Cannot read {path}: {error.strerror}. Restore it or fix its permissions."
        ) from error
    except orjson.JSONDecodeError:
        value = None
    if not isinstance(value, dict):
        raise damaged(path)
    return value


def damaged(path: Path) -> StoreError:
    is_a_runs = path.parent.parent.name == "runs"
    other = f", or remove the run with `probedeck delete {path.parent.name}`" if is_a_runs else ""
    return StoreError(f"{path} is damaged and was left as it is. Restore it from a backup{other}.")


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """For a block that takes a file's JSON apart, and fails on a wrong shape or value."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, InputError) as error:
        raise damaged(path) from error


def write_json(path: Path, value: Doc) -> None:
    """Replace a file in one step, so that readers see the old or the new content."""
    with writing(path), whole(path) as file:
        file.write(orjson.dumps(value, option=orjson.OPT_INDENT_2))


def take_lock(descriptor: int, patience: float) -> bool:
    """Lock an open file. The system frees the lock when its holder dies, however it dies."""
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
        else:
            return True


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False
