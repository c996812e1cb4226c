"""Starting, stopping and describing runs: what the console and the command line both do."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

from probedeck.engine.process.client import Engine
from probedeck.engine.settings import Settings
from probedeck.errors import InputError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Study, Wording
from probedeck.store.files import Doc
from probedeck.store.recent import remember
from probedeck.store.run import RunFolder, RunState, Status
from probedeck.store.store import Store
from probedeck.version import __version__

POLL_SECONDS = 0.1


def freeze(study: Study, template: str | None = None, wording: Wording | None = None) -> Doc:
    """What a run keeps of its study, so that later edits to the file change nothing."""
    frozen: Doc = {
        "study": study.name,
        "source": asdict(study.source),
        "data": study.data_path,
        "caveat": study.data.caveat if study.data else None,
        "group_by": study.group_by,
        "stratify_by": study.stratify_by,
        "rules": study.rules.to_doc(),
        "max_new_tokens": study.max_new_tokens,
    }
    if template is not None:
        frozen |= {
            "template": template,
            "template_text": (wording or study.templates[template]).prompt.text,
        }
    return frozen


def plan_study(study: Study, selection: Selection) -> tuple[Doc, list[Item]]:
    spec = freeze(study, study.template_name(selection.template))
    return {**spec, "selection": asdict(selection)}, list(study.items(selection))


def fit_settings(settings: Settings, spec: Doc, items: list[Item]) -> Settings:
    """Checked settings, with what they leave open taken from the study."""
    kinds = {item.kind for item in items}
    if "pair" in kinds:
        settings = replace(settings, mode="score")
    if "text" in kinds and settings.mode == "score":
        raise InputError("Free-text items have no options to score. Use --mode generate.")
    settings = settings.checked()
    return replace(settings, max_new_tokens=settings.max_new_tokens or spec["max_new_tokens"])


def create_run(store: Store, spec: Doc, items: list[Item], settings: Settings) -> RunFolder:
    """Store a run that is ready to start."""
    settings = fit_settings(settings, spec, items)
    spec = {**spec, "kind": "run", "probedeck": __version__, "settings": settings.to_doc()}
    state = RunState(items=len(items) * settings.repeats)
    return store.add_run(spec, state, {"items": (item.to_doc() for item in items)})


def start(store: Store, run: RunFolder) -> None:
    """Queue a run, unless it has nothing left to do."""
    state = run.state()
    if state.status == "done" and (not state.errors or run.spec["kind"] == "import"):
        return
    if state.status == "cancelled":
        raise InputError(
            f"Run {run.id} was cancelled. Start a new one: what it had done comes from the cache."
        )
    Engine(store).submit(run.id)
    if "trial" not in run.spec:
        remember(store)


def halt(store: Store, run: RunFolder, status: Status) -> None:
    """Pause or cancel a run. One that has ended stays as it is."""
    if Engine(store).halt(run.id, status) or status == "paused":
        return
    state = run.state()
    if state.status not in ("done", status):
        with run.table("records", writable=True):
            run.save_state(replace(state, status=status, reason=None))


def wait(run: RunFolder, on_state: Callable[[RunState], None] = lambda _: None) -> RunState:
    while True:
        state = run.state()
        on_state(state)
        if not state.live:
            return state
        time.sleep(POLL_SECONDS)


def listed(runs: Iterable[RunFolder]) -> list[RunFolder]:
    """Without the quick tries from the editor, which have their own history."""
    return [run for run in runs if "trial" not in run.spec]


def summary(run: RunFolder, state: RunState | None = None) -> Doc:
    state, spec = state or run.state(), run.spec
    described: Doc = {
        "id": run.id,
        "kind": spec["kind"],
        "study": spec["study"],
        "template": spec.get("template"),
        "model": spec["settings"]["model"],
        "mode": spec["settings"]["mode"],
        "created": spec["created"],
        "status": state.status,
        "items": state.items,
        "completed": state.completed,
        "errors": state.errors,
        "cached": state.cached,
        "reason": state.reason,
        "warnings": state.warnings,
        "backend": state.model,
    }
    if spec["kind"] == "finetune":
        best = run.path / "best"
        described["checkpoint"] = str(best) if best.is_dir() else None
    if "evaluates" in spec:
        described["evaluates"] = spec["evaluates"]
    return described
