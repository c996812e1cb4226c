"""The text of a user's file, whatever editor or spreadsheet saved it."""

import codecs
import gzip
import io
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import IO

from probedeck.errors import InputError
from probedeck.prompts.limits import LARGEST_FILE, LONGEST_LINE, MIB

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
    if data.startswith(_SPREADSHEETS):
        raise InputError(f"{path} is a workbook or an archive. Save it as CSV (UTF-8) first.")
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


def _check_lines(path: Path, data: bytes) -> None:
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
