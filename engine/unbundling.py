"""Taking in a colleague's bundle, whose runs must work before they are let into the store."""

from collections import deque
from pathlib import Path

from probedeck.engine import runs
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.strategies import bias
from probedeck.engine.export import json_lines
from probedeck.engine.results import Results
from probedeck.prompts.item import Item
from probedeck.prompts.limits import MOST_ITEMS
from probedeck.prompts.rules import pattern_problem
from probedeck.store.bundle import read_bundle
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


def unbundle(store: Store, path: Path) -> list[RunFolder]:
    return read_bundle(store, path, _try_out)


def _try_out(run: RunFolder) -> None:
    for reading in (run.spec, *run.table("readings").after()):
        if problem := next(filter(None, map(pattern_problem, reading["rules"]["patterns"])), None):
            raise ValueError(problem)
    if run.spec["kind"] == "run":
        slots = len(run.table("items")) * run.spec["settings"]["repeats"]
        if not slots == run.saved_state().items <= 10 * MOST_ITEMS:
            raise ValueError(slots)
    runs.summary(run)
    if run.spec["kind"] != "finetune":
        results = Results(run)
        # Once unzipped, a table has no checksum to show that it was cut short.
        if len(results.rows) < results.state.completed + results.state.errors:
            raise EOFError(run.id)
        report(results, run.spec["group_by"]).render("markdown")
        deque(json_lines(results, results.rows), maxlen=0)
        deque(map(results.decision, results.rows), maxlen=0)
        deque(map(Item.from_doc, results.items), maxlen=0)
        bias(results)
