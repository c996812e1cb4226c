"""The rows that a formula is fitted to, from runs, a file or a data frame."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.regression.formula import Formula
from probedeck.engine.analysis.signing import title_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import beside
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.finding import find_runs, open_results
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, suggest
from probedeck.prompts.formulas.functions import as_number
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, check_factors, resolve_where
from probedeck.prompts.tables.reading import Table, read_table
from probedeck.prompts.values.cells import ALONE, Column, column_name, stored_column, tidy
from probedeck.store.store import Store

Source = Path | Sequence[Results] | Mapping[str, Sequence[Any]]
"""A file, some runs, or columns by name."""


@dataclass
class Observed:
    title: str
    rows: list[Mapping[str, Any]]
    places: list[str]
    """Where each row is from, for messages."""
    runs: Sequence[Results] = ()
    notes: list[str] = field(default_factory=list)
    others: Collection[str] = ()
    """Measures that could have been asked for."""
    table: Table | None = None

    @property
    def columns(self) -> list[str]:
        return list({name: None for row in self.rows for name in row})

    def column(self, name: str) -> Column:
        if self.table:
            return self.table.column(name)
        docs = (row.doc for run in self.runs for row in run.rows)
        return stored_column(name, [row.get(name) for row in self.rows], docs)


@dataclass
class Rows:
    """Those that pass the filter and lack nothing."""

    texts: dict[str, list[str]]
    """By the user's name for the column."""
    meanings: dict[str, Column]
    places: list[str]
    items: list[str]
    weights: list[float]
    left_out: str
    notes: list[str]

    def __len__(self) -> int:
        return len(self.places)


def find_column(name: str, columns: Collection[str]) -> str | None:
    """Files' columns are read in lower case, and R writes `mean-rt` as `mean.rt`."""
    for fold in (str, column_name, lambda text: re.sub(r"\W+", "_", column_name(text))):
        if len(found := [each for each in columns if fold(each) == fold(name)]) == 1:
            return found[0]
    return None


def open_source(store: Store, names: Sequence[str]) -> Source:
    """Runs by what people call them, or else one file."""
    try:
        opened = [open_results(store, run) for run in find_runs(store, names)]
    except InputError:
        files = [n for n in names if n == "-" or os.path.isfile(n) or re.search(r"\.[a-z]+$", n)]
        if not files:
            raise
        if len(names) > 1:
            raise InputError(f"Give either runs or one file, such as {files[0]} alone.") from None
        return Path(names[0]).expanduser()
    return opened


def observe(source: Source, names: Sequence[str], columns: Sequence[str] = ()) -> Observed:
    """`names` are those that the rows should hold, the outcome first."""
    if isinstance(source, Path):
        table = read_table(source, [column_name(name) for name in names], columns=columns)
        places = list(map(table.place, table.rows))
        return Observed(table.name, [row.values for row in table.rows], places, table=table)
    if columns:
        raise InputError("--columns names the columns of a file. Leave it out.")
    if isinstance(source, Mapping):
        cells: Iterable[Any] = zip(*source.values(), strict=True)
        rows: list[Mapping[str, Any]] = [dict(zip(source, own, strict=True)) for own in cells]
        return Observed("a table", rows, [f"row {n + 1}" for n in range(len(rows))])
    runs = list({run.folder.id: run for run in source}.values())
    observed = Observed(title_of(runs[0]) if len(runs) == 1 else f"{len(runs)} runs", [], [], runs)
    for run, about in zip(runs, Measures(*runs).run_columns.values(), strict=True):
        _add_run(observed, run, about, names)
    return observed


def _add_run(
    observed: Observed, run: Results, about: Mapping[str, Any], names: Sequence[str]
) -> None:
    """A row for each observation of the first measure that is named, with the others beside it."""
    table = Observations.of(run)
    offered = {name: name for name in table.measures.offered}
    if "accuracy" in offered:
        offered.setdefault("correct", "accuracy")
    observed.others = [*observed.others, *offered]
    named = {name: table.measures.find(offered[name]) for name in names if name in offered}
    first = next(iter(named.values()), table.measures.main)
    table = table.suited_to(first)
    columns = {
        name: dict(zip(map(id, table.rows), table.cells(each), strict=True))
        for name, each in named.items()
    }
    for name, each in named.items():
        if first.formula.compares and not each.formula.compares:
            raise InputError(
                f"{name} has several values for each one of {first.name}. Put {name} first in the "
                "formula, or leave it out."
            )
    for unit in (unit for unit in table.units(first).rows if unit.status == "done"):
        ours = {**about, "id": unit.doc["id"], "item": unit.item, "repeat": unit.record["repeat"]}
        values = {name: as_number(cells[id(unit.members[0])]) for name, cells in columns.items()}
        observed.rows.append(beside(values, {**ours, **unit.columns}))
        observed.places.append(f"item {unit.doc['id']} of run {run.folder.id}")
    if errors := sum("error" in row.doc for row in run.rows):
        observed.notes.append(f"{errors:,} errors of run {run.folder.id} are left out.")


def complete_rows(formula: Formula, observed: Observed, cluster: str | None, where: Where) -> Rows:
    if not observed.rows:
        raise InputError(f"There are no rows to fit in {observed.title}. Wait for some records.")
    known = observed.columns
    for variable in formula.variables:
        if find_column(variable.column, known) is None:
            hint = suggest(variable.column, [*observed.others, *known])
            raise formula.error(variable.at, f"nothing is named {variable.column[:40]!r}. {hint}")
    names = [each.column for each in formula.variables] + ([cluster] if cluster else [])
    columns = {name: find_column(name, known) or name for name in (*names, *where)}
    check_factors(columns.values(), known)
    kept: Sequence[int] = range(len(observed.rows))
    for name, wanted in where.items():
        cells = [spell(row.get(columns[name])).strip() for row in observed.rows]
        levels = set(resolve_where({name: wanted}, {name: dict.fromkeys(cells)})[name])
        kept = [n for n in kept if cells[n] in levels]
    meanings = {name: observed.column(columns[name]) for name in names}
    texts = {
        name: [cell_text(observed.rows[n].get(columns[name]), meanings[name]) for n in kept]
        for name in names
    }
    gaps = ", ".join(
        f"{own.count(None):,} lack {name}" for name, own in texts.items() if None in own
    )
    whole = [n for n, own in enumerate(zip(*texts.values(), strict=True)) if None not in own]
    if not whole:
        raise InputError(f"No row is left to fit: {gaps or 'none passes the filter'}. Check them.")
    return Rows(
        {name: [own[n] or "" for n in whole] for name, own in texts.items()},
        meanings,
        [observed.places[kept[n]] for n in whole],
        [observed.rows[kept[n]]["item"] for n in whole] if observed.runs else [],
        [1.0] * len(whole),
        f" {len(kept) - len(whole):,} more are left out: {gaps}." if gaps else "",
        observed.notes,
    )


def cell_text(cell: object, column: Column = ALONE) -> str | None:
    """None for a missing value. Numbers keep their spelling, since 1.10 may be an item's name."""
    text, meant = tidy(spell(cell)), column.meaning(spell(cell))
    return None if meant is None else text
