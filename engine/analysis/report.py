"""Accuracy or another measure by group, alone or across runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from probedeck.engine.analysis import freetext
from probedeck.engine.analysis.groups import Headings, Tally, grouped, key_of, natural_order, ratio
from probedeck.engine.analysis.render.table import (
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
from probedeck.engine.analysis.stats import mean_by_item, wilson
from probedeck.engine.analysis.summary import means, summarised, unit_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure
from probedeck.engine.runs.results import Results, Row, is_unsettled
from probedeck.engine.runs.review import AUDIT_NOTE
from probedeck.engine.runs.signature import signature
from probedeck.errors import InputError
from probedeck.prompts.golds import golds_of
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors, matches, resolve_where
from probedeck.store.cache import digest

ACCURACY_COLUMNS = [
    column("accuracy", percent, "acc."),
    *interval_columns(percent),
    column("coverage", percent, "cover."),
    column("correct", count, "right"),
    column("answered", count, "answ."),
    column("items", count),
]
FEW_CLUSTERS = 10


def title_of(results: Results) -> str:
    return " · ".join(filter(None, [results.spec.study, results.spec.template, results.label]))


def sign(table: Table, *runs: Results) -> Table:
    """Add what must be said wherever these runs' numbers appear."""
    for results in runs:
        state, folder = results.state, results.folder
        table.signatures.append(signature(folder, state))
        notes = [results.spec.caveat]
        if state.pending or state.errors:
            notes.append(
                f"Run {folder.id} has {state.pending:,} pending items and {state.errors:,} errors, "
                "which are in no denominator."
            )
        if results.actions and (overridden := sum(row.overridden for row in results.rows)):
            notes.append(f"{overridden:,} decisions in run {folder.id} were overridden.")
        if results.reader and (read := sum(r.by_reader and not r.overridden for r in results.rows)):
            notes.append(
                f"{read:,} decisions in run {folder.id} were made by a second reader, "
                f"{results.reader['model']}."
            )
        if state.model.get("products"):
            notes.append(f"Run {folder.id} has rough scores: bf16, with near-ties redone in fp32.")
        notes += describe_audits(results)
        table.notes += [note for note in notes if note and note not in table.notes]
    table.notes += filter(None, [_unlike_reading(runs)])
    return table


def _unlike_reading(runs: Sequence[Results]) -> str | None:
    """For runs whose figures may differ only because their outputs were read differently."""
    ways: dict[str, set[str]] = {}
    for run in runs:
        way = vars(run.extractor.rules) | {"reader": run.reader["model"] if run.reader else None}
        for name, value in way.items():
            if (name == "scoring") == (run.spec.settings.mode == "score"):
                ways.setdefault(name, set()).add(digest(value))
    differing = [name for name in ways if len(ways[name]) > 1]
    if not differing:
        return None
    return (
        f"The runs' extraction rules differ ({', '.join(differing)}), which can change their "
        "figures. `reextract` reads them alike."
    )


def report(
    results: Results,
    by: Sequence[str] = (),
    where: Where | None = None,
    cluster: str | None = None,
    chance: bool = False,
    measure: str | None = None,
    contrast: Sequence[str] = (),
    on: Sequence[str] = (),
) -> Table:
    """Of the study's own measure, unless another is named. Intervals are by item, except for
    plain accuracy with neither a name nor `item_by`, where each record counts."""
    headings, typed = Headings(results), list(by)
    by, contrast, on = map(headings.names, (by, contrast, on))
    where, cluster = headings.where(where), cluster and headings.stored(cluster)
    chosen = Measures(results, on).find(measure)
    if chosen.against_gold and not contrast:
        table = _accuracy(results, chosen, by, where, cluster, chance, named=bool(measure))
    elif chance:
        raise InputError("--chance is for plain accuracy against a gold. Leave it out.")
    else:
        table = means(results, chosen, by, where, cluster, contrast)
        if chosen.name == "accuracy" and not contrast:
            table.columns[len(by) :] = ACCURACY_COLUMNS
    return sign(replace(headings.restored(table, typed), title=title_of(results)), results)


def _accuracy(
    results: Results,
    measure: Measure,
    by: Sequence[str],
    where: Where | None,
    cluster: str | None,
    chance: bool,
    named: bool,
) -> Table:
    levels = results.columns([*by, *measure.item_by, *(where or {}), *filter(None, [cluster])])
    check_factors([*by, *measure.item_by], levels)
    by_item = named or bool(measure.item_by)
    check_factors([cluster] if cluster else [], [*levels, "item"])
    resolved = resolve_where(where or {}, levels)
    groups = grouped((row for row in results.rows if matches(row.columns, resolved)), by)
    pending = Counter(key_of(each, by) for each in results.pending() if matches(each, resolved))
    is_text = bool(results.rows) and results.rows[0].item.kind == "text"
    table = Table(title_of(results), [*factor_columns(by), *ACCURACY_COLUMNS], [])
    for key in sorted({*groups, *pending}, key=natural_order):
        rows = groups.get(key, [])
        tally = Tally.of(rows)
        tally.pending = pending[key]
        group = {"factors": dict(zip(by, key, strict=True)), **tally.to_doc()}
        if is_text:
            group["metrics"] = freetext.metrics(rows)
        if by_item:
            group |= {"measure": measure.name} | summarised(measure.observe(rows), True, cluster)
            del group["p"]
        if cluster:
            group |= _clustered(rows, measure, cluster)
        if chance:
            group |= _against_chance(rows, tally)
        table.rows.append(group)
    _describe(table, len(by), is_text and not named, cluster, chance)
    if by_item:
        table.notes.append(f"Intervals are by {unit_of(measure, cluster)}.")
    if len(set(map(measure.item_of, results.rows))) < len(results.rows):
        if not (by_item or cluster):
            table.notes.append("Some items have several records. --cluster item allows for that.")
        if chance:
            table.notes.append("p takes an item's records for independent, so it may be too small.")
    return table


def _describe(table: Table, factors: int, is_text: bool, cluster: str | None, chance: bool) -> None:
    if is_text:
        table.columns[factors:] = [
            column("metrics.exact_match", percent, "exact"),
            column("metrics.edit_distance", decimal, "ED"),
            column("metrics.bleu", decimal, "BLEU"),
            column("metrics.meteor", decimal, "METEOR"),
            column("metrics.bleu4", decimal, "BLEU-4"),
            column("metrics.chrf", decimal, "chrF"),
            column("metrics.copy_baseline.edit_distance", decimal, "copy ED"),
            column("metrics.copy_baseline.bleu", decimal, "copy BLEU"),
            column("items", count),
        ]
        table.notes.append(freetext.note())
    if cluster:
        table.columns += [
            column("cluster_ci_low", percent, "clustered from"),
            column("cluster_ci_high", percent, "to"),
            column("clusters", count),
        ]
        sizes = [row["clusters"] for row in table.rows]
        if min(sizes) < 2:
            table.notes.append(f"A group with a single {cluster} has no clustered interval.")
        if any(2 <= size < FEW_CLUSTERS for size in sizes):
            table.notes.append(f"With under {FEW_CLUSTERS} clusters, the interval is rough.")
    if chance:
        table.columns += [
            column("strict_accuracy", percent, "at least"),
            column("upper_bound", percent, "at most"),
            column("chance", percent),
            column("majority", percent),
            column("p_chance", p_value, "p"),
        ]
        table.notes.append(
            "At least and at most count every skipped item as wrong or as right. Majority is the "
            "commonest gold's share; p is an exact two-sided binomial test against chance."
        )


def error_table(table: Table) -> Table:
    """A report on text items, showing the kinds of error in place of the metrics."""
    found = next((row["metrics"]["errors"] for row in table.rows if row.get("metrics")), None)
    if found is None:
        raise InputError("Kinds of error are for free-text items. Leave out --errors.")
    kinds = [
        column(f"metrics.errors.{k}", count if k.endswith("items") else percent) for k in found
    ]
    factors = [each for each in table.columns if each.path[0] == "factors"]
    return replace(table, columns=[*factors, *kinds, column("items", count)], notes=table.notes[1:])


def answered(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.verdict in ("correct", "wrong")]


def cluster_of(row: Row, measure: Measure, factor: str) -> str:
    return spell(row.columns.get(factor, measure.item_of(row) if factor == "item" else None))


def _clustered(rows: list[Row], measure: Measure, factor: str) -> Figures:
    rows = answered(rows)
    clusters = [cluster_of(row, measure, factor) for row in rows]
    mean = mean_by_item([row.verdict == "correct" for row in rows], clusters, True, always_t=True)
    return {
        "clusters": mean.clusters,
        "cluster_ci_low": mean.ci_low,
        "cluster_ci_high": mean.ci_high,
    }


def chance_level(rows: Sequence[Row]) -> float | None:
    """Undefined for free text, and where items differ in the share of options that is right."""
    shares = {
        None if row.doc["gold"] is None else ratio(len(golds_of(row.doc)), len(row.doc["options"]))
        for row in rows
    }
    return shares.pop() if len(shares) == 1 else None


def _against_chance(rows: list[Row], tally: Tally) -> Figures:
    from statsmodels.stats.proportion import binom_test

    rows = answered(rows)
    chance = chance_level(rows)
    golds = Counter(gold for row in rows for gold in golds_of(row.doc))
    return {
        "chance": chance,
        "majority": ratio(max(golds.values(), default=0), len(rows)),
        "p_chance": float(binom_test(tally.correct, tally.answered, chance)) if chance else None,
    }


def describe_audits(results: Results) -> list[str]:
    """The error rates of the rules and of the second reader, which are sampled apart."""
    if not results.actions:
        return []
    audited = [row for row in results.rows if row.override and row.override["note"] == AUDIT_NOTE]
    ruled = [row for row in audited if not row.by_reader]
    if results.folder.table_path("opinions").exists():
        # The others were sampled as decisions of a reader that has been dropped since.
        ruled = [row for row in ruled if not is_unsettled(row.ruled)]
    read, notes = [row for row in audited if row.by_reader], []
    for title, rows in (("Audit", ruled), ("Audit of the second reader", read)):
        if rows:
            low, high = wilson(wrong := sum(row.overridden for row in rows), len(rows))
            notes.append(
                f"{title}: {wrong} of {len(rows)} sampled decisions were wrong, an error rate of "
                f"{wrong / len(rows):.1%} (95% interval {low:.1%} to {high:.1%})."
            )
    return notes
