"""What the console has open: a store, a study, a model and a run. It draws nothing."""

import gc
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from textual.message import Message

from probedeck.console.app.keys import Key
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import DRAFT_SUFFIX, RunSpec
from probedeck.engine.runs.finding import listed
from probedeck.engine.runs.planning import (
    Plan,
    frozen_study,
    is_chat,
    plan_rerun,
    plan_study,
    usual_limit,
)
from probedeck.engine.runs.results import Results
from probedeck.engine.services import runs
from probedeck.engine.services.launch import Approve, launch
from probedeck.engine.services.versions import draft_of
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.editing import Draft, differ
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

DEFAULT_STUDY, DEFAULT_MODEL = "control", "google/flan-t5-small"


def lost_weights(spec: RunSpec) -> bool:
    """Of the steps at which a model was probed, only adapters are kept."""
    stepped = spec.origin and spec.origin.step and not spec.unbundled
    return bool(stepped) and not os.path.isdir(spec.settings.model)


class SessionChanged(Message, bubble=False):
    """Sent to the main screen."""


@dataclass
class Session:
    store: Store
    study: Study
    settings: Settings
    selection: Selection = field(default_factory=Selection)
    results: Results | None = None
    prompts_from: Results | None = None
    """An imported run, whose prompts the next run takes instead of the study's."""
    more_models: list[str] = field(default_factory=list)
    more_templates: list[str] = field(default_factory=list)
    """Chosen beside the first, for a run of each combination."""
    measure: str | None = None
    """Chosen in place of the study's own."""
    _saved_at: tuple[str, int] | None = None
    _without_own_rules: set[str] = field(default_factory=set)
    """The runs whose drafts had the study's extraction rules when it was last changed."""

    def __post_init__(self) -> None:
        self._suit_mode()

    def _suit_mode(self) -> None:
        if self.study.needs_scores and not self.settings.temperature:
            self.settings = self.settings.for_mode("score")

    @property
    def template(self) -> str:
        return self.study.template_name(self.selection.template)

    def choose_study(self, study: Study) -> None:
        if self.study.needs_scores:  # The mode was that study's, and not the user's choice.
            self.settings = self.settings.for_mode("generate")
        self.study, self.selection, self.more_templates = study, Selection(), []
        self.results = self.prompts_from = self.measure = None
        self._suit_mode()

    def open(self, folder: RunFolder) -> None:
        """Show a run, and take on its study and settings, so that a change starts from them."""
        with bulk_allocation():
            results = Results(folder)
            gc.freeze()  # Else the collector's passes over a large run would stall the keys.
        spec, self.prompts_from = results.spec, results
        if spec.kind == "run" and not spec.is_foreign:
            own = self.settings.for_mode("score" if spec.settings.mode == "score" else "generate")
            self.settings = own if spec.unbundled else spec.settings
            if lost_weights(spec):
                best = Path(spec.settings.model).with_name("best")
                self.settings = replace(spec.settings, model=str(best))
            with suppress(ProbedeckError):
                self._take_study(results)
        self.results, self.more_models, self.more_templates = results, [], []

    def _take_study(self, results: Results) -> None:
        spec = results.spec
        if not spec.source or not spec.selection or spec.role == "rerun":
            return
        path = spec.source.name
        if (path, spec.data) != (self.study.source.name, self.study.data_path):
            self.study = (
                load_study(path, spec.data, spec.encoding)
                if os.path.isfile(path)
                else frozen_study(results.folder)
            )
        known = spec.selection.template in self.study.templates
        self.selection = spec.selection if known else replace(spec.selection, template=None)
        if not (spec.template or "").endswith(DRAFT_SUFFIX):  # Else the file lacks its prompts.
            self.prompts_from = None
        chats = is_chat(spec.settings, results.state.model)
        # A limit that nobody chose must not pass to the next model.
        if self.settings.max_new_tokens in (spec.max_new_tokens, usual_limit(spec, chats)):
            self.settings = replace(self.settings, max_new_tokens=None)

    def latest_run(self, same_study: bool, same_model: bool) -> RunFolder | None:
        """The run to come back to: a live one, else the newest."""
        fitting: list[tuple[bool, int, RunFolder]] = []
        for run, spec in listed(self.store):
            with suppress(ProbedeckError):
                if (
                    spec.role != "probe"
                    and (not same_study or spec.study == self.study.name)
                    and (not same_model or spec.settings.model == self.settings.model)
                ):
                    fitting.append((run.saved_state().live, len(fitting), run))
        return max(fitting)[2] if fitting else None

    def _draft(self, run: Results) -> Draft:
        draft, saved = draft_of(run.spec), Draft.of(self.study.source, None, "")
        follows = run.folder.id in self._without_own_rules
        return replace(draft, extraction=saved.extraction) if follows else draft

    def _is_redrafted(self, run: Results) -> bool:
        """Whether an unsaved draft's stored items no longer are what the study would make."""
        old = run.spec
        is_draft = old.template != old.saved_template and old.saved_template in self.study.templates
        if not (is_draft and old.source and old.selection and self.shows_its_study):
            return False
        chosen = attrgetter("where", "balance")
        is_other_part = chosen(old.selection) != chosen(self.selection)
        is_reread = self._draft(run).rules != draft_of(old).rules
        return (
            is_other_part or is_reread or differ(old.source, self.study.source, old.template or "")
        )

    def plan(self, selection: Selection, settings: Settings) -> Plan:
        if self.prompts_from and self._is_redrafted(self.prompts_from):
            old = self.prompts_from.spec
            selection = replace(selection, template=old.saved_template)
            bench = Workbench(self.store, self.study, selection, settings, lambda _: None)
            plan = bench.plan(self._draft(self.prompts_from), self.study.select(selection))
            return replace(plan, spec=replace(plan.spec, versions_tried=old.versions_tried))
        if self.prompts_from:
            return plan_rerun(self.prompts_from, replace(selection, template=None), settings)
        return plan_study(self.study, selection, settings)

    @property
    def run_count(self) -> int:
        return (1 + len(self.more_models)) * (1 + len(self.more_templates))

    def plans(self) -> list[Plan]:
        """From the study as its file is now, model by model."""
        if not self.prompts_from and self.study_file:
            self.reload_study()
        templates = [self.selection.template, *self.more_templates]
        worded = [self.plan(replace(self.selection, template=t), self.settings) for t in templates]
        models = [self.settings, *(self.settings.for_model(m) for m in self.more_models)]
        return [plan.on(settings) for settings in models for plan in worded]

    def preview(self, index: int) -> Item:
        """One of the items that the next run would start with."""
        selection = replace(self.selection, sample=min(self.selection.sample or 500, 500))
        if self.prompts_from:
            items = self.plan(selection, self.settings).items
            return items[index % len(items)]
        cells = list(self.study.select(selection).items())
        return self.study.item(*cells[index % len(cells)], self.study.templates[self.template])

    def run(self, approve: Approve) -> None:
        """Resume the run on show if it can go on, else start what has been set up."""
        results, finished = self.results, None
        if results and results.spec.unbundled:  # It is run anew, with this user's model.
            results = None
        if results and results.state.status != "cancelled" and not results.state.bad_input:
            if results.state.completed < results.state.items:
                runs.start(self.store, results.folder)
                return
            finished = results.spec
        self._retake_study()
        plan = self.plans()[0]
        made_from = attrgetter("source", "data_digest", "demonstrations")
        if finished and made_from(finished) == made_from(plan.spec):
            raise InputError(
                f"This run is finished. For another, change the model ({Key.MODEL}), the template "
                f"({Key.TEMPLATE}), the settings ({Key.SETTINGS}) or the prompt ({Key.EDIT})."
            )
        self.launch(plan, approve)

    def _retake_study(self) -> None:
        """The file may have been broken when its run was opened. If it still is, say so."""
        results = self.results
        if results and self.prompts_from and results.spec.kind == "run" and self.study_file:
            self._take_study(results)

    def workbench(self, approve: Approve) -> Workbench:
        """For the study as its file is now."""
        if (shown := self.prompts_from) is not None:
            spec = shown.spec
            if spec.kind != "run" or spec.role not in (None, "rerun", "try") or not self.study_file:
                raise InputError(
                    "These prompts come from no template that could be edited. P puts one to a "
                    "model, and s chooses a study."
                )
            self.study = load_study(self.study_file, spec.data, spec.encoding)
            template = (spec.template or "").removesuffix(DRAFT_SUFFIX)
            self.selection = replace(spec.selection or Selection(), template=template)
        if self.study_file:
            self.reload_study()
        bench = Workbench(self.store, self.study, self.selection, self.settings, approve)
        if self.results is None or self.results.spec.settings.mode == self.settings.mode:
            bench.measure = self.measure
        bench.cells()
        return bench

    def launch(self, plan: Plan, approve: Approve) -> None:
        (folder,) = launch(self.store, [plan], approve)
        self.results, self.more_models, self.more_templates = Results(folder), [], []
        if self.prompts_from and plan.spec.role is None:
            self.prompts_from = self.results  # Its items were made afresh.

    @property
    def study_file(self) -> str | None:
        """The file behind what is on show, if it is still there."""
        if self.prompts_from:
            return self.prompts_from.spec.study_file
        return name if os.path.isfile(name := self.study.source.name) else None

    def study_was_saved(self) -> bool:
        """Whether the study's file has changed since the last call."""
        name = self.study.source.name
        try:
            now = name, os.stat(name).st_mtime_ns
        except OSError:
            return False  # Some editors remove the file for a moment.
        before, self._saved_at = self._saved_at, now
        return before is not None and before[0] == name and before != now

    @property
    def shows_its_study(self) -> bool:
        """Not if the prompts on show were imported, or came from elsewhere."""
        source = self.prompts_from.spec.source if self.prompts_from else self.study.source
        return bool(source and source.name == self.study.source.name)

    def _is_outdated(self, results: Results) -> bool:
        spec, study = results.spec, self.study
        if not (spec.source and spec.kind == "run" and self.shows_its_study):
            return False
        has_own_rules = results.rules_fixed or self._is_read_apart(results)
        is_reread = results.extractor.rules != results.own(study.rules) and not has_own_rules
        return spec.source != study.source and (
            is_reread or differ(spec.source, study.source, spec.template or "")
        )

    def _is_read_apart(self, run: Results) -> bool:
        is_draft = run.spec.template != run.spec.saved_template and self.shows_its_study
        return is_draft and self._draft(run).rules != Draft.of(self.study.source, None, "").rules

    @property
    def caveat(self) -> str | None:
        if not (self.results and self._is_outdated(self.results)):
            is_apart = self.results and self._is_read_apart(self.results)
            return "This draft has other extraction rules than the study." if is_apart else None
        then = "runs it as it is now, with cached answers wherever the prompt is the same"
        then = f" {Key.RUN} {then}." if self.results.state.status == "done" else ""
        return f"This run was made with an earlier version of the study.{then}"

    def reload_study(self, path: str | None = None) -> None:
        old = self.study
        if self.prompts_from and not self._is_read_apart(self.prompts_from):
            self._without_own_rules.add(self.prompts_from.folder.id)
        self.study = load_study(path or old.source.name, old.data_path, old.encoding)
        if self.study.source.name != old.source.name:
            self.prompts_from = None
        if not old.needs_scores:
            self._suit_mode()
        if self.selection.template not in self.study.templates:
            self.selection = replace(self.selection, template=None)
        self.more_templates = [t for t in self.more_templates if t in self.study.templates]
