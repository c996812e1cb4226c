"""What rewording a template does: a draft against the version before, and against variants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from probedeck.engine.analysis.groups import Tally, grouped
from probedeck.engine.analysis.pairing import (
    Pair,
    Paired,
    answered_pairs,
    change_columns,
    differences,
    pair_observations,
    pair_up,
    paired_counts,
    pairing_key,
)
from probedeck.engine.analysis.render.table import (
    Table,
    column,
    count,
    factor_columns,
    percent,
    points,
)
from probedeck.engine.analysis.report import ACCURACY_COLUMNS, sign
from probedeck.engine.analysis.summary import (
    described,
    mean_of,
    shown_as,
    summarised,
    usual_grouping,
)
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure, Observation
from probedeck.engine.runs.results import Results
from probedeck.prompts.formulas import EQUAL_WITHIN

_SURVIVES = "Does the finding survive?"
_ALONE = {"accuracy": "acc.", "coverage": "cover.", "first_mean": "mean", "pairs": "n"}
"""Headings for a first try, which has no "was" beside its "now"."""


@dataclass
class Trial:
    """A draft's results beside those of the version before it."""

    draft: Results
    previous: Results
    measure_name: str | None = None

    @cached_property
    def measure(self) -> Measure:
        return Measures(self.draft).find(self.measure_name)

    def measured(self) -> list[Paired]:
        now, before = (_observed(run, self.measure) for run in (self.draft, self.previous))
        return pair_observations(now, before, pairing_key(["id"], ()))

    @property
    def is_alone(self) -> bool:
        """Whether there was no other version to set the draft against."""
        return self.draft.folder.id == self.previous.folder.id

    @cached_property
    def pairs(self) -> list[Pair]:
        return pair_up(self.draft.rows, self.previous.rows, ("id", "repeat"))

    @property
    def flipped(self) -> int:
        return sum(a.verdict != b.verdict for a, b in self.pairs if a and b)

    def headline(self) -> str:
        return self._of_accuracy() if self.measure.against_gold else self._of_measure()

    def _of_accuracy(self) -> str:
        now, then = (Tally.of(run.rows).to_doc() for run in (self.draft, self.previous))
        if self.is_alone and not now["answered"]:
            return f"0 of {len(self.draft.rows)} items have an answer."
        if self.is_alone:
            return (
                "accuracy {accuracy:.0%} ({correct} of {answered}; 95% {ci_low:.0%} to "
                "{ci_high:.0%}), coverage {coverage:.0%}."
            ).format(**now)
        text = ", ".join(
            f"{name} {_share(then[name])} → {_share(now[name])}"
            for name in ("accuracy", "coverage")
        )
        if not answered_pairs(self.pairs):
            return f"{text}. No item was answered both times."
        paired = paired_counts(self.pairs)
        return (
            f"{text}. Paired: {points(paired['difference'])} points "
            f"(95% {points(paired['ci_low'])} to {points(paired['ci_high'])}) "
            f"on {paired['pairs']} answered both times."
        )

    def _of_measure(self) -> str:
        measure = self.measure
        if self.is_alone:
            return figures(measure, [own for own, _ in self.measured() if own])
        (found,) = differences(self.measured(), measure)
        if not found["pairs"]:
            return f"No item has a value of {measure.name} both times."
        level, change = shown_as(measure), shown_as(measure, difference=True)
        text = f"{measure.name} {level(found['second_mean'])} → {level(found['first_mean'])}. "
        text += f"Paired: {change(found['difference'])}"
        if found["ci_low"] is not None:
            text += f" (95% {change(found['ci_low'])} to {change(found['ci_high'])})"
        return f"{text} on {found['pairs']:,} with a value both times."

    def table(self) -> Table:
        if (measure := self.measure).against_gold:
            by = self.draft.spec.group_by
            before = grouped(self.previous.rows, by)
            rows = [
                {
                    "factors": dict(zip(by, key, strict=True)),
                    "before": Tally.of(before.get(key, [])).to_doc(),
                    "after": Tally.of(own).to_doc(),
                }
                for key, own in grouped(self.draft.rows, by).items()
            ]
            columns = [
                column("before.accuracy", percent, "acc. was"),
                column("after.accuracy", percent, "now"),
                column("before.coverage", percent, "cover. was"),
                column("after.coverage", percent, "now"),
                column("after.items", count),
            ]
        else:
            by, level = usual_grouping(self.draft, measure.name), shown_as(measure)
            rows = differences(self.measured(), measure, by)
            columns = [column("second_mean", level, "was"), column("first_mean", level, "now")]
            columns += [*change_columns(shown_as(measure, difference=True)), column("pairs", count)]
        if self.is_alone:
            own = [each for each in columns if each.path[0] in ("after", "first_mean", "pairs")]
            columns = [replace(each, title=_ALONE.get(each.path[-1], each.title)) for each in own]
        title = "The draft" if self.is_alone else "Draft against the earlier version"
        table = Table(title, [*factor_columns(by), *columns], rows, [self.headline()])
        return sign(table, self.draft)


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"


def _observed(results: Results, measure: Measure) -> list[Observation]:
    return Measures(results).find(measure.name).observe(results.rows)


def figures(measure: Measure, seen: Sequence[Observation]) -> str:
    n, _, mean, low, high, _ = mean_of(seen, measure.scale == "binary")
    if mean is None:
        return f"No item has a value of {measure.name}."
    level = shown_as(measure)
    interval = "" if low is None or high is None else f"; 95% {level(low)} to {level(high)}"
    return f"{measure.name} {level(mean)} ({n:,} values{interval})."


def under_variants(own: Results, others: Mapping[str, Results], measure_name: str | None) -> Table:
    measure = Measures(own).find(measure_name)
    trials = {name: Trial(results, own, measure.name) for name, results in others.items()}
    table = _accuracies(own, trials) if measure.against_gold else _means(measure, own, trials)
    return sign(table, own)


def _accuracies(own: Results, trials: Mapping[str, Trial]) -> Table:
    first = {"change": "as it is", **Tally.of(own.rows).to_doc()}
    rows = [
        {"change": name, **Tally.of(each.draft.rows).to_doc(), "paired": paired_counts(each.pairs)}
        for name, each in trials.items()
    ]
    # Strict accuracy, since a change can also cost answers.
    rows.sort(key=lambda row: -abs((row["strict_accuracy"] or 0) - (first["strict_accuracy"] or 0)))
    columns = [column("change"), column("accuracy", percent, "acc.")]
    columns += [column("coverage", percent, "cover."), *change_columns(points, "paired.")]
    spread = [row["accuracy"] for row in (first, *rows) if row["accuracy"] is not None]
    notes = [f"Accuracy ranges from {min(spread):.1%} to {max(spread):.1%}."] if spread else []
    if rows and rows[0]["correct"] != first["correct"]:
        most = rows[0]["change"]
        notes.append(f"The change that moves the number of right answers most: {most}.")
    return Table(_SURVIVES, [*columns, ACCURACY_COLUMNS[-1]], [first, *rows], notes)


def _means(measure: Measure, own: Results, trials: Mapping[str, Trial]) -> Table:
    binary, level = measure.scale == "binary", shown_as(measure)
    rows = [{"change": "as it is", **summarised(_observed(own, measure), binary)}]
    for name, trial in trials.items():
        (paired,) = differences(trial.measured(), measure)
        mean = summarised(_observed(trial.draft, measure), binary)
        rows.append({"change": name, **mean, "paired": paired})
    rows[1:] = sorted(rows[1:], key=lambda row: -abs(row["paired"]["difference"] or 0))
    change = shown_as(measure, difference=True)
    columns = [column("change"), column("mean", level), *change_columns(change, "paired.")]
    notes = [f"{described(measure)}."]
    if spread := [row["mean"] for row in rows if row["mean"] is not None]:
        notes.append(f"Its mean ranges from {level(min(spread))} to {level(max(spread))}.")
    if rows[1:] and abs(rows[1]["paired"]["difference"] or 0) > EQUAL_WITHIN:
        notes.append(f"The change that moves it most: {rows[1]['change']}.")
    return Table(_SURVIVES, [*columns, column("n", count)], rows, notes)
