"""The most that a request can cost, which is what a budget sets aside for it."""

from dataclasses import dataclass

from probedeck.engine.api.pricing import Price
from probedeck.engine.backend import Request
from probedeck.engine.settings import Settings

CHAT_OVERHEAD_TOKENS = 64
"""What a chat template may add to a prompt."""
STEPS_PER_OPTION = 6


@dataclass
class Usage:
    input: int = 0
    output: int = 0


def most_calls(request: Request, settings: Settings) -> int:
    follows_options = settings.mode == "score" and settings.endpoint == "completions"
    return (1 + STEPS_PER_OPTION) * len(request.options) if follows_options else 1


def most_tokens(request: Request, settings: Settings) -> Usage:
    """The most that one call can be billed for: no token is shorter than a byte."""
    texts = [request.prompt, request.system or "", max(request.options, key=len, default="")]
    return Usage(len("".join(texts).encode()) + CHAT_OVERHEAD_TOKENS, settings.max_new_tokens or 0)


def cost_of(usage: Usage, settings: Settings) -> float:
    return Price(**settings.price).cost(usage.input, usage.output) if settings.price else 0.0


def worst_cost(request: Request, settings: Settings) -> float:
    return most_calls(request, settings) * cost_of(most_tokens(request, settings), settings)
