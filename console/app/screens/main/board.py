"""The main screen's four panes, each of which follows the cursor of the one before."""

from functools import partial

from rich.console import Group
from rich.text import Text
from textual import events, getters, on
from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.widgets import Static

from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.pace import Pace
from probedeck.console.app.shell.session import Session
from probedeck.console.app.widgets.figure_lines import FigureLines, columns_for
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.live_figures import Count, Found, Key, LiveFigures
from probedeck.console.app.widgets.record_columns import OutputColumns
from probedeck.console.app.widgets.record_text import decision_view, highlight_jinja, item_preview
from probedeck.console.app.widgets.record_values import stands_alone
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line, plain
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import Item

PANES = {
    "template": "Template",
    "outputs": "Outputs",
    "decision": "Reading",
    "accuracy": "Accuracy",
}
WAITING = " Fills in as answers arrive."
FEW_GROUPS = 13
"""With no more lines of figures, the outputs get the room."""


def _counted(figures: LiveFigures, found: Found) -> tuple[Count, Found]:
    count = figures.recount()
    try:
        return count, Found.of(figures.results, found.query)
    except InputError as error:
        return Count(count.version, problem=f"In the search: {error}"), found._replace(
            version=count.version
        )


class Board(Vertical):
    app = getters.app(Shell)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.figures: LiveFigures | None = None
        self.outputs = Lines(
            lambda index, width: self._columns.line(self.shown.rows[index], width),
            "outputs",
            WAITING,
            lambda width: self._columns.header(width),
        )
        self.accuracy = Lines(
            lambda index, width: self._lines.line(index, width),
            "accuracy",
            WAITING,
            lambda width: self._lines.header(width),
        )
        self._columns: OutputColumns
        self._lines: FigureLines
        self._preview: Item | None = None
        self._pace, self._edits, self._choice_is_due = Pace(), 0, False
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
        if figures is None or figures.results is not self.results:
            self._pace = Pace()
        self.figures = figures
        if figures:
            self._columns = columns_for(figures)
        self._show_figures(None)
        self._show_from_top()
        if not figures or self.pane == "template":
            self.turn_to("outputs" if figures else "template")
        self.catch_up()

    def preview(self, item: Item) -> None:
        """What to show while there is no record."""
        self._preview = item
        self._show_choice()

    def narrow(self, found: Found) -> None:
        if self.figures:
            self.figures.narrow(self.figures.group, found)
            self.turn_to("outputs")
            self._show_from_top()

    @property
    def is_narrowed(self) -> bool:
        return bool(self.figures and (self.figures.found.query or self.figures.group))

    def widen(self) -> None:
        if self.figures:
            self.figures.narrow(None, Found())
            self.accuracy.show(self.accuracy.count, 0)
            self._show_from_top()

    def sort(self) -> None:
        figures = self.shown
        figures.order = figures.orders[
            (figures.orders.index(figures.order) + 1) % len(figures.orders)
        ]
        figures.take(figures.count)
        self._show_figures(figures.group)
        self.turn_to("accuracy")

    @property
    def _is_following(self) -> bool:
        return self.outputs.cursor >= self.outputs.count - 1

    def catch_up(self) -> None:
        """Draw what is new, a part at each call, so that no one redraw clogs a slow link."""
        if not (figures := self.figures):
            return
        live = figures.results.state.live
        would_hinder = self._pace.is_slow and not self.app.typeahead.has_paused
        if figures.is_behind and self._pace.allows(live) and not would_hinder:
            self._recount(figures, self._pace)
        if self._edits != figures.results.edits:
            self.redraw(self._is_following and live)
        elif self._choice_is_due:
            self._show_choice()
        elif len(figures.rows) != self.outputs.count and self._is_following:
            self._show_outputs(follow=True)
            self._choice_is_due = True
            if self.screen.has_class("narrow"):  # Only one pane is in sight.
                self._show_choice()
        elif len(figures.rows) != self.outputs.count:
            self.outputs.grow(len(figures.rows))
        self._show_titles()

    @flow
    async def _recount(self, figures: LiveFigures, pace: Pace) -> None:
        if not pace.allows(live=False):
            return
        with pace.working():
            count, found = await self.app.background(partial(_counted, figures, figures.found))
        if figures is not self.figures or not self.is_attached:
            return
        if count.problem and count.problem != figures.count.problem:
            self.app.complain(InputError(count.problem))
        key, row, rows = figures.key_at(self.accuracy.cursor), self.row, figures.rows
        follow = self._is_following and bool(self.row is None or figures.results.state.live)
        figures.found = found if found.query == figures.found.query else figures.found
        figures.take(count)
        self._show_figures(key)
        if figures.rows is not rows or not stands_alone(figures.measure):
            self._show_outputs(follow)
        if self.row is not row:
            self._show_choice()
        self._show_titles()

    def redraw(self, follow: bool = False) -> None:
        self._show_outputs(follow)
        self._show_titles()
        self._show_choice()

    def _show_from_top(self) -> None:
        self.outputs.cursor = 0
        self.redraw(follow=bool(self.results and self.results.state.live))

    def _show_outputs(self, follow: bool) -> None:
        count, self.outputs.empty = 0, " Press r to run, or h to open a past run."
        if figures := self.figures:
            self._edits = figures.results.edits
            self._columns.catch_up()
            count, self.outputs.empty = len(figures.rows), " Outputs show here as they arrive."
            if figures.results.rows:
                self.outputs.empty = " Nothing matches. esc shows all."
        self.outputs.show(count, count - 1 if follow else None)

    def _show_figures(self, chosen: Key | None) -> None:
        if figures := self.figures:
            self._lines = FigureLines(figures)
            self.accuracy.empty = " Counting…" if figures.results.rows else WAITING
            self.accuracy.show(self._lines.count, figures.index_of(chosen))
        else:
            self.accuracy.empty = WAITING
            self.accuracy.show(0)
        self.set_class(self.accuracy.count <= FEW_GROUPS, "few-groups")
        self._show_titles()

    def _show_titles(self) -> None:
        narrowed, title, notes = "", PANES["accuracy"], list[str]()
        if figures := self.figures:
            narrowed = " · ".join(
                filter(None, [" ".join(figures.group or ()), figures.found.query])
            )
            narrowed += f" · {self.outputs.count:,} · esc shows all" if narrowed else ""
            title, overridden = self._lines.title, figures.count.total.get("overridden")
            notes = [f"{overridden:,} corrected" if overridden else "", figures.order]
            is_late = figures.is_behind and not figures.results.state.live
            keys = "[ ] regroup · S sorts" if self._lines.count else ""
            notes.append("counting…" if is_late else keys)
        if self._titles != (titles := (narrowed, title, notes)):
            self._titles = titles  # Setting one redraws its whole pane.
            self.outputs.border_subtitle = Text(one_line(narrowed))
            self.accuracy.border_title = Text(one_line(title))
            self.accuracy.border_subtitle = Text(" · ".join(filter(None, notes)))

    @on(Lines.Moved, "#outputs")
    def _show_choice(self) -> None:
        row, item, results, session = self.row, self.item, self.results, self.session
        parts, self._choice_is_due = [], False
        if item:
            parts.append(item_preview(item, row.doc.get("model_input") if row else None))
            if item.prompt.endswith(" "):
                parts.append(Text("⚠ The prompt ends in a space. e edits it.", "yellow"))
        if not results and session.study.data and session.study.data.caveat:
            parts.append(plain(f"⚠ {in_console(session.study.data.caveat)}", "yellow"))
        source = results.spec.template_text if results else None
        if not results and not session.prompts_from:
            source = session.study.templates[session.template].script
        if source:
            parts += [Text("\nFrom the template", "bold"), highlight_jinja(plain(source))]
        self.query_one("#template", TextPane).show(Group(*parts))
        waiting = plain(
            session.study.description + "\n\nHow each answer was read shows here.", "dim"
        )
        try:
            view = decision_view(results, row) if results and row else waiting
        except InputError as error:
            view = plain(in_console(str(error)), "red")
        self.query_one("#decision", TextPane).show(view)

    @on(Lines.Moved, "#accuracy")
    def _group_chosen(self) -> None:
        if self.figures and self.figures.keys:
            self.figures.narrow(self.figures.key_at(self.accuracy.cursor), self.figures.found)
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
