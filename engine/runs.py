"""Starting, stopping and describing runs: what the console and the command line both do."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path

from probedeck.engine.api import providers
from probedeck.engine.process.client import Engine
from probedeck.engine.results import Results
from probedeck.engine.settings import Settings
from probedeck.engine.signature import signature
from probedeck.errors import InputError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection, balanced_order, matches, resolve_where
from probedeck.prompts.source import Source
from probedeck.prompts.study import Study, Wording
from probedeck.prompts.studyfile import DEFAULT_MAX_NEW_TOKENS, parse_study
from probedeck.store.cache import digest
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


def frozen_study(folder: RunFolder) -> Study:
    spec = folder.spec
    if "source" not in spec:
        raise InputError(f"Run {folder.id} has no study. Import its file again with --study STUDY.")
    source = Source(**spec["source"])
    if "unbundled" in spec and "data" in source.parse():
        raise InputError(f"Run {folder.id} came from a bundle, without its study's data file.")
    return parse_study(source, spec["data"])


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
    if settings.provider != "local":
        if "pair" in kinds and settings.endpoint == "chat":
            raise InputError("A chat endpoint cannot score sentences. Use --endpoint completions.")
        settings = providers.checked(settings)
    return replace(settings, max_new_tokens=settings.max_new_tokens or spec["max_new_tokens"])


def create_run(store: Store, spec: Doc, items: list[Item], settings: Settings) -> RunFolder:
    """Store a run that is ready to start."""
    settings = fit_settings(settings, spec, items)
    spec = {**spec, "kind": "run", "probedeck": __version__, "settings": settings.to_doc()}
    state = RunState(items=len(items) * settings.repeats, budget=settings.budget)
    return store.add_run(spec, state, {"items": (item.to_doc() for item in items)})


def start(store: Store, run: RunFolder, budget: float | None = None) -> None:
    """Queue a run, unless it has nothing left to do."""
    state = run.state()
    if state.status == "done" and (not state.errors or run.spec["kind"] == "import"):
        return
    if run.spec["kind"] == "import":
        raise InputError(
            f"Run {run.id} is an import, so no model can go on with it. Import it again."
        )
    if state.status == "cancelled":
        raise InputError(
            f"Run {run.id} was cancelled. Start a new one: what it had done comes from the cache."
        )
    if "unbundled" in run.spec:
        # Its settings are a stranger's: they could send this user's key to any server.
        raise InputError(
            f"Run {run.id} came from a bundle. Use `probedeck rerun` to run its prompts."
        )
    if budget is not None:
        providers.check_budget(
            replace(Settings.from_doc(run.spec["settings"]), budget=budget).checked(), budget
        )
        with run.table("records", writable=True):
            run.save_state(replace(state, budget=budget))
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


def plan_rerun(results: Results, selection: Selection) -> tuple[Doc, list[Item]]:
    """A stored run's own prompts, for another model."""
    old = results.folder.spec
    kept = ("study", "source", "data", "caveat", "group_by", "template", "template_text", "ids")
    spec = {key: old[key] for key in kept if key in old} | {
        "rules": results.extractor.rules.to_doc(),
        "max_new_tokens": old.get("max_new_tokens", DEFAULT_MAX_NEW_TOKENS),
        "selection": asdict(selection),
        "prompts_of": results.folder.id,
    }
    if "unbundled" in old:
        spec.pop("source", None)  # Its paths are a stranger's.
    where = resolve_where(selection.where, results.levels())
    docs = {doc["id"]: doc for doc in results.items if matches(doc["factors"], where)}
    if not docs or (selection.sample is not None and selection.sample < 1):
        raise InputError("That selects no item. Loosen the filter or enlarge the sample.")
    factors = {key: doc["factors"] for key, doc in docs.items()}
    order = balanced_order(factors, old.get("stratify_by") or old["group_by"], selection.seed)
    return spec, [Item.from_doc(docs[key]) for key in order[: selection.sample]]


def find_or_create(
    store: Store,
    spec: Doc,
    items: list[Item],
    settings: Settings,
    among: list[RunFolder] | None = None,
) -> RunFolder:
    """The run that did just this before, so that repeating a series of runs resumes it."""
    settings = fit_settings(settings, spec, items)
    folder = Path(settings.model)
    # A folder may have been retrained since.
    saved = (
        [p.stat().st_mtime_ns for p in sorted(folder.iterdir())] if folder.is_absolute() else None
    )
    docs = [item.to_doc() for item in items]
    wanted = digest([docs, settings.to_doc(), spec["rules"], spec.get("trial"), saved])
    for run in store.runs() if among is None else among:
        if run.spec.get("digest") == wanted and run.state().status != "cancelled":
            return run
    return create_run(store, {**spec, "digest": wanted}, items, settings)


def listed(runs: Iterable[RunFolder]) -> list[RunFolder]:
    """Without the quick tries from the editor, which have their own history."""
    return [run for run in runs if "trial" not in run.spec]


def summary(run: RunFolder, state: RunState | None = None) -> Doc:
    state, spec = state or run.state(), run.spec
    described: Doc = {
        "id": run.id,
        "name": run.name,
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
        "model_seconds": state.model_seconds,
        "signature": signature(run, state),
    }
    if spec["kind"] == "finetune":
        best = run.path / "best"
        described["checkpoint"] = str(best) if best.is_dir() else None
    if spec["settings"].get("price"):
        described |= {"spent": state.spent, "budget": state.budget}
    if "evaluates" in spec:
        described["evaluates"] = spec["evaluates"]
    return described
