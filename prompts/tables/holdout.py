"""Dividing examples between training, validation and test, and finding leaks between them."""

import re
from collections.abc import Callable

from probedeck.errors import InputError
from probedeck.prompts.item import Item, item_id
from probedeck.prompts.selection import shuffled
from probedeck.prompts.tables.examples import Example

VALIDATION_SHARE, LARGEST_VALIDATION = 0.1, 1000


def example_of(item: Item) -> Example:
    example: Example = {"input": item.prompt, "target": item.gold, "origin": f"item {item.id}"}
    optional = {"system": item.system, "kind": "pair" if item.kind == "pair" else None}
    return example | {name: value for name, value in optional.items() if value}


def items_of(examples: list[Example]) -> list[Item]:
    items = (
        Item(
            item_id({name: each[name] for name in ("input", "target", "system") if name in each}),
            each["input"],
            [],
            each["target"],
            each["factors"],
            "text",
            system=each.get("system") or None,
            notes=each.get("notes", {}),
        )
        for each in examples
    )
    return list({item.id: item for item in items}.values())


def seen_as(example: Example) -> str:
    """Examples that share this are one question to a model. A minimal pair is its sentence."""
    sentence = example["target"] if example.get("kind") == "pair" else ""
    return " ".join(f"{example.get('system') or ''} {example['input']} {sentence}".split())


def _roughly(example: Example) -> str:
    return " ".join(re.findall(r"\w+", seen_as(example).casefold())) or seen_as(example)


def split_off(examples: list[Example], seed: int, name: str) -> tuple[list[Example], list[Example]]:
    """Training and validation examples. By input, so that a repeat cannot land on both sides."""
    inputs = shuffled(set(map(seen_as, examples)), seed)
    if len(inputs) < 2:
        raise InputError(
            f"{name} has too few different inputs to keep some back from training. Add more."
        )
    chosen = set(inputs[: max(1, min(LARGEST_VALIDATION, round(len(inputs) * VALIDATION_SHARE)))])
    return (
        [example for example in examples if seen_as(example) not in chosen],
        [example for example in examples if seen_as(example) in chosen],
    )


def leaks(seen: list[Example], held_out: list[Example]) -> str | None:
    what = "overlap with the training or validation data, which inflates the scores"
    return _shared(seen, held_out, seen_as, what)


def near_leaks(seen: list[Example], held_out: list[Example]) -> str | None:
    what = "differ from training inputs only in case or punctuation"
    return _shared(seen, held_out, _roughly, what)


def _shared(
    seen: list[Example], held_out: list[Example], key: Callable[[Example], str], what: str
) -> str | None:
    places = {key(example): example["origin"] for example in seen}
    if not (shared := [example for example in held_out if key(example) in places]):
        return None
    return (
        f"{len(shared):,} held-out inputs {what}. The first is {shared[0]['origin']}, also at "
        f"{places[key(shared[0])]}."
    )
