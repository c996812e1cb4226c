"""The history's two views, which are kept up with the store, and what is chosen in them."""

from asyncio import Lock
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial

from rich.text import Text
from textual import on
from textual.widget import Widget
from textual.widgets import Static

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.history.about import about
from probedeck.console.app.screens.history.grid import Column, Grid, read_column
from probedeck.console.app.screens.history.listing import Listing, device_lines
from probedeck.console.app.screens.history.run_list import RunList
from probedeck.console.app.shell.app import flow
from probedeck.console.app.shell.pace import Pace
from probedeck.console.app.shell.page import Page
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.text import plain
from probedeck.engine.runs.finding import described
from probedeck.engine.services.history import Entry, History
from probedeck.errors import InputError
from probedeck.store.run import RunFolder, RunState

DEVICE_SECONDS = 10


class Views(Page):
    def __init__(self, marked: Sequence[RunFolder] = (), lists: bool = False) -> None:
        super().__init__()
        self.marked = [folder.id for folder in marked]
        self.grid, self.list = Grid(self.marked), RunList(self.marked)
        self.history: History | None = None
        self._listing, self._lists = Listing(self.session.store, self.marked), lists
        self._title, self._idle = Text(), set[Key]()
        self._read_at: object = None
        """The store's runs when the history was last read."""
        self._loading, self._pace, self._reading = False, Pace(), Lock()

    def body(self) -> Iterable[Widget]:
        about = TextPane("about")
        own = (Key.EDIT, "edit"), (Key.NOTE, "note"), (Key.REVIEW, "review"), (Key.ZOOM, "prompt")
        about.border_subtitle = " · ".join(f"[b cyan]{key}[/] {label}" for key, label in own)
        return self.grid, about, self.list, self.notice, Static(id="devices")

    def on_mount(self) -> None:
        self._open()
        self.follow(self._tick, 1.0)
        self.follow(self._show_devices, DEVICE_SECONDS)

    def on_screen_resume(self) -> None:
        if self.history:  # A correction may have changed any column.
            for name in self.grid.columns.keys() - {folder.id for folder in self._in_view()}:
                del self.grid.columns[name]
            self._tick()

    def on_resize(self) -> None:
        self.call_after_refresh(self.grid.redraw)

    @flow
    async def _open(self) -> None:
        await self._renew(self._lists, *self.marked[-1:])
        if not self.grid.entries:
            await self._renew(True)

    async def _read(self, wanted: str | None = None) -> None:
        """The study's history, and after it any other runs that are marked."""
        session, marked = self.session, list(self.marked)
        store, shown = session.store, session.results

        def read() -> tuple[History, list[Entry]]:
            study = (shown.spec.study, shown.spec.source) if shown else None
            history = History(store, *study or (session.study.name, session.study.source))
            history.find_templates(session.study)
            own = [entry for entry in history.entries if not entry.is_repeat]
            known = {entry.folder.id for entry in own if entry.folder}
            others = store.find_each(n for n in marked if n in ids and n not in known)
            extra = [Entry(r, s, None) for r, s in described(others) if s.kind != "finetune"]
            return history, [*own, *extra]

        self._read_at = ids = store.ids()
        self.marked[:] = [name for name in marked if name in ids]
        self.history, entries = await self.background(read)
        chosen = self.grid.entry and self.grid.entry.folder
        self.grid.take(entries, wanted or (chosen.id if chosen else None))

    async def _renew(self, lists: bool, wanted: str | None = None) -> None:
        """Show the list, or the grid at the run that is `wanted`. Keys wait for it."""
        with self.app.typeahead.held():
            await self._read(wanted)
            if lists:
                self.list.take(await self.background(partial(self._listing.entries, False)))
            elif (entry := self.grid.entry) and entry.folder:
                await self._read_columns([entry.folder])
            self._lists = lists
            self.set_class(lists, "listing")
            self.set_focus(self.list if lists else self.grid)
        self._show()
        self._show_devices()
        self._tick()

    async def _read_columns(self, folders: Sequence[RunFolder]) -> None:
        known, measure = self.grid.columns, self.session.measure

        def read() -> dict[str, Column | str]:
            return {run.id: read_column(run, known.get(run.id), measure) for run in folders}

        async with self._reading:  # Two threads must not refresh one run.
            now = await self.background(read)
            if any(column != known.get(name) for name, column in now.items()):
                known |= now
                self.grid.redraw()

    def _in_view(self, unread: bool = False) -> list[RunFolder]:
        folders = (self.grid.entries[place].folder for place in self.grid.in_view())
        return [f for f in folders if f and not (unread and f.id in self.grid.columns)]

    @flow
    async def _tick(self, refreshes: bool = True) -> None:
        if self._loading or not self.is_active:
            return
        self._loading = True
        try:
            if refreshes and self.session.store.ids() != self._read_at:
                await self._read()
            is_due = refreshes and self._pace.allows(any(s.live for s in self._states()))
            with self._pace.working() if is_due else nullcontext():
                if self._lists:
                    self.list.take(await self.background(partial(self._listing.entries, is_due)))
                elif is_due:
                    await self._read_columns(self._in_view())
            while not self._lists and (unread := self._in_view(unread=True)):
                await self._read_columns(unread)
            self._show()
        finally:
            self._loading = False

    def _states(self, ids: Sequence[str] | None = None) -> list[RunState]:
        """Of the runs that have been read."""
        columns = self.grid.columns.items()
        states = {name: c.results.state for name, c in columns if isinstance(c, Column)}
        states = {e.folder.id: e.state for e in self.list.entries} if self._lists else states
        return [states[name] for name in (states if ids is None else ids) if name in states]

    @flow
    async def _show_devices(self) -> None:
        if self._lists:
            lines = await self.background(device_lines)
            self.query_one("#devices", Static).update(Text("\n").join(lines))

    @on(Lines.Moved)
    def _show(self) -> None:
        if not (history := self.history):
            return
        marks = f"{len(self.marked)} marked · " if self.marked else ""
        if self._lists:
            self.status.set(["All runs", str(self.session.store.path)], f"{marks}{Key.PART}: grid")
            self.notice.set(self.list.remarks())
        else:
            hint = f"{Key.LEFT}{Key.RIGHT} choose a column · {Key.PART}: all runs"
            self.status.set(["History", history.study, self.session.measure], marks + hint)
            self.notice.set([plain(f"⚠ {history.caution}", "yellow")] if history.caution else [])
            pane = self.query_one("#about", TextPane)
            title, content = about(self.grid)
            if title != self._title:  # Setting it draws the whole pane again.
                pane.border_title = self._title = title
            pane.show(content)
        if self._idle != (idle := self.idle_keys()):
            self._idle = idle
            self.key_bar.refresh()

    @property
    def _current(self) -> RunFolder | None:
        entry = self.list.entry if self._lists else self.grid.entry
        return entry.folder if entry else None

    @property
    def current(self) -> RunFolder:
        if not self._current:
            raise InputError("There is no run here to act on.")
        return self._current

    def _ids(self) -> list[str]:
        """Tables follow the grid's order, or in the list the order of marking."""
        places = {e.folder.id: n for n, e in enumerate(self.grid.entries) if e.folder}
        ids = self.marked if self._lists else sorted(self.marked, key=lambda n: places.get(n, 0))
        return ids or ([self._current.id] if self._current else [])

    @property
    def folders(self) -> list[RunFolder]:
        return self.session.store.find_each(self._ids()) or [self.current]

    def _entries(self, ids: Sequence[str] = ()) -> list[Entry]:
        """The marked ones, or else the chosen one, whose run may have been deleted."""
        if self.grid.entry and not (ids or self.marked or self._lists):
            return [self.grid.entry]
        known = {entry.folder.id: entry for entry in self.grid.entries if entry.folder}
        return [known[name] for name in ids or self._ids() if name in known]

    def _chosen_column(self) -> Column:
        if self._lists or not (column := self.grid.column(self.grid.entry)) or not column.rows:
            raise InputError("Choose a column of the grid that has outputs.")
        return column

    def action_step(self, step: int) -> None:
        if not self._lists and self.history:
            self.grid.step(step)
            self._show()
            if self._in_view(unread=True):  # Reading them would slow the drawing of this key.
                self.call_after_refresh(self._tick, refreshes=False)
