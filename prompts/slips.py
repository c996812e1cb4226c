"""Slips that spoil a few items and leave the rest sound, so that every item must be looked at."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from probedeck.errors import InputError
from probedeck.prompts.cells import PLACE, Typed, is_number, meaning
from probedeck.prompts.data import AS_TYPED
from probedeck.prompts.item import spell
from probedeck.prompts.study import AS_LISTED, Cell, Study, Wording

_MARK = "\ue000"
"""Stands in for a text, to show where a template prints it."""


class Slip(NamedTuple):
    code: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.message} To fix it, {self.remedy}."


def find_slips(study: Study, wording: Wording, cells: Mapping[str, Cell]) -> Iterator[Slip]:
    templates = [wording.prompt, wording.system, study.gold, *study.variables.values()]
    templates += [] if isinstance(study.options, str) else study.options
    templates += [] if isinstance(study.regions, str) else study.regions.values()
    named = {name for each in templates if each for name in each.names}
    blanks: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells.values():
        for name, text in cell.get(AS_TYPED, {}).items():
            if name in named and _prints_blank(study, wording, cell, name, text):
                blanks[name].append(cell)
    for name, found in blanks.items():
        text = found[0][AS_TYPED][name].strip()
        yield Slip(
            "missing-value",
            f"In {len(found):,} of {len(cells):,} items, {name} is printed though it has no value: "
            f"it is {repr(text) if text else 'empty or absent'} at {found[0][PLACE]}.",
            f"fill it in, or if that is meant, write {{{{ {name} or {text!r} }}}}",
        )
    for name in sorted({name for each in templates if each for name in each.tested}):
        values = {spell(cell.get(name)) for cell in cells.values()}
        if len(values) == 2 and all(isinstance(meaning(value), str) for value in values):
            one, other = sorted(values)
            yield Slip(
                "always-true",
                f"A template tests whether {name} is true, and both {one!r} and {other!r} are.",
                f"compare it, as in {name} == {other!r}",
            )
    for name in study.item_by:
        if found := [cell for cell in cells.values() if meaning(spell(cell[name])) is None]:
            yield Slip(
                "missing-item",
                f"{len(found):,} of {len(cells):,} rows have no {name}, so they count as one item. "
                f"The first is at {found[0].get(PLACE, 'the level ' + repr(found[0][name]))}.",
                "fill it in on every row",
            )
    if moved := sum(_gold_moves(study, cell) for cell in cells.values()):
        yield Slip(
            "moving-gold",
            f"In {moved:,} of {len(cells):,} items, reordering the options changes the gold.",
            f"write {AS_LISTED} for options in the gold, unless a place in the list is the answer",
        )
    if differing := _differing_as_numbers(study, wording, cells.values()):
        yield Slip(
            "number-as-text",
            f"In {differing:,} of {len(cells):,} items, a variable that holds a number is used as "
            "text, so that 5 * 2 is 55 and 0 is true.",
            "write x | int or x | float for the number, or (x ~ '') if the text is meant",
        )
    if "demonstrations" in named & study.constants.keys():
        shown = [key for key, cell in cells.items() if _demonstrates_itself(study, wording, cell)]
        if shown:
            yield Slip(
                "own-demonstration",
                f"In {len(shown):,} of {len(cells):,} items, a demonstration is the item itself, "
                f"which gives its answer away. The first is {shown[0]}.",
                "write demonstrations that are not among the items",
            )


def _gold_moves(study: Study, cell: Cell) -> bool:
    turn = study.counterbalance
    if not (turn and study.gold and "options" in study.gold.names and cell[turn]):
        return False
    return bool(study.context(cell)["gold"] != study.context(cell | {turn: 0})["gold"])


def _differing_as_numbers(study: Study, wording: Wording, cells: Collection[Cell]) -> int:
    # Most variables are sentences, and a few items show that.
    first = map(study.context, islice(cells, 500 if study.variables else 0))
    if not any(is_number(context[name]) for context in first for name in study.variables):
        return 0
    count = 0
    for cell in cells:
        with suppress(InputError):  # Then only the text can have been meant.
            count += _texts(study, wording, cell) != _texts(study, wording, cell, numbers=True)
    return count


def _texts(study: Study, wording: Wording, cell: Cell, numbers: bool = False) -> list[str]:
    """The prompt with its system prompt, and then the gold and the options."""
    context = study.context(cell, numbers=numbers)
    prompt = "\n".join(part.render(context) for part in (wording.system, wording.prompt) if part)
    prompt = " ".join([prompt, *study.region_texts(context, wording).values()])
    return [prompt, context["gold"] or "", *context["options"]]


def _prints_blank(study: Study, wording: Wording, cell: Cell, name: str, text: object) -> bool:
    if not isinstance(text, str) or meaning(text) is not None:
        return False
    if study.regions and not text.strip():  # An empty region is usual, and counts 0.
        return False
    marked = Typed(_MARK)
    marked.meaning = None
    with suppress(InputError):
        texts = _texts(study, wording, cell | {AS_TYPED: cell[AS_TYPED] | {name: marked}})
        # If more than the mark differs, the template has its own way of leaving a blank out.
        restored = [each.replace(_MARK, text).casefold().split() for each in texts]
        real = [each.casefold().split() for each in _texts(study, wording, cell)]
        return _MARK in "".join(texts) and restored == real
    return False


def _demonstrates_itself(study: Study, wording: Wording, cell: Cell) -> bool:
    """Whether the prompt still holds a shown demonstration's words once those are marked out."""
    originals: dict[str, tuple[int, str, str]] = {}

    def masked(value: object, number: int, field: str = "") -> object:
        if isinstance(value, dict):
            return {name: masked(each, number, name) for name, each in value.items()}
        if not isinstance(value, str):
            return value
        originals[mark := f"{_MARK}{len(originals)}{_MARK}"] = number, field, value
        return mark

    marks = [masked(each, n) for n, each in enumerate(study.constants["demonstrations"])]
    try:
        prompt, *answers = _texts(study, wording, cell | {"demonstrations": marks})
    except InputError:  # The template looks something up by a demonstration's words.
        return False
    is_repeated: dict[tuple[int, bool], list[bool]] = defaultdict(list)
    for mark, (number, field, text) in originals.items():
        text = min((text.strip().removesuffix(answer).strip() for answer in answers), key=len)
        if text and mark in prompt:
            found = bool(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", prompt))
            is_repeated[number, False].append(found)
            # A worked example has more than the item, so the fields that they share count alone.
            if field in wording.prompt.names:
                is_repeated[number, True].append(found)
    return any(map(all, is_repeated.values()))
