"""Two runs on the same items."""

from collections.abc import Sequence

from probedeck.engine.analysis.groups import Headings, grouped
from probedeck.engine.analysis.pairing import (
    RECORD_FIELDS,
    Pair,
    change_columns,
    columns_of_pair,
    differences,
    from_other_data,
    id_field,
    pair_up,
    paired,
    paired_counts,
)
from probedeck.engine.analysis.render.table import (
    Column,
    Table,
    column,
    count,
    factor_columns,
    p_value,
    percent,
)
from probedeck.engine.analysis.report import sign, title_of
from probedeck.engine.analysis.stats import add_holm
from probedeck.engine.analysis.summary import described, shown_as, unit_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure
from probedeck.engine.runs.results import Results
from probedeck.prompts.selection import Where, check_factors


def compare(
    first: Results,
    second: Results,
    by: Sequence[str] = (),
    wheres: tuple[Where, Where] = ({}, {}),
    on: Sequence[str] = (),
    measure: str | None = None,
) -> Table:
    """By the first study's own measure, unless another is named."""
    headings, typed = Headings(first, second), list(by)
    by, on = headings.names(by), headings.names(on)
    wheres = headings.where(wheres[0]), headings.where(wheres[1])
    own = Measures(first).find(measure)
    theirs = Measures(second).find(own.name)
    if measure or not (own.against_gold and theirs.against_gold):
        table = _by_measure((first, second), (own, theirs), by, wheres, on)
    else:
        table = _by_gold(first, second, own, by, wheres, on)
    table.title = f"{title_of(first)} − {title_of(second)}"
    return sign(headings.restored(table, typed), first, second)


def _by_measure(
    runs: tuple[Results, Results],
    measures: tuple[Measure, Measure],
    by: Sequence[str],
    wheres: tuple[Where, Where],
    on: Sequence[str],
) -> Table:
    pairs, note = paired(runs, measures, wheres, on, by)
    measure = measures[0]
    add_holm(rows := differences(pairs, measure, by))
    exact = "exact McNemar, or else " if measure.scale == "binary" else ""
    notes = [f"{described(measure)}. {note} p is {exact}a paired t test by item."]
    if measures[1].about != measure.about:
        notes.append(f"The second run defines it otherwise, as {described(measures[1])}.")
    counts = (column(name, count) for name in ("pairs", "missing", "unpaired"))
    return Table("", [*_columns(by, measure, "mean"), *counts], rows, notes)


def _columns(by: Sequence[str], measure: Measure, figure: str) -> list[Column]:
    return [
        *factor_columns(by),
        *(column(f"{run}_{figure}", shown_as(measure), run) for run in ("first", "second")),
        *change_columns(shown_as(measure, difference=True)),
        column("p", p_value),
        column("p_holm", p_value, "Holm"),
    ]


def _by_gold(
    first: Results,
    second: Results,
    measure: Measure,
    by: Sequence[str],
    wheres: tuple[Where, Where],
    on: Sequence[str],
) -> Table:
    wanted = [*by, *(name for name in on if name not in RECORD_FIELDS)]
    levels = first.columns(wanted), second.columns(wanted)
    check_factors(by, levels[0] | levels[1])
    for known in levels:
        check_factors(on, [*known, *RECORD_FIELDS])
    chosen, on = bool(on), on or [id_field(first, second)]
    factors = levels[0].keys() & levels[1].keys() if chosen else set()
    pairs: list[Pair] = []
    strangers = 0
    for a, b in pair_up(first.where(wheres[0]), second.where(wheres[1]), on, factors):
        apart = not chosen and a and b and from_other_data(first, second, a, b)
        pairs += [(a, None), (None, b)] if apart else [(a, b)]
        strangers += bool(apart)
    rows = [
        {"factors": dict(zip(by, key, strict=True))} | paired_counts(own, measure.item_of)
        for key, own in grouped(pairs, by, columns_of_pair).items()
    ]
    add_holm(rows)
    columns = [
        *_columns(by, measure, "accuracy"),
        column("agreement", percent, "agree"),
        *(column(name, count) for name in ("pairs", "unanswered", "unpaired")),
    ]
    notes = [f"Paired by {', '.join(on)}; accuracies are on the pairs. p is exact McNemar."]
    if any("clusters" in row for row in rows):
        notes.append(f"Where an item has several pairs, it is a t test by {unit_of(measure)}.")
    if strangers:
        notes.append(
            f"{strangers:,} items share an id but come from other data, so they are not paired. "
            "To pair them all the same, give --on id."
        )
    elif not any(a and b for a, b in pairs):
        notes.append("No item has a partner. Name the factors that the runs share with --on.")
    asked_otherwise = sum(a.doc["prompt"] != b.doc["prompt"] for a, b in pairs if a and b)
    if asked_otherwise and not chosen and not (first.spec.source and second.spec.source):
        notes.append(
            f"{asked_otherwise:,} pairs share an id but not a prompt. Check that they are the same "
            "items, or pair by something else with --on."
        )
    if golds := sum(a.doc["gold"] != b.doc["gold"] for a, b in pairs if a and b):
        notes.append(f"{golds:,} pairs have different golds in the two runs.")
    return Table("", columns, rows, notes)
