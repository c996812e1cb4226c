"""What rewording a template does: a draft against the version before, and against variants."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
from probedeck.engine.analysis.summary import Summary, shown_as, summaries, tally, usual_grouping
from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.runs.results import Results
from probedeck.prompts.formulas.functions import EQUAL_WITHIN
from probedeck.store.run import Slot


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
        text += f". Paired: {change(paired['difference'])}"
        text += " points" if now["unit"] in ("share", "change") else ""
        if paired["ci_low"] is not None:
            text += f" (95% {change(paired['ci_low'])} to {change(paired['ci_high'])})"
        return f"{text} on {paired['pairs']:,} {both} both times."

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
        columns.append(column(f"after.{'items' if measure.is_accuracy else 'n'}", count))
        title = "The draft" if self.is_alone else "Draft against the earlier version"
        return sign(Table(title, columns, rows, [self.headline()]), self.draft)


def _level_columns(measure: Measure) -> list[Column]:
    if measure.is_accuracy:
        return [column("accuracy", percent, "acc."), column("coverage", percent, "cover.")]
    return [column("value" if measure.formula.is_of_all else "mean", shown_as(measure.unit))]


def _brief(unit: str, is_change: bool = False) -> Callable[[float | None], str]:
    show = "{:.0%}".format if unit == "share" and not is_change else shown_as(unit, is_change)
    return lambda value: "–" if value is None else show(value)


def in_words(row: Figures) -> str:
    level = _brief(row["unit"])
    if row["value"] is None and row["n"]:
        return f"{row['measure']} has no value on these {row['n']:,} records."
    if row["value"] is None:
        lacks = "an answer" if "coverage" in row else f"a value of {row['measure']}"
        return f"0 of {row['missing'] + row['errors']:,} items have {lacks}."
    size = tally(row) if "coverage" in row else f"{row['n']:,} values"
    if row["ci_low"] is not None:
        size += f"; 95% {level(row['ci_low'])} to {level(row['ci_high'])}"
    return f"{row['measure']} {level(row['value'])} ({size})."


def under_variants(own: Results, others: Mapping[str, Results], measure_name: str | None) -> Table:
    base = side(own, measure_name)
    measure, first = base.measure, {"change": "as it is", **Summary(*base).figures()}
    rows = []
    for name, results in others.items():
        varied = side(results, measure.name)
        paired = Pairing(varied, base, same_items=True).figures()
        rows.append({"change": name, **Summary(*varied).figures(), "paired": paired})

    def moved(row: Figures) -> float:
        """In strict accuracy, since a change can also cost answers."""
        if measure.is_accuracy:
            return float(abs((row["strict_accuracy"] or 0) - (first["strict_accuracy"] or 0)))
        return float(abs(row["paired"]["difference"] or 0))

    rows.sort(key=moved, reverse=True)
    level, notes = shown_as(measure.unit), [] if measure.against_gold else [f"{measure.described}."]
    if spread := [row["value"] for row in (first, *rows) if isinstance(row["value"], float)]:
        what = "Accuracy" if measure.is_accuracy else "It"
        low, high, unit = min(spread), max(spread), " points" if measure.unit == "share" else ""
        width = shown_as(measure.unit, difference=True)(high - low).lstrip("+")
        notes.append(f"{what} ranges from {level(low)} to {level(high)} (spread {width}{unit}).")
    if rows and moved(rows[0]) > EQUAL_WITHIN:
        what = "the number of right answers" if measure.is_accuracy else "it"
        notes.append(f"The change that moves {what} most: {rows[0]['change']}.")
    columns = [column("change"), *_level_columns(measure)]
    columns += change_columns(shown_as(measure.unit, difference=True), "paired.")
    columns.append(column("items" if measure.is_accuracy else "n", count))
    return sign(Table("Does the finding survive?", columns, [first, *rows], notes), own)
