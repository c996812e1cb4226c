"""Commands that bring outputs in, read and correct their answers, and send them out."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import print_json, say, show, show_table, write
from probedeck.console.cli.waiting import show_run
from probedeck.console.cli.write_studies import add_stated, stated_of
from probedeck.console.text import one_line
from probedeck.engine.analysis.audit import audit_order
from probedeck.engine.analysis.render.table import Table, column, count
from probedeck.engine.runs import export, review, tidy
from probedeck.engine.runs.importing.importer import extract_file, import_file
from probedeck.engine.runs.shapes import group_by_shape
from probedeck.engine.runs.summary import summary
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_where
from probedeck.prompts.study.studyfile import asks_for_numbers, load_rules, load_study
from probedeck.store.store import Store


def _add_roles(parser: ArgumentParser) -> None:
    add_stated(parser)
    parser.add_argument("--output-column", metavar="COLUMN", help="default: by its name")


def import_command(parser: ArgumentParser) -> Action:
    """Store outputs as runs, from tables, lm-eval's logged samples or Inspect's logs."""
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file, a folder or a glob")
    parser.add_argument("--study", help="take ids, golds, and any missing prompts from this study")
    parser.add_argument("--data", action="append", metavar="PATH", help="that study's data")
    parser.add_argument("--dedupe", action="store_true", help="keep one row for each item")
    _add_roles(parser)

    def act(arguments: Namespace) -> None:
        if arguments.data and not arguments.study:
            raise InputError("--data names a study's data. Add --study, or leave it out.")
        study = load_study(arguments.study, arguments.data) if arguments.study else None
        store, stated = Store(arguments.store), stated_of(arguments)
        made = import_file(store, arguments.files, study, arguments.dedupe, stated)
        summaries = list(map(summary, made))
        for run, each in zip(made, summaries, strict=True):
            errors = [f"{each['errors']:,} rows are error records."] if each["errors"] else []
            for warning in [*each["warnings"], *errors]:
                say(f"warning: {each['model']}: {warning}")
            if not arguments.json:
                show_run(arguments, run)
        if arguments.json:
            print_json(summaries)

    return act


def extract_command(parser: ArgumentParser) -> Action:
    """Read the answer from each row of a file, and store nothing."""
    parser.add_argument("file", type=Path, help="- is standard input")
    parser.add_argument("--study", help="use this study's [extraction] rules")
    _add_roles(parser)

    def act(arguments: Namespace) -> None:
        if arguments.study and asks_for_numbers(arguments.study):
            arguments.kind = arguments.kind or "number"
        rules = load_rules(arguments.study) if arguments.study else None
        for decision in extract_file(arguments.file, rules, stated_of(arguments)):
            steps = [step._asdict() for step in decision.steps]
            text = f"{one_line(decision.answer or '–'):<20} {decision.rule}"
            show(arguments, {**decision.reading(), "steps": steps}, text)

    return act


def override_command(parser: ArgumentParser) -> Action:
    """Correct one decision, or take a correction back."""
    shared.add_run(parser)
    parser.add_argument("item", nargs="?", help="an item's id, or the start of one")
    parser.add_argument("answer", nargs="?", help="an option, or `none` for no answer")
    parser.add_argument("--no-answer", action="store_true", help="even if an option is called None")
    parser.add_argument("--note", default="")
    parser.add_argument("--repeat", type=int, metavar="N", help="which of the item's records")
    parser.add_argument("--undo", action="store_true", help="the item's override, else the latest")

    def act(arguments: Namespace) -> None:
        results = shared.open_results(arguments)
        given = (arguments.answer is not None) + arguments.no_answer + arguments.undo
        if given > 1:
            raise InputError("Give only one of an answer, --no-answer and --undo.")
        if arguments.undo and not arguments.item:
            undone = review.undo(results)
            show(arguments, {"run": results.folder.id, "undone": undone}, f"Undid {undone:,}.")
            return
        if not given or arguments.item is None:
            raise InputError("Give an item and an answer: probedeck override RUN ITEM ANSWER.")
        row = review.find_row(results, arguments.item, arguments.repeat)
        before = row.answer
        if arguments.undo:
            review.clear(results, [row])
        else:
            answer = None if arguments.no_answer else review.parse_answer(row, arguments.answer)
            review.override(results, [(row, answer)], arguments.note)
            if answer and answer.lower() == "none":
                say(f"That is the option {answer}. For no answer at all, give --no-answer.")
        changed = {
            "run": results.folder.id,
            "id": row.doc["id"],
            "before": before,
            "after": row.answer,
        }
        show(
            arguments,
            changed | {"override": row.override},
            f"{row.doc['id']}: {before or 'none'} → {row.answer or 'none'}",
        )

    return act


def review_command(parser: ArgumentParser) -> Action:
    """List the doubtful decisions by shape, largest group first, or a sample to audit."""
    shared.add_run(parser)
    shared.add_table(parser, by=False)
    parser.add_argument(
        "--audit", type=int, metavar="N", help="settle these with override --note audit"
    )
    parser.add_argument("--reader", action="store_true", help="only a second reader's decisions")

    def act(arguments: Namespace) -> None:
        results = shared.open_results(arguments)
        if arguments.reader and not results.reader:
            raise InputError("This run has no second reader. `reextract --reader` gives it one.")
        if (arguments.audit or 0) < 0:
            raise InputError("An audit needs at least one decision. Give --audit 1 or more.")
        selected = results.where(parse_where(arguments.where))
        chosen = dict.fromkeys(row for row in selected if row.by_reader or not arguments.reader)
        if arguments.audit:
            sampled = [row for row in audit_order(results) if row in chosen][: arguments.audit]
            rows = [export.exported(results, row) for row in sampled]
            table = Table(
                "Decisions to audit", [column(k) for k in ("id", "answer", "output")], rows
            )
        else:
            doubtful = review.doubtful(list(chosen))
            rows = [
                {
                    "records": len(g.rows),
                    "rule": g.rule,
                    "shape": g.shape,
                    "ids": [r.doc["id"] for r in g.rows],
                }
                for g in group_by_shape(doubtful, results.rows, results.extractor)
            ]
            table = Table(
                "Doubtful decisions",
                [column("records", count), column("rule"), column("shape")],
                rows,
                [] if rows else ["None is left. --audit N samples the others."],
            )
        show_table(arguments, table)

    return act


def export_command(parser: ArgumentParser) -> Action:
    """Write runs' records, in a form that import reads back whole, or with --level as a tidy
    table for R or pandas."""
    shared.add_runs(parser)
    parser.add_argument("--level", choices=list(tidy.LEVELS), help="a row for each of these")
    shared.add_where(parser)
    parser.add_argument(
        "--format", choices=("jsonl", "csv"), help="default: jsonl, or csv for FILE.csv"
    )
    parser.add_argument("--output", type=Path, metavar="FILE")

    def act(arguments: Namespace) -> None:
        opened = shared.open_all(arguments)
        path, where = arguments.output, parse_where(arguments.where)
        form = arguments.format or tidy.format_of(path)
        if arguments.level:
            rows = tidy.tidy(opened, arguments.level, where)
            size, lines = len(rows), tidy.lines(rows, form)
        else:
            chosen = [(results, results.where(where)) for results in opened]
            size, lines = sum(len(own) for _, own in chosen), export.lines(chosen, form)
        write(lines, path)
        if path and str(path) != "-":
            what = "rows" if arguments.level else "records"
            show(
                arguments,
                {"output": str(path), "records": size},
                f"Wrote {size:,} {what} to {path}.",
            )

    return act
