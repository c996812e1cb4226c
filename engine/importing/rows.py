"""From the rows of a file to items with their responses."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probedeck.engine.export import SPREADSHEET_ESCAPED
from probedeck.engine.extraction.words import fold
from probedeck.engine.importing import published
from probedeck.prompts.item import Item, Value, item_id, spell
from probedeck.prompts.tables import Row, Table, parse_literal, parse_options, read_table
from probedeck.store.files import Doc

_EXPORT_MARKS = {"factors", "answer", "override"}
_NO_ERROR = {"false", "0", "0.0", "no", "none", "null", "na", "n/a", "nan", "-"}
_STRUCTURED = ("factors", "scores", "tokens", "override", "details", "notes", "surprisals")
_FIELDS = {
    *("id", "model", "prompt", "options", "gold", "output", "answer", "error", "repeat"),
    *(
        "finish",
        "kind",
        "label",
        "system",
        "rule",
        "extracted",
        "correct",
        "doubtful",
        *_STRUCTURED,
    ),
}


@dataclass(slots=True)
class Entry:
    line: int
    model: str | None
    item: Item
    response: Doc
    has_id: bool
    repeat: int | None = None
    reading: Doc | None = None
    """The decision that an export carries."""
    override: Doc | None = None
    notes: Doc = field(default_factory=dict)


def read_entries(path: Path, need_gold: bool) -> list[Entry]:
    table = read_table(path, {"prompt", "output", "gold", "options", *published.COLUMNS})
    if published.is_published(table):
        published.translate(table)
    columns = table.columns
    table.require(["prompt", *(["gold"] if need_gold else [])])
    if not {"scores", "error"}.intersection(columns):
        table.require(["output"])
    is_export = _EXPORT_MARKS.issubset(columns)
    if is_export and not table.typed:
        for row in table.rows:
            for name, text in row.values.items():
                if text.startswith("'") and text[1:].startswith(SPREADSHEET_ESCAPED):
                    row.values[name] = text[1:]
    # A stranger's `label` or `kind` column is a factor; only an export's has our meaning.
    own = (
        _FIELDS
        if is_export
        else _FIELDS - {"kind", "label", "rule", "details", "notes", "tokens", "correct"}
    )
    others = [name for name in columns if name not in own]
    table.infer_types(others)
    return [_Reader(table, row, own, is_export).entry(others, need_gold) for row in table.rows]


class _Reader:
    def __init__(self, table: Table, row: Row, own: set[str], is_export: bool) -> None:
        self.table, self.row, self.own, self.is_export = table, row, own, is_export

    def word(self, name: str) -> str | None:
        if name not in self.row.values or name not in self.own:
            return None
        return (self.table.text(self.row, name) or "").strip() or None

    def mapping(self, name: str) -> Doc:
        value: Any = self.row.values.get(name) if name in self.own else None
        if isinstance(value, str):
            value = parse_literal(value, value) if value.strip() else None
        if value is not None and not isinstance(value, dict):
            raise self.table.error(self.row, f"{name} must be a JSON object, not {value!r:.40}.")
        return {spell(key): each for key, each in (value or {}).items()}

    def entry(self, others: list[str], need_gold: bool) -> Entry:
        table, row = self.table, self.row
        prompt, scores = table.text(row, "prompt") or "", self.mapping("scores")
        try:
            options = parse_options(row.values.get("options")) or parse_options(list(scores))
        except ValueError:
            raise table.error(
                row,
                f"cannot read the options {row.values.get('options')!r:.60}. Give two or more "
                'different ones, as ["A", "B"] or A|B.',
            ) from None
        if not prompt.strip() and not scores and self.word("kind") != "pair":
            raise table.error(row, "the prompt is empty. Fill it in or remove the row.")
        gold = _as_option(self.word("gold"), options)
        if gold is None and need_gold:
            raise table.error(row, "the gold is empty. Fill it in or remove the row.")
        given = self.mapping("factors")
        for name in others:
            # The CSV export repeats each factor as a column, which a spreadsheet may have edited.
            value, known = row.values.get(name), given.get(name)
            if value is not None and (known is None or not _same_level(value, known)):
                given[name] = value
        identifier = self.word("id")
        item = Item(
            identifier
            or item_id(
                {"prompt": prompt, "options": sorted(options), "system": self.word("system")}
            ),
            prompt,
            options,
            gold,
            {name: value for name, value in given.items() if _is_level(value)},
            "text" if not options else "pair" if self.word("kind") == "pair" else "choice",
            self.word("label"),
            table.text(row, "system") or None,
            self.mapping("details"),
        )
        entry = Entry(
            row.line, self.word("model"), item, self.response(scores, options), bool(identifier)
        )
        entry.notes = self.mapping("notes") | {
            name: spell(value)
            for name, value in given.items()
            if value is not None and not _is_level(value)
        }
        if (repeat := self.word("repeat")) and repeat.isdecimal() and len(repeat) < 9:
            entry.repeat = int(repeat)
        self.read_decision(entry)
        return entry

    def response(self, scores: Doc, options: list[str]) -> Doc:
        output = self.table.text(self.row, "output")
        error = self.word("error")
        if error and error.lower() not in _NO_ERROR:
            return {"error": error}
        if scores:
            if set(scores) != set(options) or not all(
                value is None or isinstance(value, int | float) for value in scores.values()
            ):
                raise self.table.error(self.row, "scores must give a number for each option.")
            numbers = [value for value in scores.values() if value is not None]
            unknown_is_fine = self.is_export or len(numbers) == len(scores)
            if not unknown_is_fine or not all(map(math.isfinite, numbers)):
                return {"error": "A score in the imported file is missing, NaN or infinite."}
            extras = {name: self.mapping(name) for name in ("tokens", "surprisals")}
            return {"scores": scores} | {name: value for name, value in extras.items() if value}
        if output is None:
            return {"error": "The imported row has neither an output nor scores."}
        finish = self.word("finish")
        return {"output": output, "finish": finish} if finish else {"output": output}

    def read_decision(self, entry: Entry) -> None:
        options = entry.item.options
        if override := self.mapping("override"):
            answer = _as_option(spell(override.get("answer")) or None, options)
            entry.override = {"answer": answer, "note": spell(override.get("note"))}
            entry.override["time"] = spell(override.get("time"))
        if self.is_export and (rule := self.word("rule")):
            answer = _as_option(self.word("extracted" if entry.override else "answer"), options)
            doubtful = (self.word("doubtful") or "").lower() == "true"
            entry.reading = {"answer": answer, "rule": rule, "doubtful": doubtful}
        elif answer := self.word("answer"):
            entry.notes["answer"] = answer


def _same_level(one: object, other: object) -> bool:
    texts = [fold(spell(value)).strip().removesuffix(".0") for value in (one, other)]
    return texts[0] == texts[1]


def _is_level(value: object) -> bool:
    return isinstance(value, Value) and not (isinstance(value, int) and abs(value) >= 2**63)


def _as_option(text: str | None, options: list[str]) -> str | None:
    """Spreadsheets turn True into TRUE, and people do not mind case."""
    if text is None or text in options:
        return text
    same = [option for option in options if fold(option) == fold(text)]
    return same[0] if len(same) == 1 else text
