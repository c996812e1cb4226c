"""Writes docs/replication.md and docs/replication.csv from the control study's outputs.

    python scripts/replication.py RECORDED_FOLDER FRESH_STORE

RECORDED_FOLDER has the authors' CSV files joined into zero-shot.jsonl.gz, role-primed.jsonl.gz and
proto-roles.jsonl.gz, with their answer and gold as `published_answer` and `published_gold`.
Repeated rows count once. FRESH_STORE holds the experiment whose command is on the page.
The page's prose is in replication.md.in, beside this file.
"""

import csv
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from itertools import product
from pathlib import Path
from string import Template

from probedeck.engine.analysis.heuristics import heuristics
from probedeck.engine.analysis.layouts import wide
from probedeck.engine.analysis.pairing import Pairing, Side
from probedeck.engine.analysis.render.table import Table, column, points
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.core.spec import spec_of
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.finding import find_runs
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store

DOCS = Path(__file__).parents[1] / "docs"
CONTROL = load_study("control")
CONSTRUCTIONS = ("object", "passive", "subject")
FORMATS = ("long", "short")
LARGE_GAP = 0.1
Runs = dict[str, Results]

TABLE_1 = {
    ("gpt-3-davinci", "change_of_state", 1, 2): "0.61",
    ("gpt-3-davinci", "volition", 3, 2): "0.77",
    ("gpt-j-6b", "volition", 0, 1): "0.69",
    ("t0pp", "volition", 0, 1): "0.60",
}
"""By model, property, shots and template."""
DIFFERENCES = [
    ("gpt-3-davinci", "jurassic-jumbo", "object", "+29"),
    ("gpt-3-davinci", "jurassic-jumbo", "passive", "-9"),
    ("gpt-3-davinci", None, "subject", "+15"),
    ("jurassic-large", None, "subject", "+9"),
    ("jurassic-jumbo", None, "subject", "-7"),
    ("t0pp", None, "subject", "none"),
    ("gpt-3-davinci", None, "object", "+21"),
    ("t0pp", None, "object", "-20"),
]
GROUPS = {
    "first-np": ("gpt-neo-1.3b", "gpt-neo-2.7b", "gpt-j-6b", "jurassic-jumbo"),
    "patient": ("t5-qa", "t0pp"),
    "nearest-np-on-object-verbs": ("gpt-3-davinci", "jurassic-large"),
}


def markdown(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    columns = [column(str(number), title=title) for number, title in enumerate(titles)]
    return (
        Table("", columns, [dict(zip(map(str, range(99)), row, strict=False)) for row in rows])
        .render("markdown")
        .strip()
    )


def as_published(rows: Iterable[Row], gold: bool = True) -> list[Row]:
    """The rows with the authors' answers, and with their gold too unless `gold` is false."""
    changed = []
    for original in rows:
        row = Row(original.doc, original.match)
        notes = row.doc.get("notes", row.factors)
        row.reading = {**row.reading, "answer": notes.get("published_answer")}
        if gold and "published_gold" in notes:
            row.doc = {**row.doc, "gold": notes["published_gold"]}
        changed.append(row)
    return changed


def counted(rows: Iterable[Row]) -> dict[str, float]:
    """As the paper counts, with every record as one."""
    verdicts = Counter(row.verdict for row in rows)
    answered = verdicts["correct"] + verdicts["wrong"]
    items = answered + verdicts["unanswered"]
    accuracy, coverage = verdicts["correct"] / (answered or 1), answered / (items or 1)
    return {"answered": answered, "accuracy": accuracy, "coverage": coverage}


def accuracy(rows: Iterable[Row]) -> float:
    return counted(rows)["accuracy"]


def side(run: Results, rows: list[Row]) -> Side:
    """With these rows in place of the run's own."""
    changed = copy(run)
    changed.rows, changed.state = rows, replace(run.state, items=len(rows))
    table = Observations.of(changed)
    return Side(table, table.measures.main)


def cell(rows: list[Row]) -> str:
    figures = counted(rows)
    return f"{figures['accuracy']:.2f} ({figures['coverage']:.0%})" if figures["answered"] else "–"


def part(run: Results, **where: object) -> list[Row]:
    return [
        row for row in run.rows if all(row.factors[name] == value for name, value in where.items())
    ]


def better_format(run: Results, construction: str) -> list[Row]:
    """As the paper chose it: by the published accuracy."""
    parts = (part(run, construction=construction, format=form) for form in FORMATS)
    return max(parts, key=lambda rows: accuracy(as_published(rows)))


def causes(rows: list[Row]) -> str:
    published, regolded, ours = as_published(rows), as_published(rows, gold=False), rows
    coverage = [counted(each)["coverage"] for each in (published, ours)]
    reread = any(
        a.answer and b.answer and a.answer != b.answer for a, b in zip(published, ours, strict=True)
    )
    found = ["inverted gold"] if abs(accuracy(published) - accuracy(regolded)) >= 0.005 else []
    if abs(accuracy(regolded) - accuracy(ours)) >= 0.005:
        found += ["another option read"] * reread + ["other records answered"] * (
            abs(coverage[0] - coverage[1]) >= 0.005 or not reread
        )
    return ", ".join(found)


def accuracies(designs: dict[str, Runs]) -> dict[str, str]:
    """Saves every condition as CSV, and gives the tables of those that differ much."""
    lines, reread, inverted = [], [], {}
    for design, runs in designs.items():
        for model, construction, form in product(sorted(runs), CONSTRUCTIONS, FORMATS):
            ours = part(runs[model], construction=construction, format=form)
            theirs, why = as_published(ours), causes(ours)
            condition = [model, design, construction, form]
            figures = product(map(counted, (theirs, ours)), ("accuracy", "coverage"))
            lines.append([*condition, *(f"{each[name]:.3f}" for each, name in figures), why])
            if "inverted gold" in why:
                change = f"{accuracy(theirs):.2f} → {accuracy(ours):.2f}"
                inverted.setdefault(model, {})[f"{design}, {form}"] = change
            elif abs(accuracy(theirs) - accuracy(ours)) >= LARGE_GAP:
                reread.append([model, ", ".join(condition[1:]), cell(theirs), cell(ours)])
    titles = ["model", "design", "construction", "format", "published_accuracy"]
    titles += ["published_answered", "our_accuracy", "our_answered", "why_they_differ"]
    with (DOCS / "replication.csv").open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([titles, *lines])
    conditions = list(dict.fromkeys(name for own in inverted.values() for name in own))
    return {
        "inverted": markdown(
            ["model", *conditions],
            [[model, *map(own.get, conditions)] for model, own in inverted.items()],
        ),
        "reread": markdown(["model", "condition", "published", "ours"], reread),
    }


def proto_roles(runs: Runs) -> str:
    """Each model's best setting among those that beat chance, beside the paper's Table 1."""
    rows, factors = [], ["property", "shots", "template"]
    for model, run in sorted(runs.items()):
        groups = report(run, factors, chance=True).rows
        for name in ("change_of_state", "volition"):
            own = [g for g in groups if g["factors"]["property"] == name and g["answered"]]
            if wins := [g for g in own if g["accuracy"] > 0.5 and g["p_chance"] < 0.05]:
                best = max(wins, key=lambda g: g["accuracy"])
                paper = TABLE_1.get((model, *map(best["factors"].get, factors)), "left out")
                ours = cell(part(run, **best["factors"]))
                rows.append([model, name, paper, ours, f"{best['majority']:.2f}"])
    return markdown(["model", "property", "paper", "ours", "majority"], rows)


def paired(runs: tuple[Results, Results], construction: str, form: str) -> str:
    sides = (side(run, part(run, construction=construction, format=form)) for run in runs)
    found = Pairing(*sides, same_items=True).figures()
    return f"{points(found['difference'])}{'†' * (found['p'] < 0.05)} ({found['pairs']:,})"


def differences(zero: Runs, primed: Runs) -> str:
    rows = []
    for model, rival, construction, paper in DIFFERENCES:
        runs = (zero[model], zero[rival]) if rival else (primed[model], zero[model])
        first, second = (accuracy(better_format(run, construction)) for run in runs)
        title = f"{model} − {rival}" if rival else f"priming {model}"
        pairs = (paired(runs, construction, form) for form in FORMATS)
        rows.append([f"{title}, {construction}", paper, points(first - second), *pairs])
    return markdown(["comparison", "paper", "ours", "paired, long", "paired, short"], rows)


def best_heuristics(run: Results) -> list[str]:
    ranked = (heuristics(run, {"format": [form]}).rows[0] for form in ("short", "long"))
    return [f"{best['name']} {best['agreement']:.2f}" for best in ranked]


def groups(zero: Runs) -> str:
    rows = [
        [model, name, *best_heuristics(zero[model])]
        for name, models in GROUPS.items()
        for model in models
    ]
    return markdown(["model", "the paper's group", "best, short format", "best, long format"], rows)


def fresh(store: Store) -> str:
    """From the experiment that `probedeck paper` made."""
    runs = [Results(run) for run in find_runs(store, ["@paper"])]
    runs = [run for run in runs if run.spec.study == "control"]
    cells = wide(side_by_side(runs, ["construction"], tests=True)).cells()
    return markdown(
        ["model", *CONSTRUCTIONS, "best heuristic, short / long"],
        [[*row, " / ".join(best_heuristics(run))] for row, run in zip(cells, runs, strict=True)],
    )


def main(recorded: Path, fresh_store: Store) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def load(name: str, is_control: bool = True) -> Runs:
            study = CONTROL if is_control else None
            made = import_file(Store(folder), recorded / f"{name}.jsonl.gz", study, is_control)
            return {spec_of(run).settings.model: Results(run) for run in made}

        zero, primed = load("zero-shot"), load("role-primed")
        page = Template(Path(__file__).with_name("replication.md.in").read_text()).substitute(
            accuracies({"zero-shot": zero, "primed": primed}),
            differences=differences(zero, primed),
            groups=groups(zero),
            proto_roles=proto_roles(load("proto-roles", is_control=False)),
            fresh=fresh(fresh_store),
        )
    (DOCS / "replication.md").write_text(page.replace("\\[", "[").replace("\\]", "]"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Store(sys.argv[2]))
