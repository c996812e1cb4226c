"""Why a server's numbers may differ from a local run's, and which cached ones were wrong."""

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import is_asked_to_think
from probedeck.engine.core.backend import Doc
from probedeck.engine.core.options import any_nested
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.thinking import marks_in
from probedeck.prompts.item import Item

SMALLEST_CONTEXT = 500
"""No server cuts a prompt to fewer tokens."""
FEWEST_TOKENS_PER_WORD = 0.75
BROKEN_OFF = ("abort", "error", "insufficient_system_resource")
"""Finish reasons by which servers report their own failure, in a reply that looks whole."""
CAVEATS = {
    "unknown-scores": (
        "This server lists only its likeliest tokens, so some options have no score, and an item "
        "has no answer where one of those could be the best. A local run scores them all."
    ),
    "no-thinking": (
        "Some replies show no thinking although it was asked for. The model may not think, or "
        "the server may ignore the request or hide the thinking."
    ),
    "dated-template": (
        "The server's chat template writes today's date into the prompt, so its numbers differ "
        "from day to day and from a local run's."
    ),
    "ollama-template": (
        "Ollama applies the model's chat template on the completions endpoint too, so a model "
        "that has one was not given the plain prompt. llama.cpp and vLLM pass it on as it is."
    ),
    "ollama-sampling": (
        "Ollama keeps its own top_k, min_p and repeat_penalty, so outputs can differ from a local "
        "run's. Set them to 0, 0 and 1 in the Modelfile."
    ),
    "ollama-arguments": "Ollama ignores --template-arg.",
    "earlier-sampling": (
        "Some samples were cached by probedeck 0.1, which left the server's own top_p, top_k and "
        "penalties on, so they may agree too often. --no-cache draws them again."
    ),
    "earlier-top-list": (
        "Some scores were cached by probedeck 0.1, and are too low wherever the server listed "
        "two tokens that are spelled alike. --no-cache asks for them again."
    ),
}
"""Responses carry only the names, so that a run served from the cache warns as the first did."""
_LOCAL_ONLY = ("dtype", "device", "revision", "batch_size")
_SERVED_ONLY = ("endpoint", "concurrency", "timeout")


def warnings_of(response: Doc) -> list[str]:
    changes = response.get("adapted", {}).items()
    return [f"The model rejects {name}, so it was {change}." for name, change in changes] + [
        CAVEATS[name] for name in response.get("caveats", ()) if name in CAVEATS
    ]


def unused_options(settings: Settings) -> str | None:
    """A warning about options that were set, but are for the other kind of model."""
    local = settings.provider == "local"
    names = _SERVED_ONLY if local else _LOCAL_ONLY
    flags = [
        f"--{n.replace('_', '-')}" for n in names if getattr(settings, n) != getattr(Settings, n)
    ]
    if local:
        hint = " For plain text, give --chat off." * ("--endpoint" in flags)
        return f"Only API models take {', '.join(flags)}.{hint}" if flags else None
    flags += ["--plain"] * (not settings.fast)
    if settings.chat == ("off" if settings.endpoint == "chat" else "on"):
        flags.append(f"--chat {settings.chat} (see --endpoint)")
    return f"Only local models take {', '.join(flags)}: the server decides." if flags else None


def has_too_few_tokens(prompt: str, count: int) -> bool:
    return SMALLEST_CONTEXT <= count < FEWEST_TOKENS_PER_WORD * len(prompt.split())


def is_outdated(response: Doc, item: Item, settings: Settings) -> bool:
    """Whether a cached response shows signs of a wrong value that asking again would put right.

    Whatever has `via` was asked for in the present way."""
    if settings.provider == "local":
        return False
    if has_too_few_tokens(item.prompt, response.get("usage", {}).get("input", 0)):
        return True
    if response.get("finish") in BROKEN_OFF:
        return True
    if "via" in response:
        return False
    if "scores" in response and item.kind != "pair" and any_nested(item.options):
        return True
    if not providers.has_own_defaults(settings):
        return False
    if "scores" in response:
        whole = all(score is not None and o.isascii() for o, score in response["scores"].items())
        return settings.endpoint != "chat" and not whole
    marks = marks_in(response["output"])
    cut_thinking = response["finish"] == "reasoning" or (
        response["finish"] == "length" and marks is not None
    )
    gets_room = not is_asked_to_think(settings) and not providers.may_cost_money(settings)
    return cut_thinking and gets_room


def from_cache(response: Doc, settings: Settings) -> Doc:
    """With a caveat where the value may be wrong, though nothing stored would show it."""
    if "via" in response or not providers.has_own_defaults(settings):
        return response
    applies = {
        "earlier-top-list": "scores" in response and settings.endpoint == "chat",
        "earlier-sampling": "output" in response and settings.sampled,
    }
    names = [name for name in applies if applies[name]]
    return response | {"caveats": response.get("caveats", []) + names} if names else response
