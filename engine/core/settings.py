"""How a model is to be run."""

# ruff: noqa: RUF009 (`setting` returns a dataclass field, and no shared default)

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from probedeck.engine.core.declaration import Declared, Setting, setting
from probedeck.engine.core.device_choice import parse_places
from probedeck.errors import InputError

PROVIDERS = ("openai", "ai21")
CONFIG_FILES = ("config.json", "adapter_config.json")
"""One of these marks a folder as a model or as an adapter."""
CHAT_TOKENS = 1024
"""For a chat model's reply, unless the user or the study gives a limit."""
BATCH_SIZE = 128
MEASURED = ("half", "fp16", "bf16")
"""The dtypes whose rounding error is measured for each run."""
TOLERABLE_ERROR = 0.02
"""The mean error of a scored token, in nats, from which a precision is too rough."""
DEFAULT_THINKING_TOKENS = 4096
SAMPLER = "2"
"""The version of the method by which a local model turns a seed into draws."""
_SWITCH = ("auto", "on", "off")

_request = partial(setting, effect="request")
_local = partial(setting, backend="local")
_loading = partial(_request, backend="local", lenient=True, training=True)
_passages = partial(_local, mode="passages")
_served = partial(setting, backend="served")
_server = partial(_served, tied_to="provider")


@dataclass(frozen=True)
class Settings(Declared):
    model: str
    mode: str = _request(
        "generate",
        "write an answer, or compare the options' probabilities; default: as the study needs",
        ("generate", "score"),
    )
    seed: int = _request(0, "the random seed; default: 0", "S", bounds=None)
    scoring: str | None = setting(
        None,
        "adjust the options' scores for length or frequency; default: sum",
        ("sum", "token", "char", "pmi"),
        effect="decision",
        mode="score",
        label=None,
    )
    max_new_tokens: int | None = _request(
        None, f"the longest reply; default: the study's, or {CHAT_TOKENS} in chat", training=True
    )
    temperature: float = _request(
        0.0, "randomness of replies; default: 0, none", "T", bounds="0 or more", mode="generate"
    )
    repeats: int = _request(1, "replies to each prompt", mode="generate")
    cache: bool = _request(True, "ask again, even if a result is stored", flag="--no-cache")
    thinking: str = setting("auto", "let a reasoning model think first", _SWITCH)
    thinking_tokens: int | None = setting(
        None, f"extra tokens for thinking; default: {DEFAULT_THINKING_TOKENS}"
    )
    reasoning_effort: str | None = setting(None, "low, medium or high", "E", label="effort")
    template_args: dict[str, Any] | None = setting(
        None, "a variable for the chat template", "NAME=VALUE", flag="--template-arg"
    )

    dtype: str = _loading(
        "auto",
        "precision of the arithmetic; default: half on CUDA, else fp32",
        ("auto", "half", "fp16", "bf16", "fp32"),
    )
    device: str = _loading(
        "auto",
        "cpu, mps, cuda:N or ray; cuda:0,1 shares the items between GPUs, and cuda:0+1 the model",
        "D",
        effect="work",
    )
    revision: str | None = _loading(None, "the model's branch, tag or commit", "R", tied_to="model")
    chat: str = _loading("auto", "use the model's chat template", _SWITCH)
    quantize: str | None = _local(
        None, "compress the weights to save memory", ("8bit", "4bit"), training=True, label=None
    )
    bos: str = _local("auto", "add the start token", (*_SWITCH, "tokenizer"), label=None)
    masking: str = _local(
        "token", "what BERT-like models hide with a token", ("token", "within-word"), mode="score"
    )
    until: str | None = _local(
        None, "end a reply at the first line that is just an answer", ("settled",), mode="generate"
    )
    batch_size: int | None = _local(
        None,
        f"prompts at a time; default: {BATCH_SIZE}, or more on a GPU",
        effect="work",
        lenient=True,
    )
    # --plain is how a user checks the fast path, so it must never be given that path's results.
    fast: bool = _local(
        True, "turn off the speed-ups, to check them", flag="--plain", lenient=True, label=None
    )

    leading_space: bool = _passages(False, "put a space before the first word")
    boundary: str = _passages(
        "raw", "corrected counts a space with the word before it", ("raw", "corrected"), label=None
    )
    window: int | None = _passages(None, "tokens that the model sees at once", label=None)
    stride: int | None = _passages(None, "the window's step; default: half of it", label=None)

    base_url: str | None = _server(None, "an OpenAI-style server", "URL", effect="request")
    endpoint: str = _server(
        "chat", "send messages or text", ("chat", "completions"), effect="request", lenient=True
    )
    request_fields: dict[str, Any] | None = _server(
        None, "an extra field for each request", "NAME=VALUE", flag="--request-field"
    )
    budget: float | None = _served(
        None, "pause before spending more than this", "USD", bounds="0 or more", effect="cost"
    )
    price: dict[str, Any] | None = setting(
        None, "from prices.toml alone", effect="cost", tied_to="model", flag=None
    )
    concurrency: int = _served(8, "requests at a time", effect="work", lenient=True)
    timeout: float = _served(120, "wait for a reply", "SECONDS", effect="work", lenient=True)

    @classmethod
    def of(cls, given: Mapping[str, Any], needs_scores: bool = False) -> "Settings":
        """From what a user gave. The mode that was left open follows from the rest."""
        scores = given.get("scoring") or (needs_scores and not given.get("temperature"))
        return cls(**{"mode": "score", **given} if scores else given)

    @property
    def provider(self) -> str:
        prefix, colon, _ = self.model.partition(":")
        return prefix if colon and prefix in PROVIDERS else "local"

    @property
    def sampled(self) -> bool:
        return self.mode == "generate" and self.temperature > 0

    @property
    def sampler(self) -> str | None:
        return SAMPLER if self.sampled and self.provider == "local" else None

    @property
    def execution(self) -> dict[str, Any]:
        """Those that say how work is done, and not what it is."""
        return {n: getattr(self, n) for n, each in self.declared().items() if each.effect == "work"}

    def suits(self, declared: Setting) -> bool:
        """Whether it applies to this kind of model."""
        return declared.backend in (None, "local" if self.provider == "local" else "served")

    def for_model(self, name: str) -> "Settings":
        """The same way of running, as far as it applies to that model."""
        other = replace(self, model=name)
        changes = {
            "model": name != self.model,
            "provider": self.provider not in ("local", other.provider),
        }
        return other.without(lambda each: not other.suits(each) or changes.get(each.tied_to or ""))

    def for_mode(self, mode: str) -> "Settings":
        return replace(self, mode=mode).without(lambda each: not each.fits_mode(mode))

    def checked(self) -> "Settings":
        """These settings if they make sense, with a model folder's path made absolute."""
        for each, value in self.changed():
            each.check(value)
            if not each.fits_mode(self.mode):
                raise InputError(
                    f"{each.flag} is only for written answers. Drop it, or use --mode generate."
                    if self.mode == "score"
                    else f"{each.flag} applies only when options are scored. Add --mode score."
                )
            if not (self.suits(each) or each.lenient):
                raise InputError(
                    f"{each.flag} is for API models. Write --model openai:{self.model}."
                    if self.provider == "local"
                    else f"{each.flag} is for local models. Drop it, and set it on the server."
                )
        parse_places(self.device)
        self._check_thinking()
        return replace(self, model=_local_model(self.model)) if self.provider == "local" else self

    def _check_thinking(self) -> None:
        if self.mode == "score" and (self.thinking == "on" or self.thinking_tokens):
            raise InputError(
                "Options are scored with thinking off. Use --mode generate, or drop --thinking on "
                "and --thinking-tokens."
            )
        if self.thinking == "off" and (self.thinking_tokens or self.reasoning_effort):
            raise InputError("--thinking off rules out --thinking-tokens and --reasoning-effort.")
        if not re.fullmatch("[a-z]*", str(self.reasoning_effort or "")):
            raise InputError("--reasoning-effort is a word, such as low, medium or high.")


def base_folder(adapter: Path, base: str) -> Path | None:
    """Of an adapter's base. Training records a relative path as typed, from some folder above."""
    folders = (above / base for above in (adapter, *adapter.parents))
    return next((f.resolve() for f in folders if os.path.isfile(f / CONFIG_FILES[0])), None)


def _local_model(name: str) -> str:
    folder = Path(name).expanduser()
    if name and any(os.path.isfile(folder / file) for file in CONFIG_FILES):
        return str(folder.resolve())
    if step := re.search(r"(.*\b[0-9a-f]{8})/step-\d+/?$", name):
        raise InputError(
            f"There is no checkpoint at {name!r}. A finetune keeps only its best and its last, "
            f"unless it has --lora. Give the folder best or last in {step[1]!r}."
        )
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or ("/" in name and os.path.isdir(folder)):
        raise InputError(
            f"{name!r} is neither a folder with a config.json nor a model's name. Give a folder "
            "made by save_pretrained, which may hold an adapter; a name such as "
            "google/flan-t5-small; or openai:NAME."
        )
    return name
