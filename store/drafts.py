"""Templates that are being edited, kept so that a dropped connection loses nothing."""

from pathlib import Path

from probedeck.store.files import read_json, write_json, writing
from probedeck.store.store import Store


def _path(store: Store, name: str) -> Path:
    return store.path / "drafts" / f"{name}.json"


def load_draft(store: Store, name: str) -> str | None:
    path = _path(store, name)
    return str(read_json(path)["text"]) if path.exists() else None


def save_draft(store: Store, name: str, text: str | None) -> None:
    path = _path(store, name)
    with writing(path):
        if text is None:
            path.unlink(missing_ok=True)
            return
        store.create()
        path.parent.mkdir(exist_ok=True)
    write_json(path, {"text": text})
