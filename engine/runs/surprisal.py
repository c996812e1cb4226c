"""A run that scores the texts of a table as they are, with no study file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs.planning import Plan
from probedeck.errors import InputError
from probedeck.prompts.files.limits import MOST_ITEMS
from probedeck.prompts.item import Factors, Item, Value, item_id, spell
from probedeck.prompts.selection import grouped
from probedeck.prompts.tables.reading import Table, read_table
from probedeck.prompts.values.headings import column_name
from probedeck.store.cache import digest


def plan_texts(
    path: Path,
    column: str,
    settings: Settings,
    join_by: list[str] | None = None,
    encoding: str | None = None,
    columns: Sequence[str] = (),
) -> Plan:
    """Each row is a text, or with `join_by` a word of the text whose columns it shares."""
    typed = [column, *(join_by or ())]
    table = read_table(path, [*map(column_name, typed)], encoding, columns=columns)
    named = list(map(table.named, typed))
    if named[0] in named[1:]:
        raise InputError("--join-by names the text that a word is part of. Choose another column.")
    texts = [table.text(row, named[0]) or "" for row in table.rows]
    rows, (heading, *keys) = _cells(table, named[0]), map(table.heading, named)
    items = list(
        _joined(table, texts, rows, heading, keys) if keys else _single(table, texts, rows)
    )
    meanings = {table.heading(name): table.column(name) for name in table.columns}
    commas = {
        name: own.comma for name, own in meanings.items() if any(own.decides(r[name]) for r in rows)
    }
    for item in items if commas else ():
        item.details["commas"] = commas
    if len(items) > MOST_ITEMS:
        raise InputError(f"{table.name} has over {MOST_ITEMS:,} texts. Split the file.")
    data = digest([named, texts, rows])
    command = ["surprisal", path.name, f"--column={column}"]
    command += [f"--join-by={','.join(join_by)}"] if join_by else []
    command += [f"--encoding={encoding}"] if encoding else []
    command += [f"--columns={','.join(columns)}"] if columns else []
    spec = RunSpec("surprisal", settings, data=str(path.absolute()), data_digest=data)
    return Plan(replace(spec, extras={"command": command}), items)


def _cells(table: Table, text: str) -> list[Factors]:
    """A column becomes numbers only if every cell would print as it was typed."""
    rows: list[Factors] = [{} for _ in table.rows]
    for name in table.columns:
        cells = table.cells(name)
        if not table.typed and name != text and table.column(name).kind == "number":
            numbers = [_as_written(table.column(name).meaning(cell), cell) for cell in cells]
            cells = numbers if list(map(spell, numbers)) == list(map(spell, cells)) else cells
        for row, cell in zip(rows, cells, strict=True):
            row[table.heading(name)] = cell if isinstance(cell, Value) else spell(cell)
    return rows


def _as_written(meant: Value | None, cell: str | None) -> Value | None:
    return float(meant) if isinstance(meant, int) and "." in (cell or "") else meant


def _single(table: Table, texts: list[str], rows: list[Factors]) -> Iterator[Item]:
    for number, (text, cells) in enumerate(zip(texts, rows, strict=True)):
        if not text.strip():
            raise table.error(
                table.rows[number], "the text is empty. Fill it in, or remove the row."
            )
        yield Item(item_id({"row": number}), text.strip(), [], None, {}, "passage", notes=cells)


def _joined(
    table: Table, texts: list[str], rows: list[Factors], heading: str, keys: list[str]
) -> Iterator[Item]:
    members = grouped(range(len(rows)), (item_id({k: own[k] for k in keys}) for own in rows))
    for key, numbers in members.items():
        parts, words, length = list[str](), [], 0
        for number in numbers:
            word = texts[number].strip()
            start = length + bool(word and parts)
            length = start + len(word)
            parts += [word] if word else []
            words.append([start, length, rows[number]])
        if not parts:
            raise table.error(table.rows[numbers[0]], f"this text has nothing under {heading}.")
        factors = {name: rows[numbers[0]][name] for name in keys}
        yield Item(key, " ".join(parts), [], None, factors, "passage", details={"words": words})
