"""Starting, stopping and waiting for stored runs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from probedeck.engine.backends.api import providers
from probedeck.engine.core.spec import spec_of
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import with_parts
from probedeck.errors import InputError
from probedeck.store.recent import remember
from probedeck.store.run import RunFolder, RunState, Status
from probedeck.store.store import Store


def start(store: Store, run: RunFolder, budget: float | None = None) -> None:
    """Queue what is left of a run, or of a finished finetune's evaluations."""
    state, spec = run.state(), spec_of(run)
    if state.status == "done" and (not state.errors or spec.kind == "import"):
        for part in with_parts(store, [run])[1:]:
            if part.state().status != "cancelled":
                start(store, part)
        return
    if spec.kind == "import":
        raise InputError(
            f"Run {run.id} is an import, so no model can go on with it. Import it again."
        )
    if state.status == "cancelled":
        raise InputError(
            f"Run {run.id} was cancelled. Start a new one: what it had done comes from the cache."
        )
    if spec.unbundled:
        # Its settings are a stranger's: they could send this user's key to any server.
        raise InputError(
            f"Run {run.id} came from a bundle. Use `probedeck rerun` to run its prompts."
        )
    if budget not in (None, state.budget):
        settings = replace(spec.settings, **run.execution, budget=budget)
        providers.check_budget(settings.checked(), budget)
        if state.live:
            raise InputError(f"Run {run.id} is {state.status}. Pause it to change its budget.")
        with run.table("records", writable=True):
            run.save_state(replace(state, budget=budget))
    Engine(store).submit(run.id)
    if not spec.is_try:
        remember(store)


def halt(store: Store, run: RunFolder, status: Status) -> None:
    """Pause or cancel a run. One that has ended stays as it is."""
    if Engine(store).halt(run.id, status) or status == "paused":
        return
    state = run.state()
    if state.status not in ("done", status):
        with run.table("records", writable=True):
            run.save_state(replace(state, status=status, reason=None))


def start_all(store: Store, runs: Sequence[RunFolder], budget: float | None = None) -> None:
    """Among several, those that cannot go on are passed over."""
    for run in runs:
        spec = spec_of(run)
        stuck = spec.unbundled or spec.kind == "import" or run.state().status == "cancelled"
        if len(runs) == 1:
            start(store, run, budget)
        elif not stuck:
            start(store, run, budget if spec.settings.provider != "local" else None)


def halt_all(store: Store, runs: Sequence[RunFolder], status: Status) -> None:
    """From the back, so that a waiting run does not take the device of one that has stopped."""
    for run in reversed(with_parts(store, runs)):
        halt(store, run, status)


def wait(
    run: RunFolder, on_state: Callable[[RunState], None] = lambda _: None, poll: float = 0.1
) -> RunState:
    start = time.monotonic()
    while True:
        state = run.state()
        on_state(state)
        if not state.live:
            return state
        time.sleep(min(poll, 0.02 + (time.monotonic() - start) / 100))  # A short run ends sooner.
