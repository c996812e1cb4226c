"""What this user has used lately: stores, commands and the values of forms."""

from contextlib import suppress

from probedeck.errors import StoreError
from probedeck.saving import state_folder
from probedeck.store.files import Doc, read_json, write_json


def recall(name: str) -> Doc:
    with suppress(StoreError):
        return read_json(state_folder() / f"{name}.json")
    return {}


def retain(name: str, values: Doc) -> None:
    # A convenience: a read-only home must not stop a run.
    with suppress(OSError, StoreError):
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json(state_folder() / f"{name}.json", values)
