"""The editor screen: change a template, and see within seconds whether it mattered."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Vertical
from textual.timer import Timer
from textual.widgets import TextArea

from probedeck.console.app import drafting, records
from probedeck.console.app.page import KeyBar, Page
from probedeck.console.app.sheet import Sheet
from probedeck.console.app.status import Notice, StatusBar
from probedeck.console.text import draw_table, plain, visible
from probedeck.console.views import draw_tokens
from probedeck.engine import lint
from probedeck.engine.workbench import Trial, Workbench
from probedeck.errors import ProbedeckError
from probedeck.prompts.item import Item
from probedeck.store.drafts import load_draft, save_draft
from probedeck.store.run import RunState

if TYPE_CHECKING:
    from probedeck.console.app.deck import Deck

T = TypeVar("T")
SETTLE_SECONDS = 0.3


class Draft(TextArea):
    def get_line(self, line_index: int) -> Text:
        line = self.document.get_line(line_index)
        shown = "\t".join(map(visible, line.split("\t")))
        return records.highlight_jinja(Text(shown, end="", no_wrap=True))


class Editor(Page):
    AUTO_FOCUS = "#draft"
    HELP = (
        "While you type, ctrl+t tries the draft and esc frees the keys below. A try runs a fixed "
        "sample, ahead of any long run. Every tried version is kept, and so is the draft."
    )
    BINDINGS = [
        Binding(
            "t", "try", "try", tooltip="Try the draft on the sample, against the version before"
        ),
        Binding("f", "fix", "fix", tooltip="Fix the first warning"),
        Binding("i", "write", "edit", tooltip="Type in the draft"),
        Binding(
            "k", "tokens", "tokens", tooltip="The input's tokens, and what the model expects next"
        ),
        Binding("w", "widen", "widen", tooltip="Double the sample and try again"),
        Binding("r", "promote", "run", tooltip="Run the draft on every item"),
        Binding("s", "draft('save')", "save", tooltip="Save the draft to the study file"),
        Binding("escape", "leave", "back", tooltip="Leave the draft, and then the editor"),
        Binding("c", "confirm", "confirm", tooltip="Against the first version, on untried items"),
        Binding("h", "draft('versions')", "versions", tooltip="Tried versions: diff and restore"),
        Binding("v", "variants", "variants", tooltip="Does the finding survive rewording?"),
        Binding("m", "draft('models')", "models", tooltip="Other models on the same items"),
        Binding("x", "draft('scratch')", "scratch", tooltip="Put any text to the model"),
        Binding("E", "draft('external')", "$EDITOR", tooltip="Edit the draft in $EDITOR"),
        Binding("n", "step(1)", "next item", tooltip="Preview the next item"),
        Binding("b", "step(-1)", "previous item", show=False),
        Binding("z", "draft('names')", "variables", show=False, tooltip="What a template can name"),
        Binding("ctrl+t", "try", "try while typing", show=False, priority=True),
    ]

    @staticmethod
    def bench_for(deck: "Deck") -> Workbench:
        desk = deck.desk
        bench = Workbench(desk.store, desk.study, desk.selection, desk.settings, deck.approve)
        bench.cells()
        return bench

    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self.bench = bench
        self.area = Draft(
            load_draft(bench.store, bench.name) or bench.saved.prompt.text,
            id="draft",
            classes="pane",
        )
        self.area.cursor_blink = False
        self.item: Item | None = None
        self.findings: list[lint.Finding] = []
        self._token_findings: list[lint.Finding] = []
        self._index = 0
        self._busy: str | RunState = ""
        self._settling: Timer | None = None

    def compose(self) -> ComposeResult:
        yield StatusBar()
        with Container(classes="halves"):
            with Vertical(id="writing"):
                yield self.area
                yield Sheet("names", "Variables", drafting.names_view(self.bench))
            with Vertical(id="reading"):
                yield Notice()
                yield Sheet("preview", "Preview").add_class("shown")
                yield Sheet("outcome", "Result", Text("t tries the draft.", "dim"))
        yield KeyBar()

    def on_mount(self) -> None:
        self.area.move_cursor(self.area.document.end)
        self.bench.on_state = self._note_state
        self.set_interval(0.25, self._tick)
        self._edited()

    def on_unmount(self) -> None:
        self._keep_draft()

    @property
    def typing(self) -> bool:
        return self.area.has_focus

    def keys(self) -> list[Binding]:
        if self.typing and self.is_active:
            return [
                Binding("ctrl+t", "try", "try"),
                Binding("escape", "leave", "stop typing, for the other keys"),
            ]
        return super().keys()

    def on_descendant_focus(self) -> None:
        self.query_one(KeyBar).refresh()

    def _note_state(self, state: RunState) -> None:
        self._busy = state

    def _tick(self) -> None:
        self._show_status()
        if self.is_active and self.desk.study_was_saved():
            self.background(self._reload, self.adopt)

    def _reload(self) -> Workbench:
        self.desk.reload_study()
        return self.bench_for(self.deck)

    def adopt(self, bench: Workbench) -> None:
        old, self.bench = self.bench, bench
        bench.sample, bench.on_state = old.sample, old.on_state
        if self.area.text in (old.saved.prompt.text, bench.saved.prompt.text):
            self.set_text(bench.saved.prompt.text)
        else:
            self.deck.tell(
                "The study file changed. Your draft is kept; h offers the file's version."
            )

    def _show_status(self) -> None:
        bench = self.bench
        idle = f"sample of {bench.sample} · {len(bench.versions())} versions tried"
        self.query_one(StatusBar).set(
            [bench.study.name, bench.settings.model, bench.settings.mode], self._busy or idle
        )

    def set_text(self, text: str) -> None:
        self.area.replace(text, (0, 0), self.area.document.end)

    @on(TextArea.Changed)
    def _edited(self) -> None:
        self.area.border_title = plain(
            self.bench.template + " (changed)" * (self.area.text != self.bench.saved.prompt.text)
        )
        self._token_findings = []
        self.action_step(0)
        self._show_status()
        if self._settling:
            self._settling.stop()
        self._settling = self.set_timer(SETTLE_SECONDS, self._settle)

    def _keep_draft(self) -> None:
        bench, text = self.bench, self.area.text
        try:
            save_draft(bench.store, bench.name, None if text == bench.saved.prompt.text else text)
        except ProbedeckError as error:
            self.deck.complain(error)

    def _settle(self) -> None:
        self._keep_draft()
        bench, text = self.bench, self.area.text

        def check() -> list[lint.Finding]:
            try:
                return list(lint.check_template(bench.study, bench.wording(text), bench.selection))
            except ProbedeckError as error:
                return [lint.Finding("broken", str(error), "")]

        self.background(check, lambda found: self._warn(found) if text == self.area.text else None)

    def _warn(self, found: list[lint.Finding]) -> None:
        self.findings = [*found, *self._token_findings]
        first = next((each for each in self.findings if each.fixable), None)
        self.query_one(Notice).set(
            [
                plain(f"⚠ {each.message}", "yellow")
                + Text(f" f: {each.remedy}" * (each is first), "bold")
                for each in self.findings
            ]
        )

    def _show(self, pane: str, content: RenderableType) -> None:
        self.query_one(f"#{pane}", Sheet).show(content)
        for name in ("preview", "outcome"):
            self.query_one(f"#{name}").set_class(name == pane, "shown")
        if not self.typing:
            self.query_one(f"#{pane}").focus()

    def action_step(self, step: int) -> None:
        self._index += step
        try:
            cells = list(self.bench.cells().items())
            self.item = self.bench.study.item(
                *cells[self._index % len(cells)], self.bench.wording(self.area.text)
            )
            self._show("preview", records.item_preview(self.item))
        except ProbedeckError as error:
            self.item = None
            self._show("preview", plain(str(error), "red"))

    def action_write(self) -> None:
        self.area.focus()

    def action_leave(self) -> None:
        if self.typing:
            self.query_one(".shown").focus()
        else:
            self.dismiss()

    def action_fix(self) -> None:
        if (finding := next((each for each in self.findings if each.fixable), None)) is None:
            self.deck.tell("There is no warning to fix.")
            return
        desk, bench = self.desk, self.bench
        if finding.settings or finding.selection:
            desk.settings = bench.settings = replace(bench.settings, **finding.settings)
            desk.selection = bench.selection = replace(bench.selection, **finding.selection)
            desk.results = None
        self.findings = []
        self.set_text(self.area.text if finding.template is None else finding.template)

    def work(self, job: Callable[[], T], then: Callable[[T], object]) -> None:
        """One thing at a time with the model, with its progress in the status bar."""
        if self._busy:
            self.deck.tell("The model is still working on the last request.")
            return
        self._busy = "working…"

        def attempt() -> T:
            try:
                return job()
            finally:
                self._busy = ""

        self.background(attempt, then)

    def show_outcome(self, title: str, content: RenderableType) -> None:
        pane = self.query_one("#outcome")
        pane.border_title = title
        pane.scroll_home(animate=False)
        self._show("outcome", content)
        self._show_status()

    def _tried(self, title: str, trial: Trial) -> None:
        self.show_outcome(title, drafting.trial_view(trial))
        if self.bench.settings.provider == "local" and self.item:
            self.background(partial(self.bench.look, self.item, self.area.text), self._looked)

    def _looked(self, look: tuple[object, list[lint.Finding]]) -> None:
        self._token_findings = look[1]
        self._settle()

    def action_try(self) -> None:
        self.work(partial(self.bench.try_draft, self.area.text), partial(self._tried, "Result"))

    def action_widen(self) -> None:
        if not self._busy:
            self.bench.sample *= 2
        self.action_try()

    def action_confirm(self) -> None:
        title = "Confirmation: against the first version, on untried items"
        self.work(partial(self.bench.confirm, self.area.text), partial(self._tried, title))

    def action_variants(self) -> None:
        self.work(
            partial(self.bench.robustness, self.area.text),
            lambda t: self.show_outcome("Variants", draw_table(t, False)),
        )

    def action_tokens(self) -> None:
        if self.item:
            self.look_at(self.item)

    def look_at(self, item: Item) -> None:
        def show(look: tuple[dict[str, object], list[lint.Finding]]) -> None:
            self.show_outcome("What the model sees", Group(draw_tokens(look[0])))
            self._looked(look)

        self.work(partial(self.bench.look, item, self.area.text), show)

    def action_promote(self) -> None:
        text = self.area.text
        self.work(
            lambda: self.desk.launch(self.bench.full_plan(text), self.deck.approve),
            lambda _: self.dismiss(),
        )

    def action_draft(self, what: str) -> None:
        getattr(drafting, what)(self)
