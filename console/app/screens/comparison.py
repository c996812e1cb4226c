"""Items by runs: what each model said to the same thing."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

from rich.table import Table
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding

from probedeck.console.app.screens import analyses
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.page import KeyBar, Page
from probedeck.console.app.shell.pickers import run_choices
from probedeck.console.app.shell.status import Notice, StatusBar
from probedeck.console.app.widgets import record_columns
from probedeck.console.app.widgets.dialogs import SeveralPicker
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.search import search_form
from probedeck.console.app.widgets.textpane import TextPane
from probedeck.console.text import one_line, plain, plural
from probedeck.engine.analysis.groups import Tally
from probedeck.engine.analysis.pairing import Line, align, disagree
from probedeck.engine.analysis.search import Test
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.store.run import RunFolder

NARROWEST = 14


def compare_with(app: Shell, shown: RunFolder) -> None:
    store = app.session.store

    def offer(choices: list[tuple[str, str]]) -> None:
        # The open run comes last: it is seldom wanted, though a run can be compared with itself.
        choices.sort(key=lambda choice: choice[0] == shown.id)
        picker = SeveralPicker("Compare with", choices)
        app.open_dialog(picker, lambda ids: open_grid(app, [shown, *map(store.find, ids)]))

    app.prepare(partial(run_choices, store, ("run", "import"), spec_of(shown).study), offer)


def open_grid(app: Shell, folders: Sequence[RunFolder]) -> None:
    def load() -> tuple[list[Results], list[Line]]:
        runs = analyses.opened(app, folders)
        if not (lines := align(runs)):
            raise InputError("These runs have no records yet. Wait for some.")
        return runs, lines

    app.compute(load, lambda found: app.push_screen(Grid(*found)), "comparing")


def _titles(runs: Sequence[Results]) -> list[str]:
    """Only what tells the runs apart."""
    facets = [
        (
            record_columns.short_model(run.label),
            run.spec.study,
            run.spec.template,
            run.spec.settings.mode,
        )
        for run in runs
    ]
    differing = [len(set(values)) > 1 for values in zip(*facets, strict=True)]
    titles = [" ".join(filter(None, compress(own, differing))) for own in facets]
    return [
        one_line(title if titles.count(title) == 1 else f"{run.folder.id} {title}")
        for title, run in zip(titles, runs, strict=True)
    ]


def _first(line: Line) -> Row:
    return next(row for row in line if row)


class Grid(Page):
    AUTO_FOCUS = "#grid"
    HELP = "A line for each item and a column for each run."
    BINDINGS = [
        Binding("d", "disagreements", "disagreements", tooltip="Only where answers differ, or all"),
        Binding("enter", "record", "record", tooltip="The chosen run's record in full"),
        Binding("t", "table", "table", tooltip="These runs' figures, to read or save"),
        Binding("p", "test", "paired test", tooltip="The first run against the chosen one"),
        Binding("right,l", "column(1)", "run", key_display="←→", priority=True),
        Binding("escape,q", "back", "back", tooltip="Clear the search, or go back"),
        Binding("slash", "search", "search", key_display="/", tooltip="Search the chosen run"),
        Binding("g", "figure", "figure", tooltip="These runs' figures as a chart"),
        Binding("left,h", "column(-1)", "previous run", key_display="←", show=False, priority=True),
    ]

    def __init__(self, runs: list[Results], lines: list[Line]) -> None:
        super().__init__()
        self.runs, self.every, self.shown = runs, lines, lines
        self.list = Lines(self._line, "grid", " No item is left. d shows all.", self._header)
        self._titles, self._column = _titles(runs), 0
        self._only_disagreements = False
        self._search: tuple[str, Test] | None = None
        docs = [_first(line).doc for line in lines[: record_columns.SAMPLED]]
        self._labels = record_columns.Labels(docs)
        self._gold = record_columns.gold_width(docs, 12)

    def compose(self) -> ComposeResult:
        yield StatusBar()
        yield Notice()
        yield self.list
        yield TextPane("said")
        yield KeyBar()

    def on_mount(self) -> None:
        self.query_one(TextPane).styles.height = min(12, 2 + 2 * len(self.runs))
        self._count()
        self._filter()
        self.follow(self._tick, 2.0)

    def _tick(self) -> None:
        if [run for run in self.runs if run.state.live and run.refresh()]:
            self.every = align(self.runs)
            self._count()
            self._filter(self.list.cursor)

    def _count(self) -> None:
        figures = [
            f"{title} {tally.correct:,} right of {tally.answered:,}"
            for title, run in zip(self._titles, self.runs, strict=True)
            if self._gold and (tally := Tally.of(run.rows)).answered
        ]
        notes = [Text(" · ".join(figures), "dim")] * bool(figures)
        if lone := sum(not all(line) for line in self.every):
            notes.append(Text(f"⚠ Not in every run: {plural(lone, 'item')}.", "yellow"))
        self.query_one(Notice).set(notes)
        differing = f"they disagree on {sum(map(disagree, self.every)):,} of {len(self.every):,}"
        if not any(row.answer for run in self.runs for row in run.rows):
            differing = "no answers to compare"
        self.query_one(StatusBar).set(["Compare", self.runs[0].spec.study], differing)

    def _filter(self, cursor: int = 0) -> None:
        lines, place = self.every, self._column
        if self._only_disagreements:
            lines = list(filter(disagree, lines))
        if self._search:
            lines = [line for line in lines if (row := line[place]) and self._search[1](row)]
        self.shown = lines
        what = plural(len(lines), "disagreement" if self._only_disagreements else "item")
        self.list.border_title = plain(what + (f" · {self._search[0]}" if self._search else ""))
        self.list.show(len(lines), cursor)
        self._show_said()

    def _layout(self, width: int) -> tuple[range, list[int]]:
        """The runs in view, which follow the chosen one, and the columns' widths."""
        room = width - self._gold - 1
        count = max(1, min(len(self.runs), room * 2 // 3 // (NARROWEST + 1)))
        each, first = min(40, room * 3 // 5 // count), max(0, self._column - count + 1)
        return range(first, first + count), [room - count * (each + 1), self._gold, *[each] * count]

    def _header(self, width: int) -> Text:
        places, widths = self._layout(width)
        titles = [
            Text(f"[{self._titles[n]}]", "cyan") if n == self._column else Text(self._titles[n])
            for n in places
        ]
        return record_columns.line(["item", "gold", *titles], widths)

    def _line(self, index: int, width: int) -> Text:
        (places, widths), line = self._layout(width), self.shown[index]
        doc = _first(line).doc
        cells = [record_columns.outcome(self.runs[n], line[n]) for n in places]
        return record_columns.line(
            [self._labels.of(doc, widths[0]), record_columns.brief(doc, doc["gold"]), *cells],
            widths,
        )

    @on(Lines.Moved)
    def _show_said(self) -> None:
        said = Table.grid(padding=(0, 2))
        said.add_column(max_width=24, no_wrap=True)
        pane, line = self.query_one(TextPane), self.shown[self.list.cursor] if self.shown else []
        for title, run, row in zip(self._titles, self.runs, line, strict=False):
            said.add_row(
                Text(title, "bold"),
                record_columns.marked(row, record_columns.wrote(run, row)) if row else "",
            )
        label = self._labels.of(_first(line).doc, 200) if line else Text()
        label.rstrip()
        pane.border_title = label
        pane.show(said)

    def action_column(self, step: int) -> None:
        self._column = (self._column + step) % len(self.runs)
        self.list.show(len(self.shown))

    def action_disagreements(self) -> None:
        self._only_disagreements = not self._only_disagreements
        self._filter()

    def action_search(self) -> None:
        def found(search: tuple[str, Test]) -> None:
            self._search = search if search[0] else None
            self._filter()

        query = self._search[0] if self._search else ""
        self.app.open_dialog(search_form(self.runs[self._column], query), found)

    def action_back(self) -> None:
        if self._search:
            self._search = None
            self._filter()
        else:
            self.dismiss()

    @on(Lines.Chosen)
    def action_record(self) -> None:
        def closed(_: None) -> None:
            self.list.show(len(self.shown))
            self._count()

        line = self.shown[self.list.cursor] if self.shown else []
        if entries := [(run, row) for run, row in zip(self.runs, line, strict=False) if row]:
            index = min(len(entries) - 1, sum(map(bool, line[: self._column])))
            self.app.push_screen(RecordScreen(entries, index), closed)

    def action_table(self) -> None:
        analyses.table(self.app, [run.folder for run in self.runs])

    def action_figure(self) -> None:
        analyses.figure(self.app, [run.folder for run in self.runs])

    def action_test(self) -> None:
        analyses.paired_test(self.app, self.runs[0].folder, self.runs[self._column or 1].folder)
