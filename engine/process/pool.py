"""The worker processes, which keep their models loaded between jobs."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from probedeck.engine.core.places import NO_DEVICE, Place
from probedeck.engine.process.assignment import Shift
from probedeck.engine.process.handle import WorkerHandle
from probedeck.store.files import Doc

DEFAULT_IDLE_SECONDS = 600.0


@dataclass
class _Member:
    worker: WorkerHandle
    model: str
    idle_timer: asyncio.TimerHandle | None = None


class WorkerPool:
    def __init__(self) -> None:
        self._members: dict[Place, _Member] = {}

    def describe(self) -> list[Doc]:
        return [
            {"device": str(physical), "pid": member.worker.process.pid, "model": member.model}
            for physical, member in self._members.items()
        ]

    def is_warm(self, physical: Place) -> bool:
        return physical in self._members and self._members[physical].worker.has_worked

    async def take(self, shift: Shift) -> WorkerHandle:
        """The warm worker of the shift's devices if it suits, else a new one in its stead."""
        job, physical = shift.job, shift.physical
        member = self._members.get(physical)
        if member and not job.own_process and member.worker.suits(shift.environment):
            if member.idle_timer:
                member.idle_timer.cancel()
            member.model = job.settings.model
            return member.worker
        for other in [other for other in self._members if other.overlaps(physical)]:
            await self._dismiss(other)
        worker = await WorkerHandle.start(shift.environment, on_ray=shift.place.kind == "ray")
        self._members[physical] = _Member(worker, job.settings.model)
        return worker

    async def give_back(self, shift: Shift, failed: bool) -> None:
        job, member = shift.job, self._members.get(shift.physical)
        if member is None:
            return
        seconds = _idle_seconds(job.environment) if shift.place.kind != NO_DEVICE else 0.0
        broken = not member.worker.alive or (failed and shift.place.kind == "ray")
        if broken or job.own_process:
            await self._dismiss(shift.physical)
        else:
            # Even with no idle time, a job that is already waiting gets here first.
            member.idle_timer = asyncio.get_running_loop().call_later(
                max(seconds, 0.01), self._let_go, shift.physical
            )

    def _let_go(self, physical: Place) -> WorkerHandle | None:
        if (member := self._members.pop(physical, None)) is None:
            return None
        if member.idle_timer:
            member.idle_timer.cancel()
        member.worker.kill()
        return member.worker

    async def _dismiss(self, physical: Place) -> None:
        """Wait for the worker's end, which frees its memory."""
        if worker := self._let_go(physical):
            await worker.close()

    async def dismiss_all(self) -> None:
        for physical in list(self._members):
            await self._dismiss(physical)


def _idle_seconds(environment: dict[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(environment["PROBEDECK_IDLE_SECONDS"])
    return DEFAULT_IDLE_SECONDS
