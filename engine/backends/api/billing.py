"""The most that a request can cost, which is what a budget sets aside for it."""

from dataclasses import dataclass

from probedeck.engine.backends.api.pricing import Price
from probedeck.engine.core.backend import Request
from probedeck.engine.core.chat import SWITCHES
from probedeck.engine.core.settings import DEFAULT_THINKING_TOKENS, Settings

CHAT_OVERHEAD_TOKENS = 64
"""What a chat template may add to a prompt."""
STEPS_PER_OPTION = 6


@dataclass
class Usage:
    input: int = 0
    output: int = 0


def is_asked_to_think(settings: Settings) -> bool:
    if settings.mode == "score" or settings.thinking == "off":
        return False
    switched_on = any((settings.template_args or {}).get(name) for name in SWITCHES)
    effort = settings.reasoning_effort not in (None, "none")
    return bool(settings.thinking == "on" or settings.thinking_tokens or effort or switched_on)


def output_limit(settings: Settings) -> int:
    """A server has one limit for the thinking and the answer together."""
    thinking = settings.thinking_tokens or DEFAULT_THINKING_TOKENS
    return (settings.max_new_tokens or 0) + thinking * is_asked_to_think(settings)


def most_calls(request: Request, settings: Settings) -> int:
    follows_options = settings.mode == "score" and settings.endpoint == "completions"
    return (1 + STEPS_PER_OPTION) * len(request.options) if follows_options else 1


def most_tokens(request: Request, settings: Settings) -> Usage:
    """The most that one call can be billed for: no token is shorter than a byte."""
    texts = [request.prompt, request.system or "", max(request.options, key=len, default="")]
    return Usage(len("".join(texts).encode()) + CHAT_OVERHEAD_TOKENS, output_limit(settings))


def cost_of(usage: Usage, settings: Settings) -> float:
    return Price(**settings.price).cost(usage.input, usage.output) if settings.price else 0.0


def worst_cost(request: Request, settings: Settings) -> float:
    return most_calls(request, settings) * cost_of(most_tokens(request, settings), settings)
