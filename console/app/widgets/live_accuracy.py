"""The figures and the filtered rows that the main screen shows, kept up as records arrive."""

from collections.abc import Callable, Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from probedeck.console.app.widgets.lines import cell
from probedeck.console.text import accuracy_bar, one_line
from probedeck.engine.analysis.groups import Key, Tally, key_of, natural_order
from probedeck.engine.analysis.report import chance_level
from probedeck.engine.analysis.stats import Mean, mean_by_item
from probedeck.engine.measures.observations import ACCURACY, Measure, Observation
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import levels_of, spell

SAMPLED = 2000
GROWTH = 1.02
"""While a run is live, a large group's mean is worked out again once it has grown by this much."""


class LiveFigures:
    def __init__(self, results: Results, by: Sequence[str], measure: Measure = ACCURACY) -> None:
        self.results, self.by, self.measure = results, list(by), measure
        self.group: Key | None = None
        self.test: Callable[[Row], bool] | None = None
        self._by_item = bool(measure.item_by) or not measure.against_gold
        if self._by_item:
            mean_by_item([], [])  # It imports SciPy, for which no key press should wait.
        self._start_afresh()
        self.catch_up()

    def _start_afresh(self) -> None:
        self.total = Tally()
        self.groups: dict[Key, Tally] = {}
        self.members: dict[Key, list[Row]] = {}
        self.keys: list[Key] = []
        self.rows: list[Row] = []
        self._means: dict[Key | None, tuple[int, int, Mean]] = {}
        """Each with the number of records, and its group's size, when it was worked out."""
        self._seen, self._edits = 0, self.results.edits

    @property
    def is_stale(self) -> bool:
        return self._edits != self.results.edits

    @property
    def is_behind(self) -> bool:
        return self._seen < len(self.results.rows)

    def catch_up(self) -> None:
        if self.is_stale:
            self._start_afresh()
        new = self.results.rows[self._seen :]
        self._seen += len(new)
        self._take(new)
        if len(self.keys) != len(self.groups):
            self.keys = sorted(self.groups, key=natural_order)
            self._widths = [
                max(cell_len(spell(key[i])) for key in self.keys) for i in range(len(self.by))
            ]

    def _take(self, new: list[Row]) -> None:
        for row in new:
            key = key_of(row.columns, self.by)
            if key not in self.groups:
                self.groups[key], self.members[key] = Tally(), []
            self.groups[key].add(row)
            self.members[key].append(row)
            if self.group in (None, key) and (self.test is None or self.test(row)):
                self.rows.append(row)
        self.total = Tally.sum(self.groups.values())
        self.chance = chance_level(self.results.rows[:200])

    def _size(self, key: Key | None) -> int:
        return self._seen if key is None else len(self.members[key])

    def _observations(self, key: Key | None) -> Iterable[Observation]:
        rows = self.results.rows[: self._seen] if key is None else self.members[key]
        return self.measure.observe(rows)

    def _mean(self, key: Key | None) -> Mean:
        (seen, before, mean), size = self._means.get(key, (0, 0, Mean(0, 0))), self._size(key)
        roughly = self.results.state.live and size > 500
        if size > GROWTH * before if roughly else seen != self._seen:
            known = [(e.value, e.cluster) for e in self._observations(key) if e.value is not None]
            binary = self.measure.scale == "binary"
            mean = mean_by_item([v for v, _ in known], [c for _, c in known], binary)
            self._means[key] = self._seen, size, mean
        return mean

    def narrow(self, group: Key | None, test: Callable[[Row], bool] | None) -> None:
        self.group, self.test = group, test
        rows = self.results.rows[: self._seen] if group is None else self.members.get(group, [])
        self.rows = list(filter(test, rows))

    @property
    def count(self) -> int:
        """Lines: everything, and then each group."""
        return 0 if not self.keys else 1 + (len(self.keys) if self.by else 0)

    @property
    def groupable(self) -> list[str]:
        """The factors, and those other columns that have few enough values to group by."""
        seen = [each.factors for each in self.measure.observe(self.results.rows[:SAMPLED])]
        factors, levels = self.results.levels(), levels_of(seen)
        few = [n for n, own in levels.items() if n in factors or len(own) <= len(seen) / 2]
        return list(dict.fromkeys([*few, *self.by]))

    @property
    def overall(self) -> float | None:
        accuracy: float | None = self.total.to_doc()["accuracy"]
        return accuracy

    def key_at(self, index: int) -> Key | None:
        return self.keys[index - 1] if index else None

    @property
    def title(self) -> str:
        return f"{self._quantity} by {' × '.join(self.by)}" if self.by else self._quantity

    @property
    def _quantity(self) -> str:
        return "Accuracy"

    def _label(self, key: Key | None, room: int) -> Text:
        name = "all" if key is None else " ".join(map(set_cell_size, map(spell, key), self._widths))
        return cell(one_line(name), room, "bold" if key is None else "") + Text(" ")

    def _layout(self, width: int) -> tuple[int, int, int]:
        """The widths of the groups' names, the bars and the counts."""
        room = min(max(5, sum(self._widths) + len(self._widths) - 1), width // 3)
        digits = max(8, 4 + 2 * len(f"{self.total.items:,}"))
        return room, max(6, width - room - digits - 23), digits

    def header(self, width: int) -> Text:
        room, size, digits = self._layout(width)
        return (
            cell("group", room) + f" {'accuracy':>{size + 5}}   95%   cover. {'answered':>{digits}}"
        )

    def line(self, index: int, width: int) -> Text:
        key = self.key_at(index)
        tally = self.total if key is None else self.groups[key]
        figures, (room, size, digits) = tally.to_doc(), self._layout(width)
        line, counts = self._label(key, room), f"{tally.answered:,} of {tally.items:,}"
        if figures["accuracy"] is not None:
            accuracy, low, high = (figures[name] for name in ("accuracy", "ci_low", "ci_high"))
            if self._by_item:  # A single item could be anywhere.
                low, high = self._mean(key).ci_low or 0, self._mean(key).ci_high or 1
            line += accuracy_bar(accuracy, low, high, size, self.chance)
            line.append(f" {accuracy:>4.0%}", "bold")
            line.append(f" {100 * low:>3.0f}–{100 * high:<3.0f} ", "dim")
        else:
            line += cell("no answers", size + 14, "dim")
        coverage = figures["coverage"] or 0
        line.append(f"{coverage:>6.0%} ", "" if coverage > 0.9 else "yellow")
        return line.append(f"{counts:>{digits}}", "dim")
