"""A worker's stand-in, which passes its messages to and from a real one on a Ray cluster.

It is a process of its own so that the supervisor never loads Ray, and never unpickles anything.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from probedeck.engine.process import protocol
from probedeck.errors import DeviceError, InputError, ProbedeckError

CHUNK = 1 << 20
WAITING = "waiting for room on the Ray cluster"


class RemoteEnd:
    """The Ray actor: it starts an ordinary worker on its node."""

    def start(self) -> str:
        self._connection, theirs = socket.socketpair()
        with theirs:
            self._worker = subprocess.Popen(
                [*protocol.module_command("worker"), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=protocol.WORKER_DEFAULTS | protocol.shell_environment(),
            )
        return protocol.VERSION

    def send(self, data: bytes) -> None:
        self._connection.sendall(data)

    def receive(self) -> bytes:
        return self._connection.recv(CHUNK)


def _actor_options(has_gpus: bool) -> dict[str, Any]:
    try:
        given = dict(json.loads(os.environ.get("PROBEDECK_RAY_OPTIONS") or "{}"))
    except (ValueError, TypeError):
        raise InputError(
            'PROBEDECK_RAY_OPTIONS is not a JSON object. Write it as {"num_cpus": 8}.'
        ) from None
    defaults = {"num_cpus": 1, "num_gpus": int(has_gpus), "scheduling_strategy": "SPREAD"}
    return defaults | given | {"max_concurrency": 2}


def _connect(supervisor: socket.socket) -> Any:
    try:
        import ray
    except ImportError:
        raise ProbedeckError(
            "--device ray needs Ray. Install the cluster's version: pip install ray==VERSION."
        ) from None
    # With an address, Ray joins a cluster and never starts one.
    address = os.environ.get("RAY_ADDRESS") or "auto"
    supervisor.sendall(protocol.pack({"activity": "reaching the Ray cluster"}))
    try:
        ray.init(address, logging_level="warning")
    except Exception as error:  # Each of Ray's layers fails with classes of its own.
        raise ProbedeckError(
            f"Cannot join a Ray cluster at {address!r} ({_last_line(error)}). Start one, or set "
            "RAY_ADDRESS to its head's address."
        ) from None
    supervisor.sendall(protocol.pack({"activity": WAITING}))
    options = _actor_options(has_gpus="GPU" in ray.cluster_resources())
    try:
        actor: Any = ray.remote(RemoteEnd).options(**options).remote()
    except (ValueError, TypeError) as error:
        raise InputError(f"Fix PROBEDECK_RAY_OPTIONS: {_last_line(error)}.") from None
    if (version := ray.get(actor.start.remote())) != protocol.VERSION:
        raise DeviceError(
            f"A Ray node has probedeck {version}, and this machine {protocol.VERSION}. Install the "
            "same version on every node."
        )
    return actor


def _relay(supervisor: socket.socket, actor: Any) -> None:
    import ray

    def send() -> None:
        with suppress(ray.exceptions.RayError, OSError):  # The other direction reports the loss.
            while data := supervisor.recv(CHUNK):
                ray.get(actor.send.remote(data))

    threading.Thread(target=send, daemon=True).start()
    unfinished = b""
    while data := ray.get(actor.receive.remote()):
        # Whole lines only, so that news of a loss never lands in the middle of one.
        lines, newline, unfinished = (unfinished + data).rpartition(b"\n")
        supervisor.sendall(lines + newline)


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2][:200].rstrip(".")


def _leave_with(supervisor: int) -> None:
    """Ray frees the actor when its owner ends, so the cluster's device is freed too."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        psutil.Process(supervisor).wait()
    os._exit(0)


def main(supervisor: socket.socket) -> None:
    threading.Thread(target=_leave_with, args=[os.getppid()], daemon=True).start()
    ending: ProbedeckError = protocol.WorkerLost("The worker on the Ray cluster died.")
    try:
        _relay(supervisor, _connect(supervisor))
    except ProbedeckError as error:
        ending = error
    except Exception as error:
        print(error, file=sys.stderr)
        ending = protocol.WorkerLost("The Ray cluster lost the worker. See the store's engine.log.")
        if "No module named" in str(error):
            reason = f"A Ray node lacks a package ({_last_line(error)}). Install probedeck on each."
            ending = ProbedeckError(reason)
    with suppress(OSError):
        supervisor.sendall(protocol.pack(protocol.failure(ending)))


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
