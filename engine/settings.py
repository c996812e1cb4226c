"""How a model is to be run."""

import os
import re
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from probedeck.engine.places import parse_places
from probedeck.errors import InputError, suggest

CHOICES = {
    "mode": ("generate", "score"),
    "dtype": ("auto", "fp16", "bf16", "fp32"),
    "chat": ("auto", "on", "off"),
    "endpoint": ("chat", "completions"),
}
PROVIDERS = ("openai", "ai21")


@dataclass(frozen=True)
class Settings:
    model: str
    mode: str = "generate"
    dtype: str = "auto"
    device: str = "auto"
    revision: str | None = None
    chat: str = "auto"
    max_new_tokens: int | None = None
    """None takes the study's limit."""
    temperature: float = 0.0
    repeats: int = 1
    seed: int = 0
    batch_size: int = 128
    fast: bool = True
    cache: bool = True
    endpoint: str = "chat"
    base_url: str | None = None
    budget: float | None = None
    concurrency: int = 8
    timeout: float = 120.0
    price: dict[str, Any] | None = None

    @property
    def provider(self) -> str:
        prefix, colon, _ = self.model.partition(":")
        return prefix if colon and prefix in PROVIDERS else "local"

    @property
    def sampled(self) -> bool:
        return self.mode == "generate" and self.temperature > 0

    def checked(self) -> "Settings":
        """These settings if they make sense, with a model folder's path made absolute."""
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) not in allowed:
                raise InputError(f"Unknown {name} {value!r}. {suggest(value, allowed)}")
        for name in ("max_new_tokens", "repeats", "batch_size", "concurrency", "timeout"):
            if (value := getattr(self, name)) is not None and not 0 < value < 2**31:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        for name in ("temperature", "budget"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise InputError(f"--{name} must be a number from 0 up.")
        parse_places(self.device)
        if self.mode == "score" and (self.temperature or self.repeats > 1):
            raise InputError("Scores involve no sampling. Drop --temperature and --repeats.")
        if self.provider != "local":
            return self
        if self.base_url or self.budget is not None:
            raise InputError(
                f"--base-url and --budget are for API models. Write --model openai:{self.model}."
            )
        return replace(self, model=_local_model(self.model))

    def to_doc(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_doc(cls, doc: dict[str, Any]) -> "Settings":
        return cls(**{field.name: doc[field.name] for field in fields(cls) if field.name in doc})


def _local_model(name: str) -> str:
    folder = Path(name).expanduser()
    if name and os.path.isfile(folder / "config.json"):
        return str(folder.resolve())
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or ("/" in name and os.path.isdir(folder)):
        raise InputError(
            f"{name!r} is neither a folder with a config.json nor a model's name. Give a folder "
            "made by save_pretrained, a name such as google/flan-t5-small, or openai:NAME."
        )
    return name
