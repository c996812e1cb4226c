"""One run's folder: what was asked, how far it has come, and its databases."""

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from probedeck.errors import StoreError
from probedeck.store import upgrade
from probedeck.store.appendonly import AppendDB
from probedeck.store.files import Doc, damaged, decoding, is_locked, read_json, write_json

Status = Literal["queued", "running", "paused", "interrupted", "cancelled", "failed", "done"]
TableName = Literal[
    "items", "records", "overrides", "readings", "history", "tests", "probes", "opinions", "turns"
]
LIVE: tuple[Status, ...] = ("queued", "running")
FULL_DISK = 1 << 20
"""Bytes left."""
Slot = tuple[str, int]
"""An item's id and a repeat number."""


def latest_records(records: AppendDB) -> dict[Slot, Doc]:
    return {(doc["id"], doc["repeat"]): doc for doc in records.after()}


class Rounding(TypedDict):
    """How far a precision moved the log-probabilities of a sample of a run's tokens, in nats."""

    dtype: str
    against: str
    """`fp32`, or `itself` for weights from which fp32's results cannot be had."""
    tokens: int
    mean: NotRequired[float]
    """Missing, like the next, if the numbers overflowed."""
    largest: NotRequired[float]
    margin: float
    """The gap between two tokens that is too close to call."""


class ModelFacts(TypedDict, total=False):
    """What a backend reports of the model and of how it was run, for the signature."""

    name: str
    source: str
    revision: str | None
    base: str
    """Of an adapter."""
    kind: str
    parameters: int
    dtype: str
    half: bool
    """Whether the dtype was chosen by its error, and close calls are made again in fp32."""
    rounding: Rounding
    measuring_seconds: float
    rescored: int
    rescoring_seconds: float
    quantized: str
    device: str
    path: str
    kernel: str | None
    no_fast_path: str | None
    batch_size: int
    transformers: str
    torch: str

    chat_template: bool
    adds_bos: bool
    chat: bool
    bos: bool | str
    thinking: str | None
    thinking_tokens: int | None
    date: str | None
    passages: dict[str, str | int]
    corrections: list[str]
    sampler: str

    base_url: str | None
    endpoint: str
    openai: str
    ai21: str
    served: str
    via: dict[str, str]
    adapted: dict[str, str]

    select: str | None
    trainable: int
    example: list[tuple[str, bool]]
    """One as the model gets it, in parts, each with whether it carries the loss."""
    best: Any
    last: Any
    """The step and the validation scores of each kept model."""
    ended_at: str
    """If the user ended the training: at which of how many steps, as 40/100."""


@dataclass
class RunState:
    """The part of a run that changes. Only the holder of the records' lock writes it."""

    status: Status = "paused"
    items: int = 0
    completed: int = 0
    errors: int = 0
    cached: int = 0
    reason: str | None = None
    bad_input: bool = False
    activity: str | None = None
    rate: float | None = None
    warnings: list[str] = field(default_factory=list)
    model: ModelFacts = field(default_factory=ModelFacts)
    budget: float | None = None
    budget_shared: list[str] = field(default_factory=list)
    """The ids of all the runs whose spending counts against the budget, if there are several."""
    spent: float = 0.0
    """Dollars, counting requests whose fate is unknown at the most they could have cost."""
    model_seconds: float = 0.0
    """How long a local model has computed, on all devices together."""
    records_size: int = 0
    reusable: bool = True
    """False if its responses are known to be off, so that it never stands for a new run."""

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def pending(self) -> int:
        return self.items - self.completed - self.errors

    @property
    def can_go_on(self) -> bool:
        return self.completed < self.items and self.status != "cancelled"

    @property
    def seconds_left(self) -> float | None:
        return self.pending / self.rate if self.rate and self.status == "running" else None

    def recount(self, records: AppendDB) -> None:
        failed = ["error" in doc for doc in latest_records(records).values()]
        self.errors = sum(failed)
        self.completed = len(failed) - self.errors
        self.records_size = records.size


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name

    @cached_property
    def _as_stored(self) -> Doc:
        return read_json(self.path / "run.json")

    @cached_property
    def description(self) -> Doc:
        """What was asked for, which never changes. The engine reads it as a `RunSpec`."""
        stored = dict(self._as_stored)
        with decoding(self.path / "run.json"):
            return stored if stored.pop("format", None) else upgrade.description(stored)

    @property
    def created(self) -> str:
        """Empty if its description is damaged."""
        with suppress(StoreError):
            return str(self.description.get("created", ""))
        return ""

    @property
    def execution(self) -> Doc:
        """The device, batch size and the like, if the run was taken up again with others."""
        path = self.path / "execution.json"
        return read_json(path) if path.exists() else {}

    def set_execution(self, settings: Doc) -> None:
        write_json(self.path / "execution.json", settings)

    @property
    def name(self) -> str | None:
        """None if it is damaged too, since every search by name reads every run's."""
        with suppress(StoreError):
            return self.checked_name()
        return None

    def checked_name(self) -> str | None:
        return self._text("name")

    def rename(self, name: str) -> None:
        write_json(self.path / "name.json", {"name": name})

    @property
    def note(self) -> str | None:
        return self._text("note")

    def set_note(self, note: str) -> None:
        write_json(self.path / "note.json", {"note": note})

    def _text(self, kind: str) -> str | None:
        path = self.path / f"{kind}.json"
        text = read_json(path).get(kind) if path.exists() else ""
        if not isinstance(text, str):
            raise damaged(path)
        return text or None

    @property
    def experiments(self) -> dict[str, str]:
        """The experiments that this run is in, each with a text that sorts it among their runs."""
        path = self.path / "experiments.json"
        return (
            {name: str(place) for name, place in read_json(path).items()} if path.exists() else {}
        )

    def join(self, experiment: str, place: str | None) -> None:
        """With no place, leave it."""
        places = self.experiments | {experiment: place}
        write_json(self.path / "experiments.json", {k: v for k, v in places.items() if v})

    def table_path(self, name: TableName) -> Path:
        return self.path / f"{name}.jsonl"

    def table(self, name: TableName, *, writable: bool = False) -> AppendDB:
        if writable and name == "readings":
            upgrade.require_upgrade(self.path.parent.parent)
        return AppendDB(self.table_path(name), writable=writable, step=upgrade.LINE_STEPS.get(name))

    def saved_state(self) -> RunState:
        saved = read_json(path := self.path / "state.json")
        if not (isinstance(saved.get("status"), str) and isinstance(saved.get("items"), int)):
            raise damaged(path)
        with suppress(StoreError), decoding(path):  # A run that is damaged can still be deleted.
            if "format" not in self._as_stored:
                has_records = self._records_size() > 0
                saved = upgrade.state(saved, self._as_stored["settings"], has_records)
        return RunState(**{f.name: saved[f.name] for f in fields(RunState) if f.name in saved})

    def _records_size(self) -> int:
        records = self.table_path("records")
        return records.stat().st_size if records.exists() else 0

    def save_state(self, state: RunState) -> None:
        write_json(self.path / "state.json", asdict(state))

    def state(self) -> RunState:
        """The saved state, corrected where its writer died before it could say so."""
        records = self.table_path("records")
        state = self.saved_state()
        if state.live:
            if is_locked(records):
                return state
            state = self.saved_state()  # It may have ended properly a moment ago.
        if state.live:
            state.status = "interrupted"
            state.reason = "The background engine stopped unexpectedly."
            if shutil.disk_usage(self.path).free < FULL_DISK:  # The engine could not write why.
                state.reason = f"The disk of {self.path} is full. Free some space, and resume."
            state.activity = state.rate = None
        if state.records_size != self._records_size():
            state.recount(self.table("records"))
            if state.status == "done" and state.pending:
                state.status = "interrupted"
                state.reason = f"{records} has lost its last {state.pending:,} records."
        return state
