"""Trying drafts of a template on a fixed sample, ahead of any long run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.rewording import Trial
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.stats import mean_by_item
from probedeck.engine.core.cache_keys import request_of
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import DRAFT_SUFFIX, Origin, spec_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.conversations import rehearsed, turn_settings
from probedeck.engine.runs.planning import Plan, describe, fit_settings, fitted, with_slips
from probedeck.engine.runs.recounting import draw_mark
from probedeck.engine.runs.results import Results
from probedeck.engine.services import advice, runs
from probedeck.engine.services.history import Entry, History
from probedeck.engine.services.launch import Approve, launch
from probedeck.engine.services.versions import Version
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.item_checks import Finding, find_slips
from probedeck.prompts.study.sampling import Cell
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.study.turns import Wording
from probedeck.prompts.study.writing import save_edited
from probedeck.store.cache import digest
from probedeck.store.drafts import load_draft, load_edited_from, save_draft
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

SAMPLE = 60
POLL_SECONDS = 0.01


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
        self.name = digest([study.source.name, self.template])
        """Under which the draft is kept."""
        self.edited_from: str | None = None
        """The key of the version that the draft is an edit of, where that is known."""
        self._applied: tuple[Draft, tuple[Study, Wording]] | None = None

    def kept_draft(self) -> Draft:
        return replace(self.saved, **load_draft(self.store, self.name))

    def keep(self, draft: Draft) -> None:
        save_draft(self.store, self.name, draft.changes(self.saved), self.edited_from)

    def begin_at(self, draft: Draft) -> None:
        """Edits are of the last version with this text, or else of what the kept draft was, or
        else of this template's last try, or else of the template as it is saved."""
        known = [(e.spec, e.version) for e in self.history.entries if e.version]
        by_text = {each.draft.meaning: each.key for _, each in known}
        own = ((spec, each) for spec, each in known if spec and spec.role == "try")
        tries = [each.key for spec, each in own if spec.saved_template == self.template]
        is_kept = self.saved != draft == self.kept_draft()
        kept = load_edited_from(self.store, self.name) if is_kept else None
        last = tries[-1] if tries else by_text.get(self.saved.meaning)
        self.edited_from = by_text.get(draft.meaning) or kept or last

    def applied(self, draft: Draft) -> tuple[Study, Wording]:
        if (known := self._applied) is None or known[0] != draft:
            known = self._applied = draft, draft.applied(self.study, self.template)
        return known[1]

    def is_sound(self, draft: Draft) -> bool:
        try:
            return bool(self.applied(draft))
        except InputError:
            return False

    def check(self, draft: Draft) -> list[Finding]:
        try:
            study, wording = self.applied(draft)
            found = list(advice.check_template(study, wording, self.selection))
        except ProbedeckError as error:
            return [Finding("broken", str(error), "")]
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
        self.keep(self.saved)
        return study

    @cached_property
    def history(self) -> History:
        """As it was when this bench last started something."""
        return History(self.store, self.study.name, self.study.source)

    def _reread(self) -> History:
        self.history = History(self.store, self.study.name, self.study.source)
        return self.history

    def at(self, entry: Entry) -> "Workbench":
        """With the template, the items, the model and the settings of a version's entry."""
        assert entry.version
        spec, study, draft = entry.spec, self.study, entry.version.draft
        drafts = {n: Draft.of(study.source, n, own.script) for n, own in study.templates.items()}
        names = [spec and spec.saved_template, self.template, *drafts]
        saved_as = (n for n in names if n in drafts and drafts[n].meaning == draft.meaning)
        template = next(saved_as, names[0] if names[0] in drafts else self.template)
        own = spec.selection if spec and spec.selection else self.selection
        model = spec.settings if spec and not spec.unbundled else self.settings
        selection = replace(own, template=template, sample=None)
        other = Workbench(self.store, study, selection, entry.version.on(model), self.approve)
        other.sample, other.measure = own.sample or SAMPLE, self.measure
        other.history, other.edited_from = self.history, entry.version.key
        return other

    def run_again(self, entries: Sequence[Entry], models: Sequence[str] = ()) -> list[RunFolder]:
        """Their versions on every item, or else on the same items with these models."""
        plans = []
        for entry in entries:
            assert entry.version
            own, draft = self.at(entry), entry.version.draft
            if models and entry.is_sample:
                plan = own.plan(draft, own.cells(), "try")
            else:
                plan = own.full_plan(draft)
            plans += [plan.on(own.settings.for_model(model)) for model in models] or [plan]
        return self._start(plans)

    def _rivals(self, plan: Plan) -> list[Entry]:
        """What a draft can be set against, of which the last is the best."""
        key, model = Version.of(fitted(plan).spec).key, self.settings.checked().model
        tries = [
            entry
            for entry in self.history.entries
            if entry.version
            if not entry.spec or (entry.spec.role == "try" and entry.spec.settings.model == model)
        ]
        number = self.history.numbers.get(self.edited_from or "")
        own = [entry for entry in self.history.entries if number and entry.number == number]
        if not own:  # It is a template's first version, so any other is the nearest.
            return tries
        if self.edited_from != key:
            # Another model's answers will not do, so of those only the version is taken.
            return [e for e in tries if e in own] or [Entry(None, None, own[0].version)]
        # A draft that is tried again, say on a wider sample, keeps the rival it first had.
        return [e for e in tries if own[0].before and e.number == own[0].before.number]

    def _as_tried(self, entry: Entry, cells: dict[str, Cell], role: str) -> Plan | None:
        """With its own settings, which later changes leave alone."""
        assert entry.version
        if not self.is_sound(entry.version.draft):
            return None
        # Of the first releases' deleted tries, only the draft is known.
        settings = entry.version.on(self.settings) if entry.version.design else self.settings
        return self.plan(entry.version.draft, cells, role).on(settings)

    def _saved_plan(self, draft: Draft, cells: dict[str, Cell], role: str) -> Plan | None:
        return None if draft.meaning == self.saved.meaning else self.plan(self.saved, cells, role)

    def try_draft(self, draft: Draft) -> Trial:
        """Against what it was edited from, which is run only if it has not had these items."""
        if self.edited_from not in self._reread().numbers:
            self.begin_at(draft)
        plan = self.plan(draft, cells := self.cells(), "try")
        if not (earlier := self._rivals(plan)):
            is_first = not any(not e.spec or e.spec.is_try for e in self.history.entries)
            return self._against(plan, self._saved_plan(draft, cells, "try") if is_first else None)
        last = earlier[-1]
        assert last.version
        if (run := last.folder) and last.spec and last.spec.data_digest == plan.spec.data_digest:
            ids = {doc["id"] for doc in run.table("items").after()}
            if ids == cells.keys() and run.state().status == "done":
                return self._against(plan, run)
        is_alike = not Version.of(plan.spec).redesigned(last.version)
        return self._against(plan, self._as_tried(last, cells, "try") if is_alike else None)

    def confirm(self, draft: Draft) -> Trial:
        """Against the first version, on items that no try or confirmation has touched."""
        seen = self._reread().seen()
        wide = self.study.population(replace(self.selection, sample=len(seen) + self.sample))
        if not (fresh := wide.take(self.sample, without=seen)):
            raise InputError(
                "Your tries have used every item, so no new one is left to confirm the result on. "
                "Add new items to the study, or run it in full and report how many versions you "
                "tried."
            )
        tried = (e for e in self.history.entries if e.version and (not e.spec or e.spec.is_try))
        first = next(filter(None, (self._as_tried(e, fresh, "confirm") for e in tried)), None)
        plan = self.plan(draft, fresh, "confirm")
        return self._against(plan, first or self._saved_plan(draft, fresh, "confirm"))

    @property
    def size(self) -> int:
        """Of the sample, which a small study may not fill."""
        return len(self.cells())

    def cells(self) -> dict[str, Cell]:
        return self.study.select(replace(self.selection, sample=self.sample))

    def first_item(self, draft: Draft) -> Item:
        study, wording = self.applied(draft)
        return advice.sample_for_checks(study, wording, self.selection)[0]

    def _against(self, plan: Plan, rival: Plan | RunFolder | None) -> Trial:
        if isinstance(rival, Plan):
            are_one = len({Version.of(fitted(each).spec).key for each in (plan, rival)}) == 1
            folders = self._start([plan] if are_one else [rival, plan])
        else:
            folders = [*filter(None, [rival]), *self._start([plan])]
        self.edited_from = Version.of(spec_of(folders[-1])).key
        self.on_start(Trial(Results(folders[-1]), Results(folders[0]), self.measure))
        mean_by_item([], [])  # It imports SciPy, for which no key press should wait.
        finished = self._wait(folders, self.on_state)
        trial = Trial(finished[-1], finished[0], self.measure)
        try:
            Measures(trial.previous).find(trial.measure.name)
        except InputError:  # It reads scores, say, and the version before wrote its answers.
            return Trial(finished[-1], finished[-1], self.measure)
        return trial

    def start_on(self, draft: Draft, models: Sequence[str]) -> list[RunFolder]:
        plan = self.plan(draft, self.cells(), "try")
        folders = self._start([plan.on(self.settings.for_model(model)) for model in models])
        self.edited_from = Version.of(spec_of(folders[-1])).key
        return folders

    def rivals(self, draft: Draft, models: Sequence[str]) -> Table:
        finished = self._wait(self.start_on(draft, models), self.on_state)
        return side_by_side(finished, self.study.group_by[:1], measure=self.measure)

    def full_plan(self, draft: Draft) -> Plan:
        selection = replace(self.selection, sample=None)
        plan, tried = self.plan(draft, self.study.select(selection)), self._reread().tried
        spec = replace(plan.spec, selection=selection, versions_tried=tried or None)
        return replace(plan, spec=spec)

    def look(self, item: Item, draft: Draft) -> tuple[dict[str, Any], list[Finding]]:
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
            selection=replace(self.selection, sample=len(cells)),
            demonstrations=draw_mark(wording.demonstrations, self.selection.seed),
            origin=Origin(role, self.name) if role else None,
            edited_from=self.edited_from,
        )
        items = [study.item(key, cell, wording) for key, cell in cells.items()]
        # A try has the editor's warnings beside it. A run's tables must carry their own.
        slips = find_slips(study, wording, cells, self.settings.mode)
        return Plan(spec if role else with_slips(spec, slips), items)

    def finish(self, plans: Sequence[Plan]) -> list[Results]:
        """Their progress is told as that of one run."""
        folders, total, finished = self._start(plans), sum(plan.size for plan in plans), []

        def tell(done: int, state: RunState) -> None:
            self.on_state(replace(state, completed=done + state.completed, items=total))

        for place, folder in enumerate(folders):
            finished += self._wait([folder], partial(tell, sum(p.size for p in plans[:place])))
        return finished

    def _start(self, plans: Sequence[Plan]) -> list[RunFolder]:
        folders = launch(self.store, plans, self.approve, reuse=True)
        self._reread()
        return folders

    def _wait(self, folders: list[RunFolder], tell: Callable[[RunState], None]) -> list[Results]:
        for folder in folders:
            if (state := runs.wait(folder, tell, POLL_SECONDS)).status != "done":
                raise ProbedeckError(state.reason or f"The try was {state.status}.")
        return [Results(folder) for folder in folders]
