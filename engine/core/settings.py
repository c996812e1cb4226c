"""How a model is to be run."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from probedeck.engine.core.places import parse_places
from probedeck.errors import InputError, suggest

CHOICES = {
    "mode": ("generate", "score"),
    "dtype": ("auto", "fp16", "bf16", "fp32"),
    "chat": ("auto", "on", "off"),
    "endpoint": ("chat", "completions"),
    "bos": ("auto", "on", "off", "tokenizer"),
    "thinking": ("auto", "on", "off"),
    "quantize": ("8bit", "4bit"),
    "scoring": ("sum", "token", "char", "pmi"),
    "masking": ("token", "within-word"),
    "boundary": ("raw", "corrected"),
    "products": ("bf16",),
    "until": ("settled",),
    "sampler": ("1", "2"),
}
PROVIDERS = ("openai", "ai21")
CONFIG_FILES = ("config.json", "adapter_config.json")
"""One of these marks a folder as a model or as an adapter."""
CHAT_TOKENS = 1024
"""For a chat model's reply, unless the user or the study gives a limit."""
DEFAULT_THINKING_TOKENS = 4096
NEWEST_SAMPLER = CHOICES["sampler"][-1]
FOR_PASSAGES = ("leading_space", "boundary", "window", "stride")
_OPTIONAL = (
    *("bos", "thinking", "thinking_tokens", "reasoning_effort", "until", "sampler", "products"),
    *("quantize", "template_args", "request_fields", "masking", *FOR_PASSAGES),
)
"""Stored and hashed only where they are set, so that runs made without them keep their keys."""
_ONLY_LOCAL = (
    *("revision", "quantize", "bos", "dtype", "device", "batch_size", "fast", "chat"),
    *("masking", "until", "products", "sampler"),
)
_ONLY_SERVED = ("base_url", "budget", "request_fields", "endpoint", "concurrency", "timeout")
_OF_ONE_PROVIDER = ("base_url", "request_fields", "endpoint")


@dataclass(frozen=True)
class Settings:
    model: str
    mode: str = "generate"
    dtype: str = "auto"
    device: str = "auto"
    revision: str | None = None
    chat: str = "auto"
    max_new_tokens: int | None = None
    """None takes the study's limit, or for a chat model CHAT_TOKENS."""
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
    bos: str = "auto"
    thinking: str = "auto"
    thinking_tokens: int | None = None
    """For a model that thinks, on top of `max_new_tokens`. None is DEFAULT_THINKING_TOKENS."""
    reasoning_effort: str | None = None
    quantize: str | None = None
    template_args: dict[str, Any] | None = None
    """Variables for the chat template."""
    request_fields: dict[str, Any] | None = None
    """Added to the body of each request to a server."""
    scoring: str | None = None
    """The rule that a new run starts with. It changes decisions, and no response."""
    masking: str = "token"
    leading_space: bool = False
    boundary: str = "raw"
    window: int | None = None
    stride: int | None = None
    until: str | None = None
    """`settled` ends a reply once it has plainly given its answer."""
    sampler: str | None = None
    """How a local model turns a seed into draws. A stored run that names none used the first."""
    products: str | None = None
    """`bf16` scores with quicker, rougher matrix products, and then near-ties again in fp32."""

    @property
    def provider(self) -> str:
        prefix, colon, _ = self.model.partition(":")
        return prefix if colon and prefix in PROVIDERS else "local"

    @property
    def sampled(self) -> bool:
        return self.mode == "generate" and self.temperature > 0

    @property
    def optional(self) -> dict[str, Any]:
        """Those of the optional settings that are set. Each can change a response."""
        values = {name: getattr(self, name) for name in _OPTIONAL}
        return {n: v for n, v in values.items() if v not in (getattr(Settings, n), {})}

    def suited(self) -> "Settings":
        """Without the options that are for the other kind of model, local or served."""
        return self._without(_ONLY_SERVED if self.provider == "local" else _ONLY_LOCAL)

    def for_model(self, name: str) -> "Settings":
        """The same way of running, as far as it applies to another model."""
        if name == self.model:
            return self.suited()
        other = replace(self, model=name, revision=None, price=None).suited()
        moves = self.provider not in ("local", other.provider)
        return other._without(_OF_ONE_PROVIDER) if moves else other

    def _without(self, names: Iterable[str]) -> "Settings":
        return replace(self, **{name: getattr(Settings, name) for name in names})

    def checked(self) -> "Settings":
        """These settings if they make sense, with a model folder's path made absolute."""
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) not in (*allowed, getattr(Settings, name)):
                raise InputError(f"Unknown {name} {value!r}. {suggest(str(value), allowed)}")
        counts = ("max_new_tokens", "thinking_tokens", "repeats", "batch_size", "concurrency")
        for name in (*counts, "timeout", "window", "stride"):
            if (value := getattr(self, name)) is not None and not 0 < value < 2**31:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        for name in ("temperature", "budget"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise InputError(f"--{name} must be a number from 0 up.")
        parse_places(self.device)
        if self.mode == "score" and (self.temperature or self.repeats > 1):
            raise InputError("Scores involve no sampling. Drop --temperature and --repeats.")
        if self.mode != "score" and (self.scoring or self.masking != "token"):
            raise InputError("--scoring and --masking are about scores. Add --mode score.")
        if self.mode == "score" and self.until:
            raise InputError("--until is about written answers. Drop it, or use --mode generate.")
        if self.mode != "score" and self.products:
            raise InputError("--products is about scores. Add --mode score.")
        self._check_thinking()
        for name in ("template_args", "request_fields"):
            _check_fields(name, getattr(self, name) or {})
        if self.provider != "local":
            if self.masking != "token":
                raise InputError("--masking is for local masked models. Leave it out.")
            if self.until or self.products or self.sampler == "1":
                raise InputError("--until, --products and --sampler are for local models.")
            if self.quantize or self.bos != "auto":
                raise InputError("--quantize and --bos are for local models. Set up the server so.")
            return self
        if self.base_url or self.budget is not None or self.request_fields:
            raise InputError(
                "--base-url, --budget and --request-field are for API models. "
                f"Write --model openai:{self.model}."
            )
        return replace(self, model=_local_model(self.model))

    def with_sampler(self) -> "Settings":
        """For a new run, which names its sampler if it uses one."""
        samples = self.sampled and self.provider == "local"
        return replace(self, sampler=self.sampler or NEWEST_SAMPLER if samples else None)

    def _check_thinking(self) -> None:
        if self.mode == "score" and (self.thinking == "on" or self.thinking_tokens):
            raise InputError(
                "Options are scored with thinking off. Use --mode generate, or drop --thinking on "
                "and --thinking-tokens."
            )
        if self.thinking == "off" and (self.thinking_tokens or self.reasoning_effort):
            raise InputError("Drop --thinking off, or --thinking-tokens and --reasoning-effort.")
        if not re.fullmatch("[a-z]*", str(self.reasoning_effort or "")):
            raise InputError("--reasoning-effort is a word, such as low, medium or high.")

    def to_doc(self) -> dict[str, Any]:
        unset = (*_OPTIONAL, *["scoring"] * (self.scoring is None))
        return {k: v for k, v in asdict(self).items() if k not in unset} | self.optional

    @classmethod
    def from_doc(cls, doc: dict[str, Any]) -> "Settings":
        return cls(**{field.name: doc[field.name] for field in fields(cls) if field.name in doc})


def parse_fields(typed: Iterable[str]) -> dict[str, Any]:
    """From texts such as `top_k=20`. A value is read as JSON, or else as text."""
    parsed: dict[str, Any] = {}
    for text in typed:
        name, equals, value = map(str.strip, text.partition("="))
        if not equals or not name.isidentifier() or name in parsed:
            raise InputError(f"Write NAME=VALUE, once for each name, not {text!r}.")
        # As text, Python's False would be true in a template.
        parsed[name] = {"True": True, "False": False, "None": None}.get(value, value)
        with suppress(ValueError):
            parsed[name] = json.loads(value)
    return parsed


def _check_fields(name: str, values: object) -> None:
    with suppress(TypeError, ValueError):
        if isinstance(values, dict) and json.loads(json.dumps(values, allow_nan=False)) == values:
            return
    raise InputError(f"{name} must map names to JSON values, not {values!r}.")


def base_folder(adapter: Path, base: str) -> Path | None:
    """Of an adapter's base. Training records a relative path as typed, from some folder above."""
    folders = (above / base for above in (adapter, *adapter.parents))
    return next((f.resolve() for f in folders if os.path.isfile(f / CONFIG_FILES[0])), None)


def _local_model(name: str) -> str:
    folder = Path(name).expanduser()
    if name and any(os.path.isfile(folder / file) for file in CONFIG_FILES):
        return str(folder.resolve())
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or ("/" in name and os.path.isdir(folder)):
        raise InputError(
            f"{name!r} is neither a folder with a config.json nor a model's name. Give a folder "
            "made by save_pretrained, which may hold an adapter; a name such as "
            "google/flan-t5-small; or openai:NAME."
        )
    return name
