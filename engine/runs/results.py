"""A run as its readers see it: records with their decisions and corrections. Needs no engine."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, TypedDict

from probedeck.engine.core.model import Model
from probedeck.engine.core.records import Opinion, Override, Reading, Record
from probedeck.engine.core.spec import READER, spec_of
from probedeck.engine.extraction import Decision, Extractor
from probedeck.engine.runs.corrections import Standing, output_key, prompt_mark
from probedeck.engine.runs.run_items import RunItems
from probedeck.engine.runs.run_items import whole_items as whole_items
from probedeck.prompts.conversation import earlier_slot, turn_of
from probedeck.prompts.formulas.nodes import FormulaError
from probedeck.prompts.formulas.records import is_judged, judge
from probedeck.prompts.item import Factors, Item, Value, levels_of
from probedeck.prompts.item import columns_of as columns_of
from probedeck.prompts.study.rules import Rules
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.corrections import Correction, Corrections, corrections_of, origin
from probedeck.store.run import RunFolder, Slot, TableName

# What is written first is read last, so that no reading precedes its record.
_READ_ORDER: tuple[TableName, ...] = ("opinions", "readings", "records")
_VERDICTS = {True: "correct", False: "wrong", None: "unanswered"}


class Reader(TypedDict):
    """A second reader, with the run in which it read."""

    model: str
    run: str
    signature: str


class Opinions(TypedDict, total=False):
    """A line of the opinions table. With no reader, it drops the one before."""

    reader: Reader | None
    answers: Sequence[tuple[str, int, Opinion]]


def current_rules(folder: RunFolder, fixes: bool = True) -> Rules:
    """Without `fixes`, those from before any that were typed in this run's review."""
    readings = [each for each in folder.table("readings").after() if fixes or "fixed" not in each]
    return Rules(**readings[-1]["rules"]) if readings else spec_of(folder).rules


def taken_rules(folder: RunFolder) -> Rules:
    """The present rules without any fix. A scoring rule is no fix."""
    return replace(current_rules(folder, fixes=False), scoring=current_rules(folder).scoring)


def current_reader(folder: RunFolder) -> Reader | None:
    opinions = folder.table("opinions").after()
    return opinions[-1]["reader"] if opinions else None


def is_unsettled(reading: Reading) -> bool:
    return reading["answer"] is None or reading["doubtful"]


def combined(ruled: Reading, opinion: Opinion | None) -> Reading:
    """A second reader decides where the rules do not. If the two disagree, doubt remains."""
    if opinion is None or not is_unsettled(ruled):
        return ruled
    doubtful = opinion["doubtful"] or ruled["answer"] not in (None, opinion["answer"])
    return {"answer": opinion["answer"], "rule": READER, "doubtful": doubtful}


class Row:
    """The latest record of one slot, or one of its earlier turns."""

    __slots__ = (
        "_judged",
        "doc",
        "is_earlier",
        "match",
        "opinion",
        "override",
        "reading",
        "ruled",
        "turns",
    )

    def __init__(self, doc: Record, match: str = "exact", is_earlier: bool = False) -> None:
        self.doc, self.is_earlier = doc, is_earlier
        self.turns = {name: Row(turn_of(doc, name), match, True) for name in doc.get("turns", ())}
        """The model's earlier turns, each of which is read and corrected by itself."""
        self.match = match
        """How its run's rules compare free text."""
        self.ruled = doc["first_reading"]
        """What the rules read."""
        self.opinion: Opinion | None = None
        self.reading = self.ruled
        """That and a second reader's opinion combined, which a person's correction outranks."""
        self.override: Override | None = None
        self._judged: tuple[object, bool | None, str | None] | None = None
        """The answers and the match, with their verdict or what stood in its way."""

    @property
    def slot(self) -> Slot:
        doc = self.doc
        return earlier_slot(doc["id"], doc["turn"]) if self.is_earlier else doc["id"], doc["repeat"]

    @property
    def all_turns(self) -> list["Row"]:
        return [*self.turns.values(), self]

    @property
    def item(self) -> Item:
        return Item.from_doc(self.doc)

    @property
    def factors(self) -> Factors:
        return self.doc["factors"]

    @property
    def columns(self) -> Factors:
        return columns_of(self.doc)

    @property
    def answer(self) -> str | None:
        return (self.override or self.reading)["answer"]

    @property
    def earlier_answers(self) -> dict[str, str | None]:
        return {name: turn.answer for name, turn in self.turns.items()}

    @property
    def by_reader(self) -> bool:
        return self.reading["rule"] == READER

    @property
    def overridden(self) -> bool:
        return self.override is not None and self.override["answer"] != self.reading["answer"]

    @property
    def verdict(self) -> str:
        """One of correct, wrong, measured (nothing says what is correct), unanswered and error."""
        doc, answer = self.doc, self.answer
        if "error" in doc:
            return "error"
        if not is_judged(doc):
            return "unanswered" if answer is None and "offsets" not in doc else "measured"
        given = answer, self.match, self.earlier_answers if self.turns else None
        if self._judged is None or self._judged[0] != given:
            try:
                self._judged = given, judge(doc, *given), None
            except FormulaError as error:
                self._judged = given, None, error.problem
        return _VERDICTS[self._judged[1]]

    @property
    def problem(self) -> str | None:
        """Why the formula for `correct` cannot use the reply, as when it needs a number."""
        return self._judged[2] if self.verdict == "unanswered" and self._judged else None


class Results(RunItems):
    rows: list[Row]

    def __init__(self, folder: RunFolder, with_corrections: bool = True) -> None:
        super().__init__(folder)
        self.by_slot: dict[Slot, Row] = {}
        self.extractor = Extractor(self.spec.rules)
        self.rules_fixed = False
        """Whether its rules were typed for this run, and not taken from a file."""
        self.reader: Reader | None = None
        self.edits = 0
        """Counts the changes to rows already listed, after which views must start afresh."""
        self.checked: dict[Row, Correction] = {}
        """The rows that a person has corrected, accepted or cleared, in this run or another."""
        self.disputed: set[Row] = set()
        """Those whose output came with another correction in another run."""
        self._with_corrections = with_corrections
        self._marks: list[int] = []
        self._mended: list[Row] = []
        self._matched: tuple[Corrections | None, str, int] = None, "", 0
        """The table and the scoring rule, and how many of its changes were seen."""
        self._tables = {name: folder.table(name) for name in _READ_ORDER}
        self._seen = dict.fromkeys(self._tables, 0)
        self.refresh()

    @property
    def model(self) -> Model:
        return Model.of(self.spec, self.state)

    @property
    def label(self) -> str:
        """What tables call this run: its name, or else its model."""
        return self.folder.name or self.model.label

    @property
    def turn_rows(self) -> list[Row]:
        """Whatever is read: each record's earlier turns, and then the record."""
        return list(self.by_slot.values())

    @property
    def corrected(self) -> int:
        """How many answers a person has changed."""
        return sum(row.overridden for row in self.checked)

    @property
    def mode(self) -> str:
        """That of the records, which is the last turn's."""
        return next(reversed(self.spec.modes.values()), self.spec.settings.mode)

    @bulk_allocation()
    def refresh(self) -> bool:
        """Take in whatever has been stored since the last call. True if there was anything."""
        before = self.state, len(self.rows), self.edits
        self.state, listed = self.folder.state(), len(self.by_slot)
        opinions, readings, records = map(self._news, _READ_ORDER)
        for doc in records:
            self._add(Row(doc, self.extractor.rules.match))
        for reading in readings:
            self.extractor = Extractor(Rules(**reading["rules"]))
            self.rules_fixed = "fixed" in reading
            for each in self.turn_rows:
                each.match = self.extractor.rules.match
            for item_id, repeat, changed in reading["changes"]:
                if row := self.by_slot.get((item_id, repeat)):
                    row.ruled, row.reading = changed, combined(changed, row.opinion)
        if opinions:
            self._adopt(opinions[-1])
        self.edits += len(readings) + len(opinions)
        if self._with_corrections:
            (table := corrections_of(self.folder)).refresh(self.folder, output_keys)
            with table.lock:
                self._correct(table, listed)
        return before != (self.state, len(self.rows), self.edits)

    def snapshot(self) -> "Results":
        """For another thread to read while this one grows. It must not be refreshed."""
        still = copy(self)
        still.rows, still.by_slot = [*self.rows], self.by_slot.copy()
        still.checked, still.disputed = self.checked.copy(), self.disputed.copy()
        if len(still.rows) < still.state.items and self.spec.kind == "run":
            still.items = self.items  # They are then read only once.
        return still

    def _news(self, name: TableName) -> list[Any]:
        documents = self._tables[name].after(self._seen[name])
        self._seen[name] += len(documents)
        return documents

    def _add(self, row: Row) -> None:
        for turn in row.turns.values():
            self._add(turn)
        known = self.by_slot.setdefault(row.slot, row)
        if known is not row and "error" in known.doc:
            known.doc, known.ruled, known.reading = row.doc, row.ruled, row.reading
            self.edits += 1
            self._mended.append(known)
        elif known is row and not row.is_earlier:
            self.rows.append(row)

    def _adopt(self, opinions: Opinions) -> None:
        """A run has one second reader, so these replace all earlier opinions."""
        self.reader = opinions["reader"]
        given = {(item_id, repeat): each for item_id, repeat, each in opinions["answers"]}
        for row in self.by_slot.values():
            row.opinion = given.get(row.slot)
            row.reading = combined(row.ruled, row.opinion)

    def _correct(self, table: Corrections, listed: int) -> None:
        """Only rows that are new, or whose prompt has a changed correction, are looked at."""
        known, scoring, seen = self._matched
        rows, self._mended = self._mended, []
        if known is not table or scoring != self.extractor.rules.scoring:
            scoring, rows, seen = self.extractor.rules.scoring, [*self.checked], 0
        if not table.changes and not rows:
            return
        if changed := set(table.changes[seen:]):
            marked = zip(self.by_slot.values(), self._marks, strict=False)
            rows += [row for row, mark in marked if mark in changed]
        if len(self._marks) < len(self.by_slot):
            new, wanted = self.turn_rows[len(self._marks) :], set(table.changes)
            self._marks += (marks := [prompt_mark(row.doc) for row in new])
            rows += [row for row, mark in zip(new, marks, strict=True) if mark in wanted]
        self._matched = table, scoring, len(table.changes)
        standing = cache(lambda output: Standing(table.by_output.get(output, ())))
        run, fresh = origin(self.folder), set(self.turn_rows[listed:] if rows else ())
        for row in (row for row in rows if "error" not in row.doc):
            own, before = standing(output_key(row.doc, scoring)), row.override
            made, row.override = own.at(run, row.slot)
            self.edits += row not in fresh and before != row.override
            self.checked.pop(row, None)
            self.checked |= {row: made} if made else {}
            (self.disputed.add if own.is_disputed else self.disputed.discard)(row)

    def own(self, rules: Rules) -> Rules:
        """A file's rules as this run would hold them. Its scoring rule stands in no file."""
        rules = replace(rules, scoring=self.extractor.rules.scoring)
        return rules.for_items(row.item for row in self.rows)

    def decision(self, row: Row) -> Decision:
        """The row's decision with its steps, worked out afresh."""
        return self.extractor.decide(row.item, row.doc)

    def levels(self) -> dict[str, list[Value]]:
        is_whole = len(self.rows) >= self.state.items or self.spec.kind != "run"
        docs = [*(row.doc for row in self.rows), *(() if is_whole else self.items)]
        return levels_of(doc["factors"] for doc in docs)


def output_keys(folder: RunFolder) -> dict[Slot, str]:
    run = Results(folder, with_corrections=False)
    scoring = run.extractor.rules.scoring
    return {row.slot: output_key(row.doc, scoring) for row in run.turn_rows}
