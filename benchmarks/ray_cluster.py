"""The control study with gpt2 on a two-node Ray cluster that loses a node, against a local run.

PYTHONPATH=tests python benchmarks/ray_cluster.py
"""

import tempfile

import cluster
from support import in_namespace

with tempfile.TemporaryDirectory() as folder:
    in_namespace("n", cluster.lose_a_node, folder, "gpt2", 2200, 32)
