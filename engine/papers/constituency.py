"""Planning one finetune of the constituency study."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import Plan, describe
from probedeck.errors import InputError, suggest
from probedeck.prompts.corpora.constituency.corpus import read_corpus
from probedeck.prompts.corpora.constituency.grammar import WORDINGS
from probedeck.prompts.corpora.constituency.splits import Condition, examples, read_rows
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.study import Study

TEST_SPLITS = ["novel-words", "observed-words", "first-word"]


def has_corpus(study: Study) -> bool:
    return bool(study.source.parse().get("data", {}).get("reader") == "constituency")


def plan_finetune(
    study: Study,
    condition: Condition,
    changes: dict[str, Any],
    settings: Settings,
    sample: int | None = None,
    wording: str = "plain",
) -> Plan:
    """`changes` override the study's recipe; `sample` limits the validation and test sets."""
    if wording not in WORDINGS:
        raise InputError(f"Unknown wording {wording!r}. {suggest(wording, WORDINGS)}")
    known = Recipe.declared()
    study.source.expect_keys(("finetune",), study.finetune, [*known, "head_words_lr"])
    for name, value in study.finetune.items():
        study.source.expect(("finetune", name), value, known[name].kind if name in known else float)
    defaults = {name: value for name, value in study.finetune.items() if name in known}
    if condition.head_words and "head_words_lr" in study.finetune:
        defaults["lr"] = study.finetune["head_words_lr"]
    template = "head-words" if condition.head_words else "full"
    data = Path(study.data_path) if study.data_path else None
    extras: dict[str, Any] = {"condition": asdict(condition), "sample": sample}
    if wording != "plain":
        study = replace(study, data=read_rows(data, wording))
        extras["wording"] = wording

    def items(splits: list[str]) -> list[Item]:
        where = {"split": splits, "target": condition.targets}
        return list(study.items(Selection(template, where, sample)))

    rows = [
        {"split": "train", "input": row["input"], "target": row["target"]}
        for row in examples(read_corpus(data), condition, "train", wording)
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
    spec = replace(
        describe(study, settings, template),
        kind="finetune",
        recipe=Recipe.of(changes, defaults),
        extras=extras,
    )
    return Plan(spec, items(TEST_SPLITS), rows)
