"""The editor's keys and help."""

from textual.binding import Binding, BindingType

HELP = (
    "While you type, ctrl+t tries the draft, tab turns to its next part, and esc frees the keys "
    "below. A try runs a fixed sample, ahead of any long run. Every tried version is kept, and so "
    "is the draft."
)
WHILE_TYPING = [
    Binding("ctrl+t", "try", "try"),
    Binding("tab", "next", "next part"),
    Binding("escape", "leave", "stop typing, to fix, save or run"),
]
BINDINGS: list[BindingType] = [
    Binding("t", "try", "try", tooltip="Try the draft on the sample, against the version before"),
    Binding("f", "fix", "fix", tooltip="Fix unread outputs, or a warning"),
    Binding("i,e", "write", "edit", tooltip="Type in the draft"),
    Binding("enter", "record", "record", tooltip="The chosen output in full"),
    Binding("s", "save", "save", tooltip="Save to the study file, under this name or a new one"),
    Binding("r", "promote", "run", tooltip="Run the draft on every item"),
    Binding("m", "model", "model", tooltip="Another model; or several, on the same items"),
    Binding("escape", "leave", "back", tooltip="Leave the draft, and then the editor"),
    Binding("k", "tokens", "tokens", priority=True, tooltip="The tokens, and what may come next"),
    Binding("w", "widen", "widen", tooltip="Double the sample and try again"),
    Binding("g", "groups", "by group", tooltip="The last try's figures for each group"),
    Binding("c", "confirm", "confirm", tooltip="Against the first version, on untried items"),
    Binding("h", "versions", "versions", tooltip="Tried versions: diff and restore"),
    Binding("v", "variants", "variants", tooltip="Does the finding survive rewording?"),
    Binding("o", "options", "options", tooltip="Mode, limit, temperature and so on"),
    Binding("x", "app.playground", "playground", tooltip="Put this prompt, or any, to the model"),
    Binding("E", "external", "$EDITOR", tooltip="Edit this part of the draft in $EDITOR"),
    Binding("F", "edit_file", "study file", tooltip="Open the whole study file in $EDITOR"),
    Binding("n", "step(1)", "next item", tooltip="Preview the next item"),
    Binding("b", "step(-1)", "previous item", show=False),
    Binding("z", "names", "variables", show=False, tooltip="What a template can name"),
    Binding("tab", "next", "next", show=False, priority=True, tooltip="The next part, or pane"),
    Binding("ctrl+t", "try", "try while typing", show=False, priority=True),
]
