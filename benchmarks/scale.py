"""Time and peak memory of the commands that read a whole run, up to a million records.

PYTHONPATH=tests python benchmarks/scale.py
"""

import json
import os
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from probedeck.prompts.studyfile import load_study
from support import Cli

FORMS = ("{}", " {}.", "The answer is {}", "{}\nQuestion: Who came?", "I cannot say.")


def measure(cli: Cli, *words: object) -> str:
    start = time.perf_counter()
    process = cli.start(*words, stdout=subprocess.DEVNULL, stderr=None)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{words[0]} {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


items = list(load_study("control").items())
for count in (10_000, 100_000, 1_000_000):
    with tempfile.TemporaryDirectory() as folder:
        cli, path = Cli(Path(folder, "store")), Path(folder, "outputs.jsonl")
        with path.open("w") as file:
            for number, item in enumerate(islice(cycle(items), count)):
                output = FORMS[number % 5].format(item.options[number % 2])
                row = item.to_doc() | {"id": number, "prompt": f"{number}. {item.prompt}"}
                print(json.dumps(row | {"output": output, "label": None}), file=file)
        figures = [
            measure(cli, "import", path),
            measure(cli, "report", "last", "--by", "construction,verb"),
            measure(cli, "export", "last"),
        ]
        print(f"{count:,} records, {path.stat().st_size >> 20} MB:", "; ".join(figures), flush=True)
