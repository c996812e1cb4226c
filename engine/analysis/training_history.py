"""How a finetune went: its losses, its validation scores, and its probes' measures by step."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from probedeck.engine.analysis.render.table import (
    Column,
    Figures,
    Table,
    column,
    count,
    decimal,
    percent,
)
from probedeck.engine.analysis.signing import definition
from probedeck.engine.analysis.summary import group_label, shown_as, summaries, usual_grouping
from probedeck.engine.core.spec import spec_of
from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs import finetune
from probedeck.engine.runs.finding import finetune_of
from probedeck.engine.runs.finetune import TRAINED, Point, points
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.signature import signature
from probedeck.errors import InputError
from probedeck.prompts.item import Factors, spell
from probedeck.prompts.selection import Where
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

MOST_CURVES = 8
SCORE_NAMES = {"loss": "loss", "exact_match": "exact", "bleu": "BLEU", "chrf": "chrF"}


def finished_points(store: Store, run: RunFolder) -> dict[str, list[Point]]:
    """By the probe's study, which is numbered if several probes share it."""
    found = [point for point in points(store, run) if point.run.state().status == "done"]
    studies = {point.probe: spec_of(point.run).study for point in found}
    uses = Counter(studies.values())
    names = {n: f"{study} {n + 1}" if uses[study] > 1 else study for n, study in studies.items()}
    return {name: [point for point in found if point.probe == n] for n, name in names.items()}


def usual_groups(results: Results, measure: str | None) -> list[str]:
    """The study's grouping, cut to what a chart can hold. What was trained on and what was not
    are never averaged together unasked."""
    table = Observations.of(results)
    by = usual_grouping(table.measures, found := table.measures.find(measure))
    kept = [TRAINED] if TRAINED in results.levels() else []
    while len(by) > 1 and len(set(table.suited_to(found).keys(by + kept))) > MOST_CURVES:
        by.pop()
    return by + kept


def groups_of(
    results: Results, measure: Measure, by: Sequence[str], where: Where | None = None
) -> dict[str, Figures]:
    """Each group's mean and interval, by a short label."""
    rows = summaries(Observations.of(results), measure, by, where)
    return {label_of(row["factors"]): row for row in rows}


def label_of(factors: Factors, with_factors: bool = False) -> str:
    if isinstance(factors.get(TRAINED), bool):
        others = {name: level for name, level in factors.items() if name != TRAINED}
        kind = "trained on" if factors[TRAINED] else "held out"
        return f"{label_of(others, with_factors)} ({kind})" if others else kind
    if with_factors and factors:
        return ", ".join(f"{name}={spell(level) or 'missing'}" for name, level in factors.items())
    return group_label(factors)


def history_table(
    store: Store,
    run: RunFolder,
    measure: str | None = None,
    by: Sequence[str] | None = None,
    where: Where | None = None,
) -> Table:
    spec = spec_of(run := finetune_of(store, run))
    log, probes = finetune.history(run.table("history").after()), finished_points(store, run)
    if not probes and (measure or by or where):
        raise InputError(f"--measure, --by and --where are for probes, and {run.id} has none yet.")
    scores = {entry["step"]: entry["validation"] for entry in log if "validation" in entry}
    steps = {*scores, *(point.step for own in probes.values() for point in own)}
    steps |= {entry["step"] for entry in log[-1:]}
    rows: dict[int, Figures] = {}
    for before, step in zip([-1, *sorted(steps)], sorted(steps), strict=False):
        losses = [e["loss"] for e in log if "loss" in e and before < e["step"] <= step]
        loss = fmean(losses) if losses else None
        rows[step] = {"step": step, "loss": loss, "validation": scores.get(step), "probes": {}}
    columns = [column("step", count), column("loss", _loss, "training loss")]
    for name, title in SCORE_NAMES.items():
        if any(name in each for each in scores.values()):
            show = {"loss": _loss, "exact_match": percent}.get(name, decimal)
            columns.append(column(f"validation.{name}", show, f"validation {title}"))
    notes = ["The training loss is the mean since the row above.", *filter(None, [spec.caveat])]
    if best := run.state().model.get("best"):
        notes.append(f"The best checkpoint is from step {best['step']:,}.")
    for label, own in probes.items():
        opened = [Results(point.run) for point in own]
        found = Measures(opened[0]).find(measure)
        grouping = usual_groups(opened[0], measure) if by is None else by
        names: dict[str, object] = {}
        for point, results in zip(own, opened, strict=True):
            groups = groups_of(results, found, grouping, where)
            rows[point.step]["probes"][label] = {"run": point.run.id, "groups": groups}
            names |= groups
        columns.append(Column(label, ("probes", label, "run")))
        columns += [
            Column(n, ("probes", label, "groups", n, "value"), shown_as(found.unit)) for n in names
        ]
        notes.append(f"{label}: each step's run, and then {found.name} by group.")
        notes += (note for note in definition(found) if note not in notes)
        if corrected := sum(results.corrected for results in opened):
            notes.append(f"{label}: review corrected {corrected:,} of the steps' answers.")
    title = f"{spec.study} · {spec.settings.model}"
    return Table(title, columns, list(rows.values()), notes, [signature(run, run.state())])


def _loss(value: float) -> str:
    return f"{value:.4f}"
