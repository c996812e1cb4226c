"""What each column of a user's table is for. `new --data`, `import` and `finetune` all ask here."""

import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, takewhile
from operator import contains, eq
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.item import Factors, Value, spell
from probedeck.prompts.tables.answerkey import AnswerKey
from probedeck.prompts.tables.reading import Row, Table
from probedeck.prompts.values.cells import (
    MISSING,
    Column,
    is_number,
    loosely,
    parse_literal,
)

_IDS = ("id", "item_id", "item", "idx", "index", "uid")
_WHOLE_PROMPTS = ("prompt", "input")
_PROMPT_PARTS = ("instruction", "context", "passage", *_WHOLE_PROMPTS, "question")
TEXTS = (*_PROMPT_PARTS, "sentence", "text", "query", "problem")
_SURE_GOLDS = ("gold", "gold_label", "gold_answer", "correct_answer", "ground_truth")
_GOLDS = ("answer", "answers", "correct", "label", "target", "expected", "answerkey", "reference")
PAIRS = {"input": "target", "prompt": "completion"}
"""The customary names of a prompt and its gold."""
_REPLIES = ("output", "completion", "response")
"""What a model said, or in a table of items what it should say."""
_OUTPUTS = (*_REPLIES, "prediction", "pred", "generation", "model_output", "model_answer")
NAMES = {*TEXTS, *_SURE_GOLDS, *_GOLDS, *_OUTPUTS, "options", "choices", "messages"}
"""The names that tell a table's header from its title."""
_GIVEAWAYS = {"gold", "answer", "answers", "correct", "solution", "explanation", "rationale"}
"""Words in the name of a column that could give the answer away."""
_WORD = re.compile(r"[\w./+-]{0,23}\w", re.ASCII)
_RATINGS = re.compile(r"[\d.,;|\[\] ]+")
FEW_LEVELS, MOST_LEVELS, LONGEST_LEVEL, LONGEST_CONDITION = 20, 100, 60, 40
MOST = 0.9
"""Of the rows, where the rest may be slips."""


@dataclass(frozen=True)
class Stated:
    """What the user says about a table, where that is not left to its names and cells."""

    encoding: str | None = None
    columns: Sequence[str] = ()
    """The names for a table without a header."""
    gold: str | None = None
    """Empty for no gold."""
    gold_as: str | None = None
    output_column: str | None = None
    kind: str | None = None
    options: Sequence[str] | None = None
    """Their columns, or fixed words. Empty for no options."""

    def flags(self) -> list[str]:
        given = vars(self) | {n: ",".join(getattr(self, n) or ()) for n in ("columns", "options")}
        return [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value]


UNSTATED = Stated()


@dataclass(frozen=True)
class Roles:
    id: str | None
    prompt: list[str]
    system: str | None
    key: AnswerKey
    """The columns of the gold and the options, and how to read them."""
    rival_golds: list[str]
    output: str | None
    factors: list[str]
    """The columns that look like conditions."""
    rest: list[str]
    """Every column but the prompt's, the gold, a list of options and the output."""

    def require_sure(self, naming_the_gold: str) -> None:
        """A guess can be seen and mended in a study file, but not in an import or a finetune."""
        name = self.key.table.name
        if self.rival_golds:
            golds = " or ".join([self.key.gold or "", *self.rival_golds])
            raise InputError(f"In {name}, the gold could be the column {golds}. {naming_the_gold}")
        guessed = [column for column in self.prompt if column not in TEXTS]
        if guessed and (len(self.prompt) > 1 or is_named_only(self.key.table.cells(guessed[0]))):
            raise InputError(
                f"{name} has no column 'prompt' or 'input', and {', '.join(self.prompt)} may not "
                "be the whole prompt. Add that column, or write a study with `probedeck new STUDY "
                "--data FILE`."
            )

    def prompt_of(self, row: Row) -> str:
        parts = [self.key.table.text(row, name) or "" for name in self.prompt]
        trimmed = (re.sub(r"\A(\s*\n| (?=\S))", "", part.rstrip()) for part in parts)
        return parts[0] if len(parts) == 1 else "\n\n".join(filter(None, trimmed))


def assign_roles(
    table: Table,
    stated: Stated,
    has_outputs: bool = False,
    prompt_from: Collection[str] = (),
) -> Roles:
    """Of a table of items, or with `has_outputs` of one that holds a model's replies to them.
    `prompt_from` names the only columns that the prompt may be made of."""
    columns = Columns(table)
    gold = stated.gold and table.named(stated.gold)
    output = columns.output(stated.output_column, gold) if has_outputs else None
    # Beside a reply that was only guessed to be the output, another is as likely its raw form.
    passed = _REPLIES if has_outputs and not stated.output_column else ()
    golds = columns.golds([output, *passed], has_outputs) if gold is None else [gold]
    gold = next(filter(None, golds), None)
    systems = [name for name in ("system", "system_prompt") if name in columns.names]
    system = next((name for name in systems if not is_named_only(columns.cells(name))), None)
    free = [name for name in columns.names if name not in (gold, output, system)]
    if (options := stated.options) is None:
        options = columns.option_columns(gold, free, is_sent=has_outputs or bool(prompt_from))
    key = AnswerKey.among(table, gold, options, stated.gold_as)
    free = [name for name in free if name not in key.columns]
    if prompt_from:
        prompt, factors = columns.once([name for name in free if name in prompt_from]), []
    else:
        factors = [*filter(columns.is_condition, free)]
        others = [name for name in free if name not in factors or name == "instruction"]
        prompt = columns.prompt(others, bool(gold)) or [name for name in factors if name != gold]
    listing = key.columns if len(key.columns) == 1 else []
    rest = [name for name in columns.names if name not in (gold, output, system, *prompt, *listing)]
    return Roles(columns.id(has_outputs), prompt, system, key, golds[1:], output, factors, rest)


def kept_columns(table: Table, names: Sequence[str]) -> list[tuple[Factors, dict[str, Any]]]:
    """Each row's factors and notes, where no study says which are which. Ratings and whatever is
    no single value are notes, and a column `factors` can hold several by name."""
    table.infer_types(names)
    ratings = {n for n in names if _is_measurement(n, table.cells(n))}
    kept = []
    for row in table.rows:
        factors, notes = Factors(), dict[str, Any]()
        for name, cell in _unnested(table, row, names).items():
            if is_level(cell):
                (notes if name in ratings else factors)[name] = cell
            elif cell is not None:
                notes[name] = spell(cell)
        kept.append((factors, notes))
    return kept


def _unnested(table: Table, row: Row, names: Sequence[str]) -> dict[str, Any]:
    cells = {name: row.values.get(name) for name in names}
    if not spell(nested := cells.get("factors")).startswith("{"):
        return cells
    nested = nested if isinstance(nested, dict) else parse_literal(spell(nested), None)
    if not isinstance(nested, dict):
        raise table.error(row, "factors must be a JSON object. Correct or rename it.")
    return {spell(name): cell for name, cell in nested.items()} | cells | {"factors": None}


def is_level(value: object) -> bool:
    return isinstance(value, Value) and not (isinstance(value, int) and abs(value) >= 2**63)


def _is_measurement(name: str, cells: Sequence[Any]) -> bool:
    """Numbers of many values, as ratings are, unless they number the items or the subjects."""
    if is_an_id(name) or len(set(map(spell, cells))) <= FEW_LEVELS:
        return False
    return Column.of(cells).kind == "number"


def groups_rows(name: str, cells: Sequence[Any]) -> bool:
    """Whether a column could be a factor: short values that recur."""
    if name in ("gold", "options") or not all(c is None or isinstance(c, Value) for c in cells):
        return False
    levels = {spell(cell).strip() for cell in cells}
    recur = len(levels) <= min(MOST_LEVELS, max(1, len(cells) // 2))
    return recur and max(map(len, levels)) <= LONGEST_LEVEL and not _is_measurement(name, cells)


def is_named_only(cells: Iterable[Any]) -> bool:
    """Whether these only name something, as `baseline` under `system` or `on` under `thinking`."""
    texts = {spell(cell).strip() for cell in cells} - {""}
    return bool(texts) and all(map(_WORD.fullmatch, texts))


def is_an_id(name: str) -> bool:
    return name.rpartition("_")[2] in (*_IDS, "subject", "participant")


def _series() -> Iterator[tuple[str, Iterable[str]]]:
    """The ways of naming a column for each option, each with its stem."""
    for stem in ("option", "choice", "answer", "ans", "ending", "sol", ""):
        for marks in (string.ascii_lowercase, string.digits, string.digits[1:]):
            yield from ((stem, [stem + gap + mark for mark in marks]) for gap in ("", "_"))


class Columns:
    """Judges the columns of a table by their names and cells."""

    def __init__(self, table: Table) -> None:
        self.table, self.names, self.size = table, table.columns, len(table.rows)
        self.cells = cache(table.cells)
        self.texts = cache(table.texts)
        self.folded = cache(lambda name: [text.casefold() for text in self.texts(name)])

    def _among(self, names: Iterable[str], but: Collection[str | None] = ()) -> list[str]:
        return [name for name in names if name in self.names and name not in but]

    def output(self, stated: str | None, gold: str | None) -> str | None:
        if stated:
            return self.table.named(stated)
        found = self._among(_OUTPUTS, [gold])
        if len(found) > 1 and "output" not in found:
            raise InputError(
                f"In {self.table.name}, the output could be the column {' or '.join(found)}. "
                "Choose one with --output-column."
            )
        return next(iter(found), None)

    def golds(self, taken: Collection[str | None], has_outputs: bool) -> list[str]:
        """The columns that could be the gold, the likeliest first."""
        customary = [gold for name, gold in PAIRS.items() if name in self.names]
        if sure := self._among([*_SURE_GOLDS, *customary], taken):
            return sure[:1]
        found = self._among([*_GOLDS, *_REPLIES], taken)
        if "correct" in found and (has_outputs or len(found) > 1):
            is_binary = set(self.texts("correct")) <= {"", "0", "1", "0.0", "1.0"}
            if is_binary or self.table.column("correct").kind == "truth":
                found.remove("correct")  # It says whether someone was right.
        return found

    def id(self, has_outputs: bool) -> str | None:
        if has_outputs:  # Files are paired by it, and a row's number would pair different items.
            return "id" if "id" in self.names else None
        names = [*self._among(_IDS), *(n for n in self.names if n.endswith("_id"))]
        return next((n for n in names if len(set(self.texts(n))) == self.size > 1), None)

    def option_columns(self, gold: str | None, free: list[str], is_sent: bool) -> list[str]:
        """One that lists the options, or one for each option. With `is_sent`, a column `prompt`
        is all that a model saw."""
        for name in ("options", "choices", "endings"):
            if name in free and not is_named_only(self.cells(name)):
                return [name]
        for stem, names in _series():
            if len(run := list(takewhile(free.__contains__, names))) < 2:
                continue
            if stem in ("option", "choice") or (not gold and (stem or len(run) > 2)):
                return run
            # Columns a and b are as often two numbers to add, or two sentences to compare.
            ways = AnswerKey(self.table, gold, run).ways if gold else []
            if ways and (stem or len(run) > 2 or not self._is_number(gold or "")):
                return run
        if is_sent and "prompt" in free:
            # What the model was not shown is no option, but maybe another model's answer.
            free = [name for name in free if self._share(contains, "prompt", name) > MOST]
        return self._holding(gold, free) if gold else []

    def _is_number(self, name: str) -> bool:
        return self.table.column(name).kind == "number"

    def _holding(self, gold: str, free: Collection[str]) -> list[str]:
        """Whatever their names, the columns of which just one holds each row's gold. A few rows
        may be slips, which are then named. Of several such sets, neighbours near the gold win."""
        if self._is_number(gold):
            return []
        held = [n for n in free if n not in _PROMPT_PARTS and 0 < self._share(eq, gold, n) < 1]

        def fit(names: Sequence[str]) -> tuple[float, int, int]:
            rows = zip(self.folded(gold), *map(self.folded, names), strict=True)
            share = sum(own.count(right) == 1 for right, *own in rows) / self.size
            first, last, own = map(self.names.index, (names[0], names[-1], gold))
            return share, len(names) + first - last, -abs(own - last)

        sets = (each for n in range(2, 9) for each in combinations(held[:8], n))
        best = max(sets, key=fit, default=())
        return list(best) if best and fit(best)[0] > MOST else []

    def _share(self, test: Callable[[str, str], bool], one: str, other: str) -> float:
        return sum(map(test, self.folded(one), self.folded(other))) / self.size

    def _asks(self, name: str) -> bool:
        return 2 * sum(text.endswith("?") for text in self.texts(name)) > self.size

    def _holds(self, whole: str, part: str) -> bool:
        return all(map(contains, self.texts(whole), self.texts(part)))

    def _is_filled(self, name: str) -> bool:
        """A column that is mostly empty holds remarks."""
        return 2 * sum(map(bool, self.texts(name))) >= self.size

    def is_condition(self, name: str) -> bool:
        if name == "instruction" or (name in TEXTS and not is_named_only(self.cells(name))):
            return False
        if self._asks(name):
            return False
        # A slip in one cell must not turn a condition into part of the prompt.
        folded = list(map(loosely, self.texts(name)))
        few = 1 < len(set(folded)) <= FEW_LEVELS and max(map(len, folded)) <= LONGEST_CONDITION
        return few and self._is_filled(name) and groups_rows(name, folded) and self._is_flat(name)

    def _is_flat(self, name: str) -> bool:
        return not any(isinstance(cell, list | dict) for cell in self.cells(name))

    def prompt(self, free: list[str], has_gold: bool) -> list[str]:
        free = [name for name in free if self._is_flat(name) and any(self.texts(name))]
        parts = [name for name in free if name in _PROMPT_PARTS]
        if any(name in parts for name in (*_WHOLE_PROMPTS, "instruction")):
            if 2 * len(set(zip(*map(self.texts, parts), strict=True))) > self.size:
                return self.once(parts)
            # So few different prompts may be instructions for a text in another column.
            if set(parts) & set(_WHOLE_PROMPTS):
                return self.once([name for name in free if name in TEXTS])
        shown = [name for name in free if name in TEXTS or self._may_be_shown(name, has_gold)]
        words = [name for name in shown if name in TEXTS or self._has_words(name)]
        return self.once(words or shown)

    def _has_words(self, name: str) -> bool:
        """Not ratings, nor lists of them, even if a few cells hold a remark."""
        texts = [text for text in self.texts(name) if text not in MISSING]
        return 2 * sum(is_number(t) or bool(_RATINGS.fullmatch(t)) for t in texts) < len(texts)

    def _may_be_shown(self, name: str, has_gold: bool) -> bool:
        if has_gold and {*_GIVEAWAYS, *_OUTPUTS} & set(name.split("_")):
            return False
        is_title = len(set(self.texts(name))) == 1 < self.size and is_named_only(self.cells(name))
        return self._is_filled(name) and not (is_title or name in _GOLDS or is_an_id(name))

    def once(self, names: list[str]) -> list[str]:
        """The instruction first, and without the parts that a whole prompt already holds."""
        if whole := next((name for name in _WHOLE_PROMPTS if name in names), None):
            names = [name for name in names if name == whole or not self._holds(whole, name)]
        return sorted(names, key=lambda name: name != "instruction")
