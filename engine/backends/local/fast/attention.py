"""Attention over a part of the keys, and joining such parts exactly.

Each part also gives the log of its softmax's denominator, which is its weight among the others
(Milakov and Gimelshein, 2018). So keys that many queries share can be read once for them all."""

from functools import cache
from typing import Any, NamedTuple

import torch

MOST_SCORES = 1 << 24
"""That the unfused attention holds at a time."""


class Rule(NamedTuple):
    """How one layer attends."""

    scale: float
    cap: float | None = None
    """Scores are squeezed softly into this range."""
    window: int | None = None
    """A query sees this many positions, counting its own."""


class Attended(NamedTuple):
    output: Any
    """[…, queries, heads, size]"""
    weight: Any
    """[…, queries, heads]: the log of the sum of the exponentiated scores, in fp32."""

    def join(self, first: int, end: int, other: "Attended") -> None:
        """Add, in place, what a range of the queries got from other keys."""
        output, weight = self.output[first:end], self.weight[first:end]
        share = (other.weight[0] - weight).sigmoid_()[..., None]
        output.lerp_(other.output[0].to(output.dtype), share.to(output.dtype))
        torch.logaddexp(weight, other.weight[0], out=weight)


def mask_of(seen: Any, dtype: Any) -> Any:
    """Finite, so that a query which sees none of a part gives it no weight, rather than NaN."""
    mask = torch.zeros(seen.shape, dtype=dtype, device=seen.device)
    return mask.masked_fill_(~seen, max(torch.finfo(dtype).min / 2, -1e30))


def attend(query: Any, key: Any, value: Any, mask: Any, rule: Rule) -> Attended:
    """Tensors are [groups, tokens, heads, size], and a mask [groups, queries, keys] or None."""
    groups, count, heads, size = query.shape
    sharing = heads // key.shape[2]
    # Heads that share their keys become more queries of one head, so no key is repeated.
    query = query.transpose(1, 2).reshape(groups, -1, sharing * count, size)
    if mask is not None:
        mask = (mask.repeat(1, sharing, 1) if min(count, sharing) > 1 else mask)[:, None]
    fused = rule.cap is None and _fuses(query.device, query.dtype, size, value.shape[3])
    output, weight = (_fused if fused else _unfused)(
        query, key.transpose(1, 2), value.transpose(1, 2), mask, rule
    )
    return Attended(
        output.reshape(groups, heads, count, -1).transpose(1, 2),
        weight.reshape(groups, heads, count).transpose(1, 2),
    )


def _unfused(query: Any, key: Any, value: Any, mask: Any, rule: Rule) -> tuple[Any, Any]:
    outputs, weights = [], []
    step = max(1, MOST_SCORES // key.shape[:3].numel())
    for start in range(0, query.shape[2], step):
        part = slice(start, start + step)
        scores = (query[:, :, part] * rule.scale @ key.mT).float()
        part_mask = mask if mask is None or mask.shape[2] == 1 else mask[:, :, part]
        shares, weight = softmax(scores, part_mask, rule.cap)
        outputs.append(shares.to(value.dtype) @ value)
        weights.append(weight)
    return torch.cat(outputs, 2), torch.cat(weights, 2)


def softmax(scores: Any, mask: Any, cap: float | None = None) -> tuple[Any, Any]:
    """And the log of its denominator. `scores` is spoiled."""
    if cap:
        scores.div_(cap).tanh_().mul_(cap)
    if mask is not None:
        scores += mask
    shares = scores.softmax(-1)
    return shares, scores.amax(-1) - shares.amax(-1).log_()


def _fused(query: Any, key: Any, value: Any, mask: Any, rule: Rule) -> tuple[Any, Any]:
    """The kernels behind scaled_dot_product_attention, which itself drops the weights."""
    if query.device.type == "cpu":
        output, weight = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, attn_mask=mask, scale=rule.scale
        )
        return output, weight
    if mask is not None:  # CUDA's kernel wants each of its rows to start at an aligned address.
        width = mask.shape[3]
        mask = torch.nn.functional.pad(mask, (0, -width % 16))[..., :width]
        mask = mask.expand(*query.shape[:3], width)
    output, weight, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        query, key, value, mask, True, scale=rule.scale
    )
    return output, weight[:, :, : query.shape[2]]


@cache
def _fuses(device: Any, dtype: Any, size: int, value_size: int) -> bool:
    """Those kernels are private to torch, and each takes only some shapes and dtypes."""
    random = torch.Generator().manual_seed(0)
    shapes = (2, 2, 3, size), (2, 2, 21, size), (2, 2, 21, value_size), (2, 1, 3, 21)
    *tensors, noise = (torch.randn(each, generator=random).to(device, dtype) for each in shapes)
    noise[0, 0, 0] = -2  # A query that sees nothing.
    given = *tensors, mask_of(noise > -1, dtype), Rule(size**-0.5)
    try:
        pairs = zip(_fused(*given), _unfused(*given), strict=True)
        return all(torch.allclose(a.float(), b.float(), atol=0.05) for a, b in pairs)
    except (AttributeError, RuntimeError):
        return False
