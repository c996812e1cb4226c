"""Filters on items that no model has seen: by any of their columns, or by a formula of those."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.formulas.nodes import FormulaError, Node
from probedeck.prompts.formulas.parsing import Expression
from probedeck.prompts.formulas.records import RecordScope
from probedeck.prompts.item import StoredItem, columns_of, distinct, label_of, spell
from probedeck.prompts.selection import Where, check_factors, resolve_where
from probedeck.prompts.study.data import item_columns
from probedeck.prompts.study.measures import formula_texts
from probedeck.prompts.values.cells import Column, stored_column
from probedeck.prompts.values.headings import stored_heading

OF_AN_ITEM = ("gold", "golds", "options", "id", "item", "model_item")


class Filter:
    def __init__(self, where: Where, columns: Collection[str], source: Source | None) -> None:
        top = source.parse() if source and where else {}
        measures = formula_texts(source, top, "measures") if source else {}
        self._item_by = item_columns(source, top, columns)
        self._tests = [(text, _read(text, columns, measures), own) for text, own in where.items()]
        nodes = (node for _, root, _ in self._tests for node in root.walk())
        self.names = {node.name for node in nodes if node.kind == "name"} | {*self._item_by}
        """What it needs of an item."""

    def passing(self, docs: Sequence[StoredItem]) -> list[StoredItem]:
        @cache
        def meaning(name: str) -> Column:
            cells = distinct(own[name] for own in map(columns_of, docs) if name in own)
            return stored_column(name, cells, docs)

        scopes = [_Scope(doc, meaning, self._item_by) for doc in docs]
        tests = [taken(*test, lambda n: list(map(n.evaluate, scopes))) for test in self._tests]
        return [doc for doc, *kept in zip(docs, *tests, strict=True) if all(kept)]


def taken(
    text: str, root: Node, wanted: list[str], cells_of: Callable[[Node], Sequence[Any]]
) -> list[bool]:
    """Which rows one clause of a filter takes."""
    cells = cells_of(root.as_filter() if wanted == ["true"] else root)
    held = [True, False] if root.is_test else distinct(c for c in cells if c is not None)
    levels = set(resolve_where({text: wanted}, {text: held})[text]) if cells else ()
    return [spell(cell) in levels for cell in cells]


class _Scope(RecordScope):
    def __init__(self, doc: StoredItem, meaning: Callable[[str], Column], by: list[str]) -> None:
        super().__init__(doc)
        self._doc, self._meaning, self._item_by = doc, meaning, by

    def column(self, name: str, cell: str) -> Column:
        return self._meaning(name)

    def own(self, name: str) -> Any:
        return label_of(self._doc, self._item_by) if name == "item" else super().own(name)


def _read(text: str, columns: Collection[str], measures: Mapping[str, str]) -> Node:
    if (name := stored_heading(text, columns, [*OF_AN_ITEM, *measures])) in columns:
        return Node("name", name, text, 0)
    try:
        root = Expression(text, columns, measures).root
    except FormulaError:
        if re.fullmatch(r"[\w.-]*", text):
            check_factors([text], columns)
        raise
    for node in root.walk():
        name = str(node.name).removeprefix("factor_")
        is_later = not (name in columns or name in OF_AN_ITEM or name.startswith("each "))
        if node.kind in ("reading", "aggregate", "condition") or (node.kind == "name" and is_later):
            raise node.error(
                "items are chosen by their own columns, before any model runs. Give this filter to "
                "`probedeck report`."
            )
    return root
