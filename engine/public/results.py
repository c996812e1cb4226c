"""A stored run."""

import os
from collections.abc import Sequence
from typing import Any

from tinydb import TinyDB

from probedeck.engine.analysis import export
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.learning import history_table
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.strategies import heuristics
from probedeck.engine.core.spec import spec_of
from probedeck.engine.public.arguments import (
    Filter,
    approver,
    names_of,
    settings_of,
    where_of,
)
from probedeck.engine.runs import reextraction
from probedeck.engine.runs.finding import find_run, open_results, summary, with_parts
from probedeck.engine.runs.reextraction import apply_reextraction
from probedeck.engine.runs.results import Results
from probedeck.engine.services.runs import wait
from probedeck.engine.services.secondreading import read_again
from probedeck.errors import InputError, warn_user
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


class Run:
    """A stored run. Its methods return what the commands of the same name print with --json."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._store = folder, Store(folder.path.parent.parent)
        self.id = folder.id

    def __repr__(self) -> str:
        return "<Run {id}: {study}, {model}, {status}>".format(**self.summary())

    def _results(self) -> Results:
        return open_results(self._store, self._folder)

    def summary(self) -> Doc:
        return summary(self._folder)

    def wait(self) -> "Run":
        """What the command would warn of becomes a Python warning."""
        wait(self._folder)
        for part in with_parts(self._store, [self._folder]):
            state = wait(part)
            for text in filter(None, [spec_of(part).caveat, *state.warnings]):
                warn_user(f"Run {part.id}: {text}")
            if state.errors:
                warn_user(f"Run {part.id}: {state.errors:,} records are errors, and no answers.")
        return self

    def report(
        self,
        by: str | Sequence[str] = (),
        where: Filter = None,
        *,
        cluster: str | None = None,
        chance: bool = False,
        measure: str | None = None,
        contrast: str | Sequence[str] = (),
        on: str | Sequence[str] = (),
    ) -> list[Doc]:
        options = cluster, chance, measure, names_of(contrast), names_of(on)
        return report(self._results(), names_of(by), where_of(where), *options).rows

    def compare(
        self,
        other: "Run | str",
        by: str | Sequence[str] = (),
        where: Filter = None,
        *,
        on: str | Sequence[str] = (),
        measure: str | None = None,
    ) -> list[Doc]:
        if isinstance(other, str):
            other = Run(find_run(self._store, other))
        first, second, both = self._results(), other._results(), where_of(where)
        return compare(first, second, names_of(by), (both, both), names_of(on), measure).rows

    def heuristics(self, where: Filter = None) -> list[Doc]:
        return heuristics(self._results(), where_of(where)).rows

    def reextract(
        self,
        study: str | os.PathLike[str] | None = None,
        *,
        scoring: str | None = None,
        reader: str | os.PathLike[str] | None = None,
        yes: bool = False,
        **settings: Any,
    ) -> list[Doc]:
        """Read the answers again, and return those that changed. `settings` are the reader's."""
        if settings and reader is None:
            raise InputError(f"{next(iter(settings))} is for a second reader. Give reader=MODEL.")
        results = self._results()
        plan = reextraction.preview_present(results, os.fspath(study) if study else None, scoring)
        if reader is not None:
            chosen = settings_of(model=reader, **settings)
            plan = read_again(
                self._store, results, plan, chosen, approver(yes), lambda run: Run(run).wait()
            )
        changes = plan.changed_answers()
        apply_reextraction(results, plan)
        return changes

    def correlate(
        self,
        other: "Run | str",
        measure: str | None = None,
        by: str | Sequence[str] = (),
        where: Filter = None,
        *,
        on: str | Sequence[str] = (),
        columns: str | Sequence[str] = (),
    ) -> list[Doc]:
        """`other` is a column of the run's data, "FILE:COLUMN", or another run. `columns` names
        those of a file that has no header."""
        against = other._results() if isinstance(other, Run) else other
        options = names_of(by), where_of(where), names_of(on), names_of(columns)
        return correlate(self._results(), against, measure, *options).table.rows

    def history(
        self,
        by: str | Sequence[str] | None = None,
        where: Filter = None,
        *,
        measure: str | None = None,
    ) -> list[Doc]:
        names = None if by is None else names_of(by)
        return history_table(self._store, self._folder, measure, names, where_of(where)).rows

    def frame(self, level: str | None = None) -> Any:
        """A pandas data frame of the exported records, with a column for each factor; or a tidy
        one, with a row for each item, option, region, word or token."""
        import pandas

        results = self._results()
        rows = export.tidy([results], level) if level else export.flattened(results, results.rows)
        frame = pandas.DataFrame(rows)
        is_ours = level in (None, "item") and {type(row.get("correct")) for row in rows} <= {
            bool,
            type(None),
        }
        return frame.astype({"correct": "boolean"}) if "correct" in frame and is_ours else frame

    def records(self) -> TinyDB:
        """The raw records, read-only, for TinyDB's `Query`."""
        return self._results().folder.table("records")
