"""Trying drafts of a template on a fixed sample, ahead of any long run."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from probedeck.engine import lint, runs
from probedeck.engine.analysis.compare import Pair, answered_pairs, pair_up, paired_counts
from probedeck.engine.analysis.report import ACCURACY_COLUMNS, side_by_side, sign
from probedeck.engine.analysis.table import Table, column, count, factor_columns, percent, points
from probedeck.engine.analysis.tally import Tally, grouped
from probedeck.engine.api.estimate import Estimate, estimate
from probedeck.engine.backend import Request
from probedeck.engine.process.client import Engine
from probedeck.engine.results import Results, Row
from probedeck.engine.settings import Settings
from probedeck.engine.variants import variants
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Cell, Study, Wording
from probedeck.prompts.templating import Template
from probedeck.store.cache import digest
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

SAMPLE = 60
POLL_SECONDS = 0.01
Approve = Callable[[list[Estimate]], None]
"""Raises unless the user agrees to spend this much."""


@dataclass
class Trial:
    """A draft's results beside those of the version before it."""

    draft: Results
    previous: Results

    @cached_property
    def pairs(self) -> list[Pair]:
        return pair_up(self.draft.rows, self.previous.rows, ("id", "repeat"))

    @property
    def flipped(self) -> list[tuple[Row, Row]]:
        changed = [(a, b) for a, b in self.pairs if a and b and a.verdict != b.verdict]
        return sorted(changed, key=lambda pair: pair[0].verdict)

    def headline(self) -> str:
        paired = paired_counts(self.pairs)
        now, then = (Tally.of(run.rows).to_doc() for run in (self.draft, self.previous))
        text = ", ".join(
            f"{name} {_share(then[name])} → {_share(now[name])}"
            for name in ("accuracy", "coverage")
        )
        if not answered_pairs(self.pairs):
            return f"{text}. No item was answered both times."
        return (
            f"{text}. Paired: {points(paired['difference'])} points "
            f"(95% {points(paired['ci_low'])} to {points(paired['ci_high'])}) "
            f"on {paired['pairs']} answered both times."
        )

    def table(self) -> Table:
        by = self.draft.folder.spec["group_by"]
        before = grouped(self.previous.rows, by)
        rows = [
            {
                "factors": dict(zip(by, key, strict=True)),
                "before": Tally.of(before.get(key, [])).to_doc(),
                "after": Tally.of(own).to_doc(),
            }
            for key, own in grouped(self.draft.rows, by).items()
        ]
        columns = [
            *factor_columns(by),
            column("before.accuracy", percent, "acc. was"),
            column("after.accuracy", percent, "now"),
            column("before.coverage", percent, "cover. was"),
            column("after.coverage", percent, "now"),
            column("after.items", count),
        ]
        return sign(
            Table("Draft against the earlier version", columns, rows, [self.headline()]), self.draft
        )


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"


class Workbench:
    def __init__(
        self,
        store: Store,
        study: Study,
        selection: Selection,
        settings: Settings,
        approve: Approve,
        on_state: Callable[[RunState], None] = lambda _: None,
    ) -> None:
        self.store, self.study, self.selection, self.settings = store, study, selection, settings
        self.approve, self.on_state = approve, on_state
        self.template = study.template_name(selection.template)
        self.saved = study.templates[self.template]
        self.sample = selection.sample or SAMPLE
        self.name = digest([study.source.name, self.template])
        self.tries = [
            run for run in store.runs() if run.spec.get("trial", {}).get("of") == self.name
        ]

    def wording(self, text: str) -> Wording:
        prompt = Template(
            text, self.study.names, lambda why, line: InputError(f"Line {line}: {why}")
        )
        return replace(self.saved, prompt=prompt)

    def versions(self) -> dict[str, RunFolder]:
        """Each text that was tried, with its latest try, in the order they were first tried."""
        return {r.spec["template_text"]: r for r in self.tries if r.spec["trial"]["role"] == "try"}

    def previous_text(self, text: str) -> str:
        tried = [r.spec["template_text"] for r in self.tries if r.spec["trial"]["role"] == "try"]
        # A text that is tried again, say on a wider sample, keeps the rival it first had.
        earlier = tried[: tried.index(text)] if tried[-1:] == [text] else tried
        return str(next((old for old in reversed(earlier) if old != text), self.saved.prompt.text))

    def try_draft(self, text: str) -> Trial:
        return self._duel(text, self.previous_text(text), self.cells(), "try")

    def confirm(self, text: str) -> Trial:
        """Against the first version, on items that no try or confirmation has touched."""
        seen = {doc["id"] for run in self.tries for doc in run.table("items").after()}
        wide = self.study.select(replace(self.selection, sample=len(seen) + self.sample))
        fresh = [key for key in wide if key not in seen][: self.sample]
        if not fresh:
            raise InputError("Every item has been tried on, so none is left to confirm with.")
        first = next(iter(self.versions()), self.saved.prompt.text)
        return self._duel(text, first, {key: wide[key] for key in fresh}, "confirm")

    def cells(self) -> dict[str, Cell]:
        return self.study.select(replace(self.selection, sample=self.sample))

    def _duel(self, text: str, rival: str, cells: dict[str, Cell], role: str) -> Trial:
        return Trial(*reversed(self._finish([self._job(t, cells, role) for t in (rival, text)])))

    def robustness(self, text: str) -> Table:
        cells = self.cells()
        spec, _, settings = base = self._job(text, cells, "variant")
        changed = variants(self.study, self.wording(text), cells)
        own, *others = self._finish(
            [base, *((spec, items, settings) for items in changed.values())]
        )
        rows = [{"change": "as it is", **Tally.of(own.rows).to_doc()}]
        for name, results in zip(changed, others, strict=True):
            paired = paired_counts(Trial(results, own).pairs)
            rows.append({"change": name, **Tally.of(results.rows).to_doc(), "paired": paired})
        # Strict accuracy, since a change can also cost answers.
        rows[1:] = sorted(
            rows[1:],
            key=lambda row: -abs((row["strict_accuracy"] or 0) - (rows[0]["strict_accuracy"] or 0)),
        )
        columns = [
            column("change"),
            column("accuracy", percent, "acc."),
            column("coverage", percent, "cover."),
        ]
        columns += [
            column("paired.difference", points, "diff."),
            column("paired.ci_low", points, "95% from"),
        ]
        columns += [column("paired.ci_high", points, "to"), ACCURACY_COLUMNS[-1]]
        spread = [row["accuracy"] for row in rows if row["accuracy"] is not None]
        notes = [f"Accuracy ranges from {min(spread):.1%} to {max(spread):.1%}."] if spread else []
        if rows[1:] and rows[1]["correct"] != rows[0]["correct"]:
            notes.append(
                f"The change that moves the number of right answers most: {rows[1]['change']}."
            )
        return sign(Table("Does the finding survive?", columns, rows, notes), own)

    def rivals(self, text: str, models: Sequence[str]) -> Table:
        spec, items, _ = self._job(text, self.cells(), "rival")
        mine = self.settings
        plain = Settings("", mine.mode, max_new_tokens=mine.max_new_tokens, device=mine.device)
        jobs = [(spec, items, mine if m == mine.model else replace(plain, model=m)) for m in models]
        return side_by_side(self._finish(jobs), self.study.group_by[:1])

    def full_plan(self, text: str) -> tuple[Doc, list[Item]]:
        selection = replace(self.selection, sample=None)
        spec, items, _ = self._job(text, self.study.select(selection), "")
        if tried := len(self.versions()):
            spec["versions_tried"] = tried
        return {key: value for key, value in spec.items() if key != "trial"}, items

    def look(self, item: Item, text: str) -> tuple[Doc, list[lint.Finding]]:
        """The model's view of one item, and the warnings that its tokenizer gives."""
        wording = self.wording(text)
        sample = lint.sample_for_checks(self.study, wording, self.selection)
        settings = runs.fit_settings(self.settings, runs.freeze(self.study), sample)
        if settings.provider != "local":
            raise InputError("An API shows no tokens. Choose a local model for the token view.")
        requests = [
            asdict(Request(i.id, i.prompt, i.options, i.system, i.kind)) for i in (item, *sample)
        ]
        seen = Engine(self.store).call("inspect", settings=settings.to_doc(), requests=requests)
        return seen, list(lint.check_tokens(seen["tokenization"], wording, settings))

    def _job(
        self, text: str, cells: dict[str, Cell], role: str
    ) -> tuple[Doc, list[Item], Settings]:
        wording = self.wording(text)
        name = self.template if text == self.saved.prompt.text else f"{self.template}-draft"
        spec = runs.freeze(self.study, name, wording)
        spec |= {"selection": asdict(self.selection), "trial": {"of": self.name, "role": role}}
        return (
            spec,
            [self.study.item(key, cell, wording) for key, cell in cells.items()],
            self.settings,
        )

    def _finish(self, jobs: Sequence[tuple[Doc, list[Item], Settings]]) -> list[Results]:
        jobs = [(spec, items, runs.fit_settings(own, spec, items)) for spec, items, own in jobs]
        if costs := [cost for _, items, own in jobs if (cost := estimate(self.store, items, own))]:
            self.approve(costs)
        folders = []
        for spec, items, settings in jobs:
            folder = runs.find_or_create(self.store, spec, items, settings, among=self.tries)
            if folder not in self.tries:
                self.tries.append(folder)
            runs.start(self.store, folder)
            folders.append(folder)
        for folder in folders:
            while (state := folder.state()).live:
                self.on_state(state)
                time.sleep(POLL_SECONDS)
            if state.status != "done":
                raise ProbedeckError(state.reason or f"The try was {state.status}.")
        return [Results(folder) for folder in folders]
