"""Slips that spoil a few items and leave the rest sound, so that every item must be looked at."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.continuations import cloze_golds, lone_blank
from probedeck.prompts.item import spell
from probedeck.prompts.selection import grouped
from probedeck.prompts.study.sampling import Cell
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.turns import Wording
from probedeck.prompts.tables.dataset import AS_TYPED, Data
from probedeck.prompts.templates.rendering import Template
from probedeck.prompts.values.as_typed import Typed, is_text
from probedeck.prompts.values.cells import MISSING, PLACE, meaning

_MARK = "\ue000"
"""Stands in for a text, to show where a template prints it."""


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    remedy: str
    template: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    selection: dict[str, Any] = field(default_factory=dict)
    flag: str = ""
    """The one that makes the change. The editor has a key for that instead."""

    def __str__(self) -> str:
        return f"{self.message} To fix it, {self.remedy}{self.flag and f' ({self.flag})'}."

    @property
    def fixable(self) -> bool:
        return self.template is not None or bool(self.settings or self.selection)


def find_slips(
    study: Study, wording: Wording, cells: Mapping[str, Cell], mode: str | None = None
) -> Iterator[Finding]:
    if mode == "score" or (not mode and study.needs_scores):
        yield from islice(_unscored_blanks(study, wording, cells), 1)
    templates = [*wording.texts, study.gold, *study.variables.values()]
    templates += [] if isinstance(study.options, str) else study.options
    templates += [] if isinstance(study.regions, str) else study.regions.values()
    named = {name for each in templates if each for name in each.names}
    printed = {name for each in templates if each for name in {*each.names} - each.only_tested}
    blanks: dict[str, list[Cell]] = defaultdict(list)
    shows = wording.shows_demonstrations or "demonstrations" in named
    table = wording.demonstrations.data if wording.demonstrations and shows else None
    others = _as_cells(table, cells) if table and table is not study.data else []
    for cell in (*cells.values(), *others):
        for name, text in cell.get(AS_TYPED, {}).items():
            if name in named and _prints_blank(study, wording, cell, name, text):
                blanks[name].append(cell)
    checked = f"{len(cells):,} items" + (f" and {len(others):,} demonstrations" if others else "")
    for name, found in blanks.items():
        first = min(found, key=_in_file)
        text = first[AS_TYPED][name].strip()
        yield Finding(
            "missing-value",
            f"In {len(found):,} of {checked}, {name} is printed though it has no value: "
            f"it is {repr(text) if text else 'empty or absent'} at {first[PLACE]}.",
            f"fill it in, or if that is meant, write {{{{ {name} or {text!r} }}}}",
        )
    for template in filter(None, templates):
        for name in sorted(template.only_tested - printed):
            _refuse_if_always_true(study, template, name, cells.values())
    for name in study.item_by:
        if found := [cell for cell in cells.values() if meaning(spell(cell[name])) is None]:
            first = min(found, key=_in_file)
            raise study.source.error(
                ("item_by",),
                f"{len(found):,} of {len(cells):,} rows have no {name}, and would count as one "
                f"item, as at {first.get(PLACE, 'the level ' + repr(first[name]))}. Fill it "
                "in on every row, or leave those rows out with --where.",
            )
    if table and others and table.caveat:
        yield Finding("demonstration-table", table.caveat, "look at the table of demonstrations")
    if wording.demonstrations and shows:
        harms = grouped(cells, (_harm(study, wording, cell) for cell in cells.values()))
        for harm, keys in harms.items():
            if harm:
                yield Finding(
                    "own-demonstration",
                    f"In {len(keys):,} of {len(cells):,} items, a demonstration is the item "
                    f"itself, {harm}. The first is {keys[0]}.",
                    "give demonstrations that are not among the items",
                )


def _unscored_blanks(
    study: Study, wording: Wording, cells: Mapping[str, Cell]
) -> Iterator[Finding]:
    for key, cell in islice(cells.items(), 20):
        item = study.item(key, cell, wording)
        if cloze_golds(item) and not item.prefill and (blank := lone_blank(item.prompt)):
            name = next((n for n in wording.prompt.names if blank in str(cell.get(n))), None)
            slot = f"{name} | replace('{blank}', slot)" if name else "slot"
            yield Finding(
                "unscored-blank",
                f"The prompt has the gap {blank}, but the gold is scored at the prompt's end.",
                f"write {{{{ {slot} }}}} in the template",
            )


def _in_file(cell: Cell) -> tuple[str, int]:
    """Items come shuffled. A row's place ends in its number."""
    file, _, number = cell.get(PLACE, "0").rpartition(" ")
    return file, int(number)


def _as_cells(table: Data, cells: Mapping[str, Cell]) -> list[Cell]:
    """Each demonstration as if it were an item, in the columns that the two share."""
    return [
        cell | {PLACE: row[PLACE], AS_TYPED: {n: row[AS_TYPED].get(n, v) for n, v in own}}
        for cell in islice(cells.values(), 1)
        for row in table.rows.values()
        if (own := cell.get(AS_TYPED, {}).items()) and AS_TYPED in row
    ]


def _refuse_if_always_true(
    study: Study, template: Template, name: str, cells: Iterable[Cell]
) -> None:
    """A few words of which only the truth is asked are answers that we do not know, like `ja`."""
    if name in study.variables:
        values = [study.context(cell)[name] for cell in islice(cells, 500)]
    elif study.data and name in study.data.meanings:
        texts = {spell(row.get(name)) for row in study.data.rows.values()}
        values = [study.data.meanings[name].meaning(text) for text in texts]
    else:
        values = study.levels.get(name, [])
    words = sorted(set(map(str, values)))
    if 2 <= len(words) <= 3 and all(is_text(value) and value for value in values):
        raise template.blame(
            f"{name} is tested, but is true for each of {words!r:.100}. Compare it, as in "
            f"{name} == {words[0]!r:.30}.",
            1,
        )


def _texts(study: Study, wording: Wording, cell: Cell) -> list[str]:
    """All that the template says, and then the gold and the options."""
    context = study.context(cell, wording)
    prompt = "\n".join(text for turn, text in wording.messages(context) if turn.text)
    prompt = " ".join([prompt, *study.region_texts(context, wording).values()])
    return [prompt, context["gold"] or "", *context["options"]]


def _prints_blank(study: Study, wording: Wording, cell: Cell, name: str, text: object) -> bool:
    if not isinstance(text, str) or text.strip() not in MISSING:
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


def _harm(study: Study, wording: Wording, cell: Cell) -> str | None:
    """A draw compares columns, and so misses a question that only the template puts together,
    or one that comes again with other wrong options or another follow-up."""
    shown = (context := study.context(cell, wording))["demonstrations"]
    if (table := wording.demonstrations) and len(shown) < table.wanted(cell):
        return "so it is left out, and those items have fewer demonstrations than the others"
    if table and table.data and study.data and {*study.data.columns} <= {*table.data.columns}:
        shown = [each for each in shown if each.get("gold") == context["gold"]]
    is_given_away = shown and _repeats(study, wording, cell, shown)
    return "which gives its answer away" if is_given_away else None


def _repeats(study: Study, wording: Wording, cell: Cell, shown: list[object]) -> bool:
    """Whether the prompt still holds a shown demonstration's words once those are marked out."""
    originals: dict[str, tuple[int, str, str]] = {}

    def masked(value: object, number: int, column: str = "") -> object:
        if isinstance(value, dict):
            return {name: masked(each, number, name) for name, each in value.items()}
        if not isinstance(value, str):
            return value
        originals[mark := f"{_MARK}{len(originals)}{_MARK}"] = number, column, value
        return mark

    marks = [masked(each, n) for n, each in enumerate(shown)]
    try:
        prompt, *answers = _texts(study, wording, cell | {"demonstrations": marks})
    except InputError:  # The template looks something up by a demonstration's words.
        return False
    is_repeated: dict[tuple[int, bool], list[bool]] = defaultdict(list)
    for mark, (number, column, text) in originals.items():
        text = min((text.strip().removesuffix(answer).strip() for answer in answers), key=len)
        if text and mark in prompt:
            found = text in prompt and bool(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", prompt))
            is_repeated[number, False].append(found)
            # A worked example has more than the item, so the fields that they share count alone.
            if column in wording.prompt.names:
                is_repeated[number, True].append(found)
    return any(map(all, is_repeated.values()))
