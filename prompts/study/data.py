"""A study's `[data]` table: rows from a user's files or from a corpus reader."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from probedeck.errors import InputError, Warn, suggest
from probedeck.prompts.corpora import bigbench
from probedeck.prompts.files.folders import find_files
from probedeck.prompts.files.source import Source
from probedeck.prompts.item import spell
from probedeck.prompts.tables.reading import Row, Table, read_table
from probedeck.prompts.tables.roles import groups_rows
from probedeck.prompts.values.cells import PLACE, Column, Comma, column_name, template_name
from probedeck.prompts.values.typed import Typed, Unquoted
from probedeck.saving import keep_as_input

READERS = {
    "constituency": "probedeck.prompts.corpora.constituency.splits",
    "syntaxgym": "probedeck.prompts.corpora.syntaxgym",
    "uds-proto-roles": "probedeck.prompts.corpora.protoroles",
}
"""Each has `read_rows(path)`. One that names its `FILE_KINDS` is called for each such file."""
AS_TYPED = "as typed"
"""The key of a row's cells as templates see them. No column's name has a space."""
_KEYS = ("file", "reader", "key", "factors", "encoding", "columns", "decimal")
_COMMAS: dict[str, Comma] = {".": "thousands", ",": "decimal"}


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


def read_data(
    source: Source, table: dict[str, Any], given: Sequence[str], encoding: str | None = None
) -> Data:
    """The rows, from `given` if the user chose any files, folders or globs."""
    source.expect_keys(("data",), table, _KEYS)
    if "encoding" in table and not encoding:
        encoding = source.expect(("data", "encoding"), table["encoding"], str)
    if "reader" in table:
        if encoding:
            raise InputError(f"{source.name} reads a corpus as it is published. State no encoding.")
        return _corpus(source, source.expect(("data", "reader"), table["reader"], str), given)
    keys, factors, columns = (
        list(map(column_name, source.expect_texts(("data", name), table.get(name, []))))
        for name in ("key", "factors", "columns")
    )
    decimal = source.expect(("data", "decimal"), table.get("decimal", ""), str)
    if decimal and decimal not in _COMMAS:
        raise source.error(("data", "decimal"), 'write "." or ",".')
    places = given or _own_places(source, table)
    files, notes = find_files(places), list[str]()
    if not given:
        _check_inside(source, list(files.values()))
    expected = {*keys, *factors, *_named(source)}
    tables = {}
    for level, path in files.items():
        keep_as_input(path)
        own = read_table(path, expected, encoding, notes.append, as_typed=True, columns=columns)
        if bigbench.is_task(own):
            bigbench.add_columns(own)
        tables[level] = own
    by_file = list(map(str, files.values())) != list(places) or len(files) > 1 or "file" in factors
    stated = factors if "factors" in table else None
    data = _joined(tables, keys, stated, by_file, _COMMAS.get(decimal), notes.append)
    if len(notes) > 3:
        notes[3:] = [f"There are {len(notes) - 3:,} more such notes."]
    if note := _lookalikes(data.factors, [*data.rows.values()]):
        notes.append(note)
    data.caveat = " ".join(notes) or None
    return data


def _corpus(source: Source, reader: str, given: Sequence[str]) -> Data:
    if reader not in READERS:
        raise source.error(("data", "reader"), f"unknown reader. {suggest(reader, READERS)}")
    module = import_module(READERS[reader])
    if not given or not hasattr(module, "FILE_KINDS"):
        if len(given) > 1:
            raise InputError(f"{source.name} reads one corpus. Give --data once.")
        whole: Data = module.read_rows(Path(given[0]) if given else None)
        return whole
    files, rows = find_files(given, module.FILE_KINDS), dict[str, dict[str, Any]]()
    for level, path in files.items():
        keep_as_input(path)
        for key, row in (part := module.read_rows(path)).rows.items():
            if key in rows:
                raise InputError(f"{path} repeats {key} from {rows[key]['file']}. Leave one out.")
            rows[key] = row | {"file": level}
    return Data(rows, [*part.factors, "file"], part.caveat)


def _named(source: Source) -> set[str]:
    """The words of the study that may be columns: not its prose, nor its quoted values."""
    code = " ".join(re.findall(r"\{[{%]([^{}]*)\}", source.text))
    listed = [
        column
        for key in ("options", "regions")
        if isinstance(column := source.parse().get(key), str)
    ]
    return {*re.findall(r"\w+", re.sub(r"'[^']*'|\"[^\"]*\"", "", code)), *listed}


def _joined(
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
        (level, own, key, row)
        for level, own in tables.items()
        for key, row in (_numbered(own) if by_number else _keyed(own, keys, warn))
    ]
    times = Counter(key for _, _, key, _ in keyed)
    data = Data({}, list(dict.fromkeys([*factors, *[ours] * by_file])), meanings=meanings)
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


def _numbered(table: Table) -> Iterator[tuple[str, Row]]:
    return ((str(number), row) for number, row in enumerate(table.rows, 1))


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


def _lookalikes(factors: list[str], rows: list[dict[str, Any]]) -> str | None:
    """A note, not an error: a slip of the hand splits a condition, but case can be the point."""
    for name in factors:
        seen: dict[str, str] = {}
        for level in dict.fromkeys(row[name] for row in rows if isinstance(row[name], str)):
            folded = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
            if folded and seen.setdefault(folded, level) != level:
                return (
                    f"{seen[folded]!r} and {level!r} count as different levels of {name}. If they "
                    "are one, spell them alike in the data."
                )
    return None


def _own_places(source: Source, table: dict[str, Any]) -> list[str]:
    if not table.get("file"):
        raise InputError(f"{source.name} takes its items from a file. Name it with --data PATH.")
    folder = Path(source.name).parent.resolve()
    places = [folder / name for name in source.expect_texts(("data", "file"), table["file"])]
    _check_inside(source, places)
    return list(map(str, places))


def _check_inside(source: Source, paths: list[Path]) -> None:
    folder = Path(source.name).parent.resolve()
    if not all(path.resolve().is_relative_to(folder) for path in paths):
        raise source.error(
            ("data", "file"), "a study reads only inside its own folder. Use --data PATH."
        )
