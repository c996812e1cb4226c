"""Experiments: named sets of runs, which `@NAME` stands for."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs.finding import described, experiments
from probedeck.engine.runs.planning import Plan, plan_study
from probedeck.engine.services.forecast import Forecast
from probedeck.engine.services.launch import Approve, launch
from probedeck.errors import FileWarning, InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Study
from probedeck.store.files import timestamp
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

_ONLY_LOCAL = (
    *("revision", "quantize", "bos", "dtype", "device", "batch_size", "fast", "chat"),
    *("masking", "until", "products", "sampler"),
)
_ONLY_SERVED = ("base_url", "budget", "request_fields", "endpoint", "concurrency", "timeout")


def _or(given: Sequence[str], default: str | None) -> Sequence[str | None]:
    return given if given else (default,)


def each_model(
    settings: Settings, models: Sequence[str], revisions: Sequence[str] = ()
) -> list[Settings]:
    """Where local and served models are mixed, each takes the options that are meant for it."""
    found = [
        replace(settings, model=model, revision=revision)
        for model, revision in product(models, _or(revisions, settings.revision))
    ]
    if len({each.provider == "local" for each in found}) > 1:
        for index, each in enumerate(found):
            foreign = _ONLY_SERVED if each.provider == "local" else _ONLY_LOCAL
            found[index] = replace(each, **{name: getattr(Settings, name) for name in foreign})
    return [each for index, each in enumerate(found) if each not in found[:index]]


def plan_experiment(
    study: Study,
    selection: Selection,
    settings: Settings,
    models: Sequence[str],
    templates: Sequence[str] = (),
    revisions: Sequence[str] = (),
) -> list[Plan]:
    """A plan for each combination, model by model."""
    worded = [
        plan_study(study, replace(selection, template=template), settings)
        for template in dict.fromkeys(_or(templates, selection.template))
    ]
    return [plan.on(each) for each in each_model(settings, models, revisions) for plan in worded]


def checked_name(name: str) -> str:
    if not (bare := name.removeprefix("@").strip()) or not bare.isprintable():
        raise InputError(f"{name!r} cannot name an experiment. Give some letters or digits.")
    return bare


def launch_experiment(
    store: Store, name: str, foreseen: Forecast, approve: Approve | None = None
) -> list[RunFolder]:
    """Start what has not been done. The experiment keeps its other runs, but for any that one of
    these does over with other items, wording or rules."""
    name = checked_name(name)
    members = list(described(experiments(store).get(name, [])))
    runs, now = launch(store, foreseen.plans, approve, reuse=True), timestamp()
    fresh = {run.id for run in runs}
    outdated = []
    for index, (run, plan) in enumerate(zip(runs, foreseen.plans, strict=True)):
        place = run.experiments.get(name) or f"{now} {index:06}"
        for old, spec in members:
            if old.id not in fresh and name in old.experiments and _slot(spec) == _slot(plan.spec):
                place = old.experiments[name]
                old.join(name, None)
                outdated.append(old.id)
        run.join(name, place)
    if outdated:
        warnings.warn(
            f"These runs take the place of {', '.join(outdated)} in @{name}. The older ones stay "
            "in the store, and their overrides and second readers do not carry over. To keep both "
            "in view, choose another --name.",
            FileWarning,
            stacklevel=2,
        )
    return runs


def _slot(spec: RunSpec) -> tuple[object, ...]:
    bare = replace(spec, template_text=None, settings=replace(spec.settings, max_new_tokens=None))
    return bare.identity(), spec.rules.scoring, spec.data, spec.extras | {"command": None}
