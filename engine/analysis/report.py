"""Measures by group, and contrasts between conditions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median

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
from probedeck.engine.core.textmetrics import spaced
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.measures.observations import Observation
from probedeck.engine.measures.table import Observations, natural_order
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, plural, suggest
from probedeck.prompts.formulas.nodes import Node
from probedeck.prompts.formulas.parsing import limited
from probedeck.prompts.formulas.records import is_at, states_correct
from probedeck.prompts.golds import golds_of
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where
from probedeck.prompts.values.headings import written_name

FEW_CLUSTERS = 10
FEWEST_WORDS = 4
"""Against a shorter gold, even the gold itself gets a BLEU-4 of 0."""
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
    notes, about = definition(found), {}
    if contrast:
        table, sides = _sides(table, contrast, by)
        found, about = _contrasted(found, sides), {"contrast": sides}
        notes.append(_spelled(sides))
    clusters = [key for (key,) in table.keys([cluster])] if cluster else []
    cluster_of = dict(zip(map(id, table.rows), clusters, strict=False))
    items = [each.cluster for each in table.rows]
    splits_items = len(set(zip(items, clusters, strict=False))) > len(set(items))
    is_text = is_plain and any(_is_a_rewrite(row) for row in runs[0].rows[:1])
    rows, plain = list[Figures](), list[Figures]()
    for levels, own in table.groups(by):
        by_item = Summary(own, found)
        clustered = by_item
        if cluster:
            clustered = Summary(own.clustered(cluster_of[id(each)] for each in own.rows), found)
            clustered = by_item if splits_items and _is_wider(by_item, clustered) else clustered
        row = {"factors": levels} | (by_item if is_plain else clustered).figures(bool(contrast))
        plain.append(dict(row))
        if cluster and is_plain:
            wider = clustered.estimate()
            row["clusters"] = wider.clusters
            row["cluster_ci_low"], row["cluster_ci_high"] = wider.ci_low, wider.ci_high
        row |= {"metrics": freetext.metrics(own.rows)} if is_text else about
        rows.append(row | _against_chance(clustered) if chance else row)
    if contrast and not any(row["n"] for row in rows):
        raise InputError(
            f"No item has {found.name} at both levels of {' and '.join(sides)}, because "
            f"{_why_missing(table, found)}. If an item's conditions are separate rows of the data, "
            "name the column that they share with --on. If the items differ, use --by."
        )
    columns = columns_for(found, len(sides) if contrast else 0)
    has_intervals = bool(measure) or not is_text
    if not has_intervals and _has_short_golds(runs[0]):
        hidden = (replace(each, matters=lambda _: False) for each in _TEXT_COLUMNS[:-1])
        columns, has_intervals = [*columns, *hidden], True  # CSV keeps them.
    elif not has_intervals:
        columns, notes = _TEXT_COLUMNS, [freetext.note(), *notes]
    if is_doubled := is_plain and bool(cluster):
        columns = [*(each for each in columns if each is not ITEMS), *_CLUSTER_COLUMNS]
    elif cluster:
        columns = [column("clusters", count) if each is ITEMS else each for each in columns]
    columns = [*factor_columns(by), *columns]
    notes += tests_named(rows)
    if contrast and any(row["p"] is None and row["value"] is not None for row in rows):
        notes.append("There is no p where the items are too few, or nearly all change alike.")
    if has_intervals:
        notes += interval_notes(table, found, plain, None if is_plain else cluster)
    if is_doubled:
        notes.append(f"“Clustered” is the 95% interval clustered by {_unit(table, cluster)}.")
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


def _has_short_golds(run: Results) -> bool:
    golds = (row.doc["gold"] or "" for row in run.rows[:: 1 + len(run.rows) // 1000])
    return median(len(spaced(gold).split()) for gold in golds) < FEWEST_WORDS


def _unit(table: Observations, cluster: str | None) -> str:
    names = map(table.measures.heading, [cluster] if cluster else table.item_by)
    return " and ".join(written_name(name, table.measures.columns) for name in names)


def interval_notes(
    table: Observations, measure: Measure, rows: Sequence[Figures], cluster: str | None = None
) -> list[str]:
    unit = _unit(table, cluster) or ("text" if measure.part else "item")
    notes = intervals_named(rows, unit)
    drawn = [row for row in rows if "mean" not in row and type(row["value"]) in (int, float)]
    if measure.formula.name != "count" and any(row["ci_low"] is None for row in drawn):
        why = "it hardly varies between resamples, has too few items, or votes across items"
        how = "To resample whole groups, use `probedeck report RUN --cluster F`."
        notes.append(Aside(f"A value has no interval if {why}. {how}"))
    if any("mean" in row and row["clusters"] == 1 and row["ci_low"] is None for row in rows):
        notes.append(Aside(f"An average within a single {cluster or 'item'} has no interval."))
    return notes


def value_notes(table: Observations, measure: Measure, rows: Sequence[Figures]) -> list[str]:
    """What a reader needs, to know what the figures in these rows are of."""
    notes = []
    if len({each.weight for each in table.rows if each.status == "done"}) > 1:
        notes.append("Each stratum is weighted by its size in the whole study.")
    if not measure.against_gold and (missing := sum(row["missing"] for row in rows)):
        why = _why_missing(table, measure)
        notes.append(f"Left out: {plural(missing, 'missing value')}, because {why}.")
    has_items = any(row["clusters"] != row["n"] for row in rows)
    if measure.is_accuracy and has_items and any(row["answered"] < row["items"] for row in rows):
        notes.append(Aside("Accuracy and the number of items leave out records with no answer."))
    if table.measures.part == "region":
        done = [each for each in table.rows if each.status == "done"]
        if empty := len(set(_empty_regions(measure.formula, done))):
            notes.append(f"A region is empty in {plural(empty, 'record')}, and counts as 0 there.")
    return notes


def _empty_regions(node: Node, rows: Sequence[Observation]) -> Iterator[Row | None]:
    """The records in which a formula reads a region that has no text."""
    rows = [each for each in rows if is_at(each, node.levels)] if node.levels else rows
    if (node.kind, node.name) == ("name", "bits"):
        yield from (e.row for e in rows if e.part is not None and not e.columns["text"])
    elif node.kind == "reading" and node.name in ("bits", "logp") and node.args:
        yield from (e.row for e in rows if replace(node, name="tokens").evaluate(e) == 0)
    for child in node.children:
        yield from _empty_regions(child, rows)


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


def _sides(
    table: Observations, contrast: Sequence[str], by: Sequence[str]
) -> tuple[Observations, dict[str, list[str]]]:
    """The rows that a contrast is of, and each factor's two levels: the first minus the second.
    `F=A,B` arrives as two entries, since commas also part factors."""
    sides, levels, name = dict[str, list[str]](), list[str](), ""
    for entry in contrast:
        if len(sides.get(name, ())) == 1 and entry in levels:
            sides[name].append(entry)
            table = table.where({name: sides[name]})
            continue
        typed, _, first = map(str.strip, entry.partition("="))
        typed = entry if first.startswith("=") or typed.endswith(("<", ">", "!")) else typed
        if (name := table.measures.heading(typed)) in (*sides, *map(table.measures.heading, by)):
            raise InputError("Name each factor once, in --by or in --contrast.")
        if table.measures.column(name, table.of_parts).formula.kind != "name":
            raise InputError(f"A contrast is between a column's levels, and {name} is a formula.")
        levels, sides[name] = contrast_order(table.cells(name)), [first] if typed != entry else []
        if sides[name] and first not in levels:
            raise InputError(f"{name} has no level {first!r}. {suggest(first, levels)}")
    for name, own in sides.items():
        if len(levels := contrast_order(table.cells(name))) != 2:
            raise InputError(
                f"A contrast needs two levels, and {name} has {len(levels)}. Choose two with "
                f"--contrast {name}=A,B."
            )
        sides[name] = list(dict.fromkeys([*own, *reversed(levels)]))
    return table, sides


def contrast_order(cells: Iterable[object]) -> list[str]:
    """Their levels. Unless told otherwise, a contrast is the later one minus the earlier."""
    spellings = dict.fromkeys(map(spell, cells))
    return sorted(spellings, key=lambda level: natural_order([level.casefold()]))


def _spelled(sides: dict[str, list[str]]) -> str:
    (name, (first, second)), *others = sides.items()
    if not others:
        return f"The contrast of {name} is “{first}” minus “{second}”."
    steps = (f"where {n} is “{a}”, minus that effect where it is “{b}”." for n, (a, b) in others)
    effect = f"the effect of {name} (“{first}” minus “{second}”)"
    return f"The interaction is {effect} {' The result is then taken '.join(steps)}"


def _contrasted(measure: Measure, sides: dict[str, list[str]]) -> Measure:
    """The formula M(factor='a') - M(factor='b'). For two factors, the same of that difference,
    which is their interaction."""
    node = measure.formula
    for name, levels in sides.items():
        both = tuple(limited(node, {name: level}) for level in levels)
        node = Node("function", "Sub", node.text, 0, both)
    conditions = [*measure.conditions, *(n.levels for n in node.walk() if n.kind == "condition")]
    return replace(measure, formula=node, conditions=conditions)


def error_table(table: Table) -> Table:
    """A report on text items, showing the kinds of error in place of the metrics."""
    found = next((row["metrics"]["errors"] for row in table.rows if row.get("metrics")), None)
    if found is None:
        raise InputError("Kinds of error are for free-text items. Leave out --errors.")
    kinds = [
        column(f"metrics.errors.{k}", count if k.endswith("items") else percent) for k in found
    ]
    factors = [each for each in table.columns if each.path[0] == "factors"]
    notes = [n for n in table.notes if n != freetext.note() and "Intervals are from" not in n]
    return replace(table, columns=[*factors, *kinds, RECORDS], notes=notes)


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
