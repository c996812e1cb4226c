"""Tidy tables of runs: one row for each item, option, region, word or token, for R and pandas."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import orjson

from probedeck.engine.core.model import distinct_labels
from probedeck.engine.measures.catalogue import beside, region_parts, values_by_record, word_parts
from probedeck.engine.runs.export_format import csv_lines
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where
from probedeck.prompts.study.measures import RecordScope
from probedeck.store.files import Doc

Rows = Iterator[Doc]
FORMULA = re.compile(r"\s*(=.|[-+@].*[(|!])", re.S)


def _item(row: Row) -> Rows:
    doc, verdict = row.doc, row.verdict
    if doc.get("kind") == "passage":
        scope = RecordScope(doc)
        ours: Doc = {"prompt": doc["prompt"]}
        ours |= {name: scope.read(name, [], {}) for name in ("bits", "tokens")}
    else:
        ours = {name: doc.get(name) for name in ("prompt", "gold", "output")}
        ours |= {"answer": row.answer, "correct": {"correct": True, "wrong": False}.get(verdict)}
    yield beside(ours | {"error": doc.get("error")}, row.columns)


def _options(row: Row) -> Rows:
    doc, scope = row.doc, RecordScope(row.doc, row.answer)
    for place, option in enumerate(doc["options"], 1):
        ours = {
            "option": option,
            "option_place": place,
            "is_gold": None if doc["gold"] is None else option == doc["gold"],
            "chosen": None if row.answer is None else option == row.answer,
            "logp": doc.get("scores", {}).get(option),
            **{name: scope.read(name, [option], {}) for name in ("tokens", "share")},
        }
        if "baseline_scores" in doc:
            ours["baseline_logp"] = doc["baseline_scores"].get(option)
        yield beside(ours, row.columns)


def _regions(row: Row) -> Rows:
    return (beside({"bits": bits}, columns) for columns, bits in region_parts(row))


def _words(row: Row) -> Rows:
    return (beside({"bits": bits}, columns) for columns, bits in word_parts(row))


def _tokens(row: Row) -> Rows:
    for option, scored in row.doc["surprisals"].items():
        for position, (token, bits) in enumerate(scored):
            ours = {"option": option} if row.doc["options"] else {}
            yield beside(ours | {"token": token, "position": position, "bits": bits}, row.columns)


LEVELS: dict[str, tuple[Callable[[Row], Rows], str, str]] = {
    "item": (_item, "id", ""),
    "option": (_options, "options", "Options need a study that lists some."),
    "region": (_regions, "regions", "Regions need a study with [regions]."),
    "word": (_words, "offsets", "Words need a study with [regions], or `probedeck surprisal`."),
    "token": (_tokens, "surprisals", "Tokens need passages or minimal pairs."),
}
"""How to make a level's rows, the field of a record that it needs, and who has that."""


def parts(results: Results, level: str, where: Where | None = None) -> Iterator[tuple[Row, Doc]]:
    """In the order of the run's items. An error has a row only at the level of items."""
    if level not in LEVELS:
        raise InputError(f"Unknown level {level!r}. {suggest(level, LEVELS)}")
    make, needs, remedy = LEVELS[level]
    rows = [r for r in results.where(where or {}) if level == "item" or "error" not in r.doc]
    if rows and not any(row.doc.get(needs) for row in rows):
        raise InputError(f"Run {results.folder.id} has no {level}s. {remedy}")
    order = {doc["id"]: place for place, doc in enumerate(results.items)}
    rows.sort(key=lambda row: (order.get(row.doc["id"], 0), row.doc["repeat"]))
    return ((row, each) for row in rows if row.doc.get(needs) for each in make(row))


def tidy(runs: Sequence[Results], level: str, where: Where | None = None) -> list[Doc]:
    """Every row has every column, so that the rows make one table."""
    found, labels = [], distinct_labels([results.model for results in runs])
    for results in runs:
        model, template = labels[results.model], results.spec.template
        about = {"run": results.folder.id, "model": model, "template": template}
        values = values_by_record(results) if level == "item" else {}
        for row, own in parts(results, level, where):
            keys = about | {"id": row.doc["id"], "repeat": row.doc["repeat"]}
            measures = values.get(row.slot, {})
            found.append(dict.fromkeys(keys) | beside(keys | measures, own))
    blank = {name: None for row in found for name in row}
    return [row if len(row) == len(blank) else blank | row for row in found]


def format_of(path: Path | None) -> str:
    return "csv" if path and path.suffix.lower() == ".csv" else "jsonl"


def lines(rows: Sequence[Doc], form: str) -> Iterator[str]:
    if form == "jsonl":
        return (orjson.dumps(row).decode() + "\n" for row in rows)
    names = list({name: None for row in rows for name in row})
    return csv_lines([names, *([row.get(name) for name in names] for row in rows)], _cell)


def _cell(value: object) -> str:
    """Only what a spreadsheet could run gets an apostrophe, so that R reads the rest as it is."""
    text = spell(value)
    if isinstance(value, bool):
        return text.upper()  # R's read.csv takes true and false for words.
    return f"'{text}" if isinstance(value, str) and FORMULA.match(text) else text
