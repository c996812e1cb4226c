"""The one pairing: which observations of two runs belong together, and how they differ."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

from probedeck.engine.analysis import stats
from probedeck.engine.analysis.render.table import Column, Figures, column, interval_columns
from probedeck.engine.analysis.summary import Summary, corrected_in, ratio, weighted
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.measures.observations import Observation
from probedeck.engine.measures.table import GroupLevels, Observations
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.conversation import opening
from probedeck.prompts.item import StoredItem, spell
from probedeck.prompts.selection import grouped

Line = list[Row | None]
"""One item's record in each run."""


class Side(NamedTuple):
    table: Observations
    measure: Measure

    def has(self, column: str) -> bool:
        try:
            self.table.measures.column(column, self.table.of_parts)
        except InputError:
            return False
        return True


class Point(NamedTuple):
    """The observations of one run that share a key, as repeats do."""

    rows: list[Observation]
    value: float | None
    """The mean of those that have one."""
    cluster: str
    """Their item. A mean over several items belongs to none of them."""


class Pair(NamedTuple):
    first: Point
    second: Point
    cluster: str

    @property
    def weight(self) -> float:
        """Of two samples, the smaller decides which items have a partner."""
        return max(each.weight for each in (*self.first.rows, *self.second.rows))


def points_of(
    summary: Summary,
    table: Observations,
    on: Sequence[str],
    name: Literal["id", "prompt"] = "id",
    of_means: bool = True,
) -> dict[Hashable, Point]:
    """By their levels in `on`, or else by the record's field of that `name`."""
    seen: list[tuple[Observation, float | None]] = [
        *(summary.values() if of_means else ((e, 0) for e in summary.rows if e.status == "done")),
        *((each, None) for each in summary.rows if each.status == "error"),
    ]
    if of_means and not on and summary.node.reduced:
        # Any of its records may stand for a group, but both runs must choose the same one.
        groups = [Measure("", each.options["by"]) for each in summary.node.reduced]
        rows = sorted(summary.rows, key=lambda each: (each.doc[name], each.part or 0))
        sets = grouped(rows, table.only(rows).keys(groups)).values()
        firsts = {id(each): own[0] for own in sets for each in own}
        seen = [(firsts[id(each)], value) for each, value in seen]
    table = table.only(each for each, _ in seen)
    keys: Sequence[Hashable] = table.keys(on) if on else [(e.doc[name], e.part) for e in table.rows]
    found = {}
    for key, own in grouped(seen, keys).items():
        known = [value for _, value in own if value is not None]
        rows = [each for each, _ in own]
        cluster = rows[0].cluster if len({each.cluster for each in rows}) == 1 else f"\n{key}"
        found[key] = Point(rows, fmean(known) if known else None, cluster)
    return found


class Pairing:
    """`on` names the columns that partners share. Without it they have the same id, and unless
    they are known to be the `same_items`, the same data."""

    def __init__(
        self, first: Side, second: Side, on: Sequence[str] = (), same_items: bool = False
    ) -> None:
        if first.measure.part != second.measure.part and not on:
            raise InputError(
                f"{first.measure.name} and {second.measure.name} are not measured on the same "
                "things. Name the columns to average within with --on."
            )
        self.sides, self.on = (first, second), on
        self.counted = True, True
        """Whose points count as unpaired if they have no partner."""
        summaries = [Summary(*side) for side in self.sides]
        self.are_means = all(each.is_mean for each in summaries)
        name = id_field(*(run for side in self.sides for run in side.table.measures.runs))
        self.points = ones, others = [
            points_of(summary, side.table, on, name, self.are_means)
            for summary, side in zip(summaries, self.sides, strict=True)
        ]
        shared = [key for key in ones if key in others]
        keys = [
            key for key in shared if on or same_items or not _are_strangers(ones[key], others[key])
        ]
        self.strangers = len(shared) - len(keys)
        clusters = _joined([(ones[key], others[key]) for key in keys])
        self.pairs = [Pair(ones[k], others[k], c) for k, c in zip(keys, clusters, strict=True)]

    @property
    def whole(self) -> list[Pair]:
        """Those with a value on both sides."""
        return [pair for pair in self.pairs if None not in (pair.first.value, pair.second.value)]

    def figures(self) -> Figures:
        """First − second."""
        whole, measure = self.whole, self.sides[0].measure
        first, second, found = (
            self._of_means(whole) if self.are_means else self._of_aggregates(whole)
        )
        lone = (
            len(own) - len(self.pairs)
            for own, kept in zip(self.points, self.counted, strict=True)
            if kept
        )
        row = {"measure": measure.name, "unit": measure.unit} | found._asdict()
        row |= {"difference": found.value, "first_mean": first, "second_mean": second}
        row |= {"pairs": len(whole), "missing": len(self.pairs) - len(whole), "unpaired": sum(lone)}
        row["overridden"] = sum(corrected_in(table.rows) for table, _ in self.sides)
        if self.are_means:
            row["mean"] = found.value
        if measure.is_accuracy:
            row |= {
                "first_accuracy": first,
                "second_accuracy": second,
                "unanswered": row["missing"],
            }
            changes = Counter((p.first.value or 0) - (p.second.value or 0) for p in whole)
            row["only_first"] = sum(n for change, n in changes.items() if change > 0)
            row["only_second"] = sum(n for change, n in changes.items() if change < 0)
            row["agreement"] = weighted(
                (same, pair.weight) for pair in whole if (same := _agreement(pair)) is not None
            )
        return row

    def _of_means(self, whole: list[Pair]) -> tuple[Any, Any, stats.Estimate]:
        values = [(pair.first.value or 0, pair.second.value or 0) for pair in whole]
        weights, are_rates = [p.weight for p in whole], self.sides[0].measure.unit == "share"
        first, second = (
            weighted(zip((v[n] for v in values), weights, strict=True)) for n in (0, 1)
        )
        return first, second, stats.tested(values, [p.cluster for p in whole], are_rates, weights)

    def _of_aggregates(self, whole: list[Pair]) -> tuple[Any, Any, stats.Estimate]:
        """Each on the records that have a partner, with the same items in each resample."""
        both = []
        for place, (table, measure) in enumerate(self.sides):
            own = [
                (member, pair)
                for pair in whole
                for each in (pair.first, pair.second)[place].rows
                for member in each.members
            ]
            table = table.only(each for each, _ in own).clustered(p.cluster for _, p in own)
            for each, (_, pair) in zip(table.rows, own, strict=True):
                each.weight = pair.weight
            both.append(Summary(table, measure))
        first, second = both
        found = stats.Estimate(len(whole), len({pair.cluster for pair in whole}))
        if all(type(each.value) in (int, float) for each in both):
            found = found._replace(value=first.value - second.value)
        if found.value is not None and first.can_resample and second.can_resample:
            found = stats.bootstrapped(
                found,
                lambda drawn: first.resampled(drawn) - second.resampled(drawn),
                len(first.rows) + len(second.rows),
                sum(len(each.rows[0].run.rows) for each in both),
            )
        return first.value, second.value, found


def pairings(
    first: Side, second: Side, by: Sequence[str] = (), on: Sequence[str] = ()
) -> Iterator[tuple[GroupLevels, Pairing]]:
    """One for each group. A run that lacks one of the columns offers each group all its rows."""
    own = [[name for name in by if side.has(name)] for side in (first, second)]
    for name in (name for name in by if name not in (*own[0], *own[1])):
        first.table.cells(name)  # It says what is wrong.
    shared = [name for name in own[0] if name in own[1]]
    split = []
    for side, names in zip((first, second), own, strict=True):
        groups = list(side.table.groups(names))
        split.append(grouped(groups, (tuple(spell(g[n]) for n in shared) for g, _ in groups)))
    found = [
        ({name: (theirs | ours).get(name) for name in by}, one, other)
        for key in split[0] | split[1]
        for ours, one in split[0].get(key, [({}, first.table.only([]))])
        for theirs, other in split[1].get(key, [({}, second.table.only([]))])
    ]
    order = first.table.order(by)
    for levels, one, other in sorted(found, key=lambda group: order(group[0].values())):
        pairing = Pairing(Side(one, first.measure), Side(other, second.measure), on)
        pairing.counted = len(own[0]) == len(by), len(own[1]) == len(by)
        yield levels, pairing


def _joined(pairs: Sequence[tuple[Point, Point]]) -> list[str]:
    """Each pair's cluster. Pairs share one if either run counts them as one item, so the order of
    the runs is of no account."""
    parents: dict[tuple[str, int], tuple[str, int]] = {}

    def root(label: tuple[str, int]) -> tuple[str, int]:
        while (parent := parents.setdefault(label, label)) != label:
            parents[label], label = parents[parent], parent
        return label

    firsts = []
    for pair in pairs:
        low, high = sorted(root((point.cluster, side)) for side, point in enumerate(pair))
        parents[high] = low
        firsts.append(low)
    return [root(label)[0] for label in firsts]


def _agreement(pair: Pair) -> float | None:
    """Repeats go in their order."""
    ones, others = (
        sorted(point.rows, key=lambda each: (each.doc["id"], each.record["repeat"]))
        for point in (pair.first, pair.second)
    )
    answers = [(a.answer, b.answer) for a, b in zip(ones, others, strict=False)]
    same = [a == b for a, b in answers if a is not None and b is not None]
    return ratio(sum(same), len(same))


def _are_strangers(one: Point, other: Point) -> bool:
    a, b = one.rows[0], other.rows[0]
    # A word's place stands for it only in the same text.
    is_other_text = (
        a.part is not None and "regions" not in a.doc and a.doc["prompt"] != b.doc["prompt"]
    )
    return is_other_text or from_other_data(a.run, b.run, a.doc, b.doc)


def change_columns(show: Callable[[float], str], within: str = "") -> list[Column]:
    return [column(f"{within}difference", show, "diff."), *interval_columns(show, within)]


def id_field(*runs: Results) -> Literal["id", "prompt"]:
    """What tells these runs' items apart. A file that was imported may have had no ids."""
    return "prompt" if any(run.spec.ids == "prompt" for run in runs) else "id"


def from_other_data(first: Results, second: Results, a: StoredItem, b: StoredItem) -> bool:
    """Whether two records with one id were made from different rows of a data file."""
    if (opening(a), a["options"]) == (opening(b), b["options"]):
        return False
    if a.get("kind") == "passage" and first.spec.source is second.spec.source is None:
        return True  # With no template, the text is the data.
    ones, others = (doc.get("notes", {}) | doc["factors"] for doc in (a, b))
    if first.spec.data_digest and second.spec.data_digest:
        return any(spell(ones[n]) != spell(others[n]) for n in ones.keys() & others.keys())
    # Without a digest of the data: one wording of one study gives one prompt for one row.
    wordings = {(run.spec.source, run.spec.template_text) for run in (first, second)}
    return len(wordings) == 1 and first.spec.template_text is not None


def keyed(run: Results, field: Literal["id", "prompt"]) -> dict[tuple[str, int], Row]:
    """By their item, and their place among its repeats."""
    found, times = {}, Counter[str]()
    for row in sorted(run.rows, key=lambda each: each.doc["repeat"]):
        times[name := row.doc[field]] += 1
        found[name, times[name]] = row
    return found


def align(runs: Sequence[Results]) -> list[Line]:
    """Records share a line where `compare` would pair them. Repeats go in their order."""
    field = id_field(*runs)
    found: dict[tuple[str, int], list[Line]] = {}
    for place, run in enumerate(runs):
        for key, row in keyed(run, field).items():
            lines = found.setdefault(key, [])
            line = next((each for each in lines if _belongs(runs, each, run, row)), None)
            if line is None:
                line = [None for _ in runs]
                lines.append(line)
            line[place] = row
    return [line for lines in found.values() for line in lines]


def _belongs(runs: Sequence[Results], line: Line, run: Results, row: Row) -> bool:
    owner, first = next((owner, each) for owner, each in zip(runs, line, strict=True) if each)
    return not from_other_data(owner, run, first.doc, row.doc)


def disagree(line: Line) -> bool:
    """Whether the answers differ. No answer is an answer here; an error or a gap is not."""
    return len({row.answer for row in line if row and row.verdict != "error"}) > 1
