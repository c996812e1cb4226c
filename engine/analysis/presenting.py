"""From a function that makes one measure's table to what a reader gets: several measures, an
overall row, and the user's own words."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from probedeck.engine.analysis.layouts import DESIGN, by_measure, wide
from probedeck.engine.analysis.render.style import Style
from probedeck.engine.analysis.render.table import (
    Aside,
    Column,
    Figures,
    Table,
    column,
    count,
    p_value,
)
from probedeck.engine.analysis.summary import number, usual_grouping
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError

By = Sequence[str] | None
Maker = Callable[[str | None, By], Table]
"""Takes a measure and a grouping. None is the study's own."""
_NAMED = re.compile(r"\s*([^\W\d][\w -]*?)\s*=(?!=)\s*(.+)", re.S)
_KEYS = ("model", "version", *DESIGN, "setting", "factors")
_OF_ANY_MEASURE = [
    column("measure"),
    column("unit"),
    *(column(name, number) for name in ("value", "ci_low", "ci_high")),
    *(column(name, number) for name in ("first_mean", "second_mean", "difference", "coverage")),
    *(column(name, p_value) for name in ("p", "p_holm")),
    *(column(name, count) for name in ("n", "clusters", "missing")),
    *(column(name, number) for name in ("t", "df")),
]


def named(measure: str) -> tuple[str, str]:
    """The name and the formula of `NAME=FORMULA`. Any other measure is its own name."""
    return (found[1], found[2]) if (found := _NAMED.fullmatch(measure)) else (measure, measure)


def shared_grouping(
    runs: Sequence[Results], measures: Sequence[str], without: Sequence[str] = ()
) -> list[str]:
    """The study's grouping, as far as it suits all these measures."""
    offered = Measures(*runs)
    without = [offered.heading(each.partition("=")[0].strip()) for each in without]
    found = [offered.find(named(each)[1]) for each in measures] or [offered.main]
    first, *others = (usual_grouping(offered, each, without) for each in found)
    return [name for name in first if all(name in own for own in others)]


def tabulated(make: Maker, measures: Sequence[str], by: By, overall: bool | None = False) -> Table:
    """A row for each group and measure, with the figures that the measure has by itself. An
    `overall` of None adds that row only where it says more."""
    if len({named(each)[0] for each in measures}) < len(measures):
        raise InputError("Two measures have one name. Give each once, or name it: NAME=FORMULA.")
    asked: Sequence[str | None] = measures or [None]
    first, *others = tables = [_of_one(make, each, by, overall) for each in asked]
    if not others:
        return first
    rows = [row for table in tables for row in table.rows]
    keys = {c.path: c for table in tables for c in table.columns if c.path[0] in _KEYS}
    figures = [each for each in _OF_ANY_MEASURE if any(each.path[0] in row for row in rows)]
    names = [named(each)[0] for each in measures]
    shared = [
        part
        for part in first.title.split(" · ")
        if all(part in t.title.split(" · ") for t in tables)
    ]
    for table in tables:  # Such an aside explains a column that only a lone measure has.
        table.notes = [n for n in table.notes if not (isinstance(n, Aside) and n.startswith("“"))]
    notes = [note for note in first.notes if all(note in table.notes for table in others)]
    notes += [
        note if note.startswith(name) else type(note)(f"{name}: {note}")
        for name, table in zip(names, tables, strict=True)
        for note in table.notes
        if note not in notes
    ]
    columns = [*keys.values(), *figures]
    return Table(" · ".join(shared or names), columns, rows, notes, first.signatures)


def _of_one(make: Maker, measure: str | None, by: By, overall: bool | None) -> Table:
    name, formula = named(measure) if measure else (None, None)
    table = make(formula, by)
    if overall is not False and any(row["factors"] for row in table.rows):
        # Some measures have no value but within groups.
        with suppress(InputError) if overall is None else nullcontext():
            _add_overall(table, make(formula, []), bool(overall))
    if name and formula and name != formula:
        table.rows = [row | {"measure": name} for row in table.rows]
        table.title = " · ".join(name if p == formula else p for p in table.title.split(" · "))
        own = [note for note in table.notes if note.startswith((f"{formula}, in", f"{formula}: "))]
        meaning = own[0].removeprefix(f"{formula}: ") if own else f"{formula}."
        others = (note for note in table.notes if note not in own)
        table.notes = [f"{name}: {meaning}", *others]
    return table


def _add_overall(table: Table, whole: Table, always: bool) -> None:
    """Groups taken together may need another test or interval, which their own notes then name."""
    grouped = [row.get("run") for row in table.rows if row["factors"]]
    rows = [row | {"overall": True} for row in whole.rows if row.get("run") in grouped]
    if always or len(rows) < len(grouped):
        runs = [row.get("run") for row in table.rows]
        table.rows = sorted([*table.rows, *rows], key=lambda row: runs.index(row.get("run")))
        table.notes += [type(n)(f"For “all”: {n}") for n in whole.notes if n not in table.notes]
        if sum(row.get("p_holm") is not None for row in rows) > 1:
            table.notes.append("The tests of “all” get a Holm correction of their own.")


def presented(table: Table, style: Style | None = None, is_wide: bool = False) -> Table:
    """Several measures get a column each. `is_wide` is for a table of several runs."""
    long = (style := style or Style()).applied(table)
    style.warn_of_unused()
    if len({row.get("measure") for row in long.rows}) > 1:
        return replace(by_measure(long), long=_unrounded(long))
    return replace(wide(long), long=long) if is_wide else long


def _unrounded(table: Table) -> Table:
    """For CSV: each measure's value under its name, and its other figures after that."""
    columns = [each for each in table.columns if each.path[0] in _KEYS]
    figures = [each.path[0] for each in table.columns if each.path[0] not in (*_KEYS, "measure")]
    lines: dict[str, Figures] = {}
    for row in table.rows:
        line = lines.setdefault(repr([row.get("run"), row["factors"]]), row | {"of": {}})
        line["of"][row["measure"]] = row
    for name in dict.fromkeys(row["measure"] for row in table.rows):
        own = [key for key in figures if any(key in r for r in table.rows if r["measure"] == name)]
        for key in sorted(own, key=lambda key: key != "value"):
            heading = name if key == "value" else f"{name}_{key}"
            columns.append(Column(heading, ("of", name, key), heading=heading))
    return replace(table, columns=columns, rows=list(lines.values()))
