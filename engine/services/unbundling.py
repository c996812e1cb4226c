"""Taking in a colleague's bundle, whose runs must work before they are let into the store."""

from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from probedeck.engine.analysis.export import record_lines
from probedeck.engine.analysis.heuristics import bias
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.summary import usual_grouping
from probedeck.engine.core.spec import RunSpec, spec_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.finding import experiments, summary
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.review import announce, take_corrections
from probedeck.engine.services.bundled_studies import write_studies
from probedeck.engine.services.bundling import inputs_of
from probedeck.errors import plural, warn_user
from probedeck.prompts.files.limits import MOST_ITEMS, pattern_problem
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import Rules, cue_problem
from probedeck.store.bundle import Bundle, add_runs, opened_bundle
from probedeck.store.run import RunFolder, TableName
from probedeck.store.store import Store

_GROWING: tuple[TableName, ...] = ("records", "readings", "opinions")


def unbundle(store: Store, path: Path, study_to: Path | None = None) -> list[RunFolder]:
    """Its runs. With a folder for their studies, the store may have some of them already."""
    known, stored = experiments(store), store.ids() if study_to else frozenset()
    with opened_bundle(path) as bundle, ExitStack() as undo:
        specs = {run: _marked(entry["spec"]) for run, entry in bundle.entries.items()}
        if study_to:
            specs |= write_studies(bundle, specs, study_to, undo)
            inputs_of(specs)  # For its warnings.
        new = {run: spec.to_doc() for run, spec in specs.items() if run not in stored}
        add_runs(store, bundle, new, _try_out)
        undo.pop_all()
        catch_up(store, bundle, specs.keys() - new)
    runs = [RunFolder(store.path / "runs" / run) for run in specs]
    added = [run for run in runs if run.id in new]
    for name in sorted({name for run in added for name in run.experiments} & known.keys()):
        warn_user(
            f"The store already had an experiment @{name}, and the bundle's runs have joined it. "
            "To keep them apart, delete them and use another --store."
        )
    announce(added)
    return runs


def catch_up(store: Store, bundle: Bundle, known: Iterable[str]) -> None:
    """Runs that the store already has take the bundle's new corrections, and nothing else."""
    for run in sorted(known):
        results, lines = Results(store.find(run)), bundle.entries[run]["lines"]
        text = bundle.read(f"{run}/overrides.jsonl") if lines["overrides"] else b""
        taken, unlike = take_corrections(results, list(map(orjson.loads, text.splitlines())))
        if taken:
            warn_user(f"Run {run} has taken {plural(taken, 'new correction')} from the bundle.")
        if unlike:
            warn_user(
                f"The bundle disagrees with {unlike:,} of your corrections in run {run}. Yours are "
                "kept."
            )
        if any(lines[name] > len(results.folder.table(name)) for name in _GROWING):
            warn_user(
                f"The bundle has more records or a newer extraction of run {run} than this store. "
                "To have those, delete the run and open the bundle again."
            )


def _marked(description: dict[str, Any]) -> RunSpec:
    return replace(RunSpec.from_doc(description), unbundled=True, adopted=False)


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
