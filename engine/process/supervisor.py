"""The supervisor process: one per store, it holds the queue and writes the records."""

import asyncio
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import orjson

from probedeck.engine.process import protocol
from probedeck.engine.process.answering import AnswerJob
from probedeck.engine.process.finetuning import FinetuneJob
from probedeck.engine.process.inspecting import InspectJob
from probedeck.engine.process.job import Job, RunJob
from probedeck.engine.process.lane import Lane, lane_name
from probedeck.errors import InputError, ProbedeckError, StoreError
from probedeck.store.cache import ResponseCache
from probedeck.store.files import Doc, read_json, take_lock, write_json
from probedeck.store.run import Status
from probedeck.store.store import Store

LINGER_SECONDS = 3.0
OPEN_CACHES = 8


class Supervisor:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._lanes: dict[str, Lane] = {}
        self._jobs: dict[str, tuple[RunJob, Lane]] = {}
        self._caches: dict[str, ResponseCache] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._leaving = asyncio.Event()
        self._last_busy = time.monotonic()

    async def serve(self, socket_path: Path) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._leaving.set)
        server = await asyncio.start_unix_server(
            self._converse, socket_path, limit=protocol.LONGEST_MESSAGE
        )
        socket_path.chmod(0o600)
        address = {"pid": os.getpid(), "host": socket.gethostname(), "socket": str(socket_path)}
        write_json(protocol.address_path(self.store), address)
        while not self._leaving.is_set() and time.monotonic() - self._last_busy < LINGER_SECONDS:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._leaving.wait(), 0.5)
            if self._lanes:
                self._last_busy = time.monotonic()
        self._leaving.set()
        await self._pause_everything()
        server.close()

    async def _pause_everything(self) -> None:
        jobs = list(self._jobs.values())
        for job, lane in jobs:
            lane.halt(job, "paused")
        with suppress(TimeoutError):
            async with asyncio.timeout(protocol.SHUTDOWN_SECONDS):
                for job, _ in jobs:
                    await job.ended.wait()
        for lane in list(self._lanes.values()):
            await lane.dismiss_worker()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._last_busy = time.monotonic()
        with suppress(ConnectionError):
            try:
                message = orjson.loads(await reader.readline())
                reply = await self._reply(message)
            except ProbedeckError as error:
                reply = protocol.pack_error(error)
            except (ValueError, KeyError, TypeError) as error:
                reply = {"error": f"The engine cannot read this message ({error!r})."}
            if reply is not None:
                writer.write(protocol.pack(reply))
                await writer.drain()
        writer.close()

    async def _reply(self, message: Doc) -> Doc | None:
        op = message["op"]
        # These two keep their form in every version, so that any client can end any engine.
        if op == "status":
            return self._status()
        if op == "shutdown":
            self._leaving.set()
            return {}
        if message["version"] != protocol.VERSION:
            raise ProbedeckError(
                f"This store's engine is probedeck {protocol.VERSION}, and you run "
                f"{message['version']}. Run `probedeck engine stop`, then resume its runs."
            )
        if op == "halt":
            return {"halted": await self._halt(message["run"], message["status"])}
        if self._leaving.is_set():
            return None  # The client starts a new supervisor once this one has gone.
        if op == "submit":
            self._submit(message["run"], message["environment"])
            return {}
        if op == "inspect":
            job = InspectJob(message)
            self._enqueue(job, "")
            await job.ended.wait()
            return job.reply
        raise InputError(f"The engine has no operation {op!r}.")

    def _status(self) -> Doc:
        workers = [
            {"device": name, "pid": lane.worker.process.pid, "model": lane.model}
            for name, lane in self._lanes.items()
            if lane.worker
        ]
        return {"pid": os.getpid(), "version": protocol.VERSION, "workers": workers}

    def _submit(self, run_id: str, environment: dict[str, str]) -> None:
        self._jobs = {key: held for key, held in self._jobs.items() if not held[0].ended.is_set()}
        if run_id in self._jobs:
            return
        folder = self.store.find(run_id)
        job: RunJob
        if folder.spec["kind"] == "finetune":
            job = FinetuneJob(
                self.store, folder, environment, lambda new: self._submit(new, environment)
            )
        else:
            job = AnswerJob(folder, environment, self._open_cache)
        self._jobs[run_id] = job, self._enqueue(job, f"api:{run_id}")

    def _enqueue(self, job: Job, own_lane: str) -> Lane:
        name = own_lane
        if job.settings.provider == "local":
            job.environment = protocol.without_secrets(job.environment)
            name = lane_name(job.settings, job.environment)
        if name not in self._lanes:
            self._lanes[name] = Lane()
            task = asyncio.create_task(self._keep_lane(name))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._lanes[name].add(job)
        return self._lanes[name]

    async def _keep_lane(self, name: str) -> None:
        try:
            await self._lanes[name].serve()
        finally:
            del self._lanes[name]

    async def _halt(self, run_id: str, status: Status) -> bool:
        if run_id not in self._jobs or self._jobs[run_id][0].ended.is_set():
            return False
        job, lane = self._jobs[run_id]
        lane.halt(job, status)
        await job.ended.wait()
        return True

    def _open_cache(self, name: str) -> ResponseCache:
        cache = self._caches.pop(name, None) or ResponseCache(self.store.path / "cache", name)
        self._caches[name] = cache
        if len(self._caches) > OPEN_CACHES:
            self._caches.pop(next(iter(self._caches))).close()
        return cache


def _forget_address(store: Store) -> None:
    """Remove the socket that this store's engine.json names, if nothing listens on it."""
    with suppress(StoreError, OSError), socket.socket(socket.AF_UNIX) as probe:
        path = Path(read_json(protocol.address_path(store))["socket"])
        protocol.address_path(store).unlink()
        # A copied store names the original's socket, which may be alive.
        if path.is_socket() and path.name == "engine" and probe.connect_ex(str(path)):
            path.unlink()
            path.parent.rmdir()


def main(store_path: str) -> None:
    store = Store(store_path)
    lock = os.open(protocol.lock_path(store), os.O_RDWR | os.O_CREAT, 0o666)
    if not take_lock(lock, patience=0.2):
        return
    _forget_address(store)
    # The socket cannot live in the store, whose path may be too long or on a network disk, nor
    # in XDG_RUNTIME_DIR, which vanishes at logout. mkdtemp's folder is the owner's alone.
    parent = tempfile.gettempdir()
    private = tempfile.mkdtemp(prefix="probedeck-", dir=parent if len(parent) < 60 else "/tmp")
    try:
        asyncio.run(Supervisor(store).serve(Path(private) / "engine"))
    finally:
        protocol.address_path(store).unlink(missing_ok=True)
        shutil.rmtree(private, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
