"""Checks of the things that most often stop a first run, and an exercise of every path that
depends on the hardware, with random weights and no network."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from probedeck.engine.backends.api.providers import PROVIDERS
from probedeck.engine.backends.devices import devices, gibibytes
from probedeck.engine.backends.local.selftest.outcome import (
    NOT_RUN,
    Outcome,
    attempt,
    require,
    score_gap,
)
from probedeck.engine.core.device_choice import parse_places
from probedeck.engine.core.records import Record
from probedeck.engine.core.settings import Settings
from probedeck.engine.process import protocol
from probedeck.engine.process.client import Engine
from probedeck.engine.runs import finetune
from probedeck.engine.runs.finding import with_parts
from probedeck.engine.runs.planning import plan_study
from probedeck.engine.runs.results import Results, whole_items
from probedeck.engine.services import runs
from probedeck.engine.services.launch import launch
from probedeck.errors import InputError, StoreError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.files import is_locked, take_lock
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

LOW_DISK = 5 << 30
_TORCH = (
    "import torch, transformers; "
    "print(torch.cuda.device_count(), torch.__version__, transformers.__version__)"
)
STEPS = 60
_STUDY = f"""options = ["3", "4"]
gold = "3"
[factors]
a = {list(range(10, 34))}
b = {list(range(10, 34))}
[templates]
plain = "6 {{{{ a }}}} 7 {{{{ b }}}}"
"""


class Check(NamedTuple):
    name: str
    status: Literal["ok", "note", "problem"]
    detail: str


def check_machine(store_path: str | None) -> Iterator[Check]:
    found = devices()
    yield _torch(len(found) - 1)
    yield from (Check("device", "ok", str(device)) for device in found)
    yield _terminal()
    for provider in PROVIDERS.values():
        key = provider.key_variable
        yield Check(key, "ok", "set") if os.environ.get(key) else Check(key, "note", "not set")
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
    return None if holds else "a second process could take the same lock"


def exercise(device: str | None = None, store_path: str | None = None) -> Iterator[Outcome]:
    """It works in a temporary store, which lies inside the given one so as to try that disk."""
    chosen = _chosen(device)
    if outer := Store(store_path) if store_path else None:
        outer.create()
    with TemporaryDirectory(prefix="probedeck-", dir=outer.path if outer else None) as name:
        folder, store = Path(name), Store(Path(name, "store"))
        yield from _in_torch(folder, chosen)
        if not (folder / "small").exists():
            return
        model, failed = str(folder / "small"), False
        try:
            for outcome in _through_the_engine(store, model, chosen):
                failed |= not outcome.ok
                yield outcome
        finally:
            Engine(store).stop()
            if failed and (log := protocol.log_path(store)).exists():
                print(log.read_text(errors="replace"), file=sys.stderr)


def _chosen(device: str | None) -> list[str]:
    if device in (None, "auto"):
        return [each.name for each in devices()[:-1]][:2] or ["cpu"]
    places = parse_places(device)
    if places[0].kind == "ray":
        raise InputError("--exercise checks this machine. Run it on a node of the cluster.")
    return ["cpu"] if places[0].kind == "cpu" else [d for place in places for d in place.devices]


def _in_torch(folder: Path, chosen: list[str]) -> Iterator[Outcome]:
    module = "probedeck.engine.backends.local.selftest.checks"
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(folder), *chosen],
        env=protocol.WORKER_DEFAULTS | protocol.shell_environment() | {"HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stdout or ():
            if line.startswith('["'):  # Compiled libraries print there too.
                yield Outcome(*json.loads(line))
    if code := process.returncode:
        yield Outcome("torch", False, f"Its process died (status {code}) during the next check.")


def _through_the_engine(store: Store, model: str, chosen: list[str]) -> Iterator[Outcome]:
    gpus = [device for device in chosen if device.startswith("cuda")]
    yield attempt("finetune", _finetune, store, model, chosen[0], "auto" if gpus else "bf16")
    if gpus:  # It scales its gradients, which bf16 does not.
        yield attempt("finetune fp16", _finetune, store, model, chosen[0], "fp16")
    Engine(store).stop()
    places = ["cpu:0", "cpu:1"] if "cpu" in chosen else gpus
    yield attempt("splitting", _split, store, model, places)


def _finetune(store: Store, model: str, device: str, dtype: str) -> str:
    data = store.path.with_name("examples.jsonl")
    rows = ({"input": f"{n} 5 6", "target": f"{7 + n % 2} 9"} for n in range(10, 170))
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    changes = {"max_steps": STEPS, "batch_size": 16, "lr": 3e-3}
    settings = Settings(model, dtype=dtype, device=device)
    (run,) = launch(store, [finetune.plan_file(data, None, None, changes, settings)])

    def pause_once_under_way(state: RunState) -> None:
        if state.live and run.table("history").after():
            runs.halt(store, run, "paused")

    paused = runs.wait(run, pause_once_under_way, poll=0.01)
    require(paused.status == "paused", f"It is {paused.status}, not paused. {paused.reason or ''}")
    runs.start(store, run)
    state = _finished(run)
    for evaluation in with_parts(store, [run])[1:]:
        _finished(evaluation)
    steps = [each for each in finetune.history(run.table("history").after()) if "loss" in each]
    is_whole = [each["step"] for each in steps] == [*range(1, STEPS + 1)]
    require(is_whole, "Steps were lost or doubled.")
    first, last = steps[0]["loss"], fmean(each["loss"] for each in steps[-5:])
    course = f"the loss went from {first:.1f} to {last:.1f}"
    require(last < first / 2, f"It learnt too little: {course}.")
    return f"in {state.model['dtype']}, resumed at step {paused.completed} of {STEPS}; {course}"


def _split(store: Store, model: str, places: list[str]) -> str:
    if len(places) < 2:
        return f"{NOT_RUN}it needs two GPUs."
    (file := store.path.with_name("study.toml")).write_text(_STUDY)

    def scores_on(*devices: str) -> list[list[Record]]:
        settings = (
            Settings(model, "score", dtype="fp32", device=each, cache=False) for each in devices
        )
        plans = [plan_study(load_study(str(file)), Selection(), each) for each in settings]
        started = launch(store, plans)
        for run in started:
            require(not (warnings := _finished(run).warnings), " ".join(warnings))
        return [sorted(run.table("records").after(), key=lambda r: r["id"]) for run in started]

    # Each alone comes first, so that all are ready to take a share.
    first, *others = scores_on(*places) + scores_on(",".join(places))
    gap = max(score_gap(other, first, 1e-3) for other in others)
    return f"{len(first)} items on {','.join(places)}, apart and split, within {gap:.1g} nats"


def _finished(run: RunFolder) -> RunState:
    state = runs.wait(run)
    require(state.status == "done", f"The run is {state.status}. {state.reason or ''}")
    require(not state.errors, f"{state.errors} items failed. {' '.join(state.warnings)}")
    return state
