"""The installed command on a real pseudo-terminal. Closing it hangs up, as a dropped SSH does."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time

_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?<>$]*[a-zA-Z]|\][^\x07]*\x07)")


class Terminal:
    def __init__(self, *words, cwd=None, size=(80, 24), environment=None):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        shell = {
            k: v
            for k, v in os.environ.items()
            if k not in ("DISPLAY", "VISUAL", "COLUMNS", "LINES")
        }
        self.process = subprocess.Popen(
            [sys.executable, "-m", "probedeck", *map(str, words)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            cwd=cwd,
            env=shell | {"TERM": "xterm-256color"} | (environment or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.received = b""
        self._mark = 0

    @property
    def text(self):
        return _ESCAPES.sub("", self.received.decode(errors="replace"))

    def read(self, seconds):
        if select.select([self._master], [], [], seconds)[0]:
            self.received += os.read(self._master, 1 << 16)

    def drain(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.read(0.01)

    def sees(self, text, raw=False):
        """Wait until the text has been drawn, since the last key."""
        deadline = time.monotonic() + 90
        while True:
            fresh = self.received[self._mark :].decode(errors="replace")
            if text in (fresh if raw else _ESCAPES.sub("", fresh)):
                return
            assert time.monotonic() < deadline, f"never saw {text!r} in {self.text[-3000:]}"
            self.read(0.05)

    def type(self, keys, sees=None):
        self._mark = len(self.received)
        os.write(self._master, keys if isinstance(keys, bytes) else keys.encode())
        if sees:
            self.sees(sees)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._master)
        self.process.wait(60)
