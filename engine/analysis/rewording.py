"""How a measure moves when a template is reworded, for studies that are not about accuracy."""

from collections.abc import Mapping, Sequence

from probedeck.engine.analysis.pairing import (
    Paired,
    change_columns,
    differences,
    pair_observations,
    pairing_key,
)
from probedeck.engine.analysis.render.table import Table, column, count, factor_columns
from probedeck.engine.analysis.summary import described, mean_of, shown_as, summarised
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure, Observation
from probedeck.engine.runs.results import Results
from probedeck.prompts.formulas import EQUAL_WITHIN


def _observed(results: Results, measure: Measure) -> list[Observation]:
    return Measures(results).find(measure.name).observe(results.rows)


def pairs_of(measure: Measure, draft: Results, previous: Results) -> list[Paired]:
    now, before = (_observed(run, measure) for run in (draft, previous))
    return pair_observations(now, before, pairing_key(["id"], ()))


def figures(measure: Measure, seen: Sequence[Observation]) -> str:
    n, _, mean, low, high, _ = mean_of(seen, measure.scale == "binary")
    if mean is None:
        return f"No item has a value of {measure.name}."
    level = shown_as(measure)
    interval = "" if low is None or high is None else f"; 95% {level(low)} to {level(high)}"
    return f"{measure.name} {level(mean)} ({n:,} values{interval})."


def headline(measure: Measure, pairs: Sequence[Paired], alone: bool = False) -> str:
    """`alone` if the draft is paired with itself."""
    if alone:
        return figures(measure, [own for own, _ in pairs if own])
    (found,) = differences(pairs, measure)
    if not found["pairs"]:
        return f"No item has a value of {measure.name} both times."
    level, change = shown_as(measure), shown_as(measure, difference=True)
    text = f"{measure.name} {level(found['second_mean'])} → {level(found['first_mean'])}. "
    text += f"Paired: {change(found['difference'])}"
    if found["ci_low"] is not None:
        text += f" (95% {change(found['ci_low'])} to {change(found['ci_high'])})"
    return f"{text} on {found['pairs']:,} with a value both times."


def by_group(measure: Measure, pairs: Sequence[Paired], by: Sequence[str]) -> Table:
    level = shown_as(measure)
    columns = [column("second_mean", level, "was"), column("first_mean", level, "now")]
    columns += [*change_columns(shown_as(measure, difference=True)), column("pairs", count)]
    return Table("", [*factor_columns(by), *columns], differences(pairs, measure, by))


def under_variants(measure: Measure, own: Results, others: Mapping[str, Results]) -> Table:
    binary, level = measure.scale == "binary", shown_as(measure)
    rows = [{"change": "as it is", **summarised(_observed(own, measure), binary)}]
    for name, results in others.items():
        (paired,) = differences(pairs_of(measure, results, own), measure)
        mean = summarised(_observed(results, measure), binary)
        rows.append({"change": name, **mean, "paired": paired})
    rows[1:] = sorted(rows[1:], key=lambda row: -abs(row["paired"]["difference"] or 0))
    change = shown_as(measure, difference=True)
    columns = [column("change"), column("mean", level), *change_columns(change, "paired.")]
    notes = [f"{described(measure)}."]
    if spread := [row["mean"] for row in rows if row["mean"] is not None]:
        notes.append(f"Its mean ranges from {level(min(spread))} to {level(max(spread))}.")
    if rows[1:] and abs(rows[1]["paired"]["difference"] or 0) > EQUAL_WITHIN:
        notes.append(f"The change that moves it most: {rows[1]['change']}.")
    return Table("", [*columns, column("n", count)], rows, notes)
