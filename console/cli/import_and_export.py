"""Commands that bring results into the store, and send them out."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rich.filesize import decimal

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import say, show, write
from probedeck.console.cli.waiting import show_runs
from probedeck.console.cli.write_studies import add_stated, stated_of
from probedeck.engine.analysis import export
from probedeck.engine.core.spec import spec_of
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.finding import summary
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.importing.matching import study_for
from probedeck.engine.services.bundling import bundle
from probedeck.engine.services.unbundling import unbundle
from probedeck.errors import InputError, plural
from probedeck.prompts.selection import parse_where
from probedeck.store.store import Store


def import_command(parser: ArgumentParser) -> Action:
    """It reads tables, lm-eval's logged samples and Inspect's logs."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a folder or a glob")
    add("--study", help="take ids, right answers and missing prompts from this study")
    add("--data", action="append", metavar="PATH", help="that study's data, if it names none")
    add("--dedupe", action="store_true", help="keep one row where an item is listed twice")
    add_stated(parser, outputs=True)

    def act(arguments: Namespace) -> None:
        if arguments.data and not arguments.study:
            raise InputError("--data names a study's data. Add --study, or leave it out.")
        store, stated, name = Store(arguments.store), stated_of(arguments), arguments.study
        study = study_for(name, arguments.data, arguments.files, stated.encoding) if name else None
        made = import_file(store, arguments.files, study, arguments.dedupe, stated)
        for each in map(summary, made):
            errors = [f"{each['errors']:,} rows are error records."] if each["errors"] else []
            for warning in [*each["warnings"], *errors]:
                say(f"warning: {each['model']}: {warning}")
        show_runs(arguments, made, several=True)

    return act


def export_command(parser: ArgumentParser) -> Action:
    """`import` reads them back."""
    add = parser.add_argument
    shared.add_runs(parser)
    add("--level", choices=list(export.LEVELS), help="a tidy table, with a row for each")
    shared.add_where(parser)
    add("--format", choices=("jsonl", "csv"), help="default: jsonl, or csv for FILE.csv")
    add("--output", type=Path, metavar="FILE", help="the file to write")

    def act(arguments: Namespace) -> None:
        opened = shared.open_all(arguments)
        path, where = arguments.output, parse_where(arguments.where)
        form = arguments.format or export.format_of(path)
        if arguments.level:
            rows = export.tidy(opened, arguments.level, where)
            size, lines = len(rows), export.lines(rows, form)
        else:
            chosen = [
                (results, Observations.of(results).where(where).records) for results in opened
            ]
            size, lines = sum(len(own) for _, own in chosen), export.record_lines(chosen, form)
        write(lines, path)
        if path and str(path) != "-":
            what = "rows" if arguments.level else "records"
            done = {"output": str(path), "records": size}
            show(arguments, done, f"Wrote {size:,} {what} to {path}.")

    return act


def bundle_command(parser: ArgumentParser) -> Action:
    """It includes their studies and data, but no checkpoints."""
    add = parser.add_argument
    shared.add_runs(parser)
    add("--output", type=Path, required=True, metavar="FILE", help="the file to write")
    add("--no-data", action="store_true", help="leave the data files out")

    def act(a: Namespace) -> None:
        chosen, sizes = bundle(Store(a.store), shared.find_runs(a), a.output, not a.no_data)
        done = {"output": str(a.output), "runs": [run.id for run in chosen], "files": sizes}
        held = f"{plural(len(chosen), 'run')} and {plural(len(sizes), 'data file')}"
        lines = [f"Wrote {held} to {a.output} ({decimal(a.output.stat().st_size)})."]
        lines += [f"{decimal(size):>10}  {name}" for name, size in sizes.items()]
        show(a, done, "\n".join(lines))

    return act


def unbundle_command(parser: ArgumentParser) -> Action:
    add = parser.add_argument
    add("file", type=Path, help="the bundle, zipped or not")
    add("--study-to", type=Path, metavar="DIR", help="write its study and data here")

    def act(a: Namespace) -> None:
        added = list(map(summary, runs := unbundle(Store(a.store), a.file, a.study_to)))
        lines = ["{id}  {study} · {model}".format(**run) for run in added]
        files = {spec.source.name for spec in map(spec_of, runs) if spec.adopted and spec.source}
        lines += [f"To go on: probedeck {file}" for file in sorted(files)]
        show(a, added, "\n".join(lines))

    return act
