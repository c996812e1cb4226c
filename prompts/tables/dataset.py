"""The rows that a study takes its items from, each under a key that makes its id."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from probedeck.errors import Warn
from probedeck.prompts.item import spell
from probedeck.prompts.tables.reading import Row, Table
from probedeck.prompts.tables.roles import groups_rows
from probedeck.prompts.values.as_typed import Typed, Unquoted
from probedeck.prompts.values.cells import PLACE, Column, Comma
from probedeck.prompts.values.headings import stored_heading, template_name

AS_TYPED = "as typed"
"""The key of a row's cells as templates see them. No column's name has a space."""


@dataclass
class Data:
    rows: dict[str, dict[str, Any]]
    """By a key that is the same wherever the data is read."""
    factors: list[str]
    caveat: str | None = None
    """What every report on these rows must say."""
    meanings: dict[str, Column] = field(default_factory=dict)
    """For a user's table, by each name that a template can call a column."""

    @cached_property
    def columns(self) -> list[str]:
        names = {name: None for row in self.rows.values() for name in row}
        return [name for name in names if name not in (AS_TYPED, PLACE)]

    @property
    def names(self) -> list[str]:
        """What a template can call the columns."""
        return list(dict.fromkeys([*self.columns, *filter(None, map(template_name, self.columns))]))

    def typed_cells(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """What a template sees of a table's row: texts as they were typed, with their meaning."""
        cells = dict(row.get(AS_TYPED, {}))
        for name, cell in cells.items():
            if type(cell) is str:
                kind = Unquoted if isinstance(row.get(name), int | float) else Typed
                cells[name] = kind(cell, self.meanings[name])
        return cells


def join_tables(
    tables: dict[str, Table],
    keys: list[str],
    factors: list[str] | None,
    by_file: bool,
    comma: Comma | None,
    warn: Warn,
) -> Data:
    rows = [row for own in tables.values() for row in own.rows]
    whole = Table("", rows, all(own.typed for own in tables.values()), stated_comma=comma)
    usual = {own.usual_comma for own in tables.values()}
    whole.usual_comma = usual.pop() if len(usual) == 1 else "unknown"
    columns = whole.columns
    keys = [stored_heading(name, columns) for name in keys]
    factors = factors and [stored_heading(name, columns) for name in factors]
    ours = "file" if "file" not in columns else "data_file"
    by_file &= len(tables) > 1 or "file" not in columns
    by_number = keys == ["row"] and "row" not in columns
    keys = [] if by_number else keys
    for own in tables.values():
        own.require([name for name in (*keys, *(factors or ())) if name != ours or not by_file])
    called = {template_name(name): name for name in columns} | {name: name for name in columns}
    seen = [_as_typed(row.values, called) for row in rows]
    meanings = {name: whole.column(column) for name, column in called.items()}
    whole.infer_types([*keys, *(factors or ())])
    if factors is None:
        whole.infer_types(factors := [n for n in columns if groups_rows(n, whole.cells(n))])
    keyed = [
        (level, own, str(key), row)
        for level, own in tables.items()
        for key, row in (enumerate(own.rows, 1) if by_number else _keyed(own, keys, warn))
    ]
    times = Counter(key for _, _, key, _ in keyed)
    factors = list(dict.fromkeys([*factors, ours] if by_file else factors))
    data = Data({}, factors, meanings=meanings)
    for (level, own, key, row), typed in zip(keyed, seen, strict=True):
        # A row keeps the id that it has in its file alone, unless another file uses its key too.
        key = key if times[key] == 1 else f"{level}{row.sheet and '/'}{row.sheet}|{key}"
        cells = {name: "" if (cell := row.values.get(name)) is None else cell for name in columns}
        if by_file:
            cells[ours] = level
        data.rows[key] = cells | {PLACE: own.place(row), AS_TYPED: typed}
    return data


def _as_typed(values: dict[str, Any], called: dict[str, str]) -> dict[str, Any]:
    """The cells by what a template calls them, before levels take their place in `values`."""
    cells = {}
    for name, column in called.items():
        cell = values.get(column)
        cells[name] = spell(cell) if cell is None or isinstance(cell, bool | Typed) else cell
    values.update({name: float(str(cell)) for name, cell in values.items() if type(cell) is Typed})
    return cells


def _keyed(table: Table, keys: list[str], warn: Warn) -> Iterator[tuple[str, Row]]:
    """Rows that are alike in every cell are numbered, so that none is lost."""
    names, alike = keys or sorted(table.columns), dict[tuple[str, str], list[Row]]()
    for row in table.rows:
        key = "|".join(spell(row.values.get(name)).strip() for name in names)
        earlier = alike.setdefault((row.sheet, key), [])
        if earlier and keys:
            raise table.error(
                row,
                f"an earlier row ({table.unit} {earlier[0].line}) has the same "
                f'{" and ".join(keys)}. Remove one, add a column to the key, or write key = "row".',
            )
        yield f"{key}|copy {len(earlier)}" if earlier else key, row
        earlier.append(row)
    if copies := [row for rows in alike.values() for row in rows[1:]]:
        warn(
            f"{len(copies):,} of {len(table.rows):,} rows repeat an earlier one, as at "
            f"{table.place(copies[0])}, and count as items of their own. Remove them, or write "
            'key = "row" if that is meant.'
        )
