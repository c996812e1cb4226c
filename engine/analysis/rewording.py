"""What rewording a template does: a draft against the version before, and against variants."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from probedeck.engine.analysis.compare import side
from probedeck.engine.analysis.pairing import Pairing, Side, align, change_columns
from probedeck.engine.analysis.render.table import (
    Column,
    Figures,
    Table,
    column,
    count,
    factor_columns,
    percent,
)
from probedeck.engine.analysis.signing import sign
from probedeck.engine.analysis.summary import (
    RECORDS,
    Summary,
    columns_for,
    group_label,
    ratio,
    shown_as,
    summaries,
    tally,
    unit_of_change,
    usual_grouping,
)
from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.runs.results import Results
from probedeck.prompts.formulas.functions import EQUAL_WITHIN
from probedeck.store.run import Slot

COMPARABLE = 0.9
"""A variant is compared if it has this share of the answers of the one that has most."""
MOST_GROUPS = 8


@dataclass
class Trial:
    """A draft's results beside those of the version before it."""

    draft: Results
    previous: Results
    measure_name: str | None = None
    values: dict[Slot, tuple[float | None, float | None]] = field(default_factory=dict)
    """Each record's before and now, where that says more than its verdict."""

    @cached_property
    def measure(self) -> Measure:
        return Measures(self.draft).find(self.measure_name)

    @property
    def is_alone(self) -> bool:
        """Whether there was no other version to set the draft against."""
        return self.draft.folder.id == self.previous.folder.id

    @cached_property
    def sides(self) -> tuple[Side, Side]:
        """Once both have finished."""
        return side(self.draft, self.measure.name), side(self.previous, self.measure.name)

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(*self.sides, same_items=True)

    @property
    def flipped(self) -> int:
        return sum(a.verdict != b.verdict for a, b in align([self.draft, self.previous]) if a and b)

    def judge(self) -> None:
        """Once both have finished, work out `values`."""
        if not self.measure.against_gold:
            now, before = (Summary(*each).by_record() for each in self.sides)
            self.values = {slot: (before.get(slot), now.get(slot)) for slot in now | before}

    def headline(self) -> str:
        now, then = (Summary(*each).figures() for each in self.sides)
        if self.is_alone:
            return in_words(now)
        level, change = (_brief(now["unit"], is_change) for is_change in (False, True))
        sides = (
            level(row["value"]) + (f" ({tally(row)})" if "coverage" in row else "")
            for row in (then, now)
        )
        text = f"{now['measure']} {' → '.join(sides)}"
        paired, both = self.pairing.figures(), "answered" if "coverage" in now else "with a value"
        if paired["difference"] is None and "mean" not in now:  # A mode may be a text.
            return f"{text}."
        if paired["difference"] is None:
            return (
                f"{text}. No item was {'answered' if 'coverage' in now else 'measured'} both times."
            )
        text += f". The change is {change(paired['difference'])}"
        text += " points" if now["unit"] in ("share", "change") else ""
        if paired["ci_low"] is not None:
            text += f" (95% interval {change(paired['ci_low'])} to {change(paired['ci_high'])})"
        return f"{text} on the {paired['pairs']:,} {both} both times."

    def table(self) -> Table:
        measure = self.measure
        by = usual_grouping(self.sides[0].table.measures, measure)
        now, then = (summaries(*each, by) for each in self.sides)
        before = {repr(row["factors"]): row for row in then}
        rows = [
            {"factors": row["factors"], "before": before.get(repr(row["factors"])), "after": row}
            for row in now
        ]
        columns = factor_columns(by)
        for each in _level_columns(measure):
            was = Column(f"{each.title} was", ("before", *each.path), each.show)
            title = each.title if self.is_alone else "now"
            columns += [
                *([] if self.is_alone else [was]),
                Column(title, ("after", *each.path), each.show),
            ]
        key, title = ("items", "records") if measure.is_accuracy else ("n", "n")
        columns.append(column(f"after.{key}", count, title))
        title = "The draft" if self.is_alone else "Draft against the earlier version"
        return sign(Table(title, columns, rows, [self.headline()]), self.draft)


def _level_columns(measure: Measure) -> list[Column]:
    if measure.is_accuracy:
        return [column("accuracy", percent), column("coverage", percent, "answered")]
    return columns_for(measure)[:1]


def _brief(unit: str, is_change: bool = False) -> Callable[[float | None], str]:
    show = "{:.0%}".format if unit == "share" and not is_change else shown_as(unit, is_change)
    return lambda value: "–" if value is None else show(value)


def in_words(row: Figures) -> str:
    level = _brief(row["unit"])
    if row["value"] is None and row["n"]:
        return f"{row['measure']} has no value on these {row['n']:,} records."
    if row["value"] is None:
        lacks = "an answer" if "coverage" in row else f"a value of {row['measure']}"
        return f"0 of {row['missing'] + row['errors']:,} records have {lacks}."
    size = tally(row) if "coverage" in row else f"{row['n']:,} values"
    if row["ci_low"] is not None:
        size += f"; 95% interval {level(row['ci_low'])} to {level(row['ci_high'])}"
    return f"{row['measure']} {level(row['value'])} ({size})."


class _OfGroup(Column):
    """With its n, since one group may have lost more answers than the others."""

    def text(self, row: Figures) -> str:
        size = row["groups"].get(self.path[1], {}).get("n")
        return super().text(row) + (f" of {size:,}" if size else "")


def _known(row: Figures) -> float:
    """The share of its records that a figure is of."""
    return ratio(row["n"], row["n"] + row["missing"] + row["errors"]) or 0


def under_variants(own: Results, others: Mapping[str, Results], measure_name: str | None) -> Table:
    base = side(own, measure_name)
    measure, by = base.measure, usual_grouping(base.table.measures, base.measure)

    def figures(name: str, varied: Side) -> Figures:
        groups = {group_label(row["factors"]): row for row in summaries(*varied, by)} if by else {}
        return {"change": name, **Summary(*varied).figures(), "groups": groups}

    first, rows = figures("as it is", base), []
    for name, results in others.items():
        varied = side(results, measure.name)
        paired = Pairing(varied, base, same_items=True).figures()
        rows.append(figures(name, varied) | {"paired": paired})
    least = COMPARABLE * max(map(_known, (first, *rows)))
    for row in (first, *rows):
        row["comparable"] = _known(row) >= least
    rows.sort(key=lambda row: (not row["comparable"], -abs(row["paired"]["difference"] or 0)))
    # Coverage comes first, so that no narrow screen shows an accuracy without it.
    columns = [column("change"), *reversed(_level_columns(measure))]
    columns += change_columns(shown_as(measure.unit, difference=True), "paired.")
    size = RECORDS if measure.is_accuracy else column("n", count)
    columns.append(replace(size, matters=lambda row: size.value(row) != size.value(first)))
    for name in first["groups"] if 1 < len(first["groups"]) <= MOST_GROUPS else ():
        columns.append(_OfGroup(name, ("groups", name, "value"), shown_as(measure.unit)))
    notes = [] if measure.against_gold else [f"{measure.described}."]
    unit = f", in {unit}" if (unit := unit_of_change(measure.unit)) else ""
    notes.append(f"Differences are from the prompt as it is (n = {size.text(first)}){unit}.")
    notes += _spread(measure, first, rows)
    return sign(Table("How much does the prompt matter?", columns, [first, *rows], notes), own)


def _spread(measure: Measure, first: Figures, rows: list[Figures]) -> Iterator[str]:
    kept = [row for row in (first, *rows) if row["comparable"]]
    level, what = shown_as(measure.unit), "Accuracy" if measure.is_accuracy else "It"
    if lost := 1 + len(rows) - len(kept):
        worst = min(first, *rows, key=_known)
        yield (
            f"{lost} of the {1 + len(rows)} prompts left too many records "
            f"{'unanswered' if measure.is_accuracy else 'without a value'} to be compared. "
            f"The worst is “{worst['change']}”, with {worst['n']:,} of "
            f"{worst['n'] + worst['missing'] + worst['errors']:,}."
        )
        what = f"Over the other {len(kept)}, {what.lower()}"
    if len(spread := [row["value"] for row in kept if isinstance(row["value"], float)]) > 1:
        low, high, unit = min(spread), max(spread), " points" if measure.unit == "share" else ""
        width = shown_as(measure.unit, difference=True)(high - low).lstrip("+")
        yield f"{what} ranges from {level(low)} to {level(high)}, a spread of {width}{unit}."
        if first["comparable"] and abs(kept[1]["paired"]["difference"] or 0) > EQUAL_WITHIN:
            yield f"The change that moves it most is “{kept[1]['change']}”."
