"""A run as its readers see it: records with their decisions and overrides. Needs no engine."""

from functools import cached_property

from probedeck.engine.extraction import Decision, Extractor
from probedeck.engine.textmetrics import exact_match
from probedeck.prompts.item import Factors, Item, Value
from probedeck.prompts.rules import Rules
from probedeck.prompts.selection import Where, matches, resolve_where
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, Slot, TableName

# What is written first is read last, so that no correction precedes its record.
_READ_ORDER: tuple[TableName, ...] = ("overrides", "readings", "records")


def current_rules(folder: RunFolder) -> Rules:
    readings = folder.table("readings").after()
    return Rules(**(readings[-1] if readings else folder.spec)["rules"])


class Row:
    """The latest record of one slot."""

    __slots__ = ("doc", "override", "reading")

    def __init__(self, doc: Doc) -> None:
        self.doc = doc
        self.reading: Doc = doc["first_reading"]
        self.override: Doc | None = None

    @property
    def slot(self) -> Slot:
        return self.doc["id"], self.doc["repeat"]

    @property
    def item(self) -> Item:
        return Item.from_doc(self.doc)

    @property
    def factors(self) -> Factors:
        factors: Factors = self.doc["factors"]
        return factors

    @property
    def answer(self) -> str | None:
        answer: str | None = (self.override or self.reading)["answer"]
        return answer

    @property
    def overridden(self) -> bool:
        return self.override is not None and self.override["answer"] != self.reading["answer"]

    @property
    def verdict(self) -> str:
        """One of correct, wrong, unanswered and error."""
        doc, answer = self.doc, self.answer
        if "error" in doc:
            return "error"
        if answer is None:
            return "unanswered"
        right = answer == doc["gold"] or (not doc["options"] and exact_match(answer, doc["gold"]))
        return "correct" if right else "wrong"


class Results:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.rows: list[Row] = []
        self.by_slot: dict[Slot, Row] = {}
        self.extractor = Extractor(Rules(**folder.spec["rules"]))
        self.edits = 0
        """Counts the changes to rows already listed, after which views must start afresh."""
        self.actions: list[Doc] = []
        """The overrides in force, as they were made, oldest first."""
        self._tables = {name: folder.table(name) for name in _READ_ORDER}
        self._seen = dict.fromkeys(self._tables, 0)
        self.state = folder.state()
        self.refresh()

    def refresh(self) -> bool:
        """Take in whatever has been stored since the last call. True if there was anything."""
        before = self.state, len(self.rows), self.edits
        self.state = self.folder.state()
        overrides, readings, records = map(self._news, _READ_ORDER)
        with bulk_allocation():
            for doc in records:
                self._add(Row(doc))
        for reading in readings:
            self.extractor = Extractor(Rules(**reading["rules"]))
            for item_id, repeat, changed in reading["changes"]:
                if row := self.by_slot.get((item_id, repeat)):
                    row.reading = changed
        for action in overrides:
            self._apply(action)
        self.edits += len(readings) + len(overrides)
        return before != (self.state, len(self.rows), self.edits)

    def _news(self, name: TableName) -> list[Doc]:
        documents = self._tables[name].after(self._seen[name])
        self._seen[name] += len(documents)
        return documents

    def _add(self, row: Row) -> None:
        known = self.by_slot.setdefault(row.slot, row)
        if known is row:
            self.rows.append(row)
        elif "error" in known.doc:
            known.doc, known.reading = row.doc, row.reading
            self.edits += 1

    def _apply(self, action: Doc) -> None:
        if "undo" not in action:
            self.actions.append(action)
            replay = [action]
        else:
            self.actions = replay = [old for old in self.actions if old["key"] != action["undo"]]
            for known in self.rows:
                known.override = None
        for each in replay:
            for item_id, repeat, answer in each["answers"]:
                if row := self.by_slot.get((item_id, repeat)):
                    row.override = {"answer": answer, "time": each["time"], "note": each["note"]}
            for item_id, repeat in each.get("cleared", ()):
                if row := self.by_slot.get((item_id, repeat)):
                    row.override = None

    def decision(self, row: Row) -> Decision:
        """The row's decision with its steps, worked out afresh."""
        return self.extractor.decide(row.item, row.doc)

    @cached_property
    def items(self) -> list[Doc]:
        """The run's items in its order. An import has only its records."""
        return (
            self.folder.table("items").after()
            or list({row.doc["id"]: row.doc for row in reversed(self.rows)}.values())[::-1]
        )

    def pending(self) -> list[Factors]:
        """The factors of each slot that has no record yet."""
        if len(self.rows) >= self.state.items or self.folder.spec["kind"] != "run":
            return []
        repeats = range(self.folder.spec["settings"]["repeats"])
        slots = ((item, repeat) for item in self.items for repeat in repeats)
        return [item["factors"] for item, n in slots if (item["id"], n) not in self.by_slot]

    def levels(self) -> dict[str, list[Value]]:
        found: dict[str, dict[Value, None]] = {}
        for factors in [row.factors for row in self.rows] + self.pending():
            for name, value in factors.items():
                found.setdefault(name, {})[value] = None
        return {name: list(values) for name, values in found.items()}

    def where(self, where: Where) -> list[Row]:
        if not where:
            return self.rows
        resolved = resolve_where(where, self.levels())
        return [row for row in self.rows if matches(row.factors, resolved)]
