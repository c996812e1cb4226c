"""The main screen: it follows the open run, and its keys lead everywhere else."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.text import Text
from textual import on
from textual.widget import Widget

from probedeck.console.app.keys import Key, numbered
from probedeck.console.app.screens.main import run_setup, studies
from probedeck.console.app.screens.main.board import PANES, Board
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.external_editor import edit_study
from probedeck.console.app.shell.page import Page, Start, idle_controls
from probedeck.console.app.shell.pickers import ask_groups, ask_search, ask_until_right
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Picker
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.live_figures import Found, LiveFigures
from probedeck.engine.analysis.search import VERDICTS
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results
from probedeck.engine.services.versions import draft_of
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.studyfile import BUILT_IN
from probedeck.store.run import Status

STEPS: dict[str, Callable[[Shell], Awaitable[None]]] = {
    "study": studies.open_study,
    "edit": studies.open_editor,
    "template": run_setup.choose_template,
    "model": run_setup.choose_model,
    "device": run_setup.choose_device,
    "levels": run_setup.choose_levels,
    "options": run_setup.choose_options,
    "run": run_setup.run,
}
"""What can be done without a run."""


class MainScreen(Page):
    AUTO_FOCUS = "#template"
    HELP = (
        f"{Key.STUDY} edits the study, or makes one from a CSV file or workbook. {Key.EDIT} edits "
        f"its prompt and tries it on a sample. {Key.MODEL} chooses a model, {Key.RUN} runs it, and "
        f"{Key.REVIEW} reviews the answers that were hard to read. {Key.HISTORY} shows all that "
        f"you have tried and run, and {Key.ANALYSE} makes tables and figures.\n\n"
        "✓ right, ✗ wrong, ? no answer found, ! error, * corrected, † read by a second model. The "
        "gold is the right answer. “Answered” is the share of records in which an answer was "
        "found, and accuracy counts only those. Choose a group under Accuracy to see its outputs. "
        "Runs go on after you quit."
    )
    BINDINGS = [
        Key.RUN.bind("do('run')", "Start the run, or resume it"),
        Key.PAUSE.bind("halt('paused')", "Pause the run"),
        Key.OPEN.bind("record", "Show the output in full, to read or correct it"),
        Key.REVIEW.bind("review", "Review the answers that were hard to read"),
        Key.EDIT.bind("do('edit')", "Edit the template and try it", "edit"),
        Key.MODEL.bind("do('model')", "Choose the model, or several"),
        Key.ANALYSE.bind("analyse", "Make tables and figures"),
        Key.HISTORY.bind("runs", "Open the history of all tries and runs"),
        Key.STUDY.bind("do('study')", "Edit the study, choose another, or make one from a table"),
        Key.COMPARE.bind("compare", "Mark this run in the history, to compare it with another"),
        Key.PLAYGROUND.bind("app.playground", "Send the model any text (or F2)"),
        Key.TEMPLATE.bind("do('template')", "Choose the template, or several"),
        Key.LEVELS.bind("do('levels')", "Run only some levels of the factors"),
        Key.SETTINGS.bind("do('options')", "Change the sample size, mode and other settings"),
        Key.SEARCH.bind("search", "Filter the outputs"),
        Key.QUIT.bind("app.quit", "Quit, and leave runs going"),
        Key.BACK.bind("back", "Show all outputs, or return to the finetune"),
        Key.EXTERNAL.bind("edit_file", "Open the study file in $EDITOR", show=False),
        Key.VERDICT.bind("verdict", "Filter by verdict: wrong, and so on", show=False),
        Key.GROUP.bind("group", "Group the figures by columns or a formula", show=False),
        Key.NEXT_GROUPING.bind("regroup(1)", "Group by the next column", show=False),
        Key.PRIOR_GROUPING.bind("regroup(-1)", "Group by the previous column", show=False),
        Key.SORT.bind("sort", "Change the order of the groups", show=False),
        Key.MEASURE.bind("measure", "Choose another measure, or type a formula", show=False),
        Key.DEVICE.bind("do('device')", "Choose a device, and see its free memory", show=False),
        Key.NEXT.bind("step(1)", "Go to the next item or output", show=False),
        Key.PREVIOUS.bind("step(-1)", "Go to the previous item or output", show=False),
        Key.COPY.bind("copy", "Copy the output, or in pane 1 the prompt", show=False),
        Key.SAVE.bind("save", "Save the output or prompt to a file", show=False),
        Key.CANCEL.bind("halt('cancelled')", "Cancel the run for good", show=False),
        Key.IMPORT.bind("form('import')", "Import a file of outputs", show=False),
        Key.FINETUNE.bind("form('finetune')", "Start a finetune", show=False),
        *numbered("pane", "Go to the pane with that number", "pane", len(PANES)),
        Key.PART.bind("next_pane", "Go to the next pane", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.board = Board(self.session)
        self._preview_index = 0
        self._keyed: object = None

    def body(self) -> Iterable[Widget]:
        return self.notice, self.board

    def on_mount(self) -> None:
        self._show_status()
        self.follow(self._tick)

    def on_resize(self) -> None:
        self.set_class(self.size.height < 42, "short")

    def on_screen_resume(self) -> None:
        if self.results and self.session.results is self.results:
            self._tick()

    def on_session_changed(self) -> None:
        self.reload()

    def idle_keys(self) -> set[Key]:
        results = self.results
        idle = idle_controls([results.state]) if results else {Key.PAUSE}
        if not (results and results.rows):
            idle |= {Key.OPEN, Key.REVIEW, Key.COMPARE, Key.ANALYSE, Key.SEARCH}
        return idle if self.app.way_back else idle | {Key.BACK}

    @property
    def results(self) -> Results | None:
        return self.board.results

    def playground_start(self) -> Start:
        session, draft = self.session, None
        if session.results and session.results.spec.source:
            draft = draft_of(session.results.spec)
        elif not (session.results or session.prompts_from):
            study, template = session.study, session.template
            draft = Draft.of(study.source, template, study.templates[template].script)
        return Start.of(self.board.item, session.settings, draft)

    @flow
    async def reload(self) -> None:
        """Show whatever the session now holds."""
        session, results = self.session, self.session.results

        def opened() -> LiveFigures | None:
            if results is None:
                return None
            if session.measure:
                with suppress(InputError):  # It was chosen for a run of another kind.
                    return LiveFigures(results, None, session.measure)
                session.measure = None
            return LiveFigures(results)

        figures = await self.app.prepare(opened)
        if session.results is results:
            self.board.show(figures)
            self._show_status()
            if not (results and results.rows):
                self._load_preview()

    def _tick(self) -> None:
        session, results = self.session, self.results
        if session.study_was_saved():
            self._reload_study()
        try:
            if results:
                results.refresh()
        except ProbedeckError as error:
            if results and results.folder.path.exists():  # Else it was deleted.
                self.app.complain(error)
            self.board.show(None)
            run_setup.change(self.app, prompts_from=None)
        self.board.catch_up()
        self._show_status()

    @flow
    async def _reload_study(self) -> None:
        await self.background(self.session.reload_study)
        if not self.results:
            self.app.tell("The study file changed.")
            self.app.session_changed()

    def _show_status(self) -> None:
        results = self.results
        self.status.show(self.session, results, self.board.item)
        if results:
            self.notice.show(results, self.session.caveat)
        else:
            self.notice.set([Text(self._how_to_begin(), "cyan")])
        if (keyed := self.idle_keys()) != self._keyed:
            self._keyed = keyed
            self.key_bar.refresh()

    def _how_to_begin(self) -> str:
        if self.session.prompts_from:
            return f"{Key.MODEL} chooses a model, and {Key.RUN} puts these prompts to it."
        if Path(self.session.study.source.name).parent == BUILT_IN:
            return f"This study is built in. To use a table of your own, press {Key.STUDY} twice."
        return f"{Key.EDIT} tries prompts on a sample, and {Key.RUN} runs every item."

    @flow
    async def _load_preview(self) -> None:
        item = await self.app.prepare(partial(self.session.preview, self._preview_index))
        self.board.preview(item)
        self._show_status()

    def action_pane(self, position: int) -> None:
        self.board.turn_to(list(PANES)[position])

    def action_next_pane(self) -> None:
        names = list(PANES)
        self.board.turn_to(names[(names.index(self.board.pane) + 1) % len(names)])

    def action_step(self, step: int) -> None:
        if self.board.row:
            self.board.outputs.action_move(step)
        else:
            self._preview_index += step
            self._load_preview()

    @flow
    async def action_do(self, step: str) -> None:
        await STEPS[step](self.app)

    def action_halt(self, status: Status) -> None:
        if self.results:
            self.halt(self.results.folder, status, "run", "Its records stay.")

    def _show_changed(self, figures: LiveFigures) -> None:
        if figures.results is self.results:
            self.board.show(figures)
            self.board.turn_to("accuracy")

    @flow
    async def action_group(self) -> None:
        shown = self.board.shown
        columns, regrouped = (
            await self.app.prepare(shown.groupable),
            partial(shown.changed, name=self.session.measure),
        )
        self._show_changed(await ask_groups(self.app, columns, shown.by, regrouped))

    @flow
    async def action_regroup(self, step: int) -> None:
        shown, name = self.board.shown, self.session.measure
        self._show_changed(
            await self.app.compute(
                lambda: shown.changed(shown.next_grouping(step), name), "regrouping"
            )
        )

    def action_sort(self) -> None:
        self.board.sort()

    @flow
    async def action_measure(self) -> None:
        shown = self.board.shown

        def offered() -> dict[str, str]:
            measures = Measures(shown.results.snapshot())
            abouts = {name: measures.find(name).about for name in measures.offered}
            return {n: n if about == n else f"{n:<16} {about}" for n, about in abouts.items()}

        def measured(name: str) -> LiveFigures:
            if shown.by != shown.usual:
                with suppress(InputError):  # The user's groups may not suit this measure.
                    return shown.changed(shown.by, name)
            return shown.changed(None, name)

        choices = await self.app.prepare(offered) | {"": "a formula…"}
        if name := await self.app.ask(Picker("Measure", choices)):
            figures = await self.app.compute(partial(measured, name), "measuring")
        else:
            note = "Such as logp(options[0]) - logp(options[1]), or sd(mean(correct, by=gold))"
            figures = await ask_until_right(self.app, "A measure", "", note, measured)
        self.session.measure = figures.measure.name
        self._show_changed(figures)

    @on(Lines.Chosen, "#outputs")
    @flow
    async def action_record(self) -> None:
        if entries := [(self.board.shown.results, row) for row in self.board.shown.rows]:
            screen = RecordScreen(entries, self.board.outputs.cursor)
            await self.app.visit(screen)
            self.board.outputs.cursor = screen.index
            self.board.redraw()

    def action_runs(self) -> None:
        self.app.show_history()

    def action_compare(self) -> None:
        self.app.show_history([self.board.shown.results.folder])

    def action_analyse(self) -> None:
        from probedeck.console.app.screens.analyses import analyse

        shown = self.board.shown
        analyse(self.app, shown, self.board.row or shown.results.rows[0])

    def action_form(self, command: str) -> None:
        from probedeck.console.app.screens.command_forms import open_form

        open_form(self.app, command)

    @flow
    async def action_edit_file(self) -> None:
        await edit_study(self.app)

    def action_review(self) -> None:
        from probedeck.console.app.screens.review import Review

        self.app.push_screen(Review(self.board.shown.results))

    @flow
    async def action_search(self) -> None:
        shown = self.board.shown
        self.board.narrow(await ask_search(self.app, shown.found.query, shown.results))

    def action_back(self) -> None:
        if self.board.is_narrowed:
            self.board.widen()
        elif way_back := self.app.way_back:
            self.app.way_back = None  # Or escape would go to and fro between the two.
            self.app.push_screen(way_back())

    @flow
    async def action_verdict(self) -> None:
        shown = self.board.shown
        queries = ["", *(f"verdict={verdict}" for verdict in (*VERDICTS[1:], VERDICTS[0]))]
        query = queries[1]
        with suppress(ValueError):
            query = queries[(queries.index(shown.found.query) + 1) % len(queries)]
        self.board.narrow(await self.app.prepare(partial(Found.of, shown.results, query)))

    def _chosen_text(self) -> str:
        row = self.board.row
        if row and self.board.pane != "template":
            return record_text.copied_text(row)
        return self.board.item.prompt if self.board.item else ""

    def action_copy(self) -> None:
        self.app.copy(self._chosen_text())

    def action_save(self) -> None:
        self.app.offer_to_save("probedeck.txt", self._chosen_text())
