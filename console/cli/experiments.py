"""What the commands that start an experiment share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.output import draw, say, show_table
from probedeck.console.text import draw_table
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import Plan
from probedeck.engine.services.experiments import checked_name, each_model, launch_experiment
from probedeck.engine.services.forecast import forecast
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


def add_experiment(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--name", help=f"of the experiment, for @NAME; default: {default}")
    parser.add_argument(
        "--dry-run", action="store_true", help="only say what fits, downloads and costs"
    )


def models_of(arguments: Namespace) -> list[Settings]:
    settings = shared.settings_of(arguments, model=arguments.models[0])
    return each_model(settings, arguments.models, arguments.revisions)


def begin(arguments: Namespace, plans: Sequence[Plan], default: str) -> list[RunFolder]:
    """Say what the runs will need, and queue them. A dry run gives none."""
    store = Store(arguments.store)
    name = checked_name(default if arguments.name is None else arguments.name)
    for caveat in dict.fromkeys(plan.spec.caveat for plan in plans if plan.spec.caveat):
        say(caveat)
    foreseen = forecast(store, plans)
    if arguments.dry_run:
        show_table(arguments, foreseen.table)
        return []
    foreseen.table.title = f"Experiment @{name}"
    draw(draw_table(foreseen.table), aside=True)
    return launch_experiment(store, name, foreseen, shared.approver(arguments))
