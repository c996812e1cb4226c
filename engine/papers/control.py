"""The whole control paper on a list of models: its runs, tables and figures."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.charts import usual_chart
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.heuristics import heuristics
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.render.table import SUFFIXES, Table, column
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.stats import add_holm
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.backends.api import providers
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import Plan, plan_study
from probedeck.engine.runs.results import Results
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.saving import save

_PARTS = (
    ("control", "paper"),
    ("control-professions", "paper"),
    ("control-primed", "paper"),
    ("proto-roles", "1"),
    ("proto-roles", "2"),
)


def plan(
    models: Sequence[Settings], mode: str | None, data: str | None, sample: int | None
) -> list[Plan]:
    """Model by model, so that each is loaded once."""
    parts = {}
    for name, template in _PARTS:
        study = load_study(name, data if name == "proto-roles" else None)
        # A row of proto-roles comes with every number of shots.
        size = sample and math.ceil(sample / (study.design.size() if study.data else 1))
        parts[name, template] = plan_study(study, Selection(template, sample=size), models[0])
    if sample:
        # The primed items of the same sample, or the two experiments would have no pairs.
        wanted = [item.factors for item in parts["control", "paper"].items]
        known, names = {tuple(each.values()) for each in wanted}, list(wanted[0])
        primed = load_study("control-primed").items()
        items = [item for item in primed if tuple(item.factors[n] for n in names) in known]
        extras = {"command": ["paper", f"--sample={sample}", "--output=results"]}
        spec = replace(parts["control-primed", "paper"].spec, selection=Selection("paper"))
        parts["control-primed", "paper"] = Plan(replace(spec, extras=extras), items)
    return [
        part.on(replace(settings, mode=each))
        for settings in models
        for each in ([mode] if mode else providers.modes(settings))
        for part in parts.values()
    ]


def write(done: Sequence[Results], folder: Path) -> list[Path]:
    def of(study: str, mode: str | None = None) -> list[Results]:
        named = [run for run in done if run.spec.study == study and run.rows]
        return [run for run in named if mode in (None, run.spec.settings.mode)]

    def about(run: Results) -> dict[str, str | None]:
        return {"model": run.label, "mode": run.spec.settings.mode}

    by, tables, written = ["construction", "format"], {}, []
    for study in dict(_PARTS):
        grouping = ["property", "shots"] if study == "proto-roles" else by
        tables[study] = side_by_side(of(study), grouping) if of(study) else Table("", [], [])
        for mode in ("generate", "score"):
            for suffix in (".pdf", ".png") if of(study, mode) else ():
                written.append(folder / f"{study}-{mode}{suffix}")
                save_chart(usual_chart(side_by_side(of(study, mode), grouping[:1])), written[-1])
    chances, strategies = [], []
    for run in of("proto-roles"):
        table = report(run, ["property", "shots"], chance=True)
        chances.append((about(run) | {"template": run.spec.template}, table))
    for run in of("control"):
        for form in map(str, run.levels()["format"]):
            strategies.append((about(run) | {"format": form}, heuristics(run, {"format": [form]})))
    tables["proto-roles-chance"] = _stack("Proto-roles against chance", chances)
    tables["heuristics"] = _stack("Heuristics", strategies)
    priming, models, modes = [], [], []
    contrast = partial(compare, by=by, may_be_empty=True)
    for plain in of("control"):
        on = list(plain.levels())
        for primed in (run for run in of("control-primed") if about(run) == about(plain)):
            for order in map(str, primed.levels()["primes"]):
                table = contrast(primed, plain, wheres=({"primes": [order]}, {}), on=on)
                priming.append((about(plain) | {"primes": order}, table))
    for first, second in combinations(of("control"), 2):
        if about(first)["mode"] == about(second)["mode"]:
            models.append((about(first) | {"minus": second.label}, contrast(first, second)))
        elif first.label == second.label:
            modes.append(({"model": first.label}, contrast(first, second)))
    tables["priming"] = _stack("Primed − zero-shot", priming)
    tables["models"] = _stack("Model − model, zero-shot", models)
    tables["modes"] = _stack("Generated − scored, zero-shot", modes)
    for name, table in tables.items():
        for form, suffix in SUFFIXES.items() if table.rows else ():
            written.append(folder / f"{name}{suffix}")
            save(written[-1], table.render(form), "with a backup")
    write_up(done, folder / "writeup.html", "The control study")
    return [*written, folder / "writeup.html"]


def _stack(title: str, parts: list[tuple[dict[str, Any], Table]]) -> Table:
    """One table from several of a kind, with Holm's correction over the whole of it."""
    if not parts:
        return Table(title, [], [])
    rows = [labels | row for labels, table in parts for row in table.rows]
    if "p_holm" in rows[0]:
        add_holm(rows)
    notes = list({note: None for _, table in parts for note in table.notes})
    signatures = list({line: None for _, table in parts for line in table.signatures})
    return Table(title, [*map(column, parts[0][0]), *parts[0][1].columns], rows, notes, signatures)
