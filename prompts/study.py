"""A study, and the items that it makes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice, product, zip_longest
from math import prod
from typing import Any

from probedeck.errors import InputError, suggest
from probedeck.prompts.data import Data
from probedeck.prompts.design import Design, plain
from probedeck.prompts.item import Item, Kind, Value, item_id, spell
from probedeck.prompts.limits import LARGEST_FILE, MOST_ITEMS
from probedeck.prompts.rules import Rules
from probedeck.prompts.selection import (
    Selection,
    Where,
    balanced_order,
    gold_classes,
    matches,
    resolve_where,
    shuffle_key,
    shuffled,
)
from probedeck.prompts.source import Source
from probedeck.prompts.tables import parse_options
from probedeck.prompts.templating import Template

Cell = dict[str, Any]
"""One level of each factor, and the columns of a data row if the study has data."""


@dataclass
class Wording:
    """One of a study's named templates."""

    prompt: Template
    system: Template | None = None
    restore: str | None = None
    """The column that maps words of the output back to whole phrases."""
    reverse_options: bool = False


@dataclass
class Study:
    source: Source
    name: str
    description: str
    kind: Kind
    design: Design
    data: Data | None
    data_path: str | None
    constants: dict[str, Any]
    variables: dict[str, Template]
    templates: dict[str, Wording]
    options: list[Template] | str
    """Templates, or the name of the column that lists the options."""
    counterbalance: str | None
    gold: Template
    label: Template | None
    heuristics: dict[str, Template]
    balance_by: list[str]
    group_by: list[str]
    stratify_by: list[str]
    max_new_tokens: int
    rules: Rules
    finetune: dict[str, Any]
    _last_order: tuple[tuple[Where, int], list[tuple[str, Cell]]] | None = None
    """Kept because the editor selects again at every keystroke."""

    @cached_property
    def levels(self) -> dict[str, list[Value]]:
        rows = self.data.rows.values() if self.data else ()
        return {
            name: list(dict.fromkeys(row[name] for row in rows))
            for name in (self.data.factors if self.data else ())
        } | {name: factor.levels for name, factor in self.design.factors.items()}

    @property
    def names(self) -> list[str]:
        """Everything that a template can name."""
        columns = self.data.columns if self.data else []
        parts = (columns, self.design.factors, self.constants, self.variables, ("options", "gold"))
        return list(dict.fromkeys(name for part in parts for name in part))

    @property
    def is_huge(self) -> bool:
        return self.size() > MOST_ITEMS

    def size(self, where: Where | None = None) -> int:
        where = resolve_where(where or {}, self.levels)
        return len(self._rows(where)) * Design(self.design.factors, where).size()

    def template_name(self, name: str | None) -> str:
        """The given name, checked, or else the study's first template."""
        if name is None:
            return next(iter(self.templates))
        if name not in self.templates:
            raise InputError(
                f"{self.name} has no template {name!r}. {suggest(name, self.templates)}"
            )
        return name

    def select(self, selection: Selection) -> dict[str, Cell]:
        """The chosen cells by item id, in the order in which a run takes them."""
        where = resolve_where(selection.where, self.levels)
        size = self.size(where)
        if not size:
            raise InputError(
                f"No item of {self.name} has these levels together. Loosen the filter."
            )
        if selection.sample is not None and selection.sample < 1:
            raise InputError("A sample needs at least one item.")
        ordered: Iterator[tuple[str, Cell]]
        if size <= MOST_ITEMS:
            ordered = iter(self._in_order(where, selection.seed))
        elif selection.sample is not None and selection.sample <= MOST_ITEMS:
            ordered = self._draw(where, selection.seed)
        else:
            raise InputError(
                f"{self.name} has {size:,} items, and the limit is {MOST_ITEMS:,}. "
                "Take part of it with --sample N or --where."
            )
        if selection.balance:
            ordered = self._balanced(list(islice(ordered, MOST_ITEMS)))
        return dict(islice(ordered, selection.sample))

    def _in_order(self, where: Where, seed: int) -> list[tuple[str, Cell]]:
        known = self._last_order
        if known is None or known[0] != (where, seed):
            crossed = product(self._rows(where), Design(self.design.factors, where).cells())
            cells = dict(self._join(*pair) for pair in crossed)
            order = balanced_order(cells, self.stratify_by, seed)
            known = self._last_order = (where, seed), [(key, cells[key]) for key in order]
        return known[1]

    def _balanced(self, cells: list[tuple[str, Cell]]) -> Iterator[tuple[str, Cell]]:
        contexts = [self.context(cell) for _, cell in cells]
        classes: dict[str, list[tuple[str, Cell]]] = {}
        golds = gold_classes([(context["options"], context["gold"]) for context in contexts])
        for pair, gold in zip(cells, golds, strict=True):
            classes.setdefault(gold, []).append(pair)
        return (pair for turn in zip(*classes.values(), strict=False) for pair in turn)

    def _rows(self, where: Where) -> list[str | None]:
        if self.data is None:
            return [None]
        own = {name: values for name, values in where.items() if name in self.data.factors}
        return [key for key, row in self.data.rows.items() if matches(row, own)]

    def _join(self, row: str | None, cell: Cell) -> tuple[str, Cell]:
        if self.data is None or row is None:
            return item_id(cell), cell
        return item_id({**cell, "": row}), {**self.data.rows[row], **cell}

    def _draw(self, where: Where, seed: int) -> Iterator[tuple[str, Cell]]:
        """Cells from each stratum in turn, without listing the design."""

        def stream(stratum: Where) -> Iterator[tuple[str, Cell]]:
            rows, design = self._rows(stratum), Design(self.design.factors, stratum)
            size, seen = len(rows) * design.size(), set[int]()
            for attempt in count():
                if len(seen) == size:
                    return
                index = int.from_bytes(shuffle_key(seed, (sorted(stratum.items()), attempt))) % size
                if index not in seen:
                    seen.add(index)
                    yield self._join(rows[index % len(rows)], design.cell_at(index // len(rows)))

        choices = [where.get(n) or list(map(spell, self.levels[n])) for n in self.stratify_by]
        if prod(map(len, choices)) > MOST_ITEMS // 100:
            raise self.source.error(
                ("stratify_by",),
                f"so large a design can have {MOST_ITEMS // 100:,} strata. Name fewer factors.",
            )
        streams = [
            stream(where | {n: [level] for n, level in zip(self.stratify_by, levels, strict=True)})
            for levels in shuffled(product(*choices), seed)
        ]
        return (pair for turn in zip_longest(*streams) for pair in turn if pair)

    def items(self, selection: Selection | None = None) -> Iterator[Item]:
        selection = selection or Selection()
        wording = self.templates[self.template_name(selection.template)]
        return self._rendered(self.select(selection), wording)

    def _rendered(self, cells: dict[str, Cell], wording: Wording) -> Iterator[Item]:
        length = 0
        for key, cell in cells.items():
            yield (item := self.item(key, cell, wording))
            texts = (item.prompt, item.system, item.label, item.gold, *item.options)
            if (length := length + sum(map(len, filter(None, texts)))) > LARGEST_FILE:
                raise InputError(
                    f"The items of {self.name} hold over {LARGEST_FILE >> 30} GiB of text, which "
                    "is the limit. Take part of them with --sample N or --where."
                )

    def item(self, key: str, cell: Cell, wording: Wording) -> Item:
        context = self.context(cell, wording.reverse_options)
        details = dict(cell["details"]) if isinstance(cell.get("details"), dict) else {}
        if wording.restore:
            details["restore"] = cell[wording.restore]
        return Item(
            key,
            wording.prompt.render(context),
            list(context["options"]),
            context["gold"],
            {name: plain(cell[name]) for name in self.levels},
            self.kind,
            self.label.render(context) if self.label else None,
            wording.system.render(context) if wording.system else None,
            details,
        )

    def context(self, cell: Mapping[str, Any], reverse_options: bool = False) -> dict[str, Any]:
        context = {**self.constants, **cell}
        for name, variable in self.variables.items():
            context[name] = variable.render(context)
        options = self._options(context)
        turn = cell[self.counterbalance] if self.counterbalance else 0
        if turn is True:
            options.reverse()
        elif turn:
            options = options[turn % len(options) :] + options[: turn % len(options)]
        context["options"] = tuple(options)
        gold = self.gold.render(context).strip()
        if options and gold not in options:
            same = [option for option in options if option.casefold() == gold.casefold()]
            if len(same) != 1:
                problem = f"{gold!r} is not one of the options {options}, in {cell!r:.200}."
                raise self.gold.blame(problem, 1)
            gold = same[0]
        context["gold"] = gold
        if reverse_options:
            context["options"] = tuple(reversed(options))
        return context

    def _options(self, context: Mapping[str, Any]) -> list[str]:
        if isinstance(self.options, str):
            listed = context[self.options]
        else:
            listed = [option.render(context) for option in self.options]
        try:
            options = parse_options(listed)
            if not options and self.kind != "text":
                raise ValueError(listed)
        except ValueError:
            raise self.source.error(
                ("options",),
                f"an item needs two or more different options, and one has {listed!r}.",
            ) from None
        return options
