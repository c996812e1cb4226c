"""Experiments: named sets of runs, which `@NAME` stands for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs.finding import experiments
from probedeck.engine.runs.planning import Plan, plan_study
from probedeck.engine.services.forecast import Forecast
from probedeck.engine.services.launch import Approve, by_model, launch, model_key
from probedeck.errors import InputError, warn_user
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.study import Study
from probedeck.store.files import timestamp
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

_OWN = " own"
"""Ends the place of a run that an experiment began, and did not just take in."""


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
        found = [each.for_model(each.model) for each in found]
    return list({(each.model, each.revision): each for each in found}.values())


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
    enrol = partial(_enrol, store, name, foreseen.plans)
    return launch(store, foreseen.plans, approve, reuse=True, enrol=enrol)


def _enrol(
    store: Store, name: str, plans: Sequence[Plan], runs: list[RunFolder], new: set[str]
) -> None:
    fresh, now, outdated = {run.id for run in runs}, timestamp(), []
    others = by_model(run for run in experiments(store).get(name, []) if run.id not in fresh)
    for index, (run, plan) in enumerate(zip(runs, plans, strict=True)):
        place = f"{now} {index:06}"
        for old, spec in others.get(model_key(plan.spec), ()):
            if _slot(spec) == _slot(plan.spec) and (held := old.experiments.get(name)):
                place = held.removesuffix(_OWN)
                old.join(name, None)
                outdated.append(old.id)
        if name not in run.experiments:
            own = run.id in new or any(is_own(run, other) for other in run.experiments)
            run.join(name, place + _OWN if own else place)
    if outdated:
        warn_user(
            f"These runs take the place of {', '.join(outdated)} in @{name}. The older ones stay "
            "in the store, and their second readers do not carry over. To keep both sets, give "
            "this experiment another name."
        )


def is_own(run: RunFolder, experiment: str) -> bool:
    """Whether a member is known to have been begun by experiments."""
    return run.experiments[experiment].endswith(_OWN)


def _slot(spec: RunSpec) -> tuple[object, ...]:
    settings = replace(spec.settings, max_new_tokens=None, cache=True)
    bare = replace(spec, template_text=None, settings=settings)
    return bare.identity(), spec.rules.scoring, spec.data, spec.extras | {"command": None}
