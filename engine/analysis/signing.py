"""What must be said wherever a run's figures appear."""

from collections import Counter
from collections.abc import Iterator, Sequence

from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.stats import wilson
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.runs.results import Results, is_unsettled
from probedeck.engine.runs.review import describe_disputes, is_audited
from probedeck.engine.runs.signature import signature
from probedeck.store.cache import digest


def title_of(results: Results) -> str:
    return " · ".join(filter(None, [results.spec.study, results.spec.wording, results.label]))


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


def sign(table: Table, *runs: Results) -> Table:
    runs = tuple({run.folder.id: run for run in runs}.values())
    for results, name in zip(runs, names_of(runs), strict=True):
        corrected = f"|corrected:{count}" if (count := results.corrected) else ""
        table.signatures.append(signature(results.folder, results.state) + corrected)
        notes = [f"{name}: {note}" if len(runs) > 1 else note for note in _remarks(results)]
        table.notes += [n for n in (results.spec.caveat, *notes) if n and n not in table.notes]
    table.notes += filter(None, [_unlike_reading(runs)])
    return table


def _remarks(results: Results) -> Iterator[str]:
    if results.spec.selection and results.spec.selection.balance:
        yield "Some items were dropped to make the golds even."
    state = results.state
    left = {"still pending": state.pending, "ended in an error": state.errors}
    if said := " and ".join(f"{size:,} {what}" for what, size in left.items() if size):
        yield f"The figures leave out some items ({said})."
    if results.lacks_weights:
        yield (
            "This sample's strata count equally, and not by their sizes, because what it was "
            "taken from has changed or is not here."
        )
    rows = results.turn_rows
    if results.spec.correct and (problems := [row.problem for row in rows if row.problem]):
        yield (
            f"{len(problems):,} replies count as unanswered because the formula for correct "
            f"cannot use them. Of the first, it says: {problems[0]}"
        )
    if count := results.corrected:
        yield f"Review corrected {count:,} of the run's {len(rows):,} answers."
    if results.disputed:
        yield describe_disputes(results)
    if results.reader and (read := sum(row.by_reader and not row.overridden for row in rows)):
        yield f"{read:,} decisions were made by a second reader, {results.reader['model']}."
    if state.model.get("products"):
        yield "The scores are rough: bf16, with near-ties redone in fp32."
    yield from describe_audits(results)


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
        "figures. `reextract` reads them alike."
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
                f"{title}: {wrong} of {len(rows)} sampled decisions were wrong, an error rate of "
                f"{wrong / len(rows):.1%} (95% interval {low:.1%} to {high:.1%})."
            )
    return notes
