"""The supervisor's end of a worker process."""

import asyncio
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from probedeck.engine.process import protocol
from probedeck.errors import ProbedeckError
from probedeck.store.files import Doc

# A warm worker serves a job only if the job's shell agrees with it on these.
_RELEVANT = (
    *("HF_", "HUGGING", "TRANSFORMERS_", "CUDA_", "PYTORCH_", "TORCH_", "OMP_", "MKL_", "PYTHON"),
    *("RAY_", "PROBEDECK_RAY_"),
    *("HOME", "XDG_CACHE", "LD_", "SSL_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)


class WorkerLost(ProbedeckError):
    """The worker died or crashed, and the run can be resumed on a new one."""


def relevant(environment: dict[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in environment.items() if name.upper().startswith(_RELEVANT)
    }


class WorkerHandle:
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        environment: dict[str, str],
    ) -> None:
        self.process = process
        self._reader, self._writer = streams
        self._environment = relevant(environment)
        self.has_worked = False

    @classmethod
    async def start(cls, environment: dict[str, str], on_ray: bool) -> "WorkerHandle":
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *protocol.module_command("relay" if on_ray else "worker"),
                str(theirs.fileno()),
                pass_fds=[theirs.fileno()],
                env=protocol.WORKER_DEFAULTS | environment,
            )
        streams = await asyncio.open_connection(sock=ours, limit=protocol.LONGEST_MESSAGE)
        return cls(process, streams, environment)

    @property
    def alive(self) -> bool:
        return self.process.returncode is None and not self._writer.is_closing()

    def suits(self, environment: dict[str, str]) -> bool:
        return self.alive and self._environment == relevant(environment)

    async def ask(self, task: Doc, on_event: Callable[[Doc], None]) -> Any:
        self._writer.write(protocol.pack(task))
        while True:
            message = await self._receive()
            if message["event"] == "finished":
                self.has_worked = True
                return message["value"]
            if message["event"] == "failed":
                raise protocol.unpack_error(message)
            if message["event"] == "crashed":
                await self.close()
                raise WorkerLost(message["error"])
            try:
                on_event(message)
            except BaseException:
                await self.close()  # It is mid-task, and nobody will read the rest.
                raise
            if message["event"] == "responses":
                self._writer.write(protocol.pack({"op": "stored"}))

    async def _receive(self) -> Doc:
        with suppress(ConnectionError):
            if (line := await self._reader.readline()).endswith(b"\n"):
                return dict(orjson.loads(line))
        code = await self.process.wait()
        if code == -signal.SIGKILL:
            raise WorkerLost("The worker was killed, which often means that memory ran out.")
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise WorkerLost(f"The worker died ({how}). Details are in the store's engine.log.")

    def ask_to_stop(self) -> None:
        if self.alive:
            self._writer.write(protocol.pack({"op": "stop"}))

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        self._writer.close()

    async def close(self) -> None:
        self.kill()
        await self.process.wait()
