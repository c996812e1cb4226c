"""Running a causal model on tokens of many sequences at once, by standing in for its attention."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import transformers

from probedeck.engine.backends.local.fast.attention import Attended, Rule
from probedeck.engine.backends.local.fast.parts import Pass

_NAME = "probedeck-tree"


class Unsupported(Exception):
    pass


class PackedModel:
    """Feeds the model its tokens as one sequence, so that its matrices see no padding."""

    def __init__(self, model: Any) -> None:
        self.model, self.device = model, model.device
        self._config = model.config.get_text_config()
        predates_interface = self._config.model_type in ("gpt_neo", "gptj")
        self._old_style = [m for m in model.modules() if predates_interface and hasattr(m, "_attn")]
        self.windows: set[int | None] = set()
        """The sliding windows that its layers have asked for."""
        self._slides: dict[int, bool] = {}
        self._attention: Pass | None = None
        self._layer = 0

    def logits(self, tokens: Any, attention: Pass, wanted: Sequence[int] | None = None) -> Any:
        """After the tokens at the places `wanted`, or else after all."""
        skipping = nullcontext() if wanted is None else _last_mlp_only_at(self.model, wanted)
        with self._attending(attention), skipping:
            logits = self.model(
                tokens[None],
                position_ids=attention.positions[None],
                attention_mask=torch.ones_like(tokens)[None],
                # A list suits any device; a tensor would be on the wrong one in a spread model.
                logits_to_keep=0 if wanted is None else list(wanted),
                use_cache=False,
            ).logits[0]
        if self._layer != self._config.num_hidden_layers:
            raise Unsupported("some layers mix tokens by other means than attention")
        return logits

    @contextmanager
    def _attending(self, attention: Pass) -> Iterator[None]:
        config = self._config
        self._attention, self._layer = attention, 0
        with ExitStack() as undo:
            undo.callback(setattr, self, "_attention", None)
            for module in self._old_style:
                module._attn = partial(self._attend_as_gpt_neo, module)
                undo.callback(delattr, module, "_attn")
            for registry, function in (
                (transformers.AttentionInterface, self._attend),
                (transformers.AttentionMaskInterface, self._describe_mask),
            ):
                registry.register(_NAME, function)
                undo.callback(registry.register, _NAME, None)  # It would keep the model alive.
            undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
            config._attn_implementation = _NAME
            yield

    def _describe_mask(self, mask_function: Any, local_size: int | None = None, **_: Any) -> Any:
        """The model hands each layer its own kind of mask. This one is empty, and as wide as the
        layer's sliding window."""
        if local_size and local_size not in self._slides:
            zero, last = torch.tensor(0, device=self.device), local_size * 3 // 2
            keys = torch.arange(last + 1, device=self.device)
            seen = mask_function(zero, zero, keys[-1], keys)
            self._slides[local_size] = torch.equal(seen, keys > last - local_size)
        width = local_size if local_size and self._slides[local_size] else 0
        return torch.empty((1, 1, 0, width), device=self.device)

    def _attend(self, _module: Any, *tensors: Any, **options: Any) -> Any:
        mask = tensors[3] if len(tensors) > 3 else options.get("attention_mask")
        window = mask.shape[3] if mask is not None and not mask.shape[2] else 0
        scale = options.get("scaling") or tensors[0].shape[3] ** -0.5
        output, weight = self._by(Rule(scale, options.get("softcap"), window or None), *tensors[:3])
        if (sinks := options.get("s_aux")) is not None:  # Each is a score without a value.
            output = output * (weight - sinks.float()).sigmoid()[..., None]
        return output.to(tensors[2].dtype).contiguous()[None], None

    def _attend_as_gpt_neo(self, module: Any, query: Any, key: Any, value: Any, *_: Any) -> Any:
        """GPT-J attends so too in older versions of transformers, but scales its scores."""
        local = getattr(module, "attention_type", None) == "local"
        window = self._config.window_size if local else None
        scale = 1 / float(getattr(module, "scale_attn", 1))
        # Their scores would overflow in half precision.
        output, _weight = self._by(
            Rule(scale, None, window), query.float(), key.float(), value.float()
        )
        return output.to(value.dtype).transpose(0, 1)[None], None

    def _by(self, rule: Rule, *tensors: Any) -> Attended:
        assert self._attention is not None
        self.windows.add(rule.window)
        self._layer += 1
        query, key, value = (tensor[0].transpose(0, 1) for tensor in tensors)
        return self._attention(self._layer - 1, query, key, value, rule)


@contextmanager
def _last_mlp_only_at(model: Any, places: Sequence[int]) -> Iterator[None]:
    """After the last attention, no position depends on another, so the unwanted can be skipped.
    That saves gpt2 about a sixth of its time to score."""
    body = getattr(model.base_model, "language_model", model.base_model)
    layers = getattr(body, "h", None) or getattr(body, "layers", None)
    mlp = getattr(layers[-1], "mlp", None) if layers else None
    if mlp is None or hasattr(mlp, "experts") or "forward" in vars(mlp):
        yield
        return
    whole, positions = mlp.forward, torch.tensor(places, device=model.device)
    mlp.forward = lambda states: torch.zeros_like(states).index_copy_(
        1, positions, whole(states[:, positions]).to(states.dtype)
    )
    try:
        yield
    finally:
        del mlp.forward
