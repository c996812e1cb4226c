"""What the console has open: a store, a study, a model and a run. It draws nothing."""

import gc
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from probedeck.engine import runs
from probedeck.engine.api.estimate import Estimate, estimate
from probedeck.engine.results import Results
from probedeck.engine.runs import frozen_study
from probedeck.engine.settings import Settings
from probedeck.errors import ProbedeckError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Study
from probedeck.prompts.studyfile import load_study
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

DEFAULT_STUDY, DEFAULT_MODEL = "control", "google/flan-t5-small"


@dataclass
class Desk:
    store: Store
    study: Study
    settings: Settings
    selection: Selection = field(default_factory=Selection)
    results: Results | None = None
    prompts_from: Results | None = None
    """An imported run, whose prompts the next run takes instead of the study's."""
    _saved_at: tuple[str, int] | None = None

    @property
    def template(self) -> str:
        return self.study.template_name(self.selection.template)

    def choose_study(self, study: Study) -> None:
        self.study, self.selection = study, Selection()
        self.results = self.prompts_from = None

    def open(self, folder: RunFolder) -> None:
        """Show a run, and take on its study and settings, so that a change starts from them."""
        with bulk_allocation():
            results, spec = Results(folder), folder.spec
            gc.freeze()  # Else the collector's passes over a large run would stall the keys.
        own = spec["kind"] == "run" and "unbundled" not in spec
        self.prompts_from = results
        if own:
            self.settings = Settings.from_doc(spec["settings"])
        if own and "selection" in spec and "prompts_of" not in spec:
            with suppress(ProbedeckError):
                self._take_study(folder)
        self.results = results

    def _take_study(self, folder: RunFolder) -> None:
        spec = folder.spec
        path = spec["source"]["name"]
        if (path, spec["data"]) != (self.study.source.name, self.study.data_path):
            self.study = (
                load_study(path, spec["data"]) if os.path.isfile(path) else frozen_study(folder)
            )
        selection = Selection(**spec["selection"])
        known = selection.template in self.study.templates
        self.selection = selection if known else replace(selection, template=None)
        self.prompts_from = None
        if self.settings.max_new_tokens == spec["max_new_tokens"]:
            self.settings = replace(self.settings, max_new_tokens=None)

    def latest_run(self, same_study: bool, same_model: bool) -> RunFolder | None:
        """The run to come back to: a live one, else the newest."""
        fitting: list[tuple[bool, int, RunFolder]] = []
        for run in runs.listed(self.store.runs()):
            with suppress(ProbedeckError):
                spec = run.spec
                if (not same_study or spec["study"] == self.study.name) and (
                    not same_model or spec["settings"]["model"] == self.settings.model
                ):
                    fitting.append((run.saved_state().live, len(fitting), run))
        return max(fitting)[2] if fitting else None

    def plan(self) -> tuple[Doc, list[Item]]:
        if self.prompts_from:
            return runs.plan_rerun(self.prompts_from, self.selection)
        return runs.plan_study(self.study, self.selection)

    def preview(self, index: int) -> Item:
        """One of the items that the next run would start with."""
        selection = replace(self.selection, sample=min(self.selection.sample or 500, 500))
        if self.prompts_from:
            items = runs.plan_rerun(self.prompts_from, selection)[1]
            return items[index % len(items)]
        cells = list(self.study.select(selection).items())
        return self.study.item(*cells[index % len(cells)], self.study.templates[self.template])

    def run(self, approve: Callable[[list[Estimate]], None]) -> None:
        """Resume the run on show if it can go on, else start a new one."""
        if results := self.results:
            state = results.state
            if (
                state.completed < state.items
                and state.status != "cancelled"
                and not state.bad_input
            ):
                runs.start(self.store, results.folder)
                return
        self.launch(self.plan(), approve)

    def launch(
        self, plan: tuple[Doc, list[Item]], approve: Callable[[list[Estimate]], None]
    ) -> None:
        spec, items = plan
        settings = runs.fit_settings(self.settings, spec, items)
        if cost := estimate(self.store, items, settings):
            approve([cost])
        folder = runs.create_run(self.store, spec, items, settings)
        runs.start(self.store, folder)
        self.results = Results(folder)

    def study_was_saved(self) -> bool:
        """Whether the study's file has changed since the last call."""
        name = self.study.source.name
        try:
            now = name, os.stat(name).st_mtime_ns
        except OSError:
            return False  # Some editors remove the file for a moment.
        before, self._saved_at = self._saved_at, now
        return before is not None and before[0] == name and before != now

    def reload_study(self) -> None:
        self.study = load_study(self.study.source.name, self.study.data_path)
        if self.selection.template not in self.study.templates:
            self.selection = replace(self.selection, template=None)
