"""Accidents to a store. After each, it opens, holds all that was shown, and holds nothing twice.

Each function raises if that fails. The kills take a seeded `chance` and return who was killed.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import zlib
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from loopback import Server, said
from probedeck.engine.process.client import Engine
from probedeck.engine.runs import finetune
from probedeck.engine.runs.finding import summary
from probedeck.engine.runs.results import Results
from probedeck.store.appendonly import AppendDB
from probedeck.store.store import Store
from support import Cli, command_line, gone, in_namespace, john, underway, until, write_rows
from terminal import Terminal

OVERRIDER = """
import itertools, sys
from probedeck.engine.runs import results
from probedeck.engine.runs import review
from probedeck.store.appendonly import AppendDB
from probedeck.store.store import Store
run = results.Results(Store(sys.argv[1]).runs()[-1])
for n in itertools.count():
    review.override(run, [(row, ["John", "Mary"][n % 2]) for row in run.rows], f"{sys.argv[2]} {n}")
    print(n, flush=True)
"""


def answer_to(prompt):
    return str(zlib.crc32(prompt.encode()))


@contextmanager
def api_model(delay=0.02):
    """Arguments for a model whose answer shows which prompt it was given."""
    server = Server()
    server.respond = lambda body: said(answer_to(body["messages"][0]["content"]))._replace(
        delay=delay
    )
    try:
        yield "--model", "openai:m", "--base-url", server.url
    finally:
        server.shutdown()


def check(cli, run, shown=(), whole=False):
    for folder in Store(cli.store).runs():
        summary(folder)
    records = cli.records(run)
    assert records[: len(shown)] == list(shown), "a record that was shown has gone"
    assert len({record["id"] for record in records}) == len(records), "a record is doubled"
    assert all(r["output"] == answer_to(r["prompt"]) for r in records if "output" in r)
    assert len(Results(cli.folder(run)).rows) >= len(records)
    if whole:
        assert len(records) == cli.folder(run).state().completed == run["items"]


def kill(cli, client, victim):
    """Kill -9 the client, the supervisor or a worker. False if there was none."""
    status = Engine(Store(cli.store)).status()
    workers = [worker["pid"] for worker in status["workers"]]
    pids = {"client": [client.pid], "supervisor": [status["pid"]], "worker": workers}[victim]
    if not (pids and pids[0]) or gone(pids[0]):
        return False
    os.kill(pids[0], signal.SIGKILL)
    until(lambda: all(map(gone, pids[:1] + workers * (victim == "supervisor"))))
    return True


def kill_at_random(cli, run, chance, progress):
    """Resume, and kill something: mostly in full flow, sometimes while starting."""
    before, client = progress(), cli.start("resume", run["id"])
    if chance.random() < 0.8:
        until(lambda: progress() > before or client.poll() is not None)
    time.sleep(chance.uniform(0, 0.6))
    victim = chance.choice(["supervisor", "supervisor", "worker", "client"])
    shown = cli.records(run)
    killed = kill(cli, client, victim)
    client.kill()
    assert "Traceback" not in client.communicate()[1]
    if killed and victim == "worker":
        until(lambda: not cli.folder(run).state().live)
    return Counter([victim] * killed), shown


def kill_runs(path, chance, kills, model, items):
    killed = Counter()
    with command_line(path) as cli:
        while killed.total() < kills:
            run = cli.json("run", "control", *model, "--sample", items, "--detach")
            size = cli.folder(run).table_path("records").stat
            while killed.total() < kills and cli.folder(run).state().status != "done":
                victims, shown = kill_at_random(cli, run, chance, lambda: size().st_size)  # noqa: B023
                killed += victims
                check(cli, run, shown)
            cli("resume", run["id"])
            check(cli, run, whole=True)
            Engine(Store(cli.store)).stop()
            shutil.rmtree(cli.store / "cache", ignore_errors=True)
    return killed


def kill_imports(path, chance, kills):
    cli, killed = Cli(Path(path) / "store"), Counter()
    rows = [john(id=n, model=model) for model in "abc" for n in range(2000)]
    Path(path).mkdir(exist_ok=True)
    file = write_rows(Path(path) / "outputs.jsonl", rows)
    start = time.monotonic()
    cli("import", file)
    seconds = time.monotonic() - start
    while killed.total() < kills:
        before = len(Store(cli.store).runs())
        client = cli.start("import", file)
        time.sleep(chance.uniform(0.4, 1) * seconds)
        client.kill()
        printed = client.communicate()[0]
        killed["client"] += client.returncode == -signal.SIGKILL
        seconds *= 0.8 if client.returncode == 0 else 1  # The first was timed on a busier machine.
        added = Store(cli.store).runs()[before:]
        assert [len(Results(run).rows) for run in added] in (
            [2000] * 3,
            [] if not printed else None,
        )
    return killed


def kill_overrides(path, chance, kills):
    cli = Cli(Path(path) / "store")
    Path(path).mkdir(exist_ok=True)
    file = write_rows(Path(path) / "outputs.jsonl", [john(id=n) for n in range(300)])
    for number in range(kills):
        if number % 5 == 0:
            (run,) = cli.json("import", file)
        command = [sys.executable, "-c", OVERRIDER, cli.store, str(number)]
        client = subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0)
        client.stdout.readline()
        time.sleep(chance.uniform(0, 0.05))
        client.kill()
        shown = 1 + len(client.communicate()[0].split())
        results = Results(cli.folder(run))
        actions = AppendDB(cli.store / "corrections.jsonl").after()
        notes = [a["note"] for a in actions if a["note"].startswith(f"{number} ")]
        assert notes == [f"{number} {n}" for n in range(len(notes))] and len(notes) >= shown
        assert {row.override["note"] for row in results.rows} == {notes[-1]}
    return Counter(client=kills)


def kill_checkpoints(path, chance, kills, model):
    """Saving at every step, so that most kills fall inside a save."""
    from safetensors.torch import load_file

    Path(path).mkdir(exist_ok=True)
    rows = [{"input": f"Who told {n}", "target": f"by {n % 7}"} for n in range(200)]
    command = ("finetune", write_rows(Path(path) / "task.jsonl", rows), "--model", model)
    command += ("--max-steps", 40 + 15 * kills, "--batch-size", 8)
    killed = Counter()
    with command_line(Path(path) / "store") as cli:
        whole = cli.json(*command)
        while killed.total() < kills:
            run = cli.json(*command, "--save-steps", 1, "--detach")
            history = cli.folder(run).table("history")
            while killed.total() < kills and cli.folder(run).state().status != "done":
                killed += kill_at_random(cli, run, chance, history.__len__)[0]
                check(cli, run)
            cli("resume", run["id"])
            steps = [e["step"] for e in finetune.history(history.after()) if "loss" in e]
            assert steps == list(range(1, run["items"] + 1))
            ours, theirs = (
                load_file(cli.folder(each).path / "last/model.safetensors") for each in (run, whole)
            )
            assert all((ours[name] - theirs[name]).abs().max() < 1e-5 for name in theirs)
    return killed


def fill_the_disk(path):
    """Needs a mount namespace, for a disk of its own."""
    disk = Path(path) / "disk"
    disk.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", disk], check=True)
    file = write_rows(Path(path) / "outputs.jsonl", [john(id=n) for n in range(300)])
    with api_model() as model, command_line(disk / "store") as cli:
        run = cli.json("run", "control", *model, "--sample", 800, "--detach")
        underway(cli, run)
        shown = cli.records(run)
        subprocess.run(["cp", "/dev/zero", disk / "ballast"], stderr=subprocess.DEVNULL)
        stopped = cli.json("wait", "last", status=1)
        assert stopped["status"] == "interrupted" and "space" in stopped["reason"]
        until(lambda: not Engine(Store(cli.store)).running)
        subprocess.run(["cp", "/dev/zero", disk / "more ballast"], stderr=subprocess.DEVNULL)
        for words in (("import", file), ("override", "last", shown[0]["id"], "none")):
            assert "No space left" in cli.refuses(*words, status=1)
        assert "No space left" in cli.refuses("resume", "last", status=1)
        assert len(cli.json("runs")) == 1 and len(cli.lines("export", "last")) >= len(shown)
        check(cli, run, shown)
        (disk / "ballast").unlink()
        cli("resume", "last")
        check(cli, run, shown, whole=True)


def move_and_copy(path):
    with api_model(delay=0.04) as model, command_line(Path(path) / "first") as first:
        run = first.json("run", "control", *model, "--sample", 800, "--detach")
        underway(first, run)
        shown = first.records(run)
        # cp complains of a temporary file that goes while it copies.
        subprocess.run(["cp", "-r", first.store, Path(path) / "copy"], stderr=subprocess.DEVNULL)
        first.store.rename(Path(path) / "moved")
        for name in ("moved", "copy"):
            with command_line(Path(path) / name) as cli:
                assert cli.json("wait", "last", status=1)["status"] == "interrupted"
                cli("resume", "last")
                check(cli, run, shown, whole=True)
        assert not first.store.exists()


def visit_from_another_machine(store):
    """Needs a namespace for its host name."""
    socket.sethostname("elsewhere")
    cli = Cli(Path(store))
    assert cli.json("runs")[0]["status"] == "running"
    cli("override", "last", cli.lines("export", "last")[0]["id"], "none")
    for command in ("pause", "resume"):
        assert "log in there" in cli.refuses(command, "last", status=1)


def share_with_another_machine(path):
    with api_model(delay=0.1) as model, command_line(path) as cli:
        run = cli.json("run", "control", *model, "--detach")
        underway(cli, run)
        in_namespace("u", visit_from_another_machine, cli.store)
        assert cli.json("report", "last")[0]["overridden"] <= 1 and Results(cli.folder(run)).checked
        address = json.loads((cli.store / "engine.json").read_text())
        shown = cli.records(run)
        os.kill(address["pid"], signal.SIGKILL)
        until(lambda: gone(address["pid"]))
        # As the other machine would find the store after this one's crash.
        (cli.store / "engine.json").write_text(json.dumps(address | {"host": "elsewhere"}))
        cli("resume", "last", "--detach")
        underway(cli, run, len(cli.records(run)) + 10)
        check(cli, run, shown)


def crowd(path):
    """Two consoles and the command line take turns at one run, and then all resume it at once."""
    with api_model(delay=0.05) as model, command_line(path) as cli:
        run = cli.json("run", "control", *model, "--sample", 1500, "--detach")
        state = cli.folder(run).state
        underway(cli, run)
        with Terminal("--store", path) as one, Terminal("--store", path) as other:
            one.sees("/1,500"), other.sees("/1,500")
            one.type("p", sees="paused")
            other.sees("paused")
            shown = cli.records(run)
            clients = [cli.start("override", "last", each["id"], "none") for each in shown[:4]]
            clients.append(cli.start("resume", "last"))
            one.type("r"), other.type("r")
            until(lambda: one.read(0) or other.read(0) or state().status == "done")
            one.sees("done"), other.sees("done")
        assert [client.communicate() and client.returncode for client in clients] == [0] * 5
        assert len(Results(cli.folder(run)).checked) == 4 and len(cli.json("runs")) == 1
        check(cli, run, shown, whole=True)
