"""Whole runs through the real engine: the time spent outside the model, and the worker's memory.

    PYTHONPATH=tests python benchmarks/overhead.py [MODEL] [MODE]

The time runs from the command's start to its exit, with the model warm. The model's time is that of
the forward passes, with the building of their tries and masks.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

from support import Cli

model, mode = [*sys.argv[1:], *["gpt2", "score"][len(sys.argv) - 1 :]]
with tempfile.TemporaryDirectory() as folder:
    cli = Cli(Path(folder))
    command = ("run", "control", "--model", model, "--mode", mode, "--max-new-tokens", 4)
    cli(*command, "--no-cache", "--sample", 2)
    for items in (990, 9900):
        start = time.perf_counter()
        run = cli.json(*command, "--no-cache", "--sample", items)
        seconds = time.perf_counter() - start
        (worker,) = cli.json("engine", "status")["workers"]
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker['pid']}/status").read_text())
        print(
            f"{items:,} items: {seconds:.1f} s, {items / seconds:.1f}/s, "
            f"{1 - run['model_seconds'] / seconds:.1%} outside the model, "
            f"worker's peak {int(peak) / 1024:,.0f} MB",
            flush=True,
        )
    cli("engine", "stop")
