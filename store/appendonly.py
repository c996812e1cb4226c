"""A TinyDB whose file only grows: one JSON document a line, with its line number as id.

TinyDB's own storage rewrites the file on every insert, and its own table copies every
document, so both are replaced to keep the cost of an insert flat. At 100,000 records, one takes
0.14 ms against 2,765 (benchmarks/store.py).
"""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import orjson
from tinydb import Storage, TinyDB
from tinydb.table import Table

from probedeck.errors import StoreError
from probedeck.store.files import Doc, decoding, take_lock, writing

LOCK_PATIENCE_SECONDS = 3.0
Step = Callable[[Doc], Doc] | None
"""Brings each line that is read to the present format."""


@contextmanager
def bulk_allocation() -> Iterator[None]:
    """Hold off the cycle collector, which otherwise triples the time to load a large run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def encode(documents: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    for document in documents:
        try:
            yield orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE)
        except TypeError as error:
            raise StoreError(f"A value cannot be stored as JSON ({error}).") from error


class AppendStorage(Storage):
    """Any number of readers, and one writer, which holds the file's lock until it closes."""

    def __init__(self, path: Path, writable: bool, step: Step) -> None:
        self.path, self._step = path, step
        self.documents: dict[str, Doc] = {}
        self.size = 0
        """Bytes of whole lines that have been read or written."""
        self._descriptor: int | None = None
        if writable:
            with writing(path):
                descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
            if not take_lock(descriptor, LOCK_PATIENCE_SECONDS):
                os.close(descriptor)
                raise StoreError(f"{path} is in use by another process. Try again when it is done.")
            self._descriptor = descriptor

    def catch_up(self) -> None:
        """Read the lines that were added since the last call."""
        try:
            with self.path.open("rb") as file, bulk_allocation():
                file.seek(self.size)
                for line in file:
                    if not line.endswith(b"\n"):
                        break  # Still being written, or torn by a crash.
                    self._take(line)
        except FileNotFoundError:
            return
        except OSError as error:
            raise StoreError(f"Cannot read {self.path}: {error.strerror}.") from error

    def _take(self, line: bytes) -> None:
        number = len(self.documents) + 1
        try:
            document = orjson.loads(line)
        except orjson.JSONDecodeError:
            document = None
        if not isinstance(document, dict):
            raise StoreError(
                f"{self.path} is damaged at line {number} and was left as it is. "
                "Restore it from a backup, or keep a copy and delete that line."
            )
        if self._step:
            with decoding(self.path):
                document = self._step(document)
        self.documents[str(number)] = document
        self.size += len(line)

    def append(self, documents: Iterable[Mapping[str, Any]]) -> list[int]:
        """Add documents, which are on disk when this returns."""
        if self._descriptor is None:
            raise StoreError(f"{self.path} is open for reading only.")
        lines = list(encode(documents))
        with writing(self.path):
            if os.fstat(self._descriptor).st_size != self.size:
                self.catch_up()
                self._set_torn_line_aside(self._descriptor)
            unwritten = memoryview(b"".join(lines))
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            os.fsync(self._descriptor)
        first = len(self.documents) + 1
        for line in lines:
            self._take(line)
        return list(range(first, first + len(lines)))

    def _set_torn_line_aside(self, descriptor: int) -> None:
        length = os.fstat(descriptor).st_size - self.size
        if length > 0:
            with self.path.with_suffix(".torn").open("ab") as kept:
                kept.write(os.pread(descriptor, length, self.size) + b"\n")
            os.ftruncate(descriptor, self.size)

    def read(self) -> dict[str, dict[str, Any]]:
        self.catch_up()
        return {TinyDB.default_table_name: self.documents}

    def write(self, data: dict[str, dict[str, Any]]) -> NoReturn:
        raise StoreError("Stored documents are never changed. Correct an answer in review.")

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class AppendTable(Table):
    _storage: AppendStorage

    def insert(self, document: Mapping[str, Any]) -> int:
        return self._storage.append([document])[0]

    def insert_multiple(self, documents: Iterable[Mapping[str, Any]]) -> list[int]:
        return self._storage.append(documents)

    def _update_table(self, updater: object) -> NoReturn:
        # The base class would change the documents in memory before the storage could refuse.
        self._storage.write({})


class AppendDB(TinyDB):
    table_class = AppendTable
    _storage: AppendStorage

    def __init__(self, path: Path, *, writable: bool = False, step: Step = None) -> None:
        super().__init__(path, writable, step, storage=AppendStorage)
        # A cached query would miss what another process has appended.
        self.table(self.default_table_name, cache_size=0)

    @property
    def size(self) -> int:
        return self._storage.size

    def after(self, count: int = 0) -> list[Any]:
        """The documents that follow the first `count`, uncopied."""
        self._storage.catch_up()
        documents = self._storage.documents
        return [documents[str(number)] for number in range(count + 1, len(documents) + 1)]
