"""Starting, stopping and waiting for stored runs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from probedeck.engine.backends.api import providers
from probedeck.engine.core.backend import Channel, all_answers
from probedeck.engine.core.spec import FINISH, MARKER, spec_of
from probedeck.engine.process.client import Engine
from probedeck.engine.runs import reuse
from probedeck.engine.runs.finding import finetune_of, with_parts
from probedeck.engine.runs.finetune import create_evaluations
from probedeck.engine.runs.spending import cap, current_settings
from probedeck.errors import InputError, ProbedeckError, warn_user
from probedeck.store.files import write_json
from probedeck.store.run import RunFolder, RunState, Status
from probedeck.store.store import Store, remember


def start(store: Store, run: RunFolder) -> None:
    """Queue what is left of a run, or of a finished finetune's evaluations."""
    state, spec = run.state(), spec_of(run)
    if state.status == "done" and (not state.errors or spec.kind == "import"):
        if spec.kind == "finetune" and not spec.unbundled:
            with store.alone():  # An evaluation that was deleted is made again.
                create_evaluations(store, run, state.model, current_settings(run).device)
        for part in with_parts(store, [run])[1:]:
            if part.state().status != "cancelled":
                start(store, part)
        return
    if spec.kind == "import":
        raise InputError(
            f"Run {run.id} is an import, so no model can go on with it. Import it again."
        )
    if state.status == "cancelled":
        remedy = "Start a new one: what it had done comes from the cache"
        if spec.kind == "finetune":
            remedy = f"Start a new one, or evaluate it with `probedeck finish {run.id}`"
        raise InputError(f"Run {run.id} was cancelled. {remedy}.")
    if spec.unbundled:
        # Its settings are a stranger's: they could send this user's key to any server.
        raise InputError(
            f"Run {run.id} came from a bundle. Use `probedeck rerun` to run its prompts."
        )
    if spec.settings.provider != "local" and not state.live:
        settings = current_settings(run)
        providers.check_budget(replace(settings, budget=state.budget))
        if settings.price != run.execution.get("price", spec.settings.price):
            run.set_execution(run.execution | {"price": settings.price})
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


def annotate(store: Store, run: RunFolder, name: str | None, note: str | None) -> None:
    """None leaves either as it is, and an empty text removes it."""
    if name is not None and name != (run.name or ""):
        if name == "last" or any(name in (o.id, o.name) for o in store.runs() if o.id != run.id):
            raise InputError(f"The name {name!r} is taken. Choose another.")
        run.rename(name)
    if note is not None:
        run.set_note(note)


def finish(store: Store, run: RunFolder) -> RunFolder:
    """End a finetune at its present step, or else at its last checkpoint, and evaluate it."""
    state = (run := finetune_of(store, run)).state()
    if state.status == "done":
        start(store, run)
        return run
    is_saved = any(run.path.glob(f"checkpoints/*/{MARKER}")) or (run.path / "last").is_dir()
    if not (is_saved or (state.status == "running" and state.completed)):
        remedy = "Start a new one" if state.status == "cancelled" else "Let it train, or cancel it"
        raise InputError(f"Finetune {run.id} has no trained weights to evaluate. {remedy}.")
    write_json(run.path / FINISH, {})
    Engine(store).submit(run.id)
    return run


def start_all(store: Store, runs: Sequence[RunFolder], budget: float | None = None) -> None:
    """Among several, those that cannot go on are passed over."""
    ours = [run for run in runs if not (spec_of(run).unbundled or spec_of(run).kind == "import")]
    if budget is not None and ours:
        cap(ours, budget)
    for run in runs if len(runs) == 1 else (r for r in ours if r.state().status != "cancelled"):
        start(store, run)


def is_final(run: RunFolder) -> bool:
    """Whether an earlier run can be reused as it is, without any request."""
    state, settings = run.state(), spec_of(run).settings
    return state.completed >= state.items and not providers.is_users_own(settings)


def still_stands(run: RunFolder) -> bool:
    """Whether an earlier run may be reused. A user's own server must still answer as it did."""
    state, settings = run.state(), spec_of(run).settings
    if not providers.is_users_own(settings) or state.completed < state.items:
        return True  # What is left of a run is tested when it goes on.
    from probedeck.engine.backends.api.backend import ApiBackend  # Slow to load.

    requests, before = reuse.sample_of(run.table("records").after(), settings)
    backend = ApiBackend(Channel())
    try:
        backend.load(settings)
        now = all_answers(backend, requests, settings)
    except ProbedeckError:
        warn_user(
            f"Run {run.id} is reused. Its server does not answer now, so probedeck could not check "
            "that it still gives the same replies."
        )
        return True
    return not reuse.differing(before, now)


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
