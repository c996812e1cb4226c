"""Cache keys: together they hold everything that can change a response."""

from probedeck.engine.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.cache import digest
from probedeck.store.files import Doc


def cache_name(identity: Doc, settings: Settings) -> str:
    return digest([identity, settings.mode, settings.max_new_tokens, float(settings.temperature)])


def request_key(item: Item, repeat: int, settings: Settings) -> str:
    options = [item.kind, item.options] if settings.mode == "score" else None
    # Samples must be independent, and a run without the cache must really ask each time.
    separate = settings.sampled or not settings.cache
    draw = [settings.seed, item.id, repeat] if separate else None
    return digest([item.system, item.prompt, options, draw])
