"""The lines of the runs table, and of the devices below it."""

import getpass
import time
from collections.abc import Sequence

from rich.text import Text

from probedeck.console.app.screens.runs.listing import Entry
from probedeck.console.app.widgets.record_columns import line, short_model, widest
from probedeck.console.text import duration, one_line
from probedeck.engine.backends.devices import devices, gibibytes, users

_COLOURS = {"done": "green", "running": "cyan", "queued": "cyan", "failed": "red"}
NOTICEABLE = 100 << 20


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return "now"


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"


def _title(entry: Entry) -> Text:
    model = one_line(short_model(entry.model))
    return Text.assemble((one_line(entry.name), "bold"), f" {model}") if entry.name else Text(model)


def _progress(entry: Entry) -> str:
    state = entry.state
    done = f"{state.completed:,}" + f"/{state.items:,}" * (state.completed != state.items)
    return done + "!" * bool(state.errors)


class RunColumns:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._title = widest((_title(each).plain for each in entries), 5, 60)
        self._what = widest((each.what for each in entries), 5, 50)
        self._experiment = widest((each.experiment for each in entries), 0, 20)
        self._state = widest((each.status for each in entries), 5, 11)
        self._progress = widest(map(_progress, entries), 5, 17)
        named = [each.figures.measure for each in entries if each.figures.measure]
        self._measure = widest(named, 4, 12) if named else 0
        self._value = widest((each.figures.shown for each in entries), 4, 6)

    def _widths(self, width: int) -> list[int]:
        roomy = width > 110
        experiment = self._experiment and (max(10, self._experiment) if roomy else 0)
        fixed = [self._state, -self._progress, -7 * roomy, -self._measure, -self._value, -5]
        rest = width - sum(abs(n) + 1 for n in (1, 8 * roomy, 3, experiment, *fixed) if n) - 1
        title = min(self._title, max(rest * 11 // 20, rest - self._what))
        return [1, 8 * roomy, -3, experiment, title, min(self._what, rest - title), *fixed]

    def header(self, width: int) -> Text:
        titles = ["", "id", "age", "experiment", "model", "study", "state", "items", "left"]
        value = "mean" if self._measure else "acc."
        return line([*titles, "", value, "cover"], self._widths(width))

    def line(self, entry: Entry, marked: bool, width: int) -> Text:
        left, figures = entry.state.seconds_left, entry.figures
        cells: list[str | Text] = [
            Text("●" * marked, "bold magenta"),
            Text(entry.folder.id, "dim"),
            Text(age(time.time() - entry.created), "dim"),
            one_line(entry.experiment),
            _title(entry),
            one_line(entry.what),
            Text(entry.status, _COLOURS.get(entry.state.status, "yellow")),
            _progress(entry),
            duration(left) if left else "",
            Text(one_line(figures.measure or "acc." * (figures.value is not None)), "dim"),
            Text(figures.shown, "bold"),
            Text(_share(figures.coverage), "yellow" if (figures.coverage or 0) < 0.9 else ""),
        ]
        return line(cells, self._widths(width))


def device_lines() -> list[Text]:
    """Slow: it asks nvidia-smi, and looks at every process."""
    found, me, lines = devices(), getpass.getuser(), []
    held = users(found)
    for device in found:
        used = round(10 * (1 - device.free / device.total))
        who = [
            f"{'you' if user == me else user} {size / 2**30:.1f}"
            for user, size in held[device.name].most_common(4)
            if size > NOTICEABLE
        ]
        lines.append(
            Text.assemble(
                (f"{device.name:<7}", "bold"),
                ("━" * used, "cyan"),
                ("─" * (10 - used), "dim"),
                f" {device.free / 2**30:.1f} of {gibibytes(device.total)} free",
                one_line(f" · used by {', '.join(who)}" if who else ""),
                (one_line(f" · {device.description}"), "dim"),
                no_wrap=True,
                overflow="ellipsis",
            )
        )
    return lines
