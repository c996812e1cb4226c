"""Commands that start, stop and list runs."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.experiments import add_experiment, begin
from probedeck.console.cli.output import say, show, show_table
from probedeck.console.cli.waiting import follow_whole, see_through, show_run, show_runs
from probedeck.console.text import short_path
from probedeck.engine.analysis.render.table import Table, column, count
from probedeck.engine.core.spec import spec_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import summary
from probedeck.engine.runs.planning import Plan, plan_rerun
from probedeck.engine.services import runs
from probedeck.engine.services.experiments import each_model, plan_experiment
from probedeck.engine.services.launch import launch
from probedeck.errors import StoreError
from probedeck.store.run import RunFolder, Status
from probedeck.store.store import Store


def _launching(parser: ArgumentParser, plan: Callable[[Namespace], list[Plan]]) -> Action:
    shared.add_selection(parser, several=True)
    shared.add_model(parser, several=True)
    add_experiment(parser, "the study's")
    parser.add_argument("--detach", action="store_true", help="return once it is queued")

    def act(arguments: Namespace) -> int:
        plans = plan(arguments)
        if len(plans) == 1 and arguments.name is None and not arguments.dry_run:
            if plans[0].spec.caveat:
                say(plans[0].spec.caveat)
            folders = launch(Store(arguments.store), plans, shared.approver(arguments))
        else:
            folders = begin(arguments, plans, plans[0].spec.study)
        return _see_through(arguments, folders, len(plans) > 1) if folders else 0

    return act


def _see_through(arguments: Namespace, folders: list[RunFolder], several: bool) -> int:
    if not several:
        return see_through(arguments, folders[0])
    status = follow_whole(arguments, folders)
    show_runs(arguments, folders)
    return status


def run_command(parser: ArgumentParser) -> Action:
    """Put a study's items to a model. The run outlives this command and the terminal. Several
    models, templates or revisions make an experiment: give the command again to resume it."""
    shared.add_study(parser)

    def plan(a: Namespace) -> list[Plan]:
        study = shared.study_of(a)
        settings = shared.settings_for(study, a, model=a.models[0])
        selection = shared.selection_of(a)
        return plan_experiment(study, selection, settings, a.models, a.templates, a.revisions)

    return _launching(parser, plan)


def rerun_command(parser: ArgumentParser) -> Action:
    """Put the exact prompts of a stored or imported run to other models."""
    shared.add_run(parser)

    def plan(a: Namespace) -> list[Plan]:
        old = shared.open_results(a)
        settings = shared.settings_for(Measures(old), a, model=a.models[0])
        models = each_model(settings, a.models, a.revisions)
        selections = [replace(shared.selection_of(a), template=t) for t in a.templates or [None]]
        first, *_ = [plan_rerun(old, selection, models[0]) for selection in selections]
        return list(map(first.on, models))

    return _launching(parser, plan)


def _local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"


def runs_command(parser: ArgumentParser) -> Action:
    """List the store's runs, oldest first."""
    parser.add_argument(
        "runs", nargs="*", default=[], metavar="RUN", help="only these, such as @NAME"
    )
    parser.add_argument("--all", action="store_true", help="with quick tries and second readers")

    def act(arguments: Namespace) -> int:
        rows, status = [], 0
        for run in shared.find_runs(arguments) or Store(arguments.store).runs():
            try:
                rows += [summary(run)] if arguments.all or spec_of(run).is_listed else []
            except StoreError as error:
                say(f"probedeck: {error}")
                status = 1
        columns = [column(key) for key in ("id", "name", "study", "template")]
        columns += [column("model", short_path), column("status")]
        columns += [column(key, count) for key in ("completed", "items", "errors")]
        if any("experiments" in row for row in rows):
            columns.append(column("experiments", lambda names: " ".join(f"@{n}" for n in names)))
        columns.append(column("created", _local_time))
        show_table(arguments, Table("Runs", columns, rows))
        return status

    return act


def resume_command(parser: ArgumentParser) -> Action:
    """Go on with runs, and try their errors again."""
    shared.add_runs(parser)
    parser.add_argument("--detach", action="store_true")
    parser.add_argument(
        "--budget", type=float, metavar="USD", help="a new cap for these runs together"
    )
    parser.add_argument(
        "--yes", action="store_true", help="accepted for scripts; resume never asks"
    )

    def act(arguments: Namespace) -> int:
        folders = shared.find_runs(arguments)
        runs.start_all(Store(arguments.store), folders, arguments.budget)
        return _see_through(arguments, folders, shared.names_a_set(arguments))

    return act


def wait_command(parser: ArgumentParser) -> Action:
    """Wait for runs to end."""
    shared.add_runs(parser)
    return lambda a: _see_through(a, shared.find_runs(a), shared.names_a_set(a))


def _halting(parser: ArgumentParser, status: Status) -> Action:
    shared.add_runs(parser)

    def act(arguments: Namespace) -> None:
        folders = shared.find_runs(arguments)
        runs.halt_all(Store(arguments.store), folders, status)
        if shared.names_a_set(arguments):
            show_runs(arguments, folders)
        else:
            show_run(arguments, folders[0])

    return act


def pause_command(parser: ArgumentParser) -> Action:
    """Stop runs after their current batch, so that they can be resumed."""
    return _halting(parser, "paused")


def cancel_command(parser: ArgumentParser) -> Action:
    """Stop runs for good. Their records stay."""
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
