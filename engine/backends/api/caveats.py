"""Why a server's numbers may differ from a local run's, and which cached ones were wrong."""

from typing import cast

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import is_asked_to_think
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store import upgrade
from probedeck.store.cache import Cached

CAVEATS = {
    "unknown-scores": (
        "This server lists only its likeliest tokens. An option that is not listed gets half the "
        "highest probability that it could have, so log-probability differences may be too small. "
        "Where that option could be the best, the record has no answer. Run the model locally to "
        "score every option."
    ),
    "several-tokens": (
        "Some ranked continuations have several tokens, and get the rank of their worst token. To "
        "count only golds of one token, filter the results with --where 'tokens(gold) == 1'."
    ),
    "no-thinking": (
        "Some replies show no thinking although it was asked for. The model may have found none "
        "needed, or the server may hide it."
    ),
    "no-temperature": (
        "The model rejects a temperature, so its replies are sampled at the provider's default "
        "one. Some models take one with --thinking off."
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


def warnings_of(response: Response) -> list[str]:
    dropped = ["no-temperature"] if "temperature" in response.get("adapted", {}) else []
    return [CAVEATS[name] for name in (*dropped, *response.get("caveats", ())) if name in CAVEATS]


def unused_options(settings: Settings) -> str | None:
    """A warning about options that were set, but are for the other kind of model."""
    flags = ", ".join(str(each.flag) for each, _ in settings.changed() if not settings.suits(each))
    if not flags:
        return None
    if settings.provider == "local":
        hint = " For plain text, give --chat off." if "--endpoint" in flags else ""
        return f"Only API models take {flags}, so this run goes without.{hint}"
    return f"Only local models take {flags}, so the server's own setup is used."


def usable(cached: Cached, item: Item, settings: Settings) -> Response | None:
    """The response to serve, or None if it must be asked for again."""
    if cached.batch or settings.provider == "local":
        return cast(Response, cached.response)
    asking = upgrade.Asking(
        is_chat=settings.endpoint == "chat",
        samples=settings.sampled,
        thinks=is_asked_to_think(settings),
        has_own_defaults=providers.has_own_defaults(settings),
        is_retested=providers.is_users_own(settings),
    )
    return cast(Response | None, upgrade.cached_response(cached.response, item.to_doc(), asking))
