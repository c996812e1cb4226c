"""Commands that set several runs side by side, for a paper."""

import shutil
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.analyse_results import add_measure
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.experiments import add_experiment, begin, models_of
from probedeck.console.cli.output import draw, say, show, show_table
from probedeck.console.cli.waiting import follow
from probedeck.console.plots import draw_chart
from probedeck.engine.analysis.across import side_by_side, wide
from probedeck.engine.analysis.render.chart import chart_across
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.papers import paper
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_names, parse_where


def _add_across(parser: ArgumentParser) -> None:
    shared.add_runs(parser)
    shared.add_table(parser)
    add_measure(parser)


def table_command(parser: ArgumentParser) -> Action:
    """Several runs side by side, with intervals. For an experiment: models by conditions, with
    paired tests."""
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
    """Draw runs by group, with intervals, coverage and chance: in the terminal and to a file."""
    _add_across(parser)
    parser.add_argument("--kind", choices=("bars", "heat"), help="default: heat for many groups")
    parser.add_argument(
        "--over",
        metavar="X",
        help="a curve over `parameters`, `checkpoint`, a numeric factor, or a number for each run",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="a .pdf, .svg or .png")

    def act(a: Namespace) -> None:
        where = parse_where(a.where)
        table, chart = chart_across(shared.open_all(a), a.by, where, a.measure, a.kind, a.over)
        if a.output:
            save_chart(chart, a.output)
            say(f"Wrote {a.output}.")
        if a.json or a.format:
            show_table(a, table)
        else:
            draw(draw_chart(chart, shutil.get_terminal_size().columns))

    return act


def writeup_command(parser: ArgumentParser) -> Action:
    """Write one HTML page for a co-author: design, prompts, results, outputs and methods."""
    shared.add_runs(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.html")
    parser.add_argument("--by", type=parse_names, metavar="F,F…", help="default: the study's")
    add_measure(parser)
    parser.add_argument("--sample", type=int, default=100, metavar="N", help="items of each study")
    parser.add_argument("--title")

    def act(a: Namespace) -> None:
        opened = shared.open_all(a)
        title = a.title or (a.runs[0][1:] if len(a.runs) == 1 and a.runs[0][:1] == "@" else None)
        write_up(opened, a.output, title, a.by, a.measure, a.sample)
        done = {"output": str(a.output), "runs": [run.folder.id for run in opened]}
        show(a, done, f"Wrote {a.output}. It opens in any browser, with no network.")

    return act


def paper_command(parser: ArgumentParser) -> Action:
    """Run the control paper's designs in both modes as one experiment, and write its tables,
    figures and write-up. Give the same command again to resume."""
    shared.add_model(parser, several=True)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--data", metavar="DIR", help="UDS, for the proto-role experiment")
    parser.add_argument("--sample", type=int, metavar="N", help="items of each study")
    add_experiment(parser, "paper")

    def act(a: Namespace) -> int:
        plans = paper.plan(models_of(a), a.mode, a.data, a.sample)
        a.output.mkdir(parents=True, exist_ok=True)
        if not (folders := begin(a, plans, "paper")):
            return 0
        if (status := follow(a, folders)) == 130:
            return status
        files = [str(path) for path in paper.write(list(map(Results, folders)), a.output)]
        show(a, {"runs": [run.id for run in folders], "files": files}, "\n".join(files))
        return status

    return act
