"""What is known about each provider without loading its SDK."""

import ipaddress
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from probedeck.engine.backends.api.billing import (
    asked_tier,
    read_prices,
    unknown_tier,
    user_prices_path,
)
from probedeck.engine.core.backend import Request
from probedeck.engine.core.chat import SWITCHES
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError
from probedeck.prompts.continuations import SLOT, around
from probedeck.store.recent import recall
from probedeck.store.run import ModelFacts
from probedeck.store.secrets import Secrets, hide, keep_secrets, origin

_OWN_FIELDS = {
    **dict.fromkeys(("messages", "prompt", "suffix"), "The study gives the prompt."),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "n_predict"), "Use --max-new-tokens."),
    **dict.fromkeys(("logprobs", "top_logprobs", "echo"), "Use --mode score."),
    **dict.fromkeys(("n", "best_of"), "Use --repeats."),
    **{name: f"Use --{name}." for name in ("model", "temperature", "seed")},
    "reasoning_effort": "Use --reasoning-effort.",
    "chat_template_kwargs": "Use --template-arg.",
    **dict.fromkeys(("continue_final_message", "add_generation_prompt"), "Give a turn a prefill."),
    "stream": "A run takes each reply whole.",
}
"""A run's signature, cache and budget rely on these being what its settings say."""
_BILLED_APART = ("web_search_options", "plugins", "prediction", "models", "prompt_cache_options")
"""Request fields that bring charges which a model's price does not cover."""


@dataclass(frozen=True)
class Provider:
    hosted_url: str
    key_variable: str
    url_variable: str
    modes: tuple[str, ...]
    endpoints: tuple[str, ...]
    retired: str
    note: str = ""
    """Follows an error of the hosted service."""


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        ("generate", "score"),
        ("chat", "completions"),
        r"(text-|code-)?(davinci|curie|babbage|ada)(-00\d)?|gpt-?3(-davinci)?|gpt-3.5-turbo-instruct",
    ),
    "ai21": Provider(
        "https://api.ai21.com/studio/v1",
        "AI21_API_KEY",
        "AI21_API_HOST",
        ("generate",),
        ("chat",),
        r"j[12]-.*|jurassic.*",
        " AI21 announced the shutdown of its hosted Jamba API for 2026-08-09. "
        "For a private deployment, use --base-url.",
    ),
}


def modes(settings: Settings) -> tuple[str, ...]:
    provider = PROVIDERS.get(settings.provider)
    return provider.modes if provider else ("generate", "score")


def model_name(settings: Settings) -> str:
    return settings.model.partition(":")[2]


def is_hosted(settings: Settings) -> bool:
    return settings.base_url == PROVIDERS[settings.provider].hosted_url


def has_own_defaults(settings: Settings) -> bool:
    """Servers of open models truncate and penalise as they, or the model's makers, see fit."""
    return settings.provider == "openai" and not is_hosted(settings)


def takes_extra_requests(settings: Settings) -> bool:
    """Whether more may be sent than an estimate allows for."""
    return has_own_defaults(settings) and settings.price is None


def may_cost_money(settings: Settings) -> bool:
    if settings.provider == "local":
        return False
    own_machine = urlsplit(settings.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")
    return settings.price is not None or not own_machine


def is_users_own(settings: Settings) -> bool:
    """Whether other weights can appear behind the name at any time. A provider has a price, or
    else a public name and a certificate."""
    price = settings.price or {}
    if settings.provider == "local" or price.get("input") or price.get("output"):
        return False
    address = urlsplit(settings.base_url or "")
    with suppress(ValueError):
        return bool(ipaddress.ip_address(address.hostname or ""))
    is_private = re.fullmatch(r"[^.]*|.*\.(local|internal|lan)", address.hostname or "")
    return address.scheme == "http" or bool(address.port or is_private)


def key_for(settings: Settings) -> str:
    """A key goes only to the server that the shell pairs it with, or else to its provider."""
    provider = PROVIDERS[settings.provider]
    paired = os.environ.get(provider.url_variable) or provider.hosted_url
    is_paired = origin(paired) == origin(settings.base_url or "")
    return os.environ.get(provider.key_variable, "").strip() if is_paired else ""


def revealed(settings: Settings, environment: Mapping[str, str]) -> Settings:
    """With the secrets of the address and request fields, for requests and cache names alone."""
    if not settings.base_url:
        return settings
    secrets = Secrets(settings.base_url, {**recall("secrets"), **environment})
    url, fields = secrets.revealed([settings.base_url, settings.request_fields])
    return replace(settings, base_url=url, request_fields=fields)


def route_to(provider: str, settings: Settings) -> dict[str, Any] | None:
    """The field that holds OpenRouter to one provider, unless the user has chosen some."""
    own = (settings.request_fields or {}).get("provider", {})
    if not isinstance(own, dict) or {"order", "only"} & own.keys():
        return None
    return own | {"order": [provider], "allow_fallbacks": False}


def priced(settings: Settings) -> Settings:
    """At today's price, if it is known for the service tier that is asked for."""
    price = read_prices().get(settings.model)
    known = price and price.factor(asked_tier(settings))
    return replace(settings, price=vars(price) if price and known else None)


def checked(settings: Settings) -> Settings:
    """Settings that name their server and price, so that no later shell can change either."""
    provider, name = PROVIDERS[settings.provider], model_name(settings)
    url = settings.base_url or os.environ.get(provider.url_variable) or provider.hosted_url
    if not re.fullmatch(r"https?://([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/[^\s?#]*)?", url):
        raise InputError(
            "The server's address must look like http://localhost:8000/v1, with no password or "
            f"query in it. A key belongs in {provider.key_variable}."
        )
    hidden, secrets = hide({"base_url": url.rstrip("/"), "request_fields": settings.request_fields})
    keep_secrets(secrets)
    os.environ.update(secrets)  # For the worker, since the user's folder may be read-only.
    settings = priced(replace(settings, **hidden))
    if not name:
        raise InputError(f"Name the model, as in {settings.provider}:NAME.")
    if is_hosted(settings) and re.fullmatch(provider.retired, name.lower()):
        raise InputError(
            f"{name} has been retired by its provider and cannot be run. To study its recorded "
            "outputs, use `probedeck import`."
        )
    if settings.mode not in provider.modes:
        raise InputError(f"{settings.provider} gives no log-probabilities. Use --mode generate.")
    if settings.endpoint not in provider.endpoints:
        raise InputError(f"{settings.provider} has only a chat endpoint. Leave out --endpoint.")
    _check_options(settings)
    check_budget(settings)
    if is_hosted(settings) and not os.environ.get(key := provider.key_variable):
        raise InputError(f"{key} is not set. Export it in this shell.{provider.note}")
    return settings


def _check_options(settings: Settings) -> None:
    for name in (name for name in settings.request_fields or {} if name in _OWN_FIELDS):
        raise InputError(f"--request-field cannot set {name}. {_OWN_FIELDS[name]}")
    if settings.revision:
        raise InputError("The server decides on the revision. Leave out --revision.")
    if settings.chat == ("off" if settings.endpoint == "chat" else "on"):
        raise InputError("For a server, write --endpoint chat or completions in place of --chat.")
    arguments = settings.template_args or {}
    steers = arguments or settings.reasoning_effort or settings.thinking != "auto"
    if steers and (settings.endpoint != "chat" or settings.provider != "openai"):
        raise InputError(
            "--thinking, --reasoning-effort and --template-arg need the chat endpoint of an "
            "openai: model. Leave them out; --thinking-tokens alone gives a model room to think."
        )
    if arguments and is_hosted(settings):
        raise InputError("OpenAI's models take no --template-arg. Leave it out.")
    if settings.mode == "score" or settings.thinking != "auto":
        thinks = settings.thinking == "on"
        if any(bool(arguments.get(name, thinks)) != thinks for name in SWITCHES):
            raise InputError(
                "A --template-arg turns thinking on or off, against what --thinking or --mode "
                "score needs. Drop it."
            )


def check_prefill(settings: Settings) -> None:
    """As far as can be told without asking the server."""
    chats = settings.provider != "local" and settings.endpoint == "chat"
    if chats and not has_own_defaults(settings):
        raise no_prefill(settings)


def no_prefill(settings: Settings) -> InputError:
    return InputError(
        f"The server of {settings.model} cannot go on from a prefill, or does not show that it "
        "can. Move those words into the user's turn, or use vLLM, llama.cpp or a local model."
    )


def check_scoring(request: Request, settings: Settings) -> None:
    """What a server cannot score, as far as can be told without asking it."""
    if around(request.flat)[1] or any(request.continuations.values()):
        raise InputError(
            "A server cannot give a token's rank, or read the text after {{ slot }}. Run the model "
            "locally."
        )
    if settings.endpoint == "chat" and SLOT in request.prompt:
        raise InputError("A prompt with {{ slot }} is plain text. Use --endpoint completions.")
    if settings.endpoint == "chat" and request.is_open and not takes_extra_requests(settings):
        raise no_continuations(settings)


def no_continuations(settings: Settings) -> InputError:
    return InputError(
        f"The server of {settings.model} lists only its likeliest tokens, so it can score nothing "
        "but options. List the texts as options, or use llama.cpp, vLLM with --endpoint "
        "completions, or a local model."
    )


def check_budget(settings: Settings) -> None:
    if settings.budget is None:
        return
    for name in (name for name in settings.request_fields or {} if name in _BILLED_APART):
        raise InputError(f"{name} is billed separately, so --budget cannot be kept. Drop one.")
    if settings.price is None and (tier := asked_tier(settings)):
        raise InputError(unknown_tier(settings.model, tier))
    if settings.price is None:
        raise InputError(
            f"The price of {settings.model} is unknown, so a budget cannot be kept. Add it under "
            f'[prices] in {user_prices_path()}: "{settings.model}" = {{ input = …, output = … }}.'
        )


def identity(settings: Settings) -> ModelFacts:
    return {"name": settings.model, "base_url": settings.base_url, "endpoint": settings.endpoint}
