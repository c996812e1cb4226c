"""Where a continuation goes in a text, and which ones an item is scored on."""

import re

from probedeck.prompts.item import Item

SLOT = "⟦_⟧"
"""What `{{ slot }}` prints. It stays in the prompt, so every view and cache key has it."""
BLANK = "___"
"""What later turns see of a slot in a question that has been answered."""
SPANNING = (
    "A continuation and the text beside it share a token, so it has no probability of its own. "
    "Put {{ slot }} where a word starts, and score the whole word."
)


def lone_blank(text: str) -> str | None:
    """The one gap that a text marks in some other way than by a slot. A text that ends as in
    "Answer:" means its answer to go at the end."""
    found = re.findall(r"_{2,}|\[MASK\]|<mask>", text)
    is_placed = SLOT in text or text.rstrip().endswith(":")
    return found[0] if len(found) == 1 and not is_placed else None


def around(text: str, continuation: str = "", gap: str | None = None) -> tuple[str, str]:
    """What stands before a continuation and after it. Without a slot it goes at the end, after a
    chat template's `gap`, or else as a new word."""
    before, slot, after = text.partition(SLOT)
    if slot or continuation[:1].isspace():
        return before, after if after.strip() else ""
    if gap is None:
        gap = " " if text and not text.endswith((" ", "\n")) else ""
    return text + gap, ""


def going_on(text: str, continuation: str = "") -> tuple[str, str]:
    """For a model that reads from left to right. Spaces belong to the token that follows them."""
    before, _ = around(text, continuation)
    context = before.rstrip(" ")
    return context, before[len(context) :] + continuation


def as_answer(token: str) -> str:
    """White space is an answer too, or such items would drop out of the accuracy."""
    return token.strip() or repr(token)


def cloze_golds(item: Item) -> list[str]:
    """Without options, any token can be the answer, and the golds are scored unasked."""
    golds = [item.gold, *item.details.get("also_accept", ())]
    return [] if item.options else list(filter(None, golds))


def continuations_of(item: Item) -> dict[str, bool]:
    return dict.fromkeys(cloze_golds(item), False) | item.continuations
