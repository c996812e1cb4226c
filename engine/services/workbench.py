"""Trying drafts of a template on a fixed sample, ahead of any long run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from probedeck.engine.analysis import rewording
from probedeck.engine.analysis.across import side_by_side
from probedeck.engine.analysis.groups import Tally, grouped
from probedeck.engine.analysis.pairing import (
    Pair,
    Paired,
    answered_pairs,
    change_columns,
    pair_up,
    paired_counts,
)
from probedeck.engine.analysis.render.table import (
    Table,
    column,
    count,
    factor_columns,
    percent,
    points,
)
from probedeck.engine.analysis.report import ACCURACY_COLUMNS, sign
from probedeck.engine.analysis.stats import mean_by_item
from probedeck.engine.analysis.summary import usual_grouping
from probedeck.engine.core.backend import Request
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import Origin, spec_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.planning import Plan, describe, fit_settings
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.services import lint, runs
from probedeck.engine.services.launch import Approve, launch
from probedeck.engine.services.pruning import draft_of, past_of
from probedeck.engine.services.variants import variants
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.editing import Draft, create_file, save_edited
from probedeck.prompts.study.study import Cell, Study, Wording
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.cache import digest
from probedeck.store.drafts import add_to_past, load_draft, load_past, save_draft
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

SAMPLE = 60
POLL_SECONDS = 0.01
DRAFT_SUFFIX = "-draft"
_ALONE = {"accuracy": "acc.", "coverage": "cover.", "first_mean": "mean", "pairs": "n"}
"""Headings for a first try, which has no "was" beside its "now"."""


@dataclass
class Trial:
    """A draft's results beside those of the version before it."""

    draft: Results
    previous: Results
    measure_name: str | None = None

    @cached_property
    def measure(self) -> Measure:
        return Measures(self.draft).find(self.measure_name)

    def measured(self) -> list[Paired]:
        return rewording.pairs_of(self.measure, self.draft, self.previous)

    @property
    def is_alone(self) -> bool:
        """Whether there was no other version to set the draft against."""
        return self.draft.folder.id == self.previous.folder.id

    @cached_property
    def pairs(self) -> list[Pair]:
        return pair_up(self.draft.rows, self.previous.rows, ("id", "repeat"))

    @property
    def flipped(self) -> list[tuple[Row, Row]]:
        changed = [(a, b) for a, b in self.pairs if a and b and a.verdict != b.verdict]
        return sorted(changed, key=lambda pair: pair[0].verdict)

    def headline(self) -> str:
        if not self.measure.against_gold:
            return rewording.headline(self.measure, self.measured(), self.is_alone)
        if self.is_alone:
            return self._own_figures()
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

    def _own_figures(self) -> str:
        tally = Tally.of(self.draft.rows)
        if not tally.answered:
            return f"{tally.measured} of {len(self.draft.rows)} items have an answer."
        own = tally.to_doc()
        return (
            f"accuracy {own['accuracy']:.0%} ({own['correct']} of {own['answered']}; 95% "
            f"{own['ci_low']:.0%} to {own['ci_high']:.0%}), coverage {own['coverage']:.0%}."
        )

    def table(self) -> Table:
        table = self._paired_table()
        if not self.is_alone:
            return table
        own = [c for c in table.columns if c.path[0] in ("factors", "after", "first_mean", "pairs")]
        own = [replace(each, title=_ALONE.get(each.path[-1], each.title)) for each in own]
        return replace(table, title="The draft", columns=own)

    def _paired_table(self) -> Table:
        title, by = "Draft against the earlier version", self.draft.spec.group_by
        if not self.measure.against_gold:
            by = usual_grouping(self.draft, self.measure.name)
            table = rewording.by_group(self.measure, self.measured(), by)
            return sign(replace(table, title=title, notes=[self.headline()]), self.draft)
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
        return sign(Table(title, columns, rows, [self.headline()]), self.draft)


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.0%}"


def _history_name(study: Study, template: str) -> str:
    return digest([study.source.name, template])


def _unshown_demonstrations(draft: Draft) -> Iterator[lint.Finding]:
    first = next(iter(draft.shown), None)
    if isinstance(first, dict) and "demonstrations" not in draft.prompt + draft.system:
        lines = "".join(f"{key.capitalize()}: {{{{ shown[{key!r}] }}}}\n" for key in first)
        yield lint.Finding(
            "unshown-demonstrations",
            "The prompt does not show the demonstrations.",
            "list them before it",
            template=f"{{% for shown in demonstrations %}}{lines}\n{{% endfor %}}{draft.prompt}",
        )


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
        self.measure: str | None = None
        """What tries are judged by, in place of the study's own measure."""
        self.on_start: Callable[[Trial], None] = lambda _: None
        """Is given a try as soon as it is queued, with results of its own to follow."""
        self.template = study.template_name(selection.template)
        self.saved = Draft.of(
            study.source, self.template, study.templates[self.template].prompt.text
        )
        self.sample = selection.sample or SAMPLE
        self.name = _history_name(study, self.template)
        self.past = load_past(store, self.name)
        self.tries = {
            run.id: (run, spec)
            for run, spec in described(store.runs())
            if spec.origin and spec.origin.of == self.name
        }
        self._applied: tuple[Draft, tuple[Study, Wording]] | None = None

    def kept_draft(self) -> Draft:
        return replace(self.saved, **load_draft(self.store, self.name))

    def keep(self, draft: Draft) -> None:
        save_draft(self.store, self.name, draft.changes(self.saved))

    def applied(self, draft: Draft) -> tuple[Study, Wording]:
        if (known := self._applied) is None or known[0] != draft:
            known = self._applied = draft, draft.applied(self.study, self.template)
        return known[1]

    def is_sound(self, draft: Draft) -> bool:
        try:
            return bool(self.applied(draft))
        except InputError:
            return False

    def check(self, draft: Draft) -> list[lint.Finding]:
        try:
            study, wording = self.applied(draft)
            found = list(lint.check_template(study, wording, self.selection))
        except ProbedeckError as error:
            return [lint.Finding("broken", str(error), "")]
        edited = draft.demonstrations != self.saved.demonstrations
        return [*(_unshown_demonstrations(draft) if edited else ()), *found]

    def save(self, draft: Draft, name: str, copy: Path | None = None) -> Study:
        """Write the draft to the study file, or to a new copy of it, as the template `name`."""
        old = self.study
        self.applied(draft)
        if copy:
            create_file(copy, draft.written(old.source, self.saved, self.template, name))
        else:
            save_edited(
                Path(old.source.name),
                lambda source: draft.written(source, self.saved, self.template, name),
                "The draft is kept.",
            )
        study = load_study(str(copy or old.source.name), old.data_path, old.encoding)
        if (heir := _history_name(study, name)) != self.name and (self.tries or self.past.items):
            # A new name does not make the versions untried.
            for past in (self.past, past_of(run for run, _ in self.tries.values())):
                add_to_past(self.store, heir, past)
        self.keep(self.saved)
        return study

    def _tried(self) -> list[tuple[Draft, RunFolder | None]]:
        kept = [(draft_of(spec), run) for run, spec in self.tries.values() if spec.role == "try"]
        return [*((Draft(**parts), None) for parts in self.past.versions), *kept]

    def versions(self) -> list[tuple[Draft, RunFolder | None]]:
        """Each version that was tried, with its latest try, in the order they were first tried."""
        return list({draft.meaning: (draft, run) for draft, run in self._tried()}.values())

    def previous(self, draft: Draft) -> Draft:
        tried = [each for each, _ in self._tried()]
        same = [each.meaning == draft.meaning for each in tried]
        # A draft that is tried again, say on a wider sample, keeps the rival it first had.
        end = same.index(True) if same[-1:] == [True] else len(same)
        earlier = (tried[n] for n in reversed(range(end)) if not same[n])
        return next(filter(self.is_sound, earlier), self.saved)

    def try_draft(self, draft: Draft) -> Trial:
        return self._against(draft, self.previous(draft), self.cells(), "try")

    def confirm(self, draft: Draft) -> Trial:
        """Against the first version, on items that no try or confirmation has touched."""
        kept = past_of(run for run, _ in self.tries.values() if run.path.exists())
        seen = {*kept.items, *load_past(self.store, self.name).items}
        wide = self.study.select(replace(self.selection, sample=len(seen) + self.sample))
        fresh = [key for key in wide if key not in seen][: self.sample]
        if not fresh:
            raise InputError("Every item has been tried on, so none is left to confirm with.")
        first = next((each for each, _ in self._tried()), self.saved)
        return self._against(draft, first, {key: wide[key] for key in fresh}, "confirm")

    @property
    def size(self) -> int:
        """Of the sample, which a small study may not fill."""
        return len(self.cells())

    def cells(self) -> dict[str, Cell]:
        return self.study.select(replace(self.selection, sample=self.sample))

    def _against(self, draft: Draft, rival: Draft, cells: dict[str, Cell], role: str) -> Trial:
        tried = [draft] if rival.meaning == draft.meaning else [rival, draft]
        folders = self._start([self._plan(each, cells, role) for each in tried])
        self.on_start(Trial(Results(folders[-1]), Results(folders[0]), self.measure))
        mean_by_item([], [])  # It imports SciPy, for which no key press should wait.
        finished = self._wait(folders)
        return Trial(finished[-1], finished[0], self.measure)

    def robustness(self, draft: Draft) -> Table:
        cells = self.cells()
        base = self._plan(draft, cells, "variant")
        changed = variants(*self.applied(draft), cells)
        own, *others = self._finish(
            [base, *(replace(base, items=items) for items in changed.values())]
        )
        title = "Does the finding survive?"
        if not (measure := Measures(own).find(self.measure)).against_gold:
            table = rewording.under_variants(measure, own, dict(zip(changed, others, strict=True)))
            return sign(replace(table, title=title), own)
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
            *change_columns(points, "paired."),
            ACCURACY_COLUMNS[-1],
        ]
        spread = [row["accuracy"] for row in rows if row["accuracy"] is not None]
        notes = [f"Accuracy ranges from {min(spread):.1%} to {max(spread):.1%}."] if spread else []
        if rows[1:] and rows[1]["correct"] != rows[0]["correct"]:
            notes.append(
                f"The change that moves the number of right answers most: {rows[1]['change']}."
            )
        return sign(Table(title, columns, rows, notes), own)

    def rivals(self, draft: Draft, models: Sequence[str]) -> Table:
        plan = self._plan(draft, self.cells(), "rival")
        plans = [plan.on(self.settings.for_model(model)) for model in models]
        return side_by_side(self._finish(plans), self.study.group_by[:1], measure=self.measure)

    def full_plan(self, draft: Draft) -> Plan:
        selection = replace(self.selection, sample=None)
        plan, tried = self._plan(draft, self.study.select(selection)), len(self.versions())
        return replace(
            plan, spec=replace(plan.spec, selection=selection, versions_tried=tried or None)
        )

    def look(self, item: Item, draft: Draft) -> tuple[Doc, list[lint.Finding]]:
        """The model's view of one item, and the warnings that its tokenizer gives."""
        study, wording = self.applied(draft)
        sample = lint.sample_for_checks(study, wording, self.selection)
        settings = fit_settings(describe(study, self.settings), sample)
        if settings.provider != "local":
            raise InputError("An API shows no tokens. Choose a local model for the token view.")
        requests = [Request(i.id, i.prompt, i.options, i.system, i.kind) for i in (item, *sample)]
        seen = Engine(self.store).ask("inspect", settings, requests)
        return seen, list(lint.check_tokens(seen["tokenization"], wording, settings))

    def _plan(self, draft: Draft, cells: dict[str, Cell], role: str | None = None) -> Plan:
        study, wording = self.applied(draft)
        name = self.template + DRAFT_SUFFIX * (draft.meaning != self.saved.meaning)
        spec = replace(
            describe(study, self.settings, name, wording),
            selection=self.selection,
            origin=Origin(role, self.name) if role else None,
        )
        items = [study.item(key, cell, wording) for key, cell in cells.items()]
        return Plan(spec, items)

    def _finish(self, plans: Sequence[Plan]) -> list[Results]:
        return self._wait(self._start(plans))

    def _start(self, plans: Sequence[Plan]) -> list[RunFolder]:
        folders = launch(self.store, plans, self.approve, reuse=True)
        # A new dictionary, since the console's thread may be reading the old one.
        self.tries = self.tries | {run.id: (run, spec_of(run)) for run in folders}
        return folders

    def _wait(self, folders: list[RunFolder]) -> list[Results]:
        for folder in folders:
            if (state := runs.wait(folder, self.on_state, POLL_SECONDS)).status != "done":
                raise ProbedeckError(state.reason or f"The try was {state.status}.")
        return [Results(folder) for folder in folders]
