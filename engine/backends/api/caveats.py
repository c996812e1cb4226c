"""Why a server's numbers may differ from a local run's, and which cached ones were wrong."""

import re

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import is_asked_to_think
from probedeck.engine.core.backend import Doc
from probedeck.engine.core.options import any_nested
from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.cache import Cached

SMALLEST_CONTEXT = 500
"""No server cuts a prompt to fewer tokens."""
FEWEST_TOKENS_PER_WORD = 0.75
BROKEN_OFF = ("abort", "error", "insufficient_system_resource")
"""Finish reasons by which servers report their own failure, in a reply that looks whole."""
_MASKED_KEY = re.compile(r"(?<![\w\])])\[key\]")
"""But not code such as `table[key]`."""
CAVEATS = {
    "unknown-scores": (
        "This server lists only its likeliest tokens. An option that it leaves out counts at half "
        "the most that it could have, so log-probability differences may be too small. If it could "
        "be the best, the item has no answer. A local run scores them all."
    ),
    "no-thinking": (
        "Some replies show no thinking although it was asked for. The model may have found none "
        "needed, or the server may hide it."
    ),
    "no-temperature": (
        "The model rejects a temperature, so its replies are samples at its own. Some models take "
        "one with --thinking off."
    ),
    "dated-template": (
        "The server's chat template writes today's date into the prompt, so its numbers differ "
        "from day to day and from a local run's."
    ),
    "ollama-sampling": (
        "Ollama keeps its own top_k, min_p and repeat_penalty, so outputs can differ from a local "
        "run's. Set them to 0, 0 and 1 in the Modelfile."
    ),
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


def warnings_of(response: Doc) -> list[str]:
    dropped = ["no-temperature"] if "temperature" in response.get("adapted", {}) else []
    return [CAVEATS[name] for name in (*dropped, *response.get("caveats", ())) if name in CAVEATS]


def unused_options(settings: Settings) -> str | None:
    """A warning about options that were set, but are for the other kind of model."""
    flags = ", ".join(str(each.flag) for each, _ in settings.changed() if not settings.suits(each))
    if not flags:
        return None
    if settings.provider == "local":
        hint = " For plain text, give --chat off." if "--endpoint" in flags else ""
        return f"Only API models take {flags}.{hint}"
    return f"Only local models take {flags}: the server decides."


def has_too_few_tokens(prompt: str, count: int) -> bool:
    return SMALLEST_CONTEXT <= count < FEWEST_TOKENS_PER_WORD * len(prompt.split())


def is_sound(cached: Cached, item: Item, settings: Settings) -> bool:
    return bool(cached.batch) or not is_outdated(cached.response, item, settings)


def is_outdated(response: Doc, item: Item, settings: Settings) -> bool:
    """Whether an earlier release's response shows a wrong value that asking again puts right."""
    if settings.provider == "local":
        return False
    if has_too_few_tokens(item.prompt, response.get("usage", {}).get("input", 0)):
        return True
    finish, scores = response.get("finish"), response.get("scores", {})
    if finish in BROKEN_OFF or was_rewritten(response, item.prompt):
        return True
    if not scores:
        left_no_room = finish == "reasoning" or (finish == "length" and not response["output"])
        had_room = is_asked_to_think(settings) or "thinking" in response.get("via", {})
        return left_no_room and not had_room
    if "via" in response:  # Since then, scores have been asked for in the present way.
        return False
    if item.kind != "pair" and any_nested(item.options):
        return True
    whole = all(score is not None and option.isascii() for option, score in scores.items())
    return providers.has_own_defaults(settings) and settings.endpoint != "chat" and not whole


def was_rewritten(response: Doc, prompt: str) -> bool:
    """An earlier release masked the key in replies, even if it was a common word."""
    written = response.get("output", "") + response.get("thinking", "")
    return bool(_MASKED_KEY.search(written)) and "[key]" not in prompt


def from_cache(response: Doc, settings: Settings) -> Doc:
    """With a caveat where a paid value may be wrong, though nothing stored would show it."""
    is_tested = providers.is_users_own(settings)
    if "via" in response or is_tested or not providers.has_own_defaults(settings):
        return response
    applies = {
        "earlier-top-list": "scores" in response and settings.endpoint == "chat",
        "earlier-sampling": "output" in response and settings.sampled,
    }
    names = [name for name in applies if applies[name]]
    return response | {"caveats": response.get("caveats", []) + names} if names else response
