"""Commands that start, stop and list runs."""

from argparse import ArgumentParser, Namespace

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.following import see_through, show_run
from probedeck.console.cli.output import say, show, show_table
from probedeck.console.text import short_path
from probedeck.engine import runs
from probedeck.engine.analysis.table import Table, column, count
from probedeck.engine.api.estimate import estimate
from probedeck.engine.process.client import Engine
from probedeck.errors import StoreError
from probedeck.prompts.item import Item
from probedeck.prompts.studyfile import load_study
from probedeck.store.files import Doc
from probedeck.store.run import Status
from probedeck.store.store import Store


def _add_launch(parser: ArgumentParser) -> None:
    shared.add_selection(parser)
    shared.add_model(parser)
    parser.add_argument("--detach", action="store_true", help="return once it is queued")


def _launch(arguments: Namespace, spec: Doc, items: list[Item]) -> int:
    store = Store(arguments.store)
    settings = runs.fit_settings(shared.settings_of(arguments), spec, items)
    if cost := estimate(store, items, settings):
        shared.approver(arguments)([cost])
    if spec.get("caveat"):
        say(spec["caveat"])
    run = runs.create_run(store, spec, items, settings)
    runs.start(store, run)
    return see_through(arguments, run)


def run_command(parser: ArgumentParser) -> Action:
    """Put a study's items to a model. The run outlives this command and the terminal."""
    shared.add_study(parser)
    _add_launch(parser)
    return lambda a: _launch(
        a, *runs.plan_study(load_study(a.study, a.data), shared.selection_of(a))
    )


def rerun_command(parser: ArgumentParser) -> Action:
    """Put the exact prompts of a stored or imported run to another model."""
    shared.add_run(parser)
    _add_launch(parser)
    return lambda a: _launch(a, *runs.plan_rerun(shared.open_results(a), shared.selection_of(a)))


def runs_command(parser: ArgumentParser) -> Action:
    """List the store's runs, oldest first."""
    parser.add_argument("--all", action="store_true", help="with the editor's quick tries")

    def act(arguments: Namespace) -> int:
        rows, status = [], 0
        for run in Store(arguments.store).runs():
            try:
                rows += [runs.summary(run)] if arguments.all or runs.listed([run]) else []
            except StoreError as error:
                say(f"probedeck: {error}")
                status = 1
        columns = [column(key) for key in ("id", "name", "study", "template")]
        columns += [column("model", short_path), column("status")]
        columns += [column(key, count) for key in ("completed", "items", "errors")]
        show_table(arguments, Table("Runs", columns, rows))
        return status

    return act


def resume_command(parser: ArgumentParser) -> Action:
    """Go on with a run, and try its errors again."""
    shared.add_run(parser)
    parser.add_argument("--detach", action="store_true")
    parser.add_argument("--budget", type=float, metavar="USD", help="a new cap for the whole run")
    parser.add_argument(
        "--yes", action="store_true", help="accepted for scripts; resume never asks"
    )

    def act(arguments: Namespace) -> int:
        run = shared.find_run(arguments)
        runs.start(Store(arguments.store), run, arguments.budget)
        return see_through(arguments, run)

    return act


def wait_command(parser: ArgumentParser) -> Action:
    """Wait for a run to end."""
    shared.add_run(parser)
    return lambda arguments: see_through(arguments, shared.find_run(arguments))


def _halting(parser: ArgumentParser, status: Status) -> Action:
    shared.add_run(parser)

    def act(arguments: Namespace) -> None:
        run = shared.find_run(arguments)
        runs.halt(Store(arguments.store), run, status)
        show_run(arguments, run)

    return act


def pause_command(parser: ArgumentParser) -> Action:
    """Stop a run after its current batch, so that it can be resumed."""
    return _halting(parser, "paused")


def cancel_command(parser: ArgumentParser) -> Action:
    """Stop a run for good. Its records stay."""
    return _halting(parser, "cancelled")


def engine_command(parser: ArgumentParser) -> Action:
    """Show the background engine, or pause its runs and end it."""
    parser.add_argument("action", choices=("status", "stop"))

    def act(arguments: Namespace) -> None:
        engine = Engine(Store(arguments.store))
        stopping = arguments.action == "stop" and engine.running
        if stopping:
            engine.stop()
        status = engine.status()
        ended = "stopped" if stopping else "not running"
        lines = [f"running, pid {status['pid']}" if status["running"] else ended]
        lines += [f"  {w['device']}: {w['model']}, pid {w['pid']}" for w in status["workers"]]
        show(arguments, status, "\n".join(lines))

    return act
