"""Waiting for runs: a progress bar on a terminal, plain lines in a log."""

import re
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from probedeck.console.cli.output import print_json, say
from probedeck.console.text import progress_text, visible
from probedeck.engine import runs
from probedeck.store.run import RunFolder, RunState, latest_records
from probedeck.store.store import Store

LOG_EVERY_SECONDS = 10.0


class Meter:
    def __init__(self, label: str, progress: Progress) -> None:
        self._label, self._progress = label, progress
        self._task = progress.add_task(label, total=None)
        self._logged, self._logged_at = "", 0.0
        self._warned: set[str] = set()

    def update(self, done: int, total: int | None, text: str, phase: str = "") -> None:
        line = f"{self._label}: {text}"
        self._progress.update(self._task, completed=done, total=total, description=line)
        due = phase != self._logged or time.monotonic() - self._logged_at > LOG_EVERY_SECONDS
        if self._progress.disable and due:
            self._logged, self._logged_at = phase, time.monotonic()
            say(line)

    def show_state(self, state: RunState) -> None:
        for warning in state.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                say(f"warning: {warning}")
        if state.live:
            phase = re.sub(r"[\d,]+", "", state.activity or state.status)
            self.update(state.completed + state.errors, state.items, progress_text(state), phase)


@contextmanager
def meter(label: str) -> Iterator[Meter]:
    progress = Progress(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, markup=False, highlight=False),
        disable=not sys.stderr.isatty(),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    if progress.disable:
        yield Meter(label, progress)
        return
    with progress:
        yield Meter(label, progress)


def resume_hint(arguments: Namespace, run: RunFolder) -> str:
    store = f" --store {shlex.quote(arguments.store)}" if arguments.store else ""
    return f"probedeck resume {run.id}{store}"


def follow(arguments: Namespace, folders: Sequence[RunFolder]) -> int:
    """Wait for each run, and return the exit status. Ctrl-C pauses them all."""
    status = 0
    try:
        for run in folders:
            with meter(run.id) as shown:
                state = runs.wait(run, shown.show_state)
            status = max(status, _explain(arguments, run, state))
    except KeyboardInterrupt:
        say("Pausing…")
        for run in reversed(folders):
            runs.halt(Store(arguments.store), run, "paused")
        for run in folders:
            if run.state().status == "paused":
                say(f"Paused. To go on: {resume_hint(arguments, run)}")
        return 130
    return status


def _explain(arguments: Namespace, run: RunFolder, state: RunState) -> int:
    if state.status != "done":
        can_resume = state.status != "cancelled" and not state.bad_input
        hint = f" To go on: {resume_hint(arguments, run)}" if can_resume else ""
        say(f"probedeck: {state.reason or f'Run {run.id} is {state.status}.'}{hint}")
        return 2 if state.bad_input else 1
    if state.errors:
        latest = latest_records(run.table("records"))
        example = next(doc["error"] for doc in latest.values() if "error" in doc)
        hint = (
            f" To try them again: {resume_hint(arguments, run)}"
            if run.spec["kind"] == "run"
            else ""
        )
        say(f"probedeck: {state.errors:,} items ended in errors, such as: {example}{hint}")
    return 1 if state.errors else 0


def show_run(arguments: Namespace, run: RunFolder, **extra: object) -> None:
    state = run.state()
    described = runs.summary(run, state) | extra
    if arguments.json:
        print_json(described)
        return
    cached = f" · {state.cached:,} from the cache" if state.cached else ""
    print(visible("{id}  {study} · {model} · ".format(**described) + progress_text(state) + cached))
    if described.get("checkpoint"):
        print(visible(f"checkpoint: {described['checkpoint']}"))


def see_through(arguments: Namespace, run: RunFolder) -> int:
    """Wait for a run unless detached, and for a finetune's evaluations too; then print it."""
    status = 0 if getattr(arguments, "detach", False) else follow(arguments, [run])
    if run.spec["kind"] != "finetune":
        show_run(arguments, run)
        return status
    from probedeck.engine.finetune import evaluations

    made = evaluations(Store(arguments.store), run)
    if status == 0 and not getattr(arguments, "detach", False):
        status = follow(arguments, list(made.values()))
    show_run(arguments, run, evaluations={name: each.id for name, each in made.items()})
    return status
