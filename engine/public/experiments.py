"""Several runs that are started, shown and written up together."""

import os
import warnings
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.across import side_by_side
from probedeck.engine.analysis.charts import chart_across
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.public.arguments import (
    Filter,
    StorePath,
    approver,
    names_of,
    settings_of,
    where_of,
)
from probedeck.engine.public.results import Run
from probedeck.engine.runs.finding import find_runs
from probedeck.engine.runs.results import Results
from probedeck.engine.services.experiments import launch_experiment, plan_experiment
from probedeck.engine.services.forecast import forecast
from probedeck.engine.services.runs import halt_all
from probedeck.errors import FileWarning, InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import Places, load_study
from probedeck.store.files import Doc
from probedeck.store.store import Store

Names = str | Sequence[str]


class Experiment:
    """Some runs: an experiment's "@NAME", or a list of runs, ids and names."""

    def __init__(self, runs: str | Sequence[Run | str], store: StorePath = None) -> None:
        self.runs: list[Run] = []
        given = [runs] if isinstance(runs, str) else runs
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
        for described in (run.wait().summary() for run in self.runs):
            if described["status"] != "done":
                text = "Run {id} on {model} is {status}.".format(**described)
                warnings.warn(f"{text} {described['reason'] or ''}", FileWarning, stacklevel=2)
        return self

    def pause(self) -> None:
        for run in reversed(self.runs):
            halt_all(run._store, [run._folder], "paused")

    def table(
        self,
        by: Names | None = None,
        where: Filter = None,
        *,
        measure: str | None = None,
        against: Run | None = None,
    ) -> list[Doc]:
        tests = against._results() if against else True
        return side_by_side(self._results(), _by(by), where_of(where), measure, tests).rows

    def figure(
        self,
        path: str | os.PathLike[str],
        by: Names | None = None,
        where: Filter = None,
        *,
        measure: str | None = None,
        kind: str | None = None,
        over: str | Sequence[float] | None = None,
    ) -> None:
        over = over if isinstance(over, str | None) else ",".join(map(str, over))
        save_chart(
            chart_across(self._results(), _by(by), where_of(where), measure, kind, over)[1],
            Path(path),
        )

    def writeup(
        self,
        path: str | os.PathLike[str],
        by: Names | None = None,
        *,
        measure: str | None = None,
        title: str | None = None,
        sample: int = 100,
    ) -> None:
        write_up(self._results(), Path(path), title, _by(by), measure, sample)


def _by(by: Names | None) -> list[str] | None:
    return None if by is None else names_of(by)


def experiment(
    study: str | os.PathLike[str],
    models: Sequence[str | os.PathLike[str]],
    *,
    templates: Names = (),
    revisions: Names = (),
    name: str | None = None,
    data: Places = None,
    encoding: str | None = None,
    where: Filter = None,
    sample: int | None = None,
    seed: int = 0,
    balance: bool = False,
    store: StorePath = None,
    detach: bool = False,
    yes: bool = False,
    **settings: Any,
) -> Experiment:
    """Run every combination that has not been run, and wait."""
    if isinstance(models, str | os.PathLike) or not models:
        raise InputError(f"Give the models as a list, not {models!r}.")
    opened, loaded = Store(store), load_study(os.fspath(study), data, encoding)
    selection = Selection(settings.pop("template", None), where_of(where), sample, seed, balance)
    chosen, names = (
        settings_of(loaded.needs_scores, model=models[0], seed=seed, **settings),
        [os.fspath(model) for model in models],
    )
    plans = plan_experiment(
        loaded, selection, chosen, names, names_of(templates), names_of(revisions)
    )
    foreseen = forecast(opened, plans)
    folders = launch_experiment(
        opened, loaded.name if name is None else name, foreseen, approver(yes)
    )
    begun = Experiment(list(map(Run, folders)))
    return begun if detach else begun.wait()
