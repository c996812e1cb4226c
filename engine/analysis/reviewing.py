"""What is left to review, and what a review has done to a run's figure."""

from probedeck.engine.analysis.render.table import Table, column, count, percent
from probedeck.engine.analysis.signing import describe_audits
from probedeck.engine.analysis.summary import Summary, shown_as
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs import review
from probedeck.engine.runs.export_format import exported
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.review_groups import group_by_shape
from probedeck.errors import InputError
from probedeck.prompts.selection import Where

WORDING_KEY = "⟨X⟩ and ⟨Y⟩ stand for the options that an output names."


def review_table(results: Results, where: Where, audit: int | None, reader: bool) -> Table:
    if reader and not results.reader:
        raise InputError(
            "This run has no second reader. Use `probedeck reextract RUN --reader MODEL`."
        )
    if (audit or 0) < 0:
        raise InputError("An audit needs at least one answer. Give --audit 1 or more.")
    selected = Observations.of(results).where(where).records
    turns = (turn for row in selected for turn in row.all_turns)
    chosen = dict.fromkeys(row for row in turns if row.by_reader or not reader)
    if audit:
        sampled = [row for row in review.audit_order(results) if row in chosen][:audit]
        rows = [exported(results, row) | {"id": row.slot[0]} for row in sampled]
        columns = [column("id"), column("answer"), column("output")]
        return Table("Answers to audit", columns, rows, describe_audits(results))
    left, checked = review.to_check(results, list(chosen))
    rows = [
        {"records": len(g.rows), "rule": g.rule, "answer": g.answer, "shape": g.shape, "ids": g.ids}
        for g in group_by_shape(left, results.extractor)
    ]
    notes = [f"You have checked {checked:,} of {checked + len(left):,} doubtful answers."]
    notes = notes if checked or left else ["No answer is in doubt."]
    if any("⟨X" in str(row["shape"]) for row in rows):
        notes.append(WORDING_KEY)
    if not left:
        notes += [before_and_after(results), "--audit N draws N of the other answers to check."]
    columns = [column("records", count), column("rule"), column("answer")]
    columns.append(column("shape", title="wording"))
    return Table("Doubtful answers, grouped by wording", columns, rows, notes)


def before_and_after(results: Results) -> str:
    """The run's own measure without any correction, and with them all."""
    said, size = [], results.corrected
    for run in (Results(results.folder, with_corrections=False), results) if size else [results]:
        summary = Summary(table := Observations.of(run), measure := table.measures.main)
        said.append("none" if summary.value is None else shown_as(measure.unit)(summary.value))
        if measure.is_accuracy:
            said[-1] += f" ({percent(summary.figures()['coverage'] or 0)} answered)"
    if not size:
        return f"No answer is corrected, so {measure.name} stays at {said[0]}."
    answers = "1 answer" if size == 1 else f"{size:,} answers"
    return f"With {answers} corrected, {measure.name} went from {said[0]} to {said[1]}."
