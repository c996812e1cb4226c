"""Two runs on the same items."""

from collections.abc import Iterator, Sequence

from probedeck.engine.analysis.naming import short_models
from probedeck.engine.analysis.pairing import Pairing, Side, change_columns, id_field, pairings
from probedeck.engine.analysis.render.table import (
    Aside,
    Table,
    column,
    count,
    factor_columns,
    for_csv,
    if_any,
    p_value,
    percent,
)
from probedeck.engine.analysis.signing import definition, sign, title_of
from probedeck.engine.analysis.stats import add_holm, intervals_named, tests_named
from probedeck.engine.analysis.summary import chosen, shown_as, unit_of_change
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where

_PLACES = ("first", "second")
_STRANGERS = (
    "{:,} items share an id but come from other data, so they are not paired. To pair them "
    "anyway, give --on id."
)


def side(results: Results, measure: str | None, where: Where | None = None) -> Side:
    table = Observations.of(results)
    found = table.measures.find(measure)
    return Side(chosen(table, found, where=where), found)


def compare(
    first: Results,
    second: Results,
    by: Sequence[str] = (),
    wheres: tuple[Where, Where] = ({}, {}),
    on: Sequence[str] = (),
    measure: str | None = None,
    may_be_empty: bool = False,
) -> Table:
    """By the first study's own measure, unless another is named."""
    one = side(first, measure, wheres[0])
    other, own = side(second, one.measure.name, wheres[1]), one.measure
    found = list(pairings(one, other, by, on))
    if not (may_be_empty or any(pairing.pairs for _, pairing in found)):
        raise InputError(_why_no_pairs(first, second, [each for _, each in found], on))
    add_holm(rows := [{"factors": levels} | pairing.figures() for levels, pairing in found])
    figure, lacking = ("accuracy", "unanswered") if own.is_accuracy else ("mean", "missing")
    names = _heads(first, second) if wheres[0] == wheres[1] else _PLACES
    columns = [
        *factor_columns(by),
        *(
            column(f"{place}_{figure}", shown_as(own.unit), name)
            for place, name in zip(_PLACES, names, strict=True)
        ),
        *change_columns(shown_as(own.unit, difference=True)),
        column("p", p_value),
        column("p_holm", p_value, "Holm p", lambda row: by or row["p_holm"] != row["p"]),
        *([column("agreement", percent, "agree")] if own.against_gold else []),
        column("pairs", count),
        column("clusters", count, "items", lambda row: row["clusters"] != row["pairs"]),
        *map(if_any, (lacking, "unpaired")),
        *map(for_csv, ("t", "df")),
    ]
    key = ", ".join(on) or {"id": "item", "prompt": "prompt"}[id_field(first, second)]
    unit = f" in {unit}" if (unit := unit_of_change(own.unit)) else ""
    notes = [*definition(own), f"Differences are {' − '.join(names)}{unit}, paired by {key}."]
    if any(row["missing"] or row["unpaired"] for row in rows):
        notes.append("Only the pairs that have a value in both runs are counted.")
    notes += intervals_named(rows)
    notes += tests_named(rows) or [
        "There is no p, because the pairs are too few or do not vary enough."
    ]
    if len(rows) > 1:
        notes.append("Holm p is corrected for the number of groups.")
    if own.against_gold:
        notes.append(Aside("“Agree” is the share of pairs with the same answer in both runs."))
    if other.measure.about != own.about:
        notes.append(f"The second run defines the measure as {other.measure.described}.")
    have_studies = bool(first.spec.source and second.spec.source)
    notes += _doubts([each for _, each in found], have_studies)
    # What the two runs share is said once.
    ones, others = (title_of(run).split(" · ") for run in (first, second))
    shared = [part for part in ones[:-1] if part in others]
    sides = (" · ".join(part for part in parts if part not in shared) for parts in (ones, others))
    title = " · ".join([*shared, " − ".join(sides), *([] if own.against_gold else [own.name])])
    return sign(Table(title, columns, rows, notes), first, second, kept=[one.table, other.table])


def _why_no_pairs(
    first: Results, second: Results, found: Sequence[Pairing], on: Sequence[str]
) -> str:
    if strangers := sum(pairing.strangers for pairing in found):
        return _STRANGERS.format(strangers)
    if empty := next((run for run in (first, second) if not run.rows), None):
        return f"Run {empty.folder.id} has no records yet. Wait for it, or resume it."
    if on:
        return f"The runs' records never agree in {', '.join(on)}. Give other columns to --on."
    cause = "their samples, filters or factors differ"
    if first.spec.study != second.spec.study:
        cause = f"they are of different studies, {first.spec.study} and {second.spec.study}"
    return (
        f"The runs have no item in common, because {cause}. To pair their records by columns "
        "that both have, name those with --on."
    )


def _heads(*runs: Results) -> Sequence[str]:
    """The first that tells them apart, of their models, versions and templates."""
    models = short_models((run.label for run in runs), 24)
    versions = [run.spec.version for run in runs if run.spec.study == runs[0].spec.study]
    ways = (
        [models[run.label] for run in runs],
        [f"v{number}" for number in versions if number],
        [run.spec.wording for run in runs if run.spec.wording],
    )
    return next((names for names in ways if len(set(names)) == 2), _PLACES)


def _doubts(found: Sequence[Pairing], have_studies: bool) -> Iterator[str]:
    pairs = [pair for pairing in found for pair in pairing.pairs]
    points = (point.rows for pair in pairs for point in (pair.first, pair.second))
    if found and found[0].are_means and (several := [rows for rows in points if len(rows) > 1]):
        factors = [*several[0][0].doc["factors"], "repeat"]
        over = [
            n for n in factors if any(len({spell(e.level(n)) for e in own}) > 1 for own in several)
        ]
        yield f"Values were averaged over {', '.join(over) or 'records'} before they were paired."
    if strangers := sum(pairing.strangers for pairing in found):
        yield Aside(_STRANGERS.format(strangers))
    docs = [(pair.first.rows[0].doc, pair.second.rows[0].doc) for pair in pairs]
    asked_otherwise = sum(a["prompt"] != b["prompt"] for a, b in docs)
    if asked_otherwise and not found[0].on and not have_studies:
        yield Aside(
            f"{asked_otherwise:,} pairs share an id but not a prompt. Check that they are the same "
            "items, or pair by something else with --on."
        )
    if golds := sum(a["gold"] != b["gold"] for a, b in docs if a["id"] == b["id"]):
        yield Aside(f"{golds:,} pairs have different golds in the two runs.")
