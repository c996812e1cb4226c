"""Running a causal model over a whole trie at once, by standing in for its attention."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import transformers

from probedeck.engine.local.trie import SEGMENT, Plan, Trie

_NAME = "probedeck-tree"
_OLD_STYLE_SCALES = {"gpt_neo": 1.0}
"""Families that predate transformers' attention interface, with the scale of their scores."""


class Unsupported(Exception):
    pass


class TreeForward:
    """Feeds the model a trie's new nodes as one sequence, so its matrices see no padding."""

    def __init__(self, model: Any, trie: Trie, capacity: int | None) -> None:
        """With a `capacity` in nodes, keys and values are kept for later calls."""
        self.model, self.trie, self._capacity = model, trie, capacity
        self._done = 0
        self._memory: dict[int, tuple[Any, Any]] = {}
        self._plan: Plan
        self._calls = 0

    def logits(self, nodes: Sequence[int]) -> Any:
        """Compute the nodes added since the last call, and return the logits after `nodes`."""
        model, trie, first = self.model, self.trie, self._done
        self._plan = trie.plan(first, SEGMENT if first == 0 else 8, model.dtype, model.device)
        tensor = partial(torch.tensor, device=model.device)
        wanted = tensor([node - first for node in nodes])
        self._calls = 0
        with self._attending(), _last_mlp_only_at(model, wanted):
            logits = model(
                tensor([trie.tokens[first:]]),
                position_ids=tensor([trie.depths[first:]]),
                # Any four-dimensional mask stops the model from building its own.
                attention_mask=torch.zeros((1, 1, 1, 1), dtype=model.dtype, device=model.device),
                logits_to_keep=wanted.tolist(),
                use_cache=False,
            ).logits[0]
        if self._calls != model.config.num_hidden_layers:
            raise Unsupported("some layers mix tokens by other means than attention")
        self._done = len(trie)
        return logits

    @contextmanager
    def _attending(self) -> Iterator[None]:
        config = self.model.config
        with ExitStack() as undo:
            if config.model_type in _OLD_STYLE_SCALES:
                for module in self.model.modules():
                    if hasattr(type(module), "_attn"):
                        module._attn = partial(self._old_style, module)
                        undo.callback(delattr, module, "_attn")
            else:
                transformers.AttentionInterface.register(_NAME, self._attend)
                # The registry would keep this object, and its keys and values, alive.
                undo.callback(transformers.AttentionInterface.register, _NAME, None)
                undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
                config._attn_implementation = _NAME
            yield

    def _old_style(self, module: Any, query: Any, key: Any, value: Any, *_: Any) -> Any:
        scale = _OLD_STYLE_SCALES[self.model.config.model_type]
        # These families attend in fp32, since their scores overflow in half precision.
        wide = (tensor.float() for tensor in (query, key, value))
        output, _none = self._attend(module, *wide, scaling=scale)
        return output.transpose(1, 2).to(value.dtype), None

    def _attend(
        self, module: Any, *tensors: Any, scaling: float | None = None, **options: Any
    ) -> Any:
        if options.get("softcap") is not None or options.get("s_aux") is not None:
            raise Unsupported("its attention scores are capped or have sinks")
        self._calls += 1
        # From [1, heads, nodes, size] to [nodes, heads, size].
        query, key, value = (tensor[0].transpose(0, 1) for tensor in tensors[:3])
        if self._capacity:
            key, value = self._remember(module, key, value)
        keys, mask = (part.to(query.device) for part in self._plan)
        count, segments = len(query), len(keys)
        query = torch.nn.functional.pad(query, (0, 0, 0, 0, 0, segments * mask.shape[2] - count))
        key, value = (tensor.index_select(0, keys.flatten()) for tensor in (key, value))
        output = torch.nn.functional.scaled_dot_product_attention(
            *(
                tensor.unflatten(0, (segments, -1)).transpose(1, 2)
                for tensor in (query, key, value)
            ),
            attn_mask=mask.to(query.dtype),
            scale=scaling,
            enable_gqa=query.shape[1] != key.shape[1],
        )
        return output.transpose(1, 2).flatten(0, 1)[None, :count].contiguous(), None

    def _remember(self, module: Any, key: Any, value: Any) -> tuple[Any, Any]:
        if id(module) not in self._memory:
            keys, values = (t.new_empty((self._capacity, *t.shape[1:])) for t in (key, value))
            self._memory[id(module)] = keys, values
        keys, values = self._memory[id(module)]
        end = len(self.trie)
        keys[self._done : end], values[self._done : end] = key, value
        return keys[:end], values[:end]


@contextmanager
def _last_mlp_only_at(model: Any, positions: Any) -> Iterator[None]:
    """After the last attention, no position depends on another, so the unwanted can be skipped."""
    layers = getattr(model.base_model, "h", None) or getattr(model.base_model, "layers", None)
    mlp = getattr(layers[-1], "mlp", None) if layers else None
    if mlp is None or hasattr(mlp, "experts") or "forward" in vars(mlp):
        yield
        return
    whole = mlp.forward
    mlp.forward = lambda states: torch.zeros_like(states).index_copy_(
        1, positions, whole(states[:, positions]).to(states.dtype)
    )
    try:
        yield
    finally:
        del mlp.forward
