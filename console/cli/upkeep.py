"""Commands that look after a store and the machine that it is on."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.following import show_run
from probedeck.console.cli.output import confirm, show, show_table
from probedeck.engine import runs
from probedeck.engine.analysis.table import Table, column
from probedeck.engine.doctor import examine
from probedeck.engine.fit import fit
from probedeck.engine.unbundling import unbundle
from probedeck.errors import InputError
from probedeck.store.bundle import write_bundle
from probedeck.store.store import Store


def name_command(parser: ArgumentParser) -> Action:
    """Name a run. The name stands for its model in tables, and for its id in commands."""
    shared.add_run(parser)
    parser.add_argument("name", help="an empty one removes the name")

    def act(arguments: Namespace) -> None:
        run = shared.find_run(arguments)
        others = [other.name for other in Store(arguments.store).runs() if other.id != run.id]
        if arguments.name == "last" or arguments.name in others:
            raise InputError(f"The name {arguments.name!r} is taken. Choose another.")
        run.rename(arguments.name)
        show_run(arguments, run)

    return act


def delete_command(parser: ArgumentParser) -> Action:
    """Delete a run with its records, overrides and checkpoints. The cache keeps its responses."""
    shared.add_run(parser)
    parser.add_argument("--yes", action="store_true", help="do not ask")

    def act(arguments: Namespace) -> None:
        run = shared.find_run(arguments)
        state = run.state()
        if state.live:
            raise InputError(f"Run {run.id} is {state.status}. Cancel it first.")
        confirm(f"Delete run {run.id} ({state.completed:,} completed) for good?", arguments.yes)
        Store(arguments.store).delete(run)
        show(arguments, {"deleted": run.id}, f"Deleted {run.id}.")

    return act


def bundle_command(parser: ArgumentParser) -> Action:
    """Put runs into one file that a colleague can open. Checkpoints are left out."""
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE")

    def act(arguments: Namespace) -> None:
        chosen = {
            run.id: run for name in arguments.runs for run in [shared.find_run(arguments, name)]
        }
        write_bundle(list(chosen.values()), arguments.output)
        done = {"output": str(arguments.output), "runs": list(chosen)}
        show(arguments, done, f"Wrote {len(chosen)} runs to {arguments.output}.")

    return act


def unbundle_command(parser: ArgumentParser) -> Action:
    """Add a bundle's runs to the store."""
    parser.add_argument("file", type=Path, help="the zip, or the folder that it unzips to")

    def act(arguments: Namespace) -> None:
        added = list(map(runs.summary, unbundle(Store(arguments.store), arguments.file)))
        show(arguments, added, "\n".join("{id}  {study} · {model}".format(**run) for run in added))

    return act


def fit_command(parser: ArgumentParser) -> Action:
    """Say which devices a model fits on, without downloading its weights."""
    parser.add_argument("model", help="a Hugging Face name or folder")
    parser.add_argument("--revision", metavar="R")
    return lambda a: show_table(a, fit(Store(a.store), a.model, a.revision))


def doctor_command(parser: ArgumentParser) -> Action:
    """Check torch, devices, the terminal, keys, disk space and the store."""

    def act(arguments: Namespace) -> int:
        rows = [check._asdict() for check in examine(arguments.store)]
        show_table(
            arguments, Table("Checks", list(map(column, ("name", "status", "detail"))), rows)
        )
        return int(any(row["status"] == "problem" for row in rows))

    return act
