"""The main screen: it follows the open run, and its keys lead everywhere else."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from rich.text import Text
from textual import on
from textual.app import ComposeResult

from probedeck.console.app.screens.main import keys, studies
from probedeck.console.app.screens.main.board import Board
from probedeck.console.app.screens.main.keys import PANES
from probedeck.console.app.screens.main.startup import open_latest_run
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.shell import pickers
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.external_editor import edit_study
from probedeck.console.app.shell.page import KeyBar, Page, Start, idle_controls
from probedeck.console.app.shell.session import SessionChanged
from probedeck.console.app.shell.status import Notice, StatusBar
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Checklist, Confirm
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.live_accuracy import Tallies
from probedeck.console.app.widgets.live_means import tallies_of
from probedeck.console.app.widgets.search import search_form
from probedeck.engine.analysis.search import VERDICTS, parse_search
from probedeck.engine.runs.results import Results
from probedeck.engine.services import runs
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.study.study import Study
from probedeck.store.run import Status

PICKERS: dict[str, Callable[[Shell], None]] = {
    "study": studies.choose_study,
    "template": pickers.choose_template,
    "model": pickers.choose_model,
    "device": pickers.choose_device,
    "levels": pickers.choose_levels,
    "options": pickers.choose_options,
}


class MainScreen(Page):
    AUTO_FOCUS = "#template"
    HELP = keys.HELP
    BINDINGS = keys.BINDINGS

    def __init__(self) -> None:
        super().__init__()
        self.board = Board(self.session)
        self._preview_index = 0
        self._keyed: object = None

    def compose(self) -> ComposeResult:
        yield StatusBar()
        yield Notice()
        yield self.board
        yield KeyBar()

    def on_mount(self) -> None:
        self._show_status()
        self.follow(self._tick)
        open_latest_run(self.app)

    def on_resize(self) -> None:
        self.set_class(self.size.height < 42, "short")

    def on_screen_resume(self) -> None:
        if self.results and self.session.results is self.results:
            self._tick()

    @on(SessionChanged)
    def _session_changed(self) -> None:
        self.reload()

    def idle_keys(self) -> set[str]:
        results = self.results
        idle = idle_controls([results.state]) if results else {"p"}
        if not (results and results.rows):
            idle |= {"enter", "f", "c", "a", "slash"}
        return idle if self.app.way_back else idle | {"escape"}

    @property
    def results(self) -> Results | None:
        return self.board.results

    def playground_start(self) -> Start:
        item = self.board.item
        return Start(
            item.prompt if item else "", item.system if item else None, self.session.settings
        )

    def reload(self, by: list[str] | None = None) -> None:
        """Show whatever the session now holds."""
        session, results = self.session, self.session.results

        def prepare() -> Tallies | None:
            if results is None:
                return None
            if session.measure:
                with suppress(InputError):  # It was chosen for a run of another kind.
                    return tallies_of(results, by, session.measure)
                session.measure = None
            return tallies_of(results, by)

        def show(tallies: Tallies | None) -> None:
            if session.results is results:
                self.board.show(tallies)
                self._show_status()
                if not (results and results.rows):
                    self._load_preview()

        self.app.prepare(prepare, show)

    def _tick(self) -> None:
        session, results = self.session, self.results
        if session.study_was_saved():
            self.app.background(session.reload_study, partial(self._study_reloaded, session.study))
        try:
            if results:
                results.refresh()
        except ProbedeckError as error:
            if results and results.folder.path.exists():  # Else it was deleted.
                self.app.complain(error)
            self.board.show(None)
            pickers.change(self.app, prompts_from=None)
        self.board.catch_up()
        self._show_status()

    def _study_reloaded(self, old: Study, _: None) -> None:
        new = self.session.study.rules
        if (
            self.results
            and self.results.extractor.rules == self.results.own(new)
            and new != old.rules
        ):
            return  # The review has written this run's own rules to the file.
        self.app.tell("The study file changed. r runs it as it is now; e tries it on a sample.")
        pickers.change(self.app)

    def _show_status(self) -> None:
        results = self.results
        self.query_one(StatusBar).show(self.session, results)
        self.query_one(Notice).show(results)
        if (keyed := self.idle_keys()) != self._keyed:
            self._keyed = keyed
            self.query_one(KeyBar).refresh()

    def _load_preview(self) -> None:
        self.background(partial(self.session.preview, self._preview_index), self.board.preview)

    def action_pane(self, name: str) -> None:
        self.board.turn_to(name)

    def action_next_pane(self) -> None:
        names = list(PANES)
        self.board.turn_to(names[(names.index(self.board.pane) + 1) % len(names)])

    def action_step(self, step: int) -> None:
        if self.board.row:
            self.board.outputs.action_move(step)
        else:
            self._preview_index += step
            self._load_preview()

    def action_run(self) -> None:
        from probedeck.console.app.screens.main import launching

        launching.run(self.app)

    def action_halt(self, status: Status) -> None:
        if self.results:
            self.app.background(partial(runs.halt, self.session.store, self.results.folder, status))

    def action_cancel(self) -> None:
        if self.results and "x" not in self.idle_keys():
            question = Confirm("Cancel this run?", Text("It cannot be resumed. Its records stay."))
            self.app.open_dialog(question, lambda _: self.action_halt("cancelled"))

    def action_choose(self, what: str) -> None:
        PICKERS[what](self.app)

    def action_group(self) -> None:
        names, by = self.board.shown.groupable, self.board.shown.by
        self.app.open_dialog(
            Checklist("Group by", [(name, name in by) for name in names]),
            lambda indexes: self.reload([names[index] for index in indexes]),
        )

    def action_measure(self) -> None:
        from probedeck.console.app.screens.main.measures import choose_measure

        def show(name: str) -> None:
            self.session.measure = name
            self.reload()
            self.action_pane("accuracy")

        choose_measure(self.app, self.board.shown.results, show)

    @on(Lines.Chosen, "#outputs")
    def action_record(self) -> None:
        def closed(_: None) -> None:
            self.board.outputs.cursor = screen.index
            self.board.redraw()

        if entries := [(self.board.shown.results, row) for row in self.board.shown.rows]:
            screen = RecordScreen(entries, self.board.outputs.cursor)
            self.app.push_screen(screen, closed)

    def action_runs(self) -> None:
        self.app.show_runs()

    def action_compare(self) -> None:
        from probedeck.console.app.screens.comparison import compare_with

        compare_with(self.app, self.board.shown.results.folder)

    def action_analyse(self) -> None:
        from probedeck.console.app.screens.main.analyses import Analyses

        shown = self.board.shown
        folder, row = shown.results.folder, self.board.row or shown.results.rows[0]
        Analyses(self.app, folder, shown.by, self.session.measure, shown.measure, row).offer()

    def action_form(self, command: str) -> None:
        from probedeck.console.app.screens.main import launching

        launching.fill_in(self.app, command)

    def action_edit(self) -> None:
        studies.open_editor(self.app)

    def action_edit_file(self) -> None:
        edit_study(self.app)

    def action_review(self) -> None:
        from probedeck.console.app.screens.review.screen import Review

        self.app.push_screen(Review(self.board.shown.results))

    def action_search(self) -> None:
        form = search_form(self.board.shown.results, self.board.search)
        self.app.open_dialog(form, lambda found: self.board.narrow(*found))

    def action_back(self) -> None:
        if self.board.is_narrowed:
            self.board.widen()
        elif way_back := self.app.way_back:
            self.app.way_back = None  # Or escape would go to and fro between the two.
            self.app.push_screen(way_back())

    def action_verdict(self) -> None:
        queries = ["", *(f"verdict={verdict}" for verdict in (*VERDICTS[1:], VERDICTS[0]))]
        query = queries[1]
        with suppress(ValueError):
            query = queries[(queries.index(self.board.search) + 1) % len(queries)]
        if self.results:
            self.board.narrow(query, parse_search(query, self.results))

    def _chosen_text(self) -> str:
        row = self.board.row
        if row and self.board.pane != "template":
            return record_text.record_text(row)
        return self.board.item.prompt if self.board.item else ""

    def action_copy(self) -> None:
        self.app.copy(self._chosen_text())

    def action_save(self) -> None:
        self.app.offer_to_save("probedeck.txt", self._chosen_text())
