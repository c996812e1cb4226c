"""Several runs side by side: models by conditions, with intervals and paired tests."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.groups import group_label, key_of
from probedeck.engine.analysis.render.table import (
    Column,
    Figures,
    Table,
    column,
    factor_columns,
    p_value,
)
from probedeck.engine.analysis.report import ACCURACY_COLUMNS, chance_level, report, sign
from probedeck.engine.analysis.stats import add_holm
from probedeck.engine.analysis.summary import (
    described,
    is_clustered,
    mean_columns,
    number,
    shown_as,
    unit_of,
    usual_grouping,
)
from probedeck.engine.core.model import distinct_labels
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.signature import choices
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where

SIGNIFICANT = 0.05
_DESIGN = ("study", "template", "mode")
_HARMLESS = ("model", "template", "mode", "base", "batch", "path", "kernel", "device", "probedeck")
"""Choices that have a column of their own, or that change no figure beyond rounding."""
_STEP = re.compile(
    r" ?[-_@/(]?(?<![a-z])(?:step|checkpoint|ckpt|iter|epoch)[-_ ]?(\d+)(k?)(?![a-z\d])"
    r"(?:[-_]tokens[^\s/]*|\))?",
    re.I,
)
_SIZE = re.compile(
    r"[-_](\d+(\.\d+)?[mb]|tiny|mini|small|base|medium|large|xx?l)(?![a-z0-9])", re.I
)


def side_by_side(
    runs: Sequence[Results],
    by: Sequence[str] | None = None,
    where: Where | None = None,
    measure: str | None = None,
    tests: bool | Results = False,
) -> Table:
    """With no `by`, each study has its own first grouping. `tests` may name their reference."""
    chosen = Measures(runs[0]).find(measure)
    is_accuracy, rows = chosen.name == "accuracy", []
    abouts, notes = _abouts(runs)
    references = _likest_earlier(runs) if tests is True else [tests or None] * len(runs)
    for results, about, reference in zip(runs, abouts, references, strict=True):
        named = measure or (None if Measures(results).main.name == chosen.name else chosen.name)
        if any(row.doc["repeat"] for row in results.rows):
            named = chosen.name  # Then an item's records count as one in the interval.
        own = _grouping(runs, results, chosen.name) if by is None else by
        chance = chance_level(results.where(where or {})) if is_accuracy else None
        groups: list[Figures] = [
            about | g | {"chance": chance} for g in report(results, own, where, measure=named).rows
        ]
        if reference and reference.folder.id != results.folder.id:
            notes += _test(groups, (results, reference), own, where or {}, named)
        rows += groups
    studies = len({about["study"] for about in abouts})
    shown = ["model", "study", "template", "mode"] if studies > 1 else ["model", "template", "mode"]
    if any("setting" in about for about in abouts):
        shown.append("setting")
    factors = factor_columns(list({name: None for row in rows for name in row["factors"]}))
    figures = ACCURACY_COLUMNS if is_accuracy else mean_columns(chosen)
    notes += _caveats(runs, chosen, rows)
    title = "Accuracy" if is_accuracy else described(chosen)
    table = Table(title, [*map(column, shown), *factors, *figures], rows, notes)
    if tested := [row for row in rows if "against" in row]:
        add_holm(tested)
        table.columns += [column("against"), column("difference", shown_as(chosen, True), "diff.")]
        table.columns += [column("p", p_value), column("p_holm", p_value, "Holm")]
        size = sum(row["p"] is not None for row in tested)
        holm = f" Holm's correction is over the table's {size:,} test{'' if size == 1 else 's'}."
        table.notes.append(
            "Tests pair the items that both runs answered: exact McNemar where each is simply "
            f"right or wrong, else a t test by item.{holm if size else ''}"
        )
    elif tests and studies == len(runs) > 1:
        notes.append("The runs are of different studies, so none was tested. Give --against RUN.")
    if is_accuracy:  # Of another measure, more need not be better.
        _mark_best_templates(table, runs)
    ids = [results.folder.id for results in runs]
    outside = [tests] if isinstance(tests, Results) and tests.folder.id not in ids else []
    return sign(table, *runs, *outside)


def _caveats(runs: Sequence[Results], measure: Measure, rows: list[Figures]) -> Iterator[str]:
    """What a cell of the wide layout, or a bar, does not show."""
    if measure.name == "accuracy":
        if is_clustered(rows):
            yield f"Some items have several records, so intervals are by {unit_of(measure)}."
    elif missing := sum(row["missing"] for row in rows):
        yield f"{missing:,} values are missing, and are in no mean."
    for results in runs[1:]:
        if (own := Measures(results).find(measure.name)).about != measure.about:
            yield f"Run {results.folder.id} defines the measure otherwise, as {described(own)}."


def _grouping(runs: Sequence[Results], results: Results, measure: str) -> list[str]:
    first = usual_grouping(runs[0], measure)[:1]
    fits = results.spec.study == runs[0].spec.study or set(first) <= set(results.levels())
    return first if fits else usual_grouping(results, measure)[:1]


def _abouts(runs: Sequence[Results]) -> tuple[list[Figures], list[str]]:
    """What tells each run from the others, and a note on how else they differ."""
    labels, abouts = distinct_labels([results.model for results in runs]), []
    for results in runs:
        spec, model = results.spec, results.model
        about: Figures = {"run": results.folder.id, "model": results.folder.name or labels[model]}
        about |= {"study": spec.study, "template": spec.template, "mode": spec.settings.mode}
        if parameters := results.state.model.get("parameters"):
            about["parameters"] = parameters
        for step, thousands in (_STEP.findall(labels[model]) or _STEP.findall(about["model"]))[-1:]:
            about["checkpoint"] = int(step) * (1000 if thousands else 1)
        abouts.append(about)
    made = [choices(results.folder, results.state) for results in runs]
    began = [bool(results.state.model or results.rows) for results in runs]

    def differing(same: Sequence[str]) -> list[list[str]]:
        """For each run, the choices that differ among those that share these with it."""
        keys = [tuple(about[name] for name in same) for about in abouts]
        peers: dict[object, list[Mapping[str, object]]] = {}
        for key, own in compress(zip(keys, made, strict=True), began):
            peers.setdefault(key, []).append(own)
        found = {key: _differing(own) for key, own in peers.items()}
        return [found.get(key, []) for key in keys]

    for about, own, names in zip(abouts, made, differing(("model", *_DESIGN)), strict=True):
        if names:
            about["setting"] = " ".join(
                f"{name}:{spell(own.get(name)) or 'none'}" for name in names
            )
    others = {name: None for names in differing(("study", "mode")) for name in names}
    spoken = ("the number of items" if name == "n" else name for name in others)
    note = f"The runs also differ in {', '.join(spoken)}. Their signatures say how."
    return abouts, [note] if others else []


def _differing(made: Sequence[Mapping[str, object]]) -> list[str]:
    names = {name: None for each in made for name in each if name not in _HARMLESS}
    return [name for name in names if len({spell(each.get(name)) for each in made}) > 1]


def _likest_earlier(runs: Sequence[Results]) -> Iterator[Results | None]:
    """For each run, the first one before it of its study that is most like it in mode, and then
    in template."""
    first: dict[object, Results] = {}
    for results in runs:
        spec = results.spec
        study, mode, template = spec.study, spec.settings.mode, spec.template
        kinds = (study, mode, template), (study, mode), (study, None, template), (study,)
        yield next((first[kind] for kind in kinds if kind in first), None)
        for kind in kinds if results.state.completed else ():
            first.setdefault(kind, results)


def _test(
    groups: list[Figures],
    pair: tuple[Results, Results],
    by: Sequence[str],
    where: Where,
    named: str | None,
) -> list[str]:
    if any(row.doc["repeat"] for results in pair for row in results.rows):
        named = named or Measures(pair[0]).main.name  # Then an item's records are averaged.
    try:
        compared = compare(*pair, by, (where, where), measure=named)
    except InputError as error:
        return [f"Run {pair[0].folder.id} was not tested. {error}"]
    found = {key_of(row["factors"], by): row for row in compared.rows}
    for group in groups:
        if row := found.get(key_of(group["factors"], by)):
            group |= {"against": pair[1].folder.id}
            group |= {name: row[name] for name in ("pairs", "difference", "p")}
            group |= {"difference_low": row["ci_low"], "difference_high": row["ci_high"]}
    if pair[0].state.completed and not any(row["pairs"] for row in compared.rows):
        ids = " and ".join(results.folder.id for results in pair)
        return [f"Runs {ids} answered no item in common, so have no test."]
    return []


def _mark_best_templates(table: Table, runs: Sequence[Results]) -> None:
    models = {results.folder.id: results.model for results in runs}
    rivals: dict[object, list[Figures]] = {}
    for row in table.rows:
        group = key_of(row["factors"], list(row["factors"]))
        rivals.setdefault((row["study"], models[row["run"]], row["mode"], group), []).append(row)
    contests = [rows for rows in rivals.values() if len({row["template"] for row in rows}) > 1]
    for rows in contests:
        tried = len({row["template"] for row in rows})
        max(rows, key=lambda row: row["accuracy"] or 0)["note"] = f"best of {tried} templates"
    if contests:
        table.columns.append(column("note"))
        table.notes.append(
            "The best of several templates is chosen on these items, so it flatters."
        )


def value_of(row: Figures) -> float | None:
    value: float | None = row["accuracy" if "accuracy" in row else "mean"]
    return value


def run_labels(table: Table, along: str | None = None) -> dict[str, str]:
    """By what differs. Runs that differ only in what a curve goes `along` get the same label."""
    runs = {row["run"]: row for row in table.rows}
    models = {run: row["model"] for run, row in runs.items()}
    if along:
        pattern = {"parameters": _SIZE, "checkpoint": _STEP}.get(along, re.compile(".+"))
        models = {run: pattern.sub("", model) for run, model in models.items()}
    for kept in (1, 2, 3):
        short = {run: "/".join(model.split("/")[-kept:]) for run, model in models.items()}
        if len(set(short.values())) == len(set(models.values())):
            models = short
            break
    parts = [k for k in _DESIGN if len({row[k] for row in runs.values()}) > 1] + ["setting"]
    is_one_model = len(set(models.values())) == 1
    labels, taken = dict[str, str](), set[str]()
    for run, row in runs.items():
        model = "" if along and is_one_model else models[run]
        label = " ".join(filter(None, [model, *(spell(row.get(key)) for key in parts)]))
        labels[run] = f"{label} ({run})" if label in taken and not along else label
        taken.add(label)
    return labels


def wide(table: Table) -> Table:
    """Runs by groups, with the longer of the two down the page."""
    labels, cells = run_labels(table), {}
    for row in table.rows:
        cells[labels[row["run"]], group_label(row["factors"])] = _cell(row)
    runs, groups = list(labels.values()), list(dict.fromkeys(group for _, group in cells))
    factors = " × ".join({name: None for row in table.rows for name in row["factors"]})
    if len(groups) > max(4, len(runs)):
        corner, down, over = factors, groups, runs
        cells = {(group, run): cell for (run, group), cell in cells.items()}
    else:
        corner, down, over = "model", runs, groups
    rows = [{corner: name} | {f"{top} ": cells.get((name, top)) for top in over} for name in down]
    columns = [Column(corner, (corner,)), *(Column(top, (f"{top} ",)) for top in over)]
    is_share = all("accuracy" in row for row in table.rows)
    key = f"Cells are {'percentages' if is_share else 'means'} with 95% intervals"
    if any("%" in cell for cell in cells.values()):
        key += ", then coverage where it is under 100%"
    notes = [f"{key}.", *_references(table, labels), *table.notes]
    return Table(table.title, columns, rows, notes, table.signatures)


def _cell(row: Figures) -> str:
    if (value := value_of(row)) is None:
        return "–"
    is_share = "accuracy" in row
    text = f"{100 * value:.1f}" if is_share else number(value)
    if row["ci_low"] is not None:
        ends = (row["ci_low"], row["ci_high"])
        text += " [{}, {}]".format(
            *(f"{100 * end:.0f}" if is_share else number(end) for end in ends)
        )
    if is_share and row["coverage"] < 1:
        text += f" ({min(row['coverage'], 0.99):.0%})"
    if row.get("p_holm") is not None and row["p_holm"] < SIGNIFICANT:
        text += " ↑" if row["difference"] > 0 else " ↓"
    return text


def _references(table: Table, labels: dict[str, str]) -> list[str]:
    pairs = {row["run"]: row["against"] for row in table.rows if "against" in row}
    tested: dict[str, list[str]] = {}
    for run, reference in pairs.items():
        tested.setdefault(labels.get(reference, f"run {reference}"), []).append(labels[run])
    whom = "; ".join(f"{reference} for {', '.join(runs)}" for reference, runs in tested.items())
    whom = next(iter(tested)) if len(tested) == 1 else f"its reference: {whom}"
    note = f"↑ and ↓ mark a run that is above or below {whom} (corrected p < {SIGNIFICANT})."
    return [note] if tested else []
