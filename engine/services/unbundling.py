"""Taking in a colleague's bundle, whose runs must work before they are let into the store."""

from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.export import record_lines
from probedeck.engine.analysis.heuristics import bias
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.summary import usual_grouping
from probedeck.engine.core.spec import RunSpec, spec_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.finding import experiments, summary
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.review import announce
from probedeck.errors import warn_user
from probedeck.prompts.files.limits import MOST_ITEMS, pattern_problem
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import Rules, cue_problem
from probedeck.store.bundle import read_bundle
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


def unbundle(store: Store, path: Path) -> list[RunFolder]:
    known, added = experiments(store), read_bundle(store, path, _marked, _try_out)
    for name in sorted({name for run in added for name in run.experiments} & known.keys()):
        warn_user(
            f"The store already had an experiment @{name}, and the bundle's runs have joined it. "
            "To keep them apart, delete them and use another --store."
        )
    announce(added)
    return added


def _marked(description: dict[str, Any]) -> dict[str, Any]:
    """Its settings and paths are a stranger's, and its tries are no part of this user's."""
    spec = RunSpec.from_doc(description)
    return replace(spec, unbundled=True, origin=None if spec.is_try else spec.origin).to_doc()


def _try_out(run: RunFolder) -> None:
    spec = spec_of(run)
    for reading in (run.description, *run.table("readings").after()):
        rules = Rules(**reading["rules"])
        problems = [pattern_problem(each) for each in rules.patterns]
        problems += [cue_problem(each) for own in rules.cues.values() for each in own]
        if problem := next(filter(None, problems), None):
            raise ValueError(problem)
    if spec.kind == "run":
        slots = len(run.table("items")) * spec.settings.repeats
        if not slots == run.saved_state().items <= 10 * MOST_ITEMS:
            raise ValueError(slots)
    summary(run)
    if spec.kind != "finetune":
        results = Results(run)
        # Once unzipped, a table has no checksum to show that it was cut short.
        if len(results.rows) < results.state.completed + results.state.errors:
            raise EOFError(run.id)
        report(results, usual_grouping(measures := Measures(results), measures.main)).render(
            "markdown"
        )
        deque(record_lines([(results, results.rows)], "jsonl"), maxlen=0)
        deque(map(results.decision, results.rows), maxlen=0)
        deque(map(Item.from_doc, results.items), maxlen=0)
        bias(results)
