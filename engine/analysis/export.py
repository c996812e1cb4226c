"""Runs as JSON Lines or CSV: their records whole, or tidy tables for R and pandas with one row
for each item, option, region, word or token."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import orjson

from probedeck.engine.analysis.meanings import give_meanings, give_numbers
from probedeck.engine.analysis.render.table import OTHER_FORMATS, Figures
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import beside, parts_of
from probedeck.engine.measures.table import Observations, values_by_record
from probedeck.engine.runs.export_format import (
    OWN_COLUMNS,
    TIDY_NAMES,
    csv_lines,
    exported,
    factor_columns,
    record_cell,
    tidy_cell,
)
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, suggest
from probedeck.prompts.formulas.records import RecordScope
from probedeck.prompts.selection import Where

Rows = Iterator[Figures]
_TEXTS = ("prompt", "gold", "output", "answer", "error")
_OF_PARTS = ("turn", "option", "region_name", "text", "word", "token")


def _item(row: Row) -> Rows:
    doc = row.doc
    if doc.get("kind") == "passage":
        scope = RecordScope(doc)
        ours: Figures = {"prompt": doc["prompt"]}
        ours |= {name: scope.read(name, []) for name in ("bits", "tokens")}
    else:
        ours = _said(row)
    yield beside(ours | _of_earlier_turns(row) | {"error": doc.get("error")}, row.columns)


def _said(row: Row) -> Figures:
    texts = {name: row.doc.get(name) for name in ("prompt", "gold", "output")}
    verdict = {"correct": True, "wrong": False}.get(row.verdict)
    return texts | {"answer": row.answer, "correct": verdict}


def _number_answers(table: Sequence[Figures], rows: Sequence[Row]) -> None:
    give_numbers(table, [row.doc for row in rows], ["gold", "answer"])
    for name in {name for row in rows for name in row.turns}:
        docs = [row.turns[name].doc for row in rows if name in row.turns]
        give_numbers(table, docs, [f"{name}_gold", f"{name}_answer"])


def _of_earlier_turns(row: Row) -> Figures:
    turns = row.turns.items()
    return {f"{name}_{part}": own for name, turn in turns for part, own in _said(turn).items()}


def _options(row: Row) -> Rows:
    doc, scope = row.doc, RecordScope(row.doc, row.answer)
    for place, option in enumerate(doc["options"], 1):
        ours = {
            **({"turn": doc["turn"]} if "turn" in doc else {}),
            "option": option,
            "option_place": place,
            "is_gold": None if doc["gold"] is None else option == doc["gold"],
            "chosen": None if row.answer is None else option == row.answer,
            "logp": doc.get("scores", {}).get(option),
            **{name: scope.read(name, [option]) for name in ("tokens", "share")},
        }
        if "baseline_scores" in doc:
            ours["baseline_logp"] = doc["baseline_scores"].get(option)
        yield beside(ours, row.columns)


def _tokens(row: Row) -> Rows:
    for option, scored in row.doc["surprisals"].items():
        for position, (token, bits) in enumerate(scored):
            ours = {"option": option} if row.doc["options"] else {}
            yield beside(ours | {"token": token, "position": position, "bits": bits}, row.columns)


LEVELS: dict[str, tuple[Callable[[Row], Rows], str, str]] = {
    "item": (_item, "id", ""),
    "option": (_options, "options", "Options need a study that lists some."),
    "region": (
        lambda row: parts_of(row.doc, "region"),
        "regions",
        "Regions need a study with [regions].",
    ),
    "word": (
        lambda row: parts_of(row.doc, "word"),
        "offsets",
        "Words need a study with [regions], or `probedeck surprisal`.",
    ),
    "token": (_tokens, "surprisals", "Tokens need passages or minimal pairs."),
}
"""How to make a level's rows, the field of a record that it needs, and who has that."""


def parts(results: Results, level: str, where: Where | None = None) -> list[tuple[Row, Figures]]:
    """In the order of the run's items. An error has a row only at the level of items."""
    if level not in LEVELS:
        raise InputError(f"Unknown level {level!r}. {suggest(level, LEVELS)}")
    make, needs, remedy = LEVELS[level]
    rows = [
        r
        for r in Observations.of(results).where(where).records
        if level == "item" or "error" not in r.doc
    ]
    order = {doc["id"]: place for place, doc in enumerate(results.items)}
    rows.sort(key=lambda row: (order.get(row.doc["id"], 0), row.doc["repeat"]))
    turns = ((row, turn) for row in rows for turn in ([row] if level == "item" else row.all_turns))
    found = [(row, turn) for row, turn in turns if turn.doc.get(needs)]
    if rows and not found:
        raise InputError(f"Run {results.folder.id} has no {level}s. {remedy}")
    made = [(row, each) for row, turn in found for each in make(turn)]
    earlier = {f"{turn}_{name}" for row in rows for turn in row.turns for name in _TEXTS}
    table, docs = [each for _, each in made], [turn.doc for _, turn in found]
    give_meanings(table, docs, {*_TEXTS, *earlier} if level == "item" else _OF_PARTS)
    if level == "item":
        _number_answers(table, results.rows)
    elif level == "option":
        give_numbers(table, docs, ["option"])
    return made


def tidy(runs: Sequence[Results], level: str, where: Where | None = None) -> list[Figures]:
    """Every row has every column, so that the rows make one table."""
    found, abouts = [], Measures(*runs).run_columns if runs else {}
    theirs = {name for each in map(Measures, runs) for name in (*each.columns, *each.declared)}
    names = [ours if short in theirs else short for ours, short in TIDY_NAMES.items()]
    for results in runs:
        about, docs = abouts[results.folder.id], [row.doc for row in results.rows]
        each = zip(results.items_of(docs), results.weights_of(docs), strict=True)
        designs = dict(zip(results.rows, each, strict=True))
        values = values_by_record(results) if level == "item" else {}
        for row, own in parts(results, level, where):
            keys = about | {"id": row.doc["id"], **dict(zip(names, designs[row], strict=True))}
            keys["repeat"] = row.doc["repeat"]
            measures = values.get(row.slot, {})
            found.append(dict.fromkeys(keys) | beside(keys | measures, own))
    blank = {name: None for row in found for name in row}
    return [row if len(row) == len(blank) else blank | row for row in found]


def format_of(path: Path | None) -> str:
    if (suffix := path.suffix.lower() if path else "") in (*OTHER_FORMATS, ".tsv", ".parquet"):
        raise InputError(f"An export cannot be saved as {suffix}. End its name in .csv or .jsonl.")
    return "csv" if suffix == ".csv" else "jsonl"


def lines(rows: Iterable[Figures], form: str) -> Iterator[str]:
    """Of a tidy table."""
    return _lines(rows, form, tidy_cell)


def record_lines(chosen: Sequence[tuple[Results, Iterable[Row]]], form: str) -> Iterator[str]:
    """Some rows of each of several runs, as one file that import reads back whole."""
    runs = [results for results, _ in chosen]
    make = _with_measures if form == "jsonl" else _for_import

    def docs() -> Rows:
        for model, (results, rows) in zip(_models(runs), chosen, strict=True):
            formulas = Measures(results).for_export
            for doc in make(results, rows):
                if formulas:
                    doc["details"] = doc.get("details", {}) | {"formulas": formulas}
                yield doc | {"model": model}

    return _lines(docs(), form, record_cell)


def _lines(rows: Iterable[Figures], form: str, cell: Callable[[object], str]) -> Iterator[str]:
    if form == "jsonl":
        return (orjson.dumps(row).decode() + "\n" for row in rows)
    table = list(rows)
    names = list({name: None for row in table for name in row})
    return csv_lines([names, *([row.get(name) for name in names] for row in table)], cell)


def _with_measures(results: Results, rows: Iterable[Row]) -> Iterator[Figures]:
    values = values_by_record(results)
    for row in rows:
        yield exported(results, row) | ({"measures": values[row.slot]} if values else {})


def _for_import(results: Results, rows: Iterable[Row]) -> list[Figures]:
    """Import would take a note's own column for a factor."""
    docs = list(_with_measures(results, rows))
    return _flattened(docs, [doc["factors"] for doc in docs], OWN_COLUMNS)


def for_frame(results: Results) -> list[Figures]:
    """The records whole, with a column for each measure and each of the user's columns."""
    rows = results.rows
    each = zip(_with_measures(results, rows), rows, strict=True)
    _number_answers(docs := [doc | _of_earlier_turns(row) for doc, row in each], rows)
    give_meanings(cells := [dict(row.columns) for row in rows], [row.doc for row in rows])
    docs = _flattened(docs, cells, TIDY_NAMES)
    taken = {name for doc in docs for name in doc}
    return [
        doc | {f"measure_{n}" if n in taken else n: v for n, v in doc.get("measures", {}).items()}
        for doc in docs
    ]


def _flattened(docs: list[Figures], cells: list[Figures], ours: Iterable[str]) -> list[Figures]:
    taken = {name for doc in docs for name in doc}.union(ours)
    columns = factor_columns({name: None for own in cells for name in own}, taken)
    each = zip(docs, cells, strict=True)
    return [doc | {columns[name]: level for name, level in own.items()} for doc, own in each]


def _models(runs: Sequence[Results]) -> Iterator[str]:
    """The model is all that tells runs apart in a file, so no two may share one."""
    names = [results.spec.settings.model for results in runs]
    for name, results in zip(names, runs, strict=True):
        details = " ".join(filter(None, [results.spec.template, results.folder.id]))
        yield name if names.count(name) == 1 else f"{results.model.label} [{details}]"
