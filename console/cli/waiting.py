"""Waiting for runs: a progress bar on a terminal, plain lines in a log."""

import re
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from probedeck.console.cli.output import LISTENER, draw, print_json, say
from probedeck.console.text import (
    EXAMPLE_TITLE,
    marked_example,
    one_line,
    overall_progress,
    progress_text,
    visible,
)
from probedeck.engine.analysis.naming import short_models
from probedeck.engine.core.model import Model
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.finding import evaluations, experiments, summary, with_parts
from probedeck.engine.runs.rounding import describe_rounding
from probedeck.engine.services import runs
from probedeck.store.run import RunFolder, RunState, latest_records
from probedeck.store.store import Store

LOG_EVERY_SECONDS = 10.0


class Meter:
    def __init__(self, label: str, progress: Progress) -> None:
        self._label, self._progress = label, progress
        self._task = progress.add_task(label, total=None)
        self._logged, self._logged_at = "", 0.0
        self._warned: set[str] = set()

    def beside(self, label: str) -> "Meter":
        """A further bar, which repeats none of the warnings."""
        other = Meter(label, self._progress)
        other._warned = self._warned
        return other

    def close(self) -> None:
        self._progress.remove_task(self._task)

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
        if state.live and "example" in state.model and EXAMPLE_TITLE not in self._warned:
            self._warned.add(EXAMPLE_TITLE)
            say(f"{EXAMPLE_TITLE}:")
            draw(marked_example(state.model["example"]), aside=True)
        if state.live:
            phase = re.sub(r"[\d,]+", "", state.activity or state.status)
            self.update(state.completed + state.errors, state.items, progress_text(state), phase)


@contextmanager
def meter(label: str, as_bar: bool = True) -> Iterator[Meter]:
    progress = Progress(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, markup=False, highlight=False),
        disable=not (as_bar and sys.stderr.isatty()),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    with nullcontext() if progress.disable else progress:
        yield Meter(label, progress)


def _resume_hint(arguments: Namespace, *folders: RunFolder) -> str:
    store = f" --store {shlex.quote(arguments.store)}" if arguments.store else ""
    ids = [run.id for run in folders]
    for name, members in experiments(Store(arguments.store)).items() if len(ids) > 1 else ():
        if set(ids) <= {run.id for run in members if run.state().status != "done"}:
            ids = [shlex.quote(f"@{name}")]
    return f"probedeck resume {' '.join(ids)}{store}"


def follow(arguments: Namespace, folders: Sequence[RunFolder]) -> int:
    """Wait for each run, and return the exit status. Ctrl-C pauses them all."""
    try:
        if len(folders) != 1:
            return _follow_together(arguments, folders)
        with meter(folders[0].id) as shown:
            state = runs.wait(folders[0], shown.show_state)
        return _explain(arguments, folders[0], state)
    except KeyboardInterrupt:
        say("Pausing…")
        runs.halt_all(Store(arguments.store), folders, "paused")
        if paused := [run for run in folders if run.state().status == "paused"]:
            say(f"Paused. To go on: {_resume_hint(arguments, *paused)}")
        return 130


def _follow_together(arguments: Namespace, folders: Sequence[RunFolder]) -> int:
    """A bar for the whole, and one for each run that is on a device."""
    states = {run.id: run.state() for run in folders}
    bars: dict[str, Meter] = {}
    labels = _labels(folders)
    with meter("all runs") as whole:
        while True:
            for run in folders:
                if states[run.id].live:
                    states[run.id] = run.state()
                state = states[run.id]
                if state.status == "running":
                    bars[run.id] = bars.get(run.id) or whole.beside(labels[run.id])
                    bars[run.id].show_state(state)
                elif run.id in bars:
                    bars.pop(run.id).close()
                if not state.live:
                    whole.show_state(state)
            if not any(state.live for state in states.values()):
                break
            done, total, text = overall_progress(list(states.values()))
            whole.update(done, total, text, text.partition("·")[0])
            time.sleep(0.2)
    return max((_explain(arguments, run, states[run.id]) for run in folders), default=0)


def _labels(folders: Sequence[RunFolder]) -> dict[str, str]:
    specs = {run.id: spec_of(run) for run in folders}
    models = {run: Model.of(spec, RunState()).label for run, spec in specs.items()}
    short = short_models(models.values())
    return {
        run: one_line(f"{short[models[run]]} {s.template or s.study}") for run, s in specs.items()
    }


def _explain(arguments: Namespace, run: RunFolder, state: RunState) -> int:
    if state.status != "done":
        can_resume = state.status != "cancelled" and not state.bad_input
        hint = f" To go on: {_resume_hint(arguments, run)}" if can_resume else ""
        say(f"probedeck: {state.reason or f'Run {run.id} is {state.status}.'}{hint}")
        return 2 if state.bad_input else 1
    if state.errors:
        latest = latest_records(run.table("records"))
        example = next(doc["error"] for doc in latest.values() if "error" in doc)
        can_retry = spec_of(run).kind == "run"
        hint = f" To try them again: {_resume_hint(arguments, run)}" if can_retry else ""
        say(f"probedeck: {state.errors:,} records ended in errors, such as: {example}{hint}")
    return 1 if state.errors else 0


def show_runs(arguments: Namespace, folders: Sequence[RunFolder], several: bool = False) -> None:
    """With `several`, --json prints a list, however many runs there are."""
    if listener := LISTENER.get():
        listener.runs += folders
    described = []
    for run in folders:
        state, spec = run.state(), spec_of(run)
        described.append(own := summary(run, state, arguments.json))
        if spec.kind == "finetune":
            made = evaluations(Store(arguments.store), run)
            own["evaluations"] = {name: each.id for name, each in made.items()}
        if arguments.json:
            continue
        cached = f" · {state.cached:,} from the cache" if state.cached else ""
        model = "@".join(filter(None, [spec.settings.model, spec.settings.revision]))
        title = filter(None, [spec.study, spec.template if run.experiments else None, model])
        print(visible(f"{run.id}  {' · '.join(title)} · {progress_text(state)}{cached}"))
        if rounding := describe_rounding(state.model):
            print(rounding)
        if own.get("checkpoint"):
            print(visible(f"checkpoint: {own['checkpoint']}"))
    if arguments.json:
        print_json(described if several else described[0])


def see_through(arguments: Namespace, folders: Sequence[RunFolder], several: bool = False) -> int:
    status = follow_whole(arguments, folders)
    show_runs(arguments, folders, several)
    return status


def follow_whole(arguments: Namespace, folders: Sequence[RunFolder]) -> int:
    """Wait for runs unless detached, and then for the evaluations of the finetunes among them."""
    if getattr(arguments, "detach", False):
        return 0
    if (status := follow(arguments, folders)) == 130:
        return status
    ids = {run.id for run in folders}
    parts = [run for run in with_parts(Store(arguments.store), folders) if run.id not in ids]
    return max(status, follow(arguments, parts)) if parts else status
