"""Commands about the machine and its engine."""

from argparse import ArgumentParser, Namespace

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import say, show, show_table
from probedeck.engine.analysis.render.table import Table, column
from probedeck.engine.backends.local.selftest.outcome import NOT_RUN
from probedeck.engine.process.client import Engine
from probedeck.engine.services.doctor import Check, check_machine, exercise
from probedeck.engine.services.forecast import fit
from probedeck.errors import InputError
from probedeck.store.store import Store


def fit_command(parser: ArgumentParser) -> Action:
    """It downloads no weights."""
    parser.add_argument("model", help=shared.LOCAL_MODEL)
    parser.add_argument("--revision", metavar="R", help=shared.SETTINGS["revision"].help)
    return lambda a: show_table(a, fit(Store(a.store), a.model, a.revision))


def doctor_command(parser: ArgumentParser) -> Action:
    add = parser.add_argument
    add("--exercise", action="store_true", help="test the hardware with small random models")
    add("--device", metavar="D", help="the device to test; default: two GPUs, or the CPU")

    def act(arguments: Namespace) -> int:
        if arguments.exercise:
            return _exercise(arguments)
        if arguments.device:
            raise InputError("--device chooses what to exercise. Add --exercise.")
        rows = [check._asdict() for check in check_machine(arguments.store)]
        show_table(arguments, Table("Checks", list(map(column, Check._fields)), rows))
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


def engine_command(parser: ArgumentParser) -> Action:
    """Stopping it pauses its runs."""
    parser.add_argument("action", choices=("status", "stop"), help="what to do")

    def act(arguments: Namespace) -> None:
        engine = Engine(store := Store(arguments.store))
        stopping = arguments.action == "stop" and engine.running
        if stopping:
            engine.stop()
        status = engine.status()
        ended = "stopped" if stopping else f"not running for the store {store.path}"
        lines = [f"running, pid {status['pid']}" if status["running"] else ended]
        lines += [f"  {w['device']}: {w['model']}, pid {w['pid']}" for w in status["workers"]]
        show(arguments, status, "\n".join(lines))

    return act
