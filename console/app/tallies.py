"""The figures and the filtered rows that the board shows, kept up as records arrive."""

from collections.abc import Callable, Sequence

from rich.text import Text

from probedeck.console.app.records import cell
from probedeck.console.text import accuracy_bar, one_line
from probedeck.engine.analysis.report import chance_level
from probedeck.engine.analysis.tally import Key, Tally, key_of, natural_order
from probedeck.engine.results import Results, Row
from probedeck.prompts.item import spell


class Tallies:
    def __init__(self, results: Results, by: Sequence[str]) -> None:
        self.results, self.by = results, list(by)
        self.group: Key | None = None
        self.test: Callable[[Row], bool] | None = None
        self._start_afresh()
        self.catch_up()

    def _start_afresh(self) -> None:
        self.total = Tally()
        self.groups: dict[Key, Tally] = {}
        self.members: dict[Key, list[Row]] = {}
        self.keys: list[Key] = []
        self.rows: list[Row] = []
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
        for row in new:
            key = key_of(row.factors, self.by)
            if key not in self.groups:
                self.groups[key], self.members[key] = Tally(), []
            self.groups[key].add(row)
            self.members[key].append(row)
            if self.group in (None, key) and (self.test is None or self.test(row)):
                self.rows.append(row)
        self.total = Tally.sum(self.groups.values())
        self.chance = chance_level(self.results.rows[:200])
        if len(self.keys) != len(self.groups):
            self.keys = sorted(self.groups, key=natural_order)
            self._widths = [
                max(len(spell(key[i])) for key in self.keys) for i in range(len(self.by))
            ]

    def narrow(self, group: Key | None, test: Callable[[Row], bool] | None) -> None:
        self.group, self.test = group, test
        rows = self.results.rows[: self._seen] if group is None else self.members.get(group, [])
        self.rows = list(filter(test, rows))

    @property
    def count(self) -> int:
        """Lines: everything, and then each group."""
        return 0 if not self.keys else 1 + len(self.keys) * bool(self.by)

    def key_at(self, index: int) -> Key | None:
        return self.keys[index - 1] if index else None

    def line(self, index: int, width: int) -> Text:
        key = self.key_at(index)
        tally = self.total if key is None else self.groups[key]
        figures = tally.to_doc()
        room = min(max(3, sum(self._widths) + len(self._widths) - 1), width // 3)
        name = "all" if key is None else " ".join(map(str.ljust, map(spell, key), self._widths))
        line = cell(one_line(name), room, "bold" if key is None else "") + Text(" ")
        counts = f"{tally.answered:,} of {tally.items:,}"
        digits = 4 + 2 * len(f"{self.total.items:,}")
        size = max(6, width - room - digits - 22)
        if key is None and self.by:
            # No pooled accuracy: groups with opposite golds would cancel out in it.
            line += cell("choose a group to filter" if size > 24 else "", size + 14, "dim")
        elif tally.answered:
            accuracy, low, high = (figures[name] for name in ("accuracy", "ci_low", "ci_high"))
            line += accuracy_bar(accuracy, low, high, size, self.chance)
            line.append(f" {accuracy:>4.0%}", "bold")
            line.append(f" {100 * low:>3.0f}–{100 * high:<3.0f} ", "dim")
        else:
            line += cell("no answers", size + 14, "dim")
        coverage = figures["coverage"] or 0
        line.append(f"{coverage:>5.0%} ", "" if coverage > 0.9 else "yellow")
        return line.append(f"{counts:>{digits}}", "dim")
