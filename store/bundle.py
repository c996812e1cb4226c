"""Runs in one zip file. Reading one trusts nothing in it: no path is taken from the file."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import orjson

from probedeck.errors import InputError
from probedeck.store.appendonly import encode
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState, TableName
from probedeck.store.store import FORMAT_VERSION, Store

LARGEST_BUNDLE = 16 << 30
LONGEST_LINE = 256 << 20
_MANIFEST = "probedeck-bundle.json"
_RECORD = {
    "id": str,
    "repeat": int,
    "prompt": str,
    "options": list,
    "factors": dict,
    "first_reading": dict,
}
_SHAPES: dict[str, dict[str, type]] = {
    "spec": {
        "kind": str,
        "study": str,
        "settings": dict,
        "rules": dict,
        "group_by": list,
        "probedeck": str,
    },
    "records": _RECORD,
    "readings": {"rules": dict, "changes": list},
    "overrides": {"time": str},
}


def write_bundle(runs: Sequence[RunFolder], path: Path) -> None:
    entries = []
    try:
        with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
            for run in runs:
                state = run.state()
                state = replace(state, status="paused") if state.live else state
                entries.append(
                    {"id": run.id, "name": run.name, "spec": run.spec, "state": asdict(state)}
                )
                for name in get_args(TableName):
                    with archive.open(f"{run.id}/{name}.jsonl", "w", force_zip64=True) as file:
                        file.writelines(encode(run.table(name).after()))
            archive.writestr(_MANIFEST, orjson.dumps({"format": FORMAT_VERSION, "runs": entries}))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None


def read_bundle(store: Store, path: Path) -> list[RunFolder]:
    added: list[RunFolder] = []
    try:
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > LARGEST_BUNDLE:
                    raise InputError(
                        f"{path} unpacks to over {LARGEST_BUNDLE >> 30} GB. Ask for fewer runs."
                    )
                (manifest,) = _documents(archive, _MANIFEST, {"format": int, "runs": list})
                if manifest["format"] > FORMAT_VERSION:
                    raise InputError(f"{path} is from a newer probedeck. Upgrade to open it.")
                for entry in manifest["runs"]:
                    added.append(_add(store, archive, entry))
        except (
            OSError,
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
        ) as error:
            reason = getattr(error, "strerror", None) or "it is not a whole probedeck bundle"
            raise InputError(f"Cannot open {path}: {reason}. Ask for it again.") from None
    except BaseException:
        for run in added:
            store.delete(run)
        raise
    return added


def _add(store: Store, archive: zipfile.ZipFile, entry: Doc) -> RunFolder:
    run_id = entry["id"]
    if not re.fullmatch(r"[0-9a-f]{8}", run_id):
        raise ValueError(run_id)
    if (store.path / "runs" / run_id).exists():
        raise InputError(f"The store has run {run_id} already. Delete it, or use another --store.")
    # Marked, because its settings and paths are a stranger's and must never be acted on.
    spec = {**_shaped(entry["spec"], _SHAPES["spec"]), "unbundled": True}
    spec.pop("digest", None)
    spec.pop("trial", None)
    tables = {
        name: _documents(archive, f"{run_id}/{name}.jsonl", _SHAPES.get(name, {}))
        for name in get_args(TableName)
    }
    run = store.add_run(spec, RunState(**entry["state"]), tables, run_id)
    if entry["name"]:
        run.rename(str(entry["name"]))
    return run


def _documents(archive: zipfile.ZipFile, member: str, shape: dict[str, type]) -> Iterator[Doc]:
    with archive.open(member) as file:
        while line := file.readline(LONGEST_LINE):
            yield _shaped(orjson.loads(line), shape)


def _shaped(document: Any, shape: dict[str, type]) -> Doc:
    if not isinstance(document, dict) or not all(
        isinstance(document[k], t) for k, t in shape.items()
    ):
        raise TypeError(document)
    return document
