"""A few of a run's items that show all the ways in which a tokenizer could trip over it."""

from collections.abc import Sequence

from probedeck.engine.core.backend import Request
from probedeck.engine.core.options import any_nested
from probedeck.prompts.item import Item

MOST_NESTED = 200


def telling_examples(items: Sequence[Item]) -> list[Request]:
    """The longest, the first of each shape and with each character, and those with nested
    options. With these a backend can say what it will do, even if the cache then answers all."""
    chosen = [max(items, key=lambda item: len(item.prompt))] if items else []
    shapes: set[tuple[str, bool, bool]] = set()
    in_prompts: set[str] = set()
    in_options: set[str] = set()
    nested: set[tuple[str, ...]] = set()
    for item in items:
        known = len(shapes), len(in_prompts), len(in_options), len(nested)
        shapes.add((item.kind, bool(item.prompt), bool(item.system)))
        in_prompts.update(item.prompt, item.system or "")
        in_options.update(*item.options)
        if item.kind == "choice" and len(nested) < MOST_NESTED and any_nested(item.options):
            nested.add(tuple(item.options))
        if known != (len(shapes), len(in_prompts), len(in_options), len(nested)):
            chosen.append(item)
    return [Request(item.id, item.prompt, item.options, item.system, item.kind) for item in chosen]
