"""The one table of keys. Screens bind a meaning, so a key means the same wherever it works."""

from enum import Enum

from textual.binding import Binding


class Key(Enum):
    """A meaning, with its keys and its usual label. As text it is the key, for messages."""

    OPEN = "enter", "open"
    BACK = "escape", "back"
    QUIT = "q", "quit"
    PART = "tab", "next pane"
    MARK = "space", "mark"
    MARK_ALL = "*", "mark all"
    MARK_EXPERIMENT = "@", "experiment"
    NUMBERED = "1,2,3,4,5,6,7,8,9", "choose"
    NONE = "0", "no answer"
    UP = "up,k", "up"
    DOWN = "down,j", "down"
    LEFT = "left", "left"
    RIGHT = "right", "right"
    PAGE_UP = "pageup", "page up"
    PAGE_DOWN = "pagedown", "page down"
    FIRST = "home", "first"
    LAST = "end", "last"
    NEXT = "n", "next"
    PREVIOUS = "b", "previous"
    SKIP = ">", "skip"
    SKIP_BACK = "<", "skip back"
    MOVE_UP = "K", "move up"
    MOVE_DOWN = "J", "move down"

    STUDY = "s", "study"
    EDIT = "e", "edit prompt"
    TEMPLATE = "T", "template"
    LEVELS = "l", "levels"
    MODEL = "m", "model"
    SETTINGS = "o", "settings"
    DEVICE = "H", "device"
    TRY = "t,ctrl+t", "try"
    WIDEN = "W", "more items"
    VARIANTS = "V", "variants"
    FIX = "!", "fix"
    TOKENS = "X", "tokens"
    VARIABLES = "$", "variables"
    RUN = "r", "run"
    PAUSE = "p", "pause"
    CANCEL = "x", "cancel"
    FINETUNE = "F", "finetune"
    FINISH = "Z", "finish"
    IMPORT = "I", "import"

    HISTORY = "h", "history"
    REVIEW = "f", "review"
    AUDIT = "A", "audit"
    RULES = "R", "rules"
    ANALYSE = "a", "analyse"
    COMPARE = "c", "compare"
    DIFFERENCES = "d", "differences"
    CHART = "G", "chart"
    LOG_SCALE = "L", "log scale"
    SMOOTH = "~", "smooth"
    MEASURE = "M", "measure"
    GROUP = "g", "group by"
    NEXT_GROUPING = "]", "next grouping"
    PRIOR_GROUPING = "[", "prior grouping"
    VERDICT = "v", "verdict"
    SEARCH = "/", "search"
    SORT = "S", "sort"
    ZOOM = "z", "zoom"

    TYPE = "i", "type"
    NEW_LINE = "ctrl+j", "new line"
    CONVERSE = "ctrl+n", "conversation"
    EXTERNAL = "E", "$EDITOR"
    ADD = "+", "add"
    DELETE = "D", "delete"
    NOTE = "N", "name"
    UNDO = "u", "undo"
    COPY = "y", "copy"
    SAVE = "w", "save"
    BUNDLE = "B", "share"

    PLAYGROUND = "P,f2", "playground"
    COMMAND = ":", "command"
    HELP = "?", "help"
    PALETTE = ".", "find an action"
    THEME = "C", "theme"

    @property
    def keys(self) -> list[str]:
        return self.value[0].split(",")

    @property
    def label(self) -> str:
        return self.value[1]

    def __str__(self) -> str:
        return _SHOWN.get(self.keys[0], self.keys[0])

    def bind(
        self,
        action: str,
        tooltip: str = "",
        label: str = "",
        *,
        show: bool = True,
        priority: bool = False,
    ) -> Binding:
        """`label` says more exactly what the meaning comes to here, such as resume for run."""
        keys, label = ",".join(self.keys), label or self.label
        return Binding(keys, action, label, show, str(self), priority, tooltip, self.name)

    def while_typing(self, action: str, label: str = "") -> Binding:
        """Those of its keys that type nothing, ahead of the text that has the focus."""
        (key,) = (key for key in self.keys if len(key) > 1)
        shown = _SHOWN.get(key, key)
        return Binding(key, action, label or self.label, True, shown, True, id=self.name)


_SHOWN = {"escape": "esc", "up": "↑", "down": "↓", "left": "←", "right": "→"}


def numbered(action: str, tooltip: str, label: str, count: int = 9) -> list[Binding]:
    """The digits, which call `action` with a position from 0. They are listed as one key."""
    name = Key.NUMBERED.name
    return [
        Binding(key, f"{action}({n})", label, not n, f"1-{count}", tooltip=tooltip, id=name)
        for n, key in enumerate(Key.NUMBERED.keys[:count])
    ]
