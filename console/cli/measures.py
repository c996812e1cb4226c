"""Commands that measure texts, and set measures against people."""

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.analyse_results import add_measure
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import draw, say, show_table, write
from probedeck.console.cli.waiting import follow, show_run
from probedeck.console.plots import draw_chart
from probedeck.engine.analysis import export
from probedeck.engine.analysis.charts import scatter_chart
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.surprisal import plan_texts
from probedeck.engine.services.launch import launch
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_names, parse_where
from probedeck.saving import keep_as_input
from probedeck.store.store import Store


def surprisal_command(parser: ArgumentParser) -> Action:
    """The surprisal of each word of a table's texts, in bits, as JSON Lines. It is stored as an
    ordinary run."""
    parser.add_argument("file", type=Path, help="a table; - is standard input")
    parser.add_argument("--model", required=True, help="a Hugging Face name or folder")
    parser.add_argument("--column", required=True, metavar="C", help="the one that holds the text")
    parser.add_argument(
        "--join-by", type=parse_names, metavar="C", help="rows that share it are one text's words"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="FILE.csv gets CSV")
    parser.add_argument("--detach", action="store_true", help="return once it is queued")
    shared.add_encoding(parser)
    shared.add_columns(parser)
    shared.add_hardware(parser)
    shared.add_local(parser)

    def act(a: Namespace) -> int:
        if a.detach and a.output:
            raise InputError("Drop --detach or --output. Later: export RUN --level word.")
        plan = plan_texts(a.file, a.column, shared.settings_of(a), a.join_by, a.encoding, a.columns)
        keep_as_input(a.file)
        (run,) = launch(Store(a.store), [plan])
        if a.detach:
            show_run(a, run)
            return 0
        status = follow(a, [run])
        if run.state().status == "done":
            rows = [row for _, row in export.parts(Results(run), "word")]
            write(export.lines(rows, export.format_of(a.output)), a.output)
            say(f"Run {run.id} has {len(rows):,} words.")
        return status

    return act


def correlate_command(parser: ArgumentParser) -> Action:
    """Correlate a measure with people's judgements, or with another run."""
    shared.add_run(parser)
    add_measure(parser)
    parser.add_argument(
        "--with", dest="other", required=True, metavar="COLUMN|RUN[:MEASURE]|FILE:COLUMN"
    )
    parser.add_argument(
        "--on", type=parse_names, default=[], metavar="F,F…", help="one point for each of these"
    )
    shared.add_columns(parser)
    shared.add_table(parser)
    parser.add_argument("--output", type=Path, metavar="FILE", help="the plot: .pdf, .svg or .png")

    def act(a: Namespace) -> None:
        results, where = shared.open_results(a), parse_where(a.where)
        found = correlate(results, a.other, a.measure, a.by or (), where, a.on, a.columns)
        if a.output:
            save_chart(scatter_chart(found), a.output)
            say(f"Wrote {a.output}.")
        if not (a.json or a.format):
            draw(draw_chart(scatter_chart(found), shutil.get_terminal_size().columns))
        show_table(a, found.table)

    return act
