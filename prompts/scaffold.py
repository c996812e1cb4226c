"""A first study over a user's table, from a look at its columns."""

import filecmp
import json
import os
import shutil
import string
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from probedeck.errors import InputError, suggest
from probedeck.prompts.cells import column_name, meaning, parse_options, template_name
from probedeck.prompts.editing import create_file
from probedeck.prompts.golds import value_of
from probedeck.prompts.item import spell
from probedeck.prompts.readers.tables import read_table
from probedeck.prompts.source import Source
from probedeck.prompts.study import AS_LISTED, Study
from probedeck.prompts.studyfile import load_study, parse_study

_GOLDS = (
    *("gold", "gold_label", "correct_answer", "answer", "correct", "label", "target"),
    *("expected", "answerkey"),
)
_GIVEAWAYS = {"gold", "answer", "answers", "correct", "solution", "explanation", "rationale"}
"""Words in the name of a column that could give the answer away."""
_KEYS = ("id", "item_id", "item", "idx", "index", "uid")
MOST_OPTIONS, MOST_LEVELS, LONGEST_LEVEL = 10, 20, 40


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shown(column: str) -> str:
    return f"{{{{ {template_name(column)} }}}}"


class Columns:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self.encoding = path, encoding
        table = read_table(path, _GOLDS, encoding, lambda _: None)
        self._rows = [row.values for row in table.rows]
        self.names = table.columns
        self.values = {
            name: list(dict.fromkeys(spell(row.get(name)).strip() for row in self._rows))
            for name in self.names
        }

    def named(self, name: str) -> str:
        if column_name(name) not in self.names:
            raise InputError(f"{self.path} has no column {name!r}. {suggest(name, self.names)}")
        return column_name(name)

    def _recurs(self, name: str, most: int) -> bool:
        # A slip in one cell must not turn a condition into part of the prompt.
        own = {unicodedata.normalize("NFKC", v).casefold().rstrip(".") for v in self.values[name]}
        few = 1 < len(own) <= min(most, max(2, len(self._rows) // 2))
        return few and len(own) < len(self._rows) and max(map(len, own)) <= LONGEST_LEVEL

    def likely_gold(self) -> str | None:
        found = [name for name in _GOLDS if name in self.names]
        # Beside another candidate, these in `correct` say whether someone was right.
        marks = {"", "0", "1", "true", "false", "yes", "no"}
        if len(found) > 1 and {v.lower() for v in self.values.get("correct", "?")} <= marks:
            found.remove("correct")
        return next(iter(found), None)

    def likely_factors(self, gold: str | None) -> list[str]:
        taken = {gold, *self._option_columns()}
        factors = [
            n
            for n in self.names
            if n not in taken and self._recurs(n, MOST_LEVELS) and self._is_filled(n)
        ]
        return factors if self._inputs(gold, factors) else []

    def _option_columns(self) -> list[str]:
        """One that lists the options, or one for each option."""
        for name in ("options", "choices"):
            if name in self.names:
                return [name]
        for stem in ("", "option_", "option", "choice_", "choice", "answer_"):
            for marks in (string.ascii_lowercase, string.digits, string.digits[1:]):
                run = [stem + mark for mark in marks]
                count = next((n for n, name in enumerate(run) if name not in self.names), len(run))
                if count > 1:
                    return run[:count]
        return []

    def _key(self) -> str | None:
        unique = (n for n in _KEYS if len(self.values.get(n, ())) == len(self._rows) > 1)
        return next(unique, None)

    def _is_filled(self, name: str) -> bool:
        """A column that is mostly empty holds remarks."""
        return 2 * sum(bool(spell(row.get(name)).strip()) for row in self._rows) >= len(self._rows)

    def _inputs(self, gold: str | None, factors: Sequence[str]) -> list[str]:
        """The columns for the prompt."""
        taken = {gold, *_KEYS, *_GOLDS, *factors, *self._option_columns()}
        if gold:
            taken |= {name for name in self.names if _GIVEAWAYS & set(name.split("_"))}
        rest = [name for name in self.names if name not in taken and self._is_filled(name)]
        words = [n for n in rest if any(isinstance(meaning(v), str) for v in self.values[n])]
        return words or rest

    def _gold(self, gold: str, columns: list[str]) -> str:
        """A gold that is not one of its row's options is taken for a letter or a position."""
        try:
            listed = [
                parse_options(row.get(columns[0]))
                if len(columns) == 1
                else [spell(row.get(n)).strip() for n in columns]
                for row in (self._rows if columns else ())
            ]
        except ValueError:
            listed = []  # Loading the study names the row at fault.
        golds = [spell(row.get(gold)).strip().casefold() for row in self._rows]
        if all(g in map(str.casefold, own) for g, own in zip(golds, listed, strict=False)):
            return _shown(gold)
        name, size = template_name(gold), max(map(len, listed))
        if set(golds) <= set(string.ascii_lowercase[:size]):
            places = ", ".join(f"'{m}': {n}" for n, m in enumerate(string.ascii_uppercase[:size]))
            return f"{{{{ {AS_LISTED}[{{{places}}}[{name} | trim | upper]] }}}}"
        for first, witness in ((0, "0"), (1, str(size))):
            if witness in golds and set(golds) <= set(map(str, range(first, size + first))):
                return f"{{{{ {AS_LISTED}[({name} | int){' - 1' * first}] }}}}"
        return _shown(gold)

    def study_text(self, file: str, gold: str | None, factors: Sequence[str]) -> str:
        columns, inputs = self._option_columns(), self._inputs(gold, factors)
        if not (inputs := inputs or [name for name in factors if name != gold]):
            raise InputError(f"{self.path} has no column left to make a prompt from. Add one.")
        options: object = columns[0] if len(columns) == 1 else list(map(_shown, columns))
        if gold and not columns and self._recurs(gold, MOST_OPTIONS) and all(self.values[gold]):
            # Spellings that differ in case alone are one option, as they are to a gold.
            options = sorted({v.casefold(): v for v in reversed(self.values[gold])}.values())
        prompt = [f"{n.replace('_', ' ').capitalize()}: {_shown(n)}" for n in inputs]
        prompt += ['Choose one of: {{ options | join(", ") }}.'] * bool(options)
        numeric = (
            bool(gold)
            and not options
            and all(value_of(v) is not None for v in self.values[gold or ""])
        )
        key = self._key()
        lines = [
            f"description = {_toml(f'The rows of {self.path.name}')}",
            "",
            "# Anything in {{ braces }} is Jinja, and can name a column.",
            *[f"options = {_toml(options)}"] * bool(options),
            *['kind = "number"'] * numeric,
            *([f"gold = {_toml(self._gold(gold, columns))}"] if gold else []),
            "# Tables are grouped by these, and samples take equally from each group.",
            f"group_by = {_toml(list(factors[:2]))}",
            f"max_new_tokens = {16 if options else 128}",
            "",
            "[data]",
            f"file = {_toml(file)}",
            *[f"encoding = {_toml(self.encoding)}"] * bool(self.encoding),
            *[f"key = {_toml([key])}"] * bool(key),
            f"factors = {_toml(list(factors))}",
            "",
            "# End right after the last character that the model should see.",
            "[templates]",
            'plain = """',
            *(_toml(each)[1:-1].replace('\\", \\"', '", "') for each in prompt),
            'Answer:"""',
        ]
        return "\n".join(lines) + "\n"


def create_study(
    path: Path, columns: Columns, gold: str | None, factors: Sequence[str]
) -> tuple[Study, Path | None]:
    """The new study, and the copy of the table if one had to be made.

    A study reads only inside its own folder. Nothing is written unless every row makes an item."""
    folder, table = path.absolute().parent.resolve(), columns.path.resolve()
    copy = None if table.is_relative_to(folder) else folder / columns.path.name
    text = columns.study_text((copy or table).relative_to(folder).as_posix(), gold, factors)
    trial = parse_study(Source("the new study", text), table)
    if not trial.is_huge:
        list(trial.items())
    if copy and os.path.lexists(copy) and not filecmp.cmp(copy, table, shallow=False):
        raise InputError(f"{copy} exists and is another table. Put the study beside {table}.")
    create_file(path, text)
    if copy and not copy.exists():
        shutil.copyfile(table, copy)
    return load_study(str(path.absolute())), copy
