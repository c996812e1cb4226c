"""What the console sends while it follows a fast run, and how it feels over a slow link.

    PYTHONPATH=tests python benchmarks/link.py [BYTES_PER_SECOND]

The link has an unlimited buffer, as SSH nearly has, so whatever it cannot carry becomes delay.
"""

import sys
import tempfile
import time
import zlib

from mishaps import api_model
from support import command_line, underway
from terminal import Terminal

LINK = int(sys.argv[1]) if len(sys.argv) > 1 else 16_000
SECONDS = 15


def listen(terminal: Terminal) -> str:
    packer, sent, packed = zlib.compressobj(), 0, 0
    start = free_at = time.monotonic()
    delay = 0.0
    while (now := time.monotonic()) < start + SECONDS:
        before = len(terminal.received)
        terminal.read(0.01)
        if news := terminal.received[before:]:
            sent += len(news)
            packed += len(packer.compress(news) + packer.flush(zlib.Z_SYNC_FLUSH))
            free_at = max(free_at, now) + len(news) / LINK
            delay = max(delay, free_at - now)
    return (
        f"{sent / SECONDS:,.0f} bytes/s, {packed / SECONDS:,.0f} compressed as by ssh -C; "
        f"uncompressed, the screen lags by up to {delay:.1f} s"
    )


for size in ((80, 24), (160, 48)):
    with (
        tempfile.TemporaryDirectory() as store,
        api_model(0.1) as model,
        command_line(store) as cli,
    ):
        underway(cli, cli.json("run", "control", *model, "--detach"))
        with Terminal("--store", store, size=size) as terminal:
            terminal.sees("/9,900")
            terminal.drain(2)
            print(f"{size}\n  running: {listen(terminal)}")
            terminal.type("p", sees="paused")
            terminal.drain(2)
            print(f"  idle: {listen(terminal)}", flush=True)
