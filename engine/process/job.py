"""Jobs, which wait in the queue, and their assignment to workers."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from probedeck.engine.core.backend import Event, Request
from probedeck.engine.core.device_choice import NO_DEVICE, Place, parse_places
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.process import protocol
from probedeck.engine.process.pool import WorkerHandle
from probedeck.engine.process.protocol import Operation, Reply, Task, WorkerLost
from probedeck.engine.runs.spending import as_last_taken_up
from probedeck.errors import InputError, Paused, ProbedeckError, StoreError
from probedeck.store.run import RunFolder, Status

RATE_WINDOW_SECONDS = 30.0
SAVE_EVERY_SECONDS = 0.2


class Job(ABC):
    """Something that waits in the queue for a worker."""

    title = "a question to a model"
    """What those that wait behind it call it."""
    urgent = False
    """Goes ahead of other jobs."""
    goes_next = False
    """Goes ahead of waiting jobs, but interrupts none."""
    gives_way = False
    """Can stop cheaply for an urgent job, and go on afterwards."""
    shares_device = False
    """Can wait with its model loaded, while an urgent job works in another process."""
    own_process = False
    """Needs a worker that has done nothing else, and leaves it unfit for other work."""

    def __init__(self, settings: Settings, environment: dict[str, str]) -> None:
        self.settings = settings
        local = settings.provider == "local"
        self.environment = protocol.without_secrets(environment) if local else environment
        self.places = parse_places(settings.device) if local else [self.place_of_its_own]
        self.losses: Counter[Place] = Counter()
        self.given_up: set[Place] = set()
        self.worked_on: set[Place] = set()
        self.needs_whole_device = False
        """It has failed beside a job that shares its device."""
        self.waits_for: str | None = None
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
    async def work(self, assignment: "Assignment") -> bool:
        """Work until the job is finished (True), or this worker should stop (False)."""

    @abstractmethod
    def on_event(self, event: Event) -> None: ...

    @abstractmethod
    def end(self, status: Status, error: ProbedeckError | None = None) -> None: ...

    def show(self, status: Status, activity: str | None = None) -> None:
        if activity:
            self.on_event({"activity": activity})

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
            raise InputError(f"Run {folder.id} came from a bundle. Use `probedeck rerun`.")
        self.state, self.title = folder.saved_state(), f"{self.spec.kind} {folder.id}"
        super().__init__(as_last_taken_up(folder), environment)
        if shared := self.state.budget_shared:
            # They take turns, so that each knows what the others have spent. Their keys may differ.
            self.places, self.own_process = [Place((f"{NO_DEVICE}:{shared[0]}",))], True
        self.records = folder.table("records", writable=True)
        self.state.reason, self.state.bad_input = None, False
        self._progress: deque[tuple[float, int]] = deque()
        self._save_timer: asyncio.TimerHandle | None = None

    def on_event(self, event: Event) -> None:
        self.state.activity = event.get("activity", self.state.activity)
        self.state.model.update(event.get("facts", {}))
        self.state.spent += event.get("dollars", 0)
        self.state.model_seconds += event.get("seconds", 0)
        if event.get("redone"):
            model = self.state.model
            model["rescoring_seconds"] = model.get("rescoring_seconds", 0) + event["seconds"]
        if "warning" in event:
            self.warn(event["warning"])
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

    def show(self, status: Status, activity: str | None = None) -> None:
        self.state.status, self.state.activity, self.state.rate = status, activity, None
        self._progress.clear()
        self._save()

    def end(self, status: Status, error: ProbedeckError | None = None) -> None:
        if error:
            self.state.reason, self.state.bad_input = str(error), isinstance(error, InputError)
        self.show(status)
        self.records.close()
        self.ended.set()


class Assignment:
    """One job's turn on one worker."""

    def __init__(self, job: Job, place: Place, is_beside: bool = False) -> None:
        self.job, self.place, self.is_beside = job, place, is_beside
        self.is_in_the_way = False
        """Of an urgent job, with which it could share the device."""
        self.is_waiting = False
        self.physical = job.physical(place)
        self.worker: WorkerHandle | None = None
        self.should_stop = False
        self.safe_to_kill = False
        """In a task that cannot stop by itself, and has nothing to lose."""
        self._guest: Assignment | None = None

    @property
    def environment(self) -> dict[str, str]:
        job = self.job
        if job.own_process and self.physical.kind == "cuda":
            return job.environment | {"CUDA_VISIBLE_DEVICES": str(self.physical).partition(":")[2]}
        if self.place.kind != "cpu" or len(job.places) == 1:
            return job.environment
        # Workers that each take every core run many times slower than one alone.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return {"OMP_NUM_THREADS": str(max(1, (cores or 1) // len(job.places)))} | job.environment

    async def ask(
        self,
        op: Operation,
        requests: Sequence[Request] = (),
        settings: Settings | None = None,
        **others: Any,
    ) -> Any:
        assert self.worker is not None
        settings = replace(settings or self.job.settings, device=self.place.seen_by_worker)
        self.safe_to_kill = op not in ("answer", "retest", "go-on")
        try:
            return await self.worker.ask(Task(op, settings, [*requests], **others), self._on_event)
        finally:
            self.safe_to_kill = False

    @contextmanager
    def lent_to(self, job: Job) -> Iterator["Assignment"]:
        """A turn for another job on this worker. A pause waits for it; cancelling does not."""
        self._guest = Assignment(job, self.place)
        self._guest.worker = self.worker
        try:
            yield self._guest
        finally:
            self._guest = None

    def _on_event(self, event: Event) -> None:
        if "entry" in event:
            self.safe_to_kill = False  # Training has begun, and can now save and stop.
            if self.is_in_the_way and self.worker:
                self.worker.ask_to_stop()  # After its step, it asks whether to go on.
        self.job.on_event(event)

    def stop(self, at_once: bool) -> None:
        """`at_once` gives up a model that is still loading."""
        self.should_stop = True
        if self._guest and self.job.halt_as == "cancelled":
            self._guest.should_stop = True
        if self.worker:
            self.worker.ask_to_stop()
            if at_once and self.safe_to_kill:
                self.worker.kill()


class InspectJob(Job):
    """One question to a model, whose answer goes to the client and is not stored."""

    urgent = True

    def __init__(
        self, task: Task, environment: dict[str, str], client: asyncio.StreamWriter
    ) -> None:
        super().__init__(task.settings, environment)
        self._task, self._follower = task, client if task.op == "stream" else None
        self._assignment: Assignment | None = None
        if task.op == "weigh":
            self.places = [self.place_of_its_own]
        self.reply: Reply = {"error": "The engine stopped before it could answer."}

    async def work(self, assignment: Assignment) -> bool:
        self._assignment = assignment
        self.reply = {"value": await assignment.ask(self._task.op, self._task.requests)}
        return True

    def on_event(self, event: Event) -> None:
        if self._follower and not self._follower.is_closing():
            self._follower.write(protocol.pack(event))
        elif self._follower and self._assignment:  # The client has hung up, which means stop.
            self._assignment.stop(at_once=False)

    def end(self, status: Status, error: ProbedeckError | None = None) -> None:
        if error:
            self.reply = protocol.failure(error)
        self.ended.set()
