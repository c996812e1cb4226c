"""Accuracy by group, alone or across runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from probedeck.engine.analysis import rewriting
from probedeck.engine.analysis.intervals import clustered
from probedeck.engine.analysis.table import (
    Table,
    column,
    count,
    decimal,
    factor_columns,
    p_value,
    percent,
)
from probedeck.engine.analysis.tally import Tally, grouped, key_of, natural_order, ratio
from probedeck.engine.audit import audit_summary, describe_audit
from probedeck.engine.results import Results, Row
from probedeck.engine.signature import signature
from probedeck.errors import InputError
from probedeck.prompts.selection import Where, check_factors, matches, resolve_where
from probedeck.store.files import Doc

ACCURACY_COLUMNS = [
    column("accuracy", percent, "acc."),
    column("ci_low", percent, "95% from"),
    column("ci_high", percent, "to"),
    column("coverage", percent, "cover."),
    column("correct", count, "right"),
    column("answered", count, "answ."),
    column("items", count),
]
FEW_CLUSTERS = 10


def title_of(results: Results) -> str:
    spec = results.folder.spec
    return " · ".join(filter(None, [spec["study"], spec.get("template"), model_label(results)]))


def model_label(results: Results) -> str:
    spec = results.folder.spec
    tuned = spec.get("evaluates")
    name = f"{tuned['model']} ({tuned['checkpoint']})" if tuned else spec["settings"]["model"]
    return str(results.folder.name or name)


def sign(table: Table, *runs: Results) -> Table:
    """Add what must be said wherever these runs' numbers appear."""
    for results in runs:
        state, folder = results.state, results.folder
        table.signatures.append(signature(folder, state))
        notes = [folder.spec.get("caveat")]
        if state.pending or state.errors:
            notes.append(
                f"Run {folder.id} has {state.pending:,} pending items and {state.errors:,} errors, "
                "which are in no denominator."
            )
        if results.actions and (overridden := sum(row.overridden for row in results.rows)):
            notes.append(f"{overridden:,} decisions in run {folder.id} were overridden.")
        if results.actions and (audit := audit_summary(results)):
            notes.append(describe_audit(audit))
        table.notes += [note for note in notes if note and note not in table.notes]
    return table


def report(
    results: Results,
    by: Sequence[str] = (),
    where: Where | None = None,
    cluster: str | None = None,
    chance: bool = False,
) -> Table:
    levels = results.levels()
    check_factors(by, levels)
    check_factors([cluster] if cluster else [], [*levels, "item"])
    resolved = resolve_where(where or {}, levels)
    groups = grouped((row for row in results.rows if matches(row.factors, resolved)), by)
    pending = Counter(key_of(each, by) for each in results.pending() if matches(each, resolved))
    is_text = bool(results.rows) and not results.rows[0].doc["options"]
    table = Table(title_of(results), [*factor_columns(by), *ACCURACY_COLUMNS], [])
    for key in sorted({*groups, *pending, *([] if by else [()])}, key=natural_order):
        rows = groups.get(key, [])
        tally = Tally.of(rows)
        tally.pending = pending[key]
        group = {"factors": dict(zip(by, key, strict=True)), **tally.to_doc()}
        if is_text:
            group["metrics"] = rewriting.metrics(rows)
        if cluster:
            group |= _clustered(rows, cluster)
        if chance:
            group |= _against_chance(rows, tally)
        table.rows.append(group)
    _describe(table, len(by), is_text, cluster, chance)
    if not cluster and any(row.doc["repeat"] for row in results.rows):
        table.notes.append("Some items have several records. --cluster item allows for that.")
    return sign(table, results)


def _describe(table: Table, factors: int, is_text: bool, cluster: str | None, chance: bool) -> None:
    if is_text:
        table.columns[factors:] = [
            column("metrics.exact_match", percent, "exact"),
            column("metrics.edit_distance", decimal, "ED"),
            column("metrics.bleu", decimal, "BLEU"),
            column("metrics.meteor", decimal, "METEOR"),
            column("metrics.bleu4", decimal, "BLEU-4"),
            column("metrics.copy_baseline.edit_distance", decimal, "copy ED"),
            column("metrics.copy_baseline.bleu", decimal, "copy BLEU"),
            column("items", count),
        ]
        table.notes.append(rewriting.note())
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


def cluster_of(row: Row, factor: str) -> object:
    return row.factors.get(factor, row.doc["id"] if factor == "item" else None)


def _clustered(rows: list[Row], factor: str) -> Doc:
    rows = answered(rows)
    clusters = [str(cluster_of(row, factor)) for row in rows]
    low, high = clustered([row.verdict == "correct" for row in rows], clusters) or (None, None)
    return {"clusters": len(set(clusters)), "cluster_ci_low": low, "cluster_ci_high": high}


def chance_level(rows: Sequence[Row]) -> float | None:
    """Undefined for free text, and where items differ in their number of options."""
    sizes = {len(row.doc["options"]) for row in rows}
    return ratio(1, sizes.pop()) if len(sizes) == 1 else None


def _against_chance(rows: list[Row], tally: Tally) -> Doc:
    from statsmodels.stats.proportion import binom_test

    rows = answered(rows)
    chance = chance_level(rows)
    golds = Counter(row.doc["gold"] for row in rows)
    return {
        "chance": chance,
        "majority": ratio(max(golds.values(), default=0), len(rows)),
        "p_chance": float(binom_test(tally.correct, tally.answered, chance)) if chance else None,
    }


def side_by_side(runs: Sequence[Results], by: Sequence[str], where: Where | None = None) -> Table:
    """Every run's figures, with the highest of each model's templates labelled as just that."""
    columns = [column("model"), column("template"), column("mode"), *factor_columns(by)]
    table = Table("Accuracy", [*columns, *ACCURACY_COLUMNS], [])
    rivals: dict[object, list[Doc]] = {}
    for results in runs:
        spec = results.folder.spec
        about = {"run": results.folder.id, "model": model_label(results), "study": spec["study"]}
        about |= {"template": spec.get("template"), "mode": spec["settings"]["mode"]}
        for group in report(results, by, where).rows:
            table.rows.append(row := about | group | {"chance": chance_level(results.rows)})
            key = row["study"], row["model"], row["mode"], *group["factors"].values()
            rivals.setdefault(key, []).append(row)
    contests = [rows for rows in rivals.values() if len({row["template"] for row in rows}) > 1]
    for rows in contests:
        max(rows, key=lambda row: row["accuracy"] or 0)["note"] = f"best of {len(rows)} templates"
    if contests:
        table.columns.append(column("note"))
        table.notes.append(
            "The best of several templates is chosen on these items, so it flatters."
        )
    return sign(table, *runs)
