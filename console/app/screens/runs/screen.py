"""The table of runs."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Static

from probedeck.console.app.screens import analyses
from probedeck.console.app.screens.commands.calling import call
from probedeck.console.app.screens.comparison import open_grid
from probedeck.console.app.screens.runs import keys
from probedeck.console.app.screens.runs.drawing import RunColumns, device_lines
from probedeck.console.app.screens.runs.keys import RunList
from probedeck.console.app.screens.runs.listing import ORDERS, Entry, Listing
from probedeck.console.app.shell.page import KeyBar, Page, idle_controls
from probedeck.console.app.shell.status import Notice, StatusBar
from probedeck.console.app.widgets.completion import complete_path
from probedeck.console.app.widgets.dialogs import Confirm, Picker, ask
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.text import one_line, overall_progress, plain, plural
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import experiments
from probedeck.engine.services import runs
from probedeck.engine.services.deleting import plan_deletion
from probedeck.errors import InputError
from probedeck.store.run import RunFolder, Status
from probedeck.store.store import Store

DEVICE_SECONDS = 10


class RunsScreen(Page):
    AUTO_FOCUS = "RunList"
    HELP, BINDINGS = keys.HELP, keys.BINDINGS

    def __init__(self, marked: Sequence[RunFolder] = ()) -> None:
        super().__init__()
        self.listing = Listing(self.session.store)
        self.entries: list[Entry] = []
        self.shown: list[Entry] = []
        self.marked = [folder.id for folder in marked]
        self.list = RunList(
            self._line, "runs", " No run to show.", lambda w: self._columns.header(w)
        )
        self.list.typing = not marked
        self._columns, self._order = RunColumns([]), "age"
        self._loading, self._devices_at = False, -float("inf")

    def compose(self) -> ComposeResult:
        yield StatusBar()
        yield self.list
        yield Notice()
        yield Static(id="devices")
        yield KeyBar()

    def on_mount(self) -> None:
        def first(entries: list[Entry]) -> None:
            self._take(entries)
            self._tick()

        self.app.prepare(partial(self.listing.entries, False), first)
        self.follow(self._tick, 1.0)

    @property
    def typing(self) -> bool:
        return self.list.typing

    def keys(self) -> list[Binding]:
        return keys.WHILE_TYPING if self.typing and self.is_active else super().keys()

    def idle_keys(self) -> set[str]:
        return idle_controls([entry.state for entry in self._marked_or_current()])

    def _tick(self) -> None:
        def loaded() -> None:
            self._loading = False

        if not self._loading:
            self._loading = True
            self.app.background(partial(self.listing.entries, True), self._take, finally_=loaded)
        if time.monotonic() > self._devices_at + DEVICE_SECONDS:
            self._devices_at = time.monotonic()
            self.background(device_lines, self._show_devices)

    def _show_devices(self, lines: list[Text]) -> None:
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
        self.list.show(
            len(ids), ids.index(keep.folder.id) if keep and keep.folder.id in ids else None
        )
        typed = f" · filter: {query}{'▌' * self.typing}" if query or self.typing else ""
        self.list.border_title = plain(f"Runs by {self._order}{typed}")
        marked = [entry for entry in self.entries if entry.folder.id in self.marked]
        counts = [plural(len(ids), "run"), f"{len(marked)} marked" * bool(marked)]
        self.query_one(StatusBar).set(
            ["Runs", str(self.session.store.path)], " · ".join(filter(None, counts))
        )
        self._show_reason()

    @on(Lines.Moved)
    def _show_reason(self) -> None:
        entry, lines = self.entry, []
        for name in entry.experiments if entry else ():
            states = [each.state for each in self.entries if name in each.experiments]
            lines.append(plain(f"@{name}: {overall_progress(states)[2]}", "cyan"))
        if text := entry and (entry.state.reason or entry.state.activity):
            lines.append(plain(text, "yellow"))
        self.query_one(Notice).set(lines)
        self.query_one(KeyBar).refresh()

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
            self.app.guarded(partial(self.app.open_run, self.entry.folder))

    def action_filter(self) -> None:
        self.list.typing = True
        self._typed()

    def action_back(self) -> None:
        if self.list.filter:
            self.list.filter = ""
            self._arrange(self.entry)
        else:
            self.dismiss()

    def action_sort(self) -> None:
        def chosen(order: str) -> None:
            self._order = order
            self._arrange(self.entry)

        self.app.open_dialog(Picker("Sort by", [(name, name) for name in ORDERS]), chosen)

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
        open_grid(self.app, self.folders)

    def action_table(self) -> None:
        analyses.table(self.app, self.folders)

    def action_figure(self) -> None:
        analyses.figure(self.app, self.folders)

    def action_name(self) -> None:
        if entry := self.entry:
            self.app.open_dialog(
                ask(
                    f"Name run {entry.folder.id}", entry.name or "", "Tables use it for the model."
                ),
                lambda name: call(self.app, ["name", entry.folder.id, name.strip()]),
            )

    def action_bundle(self) -> None:
        ids = [folder.id for folder in self.folders]
        self.app.open_dialog(
            ask("Save the bundle as", f"{self.experiment or 'runs'}.zip", complete=complete_path),
            lambda path: call(self.app, ["bundle", *ids, f"--output={path.strip()}"]),
        )

    def action_prune(self) -> None:
        call(self.app, ["prune"])

    def _act(self, act: Callable[[Store, list[RunFolder]], object], busy: str) -> None:
        self.background(
            partial(act, self.session.store, self.folders), lambda _: self._tick(), busy
        )

    def _confirm(
        self, verb: str, folders: list[RunFolder], warning: str, then: Callable[[], object]
    ) -> None:
        ids = {folder.id for folder in folders}
        named = (e for e in self.chosen if e.folder.id in ids)
        lines = [one_line(f"{e.folder.id}  {e.what} · {e.name or e.model}") for e in named]
        title = f"{verb} {plural(len(lines), 'run')}?"
        question = Confirm(title, Text("\n".join([warning, *lines])))  # A long list scrolls.
        self.app.open_dialog(question, lambda _: then())

    def action_resume(self) -> None:
        self._act(runs.start_all, "resuming")

    def action_halt(self, status: Status) -> None:
        halt = partial(self._act, partial(runs.halt_all, status=status), "stopping")
        if status == "paused":
            halt()
        else:
            warning = "A cancelled run cannot be resumed. Its records stay."
            self._confirm("Cancel", self.folders, warning, halt)

    def action_delete(self) -> None:
        names = [f"@{name}"] if (name := self.experiment) else [run.id for run in self.folders]
        deletion = plan_deletion(self.session.store, names)

        def delete() -> None:
            self._act(lambda store, _: deletion.carry_out(store), "deleting")
            self.marked = []  # Or the next key would act on the runs that were spared.

        warning = "Records, overrides and checkpoints go for good."
        self._confirm("Delete", deletion.doomed, f"{warning}\n{deletion.note}".strip(), delete)

    def action_move(self, step: int) -> None:
        if self.entry is None or self.entry.place is None:
            raise InputError("Only a run that waits in the queue can be moved.")
        engine, name = Engine(self.session.store), self.entry.folder.id

        def move() -> list[Entry]:
            if name in (queue := engine.queue()):
                engine.move(name, queue.index(name) + step)
            return self.listing.entries(False)

        self.app.prepare(move, self._take)
