"""Quicker ways to do a model's own arithmetic, which change its results only by rounding."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from probedeck.engine.local.hardware import free_memory

WORTH_SWITCHING = 1.15
"""How much faster oneDNN must be. A near draw would make the choice vary from load to load."""
Activation = tuple[str, list[float], str]
"""As oneDNN names one, which it applies while the product is still in registers."""
_NO_ACTIVATION: Activation = ("none", [], "")
_ACTIVATIONS: dict[str, Activation] = {
    "NewGELUActivation": ("gelu", [], "tanh"),
    "SiLUActivation": ("swish", [], ""),
}
_BEFORE_ACTIVATION = ("c_fc", "fc_in", "wi_0", "gate_proj")


def speed_up(model: Any, undo: ExitStack) -> str:
    """Change the model in place, and name the kernel that now does its matrix products."""
    on_cpu = all(parameter.device.type == "cpu" for parameter in model.parameters())
    use_onednn = on_cpu and model.dtype == torch.float32 and _onednn_is_faster()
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
                weight = child.weight.detach().T if type(child) is Conv1D else child.weight.detach()
                then = fused if fused and name in _BEFORE_ACTIVATION else _NO_ACTIVATION
                replace(child, _onednn(weight, child.bias, pack, then))
                if then is fused:
                    replace(activation, lambda states: states)
        if type(activation) is NewGELUActivation:
            # It is written as eight operations; torch has it as one.
            replace(activation, partial(torch.nn.functional.gelu, approximate="tanh"))
    return "onednn" if use_onednn else "default"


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


def matrix_throughputs(rows: int, repeats: int) -> dict[str, float]:
    """Operations a second in a layer of GPT-2's size: each kernel's median."""
    states, weight = torch.ones(rows, 768), torch.ones(3072, 768)
    kernels: dict[str, Callable[[Any], Any]] = {
        "default": partial(torch.nn.functional.linear, weight=weight)
    }
    # These operators are private to torch, and absent from some builds.
    with suppress(AttributeError, RuntimeError, TypeError):
        onednn = _onednn(weight, None, pack=True)
        onednn(states)
        kernels["onednn"] = onednn
    seconds: dict[str, list[float]] = {name: [] for name in kernels}
    for _ in range(repeats):
        for name, kernel in kernels.items():
            start = time.perf_counter()
            kernel(states)
            seconds[name].append(time.perf_counter() - start)
    operations = 2 * rows * weight.numel()
    return {name: operations / sorted(each)[repeats // 2] for name, each in seconds.items()}
