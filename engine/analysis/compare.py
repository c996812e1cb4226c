"""Two runs on the same items."""

from collections import Counter
from collections.abc import Collection, Sequence

from probedeck.engine.analysis.groups import Key, key_of, natural_order, ratio
from probedeck.engine.analysis.pairing import (
    RECORD_FIELDS,
    Paired,
    change_columns,
    difference_columns,
    differences,
    mcnemar_p,
    pair_observations,
    pairing_key,
    tested,
)
from probedeck.engine.analysis.regression.headings import Headings
from probedeck.engine.analysis.render.table import (
    Table,
    column,
    count,
    factor_columns,
    p_value,
    percent,
    points,
)
from probedeck.engine.analysis.report import sign, title_of
from probedeck.engine.analysis.stats import paired_difference
from probedeck.engine.analysis.summary import described, observed, unit_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import ACCURACY, Measure
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors
from probedeck.store.files import Doc

Pair = tuple[Row | None, Row | None]


def pair_up(
    first: Sequence[Row],
    second: Sequence[Row],
    on: Sequence[str] = ("id",),
    factors: Collection[str] = (),
) -> list[Pair]:
    """Each name in `on` is one of these `factors`, or else a field of the record."""
    ones, others = _index(first, on, factors, "first"), _index(second, on, factors, "second")
    return [(ones.get(key), others.get(key)) for key in ones | others]


def _index(
    rows: Sequence[Row], on: Sequence[str], factors: Collection[str], which: str
) -> dict[tuple[str, ...], Row]:
    index: dict[tuple[str, ...], Row] = {}
    for row in rows:
        key = tuple([spell((row.columns if n in factors else row.doc).get(n)) for n in on])
        other = index.setdefault(key, row)
        if other is row:
            continue
        example = ", ".join(f"{name}={value!r:.60}" for name, value in zip(on, key, strict=True))
        differing = [n for n, value in row.factors.items() if other.factors.get(n) != value]
        remedy = "Import with --dedupe, or pair repeats with --on id,repeat."
        if differing and other.doc["id"] != row.doc["id"]:
            remedy = (
                f"They differ in {differing[0]}: add it to --on, or fix it with --where-{which}."
            )
        raise InputError(f"The key is not unique: the {which} run has {example} twice. {remedy}")
    return index


def _from_other_data(first: Results, second: Results, a: Row, b: Row) -> bool:
    """Whether two records with one id were made from different rows of a data file."""
    if all(a.doc[name] == b.doc[name] for name in ("prompt", "options")):
        return False
    if a.doc.get("kind") == "passage" and first.spec.source is second.spec.source is None:
        return True  # With no template, the text is the data.
    ones, others = (row.doc.get("notes", {}) | row.factors for row in (a, b))
    if first.spec.data_digest and second.spec.data_digest:
        return any(spell(ones[n]) != spell(others[n]) for n in ones.keys() & others.keys())
    # Format 1 held no data, but one wording of one study gives one prompt for one row.
    wordings = {(run.spec.source, run.spec.template_text) for run in (first, second)}
    return len(wordings) == 1 and first.spec.template_text is not None


def answered_pairs(pairs: Sequence[Pair]) -> list[tuple[Row, Row]]:
    return [(a, b) for a, b in pairs if a and b and a.answer is not None and b.answer is not None]


def paired_counts(pairs: Sequence[Pair]) -> Doc:
    both = answered_pairs(pairs)
    cells = Counter((bool(ACCURACY.value(a)), bool(ACCURACY.value(b))) for a, b in both)
    table = cells[True, True], cells[True, False], cells[False, True], cells[False, False]
    unpaired = sum(None in pair for pair in pairs)
    low, high = paired_difference(*table) if both else (None, None)
    return {
        "pairs": len(both),
        "unanswered": len(pairs) - unpaired - len(both),
        "unpaired": unpaired,
        "only_first": table[1],
        "only_second": table[2],
        "first_accuracy": ratio(table[0] + table[1], len(both)),
        "second_accuracy": ratio(table[0] + table[2], len(both)),
        "difference": ratio(table[1] - table[2], len(both)),
        "ci_low": low,
        "ci_high": high,
        "agreement": ratio(sum(a.answer == b.answer for a, b in both), len(both)),
    }


def with_mcnemar(counts: Doc) -> Doc:
    """Paired counts with the exact test's p."""
    p = mcnemar_p(counts["only_first"], counts["only_second"]) if counts["pairs"] else None
    return counts | {"p": p}


def add_holm(groups: Sequence[Doc]) -> None:
    """Holm's correction over the groups that have a p."""
    # Not statsmodels': it collects garbage at each call, which takes longer with every open run.
    known = sorted((group for group in groups if group["p"] is not None), key=lambda g: g["p"])
    for group in groups:
        group["p_holm"] = None
    highest = 0.0
    for rank, group in enumerate(known):
        group["p_holm"] = highest = max(highest, min(1.0, float(group["p"]) * (len(known) - rank)))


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


def paired(
    runs: tuple[Results, Results],
    measures: tuple[Measure, Measure],
    wheres: tuple[Where, Where] = ({}, {}),
    on: Sequence[str] = (),
    by: Sequence[str] = (),
) -> tuple[list[Paired], str]:
    """The runs' observations side by side, and a sentence on how they were paired."""
    if measures[0].part != measures[1].part and not on:
        raise InputError(
            f"{measures[0].name} and {measures[1].name} are not measured on the same things. Name "
            "the columns to average within with --on."
        )
    ones, others = map(observed, runs, measures, wheres)
    columns = [{name: None for each in side for name in each.factors} for side in (ones, others)]
    for known in filter(None, columns):
        check_factors(on, [*known, *RECORD_FIELDS])
    if any(columns):
        check_factors(by, columns[0] | columns[1])
    key = on or ["prompt" if "prompt" in (run.spec.ids for run in runs) else "id"]
    shared = columns[0].keys() & columns[1].keys() if on else ()
    pairs: list[Paired] = []
    for a, b in pair_observations(ones, others, pairing_key(key, shared)):
        apart = (
            not on
            and a
            and b
            and (
                _from_other_data(*runs, a.rows[0], b.rows[0])
                # A word's place stands for it only in the same text.
                or (
                    measures[0].part == "word"
                    and a.rows[0].doc["prompt"] != b.rows[0].doc["prompt"]
                )
            )
        )
        pairs += [(a, None), (None, b)] if apart else [(a, b)]
    for name in by:
        lost = any(name not in a.factors and name not in b.factors for a, b in pairs if a and b)
        if lost and any(all(name in each.factors for each in side) for side in (ones, others)):
            raise InputError(
                f"Pairing by {', '.join(key)} averages over {name}, so there is no group for each "
                f"{name}. Add it to --on, or group by something else with --by."
            )
    note = f"Paired by {', '.join(key)}"
    if sum(bool(a) + bool(b) for a, b in pairs) < len(ones) + len(others):
        note += ", after averaging the values that share it"
    if not any(a and b for a, b in pairs):
        note += ". No item has a partner: name the columns that the runs share with --on"
    return pairs, f"{note}."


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
    test = "exact McNemar, or else " * (measure.scale == "binary") + "a paired t test by item"
    notes = [f"{described(measure)}. {note} p is {test}."]
    if measures[1].about != measure.about:
        notes.append(f"The second run defines it otherwise, as {described(measures[1])}.")
    return Table("", [*factor_columns(by), *difference_columns(measure)], rows, notes)


def _by_item(pairs: Sequence[Pair], measure: Measure) -> Doc:
    """What replaces McNemar's test where pairs share an item, and so are not independent."""
    both = answered_pairs(pairs)
    items = [measure.item_of(a) for a, _ in both]
    if len(set(items)) == len(items):
        return {}
    found = tested([(a.verdict == "correct", b.verdict == "correct") for a, b in both], items, True)
    return {name: found[name] for name in ("clusters", "ci_low", "ci_high", "p")}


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
    chosen, lacks_ids = bool(on), "prompt" in (first.spec.ids, second.spec.ids)
    on = on or ["prompt" if lacks_ids else "id"]
    factors = levels[0].keys() & levels[1].keys() if chosen else set()
    pairs: list[Pair] = []
    strangers = 0
    for a, b in pair_up(first.where(wheres[0]), second.where(wheres[1]), on, factors):
        apart = not chosen and a and b and _from_other_data(first, second, a, b)
        pairs += [(a, None), (None, b)] if apart else [(a, b)]
        strangers += bool(apart)
    groups: dict[Key, list[Pair]] = {} if by else {(): []}
    for a, b in pairs:
        both = (b.columns if b else {}) | (a.columns if a else {})
        groups.setdefault(key_of(both, by), []).append((a, b))
    keys = sorted(groups, key=natural_order)
    rows = [
        {"factors": dict(zip(by, key, strict=True))}
        | with_mcnemar(paired_counts(groups[key]))
        | _by_item(groups[key], measure)
        for key in keys
    ]
    add_holm(rows)
    columns = [
        *factor_columns(by),
        column("first_accuracy", percent, "first"),
        column("second_accuracy", percent, "second"),
        *change_columns(points),
        column("p", p_value),
        column("p_holm", p_value, "Holm"),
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
