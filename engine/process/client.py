"""Talking to a store's supervisor, and starting it when needed."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from probedeck.engine.core.backend import Event, Request
from probedeck.engine.core.settings import Settings
from probedeck.engine.process import protocol
from probedeck.engine.process.protocol import Command, Question, Reply, Task
from probedeck.errors import ProbedeckError, StoreError
from probedeck.store.files import is_locked, read_json, writing
from probedeck.store.run import Status
from probedeck.store.store import Store

START_SECONDS = 30.0
OnEvent = Callable[[Event], None]


class Engine:
    def __init__(self, store: Store) -> None:
        self.store = store

    @property
    def running(self) -> bool:
        return is_locked(protocol.lock_path(self.store))

    def status(self) -> dict[str, Any]:
        reply = self._send({"op": "status"})
        return {"running": reply is not None, **(reply or {"pid": None, "workers": []})}

    def stop(self) -> None:
        """Pause every run and end the engine."""
        self._send({"op": "shutdown"})
        deadline = time.monotonic() + protocol.SHUTDOWN_SECONDS + START_SECONDS
        while self.running and time.monotonic() < deadline:
            time.sleep(0.02)

    def submit(self, run_id: str) -> None:
        self._send({"op": "submit", "run": run_id, "environment": protocol.shell_environment()})

    def halt(self, run_id: str, status: Status) -> bool:
        """Take a run off the queue, once its batch is stored. False if the engine lacks it."""
        return bool(self._send({"op": "halt", "run": run_id, "status": status}))

    def queue(self) -> list[str]:
        """The ids of the runs that wait for a device, next first."""
        return self._send({"op": "queue"}) or []

    def move(self, run_id: str, position: int) -> bool:
        """Give a run this place in the queue, counting from 0. False if it is not waiting."""
        return bool(self._send({"op": "move", "run": run_id, "position": position}))

    def ask(
        self,
        question: Question,
        settings: Settings,
        requests: Sequence[Request] = (),
        on_event: OnEvent | None = None,
    ) -> dict[str, Any]:
        """`on_event` hears what precedes the answer, and can hang up by raising."""
        task, environment = Task(question, settings, list(requests)), protocol.shell_environment()
        return dict(self._send({"op": "ask", "task": task, "environment": environment}, on_event))

    def _send(self, command: Command, on_event: OnEvent | None = None) -> Any:
        """Only a command that brings an environment starts the engine. Else None without one."""
        deadline = time.monotonic() + START_SECONDS
        child: subprocess.Popen[bytes] | None = None
        while time.monotonic() < deadline:
            if self.running:
                # Without a reply, the supervisor is still starting or already leaving.
                starting = child is not None and child.returncode is None
                if (reply := self._exchange(command, starting, on_event)) is not None:
                    return reply.get("value", reply)
            elif "environment" not in command:
                return None
            elif child is None or child.returncode == 0:
                child = self._spawn()
            elif child.returncode is not None:
                break
            time.sleep(0.01)
        self.store.check_writable()  # A full disk is the likeliest cause, and leaves no log.
        raise ProbedeckError(
            "The engine, which runs models in the background, does not answer. Its log is "
            f"{protocol.log_path(self.store)}; if it hangs, end the process named in "
            f"{protocol.address_path(self.store)}."
        )

    def _exchange(self, command: Command, starting: bool, on_event: OnEvent | None) -> Reply | None:
        try:
            address = read_json(protocol.address_path(self.store))
        except StoreError:
            return None
        if address["host"] != socket.gethostname():
            if starting:
                return None  # Left by a crash elsewhere, and about to be replaced.
            raise ProbedeckError(
                f"This store's engine runs on {address['host']}. You can read results here; to "
                "start or stop runs, log in there or use another --store."
            )
        try:
            # The command holds this shell's keys, so it goes to no other user's socket.
            if os.stat(address["socket"]).st_uid != os.getuid():
                raise PermissionError
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(address["socket"])
                connection.sendall(protocol.pack({**command, "version": protocol.VERSION}))
                with connection.makefile("rb") as replies:
                    while (line := replies.readline()).endswith(b"\n"):
                        if "value" in (reply := protocol.unpack(line)) or on_event is None:
                            return reply
                        on_event(reply)
        except PermissionError:
            raise ProbedeckError(
                "This store's engine belongs to another user. Use a --store of your own."
            ) from None
        except OSError:
            return None
        return None

    def _spawn(self) -> "subprocess.Popen[bytes]":
        self.store.create()
        log = protocol.log_path(self.store)
        with writing(log), log.open("ab") as output:
            child = subprocess.Popen(
                [*protocol.module_command("supervisor"), str(self.store.path)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=protocol.without_secrets(protocol.shell_environment()),
                start_new_session=True,  # Out of reach of the terminal's hang-up and Ctrl-C.
            )
        threading.Thread(target=child.wait, daemon=True).start()
        return child
