"""Commands that turn records into tables and figures."""

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.following import follow
from probedeck.console.cli.output import draw, say, show, show_table
from probedeck.console.views import draw_figure
from probedeck.engine import paper, runs
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.figure import save_figure
from probedeck.engine.analysis.regression import regress
from probedeck.engine.analysis.report import error_table, report, side_by_side
from probedeck.engine.analysis.strategies import bias, heuristics
from probedeck.engine.analysis.table import Table
from probedeck.engine.api.estimate import estimate
from probedeck.engine.results import Results
from probedeck.prompts.selection import parse_names, parse_where
from probedeck.store.store import Store


def _grouping(arguments: Namespace, results: Results) -> list[str]:
    """Scripts get one group unless they ask; people get the study's grouping."""
    if arguments.by is not None:
        return list(arguments.by)
    return [] if arguments.json else list(results.folder.spec["group_by"])


def report_command(parser: ArgumentParser) -> Action:
    """Accuracy with its interval and coverage, by group."""
    shared.add_run(parser)
    shared.add_table(parser)
    parser.add_argument(
        "--cluster", metavar="F", help="add intervals clustered by a factor or `item`"
    )
    parser.add_argument(
        "--chance", action="store_true", help="add bounds and a test against chance"
    )
    parser.add_argument("--errors", action="store_true", help="for text items: kinds of error")

    def act(a: Namespace) -> None:
        results = shared.open_results(a)
        table = report(results, _grouping(a, results), parse_where(a.where), a.cluster, a.chance)
        show_table(a, error_table(table) if a.errors else table)

    return act


def compare_command(parser: ArgumentParser) -> Action:
    """Two runs on the same items: paired difference, exact McNemar and agreement."""
    shared.add_run(parser, "first")
    shared.add_run(parser, "second")
    shared.add_table(parser)
    shared.add_where(parser, "--where-first")
    shared.add_where(parser, "--where-second")
    parser.add_argument("--on", type=parse_names, default=[], metavar="F,F…", help="pair by these")

    def act(a: Namespace) -> None:
        first, second = shared.open_results(a, a.first), shared.open_results(a, a.second)
        both = parse_where(a.where)
        wheres = both | parse_where(a.where_first), both | parse_where(a.where_second)
        show_table(a, compare(first, second, _grouping(a, first), wheres, a.on))

    return act


def heuristics_command(parser: ArgumentParser) -> Action:
    """Rank the study's heuristics by their agreement with a run's answers."""
    shared.add_run(parser)
    shared.add_table(parser, by=False)
    return lambda a: show_table(a, heuristics(shared.open_results(a), parse_where(a.where)))


def bias_command(parser: ArgumentParser) -> Action:
    """How often each option position and each name is chosen."""
    shared.add_run(parser)
    shared.add_table(parser, by=False)
    return lambda a: show_table(a, bias(shared.open_results(a), parse_where(a.where)))


def regress_command(parser: ArgumentParser) -> Action:
    """Logistic regression of correctness on factors."""
    shared.add_run(parser)
    parser.add_argument("--factors", type=parse_names, required=True, metavar="F,F…")
    parser.add_argument("--cluster", metavar="F", help="cluster the errors by a factor or `item`")
    shared.add_table(parser, by=False)
    return lambda a: show_table(
        a, regress(shared.open_results(a), a.factors, a.cluster, parse_where(a.where))
    )


def _across(arguments: Namespace) -> Table:
    opened = [shared.open_results(arguments, name) for name in arguments.runs]
    by = opened[0].folder.spec["group_by"][:1] if arguments.by is None else arguments.by
    return side_by_side(opened, by, parse_where(arguments.where))


def table_command(parser: ArgumentParser) -> Action:
    """Several runs side by side, with the best of a model's templates labelled."""
    parser.add_argument("runs", nargs="+", metavar="RUN")
    shared.add_table(parser)
    return lambda arguments: show_table(arguments, _across(arguments))


def figure_command(parser: ArgumentParser) -> Action:
    """Accuracy by model and group, with intervals, coverage and chance."""
    table_command(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="a .pdf, .svg or .png")

    def act(arguments: Namespace) -> None:
        table = _across(arguments)
        if arguments.output:
            save_figure(table, arguments.output)
            say(f"Wrote {arguments.output}.")
        if arguments.json or arguments.format:
            show_table(arguments, table)
        else:
            draw(draw_figure(table, shutil.get_terminal_size().columns))

    return act


def paper_command(parser: ArgumentParser) -> Action:
    """Run the control paper's three experiments in both modes, and write its tables and figures.
    Give the same command again to resume."""
    shared.add_model(parser, several=True)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--data", metavar="DIR", help="UDS, for the proto-role experiment")
    parser.add_argument("--sample", type=int, metavar="N", help="items of each study")

    def act(arguments: Namespace) -> int:
        store = Store(arguments.store)
        models = [shared.settings_of(arguments, model=name) for name in arguments.model]
        jobs = paper.plan(models, arguments.mode, arguments.data, arguments.sample)
        if costs := [cost for _, items, own in jobs if (cost := estimate(store, items, own))]:
            shared.approver(arguments)(costs)
        arguments.output.mkdir(parents=True, exist_ok=True)
        folders = [runs.find_or_create(store, *job) for job in jobs]
        for folder in folders:
            runs.start(store, folder)
        if (status := follow(arguments, folders)) == 130:
            return status
        files = [str(path) for path in paper.write(list(map(Results, folders)), arguments.output)]
        show(arguments, {"runs": [run.id for run in folders], "files": files}, "\n".join(files))
        return status

    return act
