"""The rows that a formula is fitted to, from runs, a file or a data frame."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.regression.formula import Formula
from probedeck.engine.analysis.signing import title_of
from probedeck.engine.analysis.summary import chosen
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.export_format import design_names
from probedeck.engine.runs.finding import find_runs, open_results
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, suggest
from probedeck.prompts.formulas.nodes import FormulaError, Node
from probedeck.prompts.formulas.parsing import Expression
from probedeck.prompts.formulas.records import RecordScope
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where
from probedeck.prompts.study.filtering import taken
from probedeck.prompts.tables.reading import read_table
from probedeck.prompts.values.as_typed import Typed
from probedeck.prompts.values.cells import ALONE, MISSING, Column, stored_column, tidy
from probedeck.prompts.values.headings import column_name, plain_name, stored_heading
from probedeck.store.store import Store

Source = Path | Sequence[Results] | Mapping[str, Sequence[Any]]
"""A file, some runs, or columns by name."""


@dataclass
class Rows:
    title: str
    cells: dict[str, list[Any]]
    """By the user's name for the column. Once the rows are complete, each is a text."""
    meanings: dict[str, Column]
    places: list[str]
    """Where each row is from, for messages."""
    items: Sequence[str] = ()
    weights: Sequence[float] = ()
    runs: Sequence[Results] = ()
    kept: Sequence[Observations] = ()
    left_out: str = ""

    def __len__(self) -> int:
        return len(self.places)

    def keep(self, kept: Sequence[bool]) -> None:
        self.cells = {name: [*compress(own, kept)] for name, own in self.cells.items()}
        self.places, self.items = [*compress(self.places, kept)], [*compress(self.items, kept)]
        self.weights = [*compress(self.weights, kept)]


def open_source(store: Store, names: Sequence[str]) -> Source:
    """Runs by what people call them, or else one file."""
    try:
        opened = [open_results(store, run) for run in find_runs(store, names)]
    except InputError:
        files = [n for n in names if n == "-" or os.path.isfile(n) or re.search(r"\.[a-z]+$", n)]
        if not files:
            raise
        if len(names) > 1:
            raise InputError(
                "Give either runs or one file. To use both, write the run's measures with "
                "`probedeck export RUN --level item --output model.csv`, merge that with "
                f"{files[0]} in R or pandas, and give the merged file."
            ) from None
        return Path(names[0]).expanduser()
    return opened


def read_rows(
    source: Source, formula: Formula, cluster: str | None, where: Where, columns: Sequence[str]
) -> Rows:
    """Those that pass the filter and lack nothing. Numbers keep their spelling, since 1.10 may be
    an item's name."""
    names = [*(each.column for each in formula.variables), *filter(None, [cluster])]
    if columns and not isinstance(source, Path):
        raise InputError("--columns names the columns of a file. Leave it out.")
    try:
        if isinstance(source, Path | Mapping):
            rows = _of_table(source, names, where, columns)
        else:
            rows = _of_runs(list({run.folder.id: run for run in source}.values()), names, where)
    except _UnknownError as error:
        at = next((each.at for each in formula.variables if each.column == error.name), None)
        raise error if at is None else formula.error(at, str(error)) from None
    for name in dict.fromkeys(names):
        texts, meaning = map(spell, rows.cells[name]), rows.meanings[name].meaning
        rows.cells[name] = [None if meaning(text) is None else tidy(text) for text in texts]
    lacking = {name: rows.cells[name].count(None) for name in names}
    gaps = ", ".join(f"{count:,} lack {name}" for name, count in lacking.items() if count)
    whole = [None not in own for own in zip(*map(rows.cells.get, names), strict=True)]
    if not any(whole):
        raise InputError(f"No row is left to fit: {gaps or 'none is in, or passes the filter'}.")
    rows.keep(whole)
    rows.left_out = f" {whole.count(False):,} more are left out: {gaps}." if gaps else ""
    return rows


class _UnknownError(InputError):
    def __init__(self, name: str, known: Collection[str]) -> None:
        self.name = name
        super().__init__(f"nothing is named {name[:40]!r}. {suggest(name, known)}")


def _heading(name: str, columns: Collection[str]) -> str:
    """R writes `mean-rt` as `mean.rt`."""
    plain = plain_name(name) if re.fullmatch(r"[\w.]+", name) else name
    found = (stored_heading(each, columns) for each in (name, plain))
    return next((each for each in found if each in columns), name)


def _of_runs(runs: list[Results], names: list[str], where: Where) -> Rows:
    """The first measure that is named decides what a row is."""
    table = Observations.of(*runs)
    measures, of_parts = table.measures, bool(table.measures.part)
    offered = {name: name for name in measures.offered}
    offered |= {"correct": "accuracy"} if "accuracy" in offered and "correct" not in offered else {}
    found = {name: measures.find(offered[name]) for name in names if name in offered}
    first = next(iter(found.values()), measures.main)
    for name in (name for name in names if name not in found):
        try:
            found[name] = measures.column(_heading(name, measures.columns), of_parts)
        except InputError as error:
            unknown = _UnknownError(name, [*offered, *measures.columns])
            raise error if isinstance(error, FormulaError) else unknown from None
    outcome = found[names[0]]
    first = outcome if outcome.part or outcome.formula.compares else first
    table = chosen(table, first, where=where)
    units, cells = [each for each in table.units(first).rows if each.status == "done"], {}
    for name, measure in found.items():
        own = dict(zip(map(id, table.rows), table.cells(measure), strict=True))
        if any(len({spell(own[id(each)]) for each in unit.members}) > 1 for unit in units):
            raise InputError(f"{name} has several values for each of {first.name}. Leave it out.")
        cells[name] = [own[id(unit.members[0])] for unit in units]
        if name in offered:  # Such a test is 1 or 0.
            cells[name] = [int(each) if type(each) is bool else each for each in cells[name]]
    return Rows(
        title_of(runs[0]) if len(runs) == 1 else f"{len(runs)} runs",
        cells,
        {name: stored_column(name, own, (u.doc for u in units)) for name, own in cells.items()},
        [f"item {unit.doc['id']} of run {unit.run.folder.id}" for unit in units],
        [unit.cluster for unit in units],
        [unit.weight for unit in units],
        runs,
        [table],
    )


def _of_table(
    source: Path | Mapping[str, Any], names: list[str], where: Where, columns: Sequence[str]
) -> Rows:
    meaning: Callable[[str], Column]
    if isinstance(source, Path):
        table = read_table(source, [*map(column_name, (*names, *where))], columns=columns)
        rows = Rows(table.name, {}, {}, list(map(table.place, table.rows)))
        lines, known, meaning = [row.values for row in table.rows], table.columns, table.column
    else:
        lines = [dict(zip(source, own, strict=True)) for own in zip(*source.values(), strict=True)]
        rows = Rows("a table", {}, {}, [f"row {n + 1}" for n in range(len(lines))])
        known, meaning = list(source), cache(lambda name: Column.of(source[name]))

    def read(name: str) -> Node:
        if (heading := _heading(name, known)) in known:
            return Node("name", heading, name, 0)
        if re.fullmatch(r"[\w.]*", name):
            raise _UnknownError(name, known)
        root = Expression(name, known, checked=False).root
        if any(n.kind in ("aggregate", "reading", "condition") for n in root.walk()):
            raise root.error("over a file, a formula sees only the cells of one row.")
        return root

    def cells_of(root: Node) -> list[Any]:
        if root.kind == "name" and root.name in known:
            return [line.get(root.name) for line in lines]
        named = (n.name for n in root.walk() if n.kind == "name" and not n.name.startswith("each "))
        used = {each: _heading(each, known) for each in named}
        for each in (each for each in used if used[each] not in known):
            raise _UnknownError(each, known)
        cells = ({n: _typed(line.get(h), meaning(h)) for n, h in used.items()} for line in lines)
        return [root.evaluate(RecordScope({"factors": own})) for own in cells]

    def texts_of(root: Node) -> list[str]:
        return [spell(cell).strip() for cell in cells_of(root)]

    for name in names:
        rows.cells[name], heading = cells_of(read(name)), _heading(name, known)
        rows.meanings[name] = meaning(heading) if heading in known else Column.of(rows.cells[name])
    rows.items, rows.weights = _design(lines, known, rows.places)
    tests = [taken(name, read(name), wanted, texts_of) for name, wanted in where.items()]
    rows.keep([all(kept) for _, *kept in zip(lines, *tests, strict=True)])
    return rows


def _design(
    lines: Sequence[Mapping[str, Any]], known: Sequence[str], places: Sequence[str]
) -> tuple[list[str], list[float]]:
    """Each row's item and weight, so that a run and its export give the same fit."""
    ours, is_export = design_names(known), {"id", "factors", "repeat"}.issubset(known)
    item = "item_key" if is_export or "item_key" in known else _heading("item", known)
    weight = ours.get("sample_weight", "sample_weight" if is_export else "")
    items, weights = [], []
    for line, place in zip(lines, places, strict=True):
        alone = spell(line.get("id")) if is_export else place
        items.append(alone if (label := spell(line.get(item)).strip()) in MISSING else label)
        size = ALONE.meaning(line.get(weight)) if weight else None
        if isinstance(size, str) or (size is not None and size <= 0):
            raise InputError(f"At {place}, {weight} is {size!r:.40}. Give a number above 0.")
        weights.append(float(size or 1))
    return items, weights


def _typed(cell: object, column: Column) -> object:
    return Typed(cell, column) if isinstance(cell, str) else cell
