"""Commands that look after a store and the machine that it is on."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import confirm, say, show, show_table
from probedeck.console.cli.waiting import show_run
from probedeck.engine.analysis.render.table import Table, column
from probedeck.engine.core.outcome import NOT_RUN
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.finding import with_parts
from probedeck.engine.runs.probes import points
from probedeck.engine.runs.summary import summary
from probedeck.engine.services.deleting import plan_deletion
from probedeck.engine.services.doctor import examine
from probedeck.engine.services.exercise import exercise
from probedeck.engine.services.fit import fit
from probedeck.engine.services.pruning import old_tries, prune
from probedeck.engine.services.unbundling import unbundle
from probedeck.errors import InputError
from probedeck.store.bundle import write_bundle
from probedeck.store.store import Store


def name_command(parser: ArgumentParser) -> Action:
    """Name a run. The name stands for its model in tables, and for its id in commands."""
    shared.add_run(parser)
    parser.add_argument("name", help="an empty one removes the name")

    def act(arguments: Namespace) -> None:
        run = shared.find_run(arguments)
        others = [
            n for o in Store(arguments.store).runs() if o.id != run.id for n in (o.id, o.name)
        ]
        if arguments.name == "last" or arguments.name in others:
            raise InputError(f"The name {arguments.name!r} is taken. Choose another.")
        run.rename(arguments.name)
        show_run(arguments, run)

    return act


def delete_command(parser: ArgumentParser) -> Action:
    """Delete runs with their records, overrides and checkpoints. The cache keeps their responses.
    Deleting an experiment spares the runs that it did not start, or that another one has."""
    shared.add_runs(parser)
    parser.add_argument("--yes", action="store_true", help="do not ask")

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
    """Delete the records of the editor's old tries. Their versions stay, and still count."""
    parser.add_argument("--days", type=float, default=1, metavar="N", help="older than; default 1")
    parser.add_argument("--yes", action="store_true", help="do not ask")

    def act(arguments: Namespace) -> None:
        store = Store(arguments.store)
        if tries := old_tries(store, arguments.days):
            confirm(f"Delete the records of {len(tries):,} of the editor's tries?", arguments.yes)
            prune(store, tries)
        text = f"Pruned {len(tries):,}." if tries else "No try is that old. See --days."
        show(arguments, {"pruned": [run.id for run in tries]}, text)

    return act


def bundle_command(parser: ArgumentParser) -> Action:
    """Put runs into one file that a colleague can open. Checkpoints are left out."""
    shared.add_runs(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE")

    def act(arguments: Namespace) -> None:
        store, named = Store(arguments.store), shared.find_runs(arguments)
        finetunes = [run for run in named if spec_of(run).kind == "finetune"]
        probed = [point.run for run in finetunes for point in points(store, run)]
        chosen = with_parts(store, [*named, *probed])
        write_bundle(chosen, arguments.output)
        done = {"output": str(arguments.output), "runs": [run.id for run in chosen]}
        show(arguments, done, f"Wrote {len(chosen)} runs to {arguments.output}.")

    return act


def unbundle_command(parser: ArgumentParser) -> Action:
    """Add a bundle's runs to the store."""
    parser.add_argument("file", type=Path, help="the zip, or the folder that it unzips to")

    def act(arguments: Namespace) -> None:
        added = list(map(summary, unbundle(Store(arguments.store), arguments.file)))
        show(arguments, added, "\n".join("{id}  {study} · {model}".format(**run) for run in added))

    return act


def fit_command(parser: ArgumentParser) -> Action:
    """Say which devices a model fits on, without downloading its weights."""
    parser.add_argument("model", help="a Hugging Face name or folder")
    parser.add_argument("--revision", metavar="R")
    return lambda a: show_table(a, fit(Store(a.store), a.model, a.revision))


def doctor_command(parser: ArgumentParser) -> Action:
    """Check torch, devices, the terminal, keys, disk space and the store."""
    parser.add_argument(
        "--exercise", action="store_true", help="run random models on the hardware, offline"
    )
    parser.add_argument("--device", metavar="D", help="to exercise; default: two GPUs, or the CPU")

    def act(arguments: Namespace) -> int:
        if arguments.exercise:
            return _exercise(arguments)
        if arguments.device:
            raise InputError("--device chooses what to exercise. Add --exercise.")
        rows = [check._asdict() for check in examine(arguments.store)]
        show_table(
            arguments, Table("Checks", list(map(column, ("name", "status", "detail"))), rows)
        )
        return int(any(row["status"] == "problem" for row in rows))

    return act


def _exercise(arguments: Namespace) -> int:
    rows, lines = [], []
    say("Exercising the hardware. This takes a minute or a few.")
    for outcome in exercise(arguments.device, arguments.store):
        word = "skip" if outcome.detail.startswith(NOT_RUN) else "ok" if outcome.ok else "FAILED"
        say(f"  {outcome.name}: {word}")
        rows.append(outcome._asdict())
        lines.append(f"{word:7}{outcome.name:18}{outcome.detail}")
    failed = sum(not row["ok"] for row in rows)
    lines.append(f"{failed} failed. Put all this in a bug report." if failed else "None failed.")
    show(arguments, rows, "\n".join(lines))
    return int(failed > 0)
