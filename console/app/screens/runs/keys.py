"""The keys of the runs table, and the list that takes letters as a filter at first."""

from textual import events
from textual.binding import Binding, BindingType

from probedeck.console.app.widgets.lines import Lines

HELP = (
    "Keys act on the marked runs, or else on the one under the cursor. Accuracy is over all of "
    "a run's answered items, whatever their group; a study without a gold shows its own measure. "
    "! marks a run with errors."
)
BINDINGS: list[BindingType] = [
    Binding("enter", "focused.choose", "open", tooltip="Open the run"),
    Binding("space", "mark", "mark", tooltip="Mark the run, or unmark it"),
    Binding("p", "halt('paused')", "pause", tooltip="Pause"),
    Binding("r", "resume", "resume", tooltip="Resume"),
    Binding("c", "compare", "compare", tooltip="The marked runs, item by item"),
    Binding("t", "table", "table", tooltip="Their figures, to read or save"),
    Binding("n", "name", "name", tooltip="Name the run"),
    Binding("D", "delete", "delete", tooltip="Delete for good"),
    Binding("slash", "filter", "filter", key_display="/", tooltip="Type to filter"),
    Binding("escape,q", "back", "back", tooltip="Clear the filter, or go back"),
    Binding("s", "sort", "sort", tooltip="Sort by another column"),
    Binding("a", "mark_all", "mark all", tooltip="Mark all that the filter shows, or none"),
    Binding("e", "mark_experiment", "experiment", tooltip="Mark the runs of its experiment"),
    Binding("w", "write_up", "write up", tooltip="One HTML page for a co-author"),
    Binding("g", "figure", "figure", tooltip="Their figures as a chart"),
    Binding("x", "halt('cancelled')", "cancel", tooltip="Cancel for good"),
    Binding("plus", "move(-1)", "sooner", key_display="+", tooltip="Move up the queue"),
    Binding("minus", "move(1)", "later", key_display="-", tooltip="Move down the queue"),
    Binding("b", "bundle", "bundle", tooltip="Put them in one file for a colleague"),
    Binding("X", "prune", "prune", tooltip="Delete the records of the editor's old tries"),
]

WHILE_TYPING = [
    Binding("a", "", "to filter", key_display="type"),
    Binding("enter", "", "open"),
    Binding("space", "", "mark"),
    Binding("down", "", "for the other keys", key_display="↑↓ tab"),
    Binding("escape", "", "back"),
]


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
