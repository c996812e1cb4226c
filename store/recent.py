"""The stores that this user has used lately, for a console opened somewhere else."""

import os
from contextlib import suppress
from pathlib import Path

from probedeck.errors import StoreError
from probedeck.store.files import read_json, write_json
from probedeck.store.store import Store

REMEMBERED = 12


def _list_path() -> Path:
    state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state_home) / "probedeck" / "stores.json"


def recent_stores() -> list[Store]:
    stores = []
    with suppress(StoreError):
        for path in read_json(_list_path()).get("stores", []):
            with suppress(StoreError):
                stores.append(Store(path))
    return [store for store in stores if store.exists]


def remember(store: Store) -> None:
    others = [str(other.path) for other in recent_stores() if other.path != store.path]
    # The list is a convenience: a read-only home must not stop a run.
    with suppress(OSError, StoreError):
        _list_path().parent.mkdir(parents=True, exist_ok=True)
        write_json(_list_path(), {"stores": [str(store.path), *others][:REMEMBERED]})
