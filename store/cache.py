"""Responses that need not be computed or paid for again."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from probedeck.store.appendonly import AppendDB
from probedeck.store.files import writing


def digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


class Cached(NamedTuple):
    response: Any
    batch: str | None
    """Names the sitting in which the model gave it. Without one, it is of format 1."""


class ResponseCache:
    """The responses of one model under one set of settings, which `name` is the digest of."""

    def __init__(self, folder: Path, name: str, writable: bool = True) -> None:
        if writable:
            with writing(folder):
                folder.mkdir(exist_ok=True)
        self.folder = folder
        self._database = AppendDB(folder / f"{name}.jsonl", writable=writable)
        try:
            lines = self._database.after()
            self.entries = {d["key"]: Cached(d["response"], d.get("batch")) for d in lines}
        except BaseException:
            self.close()
            raise

    def put(self, responses: Mapping[str, object], batch: str) -> None:
        if responses:
            self._database.insert_multiple(
                {"key": key, "response": each, "batch": batch} for key, each in responses.items()
            )
            self.entries |= {key: Cached(each, batch) for key, each in responses.items()}

    def close(self) -> None:
        self._database.close()
