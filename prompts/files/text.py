"""The bytes and the text of a user's file, however it was compressed or encoded."""

import encodings
import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from probedeck.errors import InputError, Warn, warn_user
from probedeck.prompts.files.limits import LARGEST_FILE, LARGEST_STUDY, check_size, checked_pieces

GUESSED = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp125{n}" for n in range(7)),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
"""Rarer encodings, such as Mac Roman, would win on short Western files."""
_REMEDY = "save it as UTF-8 text"  # Not every command that reads a file takes --encoding.
_read: ContextVar[list[str] | None] = ContextVar("read", default=None)


@contextmanager
def files_read() -> Iterator[list[str]]:
    """The paths of all that the block reads through this module."""
    token = _read.set(paths := list[str]())
    try:
        yield paths
    finally:
        _read.reset(token)


def _note(path: Path) -> None:
    if (paths := _read.get()) is not None and path.is_file():
        paths.append(str(path))


@contextmanager
def unpacking(name: object) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each format's library has errors of its own.
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {reason}. Check the path.") from None
        raise InputError(
            f"{name} is damaged or incomplete, or has a password ({error!s:.80}). Copy it again."
        ) from error


def unpacked(file: IO[bytes]) -> IO[bytes]:
    from xopen import xopen

    # Opened by number, so that its content decides and not its name.
    return xopen(open(file.fileno(), "rb", closefd=False), "rb", threads=0)


def read_bytes(path: Path, largest: int = LARGEST_FILE) -> bytes:
    """A plain or compressed file; `-` is standard input."""
    _note(path)
    piped = str(path) == "-" or not path.is_file()
    with (
        unpacking(path),
        tempfile.TemporaryFile(buffering=0) if piped else path.open("rb", 0) as file,
    ):
        if piped:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as pipe:
                file.writelines(checked_pieces(path, pipe, largest))
        check_size(path, file.seek(0, io.SEEK_END), largest)
        file.seek(0)
        # Measured before it is held, so that a file beyond a limit costs no memory.
        size = sum(map(len, checked_pieces(path, unpacked(file), largest)))
        file.seek(0)
        return unpacked(file).read(size)


def encoding_of(name: object, data: bytes, stated: str | None, warn: Warn) -> str:
    """No guess is sure outside Unicode, so the user is shown a line to judge it by."""
    from chardet import detect

    if stated and not encodings.search_function(stated.lower()):
        raise InputError(f"Unknown encoding {stated!r}. Use a name such as cp1251.")
    found = stated or detect(data, max_bytes=LARGEST_FILE, include_encodings=GUESSED)["encoding"]
    if found is None or data.startswith(b"{\\rtf"):
        raise InputError(f"{name} does not look like plain text. Unpack it, or {_REMEDY}.")
    if not stated and "utf" not in found.lower() and (at := re.search(rb"[\x80-\xff]", data)):
        *_, before = lines = re.split(rb"\r*\n|\r", data[: at.start()])
        shown = (before[-30:] + data[at.start() :][:60].splitlines()[0]).decode(found, "ignore")
        warn(
            f"{name} is not Unicode, and was read as {found}. Line {len(lines)} then says "
            f"{shown!r}. If that is wrong, {_REMEDY}."
        )
    return found


def decode(name: object, data: bytes, stated: str | None = None, warn: Warn = warn_user) -> str:
    try:
        return data.decode(used := encoding_of(name, data, stated, warn)).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{name}, line {line}: this is not {used}. Please {_REMEDY}.") from None


def read_text(path: Path, largest: int = LARGEST_FILE) -> str:
    return decode(path, read_bytes(path, largest))


def read_typed(path: Path) -> str:
    """A file that a person types, such as a study: small, and with any editor's line ends."""
    return plain_line_ends(read_text(path, LARGEST_STUDY))


def plain_line_ends(text: str) -> str:
    return re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n")


def read_zipped(path: Path, endings: tuple[str, ...]) -> tuple[str, str] | None:
    """The name and text of the first member with one of these paths, under any folders."""
    wanted = tuple(f"/{ending}" for ending in endings)
    with unpacking(path), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            # Windows PowerShell writes backslashes.
            if f"/{member.filename}".replace("\\", "/").endswith(wanted):
                check_size(name := f"{path}:{member.filename}", member.file_size)
                _note(path)
                return name, decode(name, archive.read(member))
    return None
