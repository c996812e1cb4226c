"""Commands that list, stop, resume and delete runs."""

from argparse import ArgumentParser, Namespace
from datetime import datetime

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import confirm, say, show, show_table
from probedeck.console.cli.waiting import see_through, show_runs
from probedeck.console.text import short_path
from probedeck.engine.analysis.render.table import Table, column, count, if_any
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.finding import summary
from probedeck.engine.services import runs
from probedeck.engine.services.deleting import old_tries, plan_deletion
from probedeck.engine.services.history import History
from probedeck.errors import InputError, StoreError
from probedeck.store.run import Status
from probedeck.store.store import Store


def _local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"


def runs_command(parser: ArgumentParser) -> Action:
    parser.add_argument("runs", nargs="*", default=[], metavar="RUN", help="list only these runs")
    parser.add_argument("--all", action="store_true", help="include tries and second readers' runs")
    parser.add_argument(
        "--history", metavar="STUDY", help="list this study's tries and runs, with what changed"
    )

    def act(arguments: Namespace) -> int:
        if arguments.history:
            history = History.of(Store(arguments.store), arguments.history)
            columns = [column(key) for key in ("id", "label", "status")]
            columns += [column("items", count, "records"), column("note")]
            notes = [history.caution] if history.caution else []
            show_table(
                arguments, Table(f"History of {history.study}", columns, history.rows(), notes)
            )
            return 0
        rows, status = [], 0
        for run in shared.find_runs(arguments) or Store(arguments.store).runs():
            try:
                if arguments.all or spec_of(run).is_listed:
                    rows.append(summary(run, signed=arguments.json))
            except StoreError as error:
                say(f"probedeck: {error}")
                status = 1
        columns = [column(key) for key in ("id", "name", "study", "template")]
        columns += [column("model", short_path), column("status")]
        columns += [
            column("completed", count, "done"),
            column("items", count, "of"),
            if_any("errors"),
        ]
        if any("experiments" in row for row in rows):
            columns.append(column("experiments", lambda names: " ".join(f"@{n}" for n in names)))
        columns.append(column("created", _local_time))
        columns += [column("note")] if any("note" in row for row in rows) else []
        show_table(arguments, Table("Runs", columns, rows))
        return status

    return act


def wait_command(parser: ArgumentParser) -> Action:
    shared.add_runs(parser)
    return lambda a: see_through(a, shared.find_runs(a), shared.names_a_set(a))


def _halting(parser: ArgumentParser, status: Status) -> Action:
    shared.add_runs(parser)

    def act(arguments: Namespace) -> None:
        folders = shared.find_runs(arguments)
        runs.halt_all(Store(arguments.store), folders, status)
        show_runs(arguments, folders, shared.names_a_set(arguments))

    return act


def pause_command(parser: ArgumentParser) -> Action:
    """Each finishes its current batch first."""
    return _halting(parser, "paused")


def resume_command(parser: ArgumentParser) -> Action:
    shared.add_runs(parser)
    shared.add_detach(parser)
    parser.add_argument(
        "--budget", type=float, metavar="USD", help="a new spending limit for these runs together"
    )

    def act(arguments: Namespace) -> int:
        folders = shared.find_runs(arguments)
        runs.start_all(Store(arguments.store), folders, arguments.budget)
        return see_through(arguments, folders, shared.names_a_set(arguments))

    return act


def cancel_command(parser: ArgumentParser) -> Action:
    return _halting(parser, "cancelled")


def name_command(parser: ArgumentParser) -> Action:
    """The name stands for its model in tables, figures and exports, and for its id."""
    shared.add_run(parser)
    parser.add_argument("name", nargs="?", help="the new name, or '' to remove it")
    parser.add_argument("--note", metavar="TEXT", help="a note to show in the history")

    def act(arguments: Namespace) -> None:
        if arguments.name is arguments.note is None:
            raise InputError("Give a name, or --note TEXT.")
        run = shared.find_run(arguments)
        runs.annotate(Store(arguments.store), run, arguments.name, arguments.note)
        show_runs(arguments, [run])

    return act


def delete_command(parser: ArgumentParser) -> Action:
    """The cache keeps their outputs. @NAME deletes only the runs that the experiment started."""
    shared.add_runs(parser)
    shared.add_yes(parser)

    def act(arguments: Namespace) -> None:
        store, several = Store(arguments.store), shared.names_a_set(arguments)
        deletion = plan_deletion(store, arguments.runs)
        if deletion.note:
            say(deletion.note)
        confirm(deletion.question, arguments.yes)
        deletion.carry_out(store)
        ids = [run.id for run in deletion.doomed]
        text = f"Deleted {', '.join(ids) or 'no run'}."
        show(arguments, {"deleted": ids if several else ids[0]}, text)

    return act


def prune_command(parser: ArgumentParser) -> Action:
    """Tries with a name or a note are kept."""
    parser.add_argument(
        "--days", type=float, default=1, metavar="N", help="only tries older than this; default: 1"
    )
    shared.add_yes(parser)

    def act(arguments: Namespace) -> None:
        store = Store(arguments.store)
        if tries := old_tries(store, arguments.days):
            confirm(f"Delete the records of {len(tries):,} of the editor's tries?", arguments.yes)
            plan_deletion(store, tries).carry_out(store)
        text = f"Pruned {len(tries):,}." if tries else "No try is that old. See --days."
        show(arguments, {"pruned": tries}, text)

    return act
