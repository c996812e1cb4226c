"""Users' and models' text on a terminal: never markup, and control characters shown, not obeyed."""

import re
from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from probedeck.engine.analysis.render.table import Table
from probedeck.errors import plural
from probedeck.prompts.item import spell
from probedeck.store.run import LIVE, RunState

_CONTROL = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_EIGHTHS = " ▏▎▍▌▋▊▉"
EXAMPLE_TITLE = "An example as the model gets it. The loss is on «these tokens»"


def visible(text: str) -> str:
    """One character for each, so that spans keep their places."""
    return _CONTROL.sub(lambda c: chr(0x2400 + ord(c[0])) if c[0] < " " else "\ufffd", text)


def one_line(text: str, limit: int = 240) -> str:
    return visible(text[:limit]).replace("\n", "↵")


def short_path(name: str) -> str:
    """A model folder's last two names say enough."""
    return "…/" + "/".join(name.split("/")[-2:]) if name.startswith("/") else name


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def marked_example(parts: Sequence[tuple[str, bool]]) -> Text:
    return Text("").join(
        plain(f"«{text}»", "bold green") if loss else plain(text) for text, loss in parts
    )


def bar(share: float, width: int) -> str:
    whole, part = divmod(round(share * width * 8), 8)
    return ("█" * whole + _EIGHTHS[part].strip()).ljust(width)


def accuracy_bar(
    accuracy: float, low: float, high: float, width: int, chance: float | None = None
) -> Text:
    """Solid up to the interval, shaded within it up to the accuracy, and a whisker beyond."""
    start, middle, end = (round(share * width) for share in (low, accuracy, high))
    cells = list(("█" * start + "▒" * (middle - start) + "─" * (end - middle)).ljust(width))
    if end > middle:
        cells[end - 1] = "┤"
    if chance is None:
        return Text("".join(cells), "cyan")
    if cells[mark := min(width - 1, int(chance * width))] != "┤":
        cells[mark] = "┊"
    return Text("".join(cells), "green" if low > chance else "red" if high < chance else "yellow")


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def progress_text(state: RunState) -> str:
    parts = [f"{state.completed:,}/{state.items:,}"]
    if state.errors:
        parts.append(plural(state.errors, "error"))
    if state.rate and state.seconds_left is not None:
        rate = f"{state.rate:,.0f}" if state.rate >= 10 else f"{state.rate:.2g}"
        parts += [f"{rate}/s", f"{duration(state.seconds_left)} left"]
    if state.spent:
        parts.append(f"${state.spent:.4f}" + (f" of ${state.budget:g}" if state.budget else ""))
    if state.activity or state.status != "running":
        parts.append(one_line(state.activity or state.status))
    elif state.pending and state.completed + state.errors <= state.cached:
        parts.append("waiting for the model's first results")
    return " · ".join(parts)


def overall_progress(states: Sequence[RunState]) -> tuple[int, int, str]:
    """Of several runs together: how much is done, of how much, and a line that says so."""
    done, total = (sum(s.completed + s.errors for s in states), sum(s.items for s in states))
    counts = Counter(state.status for state in states)
    ended = [f"{counts.pop('done', 0)} of {len(states)} runs done"]
    ended += [f"{n} {status}" for status, n in counts.items() if status not in LIVE]
    spent = sum(state.spent for state in states)
    cost = f" · ${spent:.4f}" if spent else ""
    waits = (
        [] if counts["running"] else [f" · {one_line(s.activity)}" for s in states if s.activity]
    )
    return done, total, f"{', '.join(ended)} · {done:,}/{total:,}{cost}{''.join(waits[:1])}"


def draw_table(table: Table) -> RenderableType:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
    for column in table.shown:
        words = column.show is spell
        drawn.add_column(plain(column.title), justify="left" if words else "right", overflow="fold")
    for cells in table.cells():
        drawn.add_row(*(Text(one_line(cell)) for cell in cells))
    footer = [plain(note) for note in (table.caption, *table.notes) if note]
    return Group(plain(table.title, "bold"), drawn, *([Text(""), *footer] if footer else []))
