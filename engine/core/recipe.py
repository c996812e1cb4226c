"""How a model is to be finetuned."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from probedeck.engine.core.declaration import Declared, setting
from probedeck.errors import InputError

SCORES = {"loss": "loss", "exact": "exact_match", "bleu": "bleu", "chrf": "chrf"}
"""What can select the best checkpoint, and its name among a validation's scores."""
LORA_LR = 2e-4
PROBINGS = 10


@dataclass(frozen=True)
class Recipe(Declared):
    epochs: int = setting(5, "passes over the data", always_signed=True)
    max_steps: int | None = setting(None, "train for this many updates, instead of epochs")
    lr: float = setting(
        3e-5,
        f"learning rate; default: 3e-5, or {LORA_LR:g} with LoRA",
        "X",
        bounds="0 or more",
        always_signed=True,
    )
    batch_size: int = setting(32, "examples for each update", always_signed=True)
    accumulation: int = setting(
        1, "compute each batch in this many parts, to save memory", always_signed=True
    )
    warmup_steps: int = setting(
        0, "steps in which the learning rate rises from 0", bounds="0 or more"
    )
    max_length: int = setting(512, "most tokens in an example", always_signed=True)
    seed: int = setting(0, "the random seed; default: 0", "S", bounds="0 or more")
    loader_workers: int = setting(
        0, "processes that prepare batches", bounds="0 or more", effect="work"
    )
    save_steps: int | None = setting(
        None, "steps between saves; default: five minutes' worth", effect="work"
    )
    lora: int | None = setting(None, "train only a LoRA adapter of this rank", "RANK")
    schedule: str = setting(
        "constant", "how the learning rate falls", ("constant", "linear", "cosine")
    )
    weight_decay: float = setting(0.0, "AdamW's weight decay; default: 0", "X", bounds="0 or more")
    clip: float = setting(
        0.0, "the gradient's largest norm; default: no limit", "NORM", bounds="0 or more"
    )
    gradient_checkpointing: bool = setting(False, "use less memory and more time")
    no_shuffle: bool = setting(False, "train in the data's own order")
    select: str | None = setting(
        None,
        "the score that picks the best checkpoint; default: loss, or bleu for seq2seq",
        (*SCORES,),
    )
    patience: int | None = setting(None, "stop after this many validations without a new best")
    validate_steps: int | None = setting(None, "steps between validations; default: an epoch")
    probe_steps: int | None = setting(None, "steps between probes; default: a tenth of training")
    add_tokens: bool = setting(False, "add characters that the tokenizer lacks")
    allow: str = setting(
        "",
        "train despite this problem in the data",
        ("unwritable", "long", "leaks", "empty", "unseen"),
        listed=True,
    )

    def __post_init__(self) -> None:
        for each, value in self.changed():
            each.check(value)
        if self.batch_size % self.accumulation:
            raise InputError("--batch-size must be a multiple of --accumulation.")
        if self.lora and self.add_tokens:
            raise InputError("--add-tokens needs the embeddings to train. Leave out --lora.")

    @classmethod
    def of(cls, changes: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> "Recipe":
        """An adapter learns next to nothing at the rates that suit a whole model."""
        rate = {"lr": LORA_LR} if changes.get("lora") else {}
        return cls(**{**(defaults or {}), **rate, **changes})

    @property
    def allowed(self) -> list[str]:
        return [word.strip() for word in self.allow.split(",") if word.strip()]

    def steps_per_epoch(self, examples: int) -> int:
        return math.ceil(examples / self.batch_size)

    def steps(self, examples: int) -> int:
        return self.max_steps or self.epochs * self.steps_per_epoch(examples)

    def validation_steps(self, examples: int) -> set[int]:
        gap, last = self.validate_steps or self.steps_per_epoch(examples), self.steps(examples)
        return {*range(gap, last, gap), last}

    def probing_steps(self, examples: int) -> set[int]:
        last = self.steps(examples)
        return {*range(0, last, self.probe_steps or math.ceil(last / PROBINGS)), last}
