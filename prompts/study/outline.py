"""A study's main choices, read from its file and changed there, with all else left as it is."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.definition import AS_LISTED
from probedeck.prompts.study.editing import on_its_lines
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import parse_study
from probedeck.prompts.tables.answerkey import AROUND_A_MARK, WORKED, AnswerKey
from probedeck.prompts.tables.reading import Row, Table
from probedeck.prompts.tables.roles import Stated, assign_roles, groups_rows
from probedeck.prompts.values.headings import (
    stored_heading,
    written_in_template,
    written_name,
)

Changes = Mapping[Any, Any]
"""By a key, or its path. None takes the key out."""
DESIGN_ROWS = 200
ROTATION = "option_shift"
_ONE_COLUMN = re.compile(
    rf"{{{{ *(?:{AS_LISTED}\[(?:\(|{{.*}}\[)?)?(?P<name>\w+)"
    r"(?: \| int.*| \| trim\(.*upper]*|\[0]|\.split\('#.*)? *}}"
)
"""The golds that `_gold` writes."""
_OF_COLUMNS = ("group_by", "stratify_by", "balance_by", "item_by", "factors", "key")
"""The keys that list columns."""


def printed(column: str, columns: Sequence[str] = ()) -> str:
    return f"{{{{ {written_in_template(column, columns)} }}}}"


def _gold(key: AnswerKey, labels: Sequence[str]) -> str:
    name = written_in_template(key.gold or "", key.table.columns)
    bare = f"{name} | trim({AROUND_A_MARK!r}) | upper"
    if key.marks and key.marks[0].isdecimal():
        place = f"{name} | int" if key.marks[0] == "0" else f"({name} | int) - 1"
        return f"{AS_LISTED}[{place}]"
    if key.marks:
        return f"{AS_LISTED}[{ {mark: place for place, mark in enumerate(key.marks)} }[{bare}]]"
    if key.is_worked:
        return f"{name}.split({WORKED!r})[-1]"
    if key.are_lists:
        return f"{name}[0]"
    return bare if list(labels[:2]) == ["A", "B"] else name


@dataclass(frozen=True)
class Outline:
    """Each change gives another. One that makes no study can still be changed further."""

    base: Source
    table: Table
    """The user's rows, with a column for all that a template can name."""
    data: str | None = None
    encoding: str | None = None
    changes: Changes = field(default_factory=dict)

    @classmethod
    def of(cls, study: Study) -> "Outline":
        is_table = study.data and study.reads_table and not study.design.factors
        some = None if is_table else study.select(Selection(sample=DESIGN_ROWS), False)
        columns = study.data.columns if study.data else []
        names, rows = [*columns, *study.design.factors, *study.variables], list[Row]()
        for cell in (some or (study.data.rows if study.data else {})).values():
            seen = cell | (study.data.typed_cells(cell) if study.data else {})
            with suppress(InputError):  # The user may have come to mend just that.
                seen = study.context(cell) | seen if study.variables else seen
            cells = {n: c if isinstance(c := seen.get(n), list | dict) else spell(c) for n in names}
            rows.append(Row(len(rows) + 1, cells))
        table = Table(study.name, rows, False, unit="row")
        return cls(study.source, table, study.data_path, study.encoding)

    @cached_property
    def _columns(self) -> list[str]:
        return self.table.columns

    def _name(self, column: str) -> str:
        return written_name(column, self._columns)

    def changed(self, changes: Changes) -> "Outline":
        return replace(self, changes={**self.changes, **changes})

    def written(self, source: Source) -> str:
        import tomlkit

        document, top = tomlkit.parse(source.text), source.parse()
        for path, value in self.changes.items():
            *sections, name = [path] if isinstance(path, str) else path
            holder: Any = document
            old = top
            for section in sections:
                holder = (
                    holder.get(section, {}) if value is None else holder.setdefault(section, {})
                )
                old = old.get(section, {})
            if name in _OF_COLUMNS and isinstance(value, list):
                value = list(map(self._name, value))
            if value is None:
                holder.pop(name, None)
            elif old.get(name) != value:
                holder[name] = on_its_lines(value) if isinstance(value, str) else value
        if top.get("factors") and not document.get("factors"):
            del document["factors"]
        return tomlkit.dumps(document)

    @cached_property
    def source(self) -> Source:
        return Source(self.base.name, self.written(self.base))

    @cached_property
    def top(self) -> dict[str, Any]:
        return self.source.parse()

    @cached_property
    def study(self) -> Study:
        return parse_study(self.source, self.data, self.encoding)

    def listed(self, key: str, section: str = "") -> list[str]:
        holder = self.top.get(section, {}) if section else self.top
        names = self.source.expect_texts((key,), holder.get(key, []))
        known = [*self._columns, *self.worked_out]
        return [stored_heading(name, known) for name in names]

    @cached_property
    def _printing(self) -> dict[str, str]:
        return {printed(n, among): n for among in ((), self._columns) for n in self._columns}

    @property
    def gold(self) -> str | None:
        """Its column, unless it has none or is worked out in a way of the user's own."""
        found = _ONE_COLUMN.fullmatch(self.top.get("gold", ""))
        return self._printing.get(printed(found["name"])) if found else None

    @property
    def options(self) -> list[str]:
        """Their columns, or else their texts."""
        if isinstance(options := self.top.get("options", []), str):
            return self.listed("options")
        return [self._printing.get(text, text) for text in map(str, options)]

    @property
    def worked_out(self) -> list[str]:
        """The names that are no columns of the user's table."""
        return [*self.top.get("factors", ()), *self.top.get("variables", ())]

    @property
    def factors(self) -> list[str]:
        """A table's own, or else those that tables follow."""
        if "data" not in self.top or "reader" in self.top["data"]:
            return self.listed("group_by")
        if "factors" in self.top["data"]:
            return self.listed("factors", "data")
        columns = (name for name in self.table.columns if name not in self.worked_out)
        return [name for name in columns if groups_rows(name, self.table.cells(name))]

    def key(self, gold: str | None, options: Sequence[str]) -> AnswerKey:
        return AnswerKey.among(self.table, gold, options, None)

    def key_for(self, gold: str | None) -> AnswerKey:
        """Options are looked for anew, if the last gold's own values were all that it had."""
        key, prompts = self.key(gold, self.options), list(map(str, range(len(self.table.rows))))
        old = self.key(self.gold, ()).labels(prompts) if self.gold else []
        if not gold or self.options != old or (self.gold and not old):
            return key
        key = assign_roles(self.table, Stated(gold=gold)).key
        return replace(key, words=key.labels(prompts))

    def with_key(self, key: AnswerKey) -> "Outline":
        new = self.with_options(key).with_gold(key)
        is_factor = key.gold in self.listed("factors", "data")
        return new.with_factors([n for n in self.factors if n != key.gold]) if is_factor else new

    def with_gold(self, key: AnswerKey) -> "Outline":
        changes: dict[Any, Any] = {"gold": key.gold and f"{{{{ {_gold(key, key.words)} }}}}"}
        was_listed = self.top.get("also_accept") in (self.gold, self._name(self.gold or ""))
        if key.are_lists or not key.gold or was_listed:
            changes["also_accept"] = self._name(key.gold or "") if key.are_lists else None
        if self.top.get("kind") in (None, "number", "choice"):
            is_number = key.gold and key.is_number and not self.options
            changes |= {"kind": "number"} if is_number else {"kind": None, "tolerance": None}
        return self.changed(changes).changed(self._rotation(key))._following(self, [key.gold])

    def _rotation(self, key: AnswerKey) -> Changes:
        """A gold that is one of the options' own columns would always stand in the same place."""
        count = len(key.columns)
        shifts = list(range(count)) if key.gold in key.columns and count > 1 else None
        if self.top.get("counterbalance", ROTATION) != ROTATION or self.top.get("kind") == "pair":
            return {}
        return {"counterbalance": shifts and ROTATION, ("factors", ROTATION): shifts}

    def with_options(self, key: AnswerKey) -> "Outline":
        """A gold that is one column is read anew, since it may give their letters or positions."""
        texts = [printed(name, self._columns) for name in key.columns]
        own = self._name(key.columns[0]) if len(texts) == 1 else [*texts, *key.words]
        kind = "pair" if own and self.top.get("kind") == "pair" else None
        new = self.changed({"options": own or None} | ({"kind": kind} if own else {}))
        new = new._following(self, key.columns)
        return new.with_gold(key) if self.gold else new

    @property
    def shown(self) -> list[str] | None:
        """The columns of the first template, if it is still worded as it was first made."""
        own = self.top.get("templates", {}).get("plain")
        text = own.get("prompt", "") if isinstance(own, dict) else own or ""
        columns = list(filter(None, map(self._printing.get, re.findall(r"{{ \w+ }}", text))))
        return columns if text == self._prompt(columns) else None

    def _prompt(self, columns: Sequence[str]) -> str:
        if list(columns) == ["prompt"]:
            with suppress(InputError):
                given = zip(self.table.texts("prompt"), self.key(None, self.options).options)  # noqa: B905
                if all(option in prompt for prompt, own in given for option in own):
                    return printed("prompt")  # It is ready to be sent.
        headings = {name: f"{name.replace('_', ' ').capitalize()}: " for name in columns}
        lines = [(headings | {"instruction": ""})[n] + printed(n, self._columns) for n in columns]
        choice = ['Choose one of: {{ options | join(", ") }}.'] if self.options else []
        return "\n".join([*lines, *choice, "Answer:"])

    def with_prompt(self, columns: Sequence[str]) -> "Outline":
        path = ("templates", "plain", "prompt")
        is_table = isinstance(self.top["templates"]["plain"], dict)
        return self.changed({path if is_table else path[:2]: self._prompt(columns)})

    def _following(self, old: "Outline", hidden: Sequence[str | None]) -> "Outline":
        shown = old.shown
        return self if shown is None else self.with_prompt([n for n in shown if n not in hidden])

    def with_factors(self, columns: Sequence[str]) -> "Outline":
        """Tables follow the first two, unless the study names others that remain."""
        known = [*columns, *self.top.get("factors", ())]
        kept: dict[str, list[str]] = {
            key: [name for name in self.listed(key) if name in known]
            for key in ("group_by", "stratify_by", "balance_by")
            if key in self.top
        }
        by = kept.get("group_by", [])
        by = [*dict.fromkeys([*by, *columns])][: max(2, len(by))]
        return self.changed(kept | {"group_by": by}).changed({("data", "factors"): list(columns)})
