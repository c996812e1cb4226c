"""The store's one table of corrections, each of which belongs to an output, in whatever run.

A run from an import, a bundle or an earlier release comes with its own, by record, in its
`overrides.jsonl`. The table takes those in as soon as any run is read."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

from probedeck.errors import StoreError
from probedeck.store import upgrade
from probedeck.store.appendonly import AppendDB
from probedeck.store.files import Doc, decoding, timestamp
from probedeck.store.run import RunFolder, Slot

TABLE = "corrections.jsonl"
Outputs = Callable[[RunFolder], Mapping[Slot, str]]
"""The key of each record's output."""


class Correction(NamedTuple):
    action: str
    """The key of its line, which is whole or absent, and is undone as one."""
    number: int
    time: str
    note: str
    is_brought: bool
    place: tuple[str, Slot]
    """The run and the record at which it was made."""
    answer: str | None
    clears: bool


def new_action(answers: Sequence[Sequence[object]], note: str, time: str | None = None) -> Doc:
    time = time or timestamp()
    return {"key": secrets.token_hex(6), "time": time, "note": note, "answers": answers}


def origin(run: RunFolder) -> str:
    """A run that is deleted and unbundled again has its old id, and brings its own afresh."""
    return f"{run.id}@{run.created}"


class Corrections:
    def __init__(self, runs: Path) -> None:
        self._runs, self._path = runs, runs.parent / TABLE
        self.by_output: dict[str, list[Correction]] = {}
        """Those that have not been undone, oldest first."""
        self.changes: list[int] = []
        """For each change, the checksum that its output's key starts with."""
        self.ever: set[tuple[str, str, str | None]] = set()
        """The output, time and answer of each, even if it was undone."""
        self.lock = RLock()
        self._table, self._seen, self._listed = AppendDB(self._path), 0, -1
        self._lines: dict[str, Doc] = {}
        self._unsaved: list[Doc] = []

    def refresh(self, run: RunFolder, outputs: Outputs) -> None:
        """A damaged run is an error only to its own reader."""
        with self.lock:
            for line in self._table.after(self._seen):
                self._apply(line)
                self._seen += 1
            with suppress(OSError):
                if self._listed != (changed := self._runs.stat().st_mtime_ns):
                    self._listed = changed
                    found = (RunFolder(p.parent) for p in self._runs.glob("[!.]*/overrides.jsonl"))
                    # Where runs disagree the first has its way, and that is the newest.
                    for other in sorted(found, key=lambda each: each.created, reverse=True):
                        with suppress(StoreError):
                            self._take_in(other, outputs)
            self._take_in(run, outputs)
            with suppress(StoreError):  # They count all the same, and are saved when they can be.
                if self._unsaved and upgrade.is_current(self._path.parent):
                    self.add()

    def add(self, *lines: Doc) -> None:
        upgrade.require_upgrade(self._path.parent)
        with self.lock, AppendDB(self._path, writable=True) as table:
            table.insert_multiple([*self._unsaved, *lines])
            self._unsaved = []
        if not self._seen:  # This one must not be found again for a store without a table.
            _shared.cache_clear()

    def _take_in(self, run: RunFolder, outputs: Outputs) -> None:
        path = run.table_path("overrides")
        size = path.stat().st_size if path.exists() else 0
        if size and (mark := f"{origin(run)}/{size}") not in self._lines:
            with decoding(path):
                lines = [*_brought(run, outputs(run)), {"key": mark}]
            for line in lines:
                self._apply(line)
            self._unsaved += lines

    def _apply(self, line: Doc) -> None:
        with decoding(self._path):
            if self._lines.setdefault(key := line["key"], line) is not line:
                return  # Two readers took in the same run.
            for output, item, repeat, answer in line.get("answers", ()):
                about = key, len(self._lines), line["time"], line["note"], "brought" in line
                made = Correction(*about, (line["run"], (item, repeat)), answer, "clears" in line)
                self.by_output.setdefault(output, []).append(made)
                self.ever.add((output, made.time, answer))
                self.changes.append(int(output[:8], 16))
            undone = self._lines[line["undo"]] if "undo" in line else {}
            for output, *_, answer in undone.get("answers", ()):
                # What a run brought may be a copy of another's, which must not take its place.
                has_copies = "brought" in undone and "clears" not in undone
                self.by_output[output] = [
                    each
                    for each in self.by_output[output]
                    if each.action != undone["key"]
                    and not (has_copies and (each.answer, each.clears) == (answer, False))
                ]
                self.changes.append(int(output[:8], 16))


def _brought(run: RunFolder, outputs: Mapping[Slot, str]) -> Iterator[Doc]:
    actions = run.table("overrides").after()
    undone = {action["undo"] for action in actions if "undo" in action}
    for action in (each for each in actions if "undo" not in each and each["key"] not in undone):
        given: list[Any] = [
            *action["answers"],
            *((*slot, None) for slot in action.get("cleared", ())),
        ]
        answers = [(outputs[i, n], i, n, answer) for i, n, answer in given if (i, n) in outputs]
        line = new_action(answers, str(action["note"]), action["time"])
        line |= {"key": f"{origin(run)}/{action['key']}", "run": origin(run), "brought": True}
        yield line | ({"clears": True} if action.get("cleared") else {})


def corrections_of(run: RunFolder) -> Corrections:
    """One for all the readers of a store, so that its table is parsed once."""
    start = b""
    with suppress(OSError), (run.path.parent.parent / TABLE).open("rb") as file:
        start = file.read(64)
    return _shared(run.path.parent, start)


@lru_cache(maxsize=8)
def _shared(runs: Path, _start: bytes) -> Corrections:
    """The table's start tells it from that of an earlier store in the same place."""
    return Corrections(runs)
