"""From a study and a selection to the cells that a run takes, in its order."""

from typing import TYPE_CHECKING

from probedeck.errors import InputError
from probedeck.prompts.files.limits import MOST_ITEMS
from probedeck.prompts.item import Item, spell
from probedeck.prompts.selection import Offered, Selection, Where, balanced_order, resolve_where
from probedeck.prompts.study.design import plain
from probedeck.prompts.study.filtering import Filter
from probedeck.prompts.study.sampling import ROW, Cell, Cells, Population, row_by_row
from probedeck.prompts.values.cells import comma_details

if TYPE_CHECKING:
    from probedeck.prompts.study.study import Study


def population_of(study: "Study", selection: Selection, by_row: bool) -> Population:
    cells = _ordered(study, selection, by_row)
    golds = _golds(study, cells) if selection.balance else None
    return Population(cells, study.stratify_by, study.item_by or ([ROW] if by_row else []), golds)


def _ordered(study: "Study", selection: Selection, by_row: bool) -> Cells:
    levels = {name: own for name, own in selection.where.items() if name in study.levels}
    others = {name: own for name, own in selection.where.items() if name not in levels}
    where, seed = resolve_where(levels, study.levels), selection.seed
    strata = [n for n in study.stratify_by if not (by_row and n in study.design.factors)]
    if (size := study.crossing.size(where)) > MOST_ITEMS:
        each = study.crossing.conditions(where) if by_row else 1
        if study.item_by or others or (selection.sample or size) * each > MOST_ITEMS:
            raise InputError(
                f"{study.name} has {size:,} items, and the limit is {MOST_ITEMS:,}. Take part "
                f"of it with {'' if study.item_by or others else '--sample N or '}--where on "
                "its factors."
            )
        number = MOST_ITEMS // each if selection.balance else selection.sample or 0
        if by_row:
            return study.crossing.draw_rows(where, seed, strata, number)
        spelled = {n: where.get(n) or list(map(spell, study.levels[n])) for n in strata}
        return study.crossing.draw(where, seed, spelled, number)
    if not (cells := passing(study, study.crossing.cells(where), others) if size else {}):
        raise InputError(f"No item of {study.name} has these levels together. Loosen the filter.")
    order = (row_by_row if by_row else balanced_order)(cells, strata, seed)
    return {key: cells[key] for key in order}


def passing(study: "Study", cells: Cells, where: Where) -> Cells:
    if not where:
        return cells
    data, ours = study.data, ("options", "gold")
    names = [*(data.columns if data else ()), *study.design.factors, *study.variables]
    wanted = Filter(where, columns := [n for n in names if n not in ours], study.source)
    named = [name for name in columns if wanted.names & {name, f"factor_{name}"}]
    meanings = {name: data.meanings[name] for name in named if data and name in data.meanings}
    # Only if need be, since a row may be left out because it cannot be rendered.
    renders = not wanted.names.isdisjoint([*study.variables, *ours, "golds"])
    docs = []
    for key, cell in cells.items():
        context: Cell = study.context(cell) if renders else {"options": (), "gold": None}
        item = Item(key, "", list(context["options"]), context["gold"], {})
        item.notes = {name: plain((cell if name in cell else context)[name]) for name in named}
        item.details = comma_details(meanings, cell, ())
        item.details |= study.grading(context) if renders else {}
        item.item_key = study.item_key(cell)
        docs.append(item.to_doc())
    return {doc["id"]: cells[doc["id"]] for doc in wanted.passing(docs)}


def _golds(study: "Study", cells: dict[str, Cell]) -> dict[str, Offered]:
    if not study.gold:
        raise InputError(f"{study.name} has no gold to balance. Leave out --balance.")
    contexts = zip(cells, map(study.context, cells.values()), strict=True)
    return {key: (each["options"], each["gold"]) for key, each in contexts}
