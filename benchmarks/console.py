"""The console on a real pseudo-terminal at 160×48: from a key's byte to the text that it draws.

PYTHONPATH=tests python benchmarks/console.py [zero-shot.jsonl.gz]
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from crowd import finished
from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.settings import Settings
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.planning import fitted
from probedeck.engine.services.history import numbered
from probedeck.engine.services.workbench import Workbench
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store
from support import write_rows
from terminal import Terminal

SIZE, MODEL = (160, 48), "google/flan-t5-small"
RESAMPLED = "sd(mean(correct, by=gold))"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def typical(terminal: Terminal, keys: Iterable[tuple[str, str]]) -> str:
    """From each key to its text."""
    times = []
    for key, text in keys:
        terminal.drain(0.07)
        times.append(seconds(partial(terminal.type, key, text)))
    slow = quantiles(times, n=20)[-1]
    return f"median {1000 * median(times):.0f} ms, 95th percentile {1000 * slow:.0f} ms"


def key_times(terminal: Terminal, records: list[dict[str, str]], count: int = 60) -> str:
    """Until the next row's id shows in the extraction pane."""
    terminal.type("\x1b[H", sees=records[0]["id"])
    return typical(terminal, (("j", record["id"]) for record in records[1 : count + 1]))


def await_rows(terminal: Terminal, count: int) -> None:
    """A cursor that reaches the last line follows the run, past the rows that keys wait for. The
    console can be seconds behind the store, so its own count is read."""
    deadline = time.monotonic() + 300
    while int(["0", *re.findall(r"([\d,]+)/9,900", terminal.text)][-1].replace(",", "")) < count:
        assert time.monotonic() < deadline, "the run does not advance"
        terminal.drain(0.5)
    terminal.drain(4)  # The list is drawn after the count, and not while keys use up the link.


def command(*words: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "probedeck", *map(str, words)], check=True, capture_output=True
    )


def opening(store: Path, text: str) -> float:
    start = time.perf_counter()
    with Terminal("--store", store, size=SIZE) as terminal:
        terminal.sees(text)
        return time.perf_counter() - start


def live(store: Path) -> None:
    print(f"first frame: {median(opening(store, 'r starts the run') for _ in range(5)):.2f} s")
    with Terminal("control", "--model", MODEL, "--store", store, size=SIZE) as terminal:
        terminal.sees("Answer:◂end")
        terminal.type("r", sees=" left")
        await_rows(terminal, 130)
        print(
            "a key during a run:",
            key_times(terminal, Store(store).runs()[-1].table("records").after()),
        )
        terminal.type(f"Ma formula\r{RESAMPLED}\r", sees="value ")
        terminal.type("2")
        records = Store(store).runs()[-1].table("records").after()
        print("and with a bootstrapped measure:", key_times(terminal, records))
        terminal.type("p", sees="paused")
        terminal.type("Maccuracy\r", sees="Accuracy by")
        terminal.type("e", sees="stop typing")
        terminal.type("\x14", sees=" right")
        tries = []
        for _ in range(7):
            terminal.drain(1.5)
            terminal.type(":")
            terminal.drain(0.6)
            tries.append(seconds(lambda: terminal.type("\x14", sees="The change")))
    Engine(Store(store)).stop()
    compute = model_time()
    print(
        f"a try of 60 items: {median(tries):.2f} s, of which the model alone takes {compute:.2f} s"
    )


def versions(store: Path, count: int = 50) -> None:
    """Tries of 60 items, made without a model, and then a real run beside them."""
    bench = Workbench(Store(store), load_study("control"), Selection(), Settings(MODEL), print)
    for n in range(count):
        draft = replace(bench.saved, prompt=f"{bench.saved.prompt} Edit{n}.")
        plan = fitted(bench.plan(draft, bench.cells(), "try"))
        finished(bench.store, next(numbered(bench.store, [plan])), n)
    first = median(opening(store, "r starts the run") for _ in range(5))
    print(f"first frame with {count} versions: {first:.2f} s")
    with Terminal("control", "--model", MODEL, "--store", store, size=SIZE) as terminal:
        terminal.sees("Answer:◂end")
        terminal.type("r", sees=" left")
        print(f"the grid opens in {seconds(lambda: terminal.type('h', sees='You tried')):.2f} s")
        terminal.drain(2)
        left = typical(terminal, (("\x1b[D", f"[v{n}]") for n in range(count, 0, -1)))
        print("a key across the grid during a run, to columns not read yet:", left)
        right = typical(terminal, (("\x1b[C", f"[v{n}]") for n in range(2, count + 1)))
        print("and back:", right)
        print("and down:", typical(terminal, [("j", "▸")] * 55))
    Engine(Store(store)).stop()


def model_time() -> float:
    from probedeck.engine.backends.local.backend import LocalBackend

    backend, settings = LocalBackend(Channel(lambda _: None)), Settings(MODEL, max_new_tokens=16)
    backend.identify(settings)
    backend.load(settings)
    items, times = list(load_study("control").items(Selection(sample=60))), []
    for count in (1, *range(1, 8)):
        requests = [Request(item.id, item.prompt + ":" * count, []) for item in items]
        times.append(seconds(lambda: list(backend.answer(requests, settings))))  # noqa: B023
    return median(times[1:])


def large(folder: Path) -> None:
    items = list(load_study("control").items())
    rows = [
        item.to_doc() | {"id": f"{n:016}", "output": item.gold}
        for n in range(100_000)
        for item in [items[n % 9900]]
    ]
    rows[70]["output"] = "Casey and Avery went on. " * 40_000
    command("import", write_rows(folder / "large.jsonl", rows), "--store", folder / "large")
    opens = median(opening(folder / "large", "read as") for _ in range(3))
    print(f"100,000 records open in {opens:.2f} s")
    with Terminal("--store", folder / "large", size=SIZE) as terminal:
        terminal.sees("read as")
        print("a key among them:", key_times(terminal, rows, 69))
        shows = seconds(lambda: terminal.type("j", sees="first-mention"))
        print(f"a 1 MB output shows in {1000 * shows:.0f} ms")
        whole = seconds(lambda: terminal.type("\r", sees="record 71"))
        print(f"and opens whole in {whole:.2f} s")
        terminal.type("0", sees="(corrected)")
        terminal.type("\x1b", sees="Reading")
        print("a key just after a correction:", key_times(terminal, rows, 20))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for file in sys.argv[1:]:
            took = seconds(lambda: command("import", file, "--store", Path(temporary, "recorded")))  # noqa: B023
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"importing {Path(file).name}: {took:.1f} s, {peak:.0f} MB")
        large(Path(temporary))
        versions(Path(temporary, "versions"))
        live(Path(temporary, "live"))
