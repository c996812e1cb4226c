import pytest

import cluster
from support import in_namespace
from tiny import save_model


@pytest.mark.slow
def test_a_run_on_two_ray_nodes_outlives_one_and_equals_a_local_run(tmp_path, tiny_gpt):
    seq2seq = save_model(tmp_path / "bart", "bart")
    in_namespace("n", cluster.lose_a_node, tmp_path, tiny_gpt, 1000, 1, seq2seq)


@pytest.mark.slow
def test_without_a_cluster_none_is_started(tmp_path, tiny_gpt):
    in_namespace("n", cluster.no_cluster, tmp_path, tiny_gpt)
