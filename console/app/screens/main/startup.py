"""What the console shows when it opens."""

import os
from contextlib import suppress

from probedeck.console.app.screens.main.studies import from_table
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Picker
from probedeck.engine.core.spec import spec_of
from probedeck.errors import ProbedeckError
from probedeck.store.recent import recent_stores
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


def open_latest_run(app: Shell) -> None:
    """On opening: go to the latest run, or offer the stores used lately if none is here."""
    session, chosen = app.session, app.chosen

    def find() -> tuple[RunFolder | None, list[tuple[int, Store]]]:
        here = session.store.exists or "store" in chosen or os.environ.get("PROBEDECK_STORE")
        others = [] if here else [(_live_runs(store), store) for store in recent_stores()]
        run = (
            None
            if "template" in chosen
            else session.latest_run("study" in chosen, "model" in chosen)
        )
        return run, sorted(others, key=lambda pair: -pair[0])

    def switch(path: str) -> None:
        session.store = Store(path)
        app.chosen = {"store"}
        open_latest_run(app)

    def arrive(found: tuple[RunFolder | None, list[tuple[int, Store]]]) -> None:
        run, others = found
        if run and session.results is None:
            app.open_run(run)
        if not run or spec_of(run).kind == "finetune":
            app.session_changed()
        if others and "study" not in chosen:
            choices = [
                (str(s.path), f"{f'{live} live' if live else '':<8}{s.path}") for live, s in others
            ]
            app.open_dialog(
                Picker("No store here. Open a recent one, or esc for a new one", choices), switch
            )

    if app.table:
        app.session_changed()
        from_table(app, *app.table)
    else:
        app.prepare(find, arrive)


def _live_runs(store: Store) -> int:
    live = 0
    for run in store.runs():
        with suppress(ProbedeckError):
            live += run.state().live
    return live
