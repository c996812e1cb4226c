"""A study's cells: each row of its data, crossed with each cell of its design."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, product, zip_longest
from typing import Any

from probedeck.prompts.item import item_id
from probedeck.prompts.selection import Where, balanced_order, matches, shuffle_key, shuffled
from probedeck.prompts.study.data import Data
from probedeck.prompts.study.design import Design

Cell = dict[str, Any]
"""One level of each factor, and the columns of a data row if the study has data."""


@dataclass
class Crossing:
    design: Design
    data: Data | None
    stratify_by: Sequence[str]
    _last: tuple[tuple[Where, int], list[tuple[str, Cell]]] | None = field(default=None, init=False)
    """Kept because the editor selects again at every keystroke."""

    def size(self, where: Where) -> int:
        return len(self._rows(where)) * Design(self.design.factors, where).size()

    def in_order(self, where: Where, seed: int) -> list[tuple[str, Cell]]:
        """Every cell with its item's id, one from each stratum in turn."""
        known = self._last
        if known is None or known[0] != (where, seed):
            crossed = product(self._rows(where), Design(self.design.factors, where).cells())
            cells = dict(self._join(*pair) for pair in crossed)
            order = balanced_order(cells, self.stratify_by, seed)
            known = self._last = (where, seed), [(key, cells[key]) for key in order]
        return known[1]

    def draw(self, where: Where, seed: int, strata: Where) -> Iterator[tuple[str, Cell]]:
        """Cells from each stratum in turn, without listing the design."""
        streams = [
            self._stream(where | {n: [level] for n, level in zip(strata, own, strict=True)}, seed)
            for own in shuffled(product(*strata.values()), seed)
        ]
        return (pair for turn in zip_longest(*streams) for pair in turn if pair)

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
        return item_id({**cell, "": row}), {**self.data.rows[row], **cell}
