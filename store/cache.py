"""Responses that need not be computed or paid for again."""

import hashlib
from pathlib import Path

import orjson

from probedeck.store.appendonly import AppendDB
from probedeck.store.files import Doc, writing


def digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def read_cache(folder: Path, name: str) -> dict[str, Doc]:
    return _responses(AppendDB(folder / f"{name}.jsonl"))


def _responses(database: AppendDB) -> dict[str, Doc]:
    return {doc["key"]: doc["response"] for doc in database.after()}


class ResponseCache:
    """The responses of one model under one set of settings, which `name` is the digest of."""

    def __init__(self, folder: Path, name: str) -> None:
        with writing(folder):
            folder.mkdir(exist_ok=True)
        self._database = AppendDB(folder / f"{name}.jsonl", writable=True)
        try:
            self._responses = _responses(self._database)
        except BaseException:
            self.close()
            raise

    def get(self, key: str) -> Doc | None:
        return self._responses.get(key)

    def put(self, responses: dict[str, Doc]) -> None:
        if responses:
            self._database.insert_multiple(
                {"key": key, "response": response} for key, response in responses.items()
            )
            self._responses.update(responses)

    def close(self) -> None:
        self._database.close()
