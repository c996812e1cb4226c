"""Finetuning examples: making them of turns or of items, dividing them, and finding leaks."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from probedeck.errors import InputError
from probedeck.prompts.continuations import SLOT
from probedeck.prompts.conversation import as_output, fill, filled, mark
from probedeck.prompts.item import Item, item_id
from probedeck.prompts.selection import shuffled

Example = dict[str, Any]
"""Turns, stored as an item's are. The `target` is the last reply, and the `input` the user's turn
before it. There may be a `system`, `earlier` messages and a `prefill`. `taught` lists the earlier
messages that carry the loss too, each with the character at which that starts. The `origin` is
what errors name."""
CONTEXT = ("system", "earlier", "prefill")
WHOLE_TEXTS = ("pair", "passage")
"""The kinds of example that are one turn, all of which carries the loss."""
VALIDATION_SHARE, LARGEST_VALIDATION = 0.1, 1000
_PADDING = re.compile(r"\A\s+\Z|\A (?=\S)|(?<=\S) +\Z")
"""The spaces that only part a turn from the next. Line breaks and indentation are text."""


class Turn(NamedTuple):
    role: str
    text: str
    has_loss: bool = False


class EmptyTurn(ValueError):
    pass


def example_from(turns: Sequence[Turn]) -> Example:
    """A ValueError says what is wrong. What follows the last loss teaches nothing, and goes."""
    said = [turn._replace(text=_PADDING.sub("", turn.text)) for turn in turns]
    while said and not said[-1].has_loss:
        said.pop()
    if not said:
        raise EmptyTurn("the assistant's reply is missing")
    for turn in (turn for turn in said if not turn.text and turn.role != "system"):
        raise EmptyTurn(f"the {'input' if turn.role == 'user' else 'target'} is empty")
    example: Example = {"input": "", "target": said.pop().text}
    if not said:
        return example | {"kind": "passage"}
    system = said.pop(0).text if said[0].role == "system" else ""
    begun = said and said[-1].role == "assistant" and not said[-1].has_loss
    prefill = said.pop().text if begun else ""
    roles = " ".join(turn.role for turn in said)
    if not re.fullmatch(r"(assistant )?(user assistant )*user", roles):
        raise ValueError(
            "after any system turn, the user and the assistant must take turns. Join or move those "
            "that do not."
        )
    example["input"] = said.pop().text
    earlier = [{"role": turn.role, "content": turn.text} for turn in said]
    # An opening greeting answers nothing, so no run would ever ask for it.
    taught = [[place, 0] for place, turn in enumerate(said) if place and turn.has_loss]
    optional = {"system": system, "earlier": earlier, "prefill": prefill, "taught": taught}
    return example | {name: value for name, value in optional.items() if value}


def replies_of(example: Example) -> Iterator[Example]:
    """Each turn that carries the loss, as an example of its own with all that came before it."""
    earlier = example.get("earlier", [])
    for place, start in example.get("taught", ()):
        reply = earlier[place]["content"]
        own = {"earlier": earlier[: place - 1], "input": earlier[place - 1]["content"]}
        yield example | own | {"prefill": reply[:start], "target": _PADDING.sub("", reply[start:])}
    yield example


def target_of(item: Item) -> str | None:
    return item.prompt if item.kind == "passage" else item.gold


def example_of(item: Item) -> Example:
    """The golds of the model's earlier turns stand in for what it would have said."""
    if SLOT in item.prompt + item.prefill:
        raise InputError("A finetune teaches a reply to a whole prompt. Take {{ slot }} out.")
    said, taught = dict[str, str](), []
    for name, turn in item.turns.items():
        if gold := turn["gold"]:
            said |= {mark(name, "answer"): gold, mark(name, "output"): as_output(turn, gold)}
        place, ending = len(turn.get("earlier", ())) + 1, mark(name, "output")
        if place < len(item.earlier) and (reply := item.earlier[place]["content"]).endswith(ending):
            taught.append([place, len(fill(reply.removesuffix(ending), said))])
    asked = filled(item.to_doc(), said)
    optional = {name: asked.get(name) for name in CONTEXT} | {"taught": taught}
    optional["kind"] = item.kind if item.kind in WHOLE_TEXTS else None
    prompt = "" if item.kind == "passage" else asked["prompt"]
    example: Example = {"input": prompt, "target": target_of(item), "origin": f"item {item.id}"}
    return example | {name: value for name, value in optional.items() if value}


def items_of(examples: list[Example]) -> list[Item]:
    """Each asks for its example's last reply, or is a passage to score."""
    items = {}
    for each in examples:
        key = item_id({n: each[n] for n in ("input", "target", "file", *CONTEXT) if n in each})
        if each.get("kind") == "passage":
            item = Item(key, each["target"], [], None, each["factors"], "passage")
        else:
            context = {name: each[name] for name in CONTEXT if name in each}
            gold = each["target"].strip()  # As the answers are, with which it is compared.
            item = Item(key, each["input"], [], gold, each["factors"], "text", **context)
        item.notes, items[key] = each.get("notes", {}), item
    return list(items.values())


def seen_as(example: Example) -> str:
    """Examples that share this are one question to a model. A whole text is its own question."""
    earlier = [message["content"] for message in example.get("earlier", ())]
    last = example["target"] if example.get("kind") in WHOLE_TEXTS else example.get("prefill", "")
    return " ".join(
        " ".join([example.get("system") or "", *earlier, example["input"], last]).split()
    )


def _bare_words(example: Example) -> str:
    return " ".join(re.findall(r"\w+", seen_as(example).casefold())) or seen_as(example)


def split_off(examples: list[Example], seed: int, name: str) -> tuple[list[Example], list[Example]]:
    """Training and validation examples. By input, so that a repeat cannot land on both sides."""
    inside = {seen_as(reply) for each in examples for reply in [*replies_of(each)][:-1]}
    inputs = shuffled(set(map(seen_as, examples)) - inside, seed)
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
    places = {key(reply): each["origin"] for each in seen for reply in replies_of(each)}
    if not (shared := [example for example in held_out if key(example) in places]):
        return None
    return (
        f"{len(shared):,} held-out inputs {what}. The first is {shared[0]['origin']}, also at "
        f"{places[key(shared[0])]}."
    )
