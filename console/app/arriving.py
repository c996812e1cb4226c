"""What the console shows when it opens."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from probedeck.console.app.dialogs import Picker
from probedeck.errors import ProbedeckError
from probedeck.store.recent import recent_stores
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

if TYPE_CHECKING:
    from probedeck.console.app.board import Board


def come_back(board: "Board") -> None:
    """On opening: go to the latest run, or offer the stores used lately if none is here."""
    desk, chosen = board.desk, board.deck.chosen

    def find() -> tuple[RunFolder | None, list[tuple[int, Store]]]:
        here = desk.store.exists or "store" in chosen or os.environ.get("PROBEDECK_STORE")
        others = [] if here else [(_live_runs(store), store) for store in recent_stores()]
        run = (
            None if "template" in chosen else desk.latest_run("study" in chosen, "model" in chosen)
        )
        return run, sorted(others, key=lambda pair: -pair[0])

    def switch(path: str) -> None:
        desk.store = Store(path)
        board.deck.chosen = {"store"}
        come_back(board)

    def arrive(found: tuple[RunFolder | None, list[tuple[int, Store]]]) -> None:
        run, others = found
        if run and desk.results is None:
            board.open_run(run)
        if not run or run.spec["kind"] == "finetune":
            board.reload()
        if others and "study" not in chosen:
            choices = [
                (str(s.path), f"{f'{live} live' if live else '':<8}{s.path}") for live, s in others
            ]
            board.deck.open_dialog(
                Picker("No store here. Open a recent one, or esc for a new one", choices), switch
            )

    board.deck.background(find, arrive)


def _live_runs(store: Store) -> int:
    with suppress(ProbedeckError):
        return sum(run.state().live for run in store.runs())
    return 0
