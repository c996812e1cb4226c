"""How a model is to be finetuned."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from probedeck.errors import InputError, suggest

SCORES = {"loss": "loss", "exact": "exact_match", "bleu": "bleu", "chrf": "chrf"}
"""What can select the best checkpoint, and its name among a validation's scores."""
SCHEDULES = ("constant", "linear", "cosine")
FAULTS = ("unwritable", "long", "leaks")
"""What is wrong with some data, and stops a finetune unless it is allowed."""
LORA_LR = 2e-4
PROBINGS = 10
_ALWAYS_STORED = 10
"""The first fields. The rest are stored only where set, so older runs keep their signatures."""
_FROM_ZERO = ("warmup_steps", "seed", "loader_workers", "lr", "weight_decay", "clip")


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
    lora: int | None = None
    """The rank of an adapter that trains in place of the model's own weights."""
    schedule: str = "constant"
    weight_decay: float = 0.0
    clip: float = 0.0
    """The largest norm that a gradient may have. 0 sets no limit."""
    gradient_checkpointing: bool = False
    no_shuffle: bool = False
    select: str | None = None
    """None is BLEU for a seq2seq model, and the loss for a causal one."""
    patience: int | None = None
    """Stop after this many validations without a new best."""
    validate_steps: int | None = None
    """None validates at each epoch's end."""
    probe_steps: int | None = None
    add_tokens: bool = False
    """Give the tokenizer the characters that it cannot write."""
    allow: str = ""
    """Some of FAULTS, with commas between them."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = 0 if name in _FROM_ZERO else 1
            if type(value) in (int, float) and not least <= value < 2**32:
                raise InputError(
                    f"--{name.replace('_', '-')} must be {least} or more, not {value}."
                )
        if self.batch_size % self.accumulation:
            raise InputError("--batch-size must be a multiple of --accumulation.")
        choices = [("schedule", self.schedule, SCHEDULES), ("select", self.select, tuple(SCORES))]
        for name, word, known in [*choices, *(("allow", each, FAULTS) for each in self.allowed)]:
            if word is not None and word not in known:
                raise InputError(f"--{name} cannot be {word!r}. {suggest(word, known)}")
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

    @property
    def optional(self) -> dict[str, Any]:
        """Those of the optional settings that are set."""
        values = ((each, getattr(self, each.name)) for each in fields(self)[_ALWAYS_STORED:])
        return {each.name: value for each, value in values if value != each.default}

    def to_doc(self) -> dict[str, Any]:
        return dict(list(asdict(self).items())[:_ALWAYS_STORED]) | self.optional

    @classmethod
    def from_doc(cls, doc: Mapping[str, Any]) -> "Recipe":
        return cls(**{field.name: doc[field.name] for field in fields(cls) if field.name in doc})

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
