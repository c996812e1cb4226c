"""`doctor --exercise` passes where all is well, and fails where it is not."""

import pytest
import torch

from pretended import pretended_gpus
from probedeck.engine.backends.local.selftest import checks
from probedeck.engine.backends.local.selftest.checks import save_random
from probedeck.engine.backends.local.selftest.outcome import NOT_RUN, attempt


@pytest.mark.slow
def test_it_passes_on_the_cpu_and_leaves_nothing_behind(cli):
    cli.environment["HF_HUB_OFFLINE"] = "1"
    rows = cli.json("doctor", "--exercise", "--device", "cpu")
    assert all(list(row) == ["name", "ok", "detail"] and row["ok"] for row in rows)
    made = {row["name"] for row in rows if not row["detail"].startswith(NOT_RUN)}
    assert made >= {"out of memory", "llama bf16 fast", "t5 fp16 plain", "finetune", "splitting"}
    assert "spreading" not in made
    assert sorted(path.name for path in cli.store.iterdir()) == ["runs", "store.json"]
    assert "Add --exercise" in cli.refuses("doctor", "--device", "cpu")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_random(folder := tmp_path_factory.mktemp("random"), "llama", 128, 6)
    checks._reference(str(folder))
    return str(folder)


def test_its_checks_for_gpus_pass_on_pretended_ones(model):
    with pretended_gpus():
        assert "items/s" in checks.path_in(model, "cuda:1", "bf16", True, 4)
        assert "cuda:0+cuda:1" in checks.spreading(model, ["cuda:0", "cuda:1"])


@pytest.mark.parametrize("fast", [True, False])
def test_a_faulty_kernel_fails_even_in_the_coarsest_dtype(model, monkeypatch, fast):
    real = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *tensors, attn_mask=None, is_causal=False, **options: real(*tensors, **options),
    )
    outcome = attempt("", checks.path_in, model, "cpu", "bf16", fast, 4)
    assert not outcome.ok and "differ" in outcome.detail
