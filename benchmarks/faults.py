"""200 seeded kill -9s, a full disk, and a store that is moved, copied and shared.

    PYTHONPATH=tests python benchmarks/faults.py [SEED]

It stops at the first record that is lost or doubled, and at a store that does not open.

Supervisors, workers and clients are all killed. After each accident, every record that was shown
before must be there once, and a run must resume to its end. An import or a correction must be
whole or absent. A second machine is another host name on the same disk.
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

import mishaps
from support import in_namespace
from tiny import save_model

os.environ["OMP_NUM_THREADS"] = "1"
chance = random.Random(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
with tempfile.TemporaryDirectory() as folder, mishaps.api_model() as api:
    local = ("--model", save_model(Path(folder, "gpt")), "--mode", "score", "--batch-size", 4)
    seq2seq = save_model(Path(folder, "bart"), "bart")
    trials = {
        "API runs": lambda path: mishaps.kill_runs(path, chance, 60, api, 4000),
        "local runs": lambda path: mishaps.kill_runs(path, chance, 20, local, 9900),
        "imports": lambda path: mishaps.kill_imports(path, chance, 50),
        "overrides": lambda path: mishaps.kill_overrides(path, chance, 50),
        "checkpoints": lambda path: mishaps.kill_checkpoints(path, chance, 20, seq2seq),
        "a full disk": lambda path: in_namespace("m", mishaps.fill_the_disk, path),
        "moved and copied": mishaps.move_and_copy,
        "another machine": mishaps.share_with_another_machine,
        "two consoles": mishaps.crowd,
    }
    for name, trial in trials.items():
        start = time.monotonic()
        killed = dict(trial(Path(folder, name)) or {})
        print(f"{name}: nothing lost or doubled; kills {killed}; {time.monotonic() - start:.0f} s")
        sys.stdout.flush()
