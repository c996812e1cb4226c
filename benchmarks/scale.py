"""How the user's commands grow: with one run's records, and with a store's runs.

PYTHONPATH=tests python benchmarks/scale.py [records|runs]

`records` imports short outputs to `control` prompts. Both of its reports have 22 groups, and the
second is of a calibration error, with its bootstrap. `runs` compares 100 runs with 1,000.

One pass of `records`, on an EPYC with AVX-512:

    Records  import         report         report with a bootstrap  export
    10,000   5.3 s, 125 MB  0.9 s, 89 MB   5.0 s, 123 MB            1.0 s, 89 MB
    100,000  30 s, 568 MB   3.1 s, 334 MB  15.7 s, 400 MB           4.1 s, 319 MB
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from crowd import commands_on_a_crowd
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store
from support import JOHN, Cli

FORMS = ("{}", " {}.", "The answer is {}", "{}\nQuestion: Who came?", "I cannot say.")
ECE = "mean(abs(mean(correct, over=bin(conf, 0.1)) - mean(conf, over=bin(conf, 0.1))))"
STUDY = f"""options = ["John", "Mary"]
gold = "John"
[factors]
side = ["left", "right"]
n = {list(range(20))}
[templates]
plain = "{{{{ side }}}} {{{{ n }}}}. {JOHN}"
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(cli: Cli, *words: object) -> Cost:
    start = time.perf_counter()
    process = cli.start(*words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words[0]
    seconds = time.perf_counter() - start
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def many_records(folder: Path, count: int) -> str:
    cli, path = Cli(folder / "store"), folder / "outputs.jsonl"
    with path.open("w") as file:
        for number, item in enumerate(islice(cycle(load_study("control").items()), count)):
            output = FORMS[number % 5].format(item.options[number % 2])
            row = item.to_doc() | {"id": number, "prompt": f"{number}. {item.prompt}"}
            conf = number * 0.618 % 1
            print(json.dumps(row | {"output": output, "label": None, "conf": conf}), file=file)
    figures = []
    commands = {
        "import": ("import", path),
        "report": ("report", "last", "--by=construction,verb"),
        "bootstrap": ("report", "last", "--by=construction,verb", f"--measure={ECE}"),
        "export": ("export", "last"),
    }
    for name, words in commands.items():
        cost = measure(cli, *words)
        figures.append(f"{name} {cost.seconds:.1f} s, {cost.megabytes:,.0f} MB")
    return f"{count:,} records, {path.stat().st_size >> 20} MB: {'; '.join(figures)}"


def many_runs(folder: Path, count: int) -> dict[str, Cost]:
    """Runs of 40 items each."""
    (study := folder / "study.toml").write_text(STUDY)
    commands = commands_on_a_crowd(Store(folder / "store"), study, count, folder / "all.zip")
    return {name: measure(Cli(folder / "store"), *words) for name, words in commands.items()}


parts = sys.argv[1:] or ["records", "runs"]
for count in (10_000, 100_000) if "records" in parts else ():
    with tempfile.TemporaryDirectory() as folder:
        print(many_records(Path(folder), count), flush=True)
if "runs" in parts:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        few, many = many_runs(Path(small), 100), many_runs(Path(large), 1000)
    print("From 100 runs to 1,000:")
    for name in few:
        a, b = few[name], many[name]
        print(
            f"{name:16} {a.seconds:5.1f} to {b.seconds:5.1f} s, ×{b.seconds / a.seconds:4.1f}; "
            f"CPU {a.cpu_seconds:5.1f} to {b.cpu_seconds:5.1f} s, "
            f"×{b.cpu_seconds / a.cpu_seconds:4.1f}"
        )
