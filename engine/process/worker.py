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

from probedeck.engine.core.backend import Backend, Channel, Doc, Request
from probedeck.engine.core.settings import Settings
from probedeck.engine.process import protocol
from probedeck.errors import ProbedeckError
from probedeck.store.appendonly import bulk_allocation

if TYPE_CHECKING:
    from probedeck.engine.backends.local.backend import LocalBackend


class Worker:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._stored = threading.Semaphore(0)
        self._tasks: queue.SimpleQueue[Doc] = queue.SimpleQueue()
        self._channel = Channel(self._send)
        self._backend: Backend | None = None

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self._do_tasks()

    def _lend(self, backend: Backend, step: int) -> None:
        """In the midst of training, do other runs' tasks with its model until told to go on."""
        self._backend = backend
        self._send({"event": "finished", "value": {"step": step}})
        if self._do_tasks()["stop"]:
            self._channel.stop.set()

    def _do_tasks(self) -> Doc:
        while (task := self._tasks.get())["op"] != "go-on":
            try:
                self._send({"event": "finished", "value": self._do(task)})
            except ProbedeckError as error:
                self._send({"event": "failed", **protocol.pack_error(error)})
            except Exception as error:
                traceback.print_exc()
                first_line = str(error).strip().partition("\n")[0]
                cause = f"{type(error).__name__}: {first_line}"
                reason = f"The model failed ({cause}). Details are in the store's engine.log."
                self._send({"event": "crashed", "error": reason})
        return task

    def _listen(self) -> None:
        try:
            for line in self._connection.makefile("rb"):
                message = orjson.loads(line)
                if message["op"] == "stop":
                    self._channel.stop.set()
                elif message["op"] == "stored":
                    self._stored.release()
                else:
                    self._channel.stop.clear()
                    self._tasks.put(message)
        finally:
            os._exit(0)  # The supervisor has gone: free the device at once.

    def _send(self, message: Doc) -> None:
        with self._sending:
            self._connection.sendall(protocol.pack(message))

    def _do(self, task: Doc) -> Any:
        settings = Settings.from_doc(task["settings"])
        if task["op"] == "train":
            if not os.path.isdir(task["folder"]):
                raise ProbedeckError(
                    f"{socket.gethostname()} cannot see {task['folder']}. A finetune on another "
                    "machine needs a --store on a disk that both share."
                )
            with self._starting_torch():
                from probedeck.engine.backends.local.training.loop import train

            return train(task, settings, self._channel, self._lend)
        backend = self._backend = self._backend or self._new_backend(settings)
        if task["op"] == "identify":
            identity = backend.identify(settings)
            if examples := [Request(**each) for each in task.get("examples", ())]:
                identity |= cast("LocalBackend", backend).survey(examples, settings)
            return identity
        if task["op"] == "load":
            return backend.load(settings)
        if task["op"] == "weigh":
            return cast("LocalBackend", backend).checkpoint.weigh()
        requests = [Request(**request) for request in task["requests"]]
        if task["op"] == "inspect":
            return cast("LocalBackend", backend).inspect(requests, settings)
        if task["op"] == "stream":
            from probedeck.engine.backends.local.streaming import stream

            return stream(cast("LocalBackend", backend), requests[0], settings)
        for responses in backend.answer(requests, settings):
            self._send({"event": "responses", "responses": responses})
            if settings.provider != "local":
                # Nothing new goes out until these are stored, so a crash loses no more.
                self._stored.acquire()
        return None

    def _new_backend(self, settings: Settings) -> Backend:
        if settings.provider != "local":
            from probedeck.engine.backends.api.backend import ApiBackend

            return ApiBackend(self._channel)
        with self._starting_torch():
            from probedeck.engine.backends.local.backend import LocalBackend

        return LocalBackend(self._channel)

    @contextmanager
    def _starting_torch(self) -> Iterator[None]:
        """Its modules stay for good, and the collector's passes over them would cost a second."""
        self._channel.activity("starting torch")
        with bulk_allocation():
            yield
            if self._backend is None:  # A model must stay collectable.
                gc.freeze()


if __name__ == "__main__":
    Worker(socket.socket(fileno=int(sys.argv[1]))).serve()
