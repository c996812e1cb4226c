"""Helpers that several test files share."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from probedeck.engine.process.client import Engine
from probedeck.store.store import Store

ROOT = Path(__file__).parent.parent
JOHN = "John promised Mary to leave. Who leaves?"
SLOW = ("--batch-size", 1, "--no-cache", "--mode", "score")


def shared(relative):
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"needs shared/data/{relative} beside the checkout, which is not distributed")
    return path


def until(condition, seconds=120):
    """The limit only ends a hung test; nothing is timed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def underway(cli, run, count=40):
    records = cli.folder(run).table("records")
    until(lambda: len(records) >= count)


def make_both_answer(cli, run, steady, doomed):
    """Let each of two workers answer in turn, and leave `doomed` frozen in mid-share."""
    steady.suspend()
    underway(cli, run, 20)
    doomed.suspend()
    steady.resume()
    underway(cli, run, len(cli.records(run)) + 100)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def in_namespace(kinds, function, *arguments):
    """Call a function in a process with its own mounts (m), network (n) or host name (u)."""
    command = ["unshare", f"-r{kinds}"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs Linux user namespaces, which this machine does not allow")
    call = f"from {function.__module__} import *; {function.__name__}(*{list(map(str, arguments))})"
    paths = {"PYTHONPATH": f"{ROOT / 'src'}:{ROOT / 'tests'}"}
    subprocess.run([*command, sys.executable, "-c", call], env=os.environ | paths, check=True)


def assert_same_scores(records, expected):
    """Each item once, with the same scores. Returns the largest difference."""
    wanted = {record["id"]: record["scores"] for record in expected}
    assert sorted(record["id"] for record in records) == sorted(wanted)
    gap = max(abs(v - wanted[r["id"]][k]) for r in records for k, v in r["scores"].items())
    assert gap < 1e-3
    return gap


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def john(output="John", **fields):
    return {"prompt": JOHN, "output": output, "options": ["John", "Mary"], "gold": "John"} | fields


class Cli:
    """The real command, in a process of its own, on one store."""

    def __init__(self, store):
        self.store = store
        self.environment = {}

    def arguments(self, words):
        return [*map(str, words), "--store", str(self.store)]

    def start(self, *words, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "probedeck", *self.arguments(words)],
            env=os.environ | self.environment,
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options,
        )

    def finish(self, words, stdin):
        process = self.start(*words)
        out, err = process.communicate(stdin, timeout=600)
        return process.returncode, out, err

    def __call__(self, *words, status=0, stdin=""):
        found, out, err = self.finish(words, stdin)
        assert "Traceback" not in err, err
        assert found == status, err
        return subprocess.CompletedProcess(words, status, out, err)

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def lines(self, *words, **options):
        return [json.loads(x) for x in self(*words, "--json", **options).stdout.splitlines()]

    def refuses(self, *words, status=2):
        return self(*words, status=status).stderr

    def folder(self, run):
        return Store(self.store).find(run["id"])

    def records(self, run):
        return self.folder(run).table("records").after()


@contextmanager
def command_line(store, kind=Cli):
    """A Cli whose engine is stopped afterwards."""
    try:
        yield kind(Path(store))
    finally:
        if Path(store, "engine.lock").exists():
            Engine(Store(store)).stop()
