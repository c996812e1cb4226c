"""Commands that start runs."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import draw, say, show_table, write
from probedeck.console.cli.waiting import follow, meter, see_through
from probedeck.console.text import draw_table
from probedeck.engine.analysis import export
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.planning import Plan, check_mode, plan_rerun
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.surprisal import plan_texts
from probedeck.engine.services.experiments import (
    checked_name,
    each_model,
    launch_experiment,
    plan_experiment,
)
from probedeck.engine.services.forecast import forecast
from probedeck.engine.services.launch import launch
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_names
from probedeck.saving import keep_as_input
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


def add_experiment(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--name", help=f"the experiment's name; default: {default}")
    parser.add_argument("--dry-run", action="store_true", help="only show sizes and the cost")


def begin(arguments: Namespace, plans: Sequence[Plan], experiment: str | None) -> list[RunFolder]:
    """Queue the runs. For an experiment, of this name unless the user gave one, first say what
    they will need. A dry run gives none."""
    store = Store(arguments.store)
    for caveat in dict.fromkeys(plan.spec.caveat for plan in plans if plan.spec.caveat):
        say(caveat)
    if experiment is None:
        return launch(store, plans, shared.approver(arguments))
    name = checked_name(experiment if arguments.name is None else arguments.name)
    with meter(f"@{name}") as shown:
        shown.update(0, None, "reading what each model needs")
        foreseen = forecast(store, plans)
    if arguments.dry_run:
        show_table(arguments, foreseen.table)
        return []
    foreseen.table.title = f"Experiment @{name}"
    draw(draw_table(foreseen.table), aside=True)
    return launch_experiment(store, name, foreseen, shared.approver(arguments))


def _launching(parser: ArgumentParser, plan: Callable[[Namespace], list[Plan]]) -> Action:
    shared.add_selection(parser, several=True)
    shared.add_model(parser, several=True)
    add_experiment(parser, "the study's")
    shared.add_detach(parser)

    def act(arguments: Namespace) -> int:
        for each in (plans := plan(arguments)):
            check_mode(vars(arguments).get("mode"), each.items)
        is_lone = len(plans) == 1 and arguments.name is None and not arguments.dry_run
        folders = begin(arguments, plans, None if is_lone else plans[0].spec.study)
        return see_through(arguments, folders, len(plans) > 1) if folders else 0

    return act


def run_command(parser: ArgumentParser) -> Action:
    """The run goes on if you close the terminal. Several models, templates or revisions make an
    experiment, which the same command resumes."""
    shared.add_study(parser)

    def plan(a: Namespace) -> list[Plan]:
        study = shared.study_of(a)
        settings = shared.settings_of(a, a.models[0], study.needs_scores)
        selection = shared.selection_of(a)
        return plan_experiment(study, selection, settings, a.models, a.templates, a.revisions)

    return _launching(parser, plan)


def rerun_command(parser: ArgumentParser) -> Action:
    """Settings start from their defaults, and not from the old run's."""
    shared.add_run(parser)

    def plan(a: Namespace) -> list[Plan]:
        old = shared.open_results(a)
        settings = shared.settings_of(a, a.models[0], Measures(old).needs_scores)
        models = each_model(settings, a.models, a.revisions)
        selections = [replace(shared.selection_of(a), template=t) for t in a.templates or [None]]
        first, *_ = [plan_rerun(old, selection, models[0]) for selection in selections]
        return list(map(first.on, models))

    return _launching(parser, plan)


def surprisal_command(parser: ArgumentParser) -> Action:
    """It prints bits as JSON Lines, and stores a run."""
    add = parser.add_argument
    add("file", type=Path, help="a table, or - for standard input")
    add("--model", required=True, help=shared.LOCAL_MODEL)
    add("--column", required=True, metavar="C", help="the column that holds the text")
    add("--join-by", type=parse_names, metavar="C", help="rows alike in this column are one text")
    add("--output", type=Path, metavar="FILE", help="save to this file, as CSV if it ends in .csv")
    shared.add_detach(parser)
    shared.add_encoding(parser)
    shared.add_columns(parser)
    local = (each for each in shared.SETTINGS.values() if each.backend == "local")
    wanted = [each for each in local if each.mode != "generate" and each.name != "chat"]
    shared.add_settings(parser, [*wanted, shared.SETTINGS["cache"]])

    def act(a: Namespace) -> int:
        if a.detach and a.output:
            raise InputError("Drop --detach or --output. Later: export RUN --level word.")
        settings, form = shared.settings_of(a, a.model), export.format_of(a.output)
        plan = plan_texts(a.file, a.column, settings, a.join_by, a.encoding, a.columns)
        keep_as_input(a.file)
        (run,) = launch(Store(a.store), [plan])
        if a.detach:
            return see_through(a, [run])
        status = follow(a, [run])
        if run.state().status == "done":
            rows = [row for _, row in export.parts(Results(run), "word")]
            write(export.lines(rows, form), a.output)
            say(f"Run {run.id} has {len(rows):,} words.")
        return status

    return act
