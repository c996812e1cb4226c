"""One job's turn on one worker."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from probedeck.engine.core.places import Place
from probedeck.engine.process.handle import WorkerHandle

if TYPE_CHECKING:
    from probedeck.engine.process.job import Job


class Shift:
    def __init__(self, job: "Job", place: Place) -> None:
        self.job, self.place = job, place
        self.physical = job.physical(place)
        self.worker: WorkerHandle | None = None
        self.should_stop = False
        self.safe_to_kill = False
        """In a task that cannot stop by itself, and has nothing to lose."""
        self._guest: Shift | None = None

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

    async def ask(self, op: str, **arguments: Any) -> Any:
        assert self.worker is not None
        settings = replace(self.job.settings, device=self.place.seen_by_worker)
        self.safe_to_kill = op not in ("answer", "go-on")
        try:
            task = {"op": op, "settings": settings.to_doc(), **arguments}
            return await self.worker.ask(task, self._on_event)
        finally:
            self.safe_to_kill = False

    @contextmanager
    def lent_to(self, job: "Job") -> Iterator["Shift"]:
        """A turn for another job on this worker. A pause waits for it; cancelling does not."""
        self._guest = Shift(job, self.place)
        self._guest.worker = self.worker
        try:
            yield self._guest
        finally:
            self._guest = None

    def _on_event(self, event: dict[str, Any]) -> None:
        if event["event"] == "history":
            self.safe_to_kill = False  # Training has begun, and can now save and stop.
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
