"""Items by runs: what each model said to the same thing."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress

from rich.table import Table
from rich.text import Text
from textual import on
from textual.widget import Widget

from probedeck.console.app.keys import Key
from probedeck.console.app.screens import analyses
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.pace import Pace
from probedeck.console.app.shell.page import Page
from probedeck.console.app.shell.pickers import ask_search, run_choices
from probedeck.console.app.widgets.dialogs import SeveralPicker
from probedeck.console.app.widgets.figure_lines import short
from probedeck.console.app.widgets.lines import Lines, table_line
from probedeck.console.app.widgets.live_figures import Found
from probedeck.console.app.widgets.record_columns import (
    SAMPLED,
    Labels,
    brief,
    gold_width,
    marked,
    outcome,
    short_model,
    wrote,
)
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.text import one_line, plain, plural
from probedeck.engine.analysis.compare import side
from probedeck.engine.analysis.pairing import Line, align, disagree
from probedeck.engine.analysis.summary import Summary
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.store.run import RunFolder

NARROWEST = 14


@flow
async def compare_with(app: Shell, shown: RunFolder) -> None:
    store, study = app.session.store, spec_of(shown).study
    choices = await app.prepare(partial(run_choices, store, ("run", "import"), study))
    # The open run comes last: it is seldom wanted, though a run can be compared with itself.
    last = dict(sorted(choices.items(), key=lambda choice: choice[0] == shown.id))
    open_comparison(
        app, [shown, *map(store.find, await app.ask(SeveralPicker("Compare with", last)))]
    )


@flow
async def open_comparison(app: Shell, folders: Sequence[RunFolder]) -> None:
    def load() -> tuple[list[Results], list[Line]]:
        runs = analyses.opened(app, folders)
        if not (lines := align(runs)):
            raise InputError("These runs have no records yet. Wait for some.")
        return runs, lines

    app.push_screen(Comparison(*await app.compute(load, "comparing")))


def _titles(runs: Sequence[Results]) -> list[str]:
    """Only what tells the runs apart."""
    facets = [
        (short_model(run.label), run.spec.study, run.spec.template, run.spec.settings.mode)
        for run in runs
    ]
    differing = [len(set(values)) > 1 for values in zip(*facets, strict=True)]
    titles = [" ".join(filter(None, compress(own, differing))) for own in facets]
    return [
        one_line(title if titles.count(title) == 1 else f"{run.folder.id} {title}")
        for title, run in zip(titles, runs, strict=True)
    ]


def _figure(run: Results) -> str:
    try:
        found = Summary(*side(run, None)).figures()
    except InputError as error:
        return one_line(str(error))
    if "answered" in found:
        return "{correct:,} right of {answered:,}".format(**found) if found["answered"] else ""
    return f"{one_line(found['measure'])} {short(found['value'], found['unit'])}"


def _first(line: Line) -> Row:
    return next(row for row in line if row)


class Comparison(Page):
    AUTO_FOCUS = "#grid"
    HELP = "A line for each item and a column for each run."
    BINDINGS = [
        Key.DIFFERENCES.bind("disagreements", "Only where answers differ, or all"),
        Key.OPEN.bind("record", "The chosen run's record in full"),
        Key.ANALYSE.bind("table", "These runs' figures, to read or save", "table"),
        Key.COMPARE.bind("test", "The first run against the chosen one", "paired test"),
        Key.RIGHT.bind("column(1)", label="next run", priority=True),
        Key.BACK.bind("back", "Clear the search, or go back"),
        Key.SEARCH.bind("search", "Search the chosen run"),
        Key.CHART.bind("figure", "These runs' figures as a chart"),
        Key.LEFT.bind("column(-1)", label="previous run", show=False, priority=True),
    ]

    def __init__(self, runs: list[Results], lines: list[Line]) -> None:
        super().__init__()
        self.runs, self.every, self.shown = runs, lines, lines
        self.list = Lines(self._line, "grid", " No item is left. d shows all.", self._header)
        self._titles, self._column = _titles(runs), 0
        self._only_disagreements = False
        self._found, self._searched = Found(), 0
        self._pace, self._is_behind = Pace(), True
        docs = [_first(line).doc for line in lines[:SAMPLED]]
        self._labels = Labels(docs)
        self._gold = gold_width(docs, 12)

    def body(self) -> Iterable[Widget]:
        return self.notice, self.list, TextPane("said")

    def on_mount(self) -> None:
        self.query_one(TextPane).styles.height = min(12, 2 + 2 * len(self.runs))
        self._filter()
        self._tick()
        self.follow(self._tick, 1.0)

    @flow
    async def _tick(self) -> None:
        if not self._pace.allows(live := any(run.state.live for run in self.runs)):
            return
        if not ([run for run in self.runs if live and run.refresh()] or self._is_behind):
            return
        self._is_behind, query, searched = False, self._found.query, self.runs[self._searched]
        with self._pace.working():  # The runs are not refreshed meanwhile.
            self.every, figures, found = await self.background(
                lambda: (align(self.runs), list(map(_figure, self.runs)), Found.of(searched, query))
            )
        self._found = found if query == self._found.query else self._found
        self._show_totals([f"{t} {f}" for t, f in zip(self._titles, figures, strict=True) if f])
        self._filter(self.list.cursor)

    def _show_totals(self, figures: list[str]) -> None:
        notes = [Text(" · ".join(figures), "dim")] if figures else []
        if lone := sum(not all(line) for line in self.every):
            notes.append(Text(f"⚠ Not in every run: {plural(lone, 'item')}.", "yellow"))
        self.notice.set(notes)
        differing = f"they disagree on {sum(map(disagree, self.every)):,} of {len(self.every):,}"
        if not any(row.answer for run in self.runs for row in run.rows):
            differing = "no answers to compare"
        self.status.set(["Compare", self.runs[0].spec.study], differing)

    def _filter(self, cursor: int = 0) -> None:
        lines = self.every
        if self._only_disagreements:
            lines = list(filter(disagree, lines))
        if query := self._found.query:
            kept = set(self._found.rows)
            lines = [line for line in lines if line[self._searched] in kept]
        self.shown = lines
        what = plural(len(lines), "disagreement" if self._only_disagreements else "item")
        self.list.border_title = plain(f"{what} · {query}" if query else what)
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
        return table_line(["item", "gold", *titles], widths)

    def _line(self, index: int, width: int) -> Text:
        (places, widths), line = self._layout(width), self.shown[index]
        doc = _first(line).doc
        cells = [outcome(self.runs[n], line[n]) for n in places]
        label = self._labels.of(doc, widths[0])
        return table_line([label, brief(doc, doc["gold"]), *cells], widths)

    @on(Lines.Moved)
    def _show_said(self) -> None:
        said = Table.grid(padding=(0, 2))
        said.add_column(max_width=24, no_wrap=True)
        pane, line = self.query_one(TextPane), self.shown[self.list.cursor] if self.shown else []
        for title, run, row in zip(self._titles, self.runs, line, strict=False):
            said.add_row(Text(title, "bold"), marked(row, wrote(run, row)) if row else "")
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

    @flow
    async def action_search(self) -> None:
        self._found = await ask_search(self.app, self._found.query, self.runs[self._column])
        self._searched = self._column
        self._filter()

    def action_back(self) -> None:
        if self._found.query:
            self._found = Found()
            self._filter()
        else:
            self.dismiss()

    @on(Lines.Chosen)
    @flow
    async def action_record(self) -> None:
        line = self.shown[self.list.cursor] if self.shown else []
        if entries := [(run, row) for run, row in zip(self.runs, line, strict=False) if row]:
            index = min(len(entries) - 1, sum(map(bool, line[: self._column])))
            await self.app.visit(RecordScreen(entries, index))
            self.list.show(len(self.shown))
            self._is_behind = True
            self._tick()

    def action_table(self) -> None:
        analyses.table(self.app, [run.folder for run in self.runs])

    def action_figure(self) -> None:
        analyses.figure(self.app, [run.folder for run in self.runs])

    def action_test(self) -> None:
        analyses.paired_test(self.app, self.runs[0].folder, self.runs[self._column or 1].folder)
