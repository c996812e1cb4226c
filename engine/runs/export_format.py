"""A run's records as JSON Lines or CSV, in a form that import reads back whole."""

import csv
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial

import orjson

from probedeck.engine.core.records import ResponseFields
from probedeck.engine.measures.catalogue import values_by_record
from probedeck.engine.runs.results import Results, Row, columns_of
from probedeck.prompts.item import WHERE_SET, spell
from probedeck.prompts.values.cells import column_name
from probedeck.store.files import Doc

SPREADSHEET_ESCAPED = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
"""Text that starts so gets an apostrophe first, or a spreadsheet might run it as a formula."""
WHERE_PRESENT = [
    *(name for name in ResponseFields.__annotations__ if name not in ("output", "error")),
    *("kind", *WHERE_SET),
]
OWN_COLUMNS = {
    *("id", "model", "prompt", "options", "gold", "factors", "output", "answer", "error"),
    *("override", "correct", "repeat", "rule", "doubtful", "extracted", "measures", *WHERE_PRESENT),
    *("second_reader", "scoring", "text_match"),
}


def exported(results: Results, row: Row) -> Doc:
    doc, verdict = row.doc, row.verdict
    fields = {
        "id": doc["id"],
        "model": results.spec.settings.model,
        **{name: doc.get(name) for name in ("prompt", "options", "gold", "factors", "output")},
        "answer": row.answer,
        "error": doc.get("error"),
        "override": row.override,
        "correct": verdict == "correct" if verdict in ("correct", "wrong") else None,
        "repeat": doc["repeat"],
        "rule": row.reading["rule"],
        "doubtful": row.reading["doubtful"],
    }
    if (scoring := results.extractor.rules.scoring) != "sum" and "scores" in doc:
        fields["scoring"] = scoring
    if row.match != "exact":
        fields["text_match"] = row.match
    if row.override:
        fields["extracted"] = row.reading["answer"]
    if row.opinion and results.reader:
        fields["second_reader"] = results.reader | row.opinion | {"rules": row.ruled}
    return fields | {name: doc[name] for name in WHERE_PRESENT if name in doc}


def _with_measures(results: Results, rows: Iterable[Row]) -> Iterator[Doc]:
    values = values_by_record(results)
    for row in rows:
        yield exported(results, row) | ({"measures": values[row.slot]} if values else {})


def factor_columns(names: Iterable[str], taken: Collection[str] = OWN_COLUMNS) -> dict[str, str]:
    """Each factor's column: its name, after `factor_` if another column could be taken for it."""
    used, columns = set(taken), {}
    for name in names:
        columns[name] = name
        while column_name(columns[name]) in used:
            columns[name] = f"factor_{columns[name]}"
        used.add(column_name(columns[name]))
    return columns


def flattened(results: Results, rows: Iterable[Row], for_import: bool = False) -> list[Doc]:
    """With a column for each factor, which is what R and pandas want."""
    docs = list(_with_measures(results, rows))
    taken = OWN_COLUMNS if for_import else {name for doc in docs for name in doc}
    # Import would take a note's own column for a factor.
    cells = [doc["factors"] if for_import else columns_of(doc) for doc in docs]
    columns = factor_columns({name: None for own in cells for name in own}, taken)
    each = zip(docs, cells, strict=True)
    return [doc | {columns[name]: level for name, level in own.items()} for doc, own in each]


def json_lines(results: Results, rows: Iterable[Row]) -> Iterator[str]:
    return lines([(results, rows)], "jsonl")


def csv_export(results: Results, rows: Iterable[Row]) -> Iterator[str]:
    return lines([(results, rows)], "csv")


def lines(chosen: Sequence[tuple[Results, Iterable[Row]]], form: str) -> Iterator[str]:
    """Some rows of each of several runs, as one file."""
    runs = [results for results, _ in chosen]
    make = _with_measures if form == "jsonl" else partial(flattened, for_import=True)
    docs = (
        doc | {"model": model}
        for model, (results, rows) in zip(_models(runs), chosen, strict=True)
        for doc in make(results, rows)
    )
    if form == "jsonl":
        return (orjson.dumps(doc).decode() + "\n" for doc in docs)
    table = list(docs)
    names = list({name: None for row in table for name in row})
    return csv_lines([names, *([row.get(name) for name in names] for row in table)])


def _models(runs: Sequence[Results]) -> Iterator[str]:
    """The model is all that tells runs apart in a file, so no two may share one."""
    names = [results.spec.settings.model for results in runs]
    for name, results in zip(names, runs, strict=True):
        details = " ".join(filter(None, [results.spec.template, results.folder.id]))
        yield name if names.count(name) == 1 else f"{results.model.label} [{details}]"


def csv_lines(
    rows: Iterable[Iterable[object]], cell: Callable[[object], str] | None = None
) -> Iterator[str]:
    for row in rows:
        buffer = io.StringIO()
        # Ending rows in \r\n makes the writer quote a cell that holds either character.
        csv.writer(buffer, lineterminator="\r\n").writerow(map(cell or _cell, row))
        yield buffer.getvalue().removesuffix("\r\n") + "\n"


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        return orjson.dumps(value).decode()
    if isinstance(value, str) and value.startswith(SPREADSHEET_ESCAPED):
        return f"'{value}"
    return spell(value)
