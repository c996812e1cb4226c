"""Computing in fp32 with a model that is held in half precision."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_HALF = torch.float16, torch.bfloat16
_READS_NO_NUMBERS = {
    *("device", "shape", "ndim", "is_cuda", "is_meta", "requires_grad"),
    *("size", "dim", "numel", "is_floating_point", "__len__", "__hash__"),
}


class Widening(TorchFunctionMode):  # type: ignore[misc]
    """While it is entered, the model takes itself for fp32. Each weight is cast for the one
    operation that reads it, so the memory that this needs is that of the largest matrix."""

    def __init__(self, model: Any, own: dict[str, Any]) -> None:
        """`own` has, by name, the tensors that loading in half precision has rounded."""
        super().__init__()
        named = [*model.named_parameters(remove_duplicate=False), *model.named_buffers()]
        self._own, self._loaded_as = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        for name, each in named:
            if each.dtype in _HALF:
                self._loaded_as[each] = each.dtype
                if name in own:
                    self._own[each] = own[name]

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = (function.__self__ if function.__name__ == "__get__" else function).__name__
        if name == "dtype":
            return self._wide(function(*args))
        if name in _READS_NO_NUMBERS:
            return function(*args, **kwargs or {})
        if function is torch.nn.functional.embedding:  # A few rows, of the largest matrix.
            ids, table, *others = args
            own = self._own.get(table, table)
            rows = function(ids.to(own.device), own, *others, **kwargs or {})
            return rows.to(table.device, torch.float32)
        return function(*self._wide(args), **{k: self._wide(v) for k, v in (kwargs or {}).items()})

    def _wide(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype in _HALF:
            return self._own.get(value, value).to(value.device).float()
        if type(value) in (list, tuple):
            return type(value)(map(self._wide, value))
        return torch.float32 if isinstance(value, torch.dtype) and value in _HALF else value

    def hold_weights(self, in_fp32: bool) -> None:
        """Cast them all for good, or back to what they were loaded as."""
        for each, dtype in self._loaded_as.items():
            each.data = self._wide(each) if in_fp32 else each.data.to(dtype)

    def keep_in_fp32(self, head: Any) -> None:
        """Logits are large numbers whose small differences count, so most rounding is here."""
        for layer in head.modules():
            for name, weight in list(layer.named_parameters(recurse=False)):
                # A new one, since the embeddings may share the old.
                setattr(layer, name, torch.nn.Parameter(self._wide(weight).detach(), False))
        head.register_forward_pre_hook(lambda _, given: (given[0].float(), *given[1:]))
