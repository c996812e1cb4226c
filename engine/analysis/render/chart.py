"""What a chart shows. `figure.py` draws any chart as a file, and the console's `plots.py` in a
terminal."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MOST_LINES = 12
"""More than this cannot be told apart by their markers."""


class Mark(NamedTuple):
    x: str | float
    value: float | None
    low: float | None = None
    high: float | None = None
    """With `low`, the 95% interval."""
    counted: tuple[int, int] | None = None
    """How many items were answered, of how many."""
    tally: str = ""
    """How many were right, in words."""

    @property
    def coverage(self) -> int:
        """In percent. Only a whole one is 100."""
        answered, items = self.counted or (0, 0)
        return min(99, round(100 * answered / items)) if answered < items else 100


class Axis(NamedTuple):
    label: str = ""
    scale: Literal["linear", "log", "share"] = "linear"
    """A share goes from 0 to 1, and is shown in percent."""
    holds: tuple[float, ...] = ()
    """What a linear axis must reach besides its marks, such as 0."""


@dataclass
class Chart:
    kind: Literal["bars", "heat", "curve", "scatter"]
    series: dict[str, list[Mark]]
    """By the name in the legend, or of a heat map's row. The x of bars and heat maps are names,
    a scatter's are numbers, and a curve's either."""
    y: Axis
    x: Axis = field(default_factory=Axis)
    chance: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    legend: str = ""
    """What the series are levels of."""
    has_diagonal: bool = False
    """Where y equals x."""
    result: str = ""
    """Figures that a terminal has in a table, and a saved picture must bring along."""

    @property
    def marks(self) -> list[Mark]:
        return [mark for own in self.series.values() for mark in own]

    @property
    def values(self) -> list[float]:
        return [mark.value for mark in self.marks if mark.value is not None]

    @property
    def places(self) -> list[str | float]:
        return list(dict.fromkeys(mark.x for mark in self.marks))

    @property
    def is_share(self) -> bool:
        return self.y.scale == "share"

    @property
    def is_partial(self) -> bool:
        """Whether some items have no answer."""
        return any(mark.coverage < 100 for mark in self.marks)

    @property
    def span(self) -> tuple[float, float]:
        """Of y. A heat map shows no intervals, and bars start from 0."""
        if self.is_share:
            return 0.0, 1.0
        ends = [*self.values, *self.y.holds]
        if self.kind != "heat":
            ends += [end for m in self.marks for end in (m.low, m.high) if end is not None]
        if self.kind == "bars" or not ends:
            ends.append(0.0)
        return min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1

    @property
    def least_x(self) -> float:
        """Above 0. A logarithmic axis has no 0, which is drawn a step to the left of this."""
        return min((float(x) for x in self.places if float(x) > 0), default=1.0)


def short_number(number: float) -> str:
    if 1e3 <= abs(number) < 1e6 and float(f"{number:.3g}") != number:
        return f"{number:g}"  # The years 2019 and 2021 would both be 2.02k.
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"
