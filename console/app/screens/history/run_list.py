"""The history's second view: every run of the store, with its place in the queue."""

from rich.text import Text

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.history.listing import ORDERS, Listed, RunColumns
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.wording import in_console
from probedeck.console.text import overall_progress, plain
from probedeck.errors import plural


class RunList(Lines):
    def __init__(self, marked: list[str]) -> None:
        super().__init__(
            self._line,
            "runs",
            f" No run to show. Tries are in the grid ({Key.PART}).",
            self._header,
        )
        self.marked = marked
        self.entries: list[Listed] = []
        self.shown: list[Listed] = []
        self.filter, self.order, self._columns = "", "age", RunColumns([])

    @property
    def entry(self) -> Listed | None:
        return self.shown[self.cursor] if self.cursor < len(self.shown) else None

    def take(self, entries: list[Listed]) -> None:
        def gist(listed: list[Listed]) -> object:
            return [
                (e.folder.id, e.state, e.name, e.note, e.place, e.experiments, e.figures)
                for e in listed
            ]

        if not entries or gist(entries) != gist(self.entries):
            self.entries, self._columns = entries, RunColumns(entries)
            self.sift()

    def sift(self) -> None:
        kept = self.entry and self.entry.folder.id
        found = (entry for entry in self.entries if entry.matches(self.filter))
        self.shown = sorted(found, key=ORDERS[self.order])
        ids = [entry.folder.id for entry in self.shown]
        self.show(len(ids), ids.index(kept) if kept and kept in ids else None)
        title = f"{plural(len(ids), 'run')} by {self.order}"
        self.border_title = plain(f"{title} · filter: {self.filter}" if self.filter else title)

    def remarks(self) -> list[Text]:
        """On the run under the cursor."""
        entry, lines = self.entry, []
        for name in entry.experiments if entry else ():
            states = [each.state for each in self.entries if name in each.experiments]
            lines.append(plain(f"@{name}: {overall_progress(states)[2]}", "cyan"))
        if text := entry and (entry.state.reason or entry.figures.problem or entry.state.activity):
            lines.append(plain(in_console(text), "yellow"))
        return [*lines, plain(f"Note: {entry.note}")] if entry and entry.note else lines

    def _header(self, width: int) -> Text:
        return self._columns.header(width)

    def _line(self, index: int, width: int) -> Text:
        entry = self.shown[index]
        return self._columns.line(entry, entry.folder.id in self.marked, width)
