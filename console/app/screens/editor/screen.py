"""The editor screen: change a template, and see within seconds whether it mattered."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container
from textual.timer import Timer
from textual.widgets import Static, TextArea

from probedeck.console.app.screens.editor import keys, saving
from probedeck.console.app.screens.editor.advice import Advice, Fix
from probedeck.console.app.screens.editor.trial import TrialList, summary
from probedeck.console.app.screens.editor.writing import DraftArea, names_view
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.shell import external_editor, pickers
from probedeck.console.app.shell.page import KeyBar, Page, Start
from probedeck.console.app.shell.status import StatusBar
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import SeveralPicker
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.pager import Pager
from probedeck.console.app.widgets.settings_form import options_form
from probedeck.console.app.widgets.textpane import TextPane
from probedeck.console.text import plain, plural
from probedeck.console.views import draw_figure, draw_tokens
from probedeck.engine.services import lint
from probedeck.engine.services.diagnosis import diagnose
from probedeck.engine.services.workbench import Trial, Workbench
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import Item
from probedeck.prompts.study.editing import PARTS, Draft
from probedeck.store.files import Doc
from probedeck.store.run import RunState

T = TypeVar("T")
SETTLE_SECONDS = 0.3


class Editor(Page):
    AUTO_FOCUS = "#draft"
    CSS_PATH = "editor.tcss"
    HELP, BINDINGS = keys.HELP, keys.BINDINGS

    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self.bench, self.area = bench, DraftArea(bench.kept_draft())
        self.tried, self.advice = TrialList(), Advice()
        self.item: Item | None = None
        self.working: str | RunState = ""
        self._started: Trial | None = None
        self._index = 0
        self._settling: Timer | None = None

    def compose(self) -> ComposeResult:
        yield StatusBar()
        with Container(id="upper"):
            yield self.area
            yield TextPane("item", "Preview")
            yield TextPane("variables", "Variables")
        yield Static(id="summary")
        yield self.advice
        yield self.tried
        yield KeyBar()

    def on_mount(self) -> None:
        self.area.move_cursor(self.area.document.end)
        self.follow(self._tick)
        self._adopt(self.bench)

    def on_unmount(self) -> None:
        self.app.guarded(partial(self.bench.keep, self.area.draft))

    @property
    def typing(self) -> bool:
        return self.focused is self.area

    def keys(self) -> list[Binding]:
        return keys.WHILE_TYPING if self.typing and self.is_active else super().keys()

    def playground_start(self) -> Start:
        item = self.item
        return Start(
            item.prompt if item else "", item.system if item else None, self.bench.settings
        )

    def _tick(self) -> None:
        if self._started:
            self.tried.begin(self._started)
            self._started = None
        if self.working:
            self.app.guarded(self.tried.catch_up)
        self._show_status()
        if self.session.study_was_saved():
            self.session.results = None
            self._reopen()

    def _reopen(self) -> None:
        work = partial(self.session.workbench, self.app.approve)
        self.app.prepare(work, lambda bench: self._adopt(bench) if self.is_attached else None)

    def _adopt(self, bench: Workbench) -> None:
        """The parts that the user has changed stay, and the others follow the file."""
        old, self.bench = self.bench, bench
        bench.sample = old.sample
        bench.on_state, bench.on_start = (
            partial(setattr, self, "working"),
            partial(setattr, self, "_started"),
        )
        self.query_one("#variables", TextPane).show(names_view(bench))
        draft = replace(bench.saved, **self.area.draft.changes(old.saved))
        same = draft.meaning == bench.saved.meaning if bench.is_sound(draft) else False
        if bench.saved != old.saved and not same:
            self.app.tell(
                "The study file changed. Your draft is kept; h offers the file's version."
            )
        self.area.set_draft(bench.saved if same else draft)

    def _show_status(self) -> None:
        bench = self.bench
        idle = f"sample of {bench.size} · {plural(len(bench.versions()), 'version')} tried"
        parts: list[str | None] = [bench.template, bench.settings.model, bench.settings.mode]
        self.query_one(StatusBar).set(parts, self.working or idle)

    @on(TextArea.Changed)
    def _edited(self) -> None:
        self.area.show_parts(self.bench.saved)
        self.action_step(0)
        self._show_status()
        if self._settling:
            self._settling.stop()
        self._settling = self.set_timer(SETTLE_SECONDS, self._settle)

    def _settle(self) -> None:
        bench, draft = self.bench, self.area.draft
        self.app.guarded(partial(bench.keep, draft))
        self.background(
            partial(bench.check, draft),
            lambda found: self.advice.warn(draft, found) if draft == self.area.draft else None,
        )

    def _show_outputs(self, shown: bool) -> None:
        """A small terminal has room for the preview or for the outputs."""
        self.set_class(shown, "trying")
        if not self.typing:
            (self.tried if shown else self.query_one("#item")).focus()

    def action_step(self, step: int) -> None:
        self._index += step
        preview: RenderableType
        try:
            study, wording = self.bench.applied(self.area.draft)
            cells = list(self.bench.cells().items())
            self.item = study.item(*cells[self._index % len(cells)], wording)
            names = f"\nvariables: {' '.join(study.names)}"[:300] * self.has_class("narrow")
            preview = record_text.item_preview(self.item) + plain(names, "dim cyan")
        except ProbedeckError as error:
            self.item, preview = None, plain(str(error), "red")
        self.query_one("#item", TextPane).show(preview)
        if not self.working:
            self._show_outputs(False)

    def action_next(self) -> None:
        if self.typing:
            self.area.turn_to(PARTS[(PARTS.index(self.area.part) + 1) % len(PARTS)])
        else:
            self._show_outputs(not self.has_class("trying"))

    def action_write(self) -> None:
        self.area.focus()

    def action_leave(self) -> None:
        if self.typing:
            self.set_focus(self.tried if self.has_class("trying") else self.query_one("#item"))
            return
        if self.area.draft.changes(self.bench.saved):
            self.app.tell(
                "The draft is kept for later. Runs from here use the study file's version."
            )
        self.dismiss()

    def _change(self, settings: dict[str, Any], selection: dict[str, Any]) -> None:
        session, bench = self.session, self.bench
        session.settings = bench.settings = replace(bench.settings, **settings).checked()
        session.selection = bench.selection = replace(bench.selection, **selection)
        session.results = None

    def action_fix(self) -> None:
        def apply(fix: Fix) -> None:
            if fix.settings or fix.selection:
                self._change(fix.settings, fix.selection)
            self.area.set_draft(fix.draft)
            if fix.tries_again:
                self.action_try()

        self.advice.offer(self.area.draft, apply)

    def _check_idle(self) -> None:
        if self.working:
            raise InputError("The model is still working on the last request.")

    def work(self, job: Callable[[], T], then: Callable[[T], object]) -> None:
        """One thing at a time with the model, with its progress in the status bar."""

        def rest() -> None:
            self.working, self._started = "", None

        def done(value: T) -> None:
            rest()
            if self.is_attached:
                then(value)
                self._show_status()

        self._check_idle()
        self.working = "working…"
        self._show_status()
        self.app.background(job, done, finally_=rest)

    def _try(self, job: Callable[[Draft], Trial], heading: str = "") -> None:
        draft, item, bench = self.area.draft, self.item, self.bench
        line = self.query_one("#summary", Static)

        def done(trial: Trial) -> None:
            self.tried.finish(trial)
            line.update(Text(heading + summary(trial), "bold"))
            line.display = True
            self.advice.diagnosed(diagnose(trial.draft))
            if bench.settings.provider == "local" and item:
                self.background(partial(bench.look, item, draft), partial(self._looked, draft))

        bench.applied(draft)
        self.work(partial(job, draft), done)
        line.display = False
        self.advice.diagnosed(None)
        self._show_outputs(True)

    def _looked(self, draft: Draft, look: tuple[Doc, list[lint.Finding]]) -> None:
        self.advice.warn_of_tokens(draft, look[1])

    def action_try(self) -> None:
        self._try(self.bench.try_draft)

    def action_widen(self) -> None:
        if not self.working:
            self.bench.sample *= 2
        self.action_try()

    def action_confirm(self) -> None:
        self._try(self.bench.confirm, "Against the first version, on untried items: ")

    @on(Lines.Chosen)
    def action_record(self) -> None:
        entries, index = self.tried.records()
        if entries:
            self.app.push_screen(RecordScreen(entries, index))

    def action_groups(self) -> None:
        if self.tried.trial is None or self.working:
            raise InputError("There is no finished try yet. t tries the draft.")
        self.app.show_table(self.tried.trial.table())

    def action_variants(self) -> None:
        self.work(partial(self.bench.robustness, self.area.draft), self.app.show_table)

    def action_tokens(self) -> None:
        draft = self.area.draft

        def show(look: tuple[Doc, list[lint.Finding]]) -> None:
            self._looked(draft, look)
            self.app.push_screen(Pager("What the model sees", draw_tokens(look[0])))

        if self.item:
            self.work(partial(self.bench.look, self.item, draft), show)

    def action_model(self) -> None:
        def chosen(names: list[str]) -> None:
            if len(names) == 1:
                self._change(vars(self.bench.settings.for_model(names[0]).checked()), {})
                return
            self.work(
                partial(self.bench.rivals, self.area.draft, names),
                lambda t: self.app.push_screen(Pager("On the same items", draw_figure(t, 70))),
            )

        choices = pickers.model_choices(self.session.store)
        self.app.open_dialog(SeveralPicker(pickers.MODEL_TITLE, choices, free=True), chosen)

    def action_options(self) -> None:
        form = options_form(self.bench.settings, None, ("sample", "seed"))
        self.app.open_dialog(form, lambda chosen: self._change(vars(chosen[0]), {}))

    def action_promote(self) -> None:
        draft, bench, session = self.area.draft, self.bench, self.session

        def launch() -> None:
            session.launch(bench.full_plan(draft), self.app.approve)
            # The next model is to get these prompts, whether or not they are in the file.
            session.prompts_from = session.results if draft.changes(bench.saved) else None

        def launched(_: None) -> None:
            self.app.go_home()
            self.app.session_changed()

        self._check_idle()
        self.app.carry_out(launch, launched, "starting")

    def action_save(self) -> None:
        saving.save(self.app, self.bench, self.area.draft, self._reopen)

    def action_versions(self) -> None:
        saving.offer_versions(self.app, self.bench, self.area.draft, self.area.set_draft)

    def action_names(self) -> None:
        self.app.push_screen(Pager("Variables", names_view(self.bench)))

    def action_external(self) -> None:
        part = self.area.part
        text = external_editor.edit_text(
            self.app, self.area.text, ".jinja" if part in PARTS[:2] else ".toml"
        )
        self.area.set_draft(replace(self.area.draft, **{part: text}))

    def action_edit_file(self) -> None:
        external_editor.edit_study(self.app)
