"""Which records or observations of several runs belong together, and how two runs differ."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from probedeck.engine.analysis.groups import grouped, ratio
from probedeck.engine.analysis.render.table import Column, Figures, column, interval_columns
from probedeck.engine.analysis.stats import tested
from probedeck.engine.analysis.summary import averaged, observed
from probedeck.engine.measures.observations import Measure, Observation, spelled
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import Factors, spell
from probedeck.prompts.selection import Where, check_factors

Pair = tuple[Row | None, Row | None]
Paired = tuple[Observation | None, Observation | None]
Line = list[Row | None]
"""One item's record in each run."""
RECORD_FIELDS = ("id", "prompt", "repeat")


def pairing_key(on: Sequence[str], columns: Collection[str]) -> Callable[[Observation], str]:
    """Each name in `on` is one of these `columns`, or else a field of the record."""

    def key(each: Observation) -> str:
        place = "" if each.part is None else f" {each.part}"
        own = {"id": each.item + place, "prompt": each.rows[0].doc["prompt"] + place}
        own["repeat"] = str(each.repeat)
        return spelled({n: each.factors.get(n) if n in columns else own.get(n) for n in on}, on)

    return key


def pair_observations(
    first: Sequence[Observation], second: Sequence[Observation], key: Callable[[Observation], str]
) -> list[Paired]:
    """Observations that share a key on one side, as repeats do, are averaged."""
    ones, others = averaged(first, key), averaged(second, key)
    return [(ones.get(name), others.get(name)) for name in ones | others]


def columns_of_pair(pair: Pair | Paired) -> Factors:
    """Where the two differ, the first's."""
    first, second = (each.columns if each else {} for each in pair)
    return second | first


def id_field(*runs: Results) -> Literal["id", "prompt"]:
    """What tells these runs' items apart. A file that was imported may have had no ids."""
    return "prompt" if any(run.spec.ids == "prompt" for run in runs) else "id"


def differences(pairs: Sequence[Paired], measure: Measure, by: Sequence[str] = ()) -> list[Figures]:
    """First − second, for each group."""
    return [
        {"factors": dict(zip(by, key, strict=True)), "measure": measure.name}
        | _difference(own, measure)
        for key, own in grouped(pairs, by, columns_of_pair).items()
    ]


def _difference(pairs: Sequence[Paired], measure: Measure) -> Figures:
    whole = [(a, b) for a, b in pairs if a and b]
    both = [(a, a.value, b.value) for a, b in whole if a.value is not None and b.value is not None]
    values, size = [(one, other) for _, one, other in both], len(both)
    found = tested(values, [a.cluster for a, _, _ in both], measure.scale == "binary")._asdict()
    found |= {
        "difference": found["mean"],
        "first_mean": ratio(sum(one for one, _ in values), size),
        "second_mean": ratio(sum(other for _, other in values), size),
        "pairs": size,
        "missing": len(whole) - size,
        "unpaired": len(pairs) - len(whole),
    }
    if measure.name == "accuracy":
        found |= {"first_accuracy": found["first_mean"], "second_accuracy": found["second_mean"]}
    return found


def change_columns(show: Callable[[float], str], within: str = "") -> list[Column]:
    return [column(f"{within}difference", show, "diff."), *interval_columns(show, within)]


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


def from_other_data(first: Results, second: Results, a: Row, b: Row) -> bool:
    """Whether two records with one id were made from different rows of a data file."""
    if all(a.doc[name] == b.doc[name] for name in ("prompt", "options")):
        return False
    if a.doc.get("kind") == "passage" and first.spec.source is second.spec.source is None:
        return True  # With no template, the text is the data.
    ones, others = (row.doc.get("notes", {}) | row.factors for row in (a, b))
    if first.spec.data_digest and second.spec.data_digest:
        return any(spell(ones[n]) != spell(others[n]) for n in ones.keys() & others.keys())
    # Without a digest of the data: one wording of one study gives one prompt for one row.
    wordings = {(run.spec.source, run.spec.template_text) for run in (first, second)}
    return len(wordings) == 1 and first.spec.template_text is not None


def answered_pairs(pairs: Sequence[Pair]) -> list[tuple[Row, Row]]:
    return [(a, b) for a, b in pairs if a and b and a.answer is not None and b.answer is not None]


def paired_counts(pairs: Sequence[Pair], item_of: Callable[[Row], str] | None = None) -> Figures:
    """With McNemar's test, or a t test where `item_of` finds pairs that share an item."""
    both = answered_pairs(pairs)
    right = [(a.verdict == "correct", b.verdict == "correct") for a, b in both]
    items = [item_of(a) if item_of else n for n, (a, _) in enumerate(both)]
    test, cells = tested(right, items, binary=True), Counter(right)
    only_first, only_second = cells[True, False], cells[False, True]
    unpaired = sum(None in pair for pair in pairs)
    return {
        "pairs": len(both),
        "unanswered": len(pairs) - unpaired - len(both),
        "unpaired": unpaired,
        "only_first": only_first,
        "only_second": only_second,
        "first_accuracy": ratio(cells[True, True] + only_first, len(both)),
        "second_accuracy": ratio(cells[True, True] + only_second, len(both)),
        "difference": ratio(only_first - only_second, len(both)),
        "ci_low": test.ci_low,
        "ci_high": test.ci_high,
        "agreement": ratio(sum(a.answer == b.answer for a, b in both), len(both)),
        "p": test.p,
        **({"clusters": test.clusters} if test.clusters < test.n else {}),
    }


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
    key = on or [id_field(*runs)]
    shared = columns[0].keys() & columns[1].keys() if on else ()

    def are_strangers(a: Row, b: Row) -> bool:
        # A word's place stands for it only in the same text.
        is_other_text = measures[0].part == "word" and a.doc["prompt"] != b.doc["prompt"]
        return is_other_text or from_other_data(*runs, a, b)

    pairs: list[Paired] = []
    for a, b in pair_observations(ones, others, pairing_key(key, shared)):
        apart = not on and a and b and are_strangers(a.rows[0], b.rows[0])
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


def align(runs: Sequence[Results]) -> list[Line]:
    """Records share a line where `compare` would pair them. Repeats go in their order."""
    field = id_field(*runs)
    found: dict[tuple[str, int], list[Line]] = {}
    for place, run in enumerate(runs):
        times = Counter[str]()
        for row in sorted(run.rows, key=lambda each: each.doc["repeat"]):
            times[name := row.doc[field]] += 1
            lines = found.setdefault((name, times[name]), [])
            line = next((each for each in lines if _belongs(runs, each, run, row)), None)
            if line is None:
                line = [None for _ in runs]
                lines.append(line)
            line[place] = row
    return [line for lines in found.values() for line in lines]


def _belongs(runs: Sequence[Results], line: Line, run: Results, row: Row) -> bool:
    owner, first = next((owner, each) for owner, each in zip(runs, line, strict=True) if each)
    return not from_other_data(owner, run, first, row)


def disagree(line: Line) -> bool:
    """Whether the answers differ. No answer is an answer here; an error or a gap is not."""
    return len({row.answer for row in line if row and row.verdict != "error"}) > 1
