"""What an architecture does that makes one sequence's result depend on how it is batched.

A few short probes cannot show these, since they begin at great lengths or hide in rounding."""

from dataclasses import dataclass
from typing import Any

import torch

UNLIMITED = 10**9


@dataclass(frozen=True)
class Traits:
    window: int
    """The shortest reach of any layer's attention."""
    alone_past: int
    recurrent: bool
    """Some layers carry a state from token to token, or convolve over tokens."""
    counts_places: bool
    """Attention is scaled by a token's place in the tensor, whatever position it is given."""

    @classmethod
    def of(cls, model: Any) -> "Traits":
        config = model.config.get_text_config()
        names = ("sliding_window", "window_size", "attention_chunk_size")
        windows = [size for name in names if (size := getattr(config, name, None))]
        convolves = any(isinstance(m, torch.nn.Conv1d) for m in model.get_decoder().modules())
        return cls(
            window=min(windows, default=UNLIMITED),
            alone_past=alone_past(config),
            recurrent=convolves or bool(getattr(model, "_is_stateful", False)),
            counts_places=bool(getattr(config, "attn_temperature_tuning", False)),
        )


def alone_past(config: Any) -> int:
    """The length from which a sequence changes its batch-mates' results, or they change its own."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # A batch's longest sequence picks all frequencies.
        return int(rope["original_max_position_embeddings"])
    if getattr(config, "attn_temperature_tuning", False):  # Padding counts towards this length.
        return int(config.floor_scale) - 1
    return UNLIMITED
