"""Commands that read answers from outputs, and correct them."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import confirm, print_json, say, show, show_table
from probedeck.console.cli.waiting import follow
from probedeck.console.cli.write_studies import add_stated, stated_of
from probedeck.console.text import one_line
from probedeck.engine.analysis.reviewing import review_table
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs import reextraction, review, secondreader
from probedeck.engine.runs.importing.importer import extract_file
from probedeck.engine.runs.planning import fitted
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.spending import estimates
from probedeck.engine.services.secondreading import Unfinished, read_again
from probedeck.errors import InputError, plural
from probedeck.prompts.selection import parse_where
from probedeck.prompts.study.studyfile import asks_for_numbers, load_rules
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

CHANGES_SHOWN = 15


def extract_command(parser: ArgumentParser) -> Action:
    parser.add_argument("file", type=Path, help="a table, or - for standard input")
    parser.add_argument("--study", help="use this study's extraction rules")
    add_stated(parser, outputs=True)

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
    """The correction holds in every run with the same prompt and output."""
    add = parser.add_argument
    shared.add_run(parser)
    add("item", nargs="?", help="a record's id (or its start), or ID.NAME for a turn")
    add("answer", nargs="?", help="the correct reading, or `none` for no answer")
    add("--no-answer", action="store_true", help="say that the output has no answer")
    add("--note", default="", help="a note to keep with the correction")
    add("--repeat", type=int, metavar="N", help="which repeat to correct")
    add("--undo", action="store_true", help="undo this record's correction, or else the latest")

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
        item, after = row.slot[0], row.answer
        changed = {"id": item, "before": before, "after": after, "override": row.override}
        text = f"{item}: {before or 'none'} → {after or 'none'}"
        show(arguments, {"run": results.folder.id} | changed, text)

    return act


def review_command(parser: ArgumentParser) -> Action:
    add = parser.add_argument
    shared.add_run(parser)
    shared.add_table(parser, by=False)
    add("--audit", type=int, metavar="N", help="list N answers to check (`override --note audit`)")
    add("--reader", action="store_true", help="only the answers that a second model found")

    def act(arguments: Namespace) -> None:
        results = shared.open_results(arguments)
        where = parse_where(arguments.where)
        show_table(arguments, review_table(results, where, arguments.audit, arguments.reader))

    return act


def reextract_command(parser: ArgumentParser) -> Action:
    """It uses the study file's current rules, and keeps your corrections."""
    add = parser.add_argument
    shared.add_run(parser)
    add("--study", help="use this study's extraction rules")
    add("--dry-run", action="store_true", help="only show what would change")
    add("--share", action="store_true", help="give this run's rules to its study and other runs")
    add("--no-reader", action="store_true", help="drop the answers that a second model found")
    add("--reader", metavar="MODEL", help="have this model read the doubtful outputs")
    shared.add_model_options(parser)
    return _reextract


def _reextract(arguments: Namespace) -> int:
    # --scoring is about the run that is being read.
    unscored = Namespace(**vars(arguments) | {"scoring": None})
    reader = shared.settings_of(unscored, arguments.reader or "")
    store, reads = Store(arguments.store), arguments.reader is not None
    if not reads and reader != Settings(""):
        raise InputError("A model's settings are for a second reader. Add --reader MODEL.")
    if reads and arguments.no_reader:
        raise InputError("Give --reader or --no-reader, not both.")
    if arguments.share and (reads or arguments.no_reader or arguments.study or arguments.scoring):
        raise InputError("--share passes on the run's rules as they are. Give it alone.")
    results = shared.open_results(arguments)
    if arguments.share:
        _share(arguments, results)
        return 0
    plan, status = reextraction.preview_present(results, arguments.study, arguments.scoring), 0
    outcome: dict[str, object] = {"run": results.folder.id, "applied": not arguments.dry_run}
    if plan.note:
        say(plan.note)
    if arguments.no_reader:
        plan = reextraction.without_opinions(plan)
    elif reads:
        rows = secondreader.rows_to_read(results, plan)
        reading = fitted(secondreader.plan_reader(results, rows, reader))
        say(f"The rules leave {plural(len(rows), 'output')} for {arguments.reader} to read.")
        priced = reading.items if arguments.dry_run else []
        for cost in estimates(store, priced, reading.spec.settings, reading.spec.rules):
            say(str(cost))
        outcome["to_read"] = len(rows)

    def wait(run: RunFolder) -> None:
        nonlocal status
        status = follow(arguments, [run])

    if reads and not arguments.dry_run:
        try:
            plan = read_again(store, results, plan, reader, shared.approver(arguments), wait)
        except Unfinished:
            say("No decision has changed. The same command takes up where the reader stopped.")
            return status
        outcome["reader"] = plan.opinions.get("reader")
        say(plan.note)
    changes = plan.changed_answers()
    if not arguments.json:
        so_far = " by the rules alone" if reads and arguments.dry_run else ""
        print(f"{len(changes):,} of {len(plan.rows):,} answers change{so_far}.")
        for each in changes[:CHANGES_SHOWN]:
            ending = (each["output"] or "")[-60:]
            change = " → ".join(each[key] or "none" for key in ("before", "after"))
            print(one_line(f"  {each['id']}  {change}  {ending}"))
    if not arguments.dry_run:
        _confirm(arguments, bool(changes) or plan.rules.match != results.extractor.rules.match)
        reextraction.apply_reextraction(results, plan)
    if arguments.json:
        print_json(outcome | {"changed": len(changes), "changes": changes})
    return status


def _confirm(arguments: Namespace, matters: bool) -> None:
    asks = matters and sys.stdin.isatty() and not arguments.json
    confirm("Apply these changes?", arguments.yes or not asks)


def _share(arguments: Namespace, results: Results) -> None:
    sharing = reextraction.preview_sharing(Store(arguments.store), results)
    changed = {each.folder.id: len(plan.changed_answers()) for each, plan in sharing.plans}
    outcome = {"run": results.folder.id, "applied": not arguments.dry_run, "file": sharing.file}
    show(arguments, outcome | {"runs": changed, "left_out": sharing.left_out}, str(sharing))
    if not arguments.dry_run:
        _confirm(arguments, True)
        reextraction.share(sharing)
