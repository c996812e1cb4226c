"""Finetuning examples: reading a user's own, dividing them, and finding leaks between the parts."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.item import Item, item_id
from probedeck.prompts.selection import shuffled
from probedeck.prompts.tables.reading import Row, Table, read_table
from probedeck.prompts.tables.roles import NAMES, PAIRS, Roles, Stated, assign_roles, kept_columns
from probedeck.saving import keep_as_input

Example = dict[str, Any]
"""An `input`, its `target`, `factors`, the `origin` that errors name, and maybe a `system`, and
`notes` with its ratings."""
_SPEAKERS = ["system", "user", "assistant"]
VALIDATION_SHARE, LARGEST_VALIDATION = 0.1, 1000


def read_examples(
    path: Path, encoding: str | None = None, columns: Sequence[str] = ()
) -> list[Example]:
    table = read_table(path, NAMES, encoding, columns=columns)
    keep_as_input(path)
    rest = table.columns
    whole = next((name for name, target in PAIRS.items() if {name, target} <= {*rest}), None)
    if "messages" in rest and not whole:
        texts = [_turns(table, row) for row in table.rows]
    else:
        roles = assign_roles(
            table,
            Stated(gold=whole and PAIRS[whole]),
            prompt_from=("instruction", whole) if whole else (),
        )
        texts, rest = list(_by_roles(table, roles)), roles.rest
    kept = kept_columns(table, [name for name in rest if name != "messages"])
    examples = []
    for row, own, (factors, notes) in zip(table.rows, texts, kept, strict=True):
        names = ("input", "target", "system")
        example: Example = {n: (t or "").strip() for n, t in zip(names, own, strict=False)}
        for name in names[:2]:
            if not example[name]:
                raise table.error(row, f"the {name} is empty. Fill it in or remove the row.")
        example |= {"factors": factors, "origin": table.place(row)}
        examples.append(example | ({"notes": notes} if notes else {}))
    return examples


def _by_roles(table: Table, roles: Roles) -> Iterator[list[str | None]]:
    key = roles.key
    if not (roles.prompt and key.gold):
        table.require(["target" if roles.prompt else "input"])
    roles.require_sure("Rename the one to train on as gold.")
    # A mere question is not yet all that the model must see.
    lists_options = key.columns and {*PAIRS, "instruction"}.isdisjoint(roles.prompt)
    for place, row in enumerate(table.rows):
        prompt = roles.prompt_of(row)
        if lists_options:
            marks = [f"{mark}." for mark in key.marks] or repeat("-")
            prompt += "".join(map("\n{} {}".format, marks, key.options[place]))
        yield [prompt, *(table.text(row, name) for name in (key.gold, roles.system) if name)]


def _turns(table: Table, row: Row) -> list[str | None]:
    """The user's, the assistant's, and the system's if there is one."""
    match row.values.get("messages"):
        case [*turns] if all(type(t) is dict and type(t.get("content")) is str for t in turns):
            if [turn.get("role") for turn in turns] in (_SPEAKERS, _SPEAKERS[1:]):
                system = turns[0]["content"] if len(turns) > 2 else table.text(row, "system")
                return [turns[-2]["content"], turns[-1]["content"], *filter(None, [system])]
    raise table.error(
        row,
        "messages must list a user's turn and then an assistant's, after a system turn if any, "
        "each with a role and a text as its content. Longer conversations cannot be trained on.",
    )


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


def _bare_words(example: Example) -> str:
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
    return _shared(seen, held_out, _bare_words, what)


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
