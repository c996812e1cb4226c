"""A try's outputs as they arrive, beside those of the version before."""

from contextlib import suppress

from rich.text import Text

from probedeck.console.app.widgets.figure_lines import of_a_record
from probedeck.console.app.widgets.item_labels import SAMPLED, Labels
from probedeck.console.app.widgets.lines import Lines, table_line, widest
from probedeck.console.app.widgets.record_columns import (
    LONGEST_ANSWER,
    answer_width,
    brief,
    gold_width,
    marked,
    reading,
    wrote,
)
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line
from probedeck.engine.analysis.rewording import Trial
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, ProbedeckError, plural
from probedeck.prompts.item import StoredItem
from probedeck.store.run import Slot

_WORST_FIRST = ("error", "unanswered", "wrong", "measured", "correct")
Entry = tuple[StoredItem, Row | None, Row | None]
"""An item, its record before, and its record now."""


def judged(trial: Trial) -> tuple[Trial, str]:
    """Slow. With its headline, or else with why its measure fails."""
    try:
        trial.judge()
        return trial, trial.headline()
    except InputError as error:
        return trial, in_console(str(error))


class TrialList(Lines):
    def __init__(self) -> None:
        super().__init__(self._line, "tried", " ctrl+t tries the draft on a sample.", self._titles)
        self.border_title = "Outputs"
        self.trial: Trial | None = None
        self.entries: list[Entry] = []
        self._labels, self._edits = Labels([]), list[int]()
        self._values: dict[Slot, tuple[float | None, float | None]] = {}
        """Each item's measure before and now, once a try that is not about accuracy has ended."""

    def begin(self, trial: Trial) -> None:
        self.trial, docs, self._values = trial, trial.draft.items, {}
        self._edits = [trial.draft.edits, trial.previous.edits]
        self._labels, self._answer = Labels(docs), answer_width(docs)
        self._gold = gold_width(docs, LONGEST_ANSWER)
        self._answer = self._answer or (7 if docs[0].get("kind") == "number" else 0)
        self.cursor, self.border_title, self.border_subtitle = 0, "Outputs", ""
        self._list(trial)
        self.show(len(self.entries))

    def catch_up(self) -> None:
        if (trial := self.trial) and any([trial.draft.refresh(), trial.previous.refresh()]):
            self._list(trial)
            self.show(len(self.entries))

    def was_corrected(self) -> bool:
        """Since the last call, or since it began."""
        runs = (self.trial.draft, self.trial.previous) if self.trial else ()
        for run in runs:
            with suppress(ProbedeckError):  # It may have been deleted in the history.
                run.refresh()
        seen, self._edits = self._edits, [run.edits for run in runs]
        return seen != self._edits

    def finish(self, trial: Trial) -> None:
        """Items whose verdict changed come first, and then those that need attention."""

        def order(entry: Entry) -> tuple[float, int]:
            _, before, now = entry
            if self._values:
                then, new = self._values.get(now.slot, (0, 0)) if now else (0, 0)
                return -abs((new or 0) - (then or 0)), 0
            same = not (before and now and before.verdict != now.verdict)
            return same, _WORST_FIRST.index(now.verdict) if now else 0

        self.begin(trial)
        self._values = trial.values
        self._list(trial)
        self.entries.sort(key=order)
        if self._values and not trial.is_alone:
            self.border_subtitle = Text(one_line(f"{trial.measure.name}: largest change first"))
        elif trial.flipped:
            self.border_subtitle = f"{plural(trial.flipped, 'answer')} flipped, listed first"
        self.show(len(self.entries), 0)

    def _list(self, trial: Trial) -> None:
        repeats = range(trial.draft.spec.settings.repeats)
        before, now = trial.previous.by_slot, trial.draft.by_slot
        self.entries = [
            (doc, before.get((doc["id"], n)), now.get((doc["id"], n)))
            for doc in trial.draft.items
            for n in repeats
        ]
        said = (
            wrote(run, row) for run in (trial.previous, trial.draft) for row in run.rows[:SAMPLED]
        )
        self._output = widest(said, 8, 200) + (7 if self._values else 2)
        self.entries.sort(key=lambda entry: not (entry[1] or entry[2]))  # Batches go by length.

    def records(self) -> tuple[list[tuple[Results, Row]], int]:
        """Those that have arrived, and the place among them of the chosen one, or the nearest."""
        trial = self.trial
        found = [(trial.draft, now) for _, _, now in self.entries if now] if trial else []
        above = sum(now is not None for _, _, now in self.entries[: self.cursor])
        return found, min(above, len(found) - 1)

    def _widths(self, width: int) -> list[int]:
        rest = width - sum(each + 1 for each in (self._answer, self._gold) if each)
        if self.trial and self.trial.is_alone:
            now = min(rest * 11 // 20, self._output)
            return [rest - now - 1, 0, now, self._answer, self._gold]
        before, now = min(rest // 4, self._output), min(rest * 7 // 20, self._output)
        return [rest - before - now - 2, before, now, self._answer, self._gold]

    def _titles(self, width: int) -> Text:
        now = "output" if self.trial and self.trial.is_alone else "now"
        widths = self._widths(width)
        return table_line(
            [self._labels.header(widths[0]), "before", now, "read as", "gold"], widths
        )

    def _line(self, index: int, width: int) -> Text:
        assert self.trial is not None
        (doc, before, now), widths = self.entries[index], self._widths(width)
        then, new = (
            marked(row, wrote(run, row)) if row else Text("…", "dim")
            for run, row in ((self.trial.previous, before), (self.trial.draft, now))
        )
        if now and (values := self._values.get(now.slot)):
            unit = self.trial.measure.unit
            then, new = (
                Text.assemble((f"{of_a_record(value, unit):>6} ", "bold"), text[2:])
                for value, text in zip(values, (then, new), strict=True)
            )
        then.stylize("dim", 2)
        label, gold = self._labels.of(doc, widths[0]), brief(doc, doc["gold"])
        return table_line([label, then, new, reading(now) if now else "", gold], widths)
