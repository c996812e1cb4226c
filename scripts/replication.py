"""Writes docs/replication.md from the control study's recorded outputs and from fresh runs.

    python scripts/replication.py RECORDED_FOLDER FRESH_STORE > docs/replication.md

FRESH_STORE holds the experiment whose command is on that page.
The page's prose is in replication.md.in, beside this file.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from pathlib import Path
from string import Template

from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.heuristics import heuristics
from probedeck.engine.analysis.layouts import wide
from probedeck.engine.analysis.pairing import Pairing, Side
from probedeck.engine.analysis.render.table import Table, column, p_value, points
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.stats import add_holm
from probedeck.engine.core.spec import spec_of
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.finding import find_runs
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store

CONTROL = load_study("control")
CONSTRUCTIONS = ("object", "passive", "subject")
Runs = dict[str, Results]

TABLE_1 = [
    ("change_of_state", "gpt-3-davinci", 1, 2, "0.61 (118 of 118)"),
    ("volition", "gpt-3-davinci", 3, 2, "0.77 (168 of 168)"),
    ("volition", "gpt-j-6b", 0, 1, "0.69 (111 of 168)"),
    ("volition", "t0pp", 0, 1, "0.60 (168 of 168)"),
]
DIFFERENCES = [
    ("gpt-3-davinci", "jurassic-jumbo", "object", "+29"),
    ("gpt-3-davinci", "jurassic-jumbo", "passive", "-9"),
    ("gpt-3-davinci", None, "subject", "+15"),
    ("jurassic-large", None, "subject", "+9"),
    ("jurassic-jumbo", None, "subject", "-7 (p = 0.06)"),
    ("t0pp", None, "subject", "none (p = 0.14)"),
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


def better_format(run: Results, construction: str) -> str:
    """As the paper chose it: by the published accuracy."""
    return max(
        ("long", "short"),
        key=lambda form: accuracy(as_published(part(run, construction=construction, format=form))),
    )


def causes(rows: list[Row]) -> str:
    published, regolded, ours = as_published(rows), as_published(rows, gold=False), rows
    coverage = [counted(each)["coverage"] for each in (published, ours)]
    reread = any(
        a.answer and b.answer and a.answer != b.answer for a, b in zip(published, ours, strict=True)
    )
    found = ["inverted gold"] if abs(accuracy(published) - accuracy(regolded)) >= 0.005 else []
    if abs(accuracy(regolded) - accuracy(ours)) >= 0.005:
        found += ["extraction"] * reread + ["coverage"] * (
            abs(coverage[0] - coverage[1]) >= 0.005 or not reread
        )
    return ", ".join(found)


def accuracies(runs: Runs) -> str:
    rows = []
    for model, run in sorted(runs.items()):
        for construction in CONSTRUCTIONS:
            own = [part(run, construction=construction, format=form) for form in ("long", "short")]
            why = "; ".join(
                f"{form}: {text}"
                for form, each in zip(("long", "short"), own, strict=True)
                if each and (text := causes(each))
            )
            rows.append(
                [
                    model,
                    construction,
                    *(cell(view(each)) for each in own for view in (as_published, list)),
                    why,
                ]
            )
    return markdown(
        [
            "model",
            "construction",
            "long, published",
            "long, ours",
            "short, published",
            "short, ours",
            "why they differ",
        ],
        rows,
    )


def table_1(runs: Runs) -> tuple[str, str]:
    rows, more = [], []
    for name, model, shots, template, paper in TABLE_1:
        where = {"property": name, "shots": shots, "template": template}
        (group,) = report(
            runs[model], where={k: [str(v)] for k, v in where.items()}, chance=True
        ).rows
        own = part(runs[model], **where)
        rows.append(
            [
                name,
                model,
                shots,
                template,
                paper,
                cell(as_published(own)),
                cell(own),
                f"{group['majority']:.2f}",
                p_value(group["p_chance"]),
                causes(own),
            ]
        )
    for model, run in sorted(runs.items()):
        groups = report(run, ["property", "shots", "template"], chance=True).rows
        for name in ("change_of_state", "volition"):
            own = [g for g in groups if g["factors"]["property"] == name and g["answered"]]
            wins = [g for g in own if g["accuracy"] > 0.5 and g["p_chance"] < 0.05]
            if wins and (best := max(wins, key=lambda g: g["accuracy"])):
                setting = "{shots} shots, template {template}".format(**best["factors"])
                figures = f"{best['accuracy']:.2f} ({best['coverage']:.0%})"
                more.append(
                    [
                        name,
                        model,
                        f"{len(wins)} of {len(own)}",
                        setting,
                        figures,
                        f"{best['majority']:.2f}",
                    ]
                )
    titles = [
        "property",
        "model",
        "shots",
        "template",
        "paper",
        "published answers",
        "ours",
        "majority",
        "p",
        "why they differ",
    ]
    return markdown(titles, rows), markdown(
        ["property", "model", "settings above chance", "best of them", "accuracy", "majority"], more
    )


def differences(zero: Runs, primed: Runs) -> str:
    rows = []
    for model, rival, construction, paper in DIFFERENCES:
        sides = (zero[model], zero[rival]) if rival else (primed[model], zero[model])
        forms = [better_format(run, construction) for run in sides]

        def paired(view: Callable[[list[Row]], list[Row]], form: str) -> str:
            parts = (view(part(run, construction=construction, format=form)) for run in sides)  # noqa: B023
            group = Pairing(*map(side, sides, parts), same_items=True).figures()  # noqa: B023
            return (
                f"{points(group['difference'])} (p {p_value(group['p'])}, n {group['pairs']:,})"
                if group["pairs"]
                else "–"
            )

        best = [
            part(run, construction=construction, format=form)
            for run, form in zip(sides, forms, strict=True)
        ]
        gaps = [
            points(accuracy(view(best[0])) - accuracy(view(best[1])))
            for view in (as_published, list)
        ]
        title = f"{model} − {rival}" if rival else f"{model}, primed − zero-shot"
        rows.append(
            [
                title,
                construction,
                paper,
                " − ".join(forms),
                *gaps,
                paired(list, "long"),
                paired(list, "short"),
            ]
        )
    return markdown(
        [
            "comparison",
            "construction",
            "paper",
            "better formats",
            "published",
            "ours",
            "ours, paired, long",
            "ours, paired, short",
        ],
        rows,
    )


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


def fresh(store: Store) -> dict[str, str]:
    """From the experiment that `probedeck paper` made."""
    runs = [Results(run) for run in find_runs(store, ["@paper"])]

    def of(study: str) -> list[Results]:
        return [run for run in runs if run.spec.study == study]

    def shown(table: Table) -> str:
        return replace(table, title="", notes=[], signatures=[]).render("markdown").strip()

    control = wide(side_by_side(of("control"), ["construction"], tests=True))
    professions = wide(side_by_side(of("control-professions"), ["construction"], tests=True))
    names = [cells[0] for cells in control.cells()]
    effects = []
    for plain, primed in zip(of("control"), of("control-primed"), strict=True):
        for order in sorted(map(str, primed.levels()["primes"])):
            wheres = {"primes": [order]}, {}
            effects += compare(primed, plain, ["construction"], wheres, list(plain.levels())).rows
    add_holm(effects)
    cells = [points(row["difference"]) + "†" * (row["p_holm"] < 0.05) for row in effects]
    both = [
        f"{cells[n]} / {cells[n + 3]}"
        for start in range(0, len(cells), 6)
        for n in range(start, start + 3)
    ]
    roles = wide(side_by_side(of("proto-roles"), ["property"]))
    return {
        "fresh_control": markdown(
            ["model", *CONSTRUCTIONS, "best heuristic, short / long"],
            [
                [*row, " / ".join(best_heuristics(run))]
                for row, run in zip(control.cells(), of("control"), strict=True)
            ],
        ),
        "fresh_professions": shown(professions),
        "fresh_priming": markdown(
            ["model", *CONSTRUCTIONS],
            [[name, *both[3 * n : 3 * n + 3]] for n, name in enumerate(names)],
        ),
        "fresh_roles": shown(roles),
    }


def main(recorded: Path, fresh_store: Store) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def load(name: str, is_control: bool) -> Runs:
            made = import_file(
                Store(folder),
                recorded / f"{name}.jsonl.gz",
                CONTROL if is_control else None,
                is_control,
            )
            return {spec_of(run).settings.model: Results(run) for run in made}

        zero, primed, roles = (
            load("zero-shot", True),
            load("role-primed", True),
            load("proto-roles", False),
        )
        parts = dict(zip(("table_1", "above_chance"), table_1(roles), strict=True))
        parts |= {
            "zero_shot": accuracies(zero),
            "primed": accuracies(primed),
            "groups": groups(zero),
        }
        parts |= {"differences": differences(zero, primed), **fresh(fresh_store)}
    page = Template(Path(__file__).with_name("replication.md.in").read_text()).substitute(parts)
    print(page.replace("\\[", "[").replace("\\]", "]"), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Store(sys.argv[2]))
