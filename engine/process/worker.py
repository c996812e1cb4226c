"""A worker process: it holds one model and does one task at a time for the supervisor."""

import gc
import os
import queue
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import orjson

from probedeck.engine.core.backend import Backend, Channel, Event, all_answers
from probedeck.engine.core.settings import Settings
from probedeck.engine.process import protocol
from probedeck.engine.process.protocol import Reply, Task, WorkerLost
from probedeck.errors import ProbedeckError, theirs
from probedeck.store.appendonly import bulk_allocation

if TYPE_CHECKING:
    from probedeck.engine.backends.local.backend import LocalBackend


class Worker:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._stored = threading.Semaphore(0)
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._channel = Channel(self._send)
        self._backend: Backend | None = None

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self._do_tasks()

    def _lend(self, backend: Backend | None, step: int | None) -> None:
        """In the midst of training, do other runs' tasks with its model until told to go on."""
        self._backend = backend
        self._send({"value": {"step": step}})
        if self._do_tasks().stop:
            self._channel.stop.set()

    def _do_tasks(self) -> Task:
        while (task := self._tasks.get()).op != "go-on":
            try:
                self._send({"value": self._do(task)})
            except ProbedeckError as error:
                self._send(protocol.failure(error))
            except Exception as error:
                traceback.print_exc()
                first_line = str(error).strip().partition("\n")[0]
                cause = f"{type(error).__name__}: {first_line}"
                reason = f"The model failed ({theirs(cause)}). See the store's engine.log."
                self._send(protocol.failure(WorkerLost(reason)))
        return task

    def _listen(self) -> None:
        try:
            for line in self._connection.makefile("rb"):
                if line == protocol.STOP:
                    self._channel.stop.set()
                elif line == protocol.STORED:
                    self._stored.release()
                else:
                    self._channel.stop.clear()
                    self._tasks.put(Task.from_json(orjson.loads(line)))
        finally:
            os._exit(0)  # The supervisor has gone: free the device at once.

    def _send(self, message: Event | Reply) -> None:
        with self._sending:
            self._connection.sendall(protocol.pack(message))

    def _do(self, task: Task) -> Any:
        op, settings, requests = task.op, task.settings, task.requests
        if op == "train":
            return self._train(task)
        backend = self._backend = self._backend or self._new_backend(settings)
        local = cast("LocalBackend", backend)
        if op == "measure":
            return local.measure(requests, settings)
        if op == "load":
            if task.began_with:
                local.settled = task.began_with
            return backend.load(settings)
        if op == "retest":
            return all_answers(backend, requests, settings)
        if op == "answer":
            for responses in backend.answer(requests, settings):
                self._send({"responses": responses})
                if settings.provider != "local":
                    # Nothing new goes out until these are stored, so a crash loses no more.
                    self._stored.acquire()
            return None
        identity = backend.identify(settings)
        if op == "identify":
            return identity | local.check_run(requests, settings) if requests else identity
        if op == "weigh":
            return local.checkpoint.weigh()
        local.load(settings)
        if op == "inspect":
            return local.inspect(requests, settings)
        return local.stream(requests[0], settings)

    def _train(self, task: Task) -> bool:
        if not os.path.isdir(task.folder):
            raise ProbedeckError(
                f"{socket.gethostname()} cannot see {task.folder}. A finetune on another "
                "machine needs a --store on a disk that both share."
            )
        with self._starting_torch():
            from probedeck.engine.backends.local.training.loop import train

        return train(task.folder, task.began_with, task.settings, self._channel, self._lend)

    def _new_backend(self, settings: Settings) -> Backend:
        if settings.provider != "local":
            from probedeck.engine.backends.api.backend import ApiBackend

            self._channel.activity(None)
            return ApiBackend(self._channel)
        with self._starting_torch():
            from probedeck.engine.backends.local.backend import LocalBackend

        return LocalBackend(self._channel)

    @contextmanager
    def _starting_torch(self) -> Iterator[None]:
        """Its modules stay for good, and the collector's passes over them would cost a second."""
        self._channel.activity("importing torch")
        with bulk_allocation():
            yield
            if self._backend is None:  # A model must stay collectable.
                gc.freeze()


if __name__ == "__main__":
    Worker(socket.socket(fileno=int(sys.argv[1]))).serve()
