"""Several runs side by side: models by conditions, with intervals and paired tests."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

from probedeck.engine.analysis.layouts import DESIGN, STEP
from probedeck.engine.analysis.pairing import Side, pairings
from probedeck.engine.analysis.render.table import Figures, Table, column, factor_columns, p_value
from probedeck.engine.analysis.report import chance_level, interval_notes
from probedeck.engine.analysis.signing import sign
from probedeck.engine.analysis.stats import add_holm
from probedeck.engine.analysis.summary import (
    chosen,
    columns_for,
    shown_as,
    summaries,
    usual_grouping,
)
from probedeck.engine.core.model import distinct_labels
from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.measures.table import Observations, gathered
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.signature import choices
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where

_HARMLESS = (
    *("model", "template", "mode", "base", "probedeck"),
    *("batch", "path", "kernel", "device", "rounding"),
)
"""Choices that have a column of their own, or that change no figure beyond rounding."""


def side_by_side(
    runs: Sequence[Results],
    by: Sequence[str] | None = None,
    where: Where | None = None,
    measure: str | None = None,
    tests: bool | Results = False,
) -> Table:
    """With no `by`, each study has its own first grouping. `tests` may name their reference."""
    together = Measures(*runs) if measure else Measures(runs[0])
    first = together.find(measure)
    pooled, (abouts, notes) = _pooled_over(first, together), _abouts(runs)
    own_columns = [name for name in ("model", "template") if name not in together.columns]
    kept = [name for name in ("model", *DESIGN, "setting") if name not in pooled]
    keys = [repr([about.get(n) for n in kept]) if pooled else about["run"] for about in abouts]
    sets = list(gathered(zip(runs, abouts, strict=True), keys).values())
    leaders = [own[0][0] for own in sets]
    usual = usual_grouping(together, first, own_columns)[:1]
    rows, sides = list[Figures](), dict[str, Side]()

    def side_of(*members: Results) -> Side:
        if (name := members[0].folder.id) not in sides:
            table = Observations.of(*members)
            own = table.measures.find(first.name)
            sides[name] = Side(chosen(table, own, where=where), own)
        return sides[name]

    for own in sets:
        side_of(*(results for results, _ in own))
    references = _likest_earlier(leaders) if tests is True else [tests or None] * len(sets)
    for ((results, about), *_), reference in zip(sets, references, strict=True):
        seen, found = side_of(results)
        fits = set(usual) <= set(seen.measures.factors)
        grouping = usual if fits else usual_grouping(seen.measures, found, own_columns)[:1]
        grouping = grouping if by is None else [name for name in by if name not in own_columns]
        about = about | dict.fromkeys(pooled)
        about["chance"] = chance_level(seen.records) if found.against_gold else None
        groups = [about | row for row in summaries(seen, found, grouping)]
        if reference and reference.folder.id != results.folder.id:
            notes += _test(groups, side_of(results), side_of(reference), grouping)
        if found.about != first.about:
            notes.append(f"Run {about['run']} defines the measure otherwise, as {found.described}.")
        rows += groups
    notes += interval_notes(side_of(runs[0]).table, first, rows)
    studies = len({about["study"] for about in abouts})
    shown = [name for name in kept if any(name in about for about in abouts)]
    shown = [name for name in shown if name != "study" or studies > 1]
    factors = factor_columns(list({name: None for row in rows for name in row["factors"]}))
    title = "Accuracy" if first.is_accuracy else first.described
    table = Table(title, [*map(column, shown), *factors, *columns_for(first)], rows, notes)
    if any("against" in row for row in rows):
        _show_tests(table, first)
    elif tests and studies == len(runs) > 1:
        notes.append("The runs are of different studies, so none was tested. Give --against RUN.")
    if first.is_accuracy:  # Of another measure, more need not be better.
        _mark_best_templates(table, runs)
    ids = [results.folder.id for results in runs]
    outside = [tests] if isinstance(tests, Results) and tests.folder.id not in ids else []
    return sign(table, *runs, *outside)


def _pooled_over(measure: Measure, measures: Measures) -> list[str]:
    """A measure that compares templates, or groups by them, takes a model's runs together. And
    likewise for models."""
    nodes = list(measure.formula.walk())
    groupings = (option for node in nodes for name, option in node.options.items())
    named = {n.name for option in groupings for n in option.walk() if n.kind == "name"}
    named |= {name for node in nodes for name in node.levels}
    return [n for n in ("model", "template") if n in named and n not in measures.columns]


def _show_tests(table: Table, measure: Measure) -> None:
    add_holm(tested := [row for row in table.rows if "against" in row])
    table.columns.append(column("against"))
    values = {(row["run"], repr(row["factors"])): row["value"] for row in table.rows}
    level = shown_as(measure.unit)
    if any(
        own is not None and level(own) != level(values.get((row[run], repr(row["factors"]))) or 0)
        for row in tested
        for run, own in (("run", row["first_mean"]), ("against", row["second_mean"]))
    ):
        table.columns += [
            column("first_mean", level, "paired"),
            column("second_mean", level, "with"),
        ]
    table.columns.append(column("difference", shown_as(measure.unit, True), "diff."))
    table.columns += [column("p", p_value), column("p_holm", p_value, "Holm")]
    size = sum(row["p"] is not None for row in tested)
    holm = f" Holm's correction is over the table's {size:,} test{'' if size == 1 else 's'}."
    table.notes.append(
        f"A difference and its test are of the items that both runs answered.{holm if size else ''}"
    )


def _abouts(runs: Sequence[Results]) -> tuple[list[Figures], list[str]]:
    """What tells each run from the others, and a note on how else they differ."""
    labels, abouts = distinct_labels([results.model for results in runs]), []
    for results in runs:
        spec, model = results.spec, results.model
        about: Figures = {"run": results.folder.id, "model": results.folder.name or labels[model]}
        about |= {"study": spec.study, "template": spec.template, "mode": spec.settings.mode}
        if parameters := results.state.model.get("parameters"):
            about["parameters"] = parameters
        for step, thousands in (STEP.findall(labels[model]) or STEP.findall(about["model"]))[-1:]:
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

    for about, own, names in zip(abouts, made, differing(("model", *DESIGN)), strict=True):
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


def _test(groups: list[Figures], own: Side, reference: Side, by: Sequence[str]) -> list[str]:
    one, other = (side.table.measures.results for side in (own, reference))
    try:
        found = {repr(levels): each.figures() for levels, each in pairings(own, reference, by)}
    except InputError as error:
        return [f"Run {one.folder.id} was not tested. {error}"]
    for group in groups:
        if row := found.get(repr(group["factors"])):
            group |= {"against": other.folder.id}
            group |= {n: row[n] for n in ("pairs", "first_mean", "second_mean", "difference", "p")}
            group |= {"difference_low": row["ci_low"], "difference_high": row["ci_high"]}
    if one.state.completed and not any(row["pairs"] for row in found.values()):
        ids = f"{one.folder.id} and {other.folder.id}"
        return [f"Runs {ids} answered no item in common, so have no test."]
    return []


def _mark_best_templates(table: Table, runs: Sequence[Results]) -> None:
    models = {results.folder.id: results.model for results in runs}
    rivals: dict[object, list[Figures]] = {}
    for row in table.rows:
        group = repr(row["factors"])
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
