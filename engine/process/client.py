"""Talking to a store's supervisor, and starting it when needed."""

import os
import socket
import subprocess
import threading
import time
from typing import Any

import orjson

from probedeck.engine.process import protocol
from probedeck.errors import ProbedeckError, StoreError
from probedeck.store.files import Doc, is_locked, read_json, writing
from probedeck.store.store import Store

START_SECONDS = 30.0


class Engine:
    def __init__(self, store: Store) -> None:
        self.store = store

    @property
    def running(self) -> bool:
        return is_locked(protocol.lock_path(self.store))

    def status(self) -> Doc:
        reply = self._ask({"op": "status"}, start=False)
        return {"running": reply is not None, **(reply or {"pid": None, "workers": []})}

    def stop(self) -> None:
        """Pause every run and end the engine."""
        self._ask({"op": "shutdown"}, start=False)
        deadline = time.monotonic() + protocol.SHUTDOWN_SECONDS + START_SECONDS
        while self.running and time.monotonic() < deadline:
            time.sleep(0.02)

    def submit(self, run_id: str, **options: Any) -> None:
        self.call("submit", run=run_id, **options)

    def halt(self, run_id: str, status: str) -> bool:
        """Take a run off the queue, once its batch is stored. False if the engine lacks it."""
        reply = self._ask({"op": "halt", "run": run_id, "status": status}, start=False)
        return bool(reply and reply["halted"])

    def call(self, op: str, **arguments: Any) -> Doc:
        message = {"op": op, "environment": protocol.shell_environment(), **arguments}
        return self._ask(message, start=True) or {}

    def _ask(self, message: Doc, start: bool) -> Doc | None:
        deadline = time.monotonic() + START_SECONDS
        child: subprocess.Popen[bytes] | None = None
        while time.monotonic() < deadline:
            if self.running:
                # Without a reply, the supervisor is still starting or already leaving.
                starting = child is not None and child.returncode is None
                if (reply := self._exchange(message, starting)) is not None:
                    if "error" in reply:
                        raise protocol.unpack_error(reply)
                    return reply
            elif not start:
                return None
            elif child is None or child.returncode == 0:
                child = self._spawn()
            elif child.returncode is not None:
                break
            time.sleep(0.01)
        self.store.check_writable()  # A full disk is the likeliest cause, and leaves no log.
        raise ProbedeckError(
            f"The engine does not answer. Its log is {protocol.log_path(self.store)}; if it "
            f"hangs, end the process named in {protocol.address_path(self.store)}."
        )

    def _exchange(self, message: Doc, starting: bool) -> Doc | None:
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
            # The message holds this shell's keys, so it goes to no other user's socket.
            if os.stat(address["socket"]).st_uid != os.getuid():
                raise PermissionError
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(address["socket"])
                connection.sendall(protocol.pack({**message, "version": protocol.VERSION}))
                with connection.makefile("rb") as replies:
                    line = replies.readline()
        except PermissionError:
            raise ProbedeckError(
                "This store's engine belongs to another user. Use a --store of your own."
            ) from None
        except OSError:
            return None
        return dict(orjson.loads(line)) if line.endswith(b"\n") else None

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
