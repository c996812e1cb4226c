"""Columns by their headings. A study holds `Word Class` as `word_class`, and both must work."""

from collections.abc import Iterable
from dataclasses import replace

from probedeck.engine.analysis.render.table import Table, factor_columns
from probedeck.engine.runs.results import Results
from probedeck.prompts.selection import Where
from probedeck.prompts.values.cells import stored_heading


class Headings:
    def __init__(self, *runs: Results, others: Iterable[str] = ()) -> None:
        self._known = [name for run in runs for row in run.rows[:1] for name in row.columns]
        self._known += others

    def stored(self, name: str) -> str:
        return stored_heading(name, self._known)

    def names(self, typed: Iterable[str]) -> list[str]:
        return list(map(self.stored, typed))

    def where(self, typed: Where | None) -> Where:
        return {self.stored(name): levels for name, levels in (typed or {}).items()}

    def restored(self, table: Table, by: list[str]) -> Table:
        """A table whose first columns are `by`, with those named as they were typed."""
        if self.names(by) == by:
            return table
        rows = [
            row | {"factors": {name: row["factors"][self.stored(name)] for name in by}}
            for row in table.rows
        ]
        return replace(table, columns=[*factor_columns(by), *table.columns[len(by) :]], rows=rows)
