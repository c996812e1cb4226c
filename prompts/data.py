"""A study's `[data]` table: rows from a user's file or from a corpus reader."""

import unicodedata
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from probedeck.errors import InputError, suggest
from probedeck.prompts.item import Value, spell
from probedeck.prompts.source import Source
from probedeck.prompts.tables import read_table

READERS = {
    "constituency": "probedeck.prompts.constituency.splits",
    "uds-proto-roles": "probedeck.prompts.protoroles",
}


@dataclass
class Data:
    rows: dict[str, dict[str, Any]]
    """By a key that is the same wherever the data is read."""
    factors: list[str]
    caveat: str | None = None
    """What every report on these rows must say."""

    @property
    def columns(self) -> list[str]:
        return list({name: None for row in self.rows.values() for name in row})


def read_data(source: Source, table: dict[str, Any], given: Path | None, named: set[str]) -> Data:
    """The rows, from `given` if the user chose a path. `named` are words the study uses."""
    source.expect_keys(("data",), table, ["file", "reader", "key", "factors"])
    if "reader" in table:
        reader = source.expect(("data", "reader"), table["reader"], str)
        if reader not in READERS:
            raise source.error(("data", "reader"), f"unknown reader. {suggest(reader, READERS)}")
        data: Data = import_module(READERS[reader]).read_rows(given)
        return data
    file = read_table(given or _own_file(source, table), named)
    keys = source.expect_texts(("data", "key"), table.get("key", []))
    factors = source.expect_texts(("data", "factors"), table.get("factors", []))
    file.require([*keys, *factors])
    file.infer_types([*keys, *factors])
    columns = file.columns
    if "factors" not in table:
        factors = [name for name in columns if _groups_rows(name, [r.values for r in file.rows])]
        file.infer_types(factors)
    rows: dict[str, dict[str, Any]] = {}
    for row in file.rows:
        values = dict.fromkeys(columns, "") | {k: v for k, v in row.values.items() if v is not None}
        key = "|".join(spell(values[name]).strip() for name in keys or sorted(columns))
        if key in rows:
            raise file.error(
                row, f"an earlier row has the same {' and '.join(keys) or 'content'}. Remove one."
            )
        rows[key] = values
    return Data(rows, factors, _lookalikes(factors, list(rows.values())))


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


def _groups_rows(name: str, rows: list[dict[str, Any]]) -> bool:
    """Whether a column looks like a condition: a few short values that recur."""
    values = [row.get(name) for row in rows]
    if name in ("gold", "options") or not all(v is None or isinstance(v, Value) for v in values):
        return False
    levels = {spell(value).strip() for value in values}
    return len(levels) <= min(100, max(1, len(rows) // 2)) and max(map(len, levels)) <= 60


def _own_file(source: Source, table: dict[str, Any]) -> Path:
    if "file" not in table:
        raise InputError(f"{source.name} takes its items from a file. Name it with --data PATH.")
    folder = Path(source.name).parent.resolve()
    path = folder / source.expect(("data", "file"), table["file"], str)
    if not path.resolve().is_relative_to(folder):
        raise source.error(
            ("data", "file"), "a study reads only inside its own folder. Use --data PATH."
        )
    return path
