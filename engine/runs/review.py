"""Reviewing decisions: which to look at, and correcting them."""

from collections.abc import Mapping, Sequence

from probedeck.engine.runs.corrections import AUDIT_NOTE, output_key
from probedeck.engine.runs.results import Results, Row, output_keys
from probedeck.errors import InputError, suggest, warn_user
from probedeck.prompts.formulas.records import is_judged
from probedeck.prompts.golds import value_of
from probedeck.prompts.selection import shuffle_key
from probedeck.prompts.values.numerals import spell_number
from probedeck.store.corrections import corrections_of, new_action, origin
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, TableName


def append(results: Results, table: TableName, document: Mapping[str, object]) -> None:
    with results.folder.table(table, writable=True) as database:
        database.insert(document)
    results.refresh()


def override(
    results: Results, answers: Sequence[tuple[Row, str | None]], note: str = "", **flags: bool
) -> str:
    """Correct these outputs in every run, and return the action's key. Giving the rules' own
    answer accepts it."""
    if any(row.ruled["rule"] == "unasked" for row, _ in answers):
        raise InputError(
            "This turn was never asked, since no answer was found in an earlier one. Change the "
            "extraction rules for that turn, and run again."
        )
    scoring = results.extractor.rules.scoring
    given = [(output_key(row.doc, scoring), *row.slot, answer) for row, answer in answers]
    return _add(results, new_action(given, note) | {"run": origin(results.folder)} | flags)


def clear(results: Results, rows: Sequence[Row]) -> None:
    override(results, [(row, None) for row in rows], clears=True)


def undo(results: Results, key: str | None = None) -> int:
    """Take back this action, or the latest that holds here, and count the records it touched."""
    results.refresh()
    if not (last := max(results.checked.values(), key=lambda made: made.number, default=None)):
        return 0
    key = key or last.action
    touched = sum(made.action == key for made in results.checked.values())
    _add(results, new_action([], "") | {"undo": key})
    return touched


def _add(results: Results, action: Doc) -> str:
    results.refresh()  # What runs have brought is saved first.
    corrections_of(results.folder).add(action)
    results.refresh()
    return str(action["key"])


def carried(run: RunFolder) -> list[Doc]:
    """For a bundle: the corrections of this run's outputs, with nothing of any other run."""
    actions: dict[object, Doc] = {}
    for row, made in sorted(Results(run).checked.items(), key=lambda pair: pair[1].number):
        if row.override:
            action = new_action([], note := row.override["note"], made.time)
            actions.setdefault((made.action, note), action)["answers"] += [(*row.slot, row.answer)]
    return list(actions.values())


def take_corrections(results: Results, actions: Sequence[Doc]) -> tuple[int, int]:
    """From another copy of this run. Returns how many were new, and how many contradict ours."""
    undone = {action["undo"] for action in actions if "undo" in action}
    ever, scoring = corrections_of(results.folder).ever, results.extractor.rules.scoring
    had, taken, unlike = set(results.checked), set[Row](), set[Row]()
    for action in (each for each in actions if "undo" not in each and each["key"] not in undone):
        new, time = [], str(action["time"])
        for item, repeat, answer in (a for a in action["answers"] if (*a[:2],) in results.by_slot):
            output = output_key((row := results.by_slot[item, repeat]).doc, scoring)
            if answer not in (None, *(row.doc["options"] or [str(answer)])):
                raise ValueError(answer)
            if (output, time, answer) not in ever and row not in had:
                new.append((output, item, repeat, answer))
                taken.add(row)
            elif (output, time, answer) not in ever and row.answer != answer:
                unlike.add(row)
        if new:
            _add(
                results,
                new_action(new, str(action["note"]), time) | {"run": origin(results.folder)},
            )
    return len(taken), len(unlike)


def announce(added: Sequence[RunFolder]) -> None:
    """Take in the corrections that new runs came with, and tell where they meet the store's."""
    for run in added:
        (table := corrections_of(run)).refresh(run, output_keys)
        if not table.changes:
            continue
        results = Results(run)
        if results.disputed:
            warn_user(f"Run {run.id}: {describe_disputes(results)}")
        checked = results.checked.items()
        if others := sum(row.overridden and made.place[0] != origin(run) for row, made in checked):
            warn_user(f"Run {run.id}: other runs' corrections change {others:,} of its answers.")


def describe_disputes(results: Results) -> str:
    return (
        f"Another run has a different correction for {len(results.disputed):,} of these outputs, "
        "and each run keeps its own. `probedeck review` lists them. Correct one again to make the "
        "runs agree."
    )


def find_row(results: Results, item: str, repeat: int | None) -> Row:
    """By an item's id or the start of one. `ID.first` is its turn of that name."""
    start, _, turn = item.rpartition(".")
    if start and any(turn == row.doc.get("turn") for row in results.turn_rows):
        item, rows = start, [row for row in results.turn_rows if row.doc.get("turn") == turn]
    else:
        rows = results.rows
    rows = [row for row in rows if repeat in (None, row.doc["repeat"])]
    found = [row for row in rows if row.doc["id"] == item]
    found = found or [row for row in rows if item and row.doc["id"].startswith(item)]
    if not found:
        raise InputError(f"This run has no item {item!r}. `probedeck export` lists the ids.")
    if len({row.doc["id"] for row in found}) > 1:
        raise InputError(f"Several item ids start with {item!r}. Give more of the id.")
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


def doubtful(rows: Sequence[Row]) -> list[Row]:
    return [r for r in rows if r.reading["doubtful"] and not r.override and not _is_reasoning(r)]


def to_check(results: Results, rows: Sequence[Row]) -> tuple[list[Row], int]:
    """Those of the rows that are left for a person, and how many doubtful ones are checked."""
    disputed = [row for row in rows if row in results.disputed]
    done = (row for row in rows if row.override and row not in results.disputed)
    return doubtful(rows) + disputed, sum(row.reading["doubtful"] for row in done)


def _is_reasoning(row: Row) -> bool:
    """Free text that only leads up to a later turn, and has no answer to get right."""
    return row.is_earlier and row.doc.get("kind") == "text" and not is_judged(row.doc)


def is_audited(row: Row) -> bool:
    return row.override is not None and row.override["note"] == AUDIT_NOTE


def audit_order(results: Results) -> list[Row]:
    """The decisions that were not doubtful, in a fixed random order.

    Unlike the rules', a second reader's "no answer" is a claim that can be wrong."""
    sure = [
        row
        for row in results.turn_rows
        if (row.reading["answer"] is not None or row.by_reader) and not row.reading["doubtful"]
        if not _is_reasoning(row)
    ]
    return sorted(sure, key=lambda row: shuffle_key(0, ("audit", row.slot)))
