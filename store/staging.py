"""New runs, written in a hidden folder and then revealed, so that a crash leaves all or none."""

import os
import secrets
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from probedeck.store.appendonly import encode
from probedeck.store.files import Doc, is_locked, take_lock, timestamp, write_json
from probedeck.store.run import RunFolder, RunState, TableName
from probedeck.store.upgrade import FORMAT

Tables = Mapping[TableName, Iterable[Mapping[str, object]]]
ABANDONED_AFTER_SECONDS = 60.0
"""A hidden folder is unlocked for a moment after it is made."""


class Staging:
    def __init__(self, runs_folder: Path) -> None:
        finish_reveals(runs_folder)
        _remove_abandoned(runs_folder)
        self._folder = runs_folder / f".{secrets.token_hex(6)}"
        self._folder.mkdir()
        self._lock = os.open(self._folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        take_lock(self._lock, patience=1.0)
        self.runs: list[RunFolder] = []
        """Where the runs will be once they are revealed."""

    def add(
        self, spec: Doc, state: RunState, tables: Tables, run_id: str | None = None
    ) -> RunFolder:
        """Write a run, which can be read at once in its hidden place."""
        draft = RunFolder(self._folder / (run_id or _new_id()))
        draft.path.mkdir()
        for name, documents in {"records": (), **tables}.items():
            with (draft.path / f"{name}.jsonl").open("wb") as file:
                file.writelines(encode(documents))
                file.flush()
                os.fsync(file.fileno())
        state.records_size = draft.table_path("records").stat().st_size
        draft.save_state(state)
        write_json(draft.path / "run.json", {**spec, "created": timestamp(), "format": FORMAT})
        self.runs.append(RunFolder(self._folder.parent / draft.id))
        return draft

    def reveal(self) -> None:
        (self._folder / "ready").touch()
        _move_out(self._folder)

    def close(self) -> None:
        os.close(self._lock)
        if not (self._folder / "ready").exists():
            shutil.rmtree(self._folder, ignore_errors=True)


def finish_reveals(runs_folder: Path) -> None:
    """Finish for a process that died, or is still busy, between one run's move and the next."""
    for marker in runs_folder.glob(".*/ready"):
        with suppress(OSError):
            _move_out(marker.parent)


def _move_out(folder: Path) -> None:
    with suppress(FileNotFoundError):  # Another process has finished it.
        for path in [path for path in folder.iterdir() if path.is_dir()]:
            with suppress(FileNotFoundError):
                path.rename(folder.parent / path.name)
    shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(runs_folder: Path) -> None:
    for folder in runs_folder.glob(".*"):
        with suppress(OSError):
            old = time.time() - folder.stat().st_mtime > ABANDONED_AFTER_SECONDS
            if old and not is_locked(folder / "lock") and not (folder / "ready").exists():
                shutil.rmtree(folder)


def _new_id() -> str:
    """A letter first, since R and spreadsheets take 12345678 and 12e45678 for numbers."""
    return secrets.choice("abcdef") + secrets.token_hex(4)[1:]
