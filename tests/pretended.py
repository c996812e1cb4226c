"""Pretended GPUs. Their tensors lie in ordinary memory and hold real numbers, but say that they
are on a GPU, and are refused wherever CUDA would refuse them for being in the wrong place."""

from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
_UNTOUCHED = {"untyped_storage", "_has_compatible_shallow_copy_type", "_parse_to"}
_SHAPED_BY_OTHER = {"copy_", "expand_as", "view_as", "reshape_as", "type_as"}
_INDEXING = {"__getitem__", "__setitem__"}


def where(tensor):
    return getattr(tensor.untyped_storage(), "pretended", None) or tensor.device


def _named(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


class Pretence(TorchFunctionMode):
    def __torch_function__(self, function, _, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if function is torch.device and args and isinstance(args[0], int):
            return _named(args[0])
        if name in _UNTOUCHED or name == "__set__" or function is torch.device:
            return function(*args, **kwargs)
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", None)
            if attribute in ("device", "is_cuda"):
                return where(args[0]) if attribute == "device" else where(args[0]).type == "cuda"
            return function(*args)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if name in ("to", "cpu", "type_as"):
            return self._move(function, args, kwargs)
        if kwargs.get("device") is not None:
            place = _named(kwargs["device"])
            kwargs["device"] = CPU if place.type == "cuda" else place
        else:
            place = self._common_place(name, tensors)
        if place.type == "cuda" and (name == "numpy" or kwargs.get("generator")):
            raise RuntimeError(f"{name} needs a tensor on the CPU, not on {place}")
        result = function(*args, **kwargs)
        if place.type == "cuda":
            for each in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
                if isinstance(each, torch.Tensor):
                    each.untyped_storage().pretended = place
        return result

    def _common_place(self, name, tensors):
        if not tensors:
            return CPU
        # A number on the CPU goes with anything, and so does an index.
        places = {where(each) for each in tensors if each.ndim or where(each) != CPU} or {CPU}
        first = where(tensors[0])
        if name in _SHAPED_BY_OTHER or (name in _INDEXING and places <= {first, CPU}):
            return first
        if len(places) > 1:
            raise RuntimeError(f"{name} expected all tensors to be on one device, not {places}")
        return places.pop()

    def _move(self, function, args, kwargs):
        tensor, *others = args
        place, dtype = CPU if function.__name__ == "cpu" else where(tensor), tensor.dtype
        for each in (*others, *kwargs.values()):
            if isinstance(each, torch.Tensor):
                place, dtype = where(each), each.dtype
            elif isinstance(each, torch.dtype):
                dtype = each
            elif isinstance(each, str | torch.device) or type(each) is int:
                place = _named(each)
        real = CPU if place.type == "cuda" else place
        moved = tensor.to(real, dtype, copy=place != where(tensor) or kwargs.get("copy", False))
        moved.untyped_storage().pretended = place
        return moved


@contextmanager
def pretended_gpus(count=2, free=1 << 30):
    with pytest.MonkeyPatch.context() as patch, Pretence():
        patch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # Other threads are outside the pretence.
        patch.setattr("transformers.modeling_utils.caching_allocator_warmup", lambda *_: None)
        patch.setattr(torch.cuda, "device_count", lambda: count)
        patch.setattr(torch.cuda, "get_device_capability", lambda *_, **__: (8, 0))
        patch.setattr(torch.cuda, "mem_get_info", lambda *_, **__: (free, free))
        yield
