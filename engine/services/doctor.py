"""Checks of the things that most often stop a first run."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from probedeck.engine.backends.api.providers import PROVIDERS
from probedeck.engine.backends.devices import devices, gibibytes
from probedeck.engine.runs.results import Results, whole_items
from probedeck.errors import StoreError
from probedeck.store.files import is_locked, take_lock
from probedeck.store.store import Store

LOW_DISK = 5 << 30
_TORCH = (
    "import torch, transformers; "
    "print(torch.cuda.device_count(), torch.__version__, transformers.__version__)"
)


class Check(NamedTuple):
    name: str
    status: Literal["ok", "note", "problem"]
    detail: str


def examine(store_path: str | None) -> Iterator[Check]:
    found = devices()
    yield _torch(len(found) - 1)
    yield from (Check("device", "ok", str(device)) for device in found)
    yield _terminal()
    for provider in PROVIDERS.values():
        is_set = bool(os.environ.get(provider.key_variable))
        yield Check(
            provider.key_variable, "ok" if is_set else "note", "set" if is_set else "not set"
        )
    try:
        yield from _store(Store(store_path))
    except StoreError as error:
        yield Check("store", "problem", str(error))


def _torch(gpus: int) -> Check:
    probe = subprocess.run([sys.executable, "-P", "-c", _TORCH], capture_output=True, text=True)
    if probe.returncode:
        reason = probe.stderr.strip().rpartition("\n")[2]
        return Check("torch", "problem", f"It does not load ({reason}). Install it again.")
    seen, torch, transformers = probe.stdout.split()[-3:]
    detail = f"torch {torch}, transformers {transformers}, {seen} GPUs"
    if gpus and seen == "0":
        return Check("torch", "problem", f"{detail}. Install a CUDA build that suits the driver.")
    return Check("torch", "ok", detail)


def _terminal() -> Check:
    columns, lines = shutil.get_terminal_size()
    detail = f"{columns}×{lines}, {os.environ.get('TERM', 'no TERM')}, {sys.stdout.encoding}"
    if columns < 80 or lines < 24 or "utf" not in sys.stdout.encoding.lower():
        return Check("terminal", "note", f"{detail}. The console wants 80×24 and a UTF-8 locale.")
    if "TMUX" in os.environ:
        detail += ". Copying needs `set -g set-clipboard on` in tmux."
    return Check("terminal", "ok", detail)


def _store(store: Store) -> Iterator[Check]:
    place = next(path for path in (store.path, *store.path.parents) if os.path.exists(path))
    free = shutil.disk_usage(place).free
    yield Check("disk", "ok" if free > LOW_DISK else "note", f"{gibibytes(free)} free at {place}")
    if not place.is_dir() or not os.access(place, os.W_OK):
        yield Check("store", "problem", f"{place} is not a writable folder. Use --store DIR.")
    elif trouble := _lock_trouble(place):
        yield Check(
            "disk",
            "problem",
            f"Files in {place} cannot be locked ({trouble}), so two writers could damage a run. "
            "Use a --store on a disk that supports flock.",
        )
    whole = 0
    for run in store.runs():
        try:
            Results(run)
            whole_items(run)
            run.checked_name()
            whole += 1
        except StoreError as error:
            yield Check("store", "problem", str(error))
    yield Check("store", "ok", f"{whole} runs open whole in {store.path}")


def _lock_trouble(folder: Path) -> str | None:
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".probedeck-") as file:
            holds = take_lock(file.fileno(), 0) and is_locked(Path(file.name))
    except OSError as error:
        return error.strerror
    return None if holds else "a lock keeps nobody out"
