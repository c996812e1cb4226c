"""The GPU benchmark's floor, against what torch counts. test_each_device.py runs the script."""

import importlib

import pytest
import torch
import transformers as hf
from torch.utils.flop_counter import FlopCounterMode

from support import ROOT


@pytest.fixture
def shapes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("shapes")


@pytest.mark.parametrize(("shape", "published"), [("1b", 1_235_814_400), ("8b", 8_030_261_248)])
def test_the_shapes_are_llamas(shapes, shape, published):
    with torch.device("meta"):
        assert hf.LlamaForCausalLM(shapes.config_of(shape)).num_parameters() == published


def test_the_floor_counts_the_products_of_a_model_that_wastes_none(shapes):
    config = shapes.config_of("tiny")
    model = hf.LlamaForCausalLM(config)
    model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        made = model.generate(
            torch.tensor([[5, 6]]), max_new_tokens=3, return_dict_in_generate=True
        )
    counted = pytest.approx(counter.get_total_flops(), rel=1e-3)  # One product is masked away.
    written = shapes.least_work(config, [[5, 6]], [], limit=3)
    options = [[5, 6, 7, 8, 9], [5, 6, 7, 3], [5, 6, 4]]
    scored = shapes.least_work(config, [[5, 6]] * 2, [options] * 2, limit=0)
    assert written.operations == scored.operations == counted

    weights = sum(each.weight.numel() for each in model.modules() if type(each) is torch.nn.Linear)
    keys = sum(2 * layer.keys[:, :, 0].numel() for layer in made.past_key_values.layers)
    assert (written.numbers, scored.numbers) == (3 * weights + 9 * keys, weights + 4 * keys)
