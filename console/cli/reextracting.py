"""The command that reads a run's answers again, by rules and with a second reader."""

import sys
from argparse import ArgumentParser, Namespace

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import confirm, print_json, say, show
from probedeck.console.cli.waiting import follow
from probedeck.console.text import one_line, plural
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs import reextraction, secondreader
from probedeck.engine.runs.planning import fitted
from probedeck.engine.runs.reextraction import Reextraction, apply_reextraction
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.spending import estimate
from probedeck.engine.services.secondreading import Unfinished, read_again
from probedeck.errors import InputError
from probedeck.store.files import Doc
from probedeck.store.store import Store

CHANGES_SHOWN = 15


def reextract_command(parser: ArgumentParser) -> Action:
    """Read a run's answers again, by its study file's present rules. Overrides stay."""
    shared.add_run(parser)
    parser.add_argument("--study", help="take the [extraction] rules from this file instead")
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    parser.add_argument(
        "--share", action="store_true", help="give this run's rules to its study and other runs"
    )
    parser.add_argument("--no-reader", action="store_true", help="drop a second reader's decisions")
    parser.add_argument(
        "--reader", metavar="MODEL", help="reads what the rules leave unread or doubtful"
    )
    shared.add_model_options(parser)
    return _act


def _act(arguments: Namespace) -> int:
    if arguments.reader is None and _settings(arguments) != Settings(""):
        raise InputError("A model's options are for a second reader. Add --reader MODEL.")
    reads = arguments.reader is not None
    if reads and arguments.no_reader:
        raise InputError("Give --reader or --no-reader, not both.")
    if arguments.share and (reads or arguments.no_reader or arguments.study or arguments.scoring):
        raise InputError("--share passes on the run's rules as they are. Give it alone.")
    results = shared.open_results(arguments)
    if arguments.share:
        _share(arguments, results)
        return 0
    plan, status = reextraction.preview_present(results, arguments.study, arguments.scoring), 0
    outcome: Doc = {"run": results.folder.id, "applied": not arguments.dry_run}
    if plan.note:
        say(plan.note)
    if arguments.no_reader:
        plan = secondreader.without_opinions(plan)
    elif reads:
        outcome["to_read"] = _estimate(arguments, results, plan)
    if reads and not arguments.dry_run:
        statuses: list[int] = []
        try:
            plan = read_again(
                Store(arguments.store),
                results,
                plan,
                _settings(arguments),
                shared.approver(arguments),
                lambda run: statuses.append(follow(arguments, [run])),
            )
        except Unfinished:
            say("No decision has changed. The same command takes up where the reader stopped.")
            return max(statuses)
        status, outcome["reader"] = max(statuses, default=0), plan.opinions.get("reader")
        say(plan.note)
    changes = plan.changed_answers()
    if not arguments.json:
        so_far = " by the rules alone" * (reads and arguments.dry_run)
        print(f"{len(changes):,} of {len(results.rows):,} answers change{so_far}.")
        for each in changes[:CHANGES_SHOWN]:
            ending = (each["output"] or "")[-60:]
            change = " → ".join(each[key] or "none" for key in ("before", "after"))
            print(one_line(f"  {each['id']}  {change}  {ending}"))
    if not arguments.dry_run:
        _confirm(arguments, bool(changes) or plan.rules.match != results.extractor.rules.match)
        apply_reextraction(results, plan)
    if arguments.json:
        print_json(outcome | {"changed": len(changes), "changes": changes})
    return status


def _settings(arguments: Namespace) -> Settings:
    """The reader's. --scoring is about the run that is being read."""
    unscored = Namespace(**vars(arguments) | {"scoring": None})
    return shared.settings_of(unscored, model=arguments.reader or "")


def _confirm(arguments: Namespace, matters: bool) -> None:
    asks = matters and sys.stdin.isatty() and not arguments.json
    confirm("Apply these changes?", arguments.yes or not asks)


def _estimate(arguments: Namespace, results: Results, plan: Reextraction) -> int:
    """Say what the reader would be sent, and return the number of outputs."""
    rows = secondreader.rows_to_read(results, plan)
    settings = _settings(arguments)
    reading = fitted(secondreader.plan_reader(results, rows, settings))
    say(f"The rules leave {plural(len(rows), 'output')} for {arguments.reader} to read.")
    cost = estimate(Store(arguments.store), reading.items, reading.spec.settings)
    if cost and arguments.dry_run:
        say(str(cost))
    return len(rows)


def _share(arguments: Namespace, results: Results) -> None:
    sharing = reextraction.preview_sharing(Store(arguments.store), results)
    changed = {each.folder.id: len(plan.changed_answers()) for each, plan in sharing.plans}
    outcome = {"run": results.folder.id, "applied": not arguments.dry_run, "file": sharing.file}
    show(arguments, outcome | {"runs": changed, "left_out": sharing.left_out}, str(sharing))
    if not arguments.dry_run:
        _confirm(arguments, True)
        reextraction.share(sharing)
