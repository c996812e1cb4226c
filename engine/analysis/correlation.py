"""How well a measure agrees with people's judgements, or with another run."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from probedeck.engine.analysis.compare import side
from probedeck.engine.analysis.joining import join
from probedeck.engine.analysis.pairing import Point, Side, pairings, points_of
from probedeck.engine.analysis.render.table import (
    Figures,
    Table,
    column,
    count,
    factor_columns,
    if_any,
    interval_columns,
)
from probedeck.engine.analysis.signing import sign, title_of
from probedeck.engine.analysis.summary import ITEMS, Summary, group_label, number
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.measures.observations import Observation, spelled
from probedeck.engine.measures.table import GroupLevels, Observations
from probedeck.engine.runs.finding import find_run, open_results
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, plural, suggest
from probedeck.prompts.formulas.parsing import parsed
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where
from probedeck.prompts.tables.reading import read_table
from probedeck.prompts.values.cells import Column, stored_column
from probedeck.prompts.values.headings import column_name
from probedeck.store.store import Store

SPLITS = 200
_CORRELATION = Measure("r", parsed("corr(ours, theirs)").root)


class Rated(NamedTuple):
    point: Point
    others: list[float]
    """The values that it is set against: one, or each person's."""
    cluster: str


Groups = list[tuple[GroupLevels, list[Rated]]]


@dataclass
class Correlation:
    table: Table
    points: list[tuple[float, float, GroupLevels]]
    """The measure, the other value, and the group."""
    labels: list[tuple[str, str]]
    """The name and the unit of each."""


def correlate(
    results: Results,
    other: str | Results,
    measure: str | None = None,
    by: Sequence[str] = (),
    where: Where | None = None,
    on: Sequence[str] = (),
    file_columns: Sequence[str] = (),
) -> Correlation:
    """`other` is a column of the run's data or a formula, FILE:COLUMN, a run, or RUN:MEASURE."""
    own = side(results, measure, where)
    if not own.table.records:
        raise InputError(f"Run {results.folder.id} has nothing measured yet. Wait, or resume it.")
    if not Summary(*own).is_mean:
        raise InputError(f"{own.measure.name} has no value for each item. Name another measure.")
    kept, unit = [own.table], ""
    runs, label = [results], other if isinstance(other, str) else other.label
    file, _, name = label.rpartition(":") if isinstance(other, str) else ("", "", "")
    if file_columns and not os.path.isfile(file):
        raise InputError("--columns names the columns of the file in FILE:COLUMN. Leave it out.")
    if os.path.isfile(file) and not own.has(label):
        label, (groups, note) = name, _with_file(own, Path(file), name, on, by, file_columns)
    elif isinstance(other, str) and own.has(other):
        groups, note = _with_column(own, other, on, by)
    else:
        second, theirs = _other_run(results, other, own, where if on else None)
        groups, note = list(_with_run(own, theirs, on, by)), f"Paired by {', '.join(on) or 'id'}."
        kept.append(theirs.table)
        runs, label = [results, second], f"{theirs.measure.name} of {second.label}"
        unit = theirs.measure.formula.unit
    table = _table(own, groups, by)
    table.title = f"{title_of(results)}: {own.measure.name} with {label}"
    table.notes.insert(0, f"{own.measure.described}. {note}")
    points = [(x, y, levels) for levels, rated in groups for x, y, _ in _known(rated)]
    labels = [(own.measure.name, own.measure.formula.unit), (label, unit)]
    return Correlation(sign(table, *runs, kept=kept), points, labels)


def in_words(row: Figures) -> str:
    """A row of the table, for a figure's caption."""
    parts = ["r is undefined" if row["r"] is None else f"r = {number(row['r'])}"]
    if row["ci_low"] is not None:
        parts.append(f"95% interval {interval_columns(number)[0].text(row)}")
    items = f" from {plural(row['clusters'], 'item')}" if row["clusters"] < row["n"] else ""
    parts.append(f"n = {count(row['n'])}{items}")
    if row["ceiling"] is not None:
        parts.append(f"ceiling of |r| = {number(row['ceiling'])}")
    group = f"{group_label(row['factors'])}: " if row["factors"] else ""
    return f"{group}Pearson's {', '.join(parts)}."


def _other_run(
    results: Results, other: str | Results, own: Side, where: Where | None
) -> tuple[Results, Side]:
    name = ""
    if isinstance(other, str):
        if os.path.isfile(other):
            raise InputError(f"Name a column of the file too, as in --with {other}:COLUMN.")
        store, (run, _, name) = Store(results.folder.path.parent.parent), other.partition(":")
        try:
            folder = find_run(store, run)
        except InputError:
            if "(" in other:
                own.table.cells(other)  # It says what is wrong with the formula.
            raise InputError(
                f"{other!r} is not a column of the run, another run, or FILE:COLUMN with a file "
                f"that exists. {suggest(other, own.table.measures.columns)}"
            ) from None
        other = open_results(store, folder)
    theirs = side(other, name or own.measure.name)
    if not Summary(*theirs).is_mean:
        raise InputError(f"{theirs.measure.name} has no value for each item. Name another measure.")
    # As much of the filter as suits the other run, so that both average over the same conditions.
    varying = (n for n in where or {} if theirs.has(n) and len(set(theirs.table.keys([n]))) > 1)
    suited = {n: (where or {})[n] for n in varying}
    return other, Side(theirs.table.where(suited), theirs.measure)


def _with_run(
    own: Side, theirs: Side, on: Sequence[str], by: Sequence[str]
) -> Iterator[tuple[GroupLevels, list[Rated]]]:
    for levels, pairing in pairings(own, theirs, by, on):
        partners = {id(pair.first): pair for pair in pairing.pairs}
        rated = []
        for point in pairing.points[0].values():
            pair = partners.get(id(point))
            value = pair.second.value if pair else None
            rated.append(
                Rated(point, [] if value is None else [value], pair.cluster if pair else "")
            )
        if rated:
            yield levels, rated


def _numbers(meant: Column, cell: object, place: str) -> list[float]:
    try:
        return [value for value in meant.numbers(cell) if math.isfinite(value)]
    except ValueError as error:
        raise InputError(f"{place} has {error}") from None


def _points(
    own: Side, by: Sequence[str], on: Sequence[str]
) -> Iterator[tuple[GroupLevels, list[Point]]]:
    for levels, table in own.table.groups(by):
        yield levels, list(points_of(Summary(table, own.measure), table, on).values())


def _with_column(own: Side, name: str, on: Sequence[str], by: Sequence[str]) -> tuple[Groups, str]:
    table, results = own.table, own.table.measures.results
    cells = dict(zip(map(id, table.rows), table.cells(name), strict=True))
    name, held = table.measures.heading(name), list(dict.fromkeys(map(spell, cells.values())))
    meant = stored_column(name, held, (row.doc for row in results.rows))
    numbers = {cell: _numbers(meant, cell, f"The column {name}") for cell in held}
    done = [each for each in table.rows if each.status == "done"]
    of_items = len({(e.item, spell(cells[id(e)])) for e in done}) == len({e.item for e in done})
    of_items &= not table.of_parts
    crossed = results.spec.source.parse().get("factors", {}) if results.spec.source else {}

    def origin(each: Observation) -> object:
        """The data's row. The study's factors copy its cell, and must not pass for more people."""
        if of_items or not crossed:
            return each.item if of_items else (each.doc["id"], each.part)
        return spelled(each, sorted(n for n in each.columns if n == name or n not in crossed))

    def ratings(point: Point) -> list[float]:
        rows = {origin(m): spell(cells[id(m)]) for each in point.rows for m in each.members}
        # Two people may give one rating, but the same list of ratings twice is a copy.
        kept = {cell if len(numbers[cell]) > 1 else (row,): cell for row, cell in rows.items()}
        return [value for cell in kept.values() for value in numbers[cell]]

    groups = [
        (levels, [Rated(point, ratings(point), point.cluster) for point in points])
        for levels, points in _points(own, by, on or (["model_item"] if of_items else []))
    ]
    what = "item" if of_items else own.measure.part or "record"
    return groups, f"One point for each {' and '.join(on) or what}."


def _with_file(
    own: Side, path: Path, name: str, on: Sequence[str], by: Sequence[str], columns: Sequence[str]
) -> tuple[Groups, str]:
    table = read_table(path, [*map(column_name, (name, *on))], columns=columns)
    joined = join(own, table, on, name := table.named(name), by)
    groups = list(_points(own, by, list(joined.columns)))
    points = [point for _, points in groups for point in points]
    used, filed = joined.keys([point.rows[0] for point in points])
    theirs: dict[tuple[object, ...], list[float]] = {}
    for key, row in zip(filed, table.rows, strict=True):
        values = _numbers(table.column(name), row.values.get(name), f"{table.place(row)},")
        theirs.setdefault(key, []).extend(values)
    note = f"Joined by {joined}, averaging the values that share them."
    if left := len(theirs.keys() - used):
        note += f" {left:,} of the file's {len(theirs):,} keys have no partner."
    ratings = {id(point): theirs.get(key, []) for point, key in zip(points, used, strict=True)}
    rated = [(at, [Rated(p, ratings[id(p)], p.cluster) for p in own]) for at, own in groups]
    return rated, note


def _known(group: Sequence[Rated]) -> list[tuple[float, float, Rated]]:
    whole = (each for each in group if each.others)
    return [(x, fmean(each.others), each) for each in whole if (x := each.point.value) is not None]


def _coefficients(table: Observations, group: Sequence[Rated]) -> Figures:
    """r is that of the formula corr(…), with its interval."""
    from scipy import stats

    known = _known(group)
    points = (each.point.rows[0].with_columns({"ours": x, "theirs": y}) for x, y, each in known)
    table = table.only(points).clustered(each.cluster for _, _, each in known)
    found = Summary(table, _CORRELATION).figures(with_p=True)
    row = {name: found[name] for name in ("n", "clusters", "ci_low", "ci_high", "p")}
    row |= {"r": found["value"], "rho": None, "missing": len(group) - len(known)}
    if row["r"] is not None:
        row["rho"] = float(stats.spearmanr([x for x, _, _ in known], [y for _, y, _ in known])[0])
    return row


def _table(own: Side, groups: Groups, by: Sequence[str]) -> Table:
    rows: list[Figures] = [
        {"factors": levels, "measure": own.measure.name}
        | _coefficients(own.table, group)
        | ceiling([each.others for each in group if each.point.value is not None])
        for levels, group in groups
    ]
    columns = [column("r", number), *interval_columns(number), column("rho", number)]
    notes = ["r is Pearson's, with an interval from Fisher's z, and rho is Spearman's."]
    if any(row["clusters"] < row["n"] for row in rows):
        notes = ["r is Pearson's, with an interval from resampling items, and rho is Spearman's."]
    if any(row["split_half"] is not None for row in rows):
        columns += [column("split_half", number, "split-half"), column("ceiling", number)]
        notes.append(
            f"Split-half is the reliability of the mean ratings, from {SPLITS} random splits with "
            "the Spearman–Brown correction. The ceiling is its square root, which is the r to "
            "expect of a perfect model, in absolute value."
        )
    if any(row["r"] is None for row in rows):
        notes.append("A correlation needs three points, and values that vary.")
    elif any(row["ci_low"] is None for row in rows):
        notes.append("An interval needs at least four items.")
    if missing := sum(row["missing"] for row in rows):
        notes.append(f"{missing:,} points lack one of their two values, and are left out.")
    counts = [column("n", count), ITEMS, if_any("missing")]
    return Table("", [*factor_columns(by), *columns, *counts], rows, notes)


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
