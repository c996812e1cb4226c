"""Two runs on the same items."""

from collections import Counter
from collections.abc import Sequence

from probedeck.engine.analysis.intervals import paired_difference
from probedeck.engine.analysis.report import sign, title_of
from probedeck.engine.analysis.table import (
    Table,
    column,
    count,
    factor_columns,
    p_value,
    percent,
    points,
)
from probedeck.engine.analysis.tally import Key, key_of, natural_order, ratio
from probedeck.engine.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors
from probedeck.store.files import Doc

Pair = tuple[Row | None, Row | None]
_RECORD_FIELDS = ("id", "prompt", "repeat")


def pair_up(first: Sequence[Row], second: Sequence[Row], on: Sequence[str] = ("id",)) -> list[Pair]:
    ones, others = _index(first, on, "first"), _index(second, on, "second")
    return [(ones.get(key), others.get(key)) for key in ones | others]


def _index(rows: Sequence[Row], on: Sequence[str], which: str) -> dict[tuple[str, ...], Row]:
    index: dict[tuple[str, ...], Row] = {}
    for row in rows:
        key = tuple([spell(row.factors.get(name, row.doc.get(name))) for name in on])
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


def answered_pairs(pairs: Sequence[Pair]) -> list[tuple[Row, Row]]:
    return [(a, b) for a, b in pairs if a and b and a.answer is not None and b.answer is not None]


def paired_counts(pairs: Sequence[Pair]) -> Doc:
    both = answered_pairs(pairs)
    cells = Counter((a.verdict == "correct", b.verdict == "correct") for a, b in both)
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


def add_p_values(groups: Sequence[Doc]) -> None:
    """Exact McNemar for each group, and Holm's correction over those that have pairs."""
    from statsmodels.stats.contingency_tables import mcnemar
    from statsmodels.stats.multitest import multipletests

    for group in groups:
        table = [[0, group["only_first"]], [group["only_second"], 0]]
        group["p"] = float(mcnemar(table, exact=True).pvalue) if group["pairs"] else None
        group["p_holm"] = None
    if tested := [group for group in groups if group["pairs"]]:
        adjusted = multipletests([group["p"] for group in tested], method="holm")[1]
        for group, p in zip(tested, adjusted, strict=True):
            group["p_holm"] = float(p)


def compare(
    first: Results,
    second: Results,
    by: Sequence[str] = (),
    wheres: tuple[Where, Where] = ({}, {}),
    on: Sequence[str] = (),
) -> Table:
    levels = first.levels(), second.levels()
    check_factors(by, levels[0] | levels[1])
    for known in levels:
        check_factors(on, [*known, *_RECORD_FIELDS])
    lacks_ids = any(run.folder.spec.get("ids") == "prompt" for run in (first, second))
    on = on or ["prompt" if lacks_ids else "id"]
    pairs = pair_up(first.where(wheres[0]), second.where(wheres[1]), on)
    groups: dict[Key, list[Pair]] = {} if by else {(): []}
    for a, b in pairs:
        factors = (b.factors if b else {}) | (a.factors if a else {})
        groups.setdefault(key_of(factors, by), []).append((a, b))
    rows = [
        {"factors": dict(zip(by, key, strict=True)), **paired_counts(groups[key])}
        for key in sorted(groups, key=natural_order)
    ]
    add_p_values(rows)
    columns = [
        *factor_columns(by),
        column("first_accuracy", percent, "first"),
        column("second_accuracy", percent, "second"),
        column("difference", points, "diff."),
        column("ci_low", points, "95% from"),
        column("ci_high", points, "to"),
        column("p", p_value),
        column("p_holm", p_value, "Holm"),
        column("agreement", percent, "agree"),
        *(column(name, count) for name in ("pairs", "unanswered", "unpaired")),
    ]
    notes = [f"Paired by {', '.join(on)}; accuracies are on the pairs. p is exact McNemar."]
    if not any(a and b for a, b in pairs):
        notes.append("No item has a partner. Name the factors that the runs share with --on.")
    if golds := sum(a.doc["gold"] != b.doc["gold"] for a, b in pairs if a and b):
        notes.append(f"{golds:,} pairs have different golds in the two runs.")
    return sign(
        Table(f"{title_of(first)} − {title_of(second)}", columns, rows, notes), first, second
    )
