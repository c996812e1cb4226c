"""Picking tokens from logits on their device, in a way that no other row of the batch affects.

The largest of the logits plus Gumbel noise is a sample from their softmax, and rounding changes it
only in a near-tie. Noise for every token would cost more than a small model does. So a block of the
vocabulary is drawn first, by its total probability, and then a token within it."""

from typing import Any

import torch

BLOCK = 256
FEW_ROWS = 8
"""Whose logits stay in a CPU's cache from one operation to the next."""
_MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
"""Of SplitMix64 (Steele, Lea and Flood, 2014)."""
_GOLDEN = 0x9E3779B97F4A7C15

Picked = tuple[Any, Any, Any]
"""For each row: the winner, its value, and its lead over the runner-up."""


def greedy(logits: Any) -> Picked:
    """By blocks too, since finding a maximum is many times faster than finding its place."""
    block, best, lead = _best(torch.cat([each.amax(-1) for each in _blocks(logits)], 1).float())
    token, _, own_lead = _best(_inside(logits, block))
    return block * BLOCK + token, best, torch.minimum(lead, own_lead)


def sample(logits: Any, temperature: float, draws: Any) -> Picked:
    """A row's draw depends on its logits, and on its seed and step in `draws`, alone."""
    few = logits.split(FEW_ROWS) if logits.device.type == "cpu" else [logits]
    totals = torch.cat([_log_totals(rows, temperature) for rows in few])
    noise = _gumbel(draws[0, :, None], draws[1, :, None], BLOCK + totals.shape[1])
    block, best, lead = _best(totals + noise[:, BLOCK:])
    token, _, own_lead = _best(_inside(logits, block) / temperature + noise[:, :BLOCK])
    return block * BLOCK + token, best, torch.minimum(lead, own_lead)


def _blocks(logits: Any) -> list[Any]:
    """Views: [rows, blocks, tokens] of the whole blocks, and of a shorter last one."""
    whole = logits.shape[1] // BLOCK * BLOCK
    parts = logits[:, :whole].unflatten(1, (whole // BLOCK, BLOCK)), logits[:, None, whole:]
    return [each for each in parts if each.numel()]


def _log_totals(logits: Any, temperature: float) -> Any:
    return torch.cat([_log_total(each, temperature) for each in _blocks(logits)], 1)


def _log_total(blocks: Any, temperature: float) -> Any:
    top = blocks.amax(-1, keepdim=True).float()
    shifted = blocks - top.clamp(min=-1e30)
    # Far below the top, exp gives numbers so small that a CPU takes a hundred times as long.
    shares = shifted.div_(temperature).clamp_(min=-60).exp_()
    return shares.sum(-1).log_() + top[..., 0] / temperature


def _inside(logits: Any, block: Any) -> Any:
    tokens = block[:, None] * BLOCK + torch.arange(BLOCK, device=logits.device)
    found = logits.gather(1, tokens.clamp(max=logits.shape[1] - 1)).float()
    return found.masked_fill_(tokens >= logits.shape[1], -torch.inf)


def _best(values: Any) -> Picked:
    best, place = values.max(-1)
    return place, best, best - values.scatter(1, place[:, None], -torch.inf).amax(-1)


def _gumbel(seed: Any, step: Any, count: int) -> Any:
    counter = step * count + torch.arange(1, count + 1, device=seed.device)
    bits = _mixed(_mixed(seed) + counter * _signed(_GOLDEN)) >> 41 & (1 << 23) - 1
    return ((bits + 0.5) / (1 << 23)).log_().neg_().log_().neg_()


def _mixed(state: Any) -> Any:
    for shift, factor in _MIXING:
        state = (state ^ state >> shift & (1 << 64 - shift) - 1) * _signed(factor)
    return state


def _signed(bits: int) -> int:
    return bits - (1 << 64)
