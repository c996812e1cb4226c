"""The one summary: a measure's value and interval for some observations, and how it is shown."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from statistics import fmean
from typing import Any

from probedeck.engine.analysis import stats
from probedeck.engine.analysis.render.table import (
    Column,
    Figures,
    column,
    count,
    decimal,
    for_csv,
    if_any,
    interval_columns,
    p_value,
    percent,
    points,
)
from probedeck.engine.analysis.stats import Estimate
from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.measures.observations import Observation
from probedeck.engine.measures.table import Observations
from probedeck.errors import InputError
from probedeck.prompts.formulas.nodes import Node
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where
from probedeck.store.run import Slot


class _Right(Column):
    """Says what the accuracy is a share of, where that is not all the records."""

    def text(self, row: Figures) -> str:
        is_part = 0 < row.get("n", 0) < row.get("items", 0)
        return super().text(row) + (f" of {row['n']:,}" if is_part else "")


ITEMS = column("clusters", count, "items", lambda row: row["clusters"] != row["n"])
RECORDS = column("items", count, "records")
ACCURACY_COLUMNS = [
    column("accuracy", percent),
    *interval_columns(percent),
    column("coverage", percent, "answered"),
    _Right("right", ("correct",), count),
    for_csv("answered"),
    RECORDS,
    ITEMS,
]
_TEST_COLUMNS = [
    column("t", decimal, matters=lambda row: row["t"] is not None),
    column("df", lambda df: f"{round(df, 1):,g}", matters=lambda row: row["df"]),
    column("p", p_value),
]


class Summary:
    """A measure that is no aggregate stands for its mean."""

    def __init__(self, table: Observations, measure: Measure) -> None:
        from probedeck.engine.measures.aggregates import Evaluation

        self.measure, self.rows = measure, table.suited_to(measure).units(measure).rows
        self.evaluation, node = Evaluation(self.rows), measure.formula
        self.node = node if node.is_of_all else Node("aggregate", "mean", node.text, 0, (node,))

    @cached_property
    def _is_direct(self) -> bool:
        """Whether it is one aggregate of values that each belong to one item."""
        node, evaluation = self.node, self.evaluation
        is_fixed = node.kind == "aggregate" and not any(map(evaluation.moves, node.children))
        return is_fixed and all(map(evaluation.is_within, node.reduced))

    @property
    def is_mean(self) -> bool:
        return self.node.name == "mean" and self._is_direct

    def values(self, node: Node | None = None) -> list[tuple[Observation, float | None]]:
        """Those that a mean is of, or those of a part of its formula."""
        counted = self.evaluation.counted(self.node).tolist()
        numbers = self.evaluation.numbers(node or self.node.args[0])[0].tolist()
        found = zip(self.rows, numbers, counted, strict=True)
        return [(each, value if value == value else None) for each, value, kept in found if kept]

    @cached_property
    def known(self) -> tuple[list[float], list[Observation], list[Observation]]:
        """The values that are known, their observations, and the observations that have none."""
        values = self.values()
        return (
            [value for _, value in values if value is not None],
            [each for each, value in values if value is not None],
            [each for each, value in values if value is None],
        )

    def by_record(self) -> dict[Slot, float]:
        """Where each record has a value. The words or regions of a passage add up."""
        found: dict[Slot, float] = {}
        for each, value in self.values() if self.is_mean else ():
            slots = {member.row.slot for member in each.members if member.row}
            found |= {slot: found.get(slot, 0) + value for slot in slots if value is not None}
        return found

    def estimate(self) -> Estimate:
        """Of a mean."""
        (values, rows, _), inner = self.known, self.node.args[0]
        items, weights = [each.cluster for each in rows], [each.weight for each in rows]
        if self.node.reduced and (self.evaluation.weights_in(self.node) == 1).all():
            weights = []
        if inner.scale == "change" and all(side.scale == "rate" for side in inner.args):
            sides = zip(*([value for _, value in self.values(s)] for s in inner.args), strict=True)
            pairs = [(a, b) for a, b in sides if a is not None and b is not None]
            return stats.tested(pairs, items, True, weights)
        return stats.mean_by_item(values, items, inner.scale == "rate", weights)

    @property
    def can_resample(self) -> bool:
        return not isinstance(self.value, bool) and self.evaluation.can_resample(self.node)

    def resampled(self, drawn: Any) -> Any:
        return self.evaluation.resampled(self.node, drawn)

    @cached_property
    def value(self) -> Any:
        return next(iter(self.evaluation.cells(self.node)), None)

    @cached_property
    def _of_aggregate(self) -> tuple[Estimate, int]:
        evaluation, items = self.evaluation, self.evaluation.items
        nodes = [node for node in self.node.walk() if node.kind == "aggregate"]
        about = reduce(or_, map(evaluation.passing, nodes))
        lacking = reduce(or_, (evaluation.passing(n) & ~evaluation.usable(n) for n in nodes))
        used, done = about & ~lacking, evaluation.done
        if self._is_direct:
            used &= evaluation.counted(self.node)
        found = Estimate(int(used.sum()), len(set(items[used].tolist())), self.value)
        is_even = len(set(evaluation.weights[used].tolist())) < 2
        if self.value is None or not self.can_resample:
            return found, int(lacking.sum())
        if self.node.name == "corr" and self._is_direct and found.n == found.clusters and is_even:
            return stats.fisher(found), int(lacking.sum())
        drawing = found._replace(clusters=int(items[done].max()) + 1)
        sizes = len(self.rows), len(self.rows[0].run.rows)
        drawn = stats.bootstrapped(drawing, self.resampled, *sizes, self.node.name == "corr")
        return drawn._replace(clusters=found.clusters), int(lacking.sum())

    def figures(self, with_p: bool = False) -> Figures:
        if self.is_mean:
            found, missing = self.estimate(), len(self.known[2])
        else:
            found, missing = self._of_aggregate
        statuses = Counter(each.status for each in self.rows)
        row = {"measure": self.measure.name, "unit": self.measure.unit} | found._asdict()
        row |= {"missing": missing, "errors": statuses["error"], "pending": statuses["pending"]}
        row["overridden"] = corrected_in(self.rows)
        if not with_p:
            del row["p"], row["test"], row["t"], row["df"]
        if self.is_mean:
            row["mean"] = found.value
        return row | self._coverage(found) if self.measure.is_accuracy else row

    def _coverage(self, found: Estimate) -> Figures:
        """Errors and pending items are in no denominator."""
        values, judged, others = self.known
        lacks_gold = [each for each in others if each.verdict == "measured"]
        answered = [*judged, *(lacks_gold if self.measure.against_gold else ())]
        weights = [sum(each.weight for each in own) for own in (answered, [*judged, *others])]
        coverage = ratio(*weights)
        strict = None
        if coverage is not None and len(answered) == len(judged):
            strict = (found.value or 0) * coverage
        return {
            "items": len(judged) + len(others),
            "answered": len(answered),
            "correct": round(sum(values)),
            "accuracy": found.value,
            "coverage": coverage,
            "strict_accuracy": strict,
            "upper_bound": None if strict is None or coverage is None else strict + 1 - coverage,
        }


def corrected_in(observations: Sequence[Observation]) -> int:
    rows = {own.row for each in observations if each.run.checked for own in each.members}
    return sum(row.overridden for row in rows if row)


def chosen(
    table: Observations, measure: Measure, by: Sequence[str] = (), where: Where | None = None
) -> Observations:
    """The rows that the measure is about, and that pass the filter."""
    for text in (*by, *(where or {})):
        named = {n.name for n in table.measures.column(text, bool(measure.part)).formula.walk()}
        for name in (name for name in measure.crossed if name in named):
            raise InputError(
                f"{measure.name} compares an item's conditions, which differ in {name}. Leave "
                f"{name} out, or choose a measure of single records."
            )
    return table.suited_to(measure).where(where)


def summaries(
    table: Observations, measure: Measure, by: Sequence[str] = (), where: Where | None = None
) -> list[Figures]:
    groups = chosen(table, measure, by, where).groups(by)
    return [{"factors": levels} | Summary(own, measure).figures() for levels, own in groups]


def usual_grouping(measures: Measures, measure: Measure, without: Sequence[str] = ()) -> list[str]:
    """The study's grouping, as far as it suits the measure. An aggregate that groups by a factor
    itself needs all its levels."""
    by, nodes = measures.results.spec.group_by, list(measure.formula.walk())
    if measure.part == "region" and not measure.formula.compares:
        by = [*by, *measures.conditions, "region", "region_name"]
    if len(measures.runs) > 1:
        by = [*(name for name in ("model", "template") if len(measures.levels(name)) > 1), *by]
    own = [each for node in nodes for option in node.options.values() for each in option.walk()]
    without = [*without, *(each.name for each in own), *(n for node in nodes for n in node.levels)]
    return [factor for factor in dict.fromkeys(by) if factor not in (*without, *measure.crossed)]


def tally(row: Figures) -> str:
    """What an accuracy is of, in the one form that every screen has."""
    right, left = f"{row['correct']:,} of {row['n']:,} right", row["items"] - row["answered"]
    return f"{right}, {left:,} unanswered" if left else right


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def weighted(values: Iterable[tuple[float, float]]) -> float | None:
    """The mean of values that come with their weights."""
    return fmean(*zip(*pairs, strict=True)) if (pairs := list(values)) else None


def group_label(levels: Mapping[str, object]) -> str:
    """A bare number or truth value means little without its factor's name."""
    if all(isinstance(level, str) for level in levels.values()):
        return ", ".join(map(spell, levels.values())) or "all"
    return ", ".join(f"{name}={spell(level) or 'missing'}" for name, level in levels.items())


def number(value: object) -> str:
    if not isinstance(value, int | float):
        return spell(value)
    return f"{value:.3f}" if abs(value) < 1e6 else f"{value:.3e}"


def signed(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(value)


def shown_as(unit: str, difference: bool = False) -> Callable[[float], str]:
    if unit in ("share", "change"):
        return points if difference or unit == "change" else percent
    if unit == "count":
        return ("{:+z.0f}" if difference else "{:z.0f}").format
    return signed if difference else number


def unit_of_change(unit: str) -> str:
    return "percentage points" if unit in ("share", "change") else unit


def with_unit(title: str, unit: str, difference: bool = False) -> str:
    """A share has its % in each cell."""
    unit = {"share": "points" * difference, "change": "points"}.get(unit, unit)
    return f"{title} ({unit})" if unit else title


def columns_for(measure: Measure, contrasted: int = 0) -> list[Column]:
    """`contrasted` is the number of factors in a contrast."""
    is_contrast, change = contrasted > 0, "interaction" if contrasted > 1 else "diff."
    if measure.is_accuracy:
        return ACCURACY_COLUMNS
    show, name = (
        shown_as(measure.unit, is_contrast),
        "value" if measure.formula.is_of_all else "mean",
    )
    return [
        column(name, show, with_unit(change if is_contrast else name, measure.unit, is_contrast)),
        *interval_columns(show),
        *(_TEST_COLUMNS if is_contrast else []),
        column("n", count),
        ITEMS,
        if_any("missing"),
    ]
