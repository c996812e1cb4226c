"""What must be said wherever a run's figures appear."""

from collections.abc import Sequence

from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.stats import wilson
from probedeck.engine.runs.results import Results, is_unsettled
from probedeck.engine.runs.review import AUDIT_NOTE
from probedeck.engine.runs.signature import signature
from probedeck.store.cache import digest


def title_of(results: Results) -> str:
    return " · ".join(filter(None, [results.spec.study, results.spec.template, results.label]))


def sign(table: Table, *runs: Results) -> Table:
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
