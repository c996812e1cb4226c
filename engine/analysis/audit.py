"""The extractor's error rate, from a person's verdicts on a random sample of its decisions."""

from probedeck.engine.analysis.stats import wilson
from probedeck.engine.runs.results import Results, Row, is_unsettled
from probedeck.prompts.selection import shuffle_key
from probedeck.store.files import Doc

AUDIT_NOTE = "audit"


def audit_order(results: Results) -> list[Row]:
    """The decisions that were not doubtful, in a fixed random order.

    Unlike the rules', a second reader's "no answer" is a claim that can be wrong."""
    sure = [
        row
        for row in results.rows
        if (row.reading["answer"] is not None or row.by_reader) and not row.reading["doubtful"]
    ]
    return sorted(sure, key=lambda row: shuffle_key(0, ("audit", row.slot)))


def audit_summary(results: Results, of_reader: bool = False) -> Doc | None:
    """Of the rules or of the second reader, which may be sampled at different rates."""
    audited = [
        row
        for row in results.rows
        if row.override and row.override["note"] == AUDIT_NOTE and row.by_reader == of_reader
    ]
    if not of_reader and results.folder.table_path("opinions").exists():
        # The others were sampled as decisions of a reader that has been dropped since.
        audited = [row for row in audited if not is_unsettled(row.ruled)]
    if not audited:
        return None
    wrong = sum(row.overridden for row in audited)
    low, high = wilson(wrong, len(audited))
    return {"audited": len(audited), "wrong": wrong, "ci_low": low, "ci_high": high}


def describe_audits(results: Results) -> list[str]:
    return [
        f"{title}: {summary['wrong']} of {summary['audited']} sampled decisions were wrong, an "
        f"error rate of {summary['wrong'] / summary['audited']:.1%} "
        f"(95% interval {summary['ci_low']:.1%} to {summary['ci_high']:.1%})."
        for title, of_reader in (("Audit", False), ("Audit of the second reader", True))
        if results.actions and (summary := audit_summary(results, of_reader))
    ]
