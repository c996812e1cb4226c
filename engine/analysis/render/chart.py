"""What a figure shows, apart from how it is drawn: on paper, or in a terminal."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Mark(NamedTuple):
    x: str | float
    value: float | None
    low: float | None = None
    high: float | None = None
    counted: tuple[int, int] | None = None
    """How many items were answered, of how many."""

    @property
    def coverage(self) -> int:
        """In percent. Only a whole one is 100."""
        answered, items = self.counted or (0, 0)
        return min(99, round(100 * answered / items)) if answered < items else 100


@dataclass
class Chart:
    kind: Literal["bars", "heat", "curve", "scatter"]
    series: dict[str, list[Mark]]
    """By the name in the legend, or of a heat map's row. A curve's x may be names or numbers."""
    y_label: str
    x_label: str = ""
    is_share: bool = False
    """The values run from 0 to 1."""
    chance: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def marks(self) -> list[Mark]:
        return [mark for own in self.series.values() for mark in own]

    @property
    def places(self) -> list[str | float]:
        return list(dict.fromkeys(mark.x for mark in self.marks))

    @property
    def span(self) -> tuple[float, float]:
        """Of the values with their intervals."""
        if self.is_share:
            return 0.0, 1.0
        ends = [v for m in self.marks for v in (m.value, m.low, m.high) if v is not None]
        ends += [0.0] * (self.kind == "bars" or not ends)
        return min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1

    @property
    def log_start(self) -> float | None:
        """The least x above 0, if x spans so much that its axis should be logarithmic."""
        numbers = [x for x in self.places if not isinstance(x, str)]
        if self.kind != "curve" or min(numbers, default=-1) < 0 or max(numbers) == 0:
            return None
        least = min(x for x in numbers if x > 0)
        return least if max(numbers) >= 20 * least else None


def short_number(number: float) -> str:
    if 1e3 <= abs(number) < 1e6 and float(f"{number:.3g}") != number:
        return f"{number:g}"  # The years 2019 and 2021 would both be 2.02k.
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def chart_across(*arguments: Any) -> Any:
    """Until the commands import it from its new home."""
    from probedeck.engine.analysis import charts

    return charts.chart_across(*arguments)
