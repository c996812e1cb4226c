"""The constituency paper's grid of finetunes, and its Tables 2 and 3."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from probedeck.engine import finetune, runs
from probedeck.engine.analysis import rewriting
from probedeck.engine.analysis.table import Table, column, count, decimal, percent
from probedeck.engine.analysis.tally import grouped
from probedeck.engine.results import Results
from probedeck.engine.settings import Settings
from probedeck.prompts.constituency.grammar import FAMILY
from probedeck.prompts.constituency.splits import Condition
from probedeck.prompts.study import Study
from probedeck.store.cache import digest
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

_METRICS = {"exact_match": "exact", "edit_distance": "ED", "bleu": "BLEU", "meteor": "METEOR"}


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


def queue_grid(
    store: Store,
    study: Study,
    models: Sequence[Settings],
    cells: Sequence[Condition],
    seeds: Sequence[int],
    changes: dict[str, Any],
    sample: int | None = None,
) -> list[RunFolder]:
    """Queue what has not been done, a whole grid for each seed in turn."""
    known = {r.spec.get("digest"): r for r in store.runs() if r.spec["kind"] == "finetune"}
    grid = []
    for seed, settings, condition in product(seeds, models, cells):
        spec, rows, tests = finetune.plan_study(study, condition, {**changes, "seed": seed}, sample)
        name = digest([settings.checked().model, settings.dtype, spec["recipe"], rows])
        run = known.get(name)
        if run is None or run.state().status == "cancelled":
            run = finetune.create_finetune(store, ({**spec, "digest": name}, rows, tests), settings)
        for each in (run, *finetune.evaluations(store, run).values()):
            if each.state().status != "cancelled":
                runs.start(store, each)
        grid.append(run)
    return grid


def paper_tables(store: Store, checkpoint: str = "best") -> Table:
    """Each cell is the unweighted mean over the finished targets, then the mean over seeds."""
    scores: dict[tuple[Any, ...], dict[int, dict[str, Doc]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    notes = [rewriting.note()]
    for run in store.runs():
        if run.spec["kind"] != "finetune" or "condition" not in run.spec:
            continue
        made = finetune.evaluations(store, run)
        evaluation = made.get(checkpoint, made.get("best"))
        if evaluation is None or evaluation.state().status != "done":
            continue
        spec, recipe = run.spec, run.spec["recipe"]
        notes += [spec["caveat"]] if spec["caveat"] and spec["caveat"] not in notes else []
        # Finetunes on other budgets or data are other experiments, and never averaged together.
        length = (
            f"{recipe['max_steps']} steps" if recipe["max_steps"] else f"{recipe['epochs']} epochs"
        )
        budget = f"{length}, lr {recipe['lr']:g}, batch {recipe['batch_size']}"
        budget += ", lexicon" if spec["caveat"] else ""
        condition = Condition(**spec["condition"])
        groups = grouped(Results(evaluation).rows, ["split", "test", "target"])
        for (split, test, target), own in groups.items():
            if split == "first-word" or (metrics := rewriting.metrics(own)) is None:
                continue
            words, model = str(split).removesuffix("-words"), spec["settings"]["model"]
            dative = FAMILY[str(target)] == "dative" and words == "observed"
            for family in ["all", "dative"] if dative else ["all"]:
                key = (model, budget, condition.inputs, words, condition.head_words, family, test)
                scores[key][recipe["seed"]][str(target)] = metrics
    rows = [_cell(key, scores[key]) for key in sorted(scores)]
    # The authors had dative observed words only. Show that mean apart once locatives are in.
    rows = list({str({**row, "family": ""}): row for row in rows}.values())
    columns = [
        column(name)
        for name in ("model", "budget", "inputs", "words", "head_words", "test", "targets")
    ]
    columns.append(column("seeds", count))
    for name, title in _METRICS.items():
        show = percent if name == "exact_match" else decimal
        columns.append(column(name, show, title))
        if any(row["seeds"] > 1 for row in rows):
            columns.append(column(f"{name}_sd", show, "sd"))
        if name != "exact_match":
            columns.append(column(f"published.{name}", decimal, "paper"))
    notes.append("The paper's figures are for bart-base and t5-base, over all four targets.")
    return Table(f"Constituency tests, {checkpoint} checkpoint", columns, rows, notes)


def _cell(key: tuple[Any, ...], seeds: dict[int, dict[str, Doc]]) -> Doc:
    names = ("model", "budget", "inputs", "words", "head_words", "family", "test")
    row = dict(zip(names, key, strict=True))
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
            row["published"] = dict(
                zip(list(_METRICS)[1:], table[condition][row["test"]], strict=True)
            )
    return row
