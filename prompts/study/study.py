"""A study: which of its cells a run takes, in what order, and their items."""

from collections.abc import Iterator
from functools import cached_property

from probedeck.errors import InputError
from probedeck.prompts.files.limits import LARGEST_FILE, MOST_ITEMS
from probedeck.prompts.item import Item, spell
from probedeck.prompts.selection import Selection, Where, resolve_where
from probedeck.prompts.study.crossing import Crossing
from probedeck.prompts.study.definition import Definition
from probedeck.prompts.study.design import plain
from probedeck.prompts.study.filtering import Filter
from probedeck.prompts.study.sampling import (
    ROW,
    SEED,
    Cell,
    Cells,
    Population,
    check_sample,
    in_order,
)
from probedeck.prompts.values.cells import comma_details

MOST_CONDITIONS = 1_000
"""Of a row that a sample takes whole."""


class Study(Definition):
    @cached_property
    def _crossing(self) -> Crossing:
        return Crossing(self.source, self.design, self.data)

    @cached_property
    def is_huge(self) -> bool:
        return self.size() > MOST_ITEMS

    def size(self, where: Where | None = None) -> int:
        return self._crossing.size(resolve_where(where or {}, self.levels))

    def items(self, selection: Selection | None = None) -> Iterator[Item]:
        selection, length = selection or Selection(), 0
        wording = self.templates[self.template_name(selection.template)]
        for key, cell in self.select(selection).items():
            yield (item := self.item(key, cell, wording))
            texts = (item.prompt, item.system, item.label, item.gold, *item.options)
            if (length := length + sum(map(len, filter(None, texts)))) > LARGEST_FILE:
                raise InputError(
                    f"The items of {self.name} hold over {LARGEST_FILE >> 30} GiB of text, which "
                    "is the limit. Take part of them with --sample N or --where."
                )

    def select(self, selection: Selection, whole_rows: bool = True) -> Cells:
        """The chosen cells by item id, in the order in which a run takes them. A check that must
        see many rows for little work can do without `whole_rows`."""
        return self.population(selection, whole_rows).take(selection.sample)

    def population(self, selection: Selection, whole_rows: bool = True) -> Population:
        """What the selection's sample is taken from."""
        check_sample(selection.sample)
        by_row = whole_rows and self._samples_rows
        sample = selection.sample if self.is_huge else None
        key = repr((selection.where, selection.seed, selection.balance, sample))
        if (known := self._populations.get(by_row)) is None or known[0] != key:
            cells = self._ordered(selection, by_row)
            for cell in cells.values() if selection.seed else ():
                cell[SEED] = selection.seed
            known = self._populations[by_row] = key, self.among(cells, by_row, selection.balance)
        return known[1]

    def among(self, cells: Cells, whole_rows: bool = True, balance: bool = False) -> Population:
        """These cells, for samples of whole items."""
        if balance and not self.gold:
            raise InputError(f"{self.name} has no gold to balance. Leave out --balance.")
        contexts = ((key, self.context(cell)) for key, cell in cells.items())
        golds = {key: (own["options"], own["gold"]) for key, own in contexts} if balance else None
        together = self.item_by or ([ROW] if whole_rows and self._samples_rows else [])
        return Population(cells, self.stratify_by, together, golds)

    @cached_property
    def _populations(self) -> dict[bool, tuple[str, Population]]:
        """The last of each kind is kept, because the editor selects again at every keystroke."""
        return {}

    @cached_property
    def _samples_rows(self) -> bool:
        """Whether a row has several conditions, which a sample takes together."""
        crossed = self.design.factors
        are_few = self.design.size() <= MOST_CONDITIONS
        return bool(self.data and crossed and are_few) and crossed.keys().isdisjoint(self.item_by)

    def _ordered(self, selection: Selection, by_row: bool) -> Cells:
        levels = {name: own for name, own in selection.where.items() if name in self.levels}
        others = {name: own for name, own in selection.where.items() if name not in levels}
        where, seed, crossing = resolve_where(levels, self.levels), selection.seed, self._crossing
        strata = [n for n in self.stratify_by if not (by_row and n in self.design.factors)]
        if (size := crossing.size(where)) <= MOST_ITEMS:
            if cells := size and self.passing(crossing.cells(where), others):
                return in_order(cells, strata, seed, by_row)
            raise InputError(
                f"No item of {self.name} has these levels together. Loosen the filter."
            )
        each = crossing.conditions(where) if by_row else 1
        if self.item_by or others or (selection.sample or size) * each > MOST_ITEMS:
            raise InputError(
                f"{self.name} has {size:,} items, and the limit is {MOST_ITEMS:,}. Take part of it "
                f"with --where on its factors{'' if self.item_by or others else ', or --sample N'}."
            )
        number = MOST_ITEMS // each if selection.balance else selection.sample or 0
        if by_row:
            return crossing.draw_rows(where, seed, strata, number)
        spelled = {n: where.get(n) or list(map(spell, self.levels[n])) for n in strata}
        return crossing.draw(where, seed, spelled, number)

    def passing(self, cells: Cells, where: Where) -> Cells:
        """By any of their columns, or by formulas."""
        if not where:
            return cells
        data, ours = self.data, ("options", "gold")
        names = [*(data.columns if data else ()), *self.design.factors, *self.variables]
        wanted = Filter(where, columns := [n for n in names if n not in ours], self.source)
        named = [name for name in columns if wanted.names & {name, f"factor_{name}"}]
        meanings = {name: data.meanings[name] for name in named if data and name in data.meanings}
        # Only if need be, since a row may be left out because it cannot be rendered.
        renders = not wanted.names.isdisjoint([*self.variables, *ours, "golds"])
        docs = []
        for key, cell in cells.items():
            context: Cell = self.context(cell) if renders else {"options": (), "gold": None}
            item = Item(key, "", list(context["options"]), context["gold"], {})
            item.notes = {name: plain((cell if name in cell else context)[name]) for name in named}
            item.details = comma_details(meanings, cell, ())
            item.details |= self.grading(context) if renders else {}
            item.item_key = self.item_key(cell)
            docs.append(item.to_doc())
        return {doc["id"]: cells[doc["id"]] for doc in wanted.passing(docs)}
