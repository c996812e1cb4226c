"""Quicker ways to do a model's own arithmetic, which change its results only by rounding."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from statistics import median
from timeit import timeit
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from probedeck.engine.backends.local.model.hardware import free_memory

WORTH_SWITCHING = 1.15
"""How much faster oneDNN must be. A near draw would make the choice vary from load to load."""
WORTH_CASTING = 32
"""Tokens."""
Activation = tuple[str, list[float], str]
"""As oneDNN names one, which it applies while the product is still in registers. That saved gpt2
and flan-t5-small a tenth to a fifth of their time on a CPU, and SmolLM2 nothing."""
_NO_ACTIVATION: Activation = ("none", [], "")
_ACTIVATIONS: dict[str, Activation] = {
    "NewGELUActivation": ("gelu", [], "tanh"),
    "SiLUActivation": ("swish", [], ""),
}
_BEFORE_ACTIVATION = ("c_fc", "fc_in", "wi_0", "gate_proj")


def speed_up(model: Any, undo: ExitStack) -> str:
    """Change the model in place, and name the kernel that now does its matrix products."""
    on_cpu = all(each.device.type == "cpu" for each in model.parameters())
    use_onednn = on_cpu and model.dtype == torch.float32 and _onednn_is_faster()
    lacks_fp16 = on_cpu and model.dtype == torch.float16 and not _has_fp16()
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
                weight = child.weight.T if type(child) is Conv1D else child.weight
                replace(child, _onednn(weight.detach(), child.bias, pack, then))
                if then is fused:
                    replace(activation, lambda states: states)
            elif lacks_fp16 and type(child) in (torch.nn.Linear, Conv1D):
                replace(child, partial(_summed_in_fp32, child))
        if type(activation) is NewGELUActivation:
            # It is written as eight operations; torch has it as one.
            replace(activation, partial(torch.nn.functional.gelu, approximate="tanh"))
    return "onednn" if use_onednn else "default"


def _onednn(weight: Any, bias: Any, pack: bool, then: Activation) -> Callable[[Any], Any]:
    if pack:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
    return lambda states: torch.ops.mkldnn._linear_pointwise(states, weight, bias, *then)


def _has_fp16() -> bool:
    return bool(
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_fp16_supported()
    )


def _summed_in_fp32(layer: Any, states: Any) -> Any:
    """As a GPU sums. Without instructions for fp16, torch takes four times as long."""
    weight = layer.weight.T if type(layer) is Conv1D else layer.weight
    if states.shape[:-1].numel() < WORTH_CASTING:
        return torch.nn.functional.linear(states, weight, layer.bias)
    bias = None if layer.bias is None else layer.bias.float()
    return torch.nn.functional.linear(states.float(), weight.float(), bias).to(states.dtype)


@cache
def _onednn_is_faster() -> bool:
    """torch's default, MKL, runs at less than half of oneDNN's speed on AMD's processors with
    AVX-512: gpt2 scored in 4.8 s against 1.7. With only AVX2 oneDNN gains little."""
    states, weight = torch.ones(256, 768), torch.ones(3072, 768)  # A layer of GPT-2's size.
    try:
        onednn = _onednn(weight, None, True, _NO_ACTIVATION)
        onednn(states)
    except (AttributeError, RuntimeError, TypeError):
        return False  # These operators are private to torch, and absent from some builds.
    kernels = partial(torch.nn.functional.linear, states, weight), partial(onednn, states)
    turns = [[timeit(kernel, number=1) for kernel in kernels] for _ in range(5)]
    default_seconds, seconds = map(median, zip(*turns, strict=True))
    return bool(default_seconds > WORTH_SWITCHING * seconds)
