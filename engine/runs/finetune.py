"""Planning a finetune, the probes that are run while it trains, and its evaluations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import Origin, RunSpec, spec_of
from probedeck.engine.runs.finding import derived, evaluations
from probedeck.engine.runs.planning import Plan, check_mode, create, fitted, plan_study
from probedeck.engine.runs.recounting import row_digests
from probedeck.errors import InputError
from probedeck.prompts.files.folders import find_files, passed_over
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection, Where, resolve_where
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.sampling import WEIGHT
from probedeck.prompts.study.study import Study
from probedeck.prompts.tables.examples import (
    Example,
    example_of,
    items_of,
    leaks,
    near_leaks,
    replies_of,
    seen_as,
    split_off,
    target_of,
)
from probedeck.prompts.tables.training_files import read_examples
from probedeck.store.run import ModelFacts, RunFolder
from probedeck.store.store import Store
from probedeck.version import __version__


def plan_file(
    train: Path,
    validation: str | Path | None,
    test: Sequence[str | Path] | None,
    changes: Mapping[str, Any],
    settings: Settings,
    encoding: str | None = None,
    columns: Sequence[str] = (),
) -> Plan:
    recipe, warnings = Recipe.of(changes), list[str]()

    def read(path: Path) -> list[Example]:
        return read_examples(path, encoding, columns, warnings.append, recipe.allowed)

    training = read(train)
    if validation:
        held_out = read(Path(validation))
    else:
        training, held_out = split_off(training, recipe.seed, str(train))
    sides, caveat = [(training, held_out)], None
    if test:
        files, tests = find_files(test), []
        warnings += passed_over(test, files.values())
        for name, path in files.items():
            own = {"file": name} if len(files) > 1 else {}
            tests += [each | own | {"factors": each["factors"] | own} for each in read(path)]
        # The validation set chooses the checkpoint, so the test must stand apart from it too.
        sides.append((training + held_out, tests))
    elif validation:
        tests = held_out
        caveat = "These validation items chose the checkpoint, so the score is probably too high."
    else:
        training, tests = split_off(training, recipe.seed, str(train))
    longest = max(len(each["target"].encode()) for each in (*training, *held_out, *tests))
    spec = RunSpec(
        train.name,
        settings,
        "finetune",
        caveat=caveat,
        group_by=["file"] if "file" in tests[0] else [],
        rules=Rules(match="exact"),  # A model that is taught targets must give them word for word.
        max_new_tokens=min(recipe.max_length, 2 * longest + 8),
        recipe=recipe,
    )
    plan = Plan(spec, items_of(tests), _rows(training, held_out), warnings=warnings)
    if len(kinds := {item.kind for item in plan.items}) > 1:
        raise InputError("Some test items are plain text, and others have a prompt. Give one kind.")
    if kinds == {"passage"} and settings.chat == "on":
        raise InputError("Plain text is not put into a chat template. Leave out --chat on.")
    return _without_leaks(plan, sides, "Remove them from one of the files")


def plan_items(
    study: Study,
    selection: Selection,
    hold_out: Where,
    changes: Mapping[str, Any],
    settings: Settings,
) -> Plan:
    """Train on a study's prompts and golds, and test on the items that `hold_out` matches."""
    if not hold_out:
        raise InputError(
            f"{study.name} has no training data apart from its items. Name the ones to keep for "
            "the test, with --hold-out FACTOR=LEVEL."
        )
    shown = study.templates[study.template_name(selection.template)].demonstrations
    rows = set(row_digests(shown.data) if shown and shown.data else ())
    if rows and study.data and not rows.isdisjoint(row_digests(study.data)):
        raise InputError(
            "Some demonstrations are among the items, so training prompts could show the answers "
            "of the test. Draw them from a file of their own."
        )
    recipe = Recipe.of(changes)
    # In an order of its own, or a probe's sample would be the start of the training sample.
    selection = replace(selection, seed=selection.seed + 1)
    whole = plan_study(study, replace(selection, sample=None), replace(settings, bos=study.bos))
    cells = study.select(replace(selection, sample=None))
    held = study.passing(cells, hold_out)
    by_id = {item.id: item for item in whole.items}
    others = {key: cell for key, cell in cells.items() if key not in held and target_of(by_id[key])}
    if not (held and others):
        missing = "with a gold to train on" if held else "to test on"
        raise InputError(f"That leaves no item {missing}. Change --hold-out or --where.")
    taken = study.among(held).take(selection.sample) | study.among(others).take(selection.sample)
    tests = [replace(by_id[k], sample_weight=taken[k].get(WEIGHT, 1.0)) for k in held if k in taken]
    seen = [example_of(by_id[key]) for key in others if key in taken]
    for name in (n for key in others for n, turn in by_id[key].turns.items() if not turn["gold"]):
        raise InputError(
            f"The turn {name} has no gold to train on. Give it one, or make it an assistant's turn."
        )
    factors = {name: own for name, own in hold_out.items() if name in study.levels}
    named = hold_out | resolve_where(factors, study.levels)
    held_out = ";".join(f"{name}={','.join(levels)}" for name, levels in named.items())
    spec = replace(
        whole.spec,
        kind="finetune",
        selection=selection,
        recipe=recipe,
        extras={**whole.spec.extras, "held_out": held_out},
    )
    plan = Plan(spec, tests, _rows(*split_off(seen, recipe.seed, study.name)))
    remedy = "Hold out a factor that changes the prompt"
    asked = [reply for item in tests for reply in replies_of(example_of(item))]
    return _without_leaks(plan, [(seen, asked)], remedy)


def _rows(training: list[Example], validation: list[Example]) -> list[dict[str, Any]]:
    splits = (("train", training), ("validation", validation))
    return [{**example, "split": split} for split, part in splits for example in part]


def _without_leaks(
    plan: Plan, sides: list[tuple[list[Example], list[Example]]], remedy: str
) -> Plan:
    """`sides` pair what is seen with what must not be. An allowed leak is told in every report."""
    found = " ".join(dict.fromkeys(filter(None, (leaks(*pair) for pair in sides))))
    if not found:
        near = dict.fromkeys(filter(None, (near_leaks(*pair) for pair in sides)))
        return replace(plan, warnings=[*plan.warnings, *near])
    if plan.spec.recipe and "leaks" not in plan.spec.recipe.allowed:
        raise InputError(f"{found} {remedy}, or go on with --allow leaks.")
    caveat = " ".join(filter(None, [plan.spec.caveat, found]))
    return replace(plan, spec=replace(plan.spec, caveat=caveat))


def settings_for_use(trained: RunSpec, facts: ModelFacts, model: str) -> Settings:
    """How to run a folder that a finetune made, so that it meets what it was trained on."""
    given = trained.settings
    # Whole weights stay in fp32, since a model that was trained in bf16 may overflow in fp16.
    dtype = facts.get("dtype", "auto") if trained.recipe and trained.recipe.lora else "fp32"
    thinking = facts.get("thinking") or "auto"
    return Settings(
        model,
        dtype=dtype,
        chat=given.chat,
        bos=given.bos,
        thinking=thinking,
        quantize=given.quantize,
        max_new_tokens=given.max_new_tokens,
    )


def create_evaluations(
    store: Store, finetune: RunFolder, facts: ModelFacts, device: str
) -> list[RunFolder]:
    made, trained = evaluations(store, finetune), spec_of(finetune)
    items = [Item.from_doc(doc) for doc in finetune.table("tests").after()]
    if ended_at := facts.get("ended_at"):
        caveat = f"{trained.caveat or ''} Training was ended by hand, at step {ended_at}.".strip()
        trained = replace(trained, caveat=caveat, extras=trained.extras | {"ended_at": ended_at})
    # The best comes second, so that it is the store's `last` run.
    for name in ["best"] if facts["best"]["step"] == facts["last"]["step"] else ["last", "best"]:
        if name not in made:
            origin = Origin(name, finetune.id, trained.settings.model)
            settings = settings_for_use(trained, facts, str(finetune.path / name))
            spec = replace(trained, kind="run", origin=origin, probedeck=__version__)
            made[name] = create(
                store, fitted(Plan(spec, items).on(replace(settings, device=device)))
            )
    return [run for run in made.values() if run.state().status not in ("done", "cancelled")]


class LogEntry(TypedDict, total=False):
    """A step's figures, or what was found at a validation."""

    step: int
    loss: float
    lr: float
    tokens_per_second: float
    memory: int
    validation: dict[str, float]
    samples: list[dict[str, str]]
    resumed: bool


def history(entries: Sequence[Mapping[str, object]]) -> list[LogEntry]:
    """A finetune's log without the steps that were lost in a crash and then done again."""
    kept: list[LogEntry] = []
    for entry in cast(Sequence[LogEntry], entries):
        if entry.get("resumed"):
            kept = [old for old in kept if 0 < entry["step"] >= old["step"]]
        else:
            kept.append(entry)
    return kept


USUAL_SAMPLE = 500
TRAINED = "trained"
"""The factor that a probe's items gain if some of them are among the training examples."""


class Probe(NamedTuple):
    study: Study
    selection: Selection
    settings: Mapping[str, Any]
    """Such as the mode. The model and its way of running are the finetune's."""


class Point(NamedTuple):
    probe: int
    """Its place among the finetune's probes."""
    step: int
    run: RunFolder


def with_probes(finetune: Plan, probes: Sequence[Probe]) -> Plan:
    if not probes and finetune.spec.recipe and finetune.spec.recipe.probe_steps:
        raise InputError("--probe-steps has no probe to run. Name a study with --probe.")
    rows = [row for row in finetune.examples if row["split"] == "train"]
    trained = {seen_as(reply) for row in rows for reply in replies_of(row)}
    plans, warnings = [_plan(finetune, probe) for probe in probes], list(finetune.warnings)
    for index, plan in enumerate(plans):
        seen = [seen_as(example_of(item)) in trained for item in plan.items]
        if any(seen):
            warnings.append(
                f"The training data hold {sum(seen):,} of the {len(seen):,} items of the probe "
                f"{plan.spec.study}. Group by the factor `{TRAINED}` to see the others apart."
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
    own = {"bos": "auto", "seed": selection.seed, "max_new_tokens": None, **probe.settings}
    settings = replace(finetune.spec.settings, **own)
    plan = plan_study(probe.study, selection, settings)
    check_mode(probe.settings.get("mode"), plan.items)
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
        spec = replace(spec, settings=spec.settings.for_model(folder), folder_stamp=None)
    return create(store, Plan(spec, list(map(Item.from_doc, doc["items"]))))


def points(store: Store, finetune: RunFolder) -> list[Point]:
    """By probe, and then by step."""
    found = [
        Point(spec.extras["probe"], spec.origin.step or 0, run)
        for run, spec in derived(store, finetune, "probe")
        if spec.origin
    ]
    return sorted(found, key=lambda point: (point.probe, point.step))
