"""A study's `[demonstrations]`: a table of solved examples, and those that each item is shown."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, islice
from typing import Any

from probedeck.prompts.files.toml_source import KeyPath, Source
from probedeck.prompts.golds import norm
from probedeck.prompts.item import spell
from probedeck.prompts.selection import grouped, shuffle_key, stratum_of
from probedeck.prompts.study.data import DATA_KEYS, read_data
from probedeck.prompts.study.design import Design
from probedeck.prompts.study.sampling import SEED, Cell
from probedeck.prompts.tables.dataset import Data
from probedeck.prompts.values.cells import parse_texts
from probedeck.prompts.values.headings import stored_heading

_KEYS = DATA_KEYS | {
    "rows": list,
    "count": int | str,
    "order": str,
    **dict.fromkeys(["draw_by", "balance_by"], list[str]),
}
_SOURCES = ("rows", "file", "reader")
_STRIDE = 2**255 - 19
"""A large prime, so that its multiples reach every order, and neighbours are far apart."""


@dataclass
class Demonstrations:
    rows: list[Any]
    data: Data | None
    """The table that has the rows, unless they are typed into the study."""
    count: int | str | None = None
    """A number, or the factor that gives it. Without one, all are shown as they are listed."""
    order: str | None = None
    draw_by: list[str] = field(default_factory=list)
    balance_by: list[str] = field(default_factory=list)
    reorder: int = 0
    """A variant's order, on top of the study's own."""

    @cached_property
    def strata(self) -> dict[tuple[str, ...], list[Any]]:
        return grouped(self.rows, lambda row: stratum_of(row, self.balance_by))

    @cached_property
    def places(self) -> dict[int, int]:
        """Of each row in the table, by the row's identity."""
        return {id(row): place for place, row in enumerate(self.rows)}

    def wanted(self, cell: Cell) -> int:
        number = cell[self.count] if isinstance(self.count, str) else self.count
        return len(self.rows) if number is None else number

    def draw(self, cell: Cell, item: str, is_fit: Callable[[Any], bool]) -> list[Any]:
        """A smaller count takes a part of a larger one's. An unfit row gives way to the next."""
        taken: Iterable[Any] = filter(is_fit, self.rows)
        if self.count is not None:
            seed, levels = cell.get(SEED, 0), stratum_of({"item": item} | cell, self.draw_by)
            streams = [
                filter(is_fit, _stream(self.strata[each], seed, levels, each))
                for each in sorted(self.strata, key=lambda own: shuffle_key(seed, (levels, own)))
            ]
            rows = [*islice(chain.from_iterable(zip(*streams, strict=False)), self.wanted(cell))]
            # Mixed again, since labels that take turns would predict the item's own.
            places = sorted(range(len(rows)), key=lambda n: shuffle_key(seed, (levels, n)))
            taken = (rows[place] for place in places)
        return _ordered(_ordered(list(taken), cell[self.order] if self.order else 0), self.reorder)


def _stream(rows: Sequence[Any], seed: int, *salt: object) -> Iterator[Any]:
    """In a seeded order, at a cost that grows with what is taken and not with the table."""
    moved: dict[int, int] = {}
    for place in range(len(rows)):
        other = place + int.from_bytes(shuffle_key(seed, (salt, place))) % (len(rows) - place)
        yield rows[moved.get(other, other)]
        moved[other] = moved.get(place, place)


def _ordered(rows: list[Any], level: int) -> list[Any]:
    """`true` reverses them. The numbers from 0 give each order once, before any comes again."""
    if level is True:
        return rows[::-1]
    ordered, number = [], level * _STRIDE
    while rows:
        number, place = divmod(number, len(rows))
        ordered.append(rows.pop(place))
    return ordered


def words(row: Any, columns: Collection[str]) -> Counter[str]:
    """What these columns of a row say, whatever their order, case and punctuation. A row that
    names its columns otherwise gives all that it has."""
    if not isinstance(row, dict):
        return Counter([norm(spell(row))])
    cells = [row[name] for name in columns] if all(n in row for n in columns) else row.values()
    return Counter(norm(text) for cell in cells for text in _texts(cell) if text.strip())


def _texts(cell: Any) -> list[str]:
    try:
        return parse_texts(cell)
    except ValueError:
        return [spell(cell)]


def _read(
    source: Source, path: KeyPath, table: Mapping[str, Any], design: Design, data: Data | None
) -> Demonstrations:
    """Without rows, a file or a reader, they come from the study's own `data`."""
    table = source.checked(path, table, _KEYS)
    if len(sources := [key for key in _SOURCES if key in table]) > 1:
        raise source.error(path, f"give {sources[0]} or {sources[1]}, not both.")
    if "rows" in table:
        rows, own = table["rows"], None
    elif own := read_data(source, table, section=path) if sources else data:
        rows = list(own.rows.values())
    else:
        raise source.error(path, 'name their table, as in file = "dev.csv".')
    known = ["item", *design.factors, *(data.columns if data else ())]
    by = [stored_heading(name, own.columns if own else ()) for name in table.get("balance_by", ())]
    draw_by = [stored_heading(name, known) for name in table.get("draw_by", ())]
    found = Demonstrations(rows, own, table.get("count"), table.get("order"), draw_by, by)
    if found.count is None and (found.draw_by or by or not sources):
        raise source.error(path, "say how many to draw, as in count = 5.")
    for name in by:
        if not all(isinstance(row, dict) and name in row for row in rows):
            raise source.error((*path, "balance_by"), f"give each of them a column {name!r}.")
    for name in found.draw_by:
        source.expect_among((*path, "draw_by"), name, known, "unknown factor")

    def numbers(key: str) -> list[Any]:
        levels = [stated := table.get(key, 0)]
        if isinstance(stated, str):
            name = source.expect_among((*path, key), stated, design.factors, "unknown factor")
            levels = design.factors[name].levels
        if not all(isinstance(level, int) and level >= 0 for level in levels):
            raise source.error((*path, key), f"it takes whole numbers from 0, not {levels}.")
        return levels

    numbers("order")
    most = len(found.strata) * min(map(len, found.strata.values()), default=0)
    if (asked := max(numbers("count"))) > most:
        raise source.error(
            (*path, "count"),
            f"{asked} are asked for, and the table has {most}{' in balance' if by else ''}. "
            "Add rows, or ask for fewer.",
        )
    return found


def _stated(top: Mapping[str, Any]) -> Iterator[tuple[str, KeyPath, dict[str, Any]]]:
    """For each template, its own keys or else the study's. A list stands for `rows`, and own keys
    that name no table draw from the study's."""
    for name, template in top.get("templates", {}).items():
        path: KeyPath = ()
        table: dict[str, Any] = {}
        for place, holder in (((), top), (("templates", name), template)):
            if isinstance(holder, dict) and (own := holder.get("demonstrations")) is not None:
                own = own if isinstance(own, dict) else {"rows": own}
                kept = () if own.keys() & _SOURCES else (*DATA_KEYS, "rows")
                table = {key: table[key] for key in kept if key in table} | own
                path = (*place, "demonstrations")
        yield name, path, table


def by_template(
    source: Source, top: Mapping[str, Any], design: Design, data: Data | None
) -> dict[str, Demonstrations | None]:
    read = cache(lambda path: _read(source, path, tables[path], design, data) if path else None)
    tables = {path: table for _, path, table in _stated(top)}
    return {name: read(path) for name, path, _ in _stated(top)}


def reads_files(top: Mapping[str, Any]) -> bool:
    """Whether a study needs more than its own text."""
    return "data" in top or any(path and "rows" not in table for _, path, table in _stated(top))
