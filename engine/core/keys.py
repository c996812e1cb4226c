"""Cache keys: together they hold everything that can change a response."""

from dataclasses import replace

from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item
from probedeck.store.cache import digest
from probedeck.store.files import Doc


def cache_name(identity: Doc, settings: Settings) -> str:
    always = [identity, settings.mode, settings.max_new_tokens, float(settings.temperature)]
    # --plain is how a user checks the fast path, so it must never be given that path's results.
    plain = {"fast": False} if settings.provider == "local" and not settings.fast else {}
    optional = settings.optional | plain
    if settings.sampler == "1":  # Runs that were made before there was a second name none.
        del optional["sampler"]
    return digest([*always, optional] if optional else always)


def baseline_of(item: Item, settings: Settings) -> Item | None:
    """The item with its neutral prompt, if that is to be scored too."""
    if item.baseline is None or not item.options or settings.mode != "score":
        return None
    return replace(item, id="", prompt=item.baseline, baseline=None)


def request_key(item: Item, repeat: int, settings: Settings) -> str:
    options = [item.kind, item.options] if settings.mode == "score" or settings.until else None
    # Samples must be independent, and a run without the cache must really ask each time.
    separate = settings.sampled or not settings.cache
    draw = [settings.seed, item.id, repeat] if separate else None
    return digest([item.system, item.prompt, options, draw])
