"""Probes: studies that are run on a model again and again while it trains."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from probedeck.engine.core.spec import Origin, RunSpec, spec_of
from probedeck.engine.runs.finding import derived
from probedeck.engine.runs.planning import Plan, create, fitted, plan_study
from probedeck.errors import InputError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.study import Study
from probedeck.prompts.tables.examples import example_of, seen_as
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

USUAL_SAMPLE = 500
TRAINED = "trained"
"""The factor that a probe's items gain if some of them are among the training examples."""


class Probe(NamedTuple):
    study: Study
    selection: Selection
    settings: Doc
    """Such as the mode. The model and its way of running are the finetune's."""


class Point(NamedTuple):
    probe: int
    """Its place among the finetune's probes."""
    step: int
    run: RunFolder


def with_probes(finetune: Plan, probes: Sequence[Probe]) -> Plan:
    if not probes and finetune.spec.recipe and finetune.spec.recipe.probe_steps:
        raise InputError("--probe-steps needs a --probe STUDY.")
    trained = {seen_as(row) for row in finetune.examples if row["split"] == "train"}
    plans, warnings = [_plan(finetune, probe) for probe in probes], list(finetune.warnings)
    for index, plan in enumerate(plans):
        seen = [seen_as(example_of(item)) in trained for item in plan.items]
        if any(seen):
            warnings.append(
                f"{sum(seen):,} of the {len(seen):,} items that probe {plan.spec.study} are "
                f"trained on. The factor `{TRAINED}` tells them from the others."
            )
            items = [
                replace(item, factors=item.factors | {TRAINED: each})
                for item, each in zip(plan.items, seen, strict=True)
            ]
            plans[index] = replace(plan, items=items)
    return replace(finetune, probes=plans, warnings=warnings)


def _plan(finetune: Plan, probe: Probe) -> Plan:
    selection = probe.selection
    selection = replace(selection, sample=USUAL_SAMPLE) if selection.sample is None else selection
    settings = replace(finetune.spec.settings, bos="auto", seed=selection.seed, **probe.settings)
    plan = plan_study(probe.study, selection, settings)
    if "mode" not in probe.settings and all(item.options for item in plan.items):
        # Scores give every item an answer, also before the model has learnt how to give one.
        plan = plan.on(replace(plan.spec.settings, mode="score"))
    return fitted(plan)


def create_point(
    store: Store, finetune: RunFolder, probe: int, step: int, thinking: str | None = None
) -> RunFolder:
    """`thinking` is what a reasoning model trains with."""
    doc, trained = finetune.table("probes").after()[probe], spec_of(finetune)
    origin = Origin("probe", finetune.id, trained.settings.model, step)
    spec = RunSpec.from_doc(doc["spec"])
    spec = replace(spec, origin=origin, extras=spec.extras | {"probe": probe})
    if thinking and spec.settings.mode == "generate":
        spec = replace(spec, settings=replace(spec.settings, thinking=thinking))
    if step:  # Only an adapter is kept there. No other weights may ever answer for this run.
        folder = str(finetune.path / f"step-{step}")
        settings = replace(spec.settings, model=folder, revision=None)
        spec = replace(spec, settings=settings, folder_stamp=None)
    return create(store, Plan(spec, list(map(Item.from_doc, doc["items"]))))


def points(store: Store, finetune: RunFolder) -> list[Point]:
    """By probe, and then by step."""
    found = [
        Point(spec.extras["probe"], spec.origin.step or 0, run)
        for run, spec in derived(store, finetune, "probe")
        if spec.origin
    ]
    return sorted(found, key=lambda point: (point.probe, point.step))
