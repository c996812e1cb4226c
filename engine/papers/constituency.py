"""The constituency paper: one finetune, the grid of them, and its Tables 2 and 3."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from probedeck.engine.analysis import freetext
from probedeck.engine.analysis.render.table import Table, column, count, decimal, percent
from probedeck.engine.core.model import Model
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.finding import evaluations, listed
from probedeck.engine.runs.planning import Plan, describe
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, suggest
from probedeck.prompts.corpora.constituency.corpus import read_corpus
from probedeck.prompts.corpora.constituency.grammar import FAMILY, WORDINGS
from probedeck.prompts.corpora.constituency.splits import Condition, examples, read_rows
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store

TEST_SPLITS = ["novel-words", "observed-words", "first-word"]
_METRICS = {"exact_match": "exact", "edit_distance": "ED", "bleu": "BLEU", "meteor": "METEOR"}
_CELL = ("model", "budget", "inputs", "words", "head_words", "family", "test")
ByTarget = dict[str, dict[str, float]]
"""The metrics of one seed's finetunes."""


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
    kinds = {name: each.kind for name, each in known.items()} | {"head_words_lr": float}
    study.source.checked(("finetune",), study.finetune, kinds)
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


def conditions(
    targets: Sequence[str], inputs: Sequence[str], heads: Sequence[bool]
) -> list[Condition]:
    """Observed inputs are one training set for every target, so they are trained once."""
    only = targets[0] if len(targets) == 1 else None
    return [
        Condition(target, kind, head_words)
        for kind, head_words in product(inputs, heads)
        for target in (targets if kind == "novel" else [only])
    ]


def plan_grid(
    study: Study,
    models: Sequence[Settings],
    cells: Sequence[Condition],
    seeds: Sequence[int],
    changes: dict[str, Any],
    sample: int | None = None,
    wording: str = "plain",
) -> list[Plan]:
    """A whole grid for each seed in turn."""
    return [
        plan_finetune(study, condition, {**changes, "seed": seed}, settings, sample, wording)
        for seed, settings, condition in product(seeds, models, cells)
    ]


def paper_tables(store: Store, checkpoint: str = "best") -> Table:
    """Each cell is the unweighted mean over the finished targets, then the mean over seeds."""
    scores: dict[tuple[Any, ...], dict[int, ByTarget]] = defaultdict(dict)
    notes = [freetext.note()]
    for run, spec in listed(store):
        recipe = spec.recipe
        if spec.kind != "finetune" or recipe is None or "condition" not in spec.extras:
            continue
        if "ended_at" in run.state().model:  # It was finished early, and is not what its row says.
            continue
        made = evaluations(store, run)
        evaluation = made.get(checkpoint, made.get("best"))
        if evaluation is None or evaluation.state().status != "done":
            continue
        notes += [spec.caveat] if spec.caveat and spec.caveat not in notes else []
        budget = describe_training(spec, recipe)
        condition, model = Condition(**spec.extras["condition"]), Model.of(spec, run.state()).label
        for levels, own in Observations.of(Results(evaluation)).groups(["split", "test", "target"]):
            split, test, target = levels.values()
            if split == "first-word" or (metrics := freetext.metrics(own.rows)) is None:
                continue
            words = str(split).removesuffix("-words")
            dative = FAMILY[str(target)] == "dative" and words == "observed"
            for family in ["all", "dative"] if dative else ["all"]:
                key = (model, budget, condition.inputs, words, condition.head_words, family, test)
                scores[key].setdefault(recipe.seed, {})[str(target)] = metrics
    rows = [_cell(key, scores[key]) for key in sorted(scores)]
    # The authors had dative observed words only. Show that mean apart once locatives are in.
    rows = list({str({**row, "family": ""}): row for row in rows}.values())
    columns = [column(name) for name in _CELL if name != "family"]
    columns += [column("targets"), column("seeds", count)]
    for name, title in _METRICS.items():
        show = percent if name == "exact_match" else decimal
        columns.append(column(name, show, title))
        if any(row["seeds"] > 1 for row in rows):
            columns.append(column(f"{name}_sd", show, "sd"))
        if name != "exact_match":
            columns.append(column(f"published.{name}", decimal, "paper"))
    notes.append("The paper's figures are for bart-base and t5-base, over all four targets.")
    return Table(f"Constituency tests, {checkpoint} checkpoint", columns, rows, notes)


def describe_training(spec: RunSpec, recipe: Recipe) -> str:
    """Finetunes that differ in this are other experiments, and never averaged together."""
    length = f"{recipe.max_steps} steps" if recipe.max_steps else f"{recipe.epochs} epochs"
    parts = [length, f"lr {recipe.lr:g}", f"batch {recipe.batch_size}"]
    parts += ["lexicon"] if spec.caveat else []
    told = ("epochs", "max_steps", "lr", "batch_size", "accumulation", "seed")
    own = vars(recipe.identity()) | {"chat": spec.settings.chat}
    own["wording"] = spec.extras.get("wording")
    usual = vars(Recipe()) | _paper_recipe() | {"chat": Settings.chat, "wording": None}
    parts += [f"{n} {value}" for n, value in own.items() if n not in told and value != usual[n]]
    return ", ".join(parts)


@cache
def _paper_recipe() -> dict[str, Any]:
    return load_study("constituency").finetune


def _cell(key: tuple[Any, ...], seeds: dict[int, ByTarget]) -> dict[str, Any]:
    row = dict(zip(_CELL, key, strict=True))
    # A seed that lacks a target would shift the mean, so it waits until it has caught up.
    targets = max((sorted(done) for done in seeds.values()), key=len)
    whole = [done for done in seeds.values() if sorted(done) == targets]
    row |= {"targets": " ".join(targets), "seeds": len(whole)}
    for name in _METRICS:
        means = [fmean(metrics[name] for metrics in done.values()) for done in whole]
        row |= {name: fmean(means), f"{name}_sd": stdev(means) if len(means) > 1 else None}
    published = tomllib.loads(Path(__file__).with_name("grid_published.toml").read_text())
    for family, table in published.items():
        if family in row["model"].rpartition("/")[2].lower():
            condition = f"{row['inputs']}-{row['words']}{'-heads' if row['head_words'] else ''}"
            figures = table[condition][row["test"]]
            row["published"] = dict(zip(list(_METRICS)[1:], figures, strict=True))
    return row
