"""Which rows of a user's file belong with which of a run's observations."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from probedeck.engine.analysis.pairing import Side
from probedeck.engine.analysis.summary import Summary
from probedeck.engine.measures.observations import Observation, spelled
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import grouped
from probedeck.prompts.tables.reading import Table
from probedeck.prompts.values.cells import meaning, unit_of
from probedeck.prompts.values.headings import plain_name, stored_heading

Key = tuple[object, ...]


class Join(NamedTuple):
    file: Table
    columns: dict[str, str]
    """The file's column for each of the run's."""

    def __str__(self) -> str:
        """As --on takes it."""
        pairs = self.columns.items()
        return ", ".join(a if plain_name(a) == plain_name(b) else f"{a}={b}" for a, b in pairs)

    def keys(self, rows: Sequence[Observation]) -> tuple[list[Key], list[Key]]:
        """Those of these observations, and those of the file's rows."""
        sides = [
            _matched([each.level(ours) for each in rows], self.file.cells(theirs))
            for ours, theirs in self.columns.items()
        ]
        used, filed = (list(zip(*side, strict=True)) for side in zip(*sides, strict=True))
        if set(used).isdisjoint(filed):
            raise InputError(
                f"No row of {self.file.name} has the same {self} as one of the run's. Name the "
                "columns to join by with --on."
            )
        return used, filed


def join(own: Side, file: Table, on: Sequence[str], value: str, by: Sequence[str] = ()) -> Join:
    """By the columns in `on`, each NAME or OURS=THEIRS. Without those, by the columns that have
    one name or else are alike in their levels, apart from the file's column `value`."""
    if on:
        pairs = [(n.partition("=")[0].strip(), n.rpartition("=")[2].strip()) for n in on]
        columns = {own.table.measures.heading(ours): file.named(theirs) for ours, theirs in pairs}
        own.table.keys(list(columns))  # It says if the run lacks one.
        return Join(file, columns)
    source, free = own.table.measures.results.spec.source, [n for n in file.columns if n != value]
    order = source.parse().get("counterbalance", "") if source else ""
    # Before any filter, since the file still has the conditions that a filter leaves out.
    rows = [each for each, _ in Summary(own.table.only(own.table.design), own.measure).values()]
    names = list(rows[0].columns if rows else ())
    columns = {}
    for ours in names:
        spellings = (stored_heading(each, free) for each in (ours, plain_name(ours)))
        if same := next((each for each in spellings if each in free), None):
            columns[ours] = same
    size = len({spelled(each, list(columns)) for each in rows})

    def are_alike(ours: str, theirs: str) -> bool:
        levels = _matched({each.level(ours) for each in rows}, set(file.texts(theirs)))
        used, filed = map(set, levels)
        short, long = sorted(map(plain_name, (ours, theirs)), key=len)
        if len(short) > 3 and long.startswith(short):  # As `Cond.` and `Condition` do.
            return used <= filed
        # Numbers prove nothing: items 1 to 8 are not participants 1 to 8.
        is_worded = any(isinstance(level, str) for level in used)
        is_needed = len({spelled(each, [*columns, ours]) for each in rows}) > size
        return used == filed and is_worded and is_needed

    alike = [
        (ours, theirs)
        for ours in names
        if ours != order and ours not in columns
        for theirs in free
        if theirs not in columns.values() and are_alike(ours, theirs)
    ]
    columns |= {a: b for a, b in alike if sum(a == c or b == d for c, d in alike) == 1}
    found, rows = Join(file, columns), [each for each, _ in Summary(*own).values()]
    keys = own.table.only(rows).keys([*columns, *by, *filter(None, [order])])
    sets = grouped(rows, keys).values()
    if not columns or any(len({(e.doc["id"], e.part) for e in each}) > 1 for each in sets):
        shared = (
            f"only {found}, which several {own.measure.part or 'record'}s have in common"
            if columns
            else "no column"
        )
        raise InputError(
            f"{file.name} and the run share {shared}. Name the columns to join by with --on, as "
            "RUN_COLUMN=FILE_COLUMN where their names differ. Values that share them are "
            f"averaged. The run has {', '.join(names)[:300]}. The file has {', '.join(free)[:300]}."
        )
    return found


def _matched(*sides: Iterable[object]) -> Sequence[Sequence[object]]:
    """A key column of the run and of the file, in a form in which the same levels are equal."""
    texts = [[spell(cell).strip() for cell in side] for side in sides]
    numbers = ({text for text in own if type(meaning(text)) is float} for own in texts)
    if any(len(set(map(meaning, own))) < len(own) for own in numbers):
        return texts  # Beside 1.1, 1.10 is another item's name.
    return [list(map(_level, own)) for own in texts]


def _level(text: str) -> object:
    """Files that went through R or pandas write the item 3 as 3.0, and true as TRUE."""
    value = meaning(text)
    if value is None or unit_of(text):
        return text
    return spell(value) if isinstance(value, bool) else value
