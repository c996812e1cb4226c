"""`doctor --exercise` passes on pretended GPUs, and fails where a kernel is faulty."""

import pytest
import torch

from pretended import pretended_gpus
from probedeck.engine.backends.local.selftest import checks
from probedeck.engine.backends.local.selftest.checks import save_random
from probedeck.engine.backends.local.selftest.outcome import attempt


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
    assert not outcome.ok and ("changed its results" if fast else "differ") in outcome.detail
