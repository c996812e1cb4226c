"""Commands that bring outputs in, read and correct their answers, and send them out."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.following import show_run
from probedeck.console.cli.output import confirm, print_json, say, show, show_table, write
from probedeck.console.text import one_line
from probedeck.engine import export, review, runs
from probedeck.engine.analysis.table import Table, column, count
from probedeck.engine.audit import audit_order
from probedeck.engine.importing.importer import extract_file, import_file
from probedeck.engine.shapes import group_by_shape
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_where
from probedeck.prompts.studyfile import load_rules, load_study
from probedeck.store.store import Store

CHANGES_SHOWN = 15


def import_command(parser: ArgumentParser) -> Action:
    """Store outputs from JSON Lines, CSV or TSV as runs, one for each model."""
    parser.add_argument("file", type=Path)
    parser.add_argument("--study", help="take ids, gold and heuristics from this study")
    parser.add_argument("--data", metavar="PATH", help="that study's data")
    parser.add_argument("--dedupe", action="store_true", help="keep one row for each item")

    def act(arguments: Namespace) -> None:
        study = load_study(arguments.study, arguments.data) if arguments.study else None
        made = import_file(Store(arguments.store), arguments.file, study, arguments.dedupe)
        summaries = list(map(runs.summary, made))
        for run, summary in zip(made, summaries, strict=True):
            errors = [f"{summary['errors']:,} rows are error records."] if summary["errors"] else []
            for warning in [*summary["warnings"], *errors]:
                say(f"warning: {summary['model']}: {warning}")
            if not arguments.json:
                show_run(arguments, run)
        if arguments.json:
            print_json(summaries)

    return act


def extract_command(parser: ArgumentParser) -> Action:
    """Read the answer from each row of a file, and store nothing."""
    parser.add_argument("file", type=Path, help="- is standard input")
    parser.add_argument("--study", help="use this study's [extraction] rules")

    def act(arguments: Namespace) -> None:
        rules = load_rules(arguments.study) if arguments.study else None
        for decision in extract_file(arguments.file, rules):
            steps = [step._asdict() for step in decision.steps]
            text = f"{one_line(decision.answer or '–'):<20} {decision.rule}"
            show(arguments, {**decision.reading(), "steps": steps}, text)

    return act


def reextract_command(parser: ArgumentParser) -> Action:
    """Read a run's answers again, by its study file's present rules. Overrides stay."""
    shared.add_run(parser)
    parser.add_argument("--study", help="take the [extraction] rules from this file instead")
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    parser.add_argument("--yes", action="store_true", help="do not ask at a terminal")

    def act(arguments: Namespace) -> None:
        results = shared.open_results(arguments)
        plan = review.preview_reextraction(results, review.present_rules(results, arguments.study))
        changes = plan.changed_answers()
        if not arguments.json:
            print(f"{len(changes):,} of {len(results.rows):,} answers change.")
            for each in changes[:CHANGES_SHOWN]:
                ending = (each["output"] or "")[-60:]
                change = " → ".join(each[key] or "none" for key in ("before", "after"))
                print(one_line(f"  {each['id']}  {change}  {ending}"))
        if not arguments.dry_run:
            asks = bool(changes) and sys.stdin.isatty() and not arguments.json
            confirm("Apply these changes?", arguments.yes or not asks)
            review.apply_reextraction(results, plan)
        if arguments.json:
            outcome = {"run": results.folder.id, "applied": not arguments.dry_run}
            print_json(outcome | {"changed": len(changes), "changes": changes})

    return act


def override_command(parser: ArgumentParser) -> Action:
    """Correct one decision, or take a correction back."""
    shared.add_run(parser)
    parser.add_argument("item", nargs="?", help="an item's id, or the start of one")
    parser.add_argument("answer", nargs="?", help="an option, or `none`")
    parser.add_argument("--note", default="")
    parser.add_argument("--repeat", type=int, metavar="N", help="which of the item's records")
    parser.add_argument("--undo", action="store_true", help="the item's override, else the latest")

    def act(arguments: Namespace) -> None:
        results = shared.open_results(arguments)
        if arguments.undo and not arguments.item:
            undone = review.undo(results)
            show(arguments, {"run": results.folder.id, "undone": undone}, f"Undid {undone:,}.")
            return
        if arguments.answer is None and not arguments.undo:
            raise InputError("Give an item and an answer: probedeck override RUN ITEM ANSWER.")
        row = review.find_row(results, arguments.item, arguments.repeat)
        before = row.answer
        if arguments.undo:
            review.clear(results, [row])
        else:
            review.override(
                results, [(row, review.parse_answer(row, arguments.answer))], arguments.note
            )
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

    def act(arguments: Namespace) -> None:
        results = shared.open_results(arguments)
        if arguments.audit:
            rows = [
                export.exported(results, row) for row in audit_order(results)[: arguments.audit]
            ]
            table = Table(
                "Decisions to audit", [column(k) for k in ("id", "answer", "output")], rows
            )
        else:
            doubtful = review.doubtful(results.where(parse_where(arguments.where)))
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
    """Write a run's records, in a form that import reads back whole."""
    shared.add_run(parser)
    shared.add_where(parser)
    parser.add_argument(
        "--format", choices=("jsonl", "csv"), help="default: jsonl, or csv for FILE.csv"
    )
    parser.add_argument("--output", type=Path, metavar="FILE")

    def act(arguments: Namespace) -> None:
        results, path = shared.open_results(arguments), arguments.output
        rows = results.where(parse_where(arguments.where))
        form = arguments.format or ("csv" if path and path.suffix.lower() == ".csv" else "jsonl")
        write((export.csv_export if form == "csv" else export.json_lines)(results, rows), path)
        if path and str(path) != "-":
            show(
                arguments,
                {"output": str(path), "records": len(rows)},
                f"Wrote {len(rows):,} records to {path}.",
            )

    return act
