"""A real two-node Ray cluster. Call these inside a network namespace, which has only loopback."""

import fcntl
import os
import socket
import struct
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from probedeck.engine.process.client import Engine
from probedeck.store.store import Store
from support import Cli, assert_same_scores, command_line, make_both_answer, until, write_rows

SET_INTERFACE_FLAGS, UP = 0x8914, 1


@contextmanager
def two_nodes():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is no private network"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray's head asks cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        os.environ |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "HF_HUB_OFFLINE": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Nodes take the loopback address.
        }
        from ray.cluster_utils import Cluster

        cluster, size = Cluster(), {"num_cpus": 1, "object_store_memory": 80 << 20}
        try:
            nodes = [cluster.add_node(**size, include_dashboard=False) for _ in range(2)]
            os.environ["RAY_ADDRESS"] = cluster.address
            yield cluster, nodes
        finally:
            cluster.shutdown()


def model_workers(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    found = []
    for process in raylet.children(recursive=True):
        try:
            found += [process] * ("probedeck.engine.process.worker" in process.cmdline())
        except psutil.NoSuchProcess:
            continue
    return found


def lose_a_node(folder, model, items, batch_size, seq2seq=None):
    """A run on both nodes, one of which dies, against the same run on this machine alone."""
    command = ("run", "control", "--model", model, "--mode", "score", "--no-cache")
    command += ("--sample", items, "--batch-size", batch_size)
    with command_line(Path(folder) / "store") as cli:
        with two_nodes() as (cluster, nodes):
            split = cli.json(*command, "--device", "ray:0-1", "--detach")
            steady, doomed = (until(partial(model_workers, node))[0] for node in nodes)
            make_both_answer(cli, split, steady, doomed)
            lost_at = len(cli.records(split))
            cluster.remove_node(nodes[1], allow_graceful=False)
            with suppress(psutil.NoSuchProcess):
                doomed.kill()  # Frozen, it cannot notice that its node has gone.
            ended = cli.json("wait", split["id"])
            assert ended["completed"] == split["items"] and "takes over" in ended["warnings"][0], (
                ended
            )
            if seq2seq:
                rows = [{"input": f"Who {n}", "target": "Casey"} for n in range(20)]
                task = write_rows(Path(folder) / "task.jsonl", rows)
                Engine(Store(cli.store)).stop()  # Its warm worker holds the last node's one CPU.
                trained = cli.json(
                    "finetune", task, "--model", seq2seq, "--max-steps", 2, "--device", "ray"
                )
                assert Path(trained["checkpoint"]).is_dir()
            Engine(Store(cli.store)).stop()
            until(lambda: not model_workers(nodes[0]))
        alone = cli.json(*command)
        gap = assert_same_scores(cli.records(split), cli.records(alone))
        figures = [cli.json("report", run["id"], "--by", "verb") for run in (split, alone)]
        assert sorted(map(str, figures[0])) == sorted(map(str, figures[1]))
        print(f"{split['items']:,} items once each; a node lost at {lost_at:,}; within {gap:.0e}")


def no_cluster(folder, model):
    cli = Cli(Path(folder) / "store")
    cli.environment = {
        "RAY_TMPDIR": folder,
        "RAY_ADDRESS": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    refusal = cli.refuses("run", "control", "--model", model, "--device", "ray:0-1", status=1)
    cli("engine", "stop")
    assert "set RAY_ADDRESS" in refusal
