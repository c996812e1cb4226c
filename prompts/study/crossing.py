"""A study's cells: its design crossed with the rows of its data, in the order that a run has."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, product
from math import prod

from probedeck.prompts.files.limits import MOST_ITEMS
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import item_id
from probedeck.prompts.selection import (
    Where,
    balanced_order,
    in_turn,
    matches,
    shuffle_key,
    shuffled,
    stratum_of,
)
from probedeck.prompts.study.design import Design
from probedeck.prompts.study.sampling import ROW, WEIGHT, Cell, Cells, stand_for
from probedeck.prompts.tables.dataset import Data


@dataclass
class Crossing:
    source: Source
    design: Design
    data: Data | None

    def size(self, where: Where) -> int:
        return len(self._rows(where)) * self.conditions(where)

    def conditions(self, where: Where) -> int:
        """Of each row."""
        return Design(self.design.factors, where).size()

    def cells(self, where: Where) -> Cells:
        crossed = product(self._rows(where), Design(self.design.factors, where).cells())
        return dict(self._join(*pair) for pair in crossed)

    def draw_rows(self, where: Where, seed: int, strata: Sequence[str], number: int) -> Cells:
        """The cells of some rows, without listing the others'."""
        rows = {item_id({"": row}): row for row in self._rows(where)}
        order = balanced_order({k: self._join(row, {})[1] for k, row in rows.items()}, strata, seed)
        crossed = product(order[:number], Design(self.design.factors, where).cells())
        return self._weighed(dict(self._join(rows[k], cell) for k, cell in crossed), where, strata)

    def draw(self, where: Where, seed: int, strata: Where, number: int) -> Cells:
        """Cells from each stratum in turn, without listing the design."""
        if prod(map(len, strata.values())) > MOST_ITEMS // 100:
            raise self.source.error(
                ("stratify_by",),
                f"a design this large can be sampled from at most {MOST_ITEMS // 100:,} groups. "
                "Name fewer factors.",
            )
        streams = [
            self._stream(_within(where, list(strata), own), seed)
            for own in shuffled(product(*strata.values()), seed)
        ]
        return self._weighed(dict(islice(in_turn(streams), number)), where, list(strata))

    def _weighed(self, drawn: Cells, where: Where, strata: Sequence[str]) -> Cells:
        taken = Counter(stratum_of(cell, strata) for cell in drawn.values())
        sizes = {own: self.size(_within(where, strata, own)) for own in taken}
        scale = max(1, max(sizes.values()) // 10**100)  # Or a weight's square would overflow.
        weights = stand_for({own: size / scale for own, size in sizes.items()}, taken)
        return {k: cell | {WEIGHT: weights[stratum_of(cell, strata)]} for k, cell in drawn.items()}

    def _stream(self, stratum: Where, seed: int) -> Iterator[tuple[str, Cell]]:
        rows, design = self._rows(stratum), Design(self.design.factors, stratum)
        size, seen = len(rows) * design.size(), set[int]()
        for attempt in count():
            if len(seen) == size:
                return
            index = int.from_bytes(shuffle_key(seed, (sorted(stratum.items()), attempt))) % size
            if index not in seen:
                seen.add(index)
                yield self._join(rows[index % len(rows)], design.cell_at(index // len(rows)))

    def _rows(self, where: Where) -> list[str | None]:
        if self.data is None:
            return [None]
        own = {name: values for name, values in where.items() if name in self.data.factors}
        return [key for key, row in self.data.rows.items() if matches(row, own)]

    def _join(self, row: str | None, cell: Cell) -> tuple[str, Cell]:
        if self.data is None or row is None:
            return item_id(cell), cell
        own = {ROW: item_id({"": row})} if cell else {}
        return item_id({**cell, "": row}), {**self.data.rows[row], **cell, **own}


def _within(where: Where, strata: Sequence[str], levels: Sequence[str]) -> Where:
    return where | {name: [level] for name, level in zip(strata, levels, strict=True)}
