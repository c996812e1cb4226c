"""A run's records as JSON Lines or CSV, in a form that import reads back whole."""

import csv
import io
from collections.abc import Iterable, Iterator

import orjson

from probedeck.engine.results import Results, Row
from probedeck.prompts.item import spell
from probedeck.prompts.tables import column_name
from probedeck.store.files import Doc

SPREADSHEET_ESCAPED = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
"""Text that starts so gets an apostrophe first, or a spreadsheet might run it as a formula."""
_WHERE_PRESENT = (
    *("scores", "tokens", "surprisals", "finish", "kind", "label", "system", "details", "notes"),
)


def exported(results: Results, row: Row) -> Doc:
    doc, verdict = row.doc, row.verdict
    fields = {
        "id": doc["id"],
        "model": results.folder.spec["settings"]["model"],
        **{name: doc.get(name) for name in ("prompt", "options", "gold", "factors", "output")},
        "answer": row.answer,
        "error": doc.get("error"),
        "override": row.override,
        "correct": verdict == "correct" if verdict in ("correct", "wrong") else None,
        "repeat": doc["repeat"],
        "rule": row.reading["rule"],
        "doubtful": row.reading["doubtful"],
    }
    if row.override:
        fields["extracted"] = row.reading["answer"]
    return fields | {name: doc[name] for name in _WHERE_PRESENT if name in doc}


def flattened(results: Results, rows: Iterable[Row]) -> list[Doc]:
    """With a column for each factor whose name is free, which is what R and pandas want."""
    taken = {*_WHERE_PRESENT, "extracted"}
    return [
        fields | {n: v for n, v in row.factors.items() if n not in fields and n not in taken}
        for row in rows
        for fields in [exported(results, row)]
    ]


def json_lines(results: Results, rows: Iterable[Row]) -> Iterator[str]:
    return (orjson.dumps(exported(results, row)).decode() + "\n" for row in rows)


def csv_export(results: Results, rows: Iterable[Row]) -> Iterator[str]:
    table = flattened(results, rows)
    # A factor that import would rename stays in the `factors` column alone.
    names = [name for name in {n: None for row in table for n in row} if name == column_name(name)]
    return csv_lines([names, *([row.get(name) for name in names] for row in table)])


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    for row in rows:
        buffer = io.StringIO()
        # Ending rows in \r\n makes the writer quote a cell that holds either character.
        csv.writer(buffer, lineterminator="\r\n").writerow(map(_cell, row))
        yield buffer.getvalue().removesuffix("\r\n") + "\n"


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        return orjson.dumps(value).decode()
    if isinstance(value, str) and value.startswith(SPREADSHEET_ESCAPED):
        return f"'{value}"
    return spell(value)
