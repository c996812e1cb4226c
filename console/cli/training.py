"""Commands for finetuning."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.following import follow, see_through
from probedeck.console.cli.output import say, show, show_table
from probedeck.console.cli.studies import add_condition, condition_of
from probedeck.engine import finetune, grid, runs
from probedeck.engine.analysis.table import FORMATS
from probedeck.engine.recipe import Recipe
from probedeck.engine.settings import Settings
from probedeck.errors import InputError
from probedeck.prompts.constituency.grammar import FRAMES
from probedeck.prompts.studyfile import built_in_names, load_study
from probedeck.store.store import Store

PAPER_MODELS = ["facebook/bart-base", "google-t5/t5-base"]


def _add_recipe(parser: ArgumentParser) -> None:
    shared.add_hardware(parser, training=True)
    parser.add_argument("--lr", type=float, metavar="X")
    for flag, text in (
        ("--epochs", None),
        ("--max-steps", "train this long instead of --epochs"),
        ("--batch-size", "examples for each update"),
        ("--accumulation", "compute each batch in this many parts"),
        ("--warmup-steps", None),
        ("--max-length", "refuse examples of more tokens"),
        ("--save-steps", "default: every five minutes"),
        ("--loader-workers", None),
        ("--sample", "validate and test a study on this many items"),
    ):
        parser.add_argument(flag, type=int, metavar="N", help=text)
    parser.add_argument("--detach", action="store_true", help="return once it is queued")


def _changes(arguments: Namespace) -> dict[str, Any]:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Recipe)}
    return {name: value for name, value in given.items() if value is not None}


def _settings(arguments: Namespace, model: str) -> Settings:
    return shared.settings_of(arguments, model=model, batch_size=None)


def finetune_command(parser: ArgumentParser) -> Action:
    """Finetune a seq2seq model on the constituency study, or on a file of inputs and targets."""
    parser.add_argument("source", metavar="STUDY|FILE")
    parser.add_argument("--model", required=True)
    add_condition(parser)
    parser.add_argument("--validation", type=Path, metavar="FILE", help="else a tenth is split off")
    parser.add_argument("--test", type=Path, metavar="FILE", help="else the validation set")
    parser.add_argument("--seed", type=int, metavar="S")
    _add_recipe(parser)

    def act(a: Namespace) -> int:
        is_study = a.source in built_in_names() or a.source.lower().endswith(".toml")
        foreign = (
            ("validation", "test")
            if is_study
            else ("data", "target", "inputs", "head_words", "sample")
        )
        for name in foreign:
            if getattr(a, name):
                raise InputError(
                    f"--{name.replace('_', '-')} does not apply to {a.source}. Leave it out."
                )
        if is_study:
            study = load_study(a.source, a.data)
            finetune.check_trainable(study)
            plan = finetune.plan_study(study, condition_of(a), _changes(a), a.sample)
        else:
            plan = finetune.plan_file(Path(a.source), a.validation, a.test, _changes(a))
        if caveat := plan[0].get("caveat"):
            say(caveat)
        store = Store(a.store)
        run = finetune.create_finetune(store, plan, _settings(a, a.model))
        runs.start(store, run)
        return see_through(a, run)

    return act


def grid_command(parser: ArgumentParser) -> Action:
    """Queue the constituency paper's finetunes (again, to resume), or print its Tables 2 and 3."""
    parser.add_argument("action", choices=("run", "tables"))
    parser.add_argument("--model", action="append", help=f"default: {' and '.join(PAPER_MODELS)}")
    parser.add_argument("--data", metavar="PATH", help="FAVA's folder or zip")
    parser.add_argument("--target", action="append", choices=FRAMES, help="default: all")
    parser.add_argument("--inputs", choices=("novel", "observed"), help="default: both")
    parser.add_argument("--head-words", choices=("with", "without"), help="default: both")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="default: 3")
    _add_recipe(parser)
    parser.add_argument("--checkpoint", choices=("best", "last"), default="best", help="for tables")
    parser.add_argument("--format", choices=FORMATS, help="for tables")

    def act(a: Namespace) -> int:
        store = Store(a.store)
        if a.action == "tables":
            show_table(a, grid.paper_tables(store, a.checkpoint))
            return 0
        heads = [a.head_words == "with"] if a.head_words else [False, True]
        cells = grid.conditions(
            a.target or FRAMES, [a.inputs] if a.inputs else ["novel", "observed"], heads
        )
        models = [_settings(a, name) for name in a.model or PAPER_MODELS]
        study = load_study("constituency", a.data)
        queued = grid.queue_grid(store, study, models, cells, range(a.seeds), _changes(a), a.sample)
        status = 0 if a.detach else follow(a, queued)
        if not a.detach and status != 130:
            made = [each for run in queued for each in finetune.evaluations(store, run).values()]
            status = max(status, follow(a, made))
        text = f"{len(queued)} finetunes. `probedeck grid tables` shows those that have finished."
        show(a, list(map(runs.summary, queued)), text)
        return status

    return act
