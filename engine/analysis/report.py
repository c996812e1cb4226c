"""Measures by group, and contrasts between conditions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from probedeck.engine.analysis import freetext
from probedeck.engine.analysis.render.table import (
    Aside,
    Figures,
    Table,
    column,
    count,
    decimal,
    factor_columns,
    interval_columns,
    p_value,
    percent,
)
from probedeck.engine.analysis.signing import definition, sign, title_of
from probedeck.engine.analysis.stats import intervals_named, p_against, tests_named
from probedeck.engine.analysis.summary import ITEMS, RECORDS, Summary, chosen, columns_for, ratio
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.measures.table import Observations, natural_order
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, plural
from probedeck.prompts.formulas.nodes import Node
from probedeck.prompts.formulas.parsing import limited
from probedeck.prompts.formulas.records import states_correct
from probedeck.prompts.golds import golds_of
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where

FEW_CLUSTERS = 10
_TEXT_COLUMNS = [
    column("metrics.exact_match", percent, "exact"),
    column("metrics.edit_distance", decimal, "ED"),
    column("metrics.bleu", decimal, "BLEU"),
    column("metrics.meteor", decimal, "METEOR"),
    column("metrics.bleu4", decimal, "BLEU-4"),
    column("metrics.chrf", decimal, "chrF"),
    column("metrics.copy_baseline.edit_distance", decimal, "copy ED"),
    column("metrics.copy_baseline.bleu", decimal, "copy BLEU"),
    RECORDS,
]
_CLUSTER_COLUMNS = [
    *interval_columns(percent, "cluster_", "clustered"),
    column("clusters", count),
]
_CHANCE_COLUMNS = [
    column("strict_accuracy", percent, "at least"),
    column("upper_bound", percent, "at most"),
    column("chance", percent),
    column("majority", percent),
    column("p_chance", p_value, "p"),
]
_CHANCE_NOTES = [
    "“At least” counts every record with no answer as wrong, and “at most” as right.",
    "“Majority” is the accuracy of always giving the commonest right answer.",
    "p is from a two-sided test against chance.",
]


def report(
    source: Results | Sequence[Results] | Observations,
    by: Sequence[str] = (),
    where: Where | None = None,
    cluster: str | None = None,
    chance: bool = False,
    measure: str | None = None,
    contrast: Sequence[str] = (),
    on: Sequence[str] = (),
) -> Table:
    """Of the study's own measure, unless another is named. Several runs are taken together."""
    source = [source] if isinstance(source, Results) else source
    table = source if isinstance(source, Observations) else Observations.of(*source, item_by=on)
    runs = table.measures.runs
    found, cluster = table.measures.find(measure), cluster or None
    is_plain = found.against_gold and not contrast
    if chance and not is_plain:
        raise InputError("--chance is for plain accuracy against a gold. Leave it out.")
    table = chosen(table, found, by, where)
    notes = definition(found)
    if contrast:
        found, note = _contrasted(table, found, by, contrast)
        notes.append(note)
    clusters = [key for (key,) in table.keys([cluster])] if cluster else []
    cluster_of = dict(zip(map(id, table.rows), clusters, strict=False))
    items = [each.cluster for each in table.rows]
    splits_items = len(set(zip(items, clusters, strict=False))) > len(set(items))
    is_text = is_plain and any(_is_a_rewrite(row) for row in runs[0].rows[:1])
    rows, named = list[Figures](), list[Figures]()
    for levels, own in table.groups(by):
        by_item = Summary(own, found)
        clustered = by_item
        if cluster:
            clustered = Summary(own.clustered(cluster_of[id(each)] for each in own.rows), found)
            clustered = by_item if splits_items and _is_wider(by_item, clustered) else clustered
        row = {"factors": levels} | (by_item if is_plain else clustered).figures(bool(contrast))
        named.append(dict(row))
        if cluster and is_plain:
            wider = clustered.estimate()
            row["clusters"] = wider.clusters
            row["cluster_ci_low"], row["cluster_ci_high"] = wider.ci_low, wider.ci_high
        row |= {"metrics": freetext.metrics(own.rows)} if is_text else {}
        rows.append(row | _against_chance(clustered) if chance else row)
    columns = columns_for(found, bool(contrast))
    has_intervals = bool(measure) or not is_text
    if not has_intervals:
        columns, notes = _TEXT_COLUMNS, [freetext.note(), *notes]
    if is_doubled := is_plain and bool(cluster):
        columns = [*(each for each in columns if each is not ITEMS), *_CLUSTER_COLUMNS]
    elif cluster:
        columns = [column("clusters", count) if each is ITEMS else each for each in columns]
    columns = [*factor_columns(by), *columns]
    notes += tests_named(rows)
    if has_intervals:
        notes += interval_notes(table, found, named, None if is_plain else cluster)
    notes += [f"“Clustered” is the 95% interval clustered by {cluster}."] * is_doubled
    if splits_items:
        notes.append(
            f"{cluster} varies within items, so where the interval by item is wider, that is shown."
        )
    notes += value_notes(table, found, rows)
    if cluster and any(row["clusters"] < FEW_CLUSTERS for row in rows):
        notes.append(Aside(f"An interval from fewer than {FEW_CLUSTERS} clusters is rough."))
    if chance:
        columns, notes = [*columns, *_CHANCE_COLUMNS], [*notes, *_CHANCE_NOTES]
    title = title_of(runs[0]) if len(runs) == 1 else f"{runs[0].spec.study} · {len(runs)} runs"
    title += "" if is_plain else f" · {found.name}"
    return sign(Table(title, columns, rows, notes), *runs, kept=[table])


def _is_wider(*both: Summary) -> bool:
    """Whether the first's interval is, if both have one."""
    rows = (each.figures() for each in both)
    widths = [row["ci_high"] - row["ci_low"] for row in rows if row["ci_low"] is not None]
    return len(widths) == 2 and widths[0] > widths[1]


def _is_a_rewrite(row: Row) -> bool:
    """Whether its closeness to the gold says more than the verdict does."""
    return row.item.kind == "text" and "top" not in row.doc and not states_correct(row.doc)


def interval_notes(
    table: Observations, measure: Measure, rows: Sequence[Figures], cluster: str | None = None
) -> list[str]:
    unit = cluster or " and ".join(table.item_by) or ("text" if measure.part else "item")
    notes = intervals_named(rows, unit)
    drawn = [row for row in rows if "mean" not in row and type(row["value"]) is float]
    if measure.formula.name != "count" and any(row["ci_low"] is None for row in drawn):
        why = "it hardly varies between resamples, has too few items, or votes across items"
        how = "To resample whole groups, use `probedeck report RUN --cluster F`."
        notes.append(Aside(f"A figure has no interval if {why}. {how}"))
    return notes


def value_notes(table: Observations, measure: Measure, rows: Sequence[Figures]) -> list[str]:
    """What a reader needs, to know what the figures in these rows are of."""
    notes = []
    if len({each.weight for each in table.rows if each.status == "done"}) > 1:
        notes.append("Each stratum is weighted by its size in the whole study.")
    if not measure.against_gold and (missing := sum(row["missing"] for row in rows)):
        why = _why_missing(table, measure)
        notes.append(f"Left out: {plural(missing, 'missing value')}, because {why}.")
    return notes


def _why_missing(table: Observations, measure: Measure) -> str:
    if any((node.kind, node.name) == ("aggregate", "mode") for node in measure.formula.walk()):
        return "a vote was tied, or no answer was found"
    if any(node.kind == "turn" for node in measure.formula.walk()):
        return "a turn is not in the template, gave no answer, or was not scored"
    if table.measures.results.mode == "generate":
        nodes = measure.formula.walk()
        if any(node.kind == "reading" and node.name in ("logp", "tokens") for node in nodes):
            return "the measure needs scores. Run it with --mode score"
        if not measure.conditions:
            return "no answer was found, or the formula has no value there"
    if measure.conditions:
        return "an item lacks one of the conditions in its group, or has no value there"
    if measure.part == "word":
        return "nothing predicts a text's first word without a start token, or a word is empty"
    return "a score is lacking, or the formula has no value there"


def _contrasted(
    table: Observations, measure: Measure, by: Sequence[str], contrast: Sequence[str]
) -> tuple[Measure, str]:
    """The formula M(factor='b') - M(factor='a'). For two factors, the same of that difference,
    which is their interaction."""
    names = list(map(table.measures.heading, contrast))
    if len({*map(table.measures.heading, by), *names}) < len(by) + len(names):
        raise InputError("Name each factor once, in --by or in --contrast.")
    node, terms = measure.formula, []
    for name in names:
        if table.measures.column(name, table.of_parts).formula.kind != "name":
            raise InputError(f"A contrast is between a column's levels, and {name} is a formula.")
        spellings = {spell(cell) for cell in table.cells(name)}
        levels = sorted(spellings, key=lambda level: natural_order([level.casefold()]))
        if len(levels) != 2:
            raise InputError(
                f"A contrast needs two levels, and {name} has {len(levels)}. Choose two with "
                f"--where {name}=A,B."
            )
        sides = tuple(limited(node, {name: level}) for level in reversed(levels))
        node = Node("function", "Sub", node.text, 0, sides)
        terms.append(f"({name} {levels[1]} − {levels[0]})")
    conditions = [*measure.conditions, *(n.levels for n in node.walk() if n.kind == "condition")]
    found = replace(measure, formula=node, conditions=conditions)
    return found, f"The contrast is {' × '.join(terms)}."


def error_table(table: Table) -> Table:
    """A report on text items, showing the kinds of error in place of the metrics."""
    found = next((row["metrics"]["errors"] for row in table.rows if row.get("metrics")), None)
    if found is None:
        raise InputError("Kinds of error are for free-text items. Leave out --errors.")
    kinds = [
        column(f"metrics.errors.{k}", count if k.endswith("items") else percent) for k in found
    ]
    factors = [each for each in table.columns if each.path[0] == "factors"]
    return replace(table, columns=[*factors, *kinds, RECORDS], notes=table.notes[1:])


def chance_level(rows: Sequence[Row]) -> float | None:
    """Undefined for free text, and where items differ in the share of options that is right."""
    shares = {
        None
        if row.doc["gold"] is None or states_correct(row.doc)
        else ratio(len(golds_of(row.doc)), len(row.doc["options"]))
        for row in rows
    }
    return shares.pop() if len(shares) == 1 else None


def _against_chance(summary: Summary) -> Figures:
    values, judged, _ = summary.known
    chance, golds = chance_level([each.row for each in judged if each.row]), Counter[object]()
    items, weights = [each.cluster for each in judged], [each.weight for each in judged]
    for each in judged:
        golds.update(dict.fromkeys(golds_of(each.doc), each.weight))
    return {
        "chance": chance,
        "majority": ratio(max(golds.values(), default=0), sum(weights)),
        "p_chance": p_against(chance, values, items, weights) if chance else None,
    }
