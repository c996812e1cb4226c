"""Runs and their studies' data in one zip file. Reading one trusts nothing in it."""

import codecs
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any, NamedTuple, get_args

import orjson

from probedeck.errors import InputError, ProbedeckError, StoreError
from probedeck.saving import saving
from probedeck.store.appendonly import encode
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState, TableName
from probedeck.store.staging import Staging
from probedeck.store.store import Store
from probedeck.store.upgrade import FORMAT, bundle_entry

LARGEST_BUNDLE = 16 << 30
LARGEST_TABLE = 2 << 30
LONGEST_LINE = 256 << 20
_MANIFEST = "probedeck-bundle.json"
_FILES = ("files/*", "*/files/*")
_Open = Callable[[str], IO[bytes]]
"""Opens a member, by its name in a bundle as we wrote it."""
_Shape = dict[str, Any]
"""For each key, the type of its value, or the shape of its table, or a list of its items' type."""
_ITEM: _Shape = {"id": str, "prompt": str, "options": [str], "gold": str | None, "factors": dict}
_READING: _Shape = {"answer": str | None, "rule": str, "doubtful": bool}
_RULES: _Shape = {"order": [str], "aliases": dict, "patterns": [str], "stop": [str]}
_SHAPES: dict[str, _Shape] = {
    "spec": {"kind": str, "study": str, "settings": {"model": str, "mode": str}}
    | {"rules": _RULES, "group_by": [str], "probedeck": str},
    "state": {"status": str, "items": int, "completed": int, "errors": int, "cached": int}
    | {"reason": str | None, "warnings": [str], "model": dict},
    "records": _ITEM | {"repeat": int, "first_reading": _READING},
    "readings": {"rules": _RULES, "changes": list},
    "overrides": {"time": str},
    "opinions": {"reader": dict | None, "answers": list},
}


class Inputs(NamedTuple):
    """What a run's study reads, by names that start from the study's folder."""

    files: dict[str, str]
    """The path of each."""
    data: list[str]
    """The files, folders and globs that were given in place of the study's own."""


class Bundle(NamedTuple):
    entries: dict[str, Doc]
    """Of the manifest, by their runs' ids."""
    members: _Open

    def read(self, member: str) -> bytes:
        with self.members(member) as file:
            return file.read()


def write_bundle(
    runs: Sequence[RunFolder],
    path: Path,
    corrections: Callable[[RunFolder], list[Doc]] = lambda run: run.table("overrides").after(),
    inputs: Mapping[str, Inputs] = {},
    described: Callable[[RunFolder], Doc] = lambda run: run.description,
) -> None:
    # A bundle that is in the way may be the only copy of its runs.
    with (
        saving(path, "nothing") as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped,
    ):
        entries: list[Doc] = [
            _pack(run, zipped, corrections(run)) | {"spec": described(run)} for run in runs
        ]
        paths = dict.fromkeys(path for each in inputs.values() for path in each.files.values())
        members = {path: f"files/{n}-{Path(path).name}" for n, path in enumerate(paths)}
        for file_path, member in members.items():
            with open(file_path, "rb") as given, zipped.open(member, "w", force_zip64=True) as copy:
                shutil.copyfileobj(given, copy)
        for entry in (entry for entry in entries if entry["id"] in inputs):
            files, entry["data"] = inputs[entry["id"]]
            entry["files"] = {name: members[own] for name, own in files.items()}
        zipped.writestr(_MANIFEST, orjson.dumps({"format": FORMAT, "runs": entries}))


def _pack(run: RunFolder, archive: zipfile.ZipFile, corrections: list[Doc]) -> Doc:
    """Write a run's tables, and return its entry in the manifest."""
    state, lines = run.state(), {}
    for name in get_args(TableName):
        documents = corrections if name == "overrides" else run.table(name).after()
        with archive.open(f"{run.id}/{name}.jsonl", "w", force_zip64=True) as file:
            file.writelines(encode(documents))
        lines[name] = len(documents)
    return {
        "id": run.id,
        "name": run.name,
        "note": run.note,
        "experiments": run.experiments,
        "state": asdict(replace(state, status="paused") if state.live else state),
        "lines": lines,
    }


def is_bundle(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return any(name.endswith(_MANIFEST) for name in archive.namelist())
    return (path / _MANIFEST).is_file()


@contextmanager
def opened_bundle(path: Path) -> Iterator[Bundle]:
    """Whatever goes wrong in the block is taken for a fault of the bundle."""
    with _reading(path), _opened(path) as members:
        (manifest,) = _documents(members, _MANIFEST, {"format": int, "runs": list})
        if manifest["format"] > FORMAT:
            raise InputError(f"{path} is from a newer probedeck. Upgrade to open it.")
        entries = manifest["runs"]
        if manifest["format"] < FORMAT:
            entries = list(map(bundle_entry, entries))
        if len(by_id := {entry["id"]: entry for entry in entries}) < len(entries):
            raise ValueError("an id is there twice")
        yield Bundle(by_id, members)


def add_runs(
    store: Store, bundle: Bundle, specs: Mapping[str, Doc], try_out: Callable[[RunFolder], None]
) -> None:
    """These runs under these descriptions, all or none. `try_out` raises if one is unusable."""
    taken = {None, "last", *(run.name for run in store.runs())}
    with store.adding() as staging:
        for run_id, spec in specs.items():
            entry = bundle.entries[run_id]
            run = _add(store, staging, bundle.members, entry | {"spec": spec})
            if entry["name"] not in taken:
                run.rename(str(entry["name"]))
                taken.add(entry["name"])
            try:
                try_out(run)
            except StoreError as error:  # The damage is the bundle's.
                raise ValueError(run.id) from error


@contextmanager
def _opened(path: Path) -> Iterator[_Open]:
    """A bundle as written, or unzipped (Safari does so unasked), or zipped again in a folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        # A link could lead out of the folder, and a pipe would never end.
        files = {
            file.relative_to(path).as_posix(): file
            for pattern in (_MANIFEST, f"*/{_MANIFEST}", "*/*.jsonl", "*/*/*.jsonl", *_FILES)
            for file in path.glob(pattern)
            if file.is_file() and file.resolve().is_relative_to(path.resolve())
        }
        root = _root(path, {name: file.stat().st_size for name, file in files.items()})
        yield lambda name: files[root + name].open("rb")
        return
    with path.open("rb") as file:
        if (start := file.read(2)) == b"\x1f\x8b":
            raise InputError(f"{path} is gzipped. Unpack it, and give the zip or folder inside.")
    if start and start != b"PK" and not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a whole probedeck bundle: it is not a zip file. Give the zip, or the "
            "folder that it was unpacked to."
        )
    with zipfile.ZipFile(path) as archive:
        # Windows PowerShell writes backslashes.
        members = {each.filename.replace("\\", "/"): each for each in archive.infolist()}
        if any(each.flag_bits & 1 for each in members.values()):
            raise InputError(f"{path} has a password. Unzip it, and give the folder.")
        root = _root(path, {name: each.file_size for name, each in members.items()})
        yield lambda name: archive.open(members[root + name])


def _root(path: Path, sizes: dict[str, int]) -> str:
    """The folder that holds the manifest, given the size of each file."""
    roots = [name.removesuffix(_MANIFEST) for name in sizes if name.split("/")[-1] == _MANIFEST]
    if len(roots) > 1:
        raise InputError(f"{path} holds {len(roots)} bundles. Give the folder of one at a time.")
    if not roots:
        if any(name.endswith(".zip") for name in sizes):
            raise InputError(f"{path} holds another zip file. Unzip it, and give that one.")
        raise InputError(
            f"{path} is not a whole probedeck bundle: it has no {_MANIFEST}. Give the file that "
            "`probedeck bundle` wrote."
        )
    if sum(sizes.values()) > LARGEST_BUNDLE or max(sizes.values()) > LARGEST_TABLE:
        raise InputError(
            f"{path} unpacks to more than the limit of {LARGEST_BUNDLE >> 30} GiB, or "
            f"{LARGEST_TABLE >> 30} GiB for one table. Ask for fewer or smaller runs."
        )
    return roots[0]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ProbedeckError:
        raise
    except Exception as error:  # A file that was not written by us can be wrong in any way.
        reason = getattr(error, "strerror", None) or "it is not a whole probedeck bundle"
        raise InputError(f"Cannot open {path}: {reason}. Ask for it again.") from None


def _add(store: Store, staging: Staging, members: _Open, entry: Doc) -> RunFolder:
    run_id = entry["id"]
    if not re.fullmatch(r"[0-9a-f]{8}", run_id):
        raise ValueError(run_id)
    if (store.path / "runs" / run_id).exists():
        raise InputError(f"The store has run {run_id} already. Delete it, or use another --store.")
    spec, lines = _shaped(entry["spec"], _SHAPES["spec"]), entry["lines"]
    tables = {
        name: _documents(members, f"{run_id}/{name}.jsonl", _SHAPES.get(name, {}), lines[name])
        for name in get_args(TableName)
        if (lines.get(name, 0) if name == "turns" else lines[name]) != 0
    }
    state = RunState(**_shaped(entry["state"], _SHAPES["state"]))
    run = staging.add(spec, state, tables, run_id)
    if note := entry.get("note"):
        run.set_note(str(note))
    for experiment, place in entry["experiments"].items():
        run.join(experiment, str(place))
    return run


def _documents(members: _Open, member: str, shape: _Shape, due: int | None = None) -> Iterator[Doc]:
    count = 0
    with members(member) as file:
        while line := file.readline(LONGEST_LINE):
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                count += 1
                yield _shaped(orjson.loads(line), shape)
    # Once unzipped, a table has no checksum, and lost corrections would change the figures.
    if due not in (None, count):
        raise InputError(
            f"This is not a whole probedeck bundle: {member} has {count:,} lines, and was written "
            f"with {due}. Ask for it again."
        )


def _shaped(document: Any, shape: _Shape) -> Doc:
    if not _fits(document, shape):
        raise TypeError(document)
    return dict(document)


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, dict):
        return isinstance(value, dict) and all(_fits(value[key], kind[key]) for key in kind)
    if isinstance(kind, list):
        return isinstance(value, list) and all(_fits(each, kind[0]) for each in value)
    return isinstance(value, kind)
