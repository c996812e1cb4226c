"""The supervisor's end of the worker processes, which keep their models loaded between jobs."""

import asyncio
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from probedeck.engine.core.backend import Event
from probedeck.engine.core.device_choice import NO_DEVICE, Place
from probedeck.engine.process import protocol
from probedeck.engine.process.protocol import Task, WorkerLost

DEFAULT_IDLE_SECONDS = 600.0
# A warm worker serves a job only if the job's shell agrees with it on these.
_RELEVANT = (
    *("HF_", "HUGGING", "TRANSFORMERS_", "CUDA_", "PYTORCH_", "TORCH_", "OMP_", "MKL_", "PYTHON"),
    *("RAY_", "PROBEDECK_RAY_"),
    *("HOME", "XDG_CACHE", "LD_", "SSL_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)


def relevant(environment: dict[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in environment.items() if name.upper().startswith(_RELEVANT)
    }


class WorkerHandle:
    def __init__(self, environment: dict[str, str]) -> None:
        self.environment, self.model = environment, ""
        self.has_worked = False
        self.idle_timer: asyncio.TimerHandle | None = None

    async def start(self, module: str) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = await asyncio.create_subprocess_exec(
                *protocol.module_command(module),
                str(theirs.fileno()),
                pass_fds=[theirs.fileno()],
                env=protocol.WORKER_DEFAULTS | self.environment,
            )
        streams = await asyncio.open_connection(sock=ours, limit=protocol.LONGEST_MESSAGE)
        self._reader, self._writer = streams

    @property
    def alive(self) -> bool:
        return self.process.returncode is None and not self._writer.is_closing()

    async def ask(self, task: Task, on_event: Callable[[Event], None]) -> Any:
        self._writer.write(protocol.pack(task))
        while "value" not in (reply := await self._receive()):
            try:
                on_event(reply)
            except BaseException:
                await self.close()  # It is mid-task, and nobody will read the rest.
                raise
            if "responses" in reply:
                self._writer.write(protocol.STORED)
        self.has_worked = True
        return reply["value"]

    async def _receive(self) -> protocol.Reply:
        try:
            with suppress(ConnectionError):
                if (line := await self._reader.readline()).endswith(b"\n"):
                    return protocol.unpack(line)
        except WorkerLost:
            await self.close()  # It has crashed, and may be in any state.
            raise
        code = await self.process.wait()
        if code == -signal.SIGKILL:
            raise WorkerLost(
                "The model's process was killed, which often means that memory ran out. Free some "
                "memory, or choose a smaller model."
            )
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise WorkerLost(f"The model's process died ({how}). See the store's engine.log.")

    def ask_to_stop(self) -> None:
        if self.alive:
            self._writer.write(protocol.STOP)

    def kill(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()
        with suppress(ProcessLookupError):
            self.process.kill()
        self._writer.close()

    async def close(self) -> None:
        self.kill()
        await self.process.wait()


class WorkerPool:
    """At most one worker for each physical place."""

    def __init__(self) -> None:
        self._workers: dict[Place, WorkerHandle] = {}

    def describe(self) -> list[dict[str, str | int]]:
        return [
            {"device": str(place), "pid": worker.process.pid, "model": worker.model}
            for place, worker in self._workers.items()
        ]

    def is_warm(self, place: Place) -> bool:
        return place in self._workers and self._workers[place].has_worked

    async def take(
        self, place: Place, environment: dict[str, str], model: str, fresh: bool
    ) -> WorkerHandle:
        """The place's warm worker if it suits, else a new one in its stead."""
        worker = None if fresh else self._workers.get(place)
        if not (worker and worker.alive and relevant(worker.environment) == relevant(environment)):
            await self.dismiss(place)
            worker = WorkerHandle(environment)
            await worker.start("relay" if place.kind == "ray" else "worker")
            self._workers[place] = worker
        elif worker.idle_timer:
            worker.idle_timer.cancel()
        worker.model = model
        return worker

    async def give_back(self, place: Place, environment: dict[str, str], unfit: bool) -> None:
        worker = self._workers.get(place)
        if unfit or not (worker and worker.alive):
            await self.dismiss(place)
            return
        seconds = idle_seconds(environment) if place.kind != NO_DEVICE else 0.0
        # Even with no idle time, a job that is already waiting gets here first.
        worker.idle_timer = asyncio.get_running_loop().call_later(
            max(seconds, 0.01), lambda: self._workers.pop(place).kill()
        )

    async def dismiss(self, place: Place | None = None) -> None:
        """End the workers on this place's devices, or all, and wait until their memory is free."""
        for other in [other for other in self._workers if not place or other.overlaps(place)]:
            if worker := self._workers.pop(other, None):
                await worker.close()


def idle_seconds(environment: dict[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(environment["PROBEDECK_IDLE_SECONDS"])
    return DEFAULT_IDLE_SECONDS
