"""Having a second reader read a run's unsettled outputs."""

from collections.abc import Callable
from dataclasses import replace

from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.reextraction import Reextraction
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.secondreader import plan_reader, rows_to_read, with_opinions
from probedeck.engine.services import runs
from probedeck.engine.services.launch import Approve, launch
from probedeck.errors import ProbedeckError
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


class Unfinished(ProbedeckError):
    """The reader's run stopped early. Asking for the same reader again resumes it."""


def read_again(
    store: Store,
    results: Results,
    plan: Reextraction,
    settings: Settings,
    approve: Approve,
    wait: Callable[[RunFolder], object] = runs.wait,
) -> Reextraction:
    """`plan` with the reader's opinions added. No decision changes until it is applied."""
    if not (rows := rows_to_read(results, plan)):
        return replace(plan, note="There is nothing to read, so no model was asked.")
    (run,) = launch(store, [plan_reader(results, rows, settings)], approve, reuse=True)
    wait(run)
    if (state := run.state()).status != "done":
        raise Unfinished(
            f"The reader's run {run.id} is {state.status}. {state.reason or ''}".strip()
        )
    return with_opinions(results, plan, rows, Results(run))
