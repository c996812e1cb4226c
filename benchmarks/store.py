"""The cost of one insert as a run grows, beside TinyDB's default storage, and of opening a run
with corrections."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tinydb import TinyDB

from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs import review
from probedeck.engine.runs.results import Results
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.appendonly import AppendDB
from probedeck.store.run import RunState
from probedeck.store.store import Store

OPENING = """
import sys, time
from probedeck.engine.runs.results import Results
from probedeck.store.store import Store
start = time.process_time()
Results(Store(sys.argv[1]).runs()[0])
print(time.process_time() - start)
"""

record = next(load_study("control").items()).to_doc() | {"repeat": 0, "output": "Casey"}
for size in (1_000, 100_000):
    with tempfile.TemporaryDirectory() as folder:
        ours, default = AppendDB(Path(folder, "a"), writable=True), TinyDB(Path(folder, "b"))
        for name, database, inserts in (("append-only", ours, 300), ("default", default, 3)):
            database.insert_multiple([record] * size)
            times = []
            for _ in range(inserts):
                start = time.perf_counter()
                database.insert(record)
                times.append(time.perf_counter() - start)
            print(f"{name:<12} at {size:>7,} records: {1000 * median(times):8.2f} ms, with fsync")
            database.close()

SIZE = 100_000
reading = {"answer": None, "rule": "no-answer", "doubtful": True}
for corrected in (0, 1_000, SIZE):
    with tempfile.TemporaryDirectory() as folder:
        records = (
            record | {"id": str(n), "prompt": f"{n}. {record['prompt']}", "first_reading": reading}
            for n in range(SIZE)
        )
        spec = RunSpec("control", Settings("m"), kind="import").to_doc()
        run = Store(folder).add_run(spec, RunState("done", SIZE, SIZE), {"records": records})
        if corrected:
            results = Results(run)
            review.override(results, [(row, "Casey") for row in results.rows[:corrected]])
        times = []
        for _ in range(3):  # In a process of its own, which has read nothing yet.
            done = subprocess.run([sys.executable, "-c", OPENING, folder], capture_output=True)
            times.append(float(done.stdout))
        print(f"opening {SIZE:,} records, {corrected:>7,} corrected: {median(times):.2f} CPU s")
