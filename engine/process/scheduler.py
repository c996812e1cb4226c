"""The queue: which job runs on which device, and what happens when its worker fails."""

import asyncio
import time
import traceback

from probedeck.engine.core.device_choice import NO_DEVICE, Place
from probedeck.engine.process.job import Assignment, Job
from probedeck.engine.process.pool import WorkerPool, idle_seconds
from probedeck.engine.process.protocol import WorkerLost
from probedeck.errors import DeviceError, ProbedeckError
from probedeck.store.run import Status

RAY_ATTEMPTS = 3
"""A cluster can replace a lost worker on another node. A device here would fail again."""
NEXT_TRY_SECONDS = 20.0
"""How long a finetune waits for another try, which then finds its model loaded."""
EXPLAINED = 8


def _rank(job: Job) -> tuple[bool, bool]:
    return not job.urgent, not job.goes_next


def _beside(physical: Place) -> Place:
    """The pool's name for a second worker on a device."""
    return Place((f"{physical}, beside a finetune",))


class Scheduler:
    def __init__(self) -> None:
        self.jobs: list[Job] = []
        """Running and waiting, in order of precedence."""
        self.pool = WorkerPool()
        self._assignments: dict[Assignment, asyncio.Task[None]] = {}

    def add(self, job: Job) -> None:
        # Inserted, not sorted, so that an order which the user has chosen stays.
        behind = (i for i, other in enumerate(self.jobs) if _rank(other) > _rank(job))
        self.jobs.insert(next(behind, len(self.jobs)), job)
        self._plan()

    @property
    def waiting(self) -> list[Job]:
        """The jobs that have no worker, next first. Urgent ones go ahead whatever their place."""
        return [job for job in self.jobs if not job.urgent and not self._assignments_of(job)]

    def move(self, job: Job, position: int) -> bool:
        """Give a job this place among those that wait, counting from 0, if it is one of them."""
        if job not in (waiting := self.waiting):
            return False
        place = self.jobs.index(waiting[max(0, min(position, len(waiting) - 1))])
        self.jobs.remove(job)
        self.jobs.insert(place, job)
        self._plan()
        return True

    def halt(self, jobs: list[Job], status: Status) -> None:
        for job in jobs:
            job.halt_as = status
            self._settle(job)
        self._plan()

    def _assignments_of(self, job: Job) -> list[Assignment]:
        return [each for each in self._assignments if each.job is job]

    def _assignments_on(self, physical: Place) -> list[Assignment]:
        return [each for each in self._assignments if each.physical.overlaps(physical)]

    def _choices(self, job: Job) -> list[Place]:
        """Warm ones first: they have their model, and on a cluster their room."""
        places = [place for place in job.places if place not in job.given_up]
        return sorted(places, key=lambda place: not self.pool.is_warm(job.physical(place)))

    def _plan(self) -> None:
        # What an earlier job waits for is kept free, or one that needs two GPUs might never run.
        awaited: set[str] = set()
        for assignment in self._assignments:
            assignment.is_in_the_way = False
        for job in [job for job in self.jobs if not job.is_ending]:
            if job.devices <= awaited and not job.urgent:
                continue  # Most of a long queue.
            places = self._choices(job)
            for place in places:
                physical = job.physical(place)
                if awaited.isdisjoint(physical.devices) and not self._assignments_on(physical):
                    self._offer(job, place)
            if not self._assignments_of(job):
                awaited.update(each for place in places for each in job.physical(place).devices)
                if job.urgent:
                    self._make_way(job, places)
        self._explain_waits()

    def _explain_waits(self) -> None:
        """Mark as queued those without a worker. Only the first few are told behind which job, or
        each turn would rewrite every state."""
        busy = {each.job for each in self._assignments}
        for place, job in enumerate(job for job in self.jobs if not (job in busy or job.is_ending)):
            ahead = [each for each in self._assignments if job.devices & {*each.physical.devices}]
            reason = "queued behind other runs"
            if ahead and place < EXPLAINED:
                held = ahead[0].place
                on = "" if held.kind in (NO_DEVICE, "auto") else f" on {held}"
                reason = f"queued behind {ahead[0].job.title}{on}"
            if reason != job.waits_for:
                job.waits_for = reason
                job.show("queued", reason)

    def _offer(self, job: Job, place: Place, is_beside: bool = False) -> None:
        working = len(self._assignments_of(job))
        if not working:
            physical = job.physical(place)
            is_warm = self.pool.is_warm(_beside(physical) if is_beside else physical)
            job.show("running", None if is_warm else "getting ready to load the model")
            job.waits_for = None
        # One that has this job's model loaded is worth calling back for any work at all.
        elif not job.can_use_another_worker(0 if place in job.worked_on else working):
            return
        assignment = Assignment(job, place, is_beside)
        self._assignments[assignment] = asyncio.create_task(self._attend(assignment))

    def _make_way(self, job: Job, places: list[Place]) -> None:
        for place in places:
            others = self._assignments_on(job.physical(place))
            if all(other.job.gives_way and not other.job.urgent for other in others):
                for other in others:
                    other.stop(at_once=False)
                return
        for place in () if job.needs_whole_device else places:
            host, *guests = self._assignments_on(physical := job.physical(place))
            can_share = host.job.shares_device and not (guests or host.should_stop)
            if can_share and host.physical == physical and physical.kind != "ray":
                host.is_in_the_way = True
                if host.is_waiting:
                    self._offer(job, place, is_beside=True)
                return

    async def stand_aside(self, host: Assignment) -> None:
        """Let urgent jobs use the device from a process of their own, which cannot touch the
        host's random state. It has ended on return, so that the host has all its memory again."""
        host.is_waiting, slot, until = True, _beside(host.physical), 0.0
        self._plan()
        while True:
            if guests := self._assignments_on(host.physical)[1:]:
                patience = min(NEXT_TRY_SECONDS, idle_seconds(guests[0].job.environment))
                until = time.monotonic() + patience
            elif host.should_stop or time.monotonic() > until or not self.pool.is_warm(slot):
                break
            await asyncio.sleep(0.05)
        host.is_waiting = False
        await self.pool.dismiss(slot)

    async def _attend(self, assignment: Assignment) -> None:
        job, physical, failure = assignment.job, assignment.physical, None
        slot = _beside(physical) if assignment.is_beside else physical
        try:
            assignment.worker = await self.pool.take(
                slot, assignment.environment, job.settings.model, fresh=job.own_process
            )
            if not assignment.should_stop and await job.work(assignment):
                job.finished = True
            job.worked_on.add(assignment.place)
        except ProbedeckError as error:
            failure = error
        except Exception as error:  # One job's fault must not take the queue down.
            traceback.print_exc()
            job.error = WorkerLost(f"The engine failed ({error!r}). See the store's engine.log.")
        if failure:
            self._bear(assignment, failure)
        unfit = job.own_process or (failure is not None and physical.kind == "ray")
        if not assignment.is_beside:
            await self.pool.give_back(physical, job.environment, unfit)
        elif job.needs_whole_device:
            await self.pool.dismiss(slot)
        del self._assignments[assignment]
        self._settle(job)
        self._plan()

    def _bear(self, assignment: Assignment, error: ProbedeckError) -> None:
        """Go on without this worker if the job has others."""
        job, place, lost = assignment.job, assignment.place, isinstance(error, WorkerLost)
        if job.error or (lost and job.is_ending):
            return  # We ended it ourselves.
        if assignment.is_beside and (lost or isinstance(error, DeviceError)):
            job.needs_whole_device = True
            job.on_event({"warning": "The model has no room beside the finetune, so it waits."})
            return
        job.losses[place] += 1
        if not (lost and place.kind == "ray" and job.losses[place] < RAY_ATTEMPTS):
            job.given_up.add(place)
        if not (lost or isinstance(error, DeviceError)) or not self._choices(job):
            job.error = error
        elif not job.finished:
            job.on_event({"warning": f"{place}: {error} Another worker takes over its share."})

    def _settle(self, job: Job) -> None:
        assignments = self._assignments_of(job)
        if job.is_ending:
            for assignment in assignments:
                assignment.stop(at_once=True)
        if assignments or not job.is_ending:
            return
        self.jobs.remove(job)
        if job.error:
            job.fail(job.error)
        else:
            job.end("done" if job.finished or not job.halt_as else job.halt_as)
