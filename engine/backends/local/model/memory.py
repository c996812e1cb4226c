"""How the memory that the weights leave is shared out."""

from typing import Any, NamedTuple

import torch

from probedeck.engine.backends.local.model.hardware import free_memory
from probedeck.engine.core.settings import Settings

FOR_A_BATCH, FOR_PREFIXES = 0.25, 0.25
"""Shares of the free memory."""
ENOUGH_TOKENS = {"cpu": 2560, "mps": 8192, "cuda": 32768}
"""In a batch of the default size. More would be no faster, and would keep a try waiting."""
SMALLEST_CACHE = 1 << 28


def spare_memory(model: Any) -> int:
    """On the fullest of the model's devices."""
    placed = getattr(model, "hf_device_map", {}).values()
    gpus = {torch.device(each) for each in placed if each not in ("cpu", "disk")}
    return min(map(_spare, gpus or [model.device]))


def _spare(device: Any) -> int:
    if device.type != "cuda":
        return free_memory(device.type)
    # torch keeps what it has freed, and the driver counts that as used.
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free_memory(str(device)) + int(kept)


class Room(NamedTuple):
    """What one batch may hold."""

    tokens: int
    scored: int
    """Tokens whose logits are wanted."""


def batch_room(model: Any, size: int) -> Room:
    """A `size` below the default shrinks it, as is needed once memory has run out."""
    config, scale = model.config.get_text_config(), size / Settings.batch_size
    spare = FOR_A_BATCH * spare_memory(model) * min(1, scale)
    # One layer's widest moment, and every layer's keys and values.
    numbers = 32 + 2 * getattr(config, "num_hidden_layers", 32)
    token_bytes = numbers * getattr(config, "hidden_size", 1024) * model.dtype.itemsize
    enough = ENOUGH_TOKENS.get(model.device.type, ENOUGH_TOKENS["cpu"]) * scale
    logit_bytes = 8 * getattr(config, "vocab_size", 1)
    return Room(*(int(min(spare / each, enough)) for each in (token_bytes, logit_bytes)))


def prefix_tokens(model: Any, token_bytes: int) -> int:
    """Tied to the weights' size too, so that memory stays flat however many items there are."""
    ample = max(SMALLEST_CACHE, 1.5 * model.get_memory_footprint())
    return int(min(ample, FOR_PREFIXES * spare_memory(model))) // token_bytes
