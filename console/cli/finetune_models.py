"""Commands for finetuning."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import say, show, show_table
from probedeck.console.cli.run_models import add_experiment, begin
from probedeck.console.cli.waiting import follow_whole, see_through
from probedeck.engine.analysis.render.table import FORMATS, PICTURES
from probedeck.engine.analysis.training_history import history_table
from probedeck.engine.core.declaration import Setting
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.papers import constituency
from probedeck.engine.papers.finetunes import DATA_OPTIONS, plan_source
from probedeck.engine.runs.finding import summary
from probedeck.engine.runs.finetune import Probe
from probedeck.engine.services import runs
from probedeck.errors import InputError
from probedeck.prompts.corpora.constituency.corpus import LEXICON_CAVEAT, read_corpus
from probedeck.prompts.corpora.constituency.grammar import FRAMES, WORDINGS
from probedeck.prompts.corpora.constituency.splits import SPLITS, Condition, examples
from probedeck.prompts.selection import parse_where
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store

PAPER_MODELS = ["facebook/bart-base", "google-t5/t5-base"]
_WORDING = "whose sentences to use: ours, the paper's or its code's"
_FAVA = "the FAVA corpus's folder or zip; default: a built-in lexicon"
_RECIPE = Recipe.declared().values()
_SETTINGS = [each for each in shared.SETTINGS.values() if each.training]


def _add_training(parser: ArgumentParser, recipe: Iterable[Setting]) -> None:
    shared.add_settings(parser, recipe, title="training")
    shared.add_settings(parser, _SETTINGS)
    parser.add_argument("--sample", type=int, metavar="N", help="use only N of a study's items")
    shared.add_detach(parser)


def _settings(arguments: Namespace, model: str) -> Settings:
    return Settings(model, **shared.given(arguments, _SETTINGS))


class _ProbeParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        flags = ", ".join(self._option_string_actions)
        raise InputError(f"--probe: {message}. It takes a study, and in the same quotes {flags}.")


def _probe(text: str) -> Probe:
    parser = _ProbeParser("", add_help=False, allow_abbrev=False)
    parser.add_argument("study")
    shared.add_data(parser)
    shared.add_selection(parser)
    shared.add_settings(parser, own := [shared.SETTINGS["mode"], shared.SETTINGS["max_new_tokens"]])
    try:
        a = parser.parse_args([text] if os.path.isfile(text) else shlex.split(text))
    except ValueError as error:
        parser.error(str(error))
    return Probe(shared.study_of(a), shared.selection_of(a), shared.given(a, own))


def _add_condition(parser: ArgumentParser) -> None:
    add = shared.group(parser, "the constituency study").add_argument
    add("--target", choices=FRAMES, type=str.upper, help="the frame to hold out")
    add("--inputs", choices=("novel", "observed"), help="whether training has such inputs too")
    add("--head-words", action="store_true", help="reduce phrases to their heads")
    add("--wording", choices=WORDINGS, help=_WORDING)


def finetune_command(parser: ArgumentParser) -> Action:
    """It then evaluates the model."""
    add = parser.add_argument
    add("source", metavar="STUDY|FILE", help="a study, or a file of examples, chats or text")
    add("--model", required=True, help=shared.LOCAL_MODEL)
    add(
        "--probe",
        action="append",
        default=[],
        metavar="STUDY",
        help="run this study during training, as in 'control --sample 200'",
    )
    _add_training(parser, _RECIPE)
    add("--validation", type=Path, metavar="FILE", help="validation examples; default: a tenth")
    add("--test", action="append", metavar="FILE", help="test examples; repeatable")
    shared.add_encoding(parser)
    shared.add_columns(parser)
    add("--hold-out", action="append", metavar="F=V[,V…]", help="keep these levels for the test")
    add("--template", metavar="NAME", help="which of the study's templates to use")
    shared.add_where(parser)
    add("--data", metavar="PATH", help="the study's data")
    _add_condition(parser)

    def act(a: Namespace) -> int:
        options = {name: vars(a)[name] for name in DATA_OPTIONS} | shared.given(a, _RECIPE)
        options |= {"where": parse_where(a.where), "hold_out": parse_where(a.hold_out or ())}
        plan = plan_source(a.source, options, _settings(a, a.model), list(map(_probe, a.probe)))
        return see_through(a, begin(a, [plan], None))

    return act


def finish_command(parser: ArgumentParser) -> Action:
    """A stopped one ends at its last checkpoint."""
    shared.add_run(parser)
    shared.add_detach(parser)
    return lambda a: see_through(a, [runs.finish(Store(a.store), shared.find_run(a))])


def history_command(parser: ArgumentParser) -> Action:
    shared.add_run(parser)
    parser.add_argument("--measure", metavar="NAME", help="the probes' measure to show")
    shared.add_table(parser)

    def act(a: Namespace) -> None:
        run, where = shared.find_run(a), parse_where(a.where)
        table = history_table(Store(a.store), run, a.measure, a.by, where)
        if a.output and a.output.suffix.lower() in PICTURES:
            raise InputError(
                "A history is a table, so end its name in .md, .csv or .tex. To draw a probe, give "
                "its runs' ids to `probedeck figure RUN… --over checkpoint --output FILE`."
            )
        show_table(a, table)

    return act


def grid_command(parser: ArgumentParser) -> Action:
    """The same command resumes them. By default it covers all conditions."""
    add = parser.add_argument
    add("action", choices=("run", "tables"), help="what to do")
    add("--model", action="append", help=f"default: {' and '.join(PAPER_MODELS)}")
    add("--data", metavar="PATH", help=_FAVA)
    add("--target", action="append", choices=FRAMES, help="only this frame")
    add("--inputs", choices=("novel", "observed"), help="only these inputs")
    add("--head-words", choices=("with", "without"), help="only this kind of phrase")
    add("--wording", choices=WORDINGS, default="plain", help=_WORDING)
    add("--seeds", type=int, default=3, metavar="N", help="seeds for each; default: 3")
    _add_training(parser, (each for each in _RECIPE if each.name not in ("seed", "probe_steps")))
    add_experiment(parser, "grid")
    add("--checkpoint", choices=("best", "last"), default="best", help="which to tabulate")
    add("--format", choices=FORMATS, help="the tables' format")

    def act(a: Namespace) -> int:
        store = Store(a.store)
        if a.action == "tables":
            show_table(a, constituency.paper_tables(store, a.checkpoint))
            return 0
        heads = [a.head_words == "with"] if a.head_words else [False, True]
        inputs = [a.inputs] if a.inputs else ["novel", "observed"]
        cells = constituency.conditions(a.target or FRAMES, inputs, heads)
        models = [_settings(a, name) for name in a.model or PAPER_MODELS]
        study, changes = load_study("constituency", a.data), shared.given(a, _RECIPE)
        plans = constituency.plan_grid(
            study, models, cells, range(a.seeds), changes, a.sample, a.wording
        )
        if not (queued := begin(a, plans, "grid")):
            return 0
        status = follow_whole(a, queued)
        text = f"{len(queued)} finetunes. `probedeck grid tables` shows those that have finished."
        show(a, list(map(summary, queued)), text)
        return status

    return act


def splits_command(parser: ArgumentParser) -> Action:
    parser.add_argument("study", choices=["constituency"], help="the study")
    parser.add_argument("--data", metavar="PATH", help=_FAVA)
    _add_condition(parser)
    parser.add_argument("--split", choices=SPLITS, required=True, help="the set to print")

    def act(arguments: Namespace) -> None:
        corpus = read_corpus(Path(arguments.data) if arguments.data else None)
        if not arguments.data:
            say(LEXICON_CAVEAT)
        wording = arguments.wording or "plain"
        condition = Condition(arguments.target, arguments.inputs or "novel", arguments.head_words)
        for row in examples(corpus, condition, arguments.split, wording):
            show(arguments, row, f"{row['input']}  →  {row['target']}")

    return act
