"""Trying drafts of a template on a fixed sample, ahead of any long run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.rewording import Trial
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.stats import mean_by_item
from probedeck.engine.core.cache_keys import request_of
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import Origin, spec_of
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.conversations import rehearsed, turn_settings
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.planning import Plan, describe, fit_settings
from probedeck.engine.runs.recounting import draw_mark
from probedeck.engine.runs.results import Results
from probedeck.engine.services import advice, runs
from probedeck.engine.services.launch import Approve, launch
from probedeck.engine.services.pruning import draft_of, past_of
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.sampling import Cell
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.study.turns import Wording
from probedeck.prompts.study.writing import save_edited
from probedeck.store.cache import digest
from probedeck.store.drafts import add_to_past, load_draft, load_past, save_draft
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

SAMPLE = 60
POLL_SECONDS = 0.01
DRAFT_SUFFIX = "-draft"


def _history_name(study: Study, template: str) -> str:
    return digest([study.source.name, template])


class Workbench:
    def __init__(
        self,
        store: Store,
        study: Study,
        selection: Selection,
        settings: Settings,
        approve: Approve,
    ) -> None:
        self.store, self.study, self.selection, self.settings = store, study, selection, settings
        self.approve = approve
        self.on_state: Callable[[RunState], None] = lambda _: None
        self.measure: str | None = None
        """What tries are judged by, in place of the study's own measure."""
        self.on_start: Callable[[Trial], None] = lambda _: None
        """Is given a try as soon as it is queued, with results of its own to follow."""
        self.template = study.template_name(selection.template)
        text = study.templates[self.template].script
        self.saved = Draft.of(study.source, self.template, text)
        self.sample = selection.sample or SAMPLE
        self.name = _history_name(study, self.template)
        self.past = load_past(store, self.name)
        self.tries = {
            run.id: (run, spec)
            for run, spec in described(store.runs())
            if spec.origin and spec.origin.of == self.name
        }
        self._applied: tuple[Draft, tuple[Study, Wording]] | None = None

    def kept_draft(self) -> Draft:
        return replace(self.saved, **load_draft(self.store, self.name))

    def keep(self, draft: Draft) -> None:
        save_draft(self.store, self.name, draft.changes(self.saved))

    def applied(self, draft: Draft) -> tuple[Study, Wording]:
        if (known := self._applied) is None or known[0] != draft:
            known = self._applied = draft, draft.applied(self.study, self.template)
        return known[1]

    def is_sound(self, draft: Draft) -> bool:
        try:
            return bool(self.applied(draft))
        except InputError:
            return False

    def check(self, draft: Draft) -> list[advice.Finding]:
        try:
            study, wording = self.applied(draft)
            found = list(advice.check_template(study, wording, self.selection))
        except ProbedeckError as error:
            return [advice.Finding("broken", str(error), "")]
        edited = draft.demonstrations != self.saved.demonstrations
        return [*(advice.check_demonstrations(wording) if edited else ()), *found]

    def save(self, draft: Draft, name: str, copy: Path | None = None) -> Study:
        """Write the draft to the study file, or to a new copy of it, as the template `name`."""
        old = self.study
        self.applied(draft)

        def written(source: Source) -> str:
            return draft.written(source, self.saved, self.template, name)

        save_edited(old.source, written, old.data_path, old.encoding, copy)
        study = load_study(str(copy or old.source.name), old.data_path, old.encoding)
        if (heir := _history_name(study, name)) != self.name and (self.tries or self.past.items):
            # A new name does not make the versions untried.
            for past in (self.past, past_of(run for run, _ in self.tries.values())):
                add_to_past(self.store, heir, past)
        self.keep(self.saved)
        return study

    def _tried(self) -> list[tuple[Draft, RunFolder | None]]:
        kept = [(draft_of(spec), run) for run, spec in self.tries.values() if spec.role == "try"]
        return [*((Draft(**parts), None) for parts in self.past.versions), *kept]

    def versions(self) -> list[tuple[Draft, RunFolder | None]]:
        """Each version that was tried, with its latest try, in the order they were first tried."""
        return list({draft.meaning: (draft, run) for draft, run in self._tried()}.values())

    def previous(self, draft: Draft) -> Draft:
        tried = [each for each, _ in self._tried()]
        same = [each.meaning == draft.meaning for each in tried]
        # A draft that is tried again, say on a wider sample, keeps the rival it first had.
        end = same.index(True) if same[-1:] == [True] else len(same)
        earlier = (tried[n] for n in reversed(range(end)) if not same[n])
        return next(filter(self.is_sound, earlier), self.saved)

    def try_draft(self, draft: Draft) -> Trial:
        return self._against(draft, self.previous(draft), self.cells(), "try")

    def confirm(self, draft: Draft) -> Trial:
        """Against the first version, on items that no try or confirmation has touched."""
        kept = past_of(run for run, _ in self.tries.values() if run.path.exists())
        seen = {*kept.items, *load_past(self.store, self.name).items}
        wide = self.study.population(replace(self.selection, sample=len(seen) + self.sample))
        if not (fresh := wide.take(self.sample, without=seen)):
            raise InputError("Every item has been tried on, so none is left to confirm with.")
        first = next((each for each, _ in self._tried()), self.saved)
        return self._against(draft, first, fresh, "confirm")

    @property
    def size(self) -> int:
        """Of the sample, which a small study may not fill."""
        return len(self.cells())

    def cells(self) -> dict[str, Cell]:
        return self.study.select(replace(self.selection, sample=self.sample))

    def _against(self, draft: Draft, rival: Draft, cells: dict[str, Cell], role: str) -> Trial:
        tried = [draft] if rival.meaning == draft.meaning else [rival, draft]
        folders = self._start([self.plan(each, cells, role) for each in tried])
        self.on_start(Trial(Results(folders[-1]), Results(folders[0]), self.measure))
        mean_by_item([], [])  # It imports SciPy, for which no key press should wait.
        finished = self._wait(folders)
        return Trial(finished[-1], finished[0], self.measure)

    def robustness(self, draft: Draft) -> Table:
        from probedeck.engine.services.varying import robustness

        return robustness(self, draft)

    def rivals(self, draft: Draft, models: Sequence[str]) -> Table:
        plan = self.plan(draft, self.cells(), "rival")
        plans = [plan.on(self.settings.for_model(model)) for model in models]
        return side_by_side(self.finish(plans), self.study.group_by[:1], measure=self.measure)

    def full_plan(self, draft: Draft) -> Plan:
        selection = replace(self.selection, sample=None)
        plan, tried = self.plan(draft, self.study.select(selection)), len(self.versions())
        spec = replace(plan.spec, selection=selection, versions_tried=tried or None)
        return replace(plan, spec=spec)

    def look(self, item: Item, draft: Draft) -> tuple[dict[str, Any], list[advice.Finding]]:
        """The model's view of one item, and the warnings that its tokenizer gives."""
        study, wording = self.applied(draft)
        sample = advice.sample_for_checks(study, wording, self.selection)
        settings = fit_settings(describe(study, self.settings), sample)
        if settings.provider != "local":
            raise InputError("An API shows no tokens. Choose a local model for the token view.")
        firsts = [rehearsed([each])[0][0] for each in (item, *sample)]  # Later turns await replies.
        settings = turn_settings(firsts[0], settings)
        requests = [request_of(each, digest(each.id)) for each in firsts]
        seen = Engine(self.store).ask("inspect", settings, requests)
        return seen, list(advice.check_tokens(seen["tokenization"], wording, settings))

    def plan(self, draft: Draft, cells: dict[str, Cell], role: str | None = None) -> Plan:
        study, wording = self.applied(draft)
        name = self.template + ("" if draft.meaning == self.saved.meaning else DRAFT_SUFFIX)
        spec = replace(
            describe(study, self.settings, name, wording),
            selection=self.selection,
            demonstrations=draw_mark(wording.demonstrations, self.selection.seed),
            origin=Origin(role, self.name) if role else None,
        )
        items = [study.item(key, cell, wording) for key, cell in cells.items()]
        return Plan(spec, items)

    def finish(self, plans: Sequence[Plan]) -> list[Results]:
        return self._wait(self._start(plans))

    def _start(self, plans: Sequence[Plan]) -> list[RunFolder]:
        folders = launch(self.store, plans, self.approve, reuse=True)
        # A new dictionary, since the console's thread may be reading the old one.
        self.tries = self.tries | {run.id: (run, spec_of(run)) for run in folders}
        return folders

    def _wait(self, folders: list[RunFolder]) -> list[Results]:
        for folder in folders:
            if (state := runs.wait(folder, self.on_state, POLL_SECONDS)).status != "done":
                raise ProbedeckError(state.reason or f"The try was {state.status}.")
        return [Results(folder) for folder in folders]
