"""The table of runs."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from rich.text import Text
from textual import events, on
from textual.widget import Widget
from textual.widgets import Static

from probedeck.console.app.keys import Key
from probedeck.console.app.screens import analyses
from probedeck.console.app.screens.commands import call
from probedeck.console.app.screens.comparison import open_comparison
from probedeck.console.app.screens.runs.listing import (
    ORDERS,
    Entry,
    Listing,
    RunColumns,
    device_lines,
)
from probedeck.console.app.shell.app import flow
from probedeck.console.app.shell.pace import Pace
from probedeck.console.app.shell.page import Page, idle_controls
from probedeck.console.app.widgets.dialogs import Confirm, Picker, question
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.text import one_line, overall_progress, plain, plural
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import experiments
from probedeck.engine.services import runs
from probedeck.engine.services.deleting import plan_deletion
from probedeck.errors import InputError
from probedeck.store.run import RunFolder, Status

DEVICE_SECONDS = 10


class RunList(Lines):
    """It opens as a filter to type in. Moving or marking gives the letters back to the keys."""

    class Typed(Lines.CursorMessage):
        """The filter has changed, or typing has ended."""

    typing, filter = True, ""

    def on_key(self, event: events.Key) -> None:
        letter = event.character if event.is_printable else None
        if not self.typing or (letter in ("?", ":") and not self.filter):
            return
        if event.key == "backspace":
            self.filter = self.filter[:-1]
        elif letter and (letter != " " or self.filter):
            self.filter = (self.filter + letter).removeprefix("/")
        else:
            self.typing = event.key == "escape"
            self.post_message(self.Typed(self))
            return
        event.prevent_default().stop()
        self.cursor = 0
        self.post_message(self.Typed(self))


class RunsScreen(Page):
    AUTO_FOCUS = "RunList"
    HELP = (
        "Keys act on the marked runs, or else on the one under the cursor. Accuracy is over all "
        "of a run's answered items, whatever their group; a study without a gold shows its own "
        "measure. ! marks a run with errors."
    )
    BINDINGS = [
        Key.OPEN.bind("focused.choose", "Open the run"),
        Key.MARK.bind("mark", "Mark the run, or unmark it"),
        Key.PAUSE.bind("halt('paused')", "Pause"),
        Key.RUN.bind("resume", "Resume", "resume"),
        Key.COMPARE.bind("compare", "The marked runs, item by item"),
        Key.ANALYSE.bind("table", "Their figures, to read or save", "table"),
        Key.CHART.bind("figure", "Their figures as a chart"),
        Key.NOTE.bind("name", "Name the run"),
        Key.DELETE.bind("delete", "Delete for good"),
        Key.SEARCH.bind("filter", "Type to filter", "filter"),
        Key.BACK.bind("back", "Clear the filter, or go back"),
        Key.SORT.bind("sort", "Sort by another column"),
        Key.MARK_ALL.bind("mark_all", "Mark all that the filter shows, or none"),
        Key.MARK_EXPERIMENT.bind("mark_experiment", "Mark the runs of its experiment"),
        Key.SAVE.bind("write_up", "One HTML page for a co-author", "write up"),
        Key.CANCEL.bind("halt('cancelled')", "Cancel for good"),
        Key.MOVE_UP.bind("move(-1)", "Move up the queue", "sooner"),
        Key.MOVE_DOWN.bind("move(1)", "Move down the queue", "later"),
        Key.BUNDLE.bind("bundle", "Put them in one file for a colleague"),
    ]
    WHILE_TYPING = [
        replace(Key.SEARCH.bind("", label="to filter"), key_display="type"),
        Key.OPEN.bind(""),
        Key.MARK.bind(""),
        Key.DOWN.while_typing("", "for the other keys"),
        Key.BACK.bind(""),
    ]

    def __init__(self, marked: Sequence[RunFolder] = ()) -> None:
        super().__init__()
        self.listing = Listing(self.session.store)
        self.entries: list[Entry] = []
        self.shown: list[Entry] = []
        self.marked = [folder.id for folder in marked]
        self.list = RunList(self._line, "runs", " No run to show.", self._header)
        self.list.typing = not marked
        self._columns, self._order = RunColumns([]), "age"
        self._loading, self._pace = False, Pace()

    def body(self) -> Iterable[Widget]:
        return self.list, self.notice, Static(id="devices")

    def on_mount(self) -> None:
        self._list_at_once()
        self.follow(self._tick, 1.0)
        self.follow(self._show_devices, DEVICE_SECONDS)
        self._show_devices()

    @property
    def typing(self) -> bool:
        return self.list.typing

    def idle_keys(self) -> set[Key]:
        return idle_controls([entry.state for entry in self._marked_or_current()])

    @flow
    async def _list_at_once(self) -> None:
        self._take(await self.app.prepare(partial(self.listing.entries, False)))
        self._tick()

    @flow
    async def _tick(self) -> None:
        if self._loading:
            return
        self._loading, count = True, self._pace.allows(any(e.state.live for e in self.entries))
        try:
            with self._pace.working() if count else nullcontext():
                self._take(await self.background(partial(self.listing.entries, count)))
        finally:
            self._loading = False

    @flow
    async def _show_devices(self) -> None:
        lines = await self.background(device_lines)
        self.query_one("#devices", Static).update(Text("\n").join(lines))

    def _take(self, entries: list[Entry]) -> None:
        def gist(listed: list[Entry]) -> object:
            return [
                (e.folder.id, e.state, e.name, e.place, e.experiments, e.figures) for e in listed
            ]

        if self.is_attached and (not entries or gist(entries) != gist(self.entries)):
            self.entries, self._columns = entries, RunColumns(entries)
            self._arrange(self.entry)

    @on(RunList.Typed)
    def _typed(self) -> None:
        self._arrange(None)

    def _arrange(self, keep: Entry | None) -> None:
        query = self.list.filter
        self.shown = sorted((e for e in self.entries if e.matches(query)), key=ORDERS[self._order])
        ids = [entry.folder.id for entry in self.shown]
        cursor = ids.index(keep.folder.id) if keep and keep.folder.id in ids else None
        self.list.show(len(ids), cursor)
        typed = f"{query}▌" if self.typing else query
        title = f"Runs by {self._order}"
        self.list.border_title = plain(f"{title} · filter: {typed}" if typed else title)
        marked = sum(entry.folder.id in self.marked for entry in self.entries)
        counts = plural(len(ids), "run") + (f" · {marked} marked" if marked else "")
        self.status.set(["Runs", str(self.session.store.path)], counts)
        self._show_reason()

    @on(Lines.Moved)
    def _show_reason(self) -> None:
        entry, lines = self.entry, []
        for name in entry.experiments if entry else ():
            states = [each.state for each in self.entries if name in each.experiments]
            lines.append(plain(f"@{name}: {overall_progress(states)[2]}", "cyan"))
        if text := entry and (entry.state.reason or entry.figures.problem or entry.state.activity):
            lines.append(plain(text, "yellow"))
        self.notice.set(lines)
        self.key_bar.refresh()

    def _header(self, width: int) -> Text:
        return self._columns.header(width)

    def _line(self, index: int, width: int) -> Text:
        entry = self.shown[index]
        return self._columns.line(entry, entry.folder.id in self.marked, width)

    @property
    def entry(self) -> Entry | None:
        return self.shown[self.list.cursor] if self.list.cursor < len(self.shown) else None

    def _marked_or_current(self) -> list[Entry]:
        known = {entry.folder.id: entry for entry in self.entries}
        marked = [known[name] for name in self.marked if name in known]
        return marked or ([self.entry] if self.entry else [])

    @property
    def chosen(self) -> list[Entry]:
        if not (entries := self._marked_or_current()):
            raise InputError("There is no run to act on.")
        return entries

    @property
    def experiment(self) -> str | None:
        """The one whose runs are exactly those marked."""
        for name in reversed(self.chosen[0].experiments):
            if {e.folder.id for e in self.entries if name in e.experiments} == {*self.marked}:
                return name
        return None

    @property
    def folders(self) -> list[RunFolder]:
        return [entry.folder for entry in self.chosen]

    @on(Lines.Chosen)
    def _open(self) -> None:
        if self.entry:
            self.app.open_run(self.entry.folder)

    def action_filter(self) -> None:
        self.list.typing = True
        self._typed()

    def action_back(self) -> None:
        if self.list.filter:
            self.list.filter = ""
            self._arrange(self.entry)
        else:
            self.dismiss()

    @flow
    async def action_sort(self) -> None:
        self._order = await self.app.ask(Picker("Sort by", list(ORDERS)))
        self._arrange(self.entry)

    def action_mark(self) -> None:
        if self.entry:
            name = self.entry.folder.id
            self.marked.remove(name) if name in self.marked else self.marked.append(name)
            self.list.action_move(1)
            self._arrange(None)

    def action_mark_all(self) -> None:
        self.marked = [] if self.marked else [entry.folder.id for entry in self.shown]
        self._arrange(None)

    def action_mark_experiment(self) -> None:
        if not (self.entry and self.entry.experiments):
            raise InputError("This run is in no experiment. Several models or templates make one.")
        members = experiments(self.session.store).get([*self.entry.experiments][-1], [])
        self.marked = [folder.id for folder in members]
        self._arrange(None)

    def action_write_up(self) -> None:
        analyses.write_up(self.app, self.folders)

    def action_compare(self) -> None:
        if len(self.folders) < 2:
            raise InputError("Mark two or more runs with space, and then compare them.")
        open_comparison(self.app, self.folders)

    def action_table(self) -> None:
        analyses.table(self.app, self.folders)

    def action_figure(self) -> None:
        analyses.figure(self.app, self.folders)

    @flow
    async def action_name(self) -> None:
        if entry := self.entry:
            run, note = entry.folder.id, "Tables use it for the model."
            name = await self.app.ask(question(f"Name run {run}", entry.name or "", note))
            call(self.app, ["name", run, name])

    @flow
    async def action_bundle(self) -> None:
        ids, usual = [folder.id for folder in self.folders], f"{self.experiment or 'runs'}.zip"
        path = await self.app.ask(question("Save the bundle as", usual, path=True))
        call(self.app, ["bundle", *ids, f"--output={path}"])

    async def _confirm(self, verb: str, folders: list[RunFolder], warning: str) -> None:
        ids = {folder.id for folder in folders}
        named = (e for e in self.chosen if e.folder.id in ids)
        lines = [one_line(f"{e.folder.id}  {e.what} · {e.name or e.model}") for e in named]
        title = f"{verb} {plural(len(lines), 'run')}?"
        text = Text("\n".join([warning, *lines]))  # A long list scrolls.
        await self.app.ask(Confirm(title, text))

    @flow
    async def action_resume(self) -> None:
        await self.background(partial(runs.start_all, self.session.store, self.folders), "resuming")
        self._tick()

    @flow
    async def action_halt(self, status: Status) -> None:
        store, folders = self.session.store, self.folders
        if status == "cancelled":
            warning = "A cancelled run cannot be resumed. Its records stay."
            await self._confirm("Cancel", folders, warning)
        await self.background(partial(runs.halt_all, store, folders, status), "stopping")
        self._tick()

    @flow
    async def action_delete(self) -> None:
        names = [f"@{name}"] if (name := self.experiment) else [run.id for run in self.folders]
        deletion = plan_deletion(self.session.store, names)
        warning = "Records, overrides and checkpoints go for good."
        await self._confirm("Delete", deletion.doomed, f"{warning}\n{deletion.note}".strip())
        self.marked = []  # Or the next key would act on the runs that were spared.
        await self.background(partial(deletion.carry_out, self.session.store), "deleting")
        self._tick()

    @flow
    async def action_move(self, step: int) -> None:
        if self.entry is None or self.entry.place is None:
            raise InputError("Only a run that waits in the queue can be moved.")
        engine, name = Engine(self.session.store), self.entry.folder.id
        if name in (queue := await self.app.prepare(engine.queue)):
            await self.app.prepare(partial(engine.move, name, queue.index(name) + step))
        self._list_at_once()
