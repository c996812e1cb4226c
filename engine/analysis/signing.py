"""What must be said wherever a run's figures appear."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from probedeck.engine.analysis.render.table import Aside, Table
from probedeck.engine.analysis.stats import wilson
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results, is_unsettled
from probedeck.engine.runs.review import describe_disputes, doubtful, is_audited
from probedeck.engine.runs.signature import signature
from probedeck.errors import plural
from probedeck.store.cache import digest

USUAL_SHARE, LONGEST_LIKELY, TYPICAL_OF = 0.5, 3, 1000
"""Of the probability, which options of up to so many words should hold, in so many records."""
LEAST_SHARE = 0.01


def title_of(results: Results) -> str:
    spec = results.spec
    is_implied = spec.wording == "bare" and not spec.template_text  # The study has no template.
    return " · ".join(filter(None, [spec.study, "" if is_implied else spec.wording, results.label]))


def definition(measure: Measure) -> list[str]:
    """A note, where the name does not say it all."""
    return (
        []
        if measure.against_gold or measure.described == measure.name
        else [f"{measure.described}."]
    )


def names_of(runs: Sequence[Results]) -> list[str]:
    """What notes call these runs: the least that tells them apart."""
    ways = [
        (run.label, f"{run.label}, {run.spec.wording}", f"{run.label} ({run.folder.id})")
        for run in runs
    ]
    uses = Counter(name for own in ways for name in own)
    return [next((name for name in own if uses[name] == 1), own[-1]) for own in ways]


def sign(table: Table, *runs: Results, kept: Sequence[Observations] = ()) -> Table:
    """`kept` are the records that the figures are of, if those may be only some."""
    runs = tuple({run.folder.id: run for run in runs}.values())
    for results, name in zip(runs, names_of(runs), strict=True):
        table.signatures.append(signature(results.folder, results.state, results))
        notes = [f"{name}: {note}" if len(runs) > 1 else note for note in _remarks(results, kept)]
        table.notes += [
            Aside(n) for n in (results.spec.caveat, *notes) if n and n not in table.notes
        ]
    table.notes += map(Aside, filter(None, [_unchecked(runs, kept), _unlike_reading(runs)]))
    if len({(r.spec.study, *r.item_by) for r in runs}) > len({r.spec.study for r in runs}):
        note = "The runs differ in what counts as one item, which changes intervals and p."
        table.notes.append(Aside(f"{note} Run the earlier ones again."))
    return table


def unlikely_options(results: Results, below: float = USUAL_SHARE) -> str | None:
    """Judged by a typical item. Any one long option is unlikely, however well it fits."""
    docs = (row.doc for row in results.rows[:: 1 + len(results.rows) // TYPICAL_OF])
    shares = [
        sum(math.exp(min(0, score)) for score in doc["scores"].values() if score is not None)
        for doc in docs
        if doc.get("scores") and doc.get("kind", "choice") == "choice"
        if all(len(option.split()) <= LONGEST_LIKELY for option in doc["options"])
    ]
    if not shares or (share := median(shares)) >= below:
        return None
    if share >= LEAST_SHARE:
        return f"The options hold {share:.0%} of the model's probability, and other text the rest."
    return (
        f"The model gives the options only {share:.1%} of its probability, so their scores say "
        "little. End the prompt where an option would come next, or add solved examples."
    )


def _remarks(results: Results, kept: Sequence[Observations]) -> Iterator[str]:
    if results.spec.selection and results.spec.selection.balance:
        yield "Some items were dropped so that each right answer is equally common."
    state = results.state
    left = {"still pending": state.pending, "ended in an error": state.errors}
    if said := " and ".join(f"{size:,} {what}" for what, size in left.items() if size):
        yield f"The values leave out some records ({said})."
    if results.lacks_weights:
        yield (
            "This sample's strata count equally, and not by their sizes, because the study's "
            "data has changed or is not here."
        )
    rows = results.turn_rows
    if results.spec.correct and (problems := [row.problem for row in rows if row.problem]):
        yield (
            f"{len(problems):,} replies count as unanswered, because the study's formula for "
            f"correct cannot use them. The first problem: {problems[0]}"
        )
    if count := results.corrected:
        turns = (
            {t for each in kept for row in each.records for t in row.all_turns} if kept else rows
        )
        here = sum(row.overridden for row in turns if row in results.checked)
        part = f", {here:,} of them in this table" if here < count else ""
        yield f"Review corrected {count:,} of the run's {len(rows):,} answers{part}."
    if results.disputed:
        yield describe_disputes(results)
    if results.reader and (read := sum(row.by_reader and not row.overridden for row in rows)):
        yield f"{read:,} answers were found by a second model, {results.reader['model']}."
    if state.model.get("products"):
        yield "The scores are rough, because all but near-ties were computed in bf16."
    yield from filter(None, [unlikely_options(results)])
    yield from describe_audits(results)


def _unchecked(runs: Sequence[Results], kept: Sequence[Observations]) -> str | None:
    """Of the answers that count in the figures. A table itself shows where none was found."""
    left = {row for run in runs for row in doubtful(run.turn_rows) if row.answer is not None}
    if not left:
        return None
    tables = [each.records for each in kept] or [run.rows for run in runs]
    rows = {turn for records in tables for row in records for turn in row.all_turns}
    if not (left := left & rows):
        return None
    answers = plural(sum(row.answer is not None for row in rows), "answer")
    verb, them = ("are", "them") if len(left) > 1 else ("is", "it")
    command = "probedeck review RUN" if len(runs) > 1 else "probedeck review"
    return (
        f"{len(left):,} of the {answers} {verb} doubtful and unchecked. `{command}` lists {them}."
    )


def _unlike_reading(runs: Sequence[Results]) -> str | None:
    """For runs whose figures may differ only because their outputs were read differently."""
    ways: dict[str, set[str]] = {}
    for run in runs:
        way = vars(run.extractor.rules) | {"reader": run.reader["model"] if run.reader else None}
        for name, value in way.items():
            modes = {run.spec.settings.mode, *run.spec.modes.values()}
            if ("score" if name == "scoring" else "generate") in modes:
                ways.setdefault(name, set()).add(digest(value))
    differing = [name for name in ways if len(ways[name]) > 1]
    if not differing:
        return None
    return (
        f"The runs' extraction rules differ ({', '.join(differing)}), which can change their "
        "values. `probedeck reextract RUN` applies the study's current rules."
    )


def describe_audits(results: Results) -> list[str]:
    """The error rates of the rules and of the second reader, which are sampled apart."""
    audited = list(filter(is_audited, results.checked))
    ruled = [row for row in audited if not row.by_reader]
    if results.folder.table_path("opinions").exists():
        # The others were sampled as decisions of a reader that has been dropped since.
        ruled = [row for row in ruled if not is_unsettled(row.ruled)]
    read, notes = [row for row in audited if row.by_reader], []
    for title, rows in (("Audit", ruled), ("Audit of the second reader", read)):
        if rows:
            low, high = wilson(wrong := sum(row.overridden for row in rows), len(rows))
            notes.append(
                f"{title}: {wrong} of {len(rows)} sampled answers were misread, an error rate of "
                f"{wrong / len(rows):.1%} (95% interval {low:.1%} to {high:.1%})."
            )
    return notes
