"""The columns and cells of exported files, on which export and import must agree."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import orjson

from probedeck.engine.core.records import ExportedResponse
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.conversation import own_part
from probedeck.prompts.item import OF_A_CONVERSATION, OF_DESIGN, WHERE_SET, spell
from probedeck.prompts.values.headings import column_name

SPREADSHEET_ESCAPED = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
"""Text that starts so gets an apostrophe first, or a spreadsheet might run it as a formula."""
FORMULA = re.compile(r"\s*(=.|[-+@].*[(|!])", re.S)
WHERE_PRESENT = [
    *(name for name in ExportedResponse.__annotations__ if name not in ("output", "error")),
    *("kind", *WHERE_SET, *OF_DESIGN),
]
TIDY_NAMES = {"item_key": "item", "sample_weight": "weight"}
"""What a tidy table calls these, unless the user has a column of that name."""
OWN_COLUMNS = {
    *("id", "model", "prompt", "options", "gold", "factors", "output", "answer", "error"),
    *("override", "correct", "repeat", "rule", "doubtful", "extracted", "measures", *WHERE_PRESENT),
    *("second_reader", "scoring", "text_match"),
}
OF_TURNS = {"conversation", "turns"}
"""An export's own columns too, though in any other table they are the user's."""


def exported(results: Results, row: Row) -> dict[str, Any]:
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
        fields["second_reader"] = {**results.reader, **row.opinion, "rules": row.ruled}
    (item,), (weight,) = results.items_of([doc]), results.weights_of([doc])
    fields |= {name: doc.get(name) for name in WHERE_PRESENT if name in doc}
    if item != doc["id"] or "item_key" in doc:
        fields["item_key"] = item
    if weight != 1 or "sample_weight" in doc:
        fields["sample_weight"] = weight
    if asked := {name: doc.get(name) for name in OF_A_CONVERSATION if name in doc}:
        fields["conversation"] = {name: each for name, each in asked.items() if name != "turns"}
    if row.turns:
        fields["turns"] = {name: own_part(exported(results, t)) for name, t in row.turns.items()}
    return fields


def factor_columns(names: Iterable[str], taken: Collection[str] = OWN_COLUMNS) -> dict[str, str]:
    """Each factor's column: its name, after `factor_` if another column could be taken for it."""
    used, columns = set(taken), {}
    for name in names:
        columns[name] = name
        while column_name(columns[name]) in used:
            columns[name] = f"factor_{columns[name]}"
        used.add(column_name(columns[name]))
    return columns


def design_names(columns: Sequence[str]) -> dict[str, str]:
    """A tidy table's columns for each of TIDY_NAMES. Anywhere else than between `id` and `repeat`,
    an `item` or a `weight` is the user's."""
    names = [name.removesuffix(".") for name in columns]  # R writes `repeat.`.
    if not {"run", "id", "repeat"}.issubset(names):
        return {}
    between = names[names.index("id") : names.index("repeat")]
    return {ours: n for ours, short in TIDY_NAMES.items() for n in between if n in (ours, short)}


def csv_lines(rows: Iterable[Iterable[object]], cell: Callable[[object], str]) -> Iterator[str]:
    for row in rows:
        buffer = io.StringIO()
        # Ending rows in \r\n makes the writer quote a cell that holds either character.
        csv.writer(buffer, lineterminator="\r\n").writerow(map(cell, row))
        yield buffer.getvalue().removesuffix("\r\n") + "\n"


def record_cell(value: object) -> str:
    if isinstance(value, list | dict):
        return orjson.dumps(value).decode()
    if isinstance(value, str) and value.startswith(SPREADSHEET_ESCAPED):
        return f"'{value}"
    return spell(value)


def tidy_cell(value: object) -> str:
    """Only what a spreadsheet could run gets an apostrophe, so that R reads the rest as it is."""
    text = spell(value)
    if isinstance(value, bool):
        return text.upper()  # R's read.csv takes true and false for words.
    return f"'{text}" if isinstance(value, str) and FORMULA.match(text) else text
