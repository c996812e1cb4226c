"""Quicker ways to do a model's own arithmetic, which change its results only by rounding."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from probedeck.engine.backends.local.model.hardware import free_memory

WORTH_SWITCHING = 1.15
"""How much faster oneDNN must be. A near draw would make the choice vary from load to load."""
WORTH_ROUNDING = 1.4
"""The same for bf16, whose near-ties must be scored twice."""
Activation = tuple[str, list[float], str]
"""As oneDNN names one, which it applies while the product is still in registers."""
_NO_ACTIVATION: Activation = ("none", [], "")
_ACTIVATIONS: dict[str, Activation] = {
    "NewGELUActivation": ("gelu", [], "tanh"),
    "SiLUActivation": ("swish", [], ""),
}
_BEFORE_ACTIVATION = ("c_fc", "fc_in", "wi_0", "gate_proj")
_THEN: WeakKeyDictionary[Any, Activation] = WeakKeyDictionary()
"""What each replaced layer applies to its product."""


def speed_up(model: Any, undo: ExitStack) -> str:
    """Change the model in place, and name the kernel that now does its matrix products."""
    use_onednn = _is_fp32_on_cpu(model) and _onednn_is_faster()
    # Packing copies the weights into the kernel's own layout.
    pack = free_memory("cpu") > 3 * model.get_memory_footprint()

    def replace(module: Any, forward: Callable[[Any], Any]) -> None:
        if "forward" not in vars(module):  # Else accelerate moves its weights and inputs there.
            module.forward = forward
            undo.callback(delattr, module, "forward")

    for parent in model.modules():
        children = dict(parent.named_children())
        activation = children.get("act", children.get("act_fn"))
        fused = _ACTIVATIONS.get(type(activation).__name__)
        for name, child in children.items():
            if use_onednn and type(child) in (torch.nn.Linear, Conv1D):
                then = fused if fused and name in _BEFORE_ACTIVATION else _NO_ACTIVATION
                replace(child, _onednn(_weight(child), child.bias, pack, then))
                _THEN[child] = then
                undo.callback(_THEN.pop, child, None)
                if then is fused:
                    replace(activation, lambda states: states)
        if type(activation) is NewGELUActivation:
            # It is written as eight operations; torch has it as one.
            replace(activation, partial(torch.nn.functional.gelu, approximate="tanh"))
    return "onednn" if use_onednn else "default"


def rough_products(model: Any) -> dict[Any, Callable[[Any], Any]]:
    """For each linear layer of an fp32 model, the same in bf16. Empty unless that is quicker.

    The head is left out: bf16 would round a logit of 100 to the nearest half."""
    if not _is_fp32_on_cpu(model) or not _bf16_is_faster():
        return {}

    def rough(layer: Any) -> Callable[[Any], Any]:
        bias = None if layer.bias is None else layer.bias.detach().bfloat16()
        product = _onednn(_weight(layer).bfloat16(), bias, True, _THEN.get(layer, _NO_ACTIVATION))
        return lambda states: product(states.bfloat16()).float()

    layers = (each for each in model.modules() if type(each) in (torch.nn.Linear, Conv1D))
    return {each: rough(each) for each in layers if each is not model.get_output_embeddings()}


def _is_fp32_on_cpu(model: Any) -> bool:
    return model.dtype == torch.float32 and all(p.device.type == "cpu" for p in model.parameters())


def _weight(layer: Any) -> Any:
    return layer.weight.detach().T if type(layer) is Conv1D else layer.weight.detach()


def _onednn(
    weight: Any, bias: Any, pack: bool, then: Activation = _NO_ACTIVATION
) -> Callable[[Any], Any]:
    if pack:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
    return lambda states: torch.ops.mkldnn._linear_pointwise(states, weight, bias, *then)


@cache
def _onednn_is_faster() -> bool:
    """torch's default, MKL, runs at less than half of oneDNN's speed on AMD's processors."""
    rates = matrix_throughputs(rows=256, repeats=5)
    return rates.get("onednn", 0.0) > WORTH_SWITCHING * rates["default"]


@cache
def _bf16_is_faster() -> bool:
    whole, half = (matrix_throughputs(256, 5, dtype) for dtype in (torch.float32, torch.bfloat16))
    return half.get("onednn", 0.0) > WORTH_ROUNDING * max(whole.values())


def matrix_throughputs(rows: int, repeats: int, dtype: Any = torch.float32) -> dict[str, float]:
    """Operations a second in a layer of GPT-2's size: each kernel's median. `dtype` is oneDNN's."""
    states, weight = torch.ones(rows, 768), torch.ones(3072, 768)
    kernels: dict[str, Callable[[Any], Any]] = {
        "default": partial(torch.nn.functional.linear, weight=weight)
    }
    # These operators are private to torch, and absent from some builds.
    with suppress(AttributeError, RuntimeError, TypeError):
        onednn, rounded = _onednn(weight.to(dtype), None, pack=True), states.to(dtype)
        onednn(rounded)
        kernels["onednn"] = lambda _: onednn(rounded)
    seconds: dict[str, list[float]] = {name: [] for name in kernels}
    for _ in range(repeats):
        for name, kernel in kernels.items():
            start = time.perf_counter()
            kernel(states)
            seconds[name].append(time.perf_counter() - start)
    operations = 2 * rows * weight.numel()
    return {name: operations / sorted(each)[repeats // 2] for name, each in seconds.items()}
