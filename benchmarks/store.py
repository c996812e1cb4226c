"""The cost of one insert as a run grows, beside TinyDB's default storage."""

import tempfile
import time
from pathlib import Path
from statistics import median

from tinydb import TinyDB

from probedeck.prompts.study.studyfile import load_study
from probedeck.store.appendonly import AppendDB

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
