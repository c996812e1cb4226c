"""Templates that are being edited, kept so that a dropped connection loses nothing."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from probedeck.store import upgrade
from probedeck.store.files import Doc, decoding, read_json, write_json, writing
from probedeck.store.store import Store


def _path(store: Store, name: str) -> Path:
    return store.path / "drafts" / f"{name}.json"


def _write(store: Store, name: str, document: Doc) -> None:
    with writing(path := _path(store, name)):
        store.create()
        path.parent.mkdir(exist_ok=True)
    write_json(path, document)


def load_draft(store: Store, name: str) -> dict[str, str]:
    """The parts that differ from the study file."""
    path = _path(store, name)
    with decoding(path):
        return dict(upgrade.draft(read_json(path))["parts"]) if path.exists() else {}


def load_edited_from(store: Store, name: str) -> str | None:
    with decoding(path := _path(store, name)):
        return read_json(path).get("edited_from") if path.exists() else None


def save_draft(store: Store, name: str, parts: dict[str, str], edited_from: str | None) -> None:
    if parts:
        _write(store, name, {"parts": parts, "edited_from": edited_from})
    else:
        with writing(_path(store, name)):
            _path(store, name).unlink(missing_ok=True)


@dataclass
class Past:
    """What was tried in tries that are gone. It still counts against a finding."""

    versions: list[Doc] = field(default_factory=list)
    items: list[str] = field(default_factory=list)


def load_past(store: Store, name: str) -> Past:
    path = _path(store, f"{name}.past")
    return Past(**read_json(path)) if path.exists() else Past()


def add_to_past(store: Store, name: str, more: Past) -> None:
    past = load_past(store, name)
    past.versions += [each for each in more.versions if each not in past.versions]
    past.items = sorted({*past.items, *more.items})
    _write(store, f"{name}.past", asdict(past))
