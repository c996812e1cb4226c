"""A study's items under changes of format and wording."""

import re
from collections.abc import Callable
from dataclasses import replace

from probedeck.prompts.conversation import opening, texts_of, with_opening
from probedeck.prompts.item import Item
from probedeck.prompts.passages import join_regions
from probedeck.prompts.study.sampling import Cell
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.turns import Wording

_LABEL = re.compile(r"^([^\W\d][\w ]{0,20}):( |$)", re.M)
_CHANGES: dict[str, Callable[[str], str]] = {
    "blank lines between lines": lambda text: re.sub(r"\n+", "\n\n", text),
    "all on one line": lambda text: re.sub(r"\n+", " ", text),
    "a dash after labels": lambda text: _LABEL.sub(r"\1 -\2", text),
    "a line break after labels": lambda text: _LABEL.sub(r"\1:\n", text),
    "two spaces after labels": lambda text: _LABEL.sub(r"\1:\2\2", text),
    "a space at the end": lambda text: text.rstrip(" ") + " ",
    "no space at the end": lambda text: text.rstrip(" "),
    "LABELS IN CAPITALS": lambda text: _LABEL.sub(lambda label: label[0].upper(), text),
    "labels in lower case": lambda text: _LABEL.sub(lambda label: label[0].lower(), text),
}


def _changed(item: Item, change: Callable[[str], str]) -> Item:
    """Of a passage, only the context before its regions is the template's to change."""
    if item.kind != "passage":
        return with_opening(item, change(opening(item.to_doc())))
    first = min((start for start, _ in item.regions.values()), default=0)
    if not (context := item.prompt[:first].rstrip(" ")).strip():
        return item
    texts = {
        name: item.prompt[start - 1 if item.prompt[:start].endswith(" ") else start : end]
        for name, (start, end) in item.regions.items()
    }
    prompt, regions = join_regions(change(context), texts)
    return replace(item, prompt=prompt, regions=regions)


def variants(study: Study, wording: Wording, cells: dict[str, Cell]) -> dict[str, list[Item]]:
    """The items under each change of format that alters them. Changes apply to the rendered
    prompts, so they cannot break a template."""
    items = [study.item(key, cell, wording) for key, cell in cells.items()]
    changed = {
        name: [_changed(item, change) for item in items] for name, change in _CHANGES.items()
    }
    flipped = replace(wording, reverse_options=True)
    changed["options in reverse order"] = [study.item(k, c, flipped) for k, c in cells.items()]
    prompts = list(map(texts_of, items))
    return {name: own for name, own in changed.items() if list(map(texts_of, own)) != prompts}
