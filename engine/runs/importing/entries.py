"""From the rows of an export, or of what was made to look like one, to items with responses."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast, get_origin, get_type_hints

from probedeck.engine.core.records import ExportedResponse, Opinion, Reading, Response
from probedeck.engine.extraction.scoring import RULES
from probedeck.engine.extraction.words import fold
from probedeck.engine.runs.export_format import (
    OF_TURNS,
    OWN_COLUMNS,
    SPREADSHEET_ESCAPED,
    WHERE_PRESENT,
    factor_columns,
)
from probedeck.prompts.formulas.nodes import FormulaError
from probedeck.prompts.formulas.parsing import parsed
from probedeck.prompts.golds import grading_details, same_text
from probedeck.prompts.item import Item, Kind, Message, item_id, spell
from probedeck.prompts.passages import is_scored
from probedeck.prompts.study.rules import MATCHES
from probedeck.prompts.tables.reading import Row, Table
from probedeck.prompts.tables.roles import is_level
from probedeck.prompts.values.cells import MISSING, parse_literal, parse_options, parse_texts
from probedeck.prompts.values.headings import column_name

ASKED = "as asked"
"""The key of what a row's id is made of, where that is not what the row is stored with."""
_BLANKED = MISSING | {"None", "null"}
"""pandas reads these words as nothing, and saves them so."""
_TEXTS = {"prompt", "output", "gold", "answer", "extracted", "id", "model"}
"""In any other column of ours, R's NA is a missing value and not a word."""
_RESPONDED = {"scores", "top", "error"}
_RESPONSE = {
    name: get_origin(kind) or kind
    for name, kind in get_type_hints(ExportedResponse).items()
    if name not in ("output", "scores", "error")
}


class Correction(NamedTuple):
    answer: str | None
    note: str
    time: str


@dataclass(slots=True)
class Entry:
    place: str
    """Where its row stands, for messages."""
    model: str | None
    item: Item
    response: Response
    has_id: bool
    repeat: int = 0
    reading: Reading | None = None
    """The decision that an export carries."""
    scoring: str | None = None
    """The rule that made it from the scores, unless that was their sum."""
    match: str = "exact"
    """How the rules that made it compare free text."""
    override: Correction | None = None
    reader: dict[str, str] | None = None
    """The second reader's model, run and signature."""
    opinion: Opinion | None = None
    turns: dict[str, "Entry"] = field(default_factory=dict)
    """The model's earlier turns."""


def is_export(table: Table) -> bool:
    return {"factors", "answer", "override"}.issubset(table.columns)


def unescape(table: Table, is_risky: Callable[[str], object]) -> None:
    """Take off the apostrophes that keep a spreadsheet from running a text as a formula."""
    for row in table.rows:
        for name, text in row.values.items():
            if str(text).startswith("'") and is_risky(text[1:]):
                row.values[name] = text[1:]


def read_entries(table: Table, need_prompt: bool = True) -> list[Entry]:
    columns, exported, others = table.columns, is_export(table), list[str]()
    # An export has these two among an item's details, so there they would be factors.
    own = OWN_COLUMNS | (OF_TURNS if exported else {"also_accept", "tolerance"})
    if exported:
        table.require(["prompt"] if _RESPONDED & {*columns} else ["prompt", "output"])
        if isinstance(table.rows[0].values.get("factors"), str):  # It is a CSV file.
            unescape(table, lambda text: text.startswith(SPREADSHEET_ESCAPED))
            own = own - _Reader(table, table.rows[0], own, exported).repeated_factors()
        table.infer_types(others := [name for name in columns if name not in own])
    return [_Reader(table, row, own, exported).entry(others, need_prompt) for row in table.rows]


class _Reader:
    def __init__(self, table: Table, row: Row, own: set[str], is_export: bool) -> None:
        self.table, self.row, self.own, self.is_export = table, row, own, is_export

    def word(self, name: str) -> str | None:
        if name not in self.row.values or name not in self.own:
            return None
        text = (self.table.text(self.row, name) or "").strip()
        return None if text in MISSING and name not in _TEXTS else text or None

    def is_true(self, name: str) -> bool:
        return (self.word(name) or "").lower() in ("true", "1", "1.0")

    def repeated_factors(self) -> set[str]:
        """The columns that have one of our optional names, but only repeat a factor. A template
        can make a system prompt of a factor, so that column is ours in any case."""
        factors, cells = self.mapping("factors"), self.row.values
        names = (factors.keys() & cells.keys() & {*WHERE_PRESENT, *OF_TURNS}) - {"system"}
        alone = [name for name in names if f"factor_{name}" not in cells]
        return {name for name in alone if _resaved(spell(factors[name]), spell(cells[name]))}

    def mapping(self, name: str) -> dict[str, Any]:
        value: Any = self.row.values.get(name)
        if value is None or name not in self.own:
            return {}
        if isinstance(value, str):
            value = parse_literal(value, value) if self.word(name) else {}
        if value is not None and not isinstance(value, dict):
            raise self.table.error(self.row, f"{name} must be a JSON object, not {value!r:.40}.")
        return {spell(key): each for key, each in (value or {}).items()}

    def entry(self, others: list[str], need_prompt: bool) -> Entry:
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
        if need_prompt and not prompt.strip() and not scores and self.word("kind") != "pair":
            raise table.error(row, "the prompt is empty. Fill it in or remove the row.")
        allowed: list[Kind] = ["choice", "pair"] if options else ["text", "number", "passage"]
        kind = next((each for each in allowed if each == self.word("kind")), allowed[0])
        gold, grading = self.golds(kind, options)
        given = self.edited(self.mapping("factors"), others) if others else self.mapping("factors")
        factors = {name: value for name, value in given.items() if is_level(value)}
        unfit = {n: spell(v) for n, v in given.items() if n not in factors and v is not None}
        identifier = self.word("id")
        asked = {"prompt": prompt, "options": sorted(options), "system": self.word("system")}
        item = Item(
            identifier or item_id(asked | row.values.get(ASKED, {})),
            prompt,
            options,
            gold,
            factors,
            kind,
            self.word("label"),
            self.word("system") and table.text(row, "system"),
            self.mapping("details") | grading,
            self.mapping("regions"),
            self.mapping("scale"),
            self.mapping("notes") | unfit,
            self.word("baseline") and table.text(row, "baseline"),
            self.mapping("predicts"),
            self.word("item_key") and table.text(row, "item_key"),
            self.weight(),
            continuations=self.mapping("continuations"),
        )
        try:
            parsed(spell(item.details.get("correct", True)))
        except FormulaError as error:
            raise table.error(row, f"correct, in details: {error}") from None
        response = self.response(scores, options)
        entry = Entry(table.place(row), self.word("model"), item, response, bool(identifier))
        if "offsets" in entry.response and not is_scored({**item.to_doc(), **entry.response}):
            raise table.error(row, "the surprisals, offsets and regions do not fit. Export again.")
        if (repeat := (self.word("repeat") or "").removesuffix(".0"))[:9].isdecimal():
            entry.repeat = int(repeat[:9])
        self.read_decision(entry)
        self.read_turns(entry)
        return entry

    def read_turns(self, entry: Entry) -> None:
        asked, turns = self.mapping("conversation"), self.mapping("turns")
        earlier = asked.get("earlier", [])
        if not isinstance(earlier, list) or not all(
            isinstance(each, dict) for each in (*earlier, *turns.values())
        ):
            raise self.table.error(self.row, "conversation or turns is damaged. Export again.")
        entry.item.earlier = [
            Message(role="assistant" if n % 2 else "user", content=spell(each.get("content")))
            for n, each in enumerate(earlier)
        ]
        entry.item.prefill, entry.item.turn = spell(asked.get("prefill")), spell(asked.get("turn"))
        entry.item.mode = mode if (mode := asked.get("mode")) in ("generate", "score") else None
        entry.item.max_new_tokens = n if type(n := asked.get("max_new_tokens")) is int else None
        for name, values in turns.items():
            row = self.row._replace(values=values | {"turns": None})
            reader = _Reader(replace(self.table, rows=[row]), row, OWN_COLUMNS | OF_TURNS, True)
            entry.turns[name] = reader.entry([], need_prompt=False)

    def weight(self) -> float:
        weight = parse_literal(self.word("sample_weight") or "1", None)
        if type(weight) not in (int, float) or not 0 < weight < 1e150:
            raise self.table.error(self.row, "sample_weight must be a number above 0, or empty.")
        return float(weight)

    def edited(self, factors: dict[str, Any], columns: list[str]) -> dict[str, Any]:
        """The CSV export repeats each factor as a column, which a spreadsheet may have edited."""
        repeated = {column_name(column): name for name, column in factor_columns(factors).items()}
        for column in columns:
            name = repeated.get(column, column)
            value, known = self.row.values.get(column), factors.get(name)
            if value is None or value in ("NA", "NaN"):
                continue
            if known is None or not _resaved(spell(known), spell(value)):
                factors[name] = value
        return factors

    def golds(self, kind: Kind, options: list[str]) -> tuple[str | None, dict[str, Any]]:
        values = self.row.values
        try:
            listed = values.get("gold")
            golds = parse_texts(listed) if isinstance(listed, list) else [self.gold(options) or ""]
            gold, *others = golds or [""]
            others += parse_texts(values.get("also_accept") if "also_accept" in self.own else None)
            grading = grading_details(kind, gold or None, others, self.word("tolerance"))
        except ValueError as error:
            raise self.table.error(self.row, str(error)) from None
        return _as_option(gold, options), grading

    def response(self, scores: dict[str, Any], options: list[str]) -> Response:
        output = self.table.text(self.row, "output")
        if error := self.word("error"):
            return {"error": error}
        if not _holds_numbers(found := self.particulars()):
            raise self.table.error(self.row, "top, logps or ranks is damaged. Export again.")
        if scores:
            if set(scores) != set(options) or not all(
                value is None or isinstance(value, int | float) for value in scores.values()
            ):
                raise self.table.error(self.row, "scores must give a number for each option.")
            numbers = [value for value in scores.values() if value is not None]
            unknown_is_fine = self.is_export or len(numbers) == len(scores)
            if not unknown_is_fine or not all(map(math.isfinite, numbers)):
                return {"error": "A score in the imported file is missing, NaN or infinite."}
            return {"scores": scores, **found}
        if "top" in found or (self.word("kind") == "passage" and "offsets" in found):
            return found
        if output is None and self.word("rule") not in (None, "error"):
            output = ""  # pandas reads an empty cell as nothing.
        if output is None:
            return {"error": "The imported row has neither an output nor scores."}
        return {"output": output} | found

    def particulars(self) -> Response:
        """The rest of a response, on which reading it again depends."""
        found: dict[str, Any] = {}
        for name in self.row.values.keys() & self.own & _RESPONSE.keys():
            kind, given = _RESPONSE[name], self.row.values[name]
            if kind in (dict, list) and isinstance(given, kind):
                found[name] = given
                continue
            if (word := self.word(name)) is None:
                continue
            if kind is str:
                found[name] = self.table.text(self.row, name)
            elif kind is bool:
                found |= {name: True} if self.is_true(name) else {}
            elif isinstance(value := parse_literal(word, None), kind | int):
                found[name] = value
            else:
                raise self.table.error(self.row, f"cannot read {word!r:.40} as {name}.")
        return cast(Response, found)

    def read_decision(self, entry: Entry) -> None:
        options = entry.item.options
        if override := self.mapping("override"):
            answer = _as_option(spell(override.get("answer")), options)
            entry.override = Correction(answer, *(spell(override.get(n)) for n in ("note", "time")))
        if self.is_export and (rule := self.word("rule")):
            entry.match = match if (match := self.word("text_match")) in MATCHES else entry.match
            answer, doubtful = self.exported_answer(entry), self.is_true("doubtful")
            entry.reading = {"answer": answer, "rule": rule, "doubtful": doubtful}
            entry.scoring = scoring if (scoring := self.word("scoring")) in RULES else None
            if second := self.mapping("second_reader"):
                self.read_opinion(entry, second)

    def read_opinion(self, entry: Entry, given: dict[str, Any]) -> None:
        if not isinstance(ruled := given.get("rules"), dict):
            raise self.table.error(self.row, "second_reader is not as export wrote it. Empty it.")
        (answer, doubtful), (by_rules, rules_doubt) = (
            (_as_option(spell(own.get("answer")), entry.item.options), bool(own.get("doubtful")))
            for own in (given, ruled)
        )
        reply, rule = spell(given.get("reply")), spell(ruled.get("rule"))
        entry.reader = {name: spell(given.get(name)) for name in ("model", "run", "signature")}
        entry.opinion = {"answer": answer, "reply": reply, "doubtful": doubtful}
        entry.reading = {"answer": by_rules, "rule": rule, "doubtful": rules_doubt}

    def exported_answer(self, entry: Entry) -> str | None:
        """As it was before pandas, R or a spreadsheet saved the export again."""
        gold, options = entry.item.gold, entry.item.options
        answer = self.word("extracted" if entry.override else "answer")
        verdict = self.word("correct")
        if answer == "NA" and answer not in options and (options or (gold and not verdict)):
            answer = None
        if entry.override:
            kept = entry.override.answer
            return (
                kept if kept and answer and _resaved(kept, answer) else _as_option(answer, options)
            )
        if self.is_true("correct") and gold and _resaved(gold, answer or ""):
            return answer if not options and same_text(answer or "", gold, entry.match) else gold
        return _as_option(answer or (self.blanked(options) if verdict else None), options)

    def gold(self, options: list[str]) -> str | None:
        gold = self.word("gold")
        is_missing = gold is None or (gold == "NA" and self.is_export and gold not in options)
        return self.blanked(options) if is_missing and options else gold

    def blanked(self, options: list[str]) -> str | None:
        """The option that an export's empty cell must have held."""
        found = [option for option in options if option in _BLANKED]
        return found[0] if self.is_export and len(found) == 1 else None


def _holds_numbers(found: Response) -> bool:
    """Whether what it says of continuations can be read."""
    top: list[Any] = found.get("top", [["", 0]])
    if not top or not all(type(t) is list and len(t) == 2 and type(t[0]) is str for t in top):
        return False
    values = [
        *dict(top).values(),
        *found.get("logps", {}).values(),
        *found.get("ranks", {}).values(),
    ]
    return all(isinstance(value, int | float) and math.isfinite(value) for value in values)


def _resaved(original: str, text: str) -> bool:
    """Whether saving again can do this: True becomes TRUE, 4 becomes 4.0, and 007 becomes 7."""
    try:
        return float(original) == float(text)
    except ValueError:
        return fold(original).strip() == fold(text).strip() or (not text and original in _BLANKED)


def _as_option(text: str | None, options: list[str]) -> str | None:
    if not text or text in options:
        return text or None
    same = [option for option in options if _resaved(option, text)]
    return same[0] if len(same) == 1 else text
