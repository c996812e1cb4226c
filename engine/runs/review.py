"""Correcting decisions: overrides and their undoing, and re-extraction."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from probedeck.engine.extraction import Extractor
from probedeck.engine.extraction.scoring import RULES, suffices
from probedeck.engine.runs.grading import is_right
from probedeck.engine.runs.results import Results, Row, combined
from probedeck.errors import InputError, suggest
from probedeck.prompts.golds import value_of
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.values.numerals import spell_number
from probedeck.store.files import Doc, timestamp
from probedeck.store.run import TableName
from probedeck.version import __version__


def new_action(answers: Sequence[tuple[str, int, str | None]], note: str) -> Doc:
    """One line of the overrides table, so that a group's correction is whole or absent."""
    return {"key": secrets.token_hex(6), "time": timestamp(), "note": note, "answers": answers}


def _append(results: Results, table: TableName, document: Doc) -> None:
    with results.folder.table(table, writable=True) as database:
        database.insert(document)
    results.refresh()


def override(results: Results, answers: Sequence[tuple[Row, str | None]], note: str = "") -> None:
    """Fix these rows' answers. Giving the extractor's own answer accepts it."""
    _append(
        results, "overrides", new_action([(*row.slot, answer) for row, answer in answers], note)
    )


def clear(results: Results, rows: Sequence[Row]) -> None:
    _append(results, "overrides", new_action([], "") | {"cleared": [row.slot for row in rows]})


def undo(results: Results) -> int:
    """Take back the latest action, and return how many records it had touched."""
    results.refresh()
    if not results.actions:
        return 0
    last = results.actions[-1]
    _append(results, "overrides", {"time": timestamp(), "undo": last["key"]})
    return len(last["answers"]) + len(last.get("cleared", ()))


def find_row(results: Results, item: str, repeat: int | None) -> Row:
    rows = [row for row in results.rows if repeat in (None, row.doc["repeat"])]
    found = [row for row in rows if row.doc["id"] == item]
    found = found or [row for row in rows if item and row.doc["id"].startswith(item)]
    if not found:
        raise InputError(f"This run has no record of an item {item!r}. `export` lists the ids.")
    if len({row.doc["id"] for row in found}) > 1:
        raise InputError(f"{item!r} starts several item ids. Give more of the id.")
    if len(found) > 1:
        repeats = ", ".join(str(row.doc["repeat"]) for row in found)
        raise InputError(f"Item {item} has several records. Choose one with --repeat: {repeats}.")
    if found[0].verdict == "error":
        raise InputError(f"Item {item} is an error, with no output to read. Resume the run.")
    return found[0]


def parse_answer(row: Row, text: str) -> str | None:
    options: list[str] = row.doc["options"]
    for option in [o for o in options if o == text] + [
        o for o in options if o.lower() == text.lower()
    ]:
        return option
    if text.lower() in ("none", "null", "-", ""):
        return None
    if options:
        raise InputError(f"{text!r} is not an option. {suggest(text, [*options, 'none'])}")
    if row.doc.get("kind") != "number":
        return text
    if (value := value_of(text)) is None:
        raise InputError(f"{text!r} is not a number. Give one such as -1.5 or 3/4, or none.")
    return spell_number(value)


@dataclass
class Reextraction:
    rules: Rules
    changes: list[tuple[Row, Doc]]
    """Each row that the rules read differently, with the new reading."""
    rows: Sequence[Row] = ()
    """All of the run's."""
    opinions: Doc = field(default_factory=dict)
    """A second `reader` and its `answers`, if they are to replace the run's."""
    fixed: bool = False
    note: str = ""

    def changed_rows(self) -> list[tuple[Row, Doc]]:
        """Each row whose answer changes, overrides aside, with its new reading."""
        ruled = dict(self.changes)
        given = {(item, n): each for item, n, each in self.opinions.get("answers", ())}
        changed = []
        for row in self.rows if self.opinions else ruled:
            opinion = given.get(row.slot) if self.opinions else row.opinion
            reading = combined(ruled.get(row, row.ruled), opinion)
            if reading["answer"] != row.reading["answer"]:
                changed.append((row, reading))
        return changed

    def changed_answers(self) -> list[Doc]:
        return [
            {
                "id": row.doc["id"],
                "repeat": row.doc["repeat"],
                "output": row.doc.get("output"),
                "before": row.reading["answer"],
                "after": reading["answer"],
                "rule": reading["rule"],
                "overridden": row.override is not None,
            }
            for row, reading in self.changed_rows()
        ]


def check_scoring(results: Results, rule: str) -> None:
    if rule not in RULES:
        raise InputError(f"Unknown scoring rule {rule!r}. {suggest(rule, RULES)}")
    if not all(suffices(row.doc, rule) for row in results.rows if "error" not in row.doc):
        raise InputError(
            f"These records hold too little for --scoring {rule}. `probedeck rerun "
            f"{results.folder.id} --model MODEL --scoring {rule}` asks for what is lacking, if the "
            "items have options."
        )


def doubtful(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.reading["doubtful"] and not row.override]


def preview_reextraction(results: Results, rules: Rules) -> Reextraction:
    if results.state.live:
        raise InputError("This run is still going. Pause it, or wait for it, and then re-extract.")
    rules = rules.for_items(row.item for row in results.rows)
    extractor = Extractor(rules)
    readings = (
        (row, extractor.decide_or_fail(row.item, row.doc).reading()) for row in results.rows
    )
    changes = [(row, new) for row, new in readings if new != row.ruled]
    return Reextraction(rules, changes, results.rows, note=_regraded(results, rules.match))


def _regraded(results: Results, match: str) -> str:
    """Another match changes what is right, and no answer."""
    if match == results.extractor.rules.match:
        return ""
    changed = sum(
        is_right(row.doc, row.answer or "", match) != (row.verdict == "correct")
        for row in results.rows
        if row.verdict in ("correct", "wrong")
    )
    return f"The match of free text becomes {match}, by which {changed:,} verdicts change."


def apply_reextraction(results: Results, plan: Reextraction) -> None:
    if plan.changes or (plan.rules, plan.fixed) != (results.extractor.rules, results.rules_fixed):
        document = {"time": timestamp(), "probedeck": __version__, **plan.rules.stored()}
        changes = [(*row.slot, reading) for row, reading in plan.changes]
        document |= {"fixed": True} if plan.fixed else {}
        _append(results, "readings", {**document, "changes": changes})
    if plan.opinions and (plan.opinions["reader"] or results.reader):
        _append(results, "opinions", {"time": timestamp(), **plan.opinions})
