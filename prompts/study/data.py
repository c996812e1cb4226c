"""A study's `[data]` table: rows from a user's files or from a corpus reader."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.corpora import bigbench
from probedeck.prompts.files.folders import find_files
from probedeck.prompts.files.toml_source import KeyPath, Source
from probedeck.prompts.tables.dataset import Data, join_tables
from probedeck.prompts.tables.reading import read_table
from probedeck.prompts.values.cells import Comma, lookalikes
from probedeck.prompts.values.headings import column_name, stored_heading
from probedeck.saving import keep_as_input

_COMMAS: dict[str, Comma] = {".": "thousands", ",": "decimal"}
DATA_KEYS = {
    **dict.fromkeys(["file", "key", "factors", "columns"], list[str]),
    "reader": ("constituency", "syntaxgym", "uds-proto-roles"),
    "encoding": str,
    "decimal": tuple(_COMMAS),
}


def read_data(
    source: Source,
    table: Mapping[str, Any],
    given: Sequence[str] = (),
    encoding: str | None = None,
    section: KeyPath = ("data",),
) -> Data:
    """The rows, from `given` if the user chose any files, folders or globs."""
    encoding = encoding or table.get("encoding")
    if "reader" in table:
        if encoding:
            raise InputError(f"{source.name} reads a corpus as it is published. State no encoding.")
        return _corpus(source, table["reader"], given)
    keys, factors, columns = (
        list(map(column_name, table.get(name, []))) for name in ("key", "factors", "columns")
    )
    places = given or own_places(source, section, table)
    files, notes = find_files(places), list[str]()
    if not given:
        _check_inside(source, section, list(files.values()))
    expected = {*keys, *factors, *_named(source)}
    tables = {}
    for level, path in files.items():
        keep_as_input(path)
        own = read_table(path, expected, encoding, notes.append, as_typed=True, columns=columns)
        bigbench.add_columns(own)
        tables[level] = own
    by_file = list(map(str, files.values())) != list(places) or len(files) > 1 or "file" in factors
    stated = factors if "factors" in table else None
    comma = _COMMAS.get(table.get("decimal", ""))
    data = join_tables(tables, keys, stated, by_file, comma, notes.append)
    if len(notes) > 3:
        notes[3:] = [f"There are {len(notes) - 3:,} more such notes."]
    if alike := lookalikes({n: [row[n] for row in data.rows.values()] for n in data.factors}):
        notes.append(alike)
    data.caveat = " ".join(notes) or None
    return data


def item_columns(
    source: Source | None, top: Mapping[str, Any], columns: Collection[str]
) -> list[str]:
    """Those that make an item: the study's, or else a corpus's that has several rows for one."""
    named = source.expect_texts(("item_by",), top.get("item_by", [])) if source else []
    named = [stored_heading(name, columns) for name in named]
    reader = data.get("reader") if isinstance(data := top.get("data"), dict) else None
    return named or (["split", "family", "pair"] if reader == "constituency" else [])


def _corpus(source: Source, reader: str, given: Sequence[str]) -> Data:
    from probedeck.prompts.corpora import protoroles, syntaxgym
    from probedeck.prompts.corpora.constituency import splits

    if reader == "syntaxgym":
        return syntaxgym.read_rows(given)
    if len(given) > 1:
        raise InputError(f"{source.name} reads one corpus. Give --data once.")
    read = splits.read_rows if reader == "constituency" else protoroles.read_rows
    return read(Path(given[0]) if given else None)


def _named(source: Source) -> set[str]:
    """The words of the study that may be columns: not its prose, nor its quoted values."""
    code = " ".join(re.findall(r"\{[{%]([^{}]*)\}", source.text))
    top = source.parse()
    listed = [top[key] for key in ("options", "regions") if isinstance(top.get(key), str)]
    return {*re.findall(r"\w+", re.sub(r"'[^']*'|\"[^\"]*\"", "", code)), *listed}


def own_places(source: Source, section: KeyPath, table: Mapping[str, Any]) -> list[str]:
    if not any(table.get("file", ())):
        raise InputError(f"{source.name} takes its items from a file. Name it with --data PATH.")
    folder = Path(source.name).parent.resolve()
    places = [folder / name for name in table["file"]]
    _check_inside(source, section, places)
    return list(map(str, places))


def _check_inside(source: Source, section: KeyPath, paths: list[Path]) -> None:
    folder = Path(source.name).parent.resolve()
    if not all(path.resolve().is_relative_to(folder) for path in paths):
        remedy = "Use --data PATH" if section == ("data",) else "Copy the file there"
        raise source.error(
            (*section, "file"), f"a study reads only inside its own folder. {remedy}."
        )
