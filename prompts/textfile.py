"""The text of a user's file, whatever editor or spreadsheet saved it."""

import codecs
import gzip
import io
import re
import sys
import zipfile
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import IO

from probedeck.errors import InputError
from probedeck.prompts.limits import LARGEST_FILE, LARGEST_STUDY, LONGEST_LINE, MIB

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_DOCUMENTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf", b"%PDF-")


def read_text(path: Path, largest: int = LARGEST_FILE) -> str:
    """Read a plain or gzipped file; `-` is standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            _check_size(path, 0 if str(path) == "-" else path.stat().st_size, largest)
            data = _read_all(file, path, largest)
        if data.startswith(b"\x1f\x8b"):
            data = _read_all(gzip.GzipFile(fileobj=io.BytesIO(data)), path, largest)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return _decoded(path, data)


def read_typed(path: Path) -> str:
    """A file that a person types, such as a study: small, and with any editor's line ends."""
    return plain_line_ends(read_text(path, LARGEST_STUDY))


def read_zipped(path: Path, endings: tuple[str, ...]) -> tuple[str, str] | None:
    """The name and text of the first member with one of these paths, under any folders."""
    wanted = tuple(f"/{ending}" for ending in endings)
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                # Windows PowerShell writes backslashes.
                if f"/{member}".replace("\\", "/").endswith(wanted):
                    with archive.open(member) as file:
                        name = f"{path}:{member}"
                        return name, _decoded(name, _read_all(file, path, LARGEST_FILE))
    except InputError:
        raise
    except Exception:  # Each way of compressing or locking a member has errors of its own.
        raise InputError(
            f"{path} is not a whole zip file, or has a password. Download it again, or unpack it."
        ) from None
    return None


def plain_line_ends(text: str) -> str:
    return re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n")


def _decoded(path: Path | str, data: bytes) -> str:
    if data.startswith(_DOCUMENTS):
        raise InputError(
            f"{path} is a workbook, a formatted document or an archive. Save it as CSV or plain "
            "text (UTF-8) first."
        )
    _check_lines(path, data)
    encoding = _encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not valid text. Save it as UTF-8."
        ) from None


def _read_all(file: IO[bytes] | gzip.GzipFile, path: Path, largest: int) -> bytes:
    whole = io.BytesIO()
    while chunk := file.read(MIB):
        _check_size(path, whole.tell() + len(chunk), largest)
        whole.write(chunk)
    return whole.getvalue()


def _check_size(path: Path, size: int, largest: int) -> None:
    if size > largest:
        raise InputError(
            f"{path} holds more than the limit of {largest // MIB:,} MiB. Check that it is the "
            "right file, or split it."
        )


def _check_lines(path: Path | str, data: bytes) -> None:
    start = 0
    while len(data) - start > LONGEST_LINE:
        end = max(data.rfind(mark, start, start + LONGEST_LINE + 1) for mark in (b"\n", b"\r"))
        if end < 0:
            line = data.count(b"\n", 0, start) + 1
            raise InputError(
                f"{path}, line {line}: longer than the limit of {LONGEST_LINE // MIB} MiB. Save "
                "one row a line."
            )
        start = end + 1


def is_text(start: bytes) -> bool:
    """Whether a file can be text, as far as its first bytes show."""
    packed = start.startswith((*_DOCUMENTS, b"BZh9", b"\x28\xb5\x2f\xfd", b"PAR1"))
    return not packed and "\0\0" not in start.decode(stream_encoding(start), "replace")


def stream_encoding(start: bytes) -> str:
    """The encoding, as far as a file's first bytes show it."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    start = start[:400]
    if start.count(0) > len(start) // 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return "utf-8"


def _encoding(data: bytes) -> str:
    if (encoding := stream_encoding(data[:400])) != "utf-8":
        return encoding
    try:
        data.decode()
    except UnicodeDecodeError:
        # Windows' Western code page, unless other characters show that UTF-8 was meant.
        if data.decode(errors="ignore").isascii():
            return "cp1252"
    return "utf-8"
