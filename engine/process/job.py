"""A job, and a run while the supervisor holds it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from probedeck.engine.core.places import NO_DEVICE, Place, parse_places
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.process.assignment import Shift
from probedeck.engine.process.handle import WorkerLost
from probedeck.engine.process.protocol import without_secrets
from probedeck.errors import InputError, Paused, ProbedeckError, StoreError
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, Status

RATE_WINDOW_SECONDS = 30.0
SAVE_EVERY_SECONDS = 0.2


class Job(ABC):
    """Something that waits in the queue for a worker."""

    urgent = False
    """Goes ahead of other jobs."""
    goes_next = False
    """Goes ahead of waiting jobs, but interrupts none."""
    gives_way = False
    """Can stop cheaply for an urgent job, and go on afterwards."""

    own_process = False
    """Needs a worker that has done nothing else, and leaves it unfit for other work."""

    def __init__(self, settings: Settings, environment: dict[str, str]) -> None:
        self.settings = settings
        local = settings.provider == "local"
        self.environment = without_secrets(environment) if local else environment
        self.places = parse_places(settings.device) if local else [self.place_of_its_own]
        self.losses: Counter[Place] = Counter()
        self.given_up: set[Place] = set()
        self.worked_on: set[Place] = set()
        self.finished = False
        self.halt_as: Status | None = None
        self.error: ProbedeckError | None = None
        self.ended = asyncio.Event()

    @property
    def place_of_its_own(self) -> Place:
        """For a job that needs no device, and so should never wait for one."""
        return Place((f"{NO_DEVICE}:{id(self):x}",))

    @property
    def is_ending(self) -> bool:
        return bool(self.finished or self.halt_as or self.error)

    def physical(self, place: Place) -> Place:
        return place.physical(self.environment)

    @cached_property
    def devices(self) -> set[str]:
        """The physical ones of all its places."""
        return {device for place in self.places for device in self.physical(place).devices}

    def can_use_another_worker(self, working: int) -> bool:
        return False

    @abstractmethod
    async def work(self, shift: Shift) -> bool:
        """Work until the job is finished (True), or this worker should stop (False)."""

    @abstractmethod
    def on_event(self, event: Doc) -> None: ...

    @abstractmethod
    def warn(self, text: str) -> None: ...

    @abstractmethod
    def end(self, status: Status, error: ProbedeckError | None = None) -> None: ...

    @abstractmethod
    def show(self, status: Status) -> None: ...

    def fail(self, error: ProbedeckError) -> None:
        if isinstance(error, Paused):
            self.end("paused", error)
        else:
            self.end(
                "interrupted" if isinstance(error, WorkerLost | StoreError) else "failed", error
            )


class RunJob(Job):
    def __init__(self, folder: RunFolder, environment: dict[str, str]) -> None:
        self.folder, self.spec = folder, spec_of(folder)
        if self.spec.unbundled:
            raise InputError(f"Run {folder.id} came from a bundle, and is never resumed.")
        self.state = folder.saved_state()
        settings = replace(self.spec.settings, **folder.execution)
        super().__init__(settings, environment | folder.secrets)
        if shared := self.state.budget_shared:
            # They take turns, so that each knows what the others have spent. Their keys may differ.
            self.places, self.own_process = [Place((f"{NO_DEVICE}:{shared[0]}",))], True
        self.records = folder.table("records", writable=True)
        self.state.reason, self.state.bad_input = None, False
        self._progress: deque[tuple[float, int]] = deque()
        self._save_timer: asyncio.TimerHandle | None = None

    def on_event(self, event: Doc) -> None:
        if event["event"] == "activity":
            self.state.activity = event["text"]
        elif event["event"] == "warning":
            self.warn(event["text"])
        elif event["event"] == "facts":
            self.state.model.update(event["facts"])
        self.save_soon()

    def warn(self, text: str) -> None:
        if text not in self.state.warnings:
            self.state.warnings.append(text)

    def measure_rate(self) -> None:
        now, done = time.monotonic(), self.state.completed + self.state.errors
        self._progress.append((now, done))
        while len(self._progress) > 3 and now - self._progress[1][0] > RATE_WINDOW_SECONDS:
            self._progress.popleft()
        then, done_then = self._progress[0]
        if done > done_then and now > then:
            self.state.rate = (done - done_then) / (now - then)

    def save_soon(self) -> None:
        if self._save_timer is None:
            self._save_timer = asyncio.get_running_loop().call_later(SAVE_EVERY_SECONDS, self._save)

    def _save(self) -> None:
        if self._save_timer:
            self._save_timer.cancel()
        self._save_timer = None
        # On a full disk, readers find the lock free and work the state out from the records.
        with suppress(StoreError):
            self.folder.save_state(self.state)

    def show(self, status: Status) -> None:
        self.state.status, self.state.activity, self.state.rate = status, None, None
        self._progress.clear()
        self._save()

    def end(self, status: Status, error: ProbedeckError | None = None) -> None:
        if error:
            self.state.reason, self.state.bad_input = str(error), isinstance(error, InputError)
        self.show(status)
        self.records.close()
        self.ended.set()
