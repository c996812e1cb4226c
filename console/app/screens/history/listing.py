"""A store's runs with their figures, kept up at little cost, and the lines that show them."""

import getpass
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from rich.text import Text

from probedeck.console.app.widgets.dialogs import has_words
from probedeck.console.app.widgets.figure_lines import short
from probedeck.console.app.widgets.lines import table_line, widest
from probedeck.console.text import duration, one_line
from probedeck.engine.analysis.naming import short_models
from probedeck.engine.analysis.summary import Summary, ratio
from probedeck.engine.backends.devices import devices, gibibytes, users
from probedeck.engine.core.model import Model
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.measures.table import Observations
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, ProbedeckError
from probedeck.store import corrections
from probedeck.store.run import RunFolder, RunState, TableName
from probedeck.store.store import Store

_COLOURS = {"done": "green", "running": "cyan", "queued": "cyan", "failed": "red"}
NOTICEABLE = 100 << 20
_COUNTED: tuple[TableName, ...] = ("records", "readings", "opinions")


class Figures(NamedTuple):
    """Of one measure, over the whole run."""

    measure: str = ""
    """Its name, unless it is accuracy."""
    value: float | None = None
    """None for a text, which is only shown."""
    shown: str = "–"
    coverage: float | None = None
    problem: str = ""

    @classmethod
    def of(cls, results: Results, chosen: str | None = None) -> "Figures":
        try:
            table = Observations.of(results)
            summary = Summary(table, measure := table.measures.find(chosen))
            found = summary.value
            if measure.against_gold:
                coverage = summary.figures()["coverage"]
            else:
                verdicts = [row.verdict for row in results.rows if "error" not in row.doc]
                coverage = ratio(len(verdicts) - verdicts.count("unanswered"), len(verdicts))
        except InputError as error:
            return cls(shown="!", problem=str(error))
        name, value = (
            "" if measure.is_accuracy else measure.name,
            found if isinstance(found, float) else None,
        )
        return cls(name, value, short(found, measure.unit), coverage)


@dataclass(frozen=True)
class Listed:
    folder: RunFolder
    spec: RunSpec
    state: RunState
    name: str | None
    note: str | None
    place: int | None
    """In the queue, from 0."""
    experiments: dict[str, str]
    """Each with a text that sorts this run among its others."""
    figures: Figures = Figures()  # noqa: RUF009

    @property
    def model(self) -> str:
        return Model.of(self.spec, self.state).label

    @property
    def experiment(self) -> str:
        return " ".join(f"@{name}" for name in self.experiments)

    @property
    def what(self) -> str:
        spec = self.spec
        own = spec.wording if spec.kind == "run" else spec.kind
        if spec.recipe and spec.recipe.lora:
            own = f"LoRA {spec.recipe.lora} {own}"
        what = "/".join(filter(None, [spec.study, own]))
        return f"{what} scored" if spec.settings.mode == "score" else what

    @property
    def status(self) -> str:
        return self.state.status if self.place is None else f"queued {self.place + 1}"

    @property
    def created(self) -> float:
        return datetime.fromisoformat(self.spec.created).timestamp()

    def matches(self, query: str) -> bool:
        parts = self.folder.id, self.name, self.model, self.what, self.status, self.experiment
        return has_words(" ".join(filter(None, parts)), query)


ORDERS: dict[str, Callable[[Listed], tuple[object, ...]]] = {
    "age": lambda e: (not e.state.live, -1 if e.place is None else e.place),
    "accuracy": lambda e: (e.figures.value is None, e.figures.measure, -(e.figures.value or 0)),
    "coverage": lambda e: (e.figures.coverage is None, -(e.figures.coverage or 0)),
    "model": lambda e: (e.model.casefold(),),
    "study": lambda e: (e.what.casefold(),),
    "state": lambda e: (e.status,),
}


def _newest_first(entries: list[Listed]) -> list[Listed]:
    """An experiment's runs stay together, in the order in which they were queued."""
    oldest_first = sorted(entries, key=lambda entry: entry.created)
    newest = {name: entry.created for entry in oldest_first for name in entry.experiments}

    def order(entry: Listed) -> tuple[float, str]:
        places = ((-newest[name], place) for name, place in entry.experiments.items())
        return min(places, default=(-entry.created, ""))

    return sorted(entries, key=order)


class Listing:
    def __init__(self, store: Store, marked: list[str]) -> None:
        self.store, self.marked = store, marked
        self._figures: dict[str, tuple[list[int], Figures]] = {}
        self._growing: dict[str, Results] = {}

    def entries(self, count: bool) -> list[Listed]:
        """Without `count`, records are not read, and figures may be absent."""
        queue, found = list[str](), []
        with suppress(ProbedeckError):  # The engine is on another machine.
            queue = Engine(self.store).queue()
        for folder, spec in described(reversed(self.store.runs())):
            with suppress(ProbedeckError):  # It is being deleted, or is for `doctor` to name.
                # Tries are in the grid, and probes on the training screen.
                if (spec.is_listed and spec.role != "probe") or folder.id in self.marked:
                    place = queue.index(folder.id) if folder.id in queue else None
                    own = folder.state(), folder.name, folder.note, place, folder.experiments
                    entry = Listed(folder, spec, *own)
                    found.append(entry)
                    if count and spec.kind != "finetune":
                        self._count(entry)
                    if known := self._figures.get(folder.id):
                        found[-1] = replace(entry, figures=known[1])
        return _newest_first(found)

    def _count(self, entry: Listed) -> None:
        folder = entry.folder
        paths = [*map(folder.table_path, _COUNTED), self.store.path / corrections.TABLE]
        sizes = [path.stat().st_size for path in paths if path.exists()]
        if folder.id not in self._figures or self._figures[folder.id][0] != sizes:
            results = self._growing.pop(folder.id, None) or Results(folder)
            results.refresh()
            self._figures[folder.id] = sizes, Figures.of(results)
            if entry.state.live:
                self._growing[folder.id] = results


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return "now"


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"


def _title(entry: Listed, models: dict[str, str]) -> Text:
    model = one_line(models[entry.model])
    return Text.assemble((one_line(entry.name), "bold"), f" {model}") if entry.name else Text(model)


def _progress(entry: Listed) -> str:
    state = entry.state
    done = f"{state.completed:,}" + ("" if state.completed == state.items else f"/{state.items:,}")
    return f"{done}!" if state.errors else done


class RunColumns:
    def __init__(self, entries: Sequence[Listed]) -> None:
        self._models = short_models(each.model for each in entries)
        self._title = widest((_title(each, self._models).plain for each in entries), 5, 60)
        self._what = widest((each.what for each in entries), 5, 50)
        self._experiment = widest((each.experiment for each in entries), 0, 20)
        self._state = widest((each.status for each in entries), 5, 11)
        self._progress = widest(map(_progress, entries), 7, 17)
        named = [each.figures.measure for each in entries if each.figures.measure]
        self._measure = widest(named, 8, 12) if named else 0
        self._value = widest((each.figures.shown for each in entries), 5, 6) if named else 8

    def _widths(self, width: int) -> list[int]:
        roomy = width > 110
        run_id, left = (8, 7) if roomy else (0, 0)
        experiment = self._experiment and (max(10, self._experiment) if roomy else 0)
        fixed = [self._state, -self._progress, -left, -self._measure, -self._value, -8]
        rest = width - sum(abs(n) + 1 for n in (1, run_id, 3, experiment, *fixed) if n) - 1
        title = min(self._title, max(rest * 11 // 20, rest - self._what))
        return [1, run_id, -3, experiment, title, min(self._what, rest - title), *fixed]

    def header(self, width: int) -> Text:
        titles = ["", "id", "age", "experiment", "model", "study", "state", "records", "left"]
        value = "value" if self._measure else "accuracy"
        return table_line([*titles, "", value, "answered"], self._widths(width))

    def line(self, entry: Listed, marked: bool, width: int) -> Text:
        left, figures = entry.state.seconds_left, entry.figures
        cells: list[str | Text] = [
            Text("●" if marked else "", "bold magenta"),
            Text(entry.folder.id, "dim"),
            Text(age(time.time() - entry.created), "dim"),
            one_line(entry.experiment),
            _title(entry, self._models),
            one_line(entry.what),
            Text(entry.status, _COLOURS.get(entry.state.status, "yellow")),
            _progress(entry),
            duration(left) if left else "",
            Text(one_line(figures.measure or ("" if figures.value is None else "accuracy")), "dim"),
            Text(figures.shown, "bold"),
            Text(_share(figures.coverage), "yellow" if (figures.coverage or 0) < 0.9 else ""),
        ]
        return table_line(cells, self._widths(width))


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
