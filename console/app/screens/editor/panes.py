"""The editor's panes, kept in step with the draft, the try and the study file."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from textual import on
from textual.containers import Container
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Static, TextArea

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.editor.advice import Advice
from probedeck.console.app.screens.editor.draft_area import DraftArea, names_view
from probedeck.console.app.screens.editor.trial import TrialList, judged
from probedeck.console.app.shell.app import flow
from probedeck.console.app.shell.page import Page, Start
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.app.wording import in_console
from probedeck.console.text import plain
from probedeck.engine.analysis.rewording import Trial
from probedeck.engine.services.advice import diagnose
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError, ProbedeckError, plural
from probedeck.prompts.item import Item
from probedeck.prompts.study.editing import Draft, design_of
from probedeck.store.run import RunState

SETTLE_SECONDS = 0.3


class Panes(Page):
    def __init__(self, bench: Workbench, draft: Draft | None = None) -> None:
        super().__init__()
        self.bench, self.area = bench, DraftArea(draft or bench.kept_draft())
        self.tried, self.advice = TrialList(), Advice()
        self.item: Item | None = None
        self.working: str | RunState = ""
        self._started: Trial | None = None
        self._index, self._title = 0, ""
        self._settling: Timer | None = None

    def body(self) -> Iterable[Widget]:
        panes = TextPane("item", "Preview"), TextPane("variables", "Variables")
        upper = Container(self.area, *panes, id="upper")
        return upper, Static(id="summary"), self.advice, self.tried

    def on_mount(self) -> None:
        self.area.move_cursor(self.area.document.end)
        self.follow(self._tick)
        if not self.bench.edited_from:
            self.bench.begin_at(self.area.draft)
        self._adopt(self.bench)

    def on_unmount(self) -> None:
        with self.app.guarded():
            self.bench.keep(self.area.draft)

    @property
    def typing(self) -> bool:
        return self.focused is self.area

    def on_descendant_focus(self) -> None:
        self.advice.name_keys(self.typing)

    def playground_start(self) -> Start:
        return Start.of(self.item, self.bench.settings, self.area.draft)

    def _tick(self) -> None:
        if self._started:
            self.tried.begin(self._started)
            self._started = None
        if self.working:
            with self.app.guarded():
                self.tried.catch_up()
        elif self._title and self.tried.was_corrected():
            self._judge_again()
        self._show_status()
        # Keys are held while our own save is half done, and that is no change from outside.
        if not self.app.typeahead.is_held and self.session.study_was_saved():
            self._reopen()

    @flow
    async def _reopen(self) -> None:
        bench = await self.app.prepare(partial(self.session.workbench, self.app.approve))
        if self.is_attached:
            self._adopt(bench)

    def _adopt(self, bench: Workbench) -> None:
        """The parts that the user has changed stay, and the others follow the file."""
        old, self.bench = self.bench, bench
        bench.sample, bench.edited_from = old.sample, old.edited_from
        bench.on_state = partial(setattr, self, "working")
        bench.on_start = partial(setattr, self, "_started")
        self.query_one("#variables", TextPane).show(names_view(bench))
        draft = replace(bench.saved, **self.area.draft.changes(old.saved))
        same = draft.meaning == bench.saved.meaning if bench.is_sound(draft) else False
        if bench.saved != old.saved and not same:
            self.app.tell(
                f"The study file changed. Your draft is kept. {Key.UNDO} loads the file's."
            )
        self.area.set_draft(bench.saved if same else draft)
        was, now = (design_of(each.study.source, each.template) for each in (old, bench))
        if was != now:
            self._drop_result()

    def _drop_result(self) -> None:
        self.query_one("#summary").display, self._title = False, ""
        self.advice.diagnosed(None)

    def _show_status(self) -> None:
        bench = self.bench
        idle = f"sample of {bench.size} · {plural(bench.history.tried, 'version')} tried"
        parts = bench.template, bench.settings.model, bench.settings.mode
        self.status.set(parts, self.working or idle)

    @on(TextArea.SelectionChanged)
    def _show_parts(self) -> None:
        self.area.show_parts(self.bench.saved)

    @on(TextArea.Changed)
    def _edited(self) -> None:
        self._show_parts()
        self.action_step(0)
        self._show_status()
        if self._settling:
            self._settling.stop()
        self._settling = self.set_timer(SETTLE_SECONDS, self._settle)

    @flow
    async def _settle(self) -> None:
        bench, draft = self.bench, self.area.draft
        with self.app.guarded():
            bench.keep(draft)
        findings = await self.background(partial(bench.check, draft))
        if draft == self.area.draft:
            self.advice.warn(draft, findings)

    def _show_outputs(self, shown: bool) -> None:
        """A small terminal has room for the preview or for the outputs."""
        self.set_class(shown, "trying")
        if not self.typing:
            (self.tried if shown else self.query_one("#item")).focus()

    def action_step(self, step: int) -> None:
        self._index += step
        try:
            study, wording = self.bench.applied(self.area.draft)
            cells = list(self.bench.cells().items())
            self.item = study.item(*cells[self._index % len(cells)], wording)
            preview = record_text.item_preview(self.item)
            if self.has_class("narrow"):
                names = " ".join(study.spellings.values())
                preview += plain(f"\nvariables: {names}"[:300], "dim cyan")
        except ProbedeckError as error:
            self.item, preview = None, plain(in_console(str(error)), "red")
        self.query_one("#item", TextPane).show(preview)
        if not self.working:
            self._show_outputs(False)

    def _show_trial(self, trial: Trial, headline: str) -> None:
        self.tried.finish(trial)
        keys = Key.REVIEW, Key.GROUP, Key.VARIANTS
        hints = (f"[b cyan]{key}[/] {key.label}" for key in keys)
        self.tried.border_title = " · ".join(["Outputs", *hints])
        (line := self.query_one("#summary", Static)).display = True
        line.update(plain(f"{self._title}: {headline}", "bold"))
        self.advice.diagnosed(diagnose(trial.draft))

    @flow
    async def _judge_again(self) -> None:
        old, cursor = self._finished(), self.tried.cursor
        trial, headline = await self.app.prepare(partial(judged, replace(old)))
        if self.is_attached and self.tried.trial is old:
            self._show_trial(trial, headline)
            self.tried.show(self.tried.count, cursor)

    def _finished(self) -> Trial:
        if self.tried.trial is None or self.working:
            remedy = "Wait for this one." if self.working else f"{Key.TRY} tries the draft."
            raise InputError(f"There is no finished try yet. {remedy}")
        return self.tried.trial
