"""Measures: ways to read numbers off a run's records. Statistics see only their observations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from probedeck.engine.runs.results import Row
from probedeck.prompts.item import Factors, spell


class Observation(NamedTuple):
    item: str
    repeat: int
    factors: Factors
    """With the data's other columns."""
    value: float | None
    """None where the record gives no number, such as an output with no answer in it."""
    cluster: str = ""
    """Observations that share this are not independent: one item's repeats, conditions or words."""
    rows: Sequence[Row] = ()
    """The records behind it."""
    part: int | None = None
    """Which word or region of a passage, counting from 0."""


def spelled(columns: Mapping[str, object], names: Iterable[str]) -> str:
    """One key for the levels of several columns."""
    return "\N{INFORMATION SEPARATOR ONE}".join([spell(columns.get(name)) for name in names])


@dataclass(frozen=True)
class Measure:
    name: str
    scale: Literal["binary", "continuous"]
    """Chooses the statistics."""
    unit: str
    value: Callable[[Row], float | None] = lambda _: None
    """Of one record, where the measure has such a thing."""
    about: str = ""
    """Its formula, or a few words."""
    item_by: Sequence[str] = ()
    """The columns that tell one item from another. Without them, each record's id does."""
    part: Literal["word", "region"] | None = None
    needs_scores: bool = False
    against_gold: bool = False
    """It is plain accuracy, which has tables of its own with coverage and chance."""

    def observe(self, rows: Iterable[Row]) -> list[Observation]:
        """Errors are no observations, and so are in no denominator."""
        return [self._observation(row) for row in rows if "error" not in row.doc]

    def _observation(self, row: Row) -> Observation:
        return Observation(*row.slot, row.columns, self.value(row), self.item_of(row), (row,))

    def item_of(self, row: Row) -> str:
        return spelled(row.columns, self.item_by) if self.item_by else row.slot[0]


ACCURACY = Measure(
    "accuracy",
    "binary",
    "share",
    lambda row: {"correct": 1.0, "wrong": 0.0}.get(row.verdict),
    against_gold=True,
)
