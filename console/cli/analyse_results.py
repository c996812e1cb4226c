"""Commands that turn records into tables and figures."""

import shutil
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import draw, say, show, show_table, style_of
from probedeck.console.plots import draw_chart
from probedeck.console.text import plain
from probedeck.engine.analysis.charts import KINDS, RELIABILITY, chart_across, scatter_chart
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.heuristics import bias, heuristics
from probedeck.engine.analysis.presenting import By, Maker, shared_grouping, tabulated
from probedeck.engine.analysis.regression.rows import open_source
from probedeck.engine.analysis.regression.tables import IS_LOGISTIC, regress
from probedeck.engine.analysis.render.chart import Chart
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.report import error_table, report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_where
from probedeck.store.store import Store


def _show_chart(arguments: Namespace, chart: Chart) -> None:
    """It takes --output for itself."""
    style = style_of(arguments)
    if path := arguments.output:
        save_chart(chart, path, style)
        say(f"Wrote {path}" + f" and {path.with_suffix('.pdf')}" * (path.suffix == ".tex") + ".")
        arguments.output = None
    if not (arguments.json or arguments.format):
        if style.title:
            draw(plain(style.title, "bold"))
        draw(draw_chart(chart, shutil.get_terminal_size().columns))


def _is_for_scripts(arguments: Namespace) -> bool:
    is_csv = arguments.output and arguments.output.suffix.lower() == ".csv"
    return bool(arguments.json or arguments.format == "csv" or is_csv)


def _depth(arguments: Namespace) -> int | None:
    """People get the study's whole grouping, and scripts its first factor."""
    return 1 if _is_for_scripts(arguments) else None


def _tabulated(arguments: Namespace, make: Maker, *runs: Results) -> Table:
    """People get an overall row, and the grouping of these runs' study. Scripts must ask."""
    by, overall = arguments.by, arguments.overall
    if by is None and runs:
        contrast = getattr(arguments, "contrast", ())
        by = [] if arguments.json else shared_grouping(runs, arguments.measures, contrast)
    if overall is None and _is_for_scripts(arguments):
        overall = False
    return tabulated(make, arguments.measures, by, overall)


def report_command(parser: ArgumentParser) -> Action:
    """Several runs are pooled, with `model` and `template` as factors."""
    add = parser.add_argument
    shared.add_runs(parser)
    shared.add_table(parser)
    shared.add_measure(parser, several=True)
    meaning = "test a factor's two levels, or two factors' interaction; F=A,B gives A minus B"
    shared.add_names(parser, "--contrast", meaning, default=[])
    shared.add_names(parser, "--on", "the columns that identify an item", default=[])
    add("--cluster", metavar="F", help="also cluster the errors by this factor")
    add("--chance", action="store_true", help="add a test against chance")
    add("--errors", action="store_true", help="count the kinds of error in free text")

    def act(a: Namespace) -> None:
        runs, where = shared.open_all(a), parse_where(a.where)
        seen = Observations.of(*runs, item_by=a.on)
        if a.errors and len(a.measures) > 1:
            raise InputError("--errors has columns of its own. Leave out --measure.")

        def make(measure: str | None, by: By) -> Table:
            return report(seen, by or (), where, a.cluster, a.chance, measure, a.contrast)

        table = _tabulated(a, make, *runs)
        show_table(a, error_table(table) if a.errors else table)

    return act


def compare_command(parser: ArgumentParser) -> Action:
    """The difference is the first minus the second."""
    parser.add_argument("first", metavar="RUN", help="a run, or an experiment's @NAME")
    parser.add_argument(
        "second", nargs="?", metavar="RUN", help="the run to subtract, if not in @NAME"
    )
    shared.add_table(parser)
    shared.add_measure(parser, several=True)
    shared.add_where(parser, "first")
    shared.add_where(parser, "second")
    shared.add_names(parser, "--on", "pair records by these columns, not by id", default=[])

    def act(a: Namespace) -> None:
        a.runs = [a.first, a.second] if a.second else [a.first]
        runs = [shared.open_results(a, n) for n in a.runs] if a.second else shared.open_all(a)
        if len(runs) != 2:
            raise InputError(
                f"A comparison needs two runs, and this names {len(runs)}. Name two, or use "
                "`probedeck table`, which takes any number."
            )
        (first, second), both = runs, parse_where(a.where)
        wheres = both | parse_where(a.where_first), both | parse_where(a.where_second)

        def make(measure: str | None, by: By) -> Table:
            return compare(first, second, by or (), wheres, a.on, measure)

        show_table(a, _tabulated(a, make, first))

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
    """It can be linear or logistic."""
    add = parser.add_argument
    add("sources", nargs="+", metavar="RUN|FILE", help="runs, or a table")
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("--formula", help='the model, as in lme4: "correct ~ a * b + (1 | item)"')
    shared.add_names(model, "--factors", "predict `correct` from these factors")
    add("--family", choices=IS_LOGISTIC, help="default: logistic if the outcome has two values")
    add("--cluster", metavar="F", help="also cluster the errors by this factor")
    shared.add_columns(parser)
    shared.add_table(parser, by=False)

    def act(a: Namespace) -> None:
        source = open_source(Store(a.store), a.sources)
        model = a.factors if a.formula is None else a.formula
        table = regress(source, model, a.family, a.cluster, parse_where(a.where), a.columns)
        show_table(a, table)

    return act


def correlate_command(parser: ArgumentParser) -> Action:
    add = parser.add_argument
    shared.add_run(parser)
    shared.add_measure(parser)
    ways = "COLUMN|RUN[:MEASURE]|FILE:COLUMN"
    add("--with", dest="other", required=True, metavar=ways, help="the other values")
    meaning = "make one point for each value of these columns; F=NAME if a file has another name"
    shared.add_names(parser, "--on", meaning, default=[])
    shared.add_columns(parser)
    shared.add_table(parser, draws=True)

    def act(a: Namespace) -> None:
        results, where = shared.open_results(a), parse_where(a.where)
        found = correlate(results, a.other, a.measure, a.by or (), where, a.on, a.columns)
        _show_chart(a, scatter_chart(found, style_of(a)))
        show_table(a, found.table)

    return act


def _add_across(parser: ArgumentParser, draws: bool = False) -> None:
    shared.add_runs(parser)
    shared.add_table(parser, draws=draws)
    shared.add_measure(parser, several=True)


def table_command(parser: ArgumentParser) -> Action:
    add = parser.add_argument
    _add_across(parser)
    add("--layout", choices=("long", "wide"), help="wide has a row per run; default for @NAME")
    add(
        "--tests",
        action=BooleanOptionalAction,
        help="test each run against the first; default: yes for @NAME",
    )
    add("--against", metavar="RUN", help="test each run against this one")

    def act(a: Namespace) -> None:
        is_experiment = any(name.startswith("@") for name in a.runs)
        is_experiment |= len(a.runs) == 1 and shared.names_a_set(a)
        if a.against and a.tests is False:
            raise InputError("--against asks for tests. Drop it, or --no-tests.")
        if a.layout == "wide" and a.json:
            raise InputError("--json has a row for each run and group. Drop --layout wide.")
        tests = is_experiment if a.tests is None else a.tests
        against = shared.open_results(a, a.against) if a.against else tests
        runs, where = shared.open_all(a), parse_where(a.where)
        table = _tabulated(
            a, lambda measure, by: side_by_side(runs, by, where, measure, against, _depth(a))
        )
        show_table(a, table, a.layout == "wide" or (is_experiment and not a.layout))

    return act


def figure_command(parser: ArgumentParser) -> Action:
    add = parser.add_argument
    _add_across(parser, draws=True)
    add("--kind", choices=[*KINDS, RELIABILITY], help="default: bars, or heat for many groups")
    add("--over", metavar="X", help="draw a curve over a column, `parameters` or `checkpoint`")

    def act(a: Namespace) -> None:
        options = parse_where(a.where), a.measures, a.kind, a.over, bool(a.overall), style_of(a)
        table, chart = chart_across(shared.open_all(a), a.by, *options, _depth(a))
        _show_chart(a, chart)
        if a.json or a.format:
            show_table(a, table)

    return act


def writeup_command(parser: ArgumentParser) -> Action:
    """It has the design, prompts, results, outputs and methods."""
    add = parser.add_argument
    shared.add_runs(parser)
    add("--output", type=Path, required=True, metavar="FILE.html", help="the page to write")
    shared.add_names(parser, "--by", "group by these factors; default: the study's")
    shared.add_measure(parser)
    add("--sample", type=int, default=100, metavar="N", help="records to show; default: 100")
    add("--title", help="your own title")

    def act(a: Namespace) -> None:
        opened = shared.open_all(a)
        title = a.title or (a.runs[0][1:] if len(a.runs) == 1 and a.runs[0][:1] == "@" else None)
        write_up(opened, a.output, title, a.by, a.measure, a.sample)
        done = {"output": str(a.output), "runs": [run.folder.id for run in opened]}
        show(a, done, f"Wrote {a.output}. It opens in any browser, with no network.")

    return act
