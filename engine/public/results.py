"""Stored runs, one at a time and together."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from tinydb import TinyDB

from probedeck.engine.analysis import export
from probedeck.engine.analysis.charts import chart_across
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.heuristics import heuristics
from probedeck.engine.analysis.presenting import By, Maker, presented, shared_grouping, tabulated
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.render.style import Style
from probedeck.engine.analysis.render.table import Table, save_table
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.reviewing import review_table
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.training_history import history_table
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.core.spec import spec_of
from probedeck.engine.public.arguments import (
    FilePath,
    Filter,
    Names,
    approver,
    names_of,
    settings_of,
    where_of,
)
from probedeck.engine.public.wording import public
from probedeck.engine.runs import reextraction, review
from probedeck.engine.runs.finding import find_run, find_runs, open_results, summary, with_parts
from probedeck.engine.runs.reextraction import apply_reextraction
from probedeck.engine.runs.results import Results
from probedeck.engine.services.runs import annotate, finish, halt_all, start_all, wait
from probedeck.engine.services.secondreading import read_again
from probedeck.errors import InputError, warn_user
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

Row = dict[str, Any]
"""Of a table, as its command prints it with --json."""
_UNSAID = ()
"""As `by`, it differs from an empty list, which pools a saved table too."""


@public
class Run:
    """A stored run. Its methods return what the commands of the same name print with --json."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._store = folder, Store(folder.path.parent.parent)
        self.id = folder.id

    def __repr__(self) -> str:
        return "<Run {id}: {study}, {model}, {status}>".format(
            **summary(self._folder, signed=False)
        )

    def _results(self) -> Results:
        return open_results(self._store, self._folder)

    def summary(self) -> Row:
        return summary(self._folder)

    def name(self, name: str | None = None, *, note: str | None = None) -> "Run":
        """Give it a name, a note or both. An empty text removes either."""
        annotate(self._store, self._folder, name, note)
        return self

    def wait(self) -> "Run":
        """What the command would warn of becomes a Python warning."""
        wait(self._folder)  # A finetune's evaluations are made as it ends.
        for part in with_parts(self._store, [self._folder]):
            state = wait(part)
            for text in filter(None, [spec_of(part).caveat, *state.warnings]):
                warn_user(f"Run {part.id}: {text}")
            if state.errors:
                errors = f"{state.errors:,} of its {state.items:,} records"
                warn_user(f"Run {part.id}: {errors} failed. `probedeck resume RUN` tries again.")
        return self

    def resume(self, *, budget: float | None = None) -> "Run":
        """Go on with it, try its errors again, and wait. `budget` is a new cap, in dollars."""
        start_all(self._store, [self._folder], budget)
        return self.wait()

    def finish(self) -> "Run":
        """End a finetune at its present step, and wait for its evaluation."""
        return Run(finish(self._store, self._folder)).wait()

    def report(
        self,
        by: Names = _UNSAID,
        where: Filter = None,
        *,
        cluster: str | None = None,
        chance: bool = False,
        measure: Names | None = None,
        contrast: Names = (),
        on: Names = (),
        overall: bool | None = None,
        output: FilePath | None = None,
        **style: Any,
    ) -> list[Row]:
        """`style` is for the file at `output`: rename, title, caption and latex_label."""
        results, names = self._results(), (names_of(contrast), names_of(on))

        def make(measure: str | None, by: By) -> Table:
            return report(results, by or (), where_of(where), cluster, chance, measure, *names)

        usual = partial(shared_grouping, [results], _measures(measure), names[0])
        return _rows(make, measure, by, overall, output, style, usual)

    def compare(
        self,
        other: "Run | str",
        by: Names = _UNSAID,
        where: Filter = None,
        *,
        on: Names = (),
        measure: Names | None = None,
        overall: bool | None = None,
        output: FilePath | None = None,
        **style: Any,
    ) -> list[Row]:
        if isinstance(other, str):
            other = Run(find_run(self._store, other))
        first, second, both = self._results(), other._results(), where_of(where)

        def make(measure: str | None, by: By) -> Table:
            return compare(first, second, by or (), (both, both), names_of(on), measure)

        usual = partial(shared_grouping, [first], _measures(measure))
        return _rows(make, measure, by, overall, output, style, usual)

    def heuristics(self, where: Filter = None) -> list[Row]:
        return heuristics(self._results(), where_of(where)).rows

    def review(
        self, where: Filter = None, *, audit: int | None = None, reader: bool = False
    ) -> list[Row]:
        return review_table(self._results(), where_of(where), audit, reader).rows

    def override(
        self, item: str, answer: str | float | None, note: str = "", *, repeat: int | None = None
    ) -> None:
        """Correct this output in every run of the store. None says that it has no answer."""
        row = review.find_row(results := self._results(), item, repeat)
        given = None if answer is None else review.parse_answer(row, str(answer))
        review.override(results, [(row, given)], note)

    def undo(self, item: str | None = None, *, repeat: int | None = None) -> None:
        """Take back an item's correction, or else the latest that holds in this run."""
        results = self._results()
        if item is None:
            review.undo(results)
        else:
            review.clear(results, [review.find_row(results, item, repeat)])

    def reextract(
        self,
        study: FilePath | None = None,
        *,
        scoring: str | None = None,
        reader: FilePath | None = None,
        yes: bool = False,
        **settings: Any,
    ) -> list[Row]:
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
        by: Names = (),
        where: Filter = None,
        *,
        on: Names = (),
        columns: Names = (),
    ) -> list[Row]:
        """`other` is a column of the run's data, "FILE:COLUMN", or another run. `columns` names
        those of a file that has no header."""
        against = other._results() if isinstance(other, Run) else other
        options = names_of(by), where_of(where), names_of(on), names_of(columns)
        return correlate(self._results(), against, measure, *options).table.rows

    def history(
        self, by: Names | None = None, where: Filter = None, *, measure: str | None = None
    ) -> list[Row]:
        return history_table(self._store, self._folder, measure, _by(by), where_of(where)).rows

    def frame(self, level: str | None = None) -> Any:
        """A pandas data frame of the exported records, with a column for each factor and measure;
        or a tidy one, with a row for each record ("item"), option, region, word or token."""
        import pandas

        results = self._results()
        rows = export.tidy([results], level) if level else export.for_frame(results)
        frame = pandas.DataFrame(rows)
        is_truth = all(isinstance(row.get("correct"), bool | None) for row in rows)
        is_ours = level in (None, "item") and is_truth
        return frame.astype({"correct": "boolean"}) if "correct" in frame and is_ours else frame

    def records(self) -> TinyDB:
        """The raw records, read-only, for TinyDB's `Query`."""
        return self._results().folder.table("records")


@public
class Experiment:
    """Some runs: an experiment's "@NAME", a run, or a list of runs, ids and names."""

    def __init__(
        self, runs: Run | str | Sequence[Run | str], store: FilePath | None = None
    ) -> None:
        self.runs: list[Run] = []
        given = [runs] if isinstance(runs, Run | str) else runs
        for are_runs, group in groupby(given, lambda each: isinstance(each, Run)):
            alike: list[Any] = list(group)  # Names are looked up together, in one pass.
            self.runs += alike if are_runs else map(Run, find_runs(Store(store), alike))
        if not self.runs:
            raise InputError("Give at least one run.")

    def __repr__(self) -> str:
        return f"<Experiment of {len(self.runs)} runs>"

    def _results(self) -> list[Results]:
        return [run._results() for run in self.runs]

    def wait(self) -> "Experiment":
        """A run that does not finish is a warning, since the others are still of use."""
        for run in self.runs:
            if (state := run.wait()._folder.state()).status != "done":
                model = spec_of(run._folder).settings.model
                warn_user(f"Run {run.id} on {model} is {state.status}. {state.reason or ''}")
        return self

    def pause(self) -> None:
        for run in reversed(self.runs):
            halt_all(run._store, [run._folder], "paused")

    def table(
        self,
        by: Names | None = None,
        where: Filter = None,
        *,
        measure: Names | None = None,
        against: Run | None = None,
        overall: bool | None = None,
        output: FilePath | None = None,
        **style: Any,
    ) -> list[Row]:
        runs, tests = self._results(), against._results() if against else True

        def make(measure: str | None, by: By) -> Table:
            return side_by_side(runs, by, where_of(where), measure, tests, depth=1)

        return _rows(make, measure, by, overall, output, style)

    def figure(
        self,
        path: FilePath,
        by: Names | None = None,
        where: Filter = None,
        *,
        measure: Names | None = None,
        kind: str | None = None,
        over: str | Sequence[float] | None = None,
        overall: bool = False,
        **style: Any,
    ) -> None:
        over = over if isinstance(over, str | None) else ",".join(map(str, over))
        options = _measures(measure), kind, over, overall, (own := _style(style))
        _, chart = chart_across(self._results(), _by(by), where_of(where), *options, depth=1)
        save_chart(chart, Path(path), own)

    def writeup(
        self,
        path: FilePath,
        by: Names | None = None,
        *,
        measure: str | None = None,
        title: str | None = None,
        sample: int = 100,
    ) -> None:
        write_up(self._results(), Path(path), title, _by(by), measure, sample)


def _rows(
    make: Maker,
    measure: Names | None,
    by: Names | None,
    overall: bool | None,
    output: FilePath | None,
    style: dict[str, Any],
    usual: Callable[[], By] | None = None,
) -> list[Row]:
    """The rows are those of --json, and the file is that of --output. Without `by`, the file gets
    the `usual` grouping. A table of several runs has none, and is wide."""
    own, is_for_people = _style(style), output and Path(output).suffix.lower() != ".csv"
    if style and not output:
        raise InputError(f"{next(iter(style))} is for a saved table. Give output=FILE.")
    with_all = overall if is_for_people else bool(overall)
    table = saved = tabulated(make, _measures(measure), _by(by), with_all)
    if output:
        if usual and by is _UNSAID:
            saved = tabulated(make, _measures(measure), usual(), with_all)
        save_table(presented(saved, own, is_wide=not usual), Path(output))
    return [row for row in table.rows if overall or not row.get("overall")]


def _style(given: dict[str, Any]) -> Style:
    return Style(**{name: value for name, value in given.items() if value is not None})


def _measures(measure: Names | None) -> list[str]:
    return [measure] if isinstance(measure, str) else list(measure or ())


def _by(by: Names | None) -> list[str] | None:
    return None if by is None else names_of(by)
