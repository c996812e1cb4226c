"""A store's runs with their figures, kept up at little cost."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from probedeck.console.app.widgets.live_accuracy import Tallies
from probedeck.console.app.widgets.live_means import short, tallies_of
from probedeck.engine.core.model import Model
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.results import Results
from probedeck.errors import ProbedeckError
from probedeck.store.run import RunFolder, RunState, TableName
from probedeck.store.store import Store

_COUNTED: tuple[TableName, ...] = ("records", "readings", "overrides")


class Figures(NamedTuple):
    """Of the study's own measure, over the whole run."""

    measure: str = ""
    """Its name, unless it is accuracy."""
    value: float | None = None
    binary: bool = True
    coverage: float | None = None

    @classmethod
    def of(cls, tallies: Tallies) -> "Figures":
        name, binary = tallies.measure.name, tallies.measure.scale == "binary"
        coverage = tallies.total.to_doc()["coverage"]
        return cls(name * (name != "accuracy"), tallies.overall, binary, coverage)

    @property
    def shown(self) -> str:
        return f"{self.value:.0%}" if self.binary and self.value is not None else short(self.value)


@dataclass(frozen=True)
class Entry:
    folder: RunFolder
    spec: RunSpec
    state: RunState
    name: str | None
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
        own = spec.template if spec.kind == "run" else spec.kind
        if spec.recipe and spec.recipe.lora:
            own = f"LoRA {spec.recipe.lora} {own}"
        return "/".join(filter(None, [spec.study, own])) + " scored" * (
            spec.settings.mode == "score"
        )

    @property
    def status(self) -> str:
        return self.state.status if self.place is None else f"queued {self.place + 1}"

    @property
    def created(self) -> float:
        return datetime.fromisoformat(self.spec.created).timestamp()

    def matches(self, query: str) -> bool:
        parts = self.folder.id, self.name, self.model, self.what, self.status, self.experiment
        text = " ".join(filter(None, parts)).casefold()
        return all(word in text for word in query.casefold().split())


ORDERS: dict[str, Callable[[Entry], tuple[object, ...]]] = {
    "age": lambda e: (not e.state.live, -1 if e.place is None else e.place),
    "accuracy": lambda e: (e.figures.value is None, e.figures.measure, -(e.figures.value or 0)),
    "coverage": lambda e: (e.figures.coverage is None, -(e.figures.coverage or 0)),
    "model": lambda e: (e.model.casefold(),),
    "study": lambda e: (e.what.casefold(),),
    "state": lambda e: (e.status,),
}


def _newest_first(entries: list[Entry]) -> list[Entry]:
    """An experiment's runs stay together, in the order in which they were queued."""
    oldest_first = sorted(entries, key=lambda entry: entry.created)
    newest = {name: entry.created for entry in oldest_first for name in entry.experiments}

    def order(entry: Entry) -> tuple[float, str]:
        places = ((-newest[name], place) for name, place in entry.experiments.items())
        return min(places, default=(-entry.created, ""))

    return sorted(entries, key=order)


class Listing:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._figures: dict[str, tuple[list[int], Figures]] = {}
        self._growing: dict[str, Tallies] = {}

    def entries(self, count: bool) -> list[Entry]:
        """Without `count`, records are not read, and figures may be absent."""
        queue, found = list[str](), []
        with suppress(ProbedeckError):  # The engine is on another machine.
            queue = Engine(self.store).queue()
        for folder, spec in described(reversed(self.store.runs())):
            with suppress(ProbedeckError):  # It is being deleted, or is for `doctor` to name.
                if spec.is_listed and spec.role != "probe":  # Those are on the training screen.
                    place = queue.index(folder.id) if folder.id in queue else None
                    entry = Entry(
                        folder, spec, folder.state(), folder.name, place, folder.experiments
                    )
                    found.append(entry)
                    if count and spec.kind != "finetune":
                        self._count(entry)
                    if known := self._figures.get(folder.id):
                        found[-1] = replace(entry, figures=known[1])
        return _newest_first(found)

    def _count(self, entry: Entry) -> None:
        folder = entry.folder
        sizes = [p.stat().st_size for p in map(folder.table_path, _COUNTED) if p.exists()]
        if folder.id not in self._figures or self._figures[folder.id][0] != sizes:
            tallies = self._growing.pop(folder.id, None) or tallies_of(Results(folder), [])
            tallies.results.refresh()
            tallies.catch_up()
            self._figures[folder.id] = sizes, Figures.of(tallies)
            if entry.state.live:
                self._growing[folder.id] = tallies
