"""The store's folder: its format version, and finding and creating runs."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from probedeck.errors import InputError, StoreError
from probedeck.store.files import Doc, read_json, write_json, writing
from probedeck.store.recent import recall, retain
from probedeck.store.run import RunFolder, RunState
from probedeck.store.staging import Staging, Tables, finish_reveals
from probedeck.store.upgrade import FORMAT, MARKER, require_upgrade, try_upgrade

REMEMBERED = 12


class Store:
    """A store, which is created on disk only when something is written to it."""

    def __init__(self, path: str | os.PathLike[str] | None = None, upgrade: bool = True) -> None:
        chosen = path or os.environ.get("PROBEDECK_STORE") or ".probedeck"
        self.path = Path(chosen).expanduser().resolve()
        self._marker = self.path / MARKER
        if self.exists:
            version = read_json(self._marker).get("format")
            if version not in range(1, FORMAT + 1):
                raise StoreError(
                    f"The store {self.path} has format {version}, and this probedeck reads format "
                    f"{FORMAT}. Upgrade probedeck; the store was not touched."
                )
            if upgrade:
                try_upgrade(self.path)

    @property
    def exists(self) -> bool:
        return os.path.isfile(self._marker)

    def create(self) -> None:
        with writing(self.path):
            (self.path / "runs").mkdir(parents=True, exist_ok=True)
        if not self.exists:
            write_json(self._marker, {"format": FORMAT})
        require_upgrade(self.path)

    def runs(self) -> list[RunFolder]:
        """Every run, oldest first. One whose description is damaged sorts first."""
        return sorted(self._folders(), key=lambda run: run.created)

    def check_writable(self) -> None:
        write_json(self._marker, read_json(self._marker))

    def ids(self) -> frozenset[str]:
        finish_reveals(self.path / "runs")
        with suppress(OSError), os.scandir(self.path / "runs") as entries:
            return frozenset(e.name for e in entries if e.name[0] != "." and e.is_dir())
        return frozenset()

    def _folders(self) -> list[RunFolder]:
        return [RunFolder(self.path / "runs" / name) for name in sorted(self.ids())]

    def find(self, name: str) -> RunFolder:
        """The run with this id or name, or else with an id that starts so."""
        return self.find_each([name])[0]

    def find_each(self, names: Iterable[str]) -> list[RunFolder]:
        """As `find`, reading the store at most once."""
        folders = cache(self._folders)
        named = cache(lambda: {run.name: run for run in folders()})

        def find(name: str) -> RunFolder:
            if name.isalnum() and os.path.isdir(path := self.path / "runs" / name):
                return RunFolder(path)
            if name in named():
                return named()[name]
            matches = [run for run in folders() if name and run.id.startswith(name)]
            if not matches:
                raise InputError(
                    f"No run {name!r} in the store {self.path}. `probedeck runs` lists the runs, "
                    "and --store DIR chooses another store."
                )
            if len(matches) > 1:
                ids = ", ".join(run.id for run in matches)
                raise InputError(f"Several ids start with {name!r}: {ids}. Give more of it.")
            return matches[0]

        return list(map(find, names))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For a block that looks at the runs, and then adds or deletes some by what it saw.

        It upgrades nothing, since deleting runs is the way to make room on a full disk."""
        with ExitStack() as stack:
            with writing(self.path):
                lock = stack.enter_context((self.path / "runs.lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def adding(self) -> Iterator[Staging]:
        """Runs that appear together when the block ends, or not at all."""
        self.create()
        with writing(self.path), closing(Staging(self.path / "runs")) as staging:
            yield staging
            staging.reveal()

    def add_run(
        self, description: Doc, state: RunState, tables: Tables, run_id: str | None = None
    ) -> RunFolder:
        with self.adding() as staging:
            staging.add(description, state, tables, run_id)
        return staging.runs[0]

    def delete(self, run: RunFolder) -> None:
        """Hide the run in one step, and then remove it."""
        with run.table("records", writable=True), writing(run.path):
            hidden = run.path.rename(run.path.with_name(f".{run.id}"))
        shutil.rmtree(hidden, ignore_errors=True)


def recent_stores() -> list[Store]:
    """The user has not opened these, and may still work in them with an earlier probedeck."""
    stores = []
    for path in recall("stores").get("stores", []):
        with suppress(StoreError):
            stores.append(Store(path, upgrade=False))
    return [store for store in stores if store.exists]


def remember(store: Store) -> None:
    others = [str(other.path) for other in recent_stores() if other.path != store.path]
    retain("stores", {"stores": [str(store.path), *others][:REMEMBERED]})
