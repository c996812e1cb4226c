"""The extractor's error rate, from a person's verdicts on a random sample of its decisions."""

from probedeck.engine.analysis.intervals import wilson
from probedeck.engine.results import Results, Row
from probedeck.prompts.selection import shuffle_key
from probedeck.store.files import Doc

AUDIT_NOTE = "audit"


def audit_order(results: Results) -> list[Row]:
    """The decisions that the extractor was sure of, in a fixed random order."""
    sure = [
        r for r in results.rows if r.reading["answer"] is not None and not r.reading["doubtful"]
    ]
    return sorted(sure, key=lambda row: shuffle_key(0, ("audit", row.slot)))


def audit_summary(results: Results) -> Doc | None:
    audited = [row for row in results.rows if row.override and row.override["note"] == AUDIT_NOTE]
    if not audited:
        return None
    wrong = sum(row.overridden for row in audited)
    low, high = wilson(wrong, len(audited))
    return {"audited": len(audited), "wrong": wrong, "ci_low": low, "ci_high": high}


def describe_audit(summary: Doc) -> str:
    return (
        f"Audit: {summary['wrong']} of {summary['audited']} sampled decisions were wrong, an error "
        f"rate of {summary['wrong'] / summary['audited']:.1%} "
        f"(95% interval {summary['ci_low']:.1%} to {summary['ci_high']:.1%})."
    )
