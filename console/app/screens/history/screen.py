"""The history screen's keys, which mean the same in its grid and in its list."""

from collections.abc import Awaitable, Iterable
from functools import partial

from textual import on

from probedeck.console.app.keys import Key
from probedeck.console.app.screens import analyses
from probedeck.console.app.screens.history import actions
from probedeck.console.app.screens.history.about import about
from probedeck.console.app.screens.history.listing import ORDERS
from probedeck.console.app.screens.history.views import Views
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.screens.review import Review
from probedeck.console.app.shell.app import flow
from probedeck.console.app.shell.page import idle_controls
from probedeck.console.app.shell.pickers import ask_search
from probedeck.console.app.widgets.dialogs import Picker, question
from probedeck.console.app.widgets.lines import Lines
from probedeck.engine.analysis.pairing import align, disagree
from probedeck.engine.runs.finding import described, experiments
from probedeck.errors import InputError, plural
from probedeck.store.run import RunFolder, Slot, Status


class HistoryScreen(Views):
    AUTO_FOCUS = ""
    CSS_PATH = "history.tcss"
    HELP = (
        "The grid has a column for each try and run of this study, oldest first, and a line for "
        "each prompt. A column's figure counts only the records with an answer. "
        f"{Key.PART} switches to the list of all runs. Keys act on the marked runs, or else on the "
        "chosen one."
    )
    BINDINGS = [
        Key.MARK.bind("mark", "Mark the run, or unmark it"),
        Key.COMPARE.bind("compare", "Compare two marked runs, or this one with the one before"),
        Key.ANALYSE.bind("analyse", "Make a table or a figure", "table/figure"),
        Key.BUNDLE.bind("bundle", "Share the marked runs as a bundle or a web page"),
        Key.EDIT.bind("edit", "Take this version and its settings to the editor", show=False),
        Key.MODEL.bind("model", "Run it on another model"),
        Key.RUN.bind("run", "Run a tried version on every item, or resume"),
        Key.PAUSE.bind("halt('paused')", "Pause"),
        Key.NOTE.bind("note", "Name the run, or write a note on it", "note"),
        Key.OPEN.bind("focused.choose", "Show the output in full, or open the run"),
        Key.DIFFERENCES.bind("differences", "Show only the answers that differ, or all"),
        Key.PART.bind("turn", "Switch between grid and list of runs", "all runs", priority=True),
        Key.REVIEW.bind("review", "Review its doubtful answers"),
        Key.BACK.bind("back", "Show all again, or go back"),
        Key.RIGHT.bind("step(1)", "Go to the next column", "next column", priority=True),
        Key.LEFT.bind("step(-1)", "Go back a column", "previous column", show=False, priority=True),
        Key.SKIP.bind("step(10)", label="ten columns on", show=False),
        Key.SKIP_BACK.bind("step(-10)", label="ten columns back", show=False),
        Key.SEARCH.bind("search", "Search the chosen column, or filter the list"),
        Key.ZOOM.bind("zoom", "Show this version's whole prompt, with its changes", "whole prompt"),
        Key.SORT.bind("sort", "Sort the list by another column"),
        Key.MARK_ALL.bind("mark_all", "Mark all the runs shown, or none"),
        Key.MARK_EXPERIMENT.bind("mark_experiment", "Mark all runs of the same experiment"),
        Key.CANCEL.bind("halt('cancelled')", "Cancel for good"),
        Key.MOVE_UP.bind("move(-1)", "Move up the queue", "sooner"),
        Key.MOVE_DOWN.bind("move(1)", "Move down the queue", "later"),
        Key.DELETE.bind("delete", "Delete for good"),
    ]

    def idle_keys(self) -> set[Key]:
        states = self._states(self._ids())
        idle = idle_controls(states) | {Key.PART}
        if self._lists:
            return idle | {Key.EDIT, Key.MODEL, Key.DIFFERENCES, Key.RIGHT, Key.ZOOM}
        return (idle - {Key.RUN} if any(e.is_sample for e in self._entries()) else idle) | {
            Key.SORT
        }

    @flow
    async def _act(self, action: Awaitable[list[RunFolder] | None]) -> None:
        """Then show what it did, and go to the last run that it started."""
        if started := await action:
            self.marked.clear()
        await self._renew(self._lists, started[-1].id if started else None)

    @flow
    async def action_turn(self) -> None:
        await self._renew(not self._lists, *self.marked[-1:])

    def _mark(self, ids: Iterable[str]) -> None:
        self.marked[:] = ids
        self.list.sift()
        self.grid.redraw()
        self._show()

    def action_mark(self) -> None:
        name = self.current.id
        self._mark([n for n in self.marked if n != name] + [name] * (name not in self.marked))
        if self._lists:
            self.list.action_move(1)

    def action_mark_all(self) -> None:
        shown = (e.folder for e in (self.list.shown if self._lists else self.grid.entries))
        ids = [folder.id for folder in shown if folder]
        self._mark([] if {*ids} <= {*self.marked} else dict.fromkeys([*self.marked, *ids]))

    def action_mark_experiment(self) -> None:
        if not (names := list(self.current.experiments)):
            raise InputError("This run is in no experiment. Several models or templates make one.")
        self._mark([folder.id for folder in experiments(self.session.store)[names[-1]]])

    @on(Lines.Chosen)
    @flow
    async def _enter(self) -> None:
        if self._lists:
            self.app.open_run(self.current)
            return
        await self._renew(False)
        grid, results = self.grid, self._chosen_column().results
        self.app.push_screen(RecordScreen([(results, row) for row in grid.rows], grid.cursor))

    @flow
    async def action_review(self) -> None:
        if self._lists:
            opening = partial(analyses.opened, self.app, [self.current])
            (results,) = await self.app.prepare(opening, "opening")
        else:
            results = self._chosen_column().results
        self.app.push_screen(Review(results))

    def action_zoom(self) -> None:
        title, content = about(self.grid, whole=True)
        version = self.grid.entry and self.grid.entry.version
        self.app.show(title.plain, content, version.draft.prompt if version else "")

    def _keep(self, kept: tuple[str, set[Slot]] | None) -> None:
        self.grid.kept = kept
        self.grid.redraw()
        self._show()

    @flow
    async def action_differences(self) -> None:
        if self._lists:
            await self._renew(False, *self.marked[-1:])
        elif self.grid.kept:
            self._keep(None)
            return
        every = [entry.folder for entry in self.grid.entries if entry.folder]
        folders = self.folders if len(self.marked) > 1 else every

        def differing() -> set[Slot]:
            lines = filter(disagree, align(analyses.opened(self.app, folders)))
            return {row.slot for line in lines for row in line if row}

        among = plural(len(folders), "marked column" if len(self.marked) > 1 else "column")
        self._keep((f" on which {among} differ", await self.app.compute(differing, "comparing")))

    @flow
    async def action_search(self) -> None:
        if self._lists:
            note = "Words of a model, a name, a study, a state or an @experiment"
            self.list.filter = await self.app.ask(question("Filter", self.list.filter, note))
            self.list.sift()
        else:
            found = await ask_search(self.app, "", self._chosen_column().results)
            self._keep((f" · {found.query}", {r.slot for r in found.rows}) if found.query else None)

    def action_back(self) -> None:
        if self._lists and self.list.filter:
            self.list.filter = ""
            self.list.sift()
        elif self.grid.kept and not self._lists:
            self._keep(None)
        else:
            self.dismiss()

    @flow
    async def action_sort(self) -> None:
        if self._lists:
            self.list.order = await self.app.ask(Picker("Sort by", list(ORDERS)))
            self.list.sift()

    def action_compare(self) -> None:
        """The later one less the earlier."""
        ids = self.marked if len(self.marked) > 1 else [*self.marked, self.current.id]
        if len(set(ids)) == 1 and not self._lists:
            parent = self.grid.entry and self.grid.entry.before
            entries = *self.grid.entries[: self.grid.chosen], parent
            earlier = [e.folder.id for e in entries if e and e.folder]
            ids = [*earlier[-1:], ids[0]]
        if len(set(ids)) != 2:
            raise InputError(f"Mark two with {Key.MARK}. For more, {Key.ANALYSE} gives a table.")
        both = sorted(described(self.session.store.find_each(ids)), key=lambda e: e[1].created)
        names = [entry.full_name for entry in self._entries([run.id for run, _ in both[::-1]])]
        title = " − ".join(names) if len(set(names)) == 2 else ""
        analyses.paired_test(self.app, both[1][0], both[0][0], title)

    def action_analyse(self) -> None:
        assert self.history
        self._act(actions.analyse(self.app, self.folders, self.history))

    @flow
    async def action_edit(self) -> None:
        if not (entries := self._entries([self.current.id]) if self._lists else [self.grid.entry]):
            raise InputError(f"That run is of another study. {Key.OPEN} opens it.")
        if entries[0]:
            await actions.edit(self.app, entries[0])

    def action_run(self) -> None:
        folders = self.folders if self._ids() else []
        self._act(actions.run(self.app, self._entries(), folders))

    def action_model(self) -> None:
        self._act(actions.put_to_models(self.app, self._entries()))

    def action_note(self) -> None:
        titles = [entry.full_name for entry in self._entries([self.current.id])]
        self._act(actions.annotate(self.app, self.current, *titles or [f"Run {self.current.id}"]))

    def action_halt(self, status: Status) -> None:
        self._act(actions.halt(self.app, self.folders, status))

    def action_delete(self) -> None:
        self._act(actions.delete(self.app, self.folders, self.marked))

    def action_move(self, step: int) -> None:
        self._act(actions.move(self.app, self.current, step))

    def action_bundle(self) -> None:
        self._act(actions.bundle(self.app, self.folders))
