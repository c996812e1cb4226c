"""Commands for debugging a prompt: the console's editor, for scripts."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.following import meter
from probedeck.console.cli.output import draw, print_json, say, show_table
from probedeck.console.views import draw_tokens
from probedeck.engine import lint
from probedeck.engine.workbench import Workbench
from probedeck.prompts.studyfile import load_study
from probedeck.prompts.textfile import read_typed
from probedeck.store.store import Store


def _add_bench(parser: ArgumentParser) -> None:
    shared.add_study(parser)
    shared.add_selection(parser)
    shared.add_model(parser)
    parser.add_argument(
        "--draft", type=Path, metavar="FILE", help="a template's text, to use instead"
    )


@contextmanager
def _bench(arguments: Namespace) -> Iterator[tuple[Workbench, str]]:
    bench = Workbench(
        Store(arguments.store),
        load_study(arguments.study, arguments.data),
        shared.selection_of(arguments),
        shared.settings_of(arguments),
        shared.approver(arguments),
    )
    text = bench.saved.prompt.text
    if arguments.draft:
        # Editors end a file with a line break that nobody meant to send.
        text = read_typed(arguments.draft).removesuffix("\n")
    if bench.settings.provider != "local":  # A live bar would hide the question about money.
        yield bench, text
        return
    with meter("trying") as shown:
        bench.on_state = shown.show_state
        yield bench, text


def try_command(parser: ArgumentParser) -> Action:
    """Try a draft on a fixed sample, ahead of any long run, against the version before it."""
    _add_bench(parser)
    parser.add_argument("--confirm", action="store_true", help="on items that no try has touched")
    parser.add_argument(
        "--against", action="append", metavar="MODEL", help="compare models instead"
    )

    def act(arguments: Namespace) -> None:
        with _bench(arguments) as (bench, text):
            if arguments.against:
                table = bench.rivals(text, [arguments.model, *arguments.against])
            else:
                table = (bench.confirm if arguments.confirm else bench.try_draft)(text).table()
                table.notes.append(f"{len(bench.versions())} versions have been tried.")
        show_table(arguments, table)

    return act


def variants_command(parser: ArgumentParser) -> Action:
    """Run meaning-preserving variants of a template on a sample, and show the spread."""
    _add_bench(parser)

    def act(arguments: Namespace) -> None:
        with _bench(arguments) as (bench, text):
            table = bench.robustness(text)
        show_table(arguments, table)

    return act


def tokens_command(parser: ArgumentParser) -> Action:
    """Show the first selected item as the model sees it, what it expects next, and warnings."""
    _add_bench(parser)
    parser.add_argument("--prompt", help="look at this text instead")

    def act(arguments: Namespace) -> None:
        with _bench(arguments) as (bench, text):
            wording = bench.wording(text)
            item = lint.sample_for_checks(bench.study, wording, bench.selection)[0]
            if arguments.prompt is not None:
                item = replace(item, prompt=arguments.prompt, options=[], kind="text")
            seen, findings = bench.look(item, text)
        findings = [*lint.check_template(bench.study, wording, bench.selection), *findings]
        if arguments.json:
            print_json(seen | {"warnings": list(map(asdict, findings))})
        else:
            draw(draw_tokens(seen))
        for each in findings:
            say(f"warning: {each.message} To fix it, {each.remedy}.")

    return act
