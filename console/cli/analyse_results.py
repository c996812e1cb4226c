"""Commands that turn records into tables and figures."""

import shutil
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import draw, say, show, show_table
from probedeck.console.plots import draw_chart
from probedeck.engine.analysis.charts import KINDS, chart_across, scatter_chart
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.heuristics import bias, heuristics
from probedeck.engine.analysis.layouts import wide
from probedeck.engine.analysis.regression.rows import open_source
from probedeck.engine.analysis.regression.tables import IS_LOGISTIC, regress
from probedeck.engine.analysis.render.chart import Chart
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.report import error_table, report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.summary import usual_grouping
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_where
from probedeck.store.store import Store


def _show_chart(arguments: Namespace, chart: Chart) -> None:
    if arguments.output:
        save_chart(chart, arguments.output)
        say(f"Wrote {arguments.output}.")
    if not (arguments.json or arguments.format):
        draw(draw_chart(chart, shutil.get_terminal_size().columns))


def _grouping(arguments: Namespace, *runs: Results) -> list[str]:
    """Scripts get one group unless they ask; people get the study's grouping."""
    if arguments.by is not None:
        return list(arguments.by)
    contrast = getattr(arguments, "contrast", ())
    if arguments.json:
        return []
    return usual_grouping(measures := Measures(*runs), measures.find(arguments.measure), contrast)


def report_command(parser: ArgumentParser) -> Action:
    """Several runs are taken together, with `model` and `template` as conditions."""
    shared.add_runs(parser)
    shared.add_table(parser)
    shared.add_measure(parser)
    shared.add_names(parser, "--contrast", "a paired difference, or an interaction", default=[])
    shared.add_names(parser, "--on", "the columns that make an item", default=[])
    parser.add_argument("--cluster", metavar="F", help="cluster intervals by a factor or `item`")
    parser.add_argument(
        "--chance", action="store_true", help="add bounds and a test against chance"
    )
    parser.add_argument("--errors", action="store_true", help="for text items: kinds of error")

    def act(a: Namespace) -> None:
        runs = shared.open_all(a)
        by, where = _grouping(a, *runs), parse_where(a.where)
        table = report(runs, by, where, a.cluster, a.chance, a.measure, a.contrast, a.on)
        show_table(a, error_table(table) if a.errors else table)

    return act


def compare_command(parser: ArgumentParser) -> Action:
    """It gives the paired difference, McNemar's exact test and agreement."""
    shared.add_run(parser, "first")
    shared.add_run(parser, "second")
    shared.add_table(parser)
    shared.add_measure(parser)
    shared.add_where(parser, "--where-first")
    shared.add_where(parser, "--where-second")
    shared.add_names(parser, "--on", "pair by these", default=[])

    def act(a: Namespace) -> None:
        first, second = shared.open_results(a, a.first), shared.open_results(a, a.second)
        both = parse_where(a.where)
        wheres = both | parse_where(a.where_first), both | parse_where(a.where_second)
        show_table(a, compare(first, second, _grouping(a, first), wheres, a.on, a.measure))

    return act


def heuristics_command(parser: ArgumentParser) -> Action:
    shared.add_run(parser)
    shared.add_table(parser, by=False)
    return lambda a: show_table(a, heuristics(shared.open_results(a), parse_where(a.where)))


def bias_command(parser: ArgumentParser) -> Action:
    shared.add_run(parser)
    shared.add_table(parser, by=False)
    return lambda a: show_table(a, bias(shared.open_results(a), parse_where(a.where)))


def regress_command(parser: ArgumentParser) -> Action:
    """It fits linear and logistic models, over runs or a file."""
    parser.add_argument("sources", nargs="+", metavar="RUN|FILE")
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("--formula", help='as in lme4: "correct ~ a * b + (1 | item)"')
    shared.add_names(model, "--factors", "short for correct ~ factor(F) + …")
    parser.add_argument("--family", choices=IS_LOGISTIC, help="default: logistic for two outcomes")
    parser.add_argument("--cluster", metavar="F", help="cluster intervals by a factor or `item`")
    shared.add_columns(parser)
    shared.add_table(parser, by=False)

    def act(a: Namespace) -> None:
        source = open_source(Store(a.store), a.sources)
        model = a.factors if a.formula is None else a.formula
        table = regress(source, model, a.family, a.cluster, parse_where(a.where), a.columns)
        show_table(a, table)

    return act


def correlate_command(parser: ArgumentParser) -> Action:
    shared.add_run(parser)
    shared.add_measure(parser)
    parser.add_argument(
        "--with", dest="other", required=True, metavar="COLUMN|RUN[:MEASURE]|FILE:COLUMN"
    )
    shared.add_names(parser, "--on", "one point for each of these", default=[])
    shared.add_columns(parser)
    shared.add_table(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="the plot: .pdf, .svg or .png")

    def act(a: Namespace) -> None:
        results, where = shared.open_results(a), parse_where(a.where)
        found = correlate(results, a.other, a.measure, a.by or (), where, a.on, a.columns)
        _show_chart(a, scatter_chart(found))
        show_table(a, found.table)

    return act


def _add_across(parser: ArgumentParser) -> None:
    shared.add_runs(parser)
    shared.add_table(parser)
    shared.add_measure(parser)


def table_command(parser: ArgumentParser) -> Action:
    """For an experiment: models by conditions, with paired tests."""
    _add_across(parser)
    parser.add_argument("--layout", choices=("long", "wide"), help="default: wide for @NAME")
    parser.add_argument(
        "--tests",
        action=BooleanOptionalAction,
        help="test each run against the first with the same items; default: yes for @NAME",
    )
    parser.add_argument("--against", metavar="RUN", help="test each run against this one")

    def act(a: Namespace) -> None:
        is_experiment = any(name.startswith("@") for name in a.runs)
        if a.against and a.tests is False:
            raise InputError("--against asks for tests. Drop it, or --no-tests.")
        for_programs = a.json or a.format == "csv"
        if a.layout == "wide" and a.json:
            raise InputError("--json has a row for each run and group. Drop --layout wide.")
        tests = is_experiment if a.tests is None else a.tests
        against = shared.open_results(a, a.against) if a.against else tests
        table = side_by_side(shared.open_all(a), a.by, parse_where(a.where), a.measure, against)
        is_wide = a.layout == "wide" or (is_experiment and not a.layout and not for_programs)
        show_table(a, wide(table) if is_wide else table)

    return act


def figure_command(parser: ArgumentParser) -> Action:
    """It shows intervals, coverage and chance."""
    _add_across(parser)
    parser.add_argument("--kind", choices=KINDS, help="default: heat for many groups")
    parser.add_argument(
        "--over",
        metavar="X",
        help="a curve over `parameters`, `checkpoint`, a numeric factor, or a number for each run",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="a .pdf, .svg or .png")

    def act(a: Namespace) -> None:
        where = parse_where(a.where)
        table, chart = chart_across(shared.open_all(a), a.by, where, a.measure, a.kind, a.over)
        _show_chart(a, chart)
        if a.json or a.format:
            show_table(a, table)

    return act


def writeup_command(parser: ArgumentParser) -> Action:
    """It has the design, prompts, results, outputs and methods."""
    shared.add_runs(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.html")
    shared.add_names(parser, "--by", "default: the study's")
    shared.add_measure(parser)
    parser.add_argument("--sample", type=int, default=100, metavar="N", help="items of each study")
    parser.add_argument("--title")

    def act(a: Namespace) -> None:
        opened = shared.open_all(a)
        title = a.title or (a.runs[0][1:] if len(a.runs) == 1 and a.runs[0][:1] == "@" else None)
        write_up(opened, a.output, title, a.by, a.measure, a.sample)
        done = {"output": str(a.output), "runs": [run.folder.id for run in opened]}
        show(a, done, f"Wrote {a.output}. It opens in any browser, with no network.")

    return act
