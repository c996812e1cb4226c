"""Writing out a bundle's studies and their data, so that the receiver can go on with them."""

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from probedeck.engine.core.spec import RunSpec
from probedeck.engine.services.bundling import GIVEN
from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.selection import grouped
from probedeck.saving import save
from probedeck.store.bundle import Bundle


def _place(folder: Path, name: str) -> Path:
    """A name is a stranger's, so it may neither lead out of the folder nor hide there."""
    path, is_hidden = folder / name, any(part.startswith(".") for part in PurePath(name).parts)
    if is_hidden or folder not in path.resolve().parents:
        raise InputError(f"The bundle names the file {name!r}, which has no place in {folder}.")
    return path


def _adopted(spec: RunSpec, file: Path, entry: dict[str, Any]) -> RunSpec:
    """Data that was given on the command line becomes the study's own."""
    import tomlkit

    assert spec.source is not None
    document: Any = tomlkit.parse(spec.source.text)
    absent = [f"{GIVEN}/{os.path.basename(each)}" for each in (spec.data or "").splitlines()]
    for key, value in (("file", entry.get("data") or absent), ("encoding", spec.encoding)):
        if value and "data" in document:
            document["data"][key] = value
    source = Source(str(file), tomlkit.dumps(document))
    return replace(spec, source=source, data=None, encoding=None, adopted=True)


def write_studies(
    bundle: Bundle, specs: dict[str, RunSpec], folder: Path, undo: ExitStack
) -> dict[str, RunSpec]:
    """Each study as its latest run had it. Returns the runs, which now name these files."""
    sources = {run: spec.source for run, spec in specs.items() if spec.source}
    studies = grouped(sources, lambda run: (sources[run].name, specs[run].data))
    adopted, contents, folder = {}, dict[Path, bytes](), folder.expanduser().resolve()
    for number, ((name, _), runs) in enumerate(studies.items(), 1):
        home = _place(folder, f"{number}-{PurePath(name).stem}") if len(studies) > 1 else folder
        file, members = _place(home, PurePath(name).name), dict[str, str]()
        for run in sorted(runs, key=lambda run: (not specs[run].is_try, specs[run].created)):
            adopted[run] = latest = _adopted(specs[run], file, bundle.entries[run])
            members |= bundle.entries[run].get("files", {})
        contents |= {_place(home, own): bundle.read(member) for own, member in members.items()}
        contents[file] = (latest.source or sources[run]).text.encode()
    for path in filter(os.path.lexists, list(contents)):
        if not path.is_file() or path.read_bytes() != contents.pop(path):
            raise InputError(f"{path} exists, and differs from the bundle's. Choose a new folder.")
    for path, content in contents.items():
        with suppress(OSError):  # Saving then says what is wrong.
            path.parent.mkdir(parents=True, exist_ok=True)
        save(path, content, "nothing")
        undo.callback(path.unlink)
    return adopted
