"""Setting up a finetune, on the constituency study or on a user's file, and its evaluations."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from probedeck.engine.recipe import Recipe
from probedeck.engine.runs import create_run, freeze
from probedeck.engine.settings import Settings
from probedeck.errors import InputError
from probedeck.prompts.constituency.corpus import read_corpus
from probedeck.prompts.constituency.splits import Condition, examples
from probedeck.prompts.examples import read_examples
from probedeck.prompts.item import Item
from probedeck.prompts.rules import Rules
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Study
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store
from probedeck.version import __version__

TEST_SPLITS = ["novel-words", "observed-words", "first-word"]
Plan = tuple[Doc, list[Doc], list[Item]]
"""A finetune's description, its training and validation examples, and its test items."""


def check_trainable(study: Study) -> None:
    if study.source.parse().get("data", {}).get("reader") != "constituency":
        raise InputError(
            f"{study.name} has no training data. Finetune on constituency, or on a file with "
            "input and target columns."
        )


def plan_study(
    study: Study, condition: Condition, changes: dict[str, Any], sample: int | None = None
) -> Plan:
    """`changes` override the study's recipe; `sample` limits the validation and test sets."""
    check_trainable(study)
    known = [field.name for field in fields(Recipe)]
    study.source.expect_keys(("finetune",), study.finetune, [*known, "head_words_lr"])
    for name, value in study.finetune.items():
        study.source.expect(("finetune", name), value, float if name.endswith("lr") else int)
    defaults = {name: value for name, value in study.finetune.items() if name in known}
    if condition.head_words and "head_words_lr" in study.finetune:
        defaults["lr"] = study.finetune["head_words_lr"]
    template = "head-words" if condition.head_words else "full"

    def items(splits: list[str]) -> list[Item]:
        where = {"split": splits, "target": condition.targets}
        return list(study.items(Selection(template, where, sample)))

    corpus = read_corpus(Path(study.data_path) if study.data_path else None)
    rows = [
        {"split": "train", "input": row["input"], "target": row["target"]}
        for row in examples(corpus, condition, "train")
    ] + [
        {
            "split": "validation",
            "input": item.prompt,
            "target": item.gold,
            "restore": item.details.get("restore", {}),
            "group": item.factors["target"],
        }
        for item in items(["validation"])
    ]
    spec = {
        **freeze(study, template),
        "recipe": asdict(Recipe(**defaults | changes)),
        "condition": asdict(condition),
        "sample": sample,
    }
    return spec, rows, items(TEST_SPLITS)


def plan_file(
    train: Path, validation: Path | None, test: Path | None, changes: dict[str, Any]
) -> Plan:
    recipe = Recipe(**changes)
    rows, items = read_examples(train, validation, test, recipe.seed)
    longest = max(len(row["target"].encode()) for row in rows)
    spec = {
        "study": train.name,
        "group_by": [],
        "rules": Rules().to_doc(),
        "recipe": asdict(recipe),
        "max_new_tokens": min(recipe.max_length, 2 * longest + 8),
    }
    return spec, rows, items


def create_finetune(store: Store, plan: Plan, settings: Settings) -> RunFolder:
    spec, rows, tests = plan
    if settings.provider != "local":
        raise InputError("Only local models can be finetuned. Give a hub name or a folder.")
    if "+" in settings.device:
        raise InputError(
            "A finetune runs on one device. Name one, or several with commas to take the first "
            "that is free."
        )
    spec = {**spec, "kind": "finetune", "probedeck": __version__}
    spec["settings"] = settings.checked().to_doc()
    steps = Recipe(**spec["recipe"]).steps(sum(row["split"] == "train" for row in rows))
    held_out = (item.to_doc() for item in tests)
    return store.add_run(spec, RunState(items=steps), {"items": rows, "tests": held_out})


def evaluations(store: Store, finetune: RunFolder) -> dict[str, RunFolder]:
    """By checkpoint: `best`, and `last` where that is another."""
    return {
        run.spec["evaluates"]["checkpoint"]: run
        for run in store.runs()
        if run.spec.get("evaluates", {}).get("finetune") == finetune.id
    }


def create_evaluations(store: Store, finetune: RunFolder, best: Doc) -> list[RunFolder]:
    made = evaluations(store, finetune)
    items = [Item.from_doc(doc) for doc in finetune.table("tests").after()]
    spec = {key: value for key, value in finetune.spec.items() if key != "created"}
    trained_with = Settings.from_doc(spec["settings"])
    # The best comes second, so that it is the store's `last` run.
    for name in ["best"] if best["step"] == finetune.saved_state().items else ["last", "best"]:
        if name not in made:
            origin = {"finetune": finetune.id, "checkpoint": name, "model": trained_with.model}
            # In fp32, since a model that was trained in bf16 may overflow in fp16.
            settings = Settings(str(finetune.path / name), dtype="fp32", device=trained_with.device)
            made[name] = create_run(store, {**spec, "evaluates": origin}, items, settings)
    return [run for run in made.values() if run.state().status not in ("done", "cancelled")]


def history(entries: list[Doc]) -> list[Doc]:
    """A finetune's log without the steps that were lost in a crash and then done again."""
    kept: list[Doc] = []
    for entry in entries:
        if entry.get("resumed"):
            kept = [old for old in kept if 0 < entry["step"] >= old["step"]]
        else:
            kept.append(entry)
    return kept
