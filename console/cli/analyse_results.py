"""Commands that turn records into tables and figures."""

from argparse import ArgumentParser, Namespace
from typing import Any

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import show_table
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.measure_tables import usual_grouping
from probedeck.engine.analysis.regression.rows import open_source
from probedeck.engine.analysis.regression.tables import IS_LOGISTIC, regress, regress_formula
from probedeck.engine.analysis.report import error_table, report
from probedeck.engine.analysis.strategies import bias, heuristics
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_names, parse_where
from probedeck.store.store import Store


def _grouping(arguments: Namespace, results: Results) -> list[str]:
    """Scripts get one group unless they ask; people get the study's grouping."""
    if arguments.by is not None:
        return list(arguments.by)
    contrast = getattr(arguments, "contrast", ())
    return [] if arguments.json else usual_grouping(results, arguments.measure, contrast)


def add_measure(parser: ArgumentParser) -> None:
    parser.add_argument("--measure", metavar="NAME", help="or a formula; default: the study's")


def report_command(parser: ArgumentParser) -> Action:
    """Accuracy or another measure, with its interval, by group."""
    shared.add_run(parser)
    shared.add_table(parser)
    add_measure(parser)
    names: dict[str, Any] = {"type": parse_names, "default": [], "metavar": "F,F…"}
    parser.add_argument("--contrast", **names, help="a paired difference, or an interaction")
    parser.add_argument("--on", **names, help="the columns that make an item")
    parser.add_argument(
        "--cluster", metavar="F", help="add intervals clustered by a factor or `item`"
    )
    parser.add_argument(
        "--chance", action="store_true", help="add bounds and a test against chance"
    )
    parser.add_argument("--errors", action="store_true", help="for text items: kinds of error")

    def act(a: Namespace) -> None:
        results = shared.open_results(a)
        by, where = _grouping(a, results), parse_where(a.where)
        table = report(results, by, where, a.cluster, a.chance, a.measure, a.contrast, a.on)
        show_table(a, error_table(table) if a.errors else table)

    return act


def compare_command(parser: ArgumentParser) -> Action:
    """Two runs on the same items: paired difference, exact McNemar and agreement."""
    shared.add_run(parser, "first")
    shared.add_run(parser, "second")
    shared.add_table(parser)
    add_measure(parser)
    shared.add_where(parser, "--where-first")
    shared.add_where(parser, "--where-second")
    parser.add_argument("--on", type=parse_names, default=[], metavar="F,F…", help="pair by these")

    def act(a: Namespace) -> None:
        first, second = shared.open_results(a, a.first), shared.open_results(a, a.second)
        both = parse_where(a.where)
        wheres = both | parse_where(a.where_first), both | parse_where(a.where_second)
        show_table(a, compare(first, second, _grouping(a, first), wheres, a.on, a.measure))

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
    """Linear and logistic regression and mixed models, over runs or a file."""
    parser.add_argument("sources", nargs="+", metavar="RUN|FILE")
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("--formula", help='as in lme4: "correct ~ a * b + (1 | item)"')
    model.add_argument(
        "--factors", type=parse_names, metavar="F,F…", help="one run's correctness on these"
    )
    parser.add_argument("--family", choices=IS_LOGISTIC, help="default: logistic for two outcomes")
    parser.add_argument("--cluster", metavar="F", help="cluster the errors by a factor or `item`")
    shared.add_columns(parser)
    shared.add_table(parser, by=False)

    def act(a: Namespace) -> None:
        where = parse_where(a.where)
        if a.formula is not None:
            source = open_source(Store(a.store), a.sources)
            table = regress_formula(source, a.formula, a.family, a.cluster, where, a.columns)
        elif a.family or a.columns or len(a.sources) > 1:
            raise InputError("--factors fits one run, logistically. For more, give --formula.")
        else:
            table = regress(shared.open_results(a, a.sources[0]), a.factors, a.cluster, where)
        show_table(a, table)

    return act
