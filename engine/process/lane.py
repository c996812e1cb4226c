"""A lane: one device's queue of jobs, and the worker that serves them in turn."""

import asyncio
import os
import traceback
from contextlib import suppress

from probedeck.engine.process.handle import WorkerHandle, WorkerLost
from probedeck.engine.process.job import Job
from probedeck.engine.settings import Settings
from probedeck.errors import ProbedeckError
from probedeck.store.run import Status

DEFAULT_IDLE_SECONDS = 600.0


def lane_name(settings: Settings, environment: dict[str, str]) -> str:
    """The physical device that a job will use, as far as can be told without torch."""
    device = settings.device
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if device == "auto":
        has_gpu = os.path.exists("/dev/nvidiactl") and visible not in ("", "-1")
        device = "cuda" if has_gpu else "cpu"
    if not device.startswith("cuda"):
        return device
    index = int(device.partition(":")[2] or 0)
    physical = visible.split(",")[index : index + 1] if visible else []
    return f"cuda:{physical[0].strip() if physical else index}"


def idle_seconds(environment: dict[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(environment["PROBEDECK_IDLE_SECONDS"])
    return DEFAULT_IDLE_SECONDS


class Lane:
    def __init__(self) -> None:
        self.queue: list[Job] = []
        self.current: Job | None = None
        self.worker: WorkerHandle | None = None
        self.model: str | None = None
        self._idle_seconds = 0.0
        self._wake = asyncio.Event()

    def add(self, job: Job) -> None:
        job.show("queued")
        self.queue.append(job)
        self.queue.sort(key=lambda each: (not each.urgent, not each.goes_next))
        current = self.current
        if job.urgent and current and current.gives_way and not current.urgent:
            self._ask_to_stop(current)
        self._wake.set()

    def halt(self, job: Job, status: Status) -> None:
        job.halt_as = status
        if job in self.queue:
            self.queue.remove(job)
            job.end(status)
        elif job is self.current:
            self._ask_to_stop(job)
            if job.loading and self.worker:
                self.worker.kill()

    def _ask_to_stop(self, job: Job) -> None:
        job.should_stop = True
        if self.worker:
            self.worker.ask_to_stop()

    async def serve(self) -> None:
        """Work through the queue, and return once the worker has been idle for long enough."""
        while self.queue or self.worker:
            if self.queue:
                job = self.current = self.queue.pop(0)
                await self._attend(job)
                self.current = None
                continue
            self._wake.clear()
            try:
                await asyncio.wait_for(self._wake.wait(), self._idle_seconds)
            except TimeoutError:
                await self.dismiss_worker()

    async def _attend(self, job: Job) -> None:
        job.should_stop = False
        local = job.settings.provider == "local"
        self._idle_seconds = idle_seconds(job.environment) if local else 0.0
        try:
            job.show("running")
            if self.worker and (job.own_process or not self.worker.suits(job.environment)):
                await self.dismiss_worker()
            self.worker = self.worker or await WorkerHandle.start(job.environment)
            self.model = job.settings.model
            finished = not job.should_stop and await job.work(self.worker)
        except ProbedeckError as error:
            if job.halt_as and isinstance(error, WorkerLost):
                job.end(job.halt_as)
            else:
                job.fail(error)
        except Exception as error:  # One job's fault must not take the queue down.
            traceback.print_exc()
            job.fail(WorkerLost(f"The engine failed ({error!r}). See the store's engine.log."))
        else:
            if finished or job.halt_as:
                job.end("done" if finished or not job.halt_as else job.halt_as)
            else:
                job.show("queued")
                self.queue.insert(sum(other.urgent for other in self.queue), job)
        if self.worker and (job.own_process or self.worker.process.returncode is not None):
            await self.dismiss_worker()

    async def dismiss_worker(self) -> None:
        worker, self.worker, self.model = self.worker, None, None
        if worker:
            await worker.close()
