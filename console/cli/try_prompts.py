"""Commands for debugging a prompt: the console's editor, for scripts."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import draw, print_json, say, show_table
from probedeck.console.cli.waiting import meter
from probedeck.console.token_views import draw_tokens
from probedeck.engine.runs.planning import check_mode
from probedeck.engine.services import advice
from probedeck.engine.services.advice import diagnose
from probedeck.engine.services.varying import WORDING, robustness
from probedeck.engine.services.workbench import Workbench
from probedeck.prompts.files.text import read_typed
from probedeck.prompts.item import Item
from probedeck.prompts.study.editing import Draft
from probedeck.store.store import Store


def _add_bench(parser: ArgumentParser) -> None:
    shared.add_study(parser)
    shared.add_selection(parser)
    shared.add_model(parser)
    parser.add_argument("--draft", type=Path, metavar="FILE", help="use this file as the template")


@contextmanager
def _bench(arguments: Namespace) -> Iterator[tuple[Workbench, Draft]]:
    bench = Workbench(
        Store(arguments.store),
        study := shared.study_of(arguments),
        shared.selection_of(arguments),
        shared.settings_of(arguments, arguments.model, study.needs_scores),
        shared.approver(arguments),
    )
    bench.measure, draft = getattr(arguments, "measure", None), bench.saved
    if arguments.draft:
        # Editors end a file with a line break that nobody meant to send.
        draft = replace(draft, prompt=read_typed(arguments.draft).removesuffix("\n"))
    check_mode(vars(arguments).get("mode"), [bench.first_item(draft)])
    rivals = map(bench.settings.for_model, getattr(arguments, "against", None) or ())
    # A live bar would hide the question about money.
    is_local = all(each.provider == "local" for each in (bench.settings, *rivals))
    with meter("trying", as_bar=is_local) as shown:
        bench.on_state = shown.show_state
        if is_local:
            shown.update(0, None, "starting the engine, and loading the model")
        yield bench, draft


def try_command(parser: ArgumentParser) -> Action:
    """The sample is the same each time, with 60 items by default."""
    _add_bench(parser)
    shared.add_measure(parser)
    parser.add_argument("--confirm", action="store_true", help="use items that no try has used")
    parser.add_argument("--against", action="append", metavar="MODEL", help="a model to compare")

    def act(arguments: Namespace) -> None:
        with _bench(arguments) as (bench, draft):
            if arguments.against:
                table = bench.rivals(draft, [arguments.model, *arguments.against])
            else:
                trial = (bench.confirm if arguments.confirm else bench.try_draft)(draft)
                table = trial.table()
                if found := diagnose(trial.draft):
                    offer = f" Try {found.offer}." if found.offer else ""
                    table.notes.append(found.message + offer)
                if (caution := bench.history.caution) and not arguments.confirm:
                    table.notes.append(f"{caution} --confirm tests it on new items.")
        show_table(arguments, table)

    return act


def variants_command(parser: ArgumentParser) -> Action:
    """It tries other layouts, cases, labels and orders on a sample."""
    _add_bench(parser)
    shared.add_measure(parser)
    parser.add_argument("--wording", action="append", default=[], help=WORDING)

    def act(arguments: Namespace) -> None:
        with _bench(arguments) as (bench, draft):
            table = robustness(bench, draft, arguments.wording)
        show_table(arguments, table)

    return act


def tokens_command(parser: ArgumentParser) -> Action:
    """It shows the first item's tokens, and the likeliest next ones."""
    _add_bench(parser)
    parser.add_argument("--prompt", help="show this text instead of an item")

    def act(arguments: Namespace) -> None:
        with _bench(arguments) as (bench, draft):
            _, wording = bench.applied(draft)
            item = bench.first_item(draft)
            if arguments.prompt is not None:
                item = Item("", arguments.prompt, [], None, {}, "text", system=item.system)
            seen, findings = bench.look(item, draft)
        findings = [*advice.check_template(bench.study, wording, bench.selection), *findings]
        if arguments.json:
            print_json(seen | {"warnings": list(map(asdict, findings))})
        else:
            draw(draw_tokens(seen))
        for each in findings:
            say(f"warning: {each}")

    return act
