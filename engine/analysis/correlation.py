"""How well a measure agrees with people's judgements, or with another run."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from probedeck.engine.analysis.groups import Headings, grouped
from probedeck.engine.analysis.pairing import RECORD_FIELDS, paired, pairing_key
from probedeck.engine.analysis.render.table import Figures, Table, column, count, factor_columns
from probedeck.engine.analysis.report import sign, title_of
from probedeck.engine.analysis.summary import described, merged, number, observed
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure, Observation, spelled
from probedeck.engine.runs.finding import find_run, open_results
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors
from probedeck.prompts.tables.reading import read_table
from probedeck.prompts.values.cells import Column, column_name, meaning, stored_column, unit_of
from probedeck.store.store import Store

SPLITS = 200
_COPIES = (
    " Several points come from one row of the data, so n is too large and the interval too narrow:"
    " name the rated item with --on."
)


class Point(NamedTuple):
    own: Observation
    others: list[float]
    """The values that it is set against: one, or each person's."""


@dataclass
class Correlation:
    table: Table
    points: list[tuple[float, float, Observation]]
    """The measure, the other value, and what was observed."""
    labels: tuple[str, str]
    by: Sequence[str]


def correlate(
    results: Results,
    other: str | Results,
    measure: str | None = None,
    by: Sequence[str] = (),
    where: Where | None = None,
    on: Sequence[str] = (),
    file_columns: Sequence[str] = (),
) -> Correlation:
    """`other` is a column of the run's data, FILE:COLUMN, a run, or RUN:MEASURE."""
    chosen = Measures(results).find(measure)
    where = Headings(results).where(where)
    seen = observed(results, chosen, where)
    columns = list({name: None for each in seen for name in each.factors})
    headings, typed = Headings(others=columns), list(by)
    by, on = headings.names(by), headings.names(on)
    if not seen:
        raise InputError(f"Run {results.folder.id} has nothing measured yet. Wait, or resume it.")
    check_factors(by, columns)
    check_factors(on, [*columns, *RECORD_FIELDS])
    if file_columns and not (isinstance(other, str) and os.path.isfile(other.rpartition(":")[0])):
        raise InputError("--columns names the columns of the file in FILE:COLUMN. Leave it out.")
    runs, label = [results], other if isinstance(other, str) else other.label
    if isinstance(other, str) and (name := headings.stored(other)) in columns:
        points, note = _with_column(results, seen, name, on, by)
    elif isinstance(other, str) and os.path.isfile(file := other.rpartition(":")[0]):
        label = other.rpartition(":")[2]
        points, note = _with_file(seen, Path(file), label, on, by, file_columns)
    else:
        second, theirs = _other_run(results, other, chosen, columns)
        wheres = where, _shared_filter(where, second, theirs) if on and where else {}
        pairs, note = paired((results, second), (chosen, theirs), wheres, on, by)
        points = [Point(a, [b.value] if b and b.value is not None else []) for a, b in pairs if a]
        runs, label = [results, second], f"{theirs.name} of {second.label}"
    table = headings.restored(_table(points, chosen, by), typed)
    table.title = f"{title_of(results)}: {chosen.name} with {label}"
    table.notes.insert(0, f"{described(chosen)}. {note} The interval is Fisher's, for r.")
    return Correlation(sign(table, *runs), _known(points), (chosen.name, label), by)


def _other_run(
    results: Results, other: str | Results, measure: Measure, columns: list[str]
) -> tuple[Results, Measure]:
    name = ""
    if isinstance(other, str):
        if os.path.isfile(other):
            raise InputError(f"Name a column of the file too, as in --with {other}:COLUMN.")
        store, (run, _, name) = Store(results.folder.path.parent.parent), other.partition(":")
        try:
            folder = find_run(store, run)
        except InputError:
            raise InputError(
                f"{other!r} is not a column of the run, another run, or FILE:COLUMN with a file "
                f"that exists. {suggest(other, columns)}"
            ) from None
        other = open_results(store, folder)
    return other, Measures(other).find(name or measure.name)


def _shared_filter(where: Where, other: Results, measure: Measure) -> Where:
    """As much as suits the other run, so that both sides average over the same conditions."""
    held = {(n, spell(o.factors.get(n))) for o in observed(other, measure) for n in where}
    return {n: own for n, own in where.items() if len({v for name, v in held if name == n}) > 1}


def _numbers(meant: Column, cell: object, place: str) -> list[float]:
    try:
        return [value for value in meant.numbers(cell) if math.isfinite(value)]
    except ValueError as error:
        raise InputError(f"{place} has {error}") from None


def _units(
    seen: list[Observation], on: Sequence[str], by: Sequence[str]
) -> dict[str, list[Observation]]:
    key = pairing_key(on or ["id"], seen[0].factors if on else ())
    units: dict[str, list[Observation]] = {}
    for each in seen:
        units.setdefault(f"{key(each)}\n{spelled(each.factors, by)}", []).append(each)
    return units


def _with_column(
    results: Results, seen: list[Observation], name: str, on: Sequence[str], by: Sequence[str]
) -> tuple[list[Point], str]:
    cells = list(dict.fromkeys(each.factors.get(name) for each in seen))
    meant, points = stored_column(name, cells, (row.doc for row in results.rows)), []
    numbers = {cell: _numbers(meant, cell, f"The column {name}") for cell in cells}
    crossed = results.spec.source.parse().get("factors", {}) if results.spec.source else {}

    def origin(each: Observation) -> str:
        """The data's row. The study's factors copy its cell, and must not pass for more people."""
        own = sorted(n for n in each.factors if n == name or n not in crossed)
        return spelled(each.factors, own) if crossed else f"{each.item} {each.part}"

    uses = Counter[tuple[str, str]]()
    for own in _units(seen, on, by).values():
        held = {origin(each): each.factors.get(name) for each in own}
        uses.update((row, spelled(own[0].factors, by)) for row in held)
        # Two people may give one rating, but the same list of ratings twice is a copy.
        kept = {cell if len(numbers[cell]) > 1 else (row,): cell for row, cell in held.items()}
        points.append(Point(merged(own), [v for cell in kept.values() for v in numbers[cell]]))
    note = f"One point for each {' and '.join(on) or _what(seen)}."
    return points, note + _COPIES if name not in crossed and max(uses.values()) > 1 else note


def _what(seen: list[Observation]) -> str:
    return "item" if seen[0].part is None else "region" if "region" in seen[0].factors else "word"


def _with_file(
    seen: list[Observation],
    path: Path,
    name: str,
    on: Sequence[str],
    by: Sequence[str],
    columns: Sequence[str],
) -> tuple[list[Point], str]:
    name = column_name(name)
    table = read_table(path, [name, *map(column_name, on)], columns=columns)
    shared = [each for each in seen[0].factors if column_name(each) in table.columns]
    on = on or [each for each in shared if column_name(each) != name]
    if not on:
        raise InputError(
            f"{table.name} shares no column with the run, which has "
            f"{', '.join(seen[0].factors)}. Add one that tells the items apart."
        )
    keys = list(map(column_name, on))
    table.require([name, *keys])
    units = list(_units(seen, on, by).values())
    fields = [{**own[0].rows[0].doc, **own[0].factors} for own in units]
    sides = [
        _matched([each.get(ours) for each in fields], table.cells(key))
        for ours, key in zip(on, keys, strict=True)
    ]
    used, filed = (list(zip(*side, strict=True)) for side in zip(*sides, strict=True))
    theirs: dict[tuple[object, ...], list[float]] = {}
    for key, row in zip(filed, table.rows, strict=True):
        values = _numbers(table.column(name), row.values.get(name), f"{table.place(row)},")
        theirs.setdefault(key, []).extend(values)
    points = [Point(merged(own), theirs.get(k, [])) for own, k in zip(units, used, strict=True)]
    if not theirs.keys() & used:
        raise InputError(
            f"No row of {table.name} has the same {' and '.join(on)} as one of the run's. Name "
            "the columns to join by with --on."
        )
    note = f"Joined by {', '.join(on)}, averaging the values that share them."
    if left := len(theirs.keys() - used):
        note += f" {left:,} of the file's {len(theirs):,} keys have no partner."
    return points, note


def _matched(*sides: Iterable[object]) -> Sequence[Sequence[object]]:
    """A key column of the run and of the file, in a form in which the same levels are equal."""
    texts = [[spell(cell).strip() for cell in side] for side in sides]
    numbers = ({text for text in own if type(meaning(text)) is float} for own in texts)
    if any(len(set(map(meaning, own))) < len(own) for own in numbers):
        return texts  # Beside 1.1, 1.10 is another item's name.
    return [list(map(_level, own)) for own in texts]


def _level(text: str) -> object:
    """Files that went through R or pandas write the item 3 as 3.0, and true as TRUE."""
    value = meaning(text)
    if value is None or unit_of(text):
        return text
    return spell(value) if isinstance(value, bool) else value


def _known(points: Sequence[Point]) -> list[tuple[float, float, Observation]]:
    return [(o.value, fmean(others), o) for o, others in points if o.value is not None and others]


def _table(points: list[Point], measure: Measure, by: Sequence[str]) -> Table:
    rows: list[Figures] = []
    for key, group in grouped(points, by, lambda point: point.own.factors).items():
        known = _known(group)
        row: Figures = {"factors": dict(zip(by, key, strict=True)), "measure": measure.name}
        row |= coefficients([x for x, _, _ in known], [y for _, y, _ in known])
        row |= {"missing": len(group) - len(known)}
        rows.append(row | ceiling([others for o, others in group if o.value is not None]))
    headings = {"r": "r", "ci_low": "95% from", "ci_high": "to", "rho": "rho"}
    notes = []
    if any(row["split_half"] is not None for row in rows):
        headings |= {"split_half": "split-half", "ceiling": "ceiling"}
        notes.append(
            "The values that share a point are taken for single ratings. Split-half is the "
            f"reliability of their means, over {SPLITS} random halvings and corrected by Spearman "
            "and Brown. Its root is the ceiling: the r to expect of a perfect model."
        )
    if any(row["r"] is None for row in rows):
        notes.append("A correlation needs three points, and values that vary.")
    if missing := sum(row["missing"] for row in rows):
        notes.append(f"{missing:,} points lack one of their two values, and are left out.")
    columns = [column(name, number, heading) for name, heading in headings.items()]
    counts = [column(name, count) for name in ("n", "missing")]
    return Table("", [*factor_columns(by), *columns, *counts], rows, notes)


def coefficients(first: Sequence[float], second: Sequence[float]) -> dict[str, float | None]:
    from scipy import stats

    found: dict[str, float | None] = {"n": len(first)}
    found |= dict.fromkeys(("r", "rho", "ci_low", "ci_high", "p"))
    if len(first) < 3 or len(set(first)) < 2 or len(set(second)) < 2:
        return found
    pearson = stats.pearsonr(first, second)
    low, high = pearson.confidence_interval()
    values = pearson.statistic, stats.spearmanr(first, second).statistic, low, high, pearson.pvalue
    return found | dict(zip(list(found)[1:], map(float, values), strict=True))


def ceiling(ratings: Sequence[Sequence[float]]) -> dict[str, float | None]:
    """From the items that several people rated, if most are such."""
    import numpy

    several = [each for each in ratings if len(each) > 1]
    are_copies = all(len(set(each)) == 1 for each in several)
    if are_copies or len(several) < max(3, sum(map(bool, ratings)) / 2):
        return {"split_half": None, "ceiling": None}
    random, halves = numpy.random.default_rng(0), numpy.empty((2, SPLITS, len(several)))
    for item, own in enumerate(several):
        mixed = random.permuted(numpy.tile(sorted(own), (SPLITS, 1)), axis=1)
        halves[:, :, item] = mixed[:, ::2].mean(axis=1), mixed[:, 1::2].mean(axis=1)
    halves -= halves.mean(axis=2, keepdims=True)
    spreads = numpy.sqrt((halves**2).sum(axis=2).prod(axis=0))
    if not (varied := spreads > 0).any():
        return {"split_half": None, "ceiling": None}
    r = float((halves.prod(axis=0).sum(axis=1)[varied] / spreads[varied]).mean())
    reliability = 2 * r / (1 + r) if r > 0 else 0.0
    return {"split_half": reliability, "ceiling": math.sqrt(reliability)}
