"""Attention over a part of the keys, and joining such parts exactly.

Each part also gives the log of its softmax's denominator, which is its weight among the others
(Milakov and Gimelshein, 2018). So keys that many queries share can be read once for them all."""

import warnings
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
    """[queries, heads, size]"""
    weight: Any
    """[queries, heads]: the log of the sum of the exponentiated scores, in fp32."""

    def join(self, other: "Attended") -> "Attended":
        """With what the same queries got from other keys. This one is spoiled."""
        share = (other.weight - self.weight).sigmoid_()[..., None]
        output = self.output.lerp_(other.output.to(share.dtype), share)
        return Attended(output, self.weight.logaddexp(other.weight))


def mask_of(seen: Any, dtype: Any) -> Any:
    """Finite, so that a query which sees none of a part gives it no weight, rather than NaN."""
    mask = torch.zeros(seen.shape, dtype=dtype, device=seen.device)
    return mask.masked_fill_(~seen, max(torch.finfo(dtype).min / 2, -1e30))


def attend(query: Any, keys: Any, values: Any, slots: Any, mask: Any, rule: Rule) -> Attended:
    """Each part's queries, [parts, queries, heads, size], attend to its row of `slots` in a layer
    of the pool. The mask is [parts, queries or 1, keys]."""
    parts, count, heads, size = query.shape
    # A sparse row cannot be wider than its matrix.
    if count == 1 and slots.shape[1] <= keys.shape[1] and _reads_in_place(keys):
        return _in_place(query[:, 0], keys, values, slots, mask, rule)
    sharing = heads // len(keys)
    # Heads that share their keys become more queries of one head, so no key is repeated.
    query = query.transpose(1, 2).reshape(parts, -1, sharing * count, size)
    mask = (mask.repeat(1, sharing, 1) if min(mask.shape[1], sharing) > 1 else mask)[:, None]
    key, value = (
        each.index_select(1, slots.ravel()).unflatten(1, slots.shape).transpose(0, 1)
        for each in (keys, values)
    )
    fused = rule.cap is None and _fuses(query.device, query.dtype, size, value.shape[3])
    found = (_fused if fused else _unfused)(query, key, value, mask, rule)
    output, weight = (each.unflatten(2, (sharing, count)).movedim(3, 1) for each in found)
    return Attended(output.reshape(parts * count, heads, -1), weight.reshape(-1, heads))


def _reads_in_place(keys: Any) -> bool:
    """For a lone query, a CPU takes longer to gather the keys than these kernels take in all."""
    return bool(keys.device.type == "cpu" and keys.dtype == torch.float32)


def _in_place(query: Any, keys: Any, values: Any, slots: Any, mask: Any, rule: Rule) -> Attended:
    (parts, heads, size), width = query.shape, slots.shape[1]
    firsts = torch.arange(heads, dtype=torch.int32) // (heads // len(keys)) * keys.shape[1]
    rows = (slots.int()[:, None] + firsts[:, None]).view(-1, width)
    starts = torch.arange(0, rows.numel() + 1, width, dtype=torch.int32)
    keys, scores = keys.flatten(0, 1), torch.zeros(parts, heads, width)
    with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
        wanted = torch.sparse_csr_tensor(
            starts, rows.ravel(), scores.ravel(), (len(rows), len(keys))
        )
    torch.sparse.sampled_addmm(wanted, query.view(-1, size), keys.T, alpha=rule.scale, out=wanted)
    shares, weight = _softmax(wanted.values().view_as(scores), mask, rule.cap)
    output = torch.nn.functional.embedding_bag(
        rows, values.flatten(0, 1), per_sample_weights=shares.view_as(rows), mode="sum"
    )
    return Attended(output.view(parts, heads, -1), weight)


def _unfused(query: Any, key: Any, value: Any, mask: Any, rule: Rule) -> tuple[Any, Any]:
    outputs, weights = [], []
    step = max(1, MOST_SCORES // key.shape[:3].numel())
    for start in range(0, query.shape[2], step):
        part = slice(start, start + step)
        scores = (query[:, :, part] * rule.scale @ key.mT).float()
        part_mask = mask if mask.shape[2] == 1 else mask[:, :, part]
        shares, weight = _softmax(scores, part_mask, rule.cap)
        outputs.append(shares.to(value.dtype) @ value)
        weights.append(weight)
    return torch.cat(outputs, 2), torch.cat(weights, 2)


def _softmax(scores: Any, mask: Any, cap: float | None) -> tuple[Any, Any]:
    """And the log of its denominator. `scores` is spoiled."""
    if cap:
        scores.div_(cap).tanh_().mul_(cap)
    shares = scores.add_(mask).softmax(-1)
    return shares, scores.amax(-1) - shares.amax(-1).log_()


def _fused(query: Any, key: Any, value: Any, mask: Any, rule: Rule) -> tuple[Any, Any]:
    """The kernels behind scaled_dot_product_attention, which itself drops the weights."""
    if query.device.type == "cpu":
        output, weight = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, attn_mask=mask, scale=rule.scale
        )
        return output, weight
    # CUDA's kernel wants each row of the mask at an aligned address, so keys come in sixteens.
    mask = mask.expand(*query.shape[:3], -1)
    output, weight, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        query, key, value, mask, True, scale=rule.scale
    )
    return output, weight[:, :, : query.shape[2]]


@cache
def _fuses(device: Any, dtype: Any, size: int, value_size: int) -> bool:
    """Those kernels are private to torch, and each takes only some shapes and dtypes."""
    random = torch.Generator().manual_seed(0)
    shapes = (2, 2, 3, size), (2, 2, 32, size), (2, 2, 32, value_size), (2, 1, 3, 32)
    *tensors, noise = (torch.randn(each, generator=random).to(device, dtype) for each in shapes)
    noise[0, 0, 0] = -2  # A query that sees nothing.
    given = *tensors, mask_of(noise > -1, dtype), Rule(size**-0.5)
    try:
        pairs = zip(_fused(*given), _unfused(*given), strict=True)
        return all(torch.allclose(a.float(), b.float(), atol=0.05) for a, b in pairs)
    except (AttributeError, RuntimeError):
        return False
