"""API throughput and exactly-once storage, against a loopback server with 200 ms of latency.

PYTHONPATH=tests python benchmarks/api.py

A kill loses the 32 requests in flight, and `resume` asks up to 32 more to check that the server has
not changed. So up to 64 may be answered twice.
"""

import os
import random
import signal
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from loopback import Reply, Server, refused, said
from support import Cli, until

ITEMS, AT_ONCE, LATENCY = 3000, 32, 0.2

with tempfile.TemporaryDirectory() as folder:
    cli, server = Cli(Path(folder)), Server()
    run = ("run", "control", "--sample", ITEMS, "--base-url", server.url, "--concurrency", AT_ONCE)
    server.respond = lambda body: said("Casey")._replace(delay=LATENCY)
    cli(*run, "--model", "openai:steady")
    rate = ITEMS / (server.times[-1] + LATENCY - server.times[0])
    print(f"{rate:.1f} requests/s, {rate / (AT_ONCE / LATENCY):.1%} of the ideal")

    chance, answered = random.Random(0), Counter[str]()

    def unreliable(body: dict[str, Any]) -> Reply:
        if chance.random() < 0.2:
            return refused(500, "unlucky")._replace(delay=LATENCY)
        answered[body["messages"][0]["content"]] += 1
        return said("Casey")._replace(delay=LATENCY)

    server.respond = unreliable
    started = cli.json(*run, "--model", "openai:flaky", "--detach")
    until(lambda: len(answered) > ITEMS // 2)
    os.kill(cli.json("engine", "status")["pid"], signal.SIGKILL)
    while cli.start("resume", "last").wait():
        print("resuming again for the items whose retries ran out")
    stored = Counter(doc["id"] for doc in cli.records(started) if "error" not in doc)
    assert len(stored) == stored.total() == ITEMS
    print(f"20% failing and a kill: all stored once; {answered.total() - ITEMS} answered twice")
    cli("engine", "stop")
