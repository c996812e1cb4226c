"""The main screen's four panes, each of which follows the cursor of the one before."""

from collections.abc import Callable

from rich.console import Group
from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.widgets import Static

from probedeck.console.app.shell.pickers import Search
from probedeck.console.app.shell.session import Session
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.live_figures import LiveFigures, columns_for
from probedeck.console.app.widgets.record_columns import OutputColumns
from probedeck.console.app.widgets.record_text import decision_view, highlight_jinja, item_preview
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.text import one_line, plain
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import Item

PANES = {
    "template": "Template",
    "outputs": "Outputs",
    "decision": "Extraction",
    "accuracy": "Accuracy",
}
FEW_GROUPS = 13
"""With no more lines of figures, the outputs get the room."""


class Board(Vertical):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.figures: LiveFigures | None = None
        self.search = Search()
        self.outputs = Lines(
            lambda index, width: self._columns.line(self.shown.rows[index], width),
            "outputs",
            header=lambda width: self._columns.header(width),
        )
        self.accuracy = Lines(
            lambda index, width: self.shown.line(index, width),
            "accuracy",
            " Fills in as answers arrive.",
            lambda width: self.shown.header(width),
        )
        self._columns: OutputColumns
        self._preview: Item | None = None
        self._due: list[Callable[[], None]] = []
        self._titles: object = None

    def compose(self) -> ComposeResult:
        yield Static(id="tabs")
        with Container(id="panes"):
            yield TextPane("template").add_class("shown")
            yield self.outputs
            yield TextPane("decision")
            yield self.accuracy

    def on_mount(self) -> None:
        for name, title in PANES.items():
            self.query_one(f"#{name}").border_title = title

    @property
    def results(self) -> Results | None:
        return self.figures.results if self.figures else None

    @property
    def shown(self) -> LiveFigures:
        if not (self.figures and self.figures.results.rows):
            raise InputError(f"There are no records yet.{self.outputs.empty}")
        return self.figures

    @property
    def row(self) -> Row | None:
        rows = self.figures.rows if self.figures else []
        return rows[min(self.outputs.cursor, len(rows) - 1)] if rows else None

    @property
    def item(self) -> Item | None:
        return self.row.item if self.row else self._preview

    @property
    def pane(self) -> str:
        return self.query_one(".shown").id or ""

    def show(self, figures: LiveFigures | None) -> None:
        self.figures, self.search, self.accuracy.cursor = figures, Search(), 0
        if figures:
            self._columns = columns_for(figures)
        self._show_from_top()
        if not figures or self.pane == "template":
            self.turn_to("outputs" if figures else "template")

    def preview(self, item: Item) -> None:
        """What to show while there is no record."""
        self._preview = item
        self._show_choice()

    def narrow(self, search: Search) -> None:
        if self.figures:
            self.search = search
            self.figures.narrow(self.figures.group, search.test)
            self.turn_to("outputs")
            self._show_from_top()

    @property
    def is_narrowed(self) -> bool:
        return bool(self.figures and (self.search.query or self.figures.group))

    def widen(self) -> None:
        if self.figures:
            self.search, self.accuracy.cursor = Search(), 0
            self.figures.narrow(None)
            self._show_from_top()

    def catch_up(self) -> None:
        """Draw what is new, a pane at each call, so that no one redraw clogs a slow link."""
        figures, following = self.figures, self.outputs.cursor >= self.outputs.count - 1
        if figures and figures.is_stale:
            self.redraw(following and figures.results.state.live)
        elif figures and figures.is_behind and not self._due:
            self._due = [self._show_totals]
            if following:
                self._show_outputs(follow=True)
                self._due.append(self._show_choice)
            else:
                figures.catch_up()
                self.outputs.grow(len(figures.rows))
            while self._due and self.screen.has_class("narrow"):  # Only one pane is in sight.
                self._due.pop(0)()
        elif self._due:
            self._due.pop(0)()

    def redraw(self, follow: bool = False) -> None:
        self._due = []
        self._show_outputs(follow)
        self._show_totals()
        self._show_choice()

    def _show_from_top(self) -> None:
        self.outputs.cursor = 0
        self.redraw(follow=bool(self.results and self.results.state.live))

    def _show_outputs(self, follow: bool) -> None:
        count, self.outputs.empty = 0, " Press r to run, or h to open a past run."
        if figures := self.figures:
            figures.catch_up()
            self._columns.catch_up()
            count, self.outputs.empty = len(figures.rows), " Outputs show here as they arrive."
            if figures.results.rows:
                self.outputs.empty = " Nothing matches. esc shows all."
        self.outputs.show(count, count - 1 if follow else None)

    def _show_totals(self) -> None:
        figures = self.figures
        self.accuracy.show(figures.count if figures else 0)
        self.set_class(self.accuracy.count <= FEW_GROUPS, "few-groups")
        group = " ".join(map(str, figures.group or ())) if figures else ""
        narrowed = " · ".join(filter(None, [group, self.search.query]))
        narrowed += f" · {self.outputs.count:,} · esc shows all" if narrowed else ""
        title, overridden = (figures.title, figures.total.get("overridden")) if figures else ("", 0)
        if self._titles != (titles := (narrowed, title, overridden)):
            self._titles = titles  # Setting one redraws its whole pane.
            self.outputs.border_subtitle = Text(one_line(narrowed))
            self.accuracy.border_title = Text(one_line(title or PANES["accuracy"]))
            self.accuracy.border_subtitle = f"{overridden:,} overridden" if overridden else ""

    @on(Lines.Moved, "#outputs")
    def _show_choice(self) -> None:
        row, item, results, session = self.row, self.item, self.results, self.session
        parts = []
        if item:
            parts.append(item_preview(item, row.doc.get("model_input") if row else None))
            if item.prompt.endswith(" "):
                parts.append(Text("⚠ The prompt ends in a space. e edits it.", "yellow"))
        if not results and session.study.data and session.study.data.caveat:
            parts.append(plain(f"⚠ {session.study.data.caveat}", "yellow"))
        source = results.spec.template_text if results else None
        if not results and not session.prompts_from:
            source = session.study.templates[session.template].prompt.text
        if source:
            parts += [Text("\nFrom the template", "bold"), highlight_jinja(plain(source))]
        self.query_one("#template", TextPane).show(Group(*parts))
        waiting = plain(session.study.description + "\n\nEach output's decision shows here.", "dim")
        view = decision_view(results, row) if results and row else waiting
        self.query_one("#decision", TextPane).show(view)

    @on(Lines.Moved, "#accuracy")
    def _group_chosen(self) -> None:
        if self.figures and self.figures.count:
            self.figures.narrow(self.figures.key_at(self.accuracy.cursor), self.figures.test)
            self._show_from_top()

    @on(Lines.Chosen, "#accuracy")
    def _show_group(self) -> None:
        self.turn_to("outputs")

    @on(events.DescendantFocus)
    def _focused(self, event: events.DescendantFocus) -> None:
        if event.widget.has_focus:
            self.turn_to(event.widget.id or "")

    def turn_to(self, shown: str) -> None:
        tabs = Text()
        for number, (name, title) in enumerate(PANES.items(), 1):
            self.query_one(f"#{name}").set_class(name == shown, "shown")
            tabs.append(f" {number} {title} ", "bold reverse" if name == shown else "dim")
        self.query_one("#tabs", Static).update(tabs, layout=False)
        self.screen.set_focus(self.query_one(f"#{shown}"))
