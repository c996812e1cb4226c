"""How a model is to be finetuned."""

import math
from dataclasses import dataclass

from probedeck.errors import InputError


@dataclass(frozen=True)
class Recipe:
    epochs: int = 5
    max_steps: int | None = None
    lr: float = 3e-5
    batch_size: int = 32
    accumulation: int = 1
    """The batch is computed in this many parts, to save memory."""
    warmup_steps: int = 0
    max_length: int = 512
    seed: int = 0
    loader_workers: int = 0
    save_steps: int | None = None
    """None saves every five minutes. Each epoch's end and a pause save too."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = 0 if name in ("warmup_steps", "seed", "loader_workers", "lr") else 1
            if value is not None and not least <= value < 2**32:
                raise InputError(
                    f"--{name.replace('_', '-')} must be {least} or more, not {value}."
                )
        if self.batch_size % self.accumulation:
            raise InputError("--batch-size must be a multiple of --accumulation.")

    def steps_per_epoch(self, examples: int) -> int:
        return math.ceil(examples / self.batch_size)

    def steps(self, examples: int) -> int:
        return self.max_steps or self.epochs * self.steps_per_epoch(examples)
