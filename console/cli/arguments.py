"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from probedeck.console.cli.output import confirm, say
from probedeck.engine.analysis.render.table import FORMATS
from probedeck.engine.core.settings import (
    CHAT_TOKENS,
    CHOICES,
    DEFAULT_THINKING_TOKENS,
    Settings,
    parse_fields,
)
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs import finding
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.spending import Estimate
from probedeck.prompts.selection import Selection, parse_names, parse_where
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

Action = Callable[[Namespace], int | None]


def add_study(parser: ArgumentParser) -> None:
    parser.add_argument("study", help="a built-in name or a file")
    add_data(parser)


def add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        action="append",
        metavar="PATH",
        help="the study's data: a file, a folder or a glob; can be repeated",
    )
    add_encoding(parser)


def add_encoding(parser: ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="such as cp1251; default: detected")


def add_columns(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--columns", type=parse_names, default=[], metavar="A,B…", help="of a table with no header"
    )


def study_of(arguments: Namespace) -> Study:
    return load_study(arguments.study, arguments.data, arguments.encoding)


def add_run(parser: ArgumentParser, name: str = "run") -> None:
    parser.add_argument(name, help="an id, the start of one, a name, or `last`")


def add_runs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="an id, a name, `last`, or an experiment's @NAME"
    )


def add_where(parser: ArgumentParser, flag: str = "--where") -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar="F=V[,V…]", help="keep these levels"
    )


def add_names(parser: _ActionsContainer, flag: str, meaning: str, **options: Any) -> None:
    parser.add_argument(flag, type=parse_names, metavar="F,F…", help=meaning, **options)


def add_measure(parser: ArgumentParser) -> None:
    parser.add_argument("--measure", metavar="NAME", help="or a formula; default: the study's")


def add_detach(parser: ArgumentParser) -> None:
    parser.add_argument("--detach", action="store_true", help="return once it is queued")


def add_table(parser: ArgumentParser, by: bool = True) -> None:
    if by:
        add_names(parser, "--by", "group by these factors")
    add_where(parser)
    parser.add_argument("--format", choices=FORMATS, help="print the table for a document")


def add_selection(parser: ArgumentParser, several: bool = False) -> None:
    _add_repeatable(parser, "--template", several, metavar="NAME")
    add_where(parser)
    parser.add_argument("--sample", type=int, metavar="N", help="equally from each stratum")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="for order and sampling")
    parser.add_argument("--balance", action="store_true", help="drop items until golds are even")


def selection_of(arguments: Namespace) -> Selection:
    where = parse_where(arguments.where)
    return Selection(arguments.template, where, arguments.sample, arguments.seed, arguments.balance)


def _add_repeatable(parser: ArgumentParser, flag: str, several: bool, **options: Any) -> None:
    """Where several are taken, they are under the plural name."""
    if several:
        parser.set_defaults(**{flag[2:]: None})
        options |= {"dest": f"{flag[2:]}s", "action": "append", "default": []}
        options["help"] = "; ".join(filter(None, [options.get("help"), "may be repeated"]))
    parser.add_argument(flag, **options)


def add_hardware(parser: ArgumentParser, training: bool = False, several: bool = False) -> None:
    on_gpu = "mixed bf16 or fp16" if training else "bf16 or fp16"
    parser.add_argument(
        "--dtype", choices=CHOICES["dtype"], help=f"auto: {on_gpu} on CUDA, else fp32"
    )
    commas = "takes the first free one" if training else "splits a run; cuda:0+1 spreads a model"
    parser.add_argument(
        "--device", metavar="D", help=f"auto, cpu, mps, cuda:N or ray; cuda:0,1 {commas}"
    )
    _add_repeatable(
        parser, "--revision", several, metavar="R", help="a branch, tag or commit on the hub"
    )


def add_model(parser: ArgumentParser, several: bool = False) -> None:
    _add_repeatable(
        parser,
        "--model",
        several,
        required=True,
        metavar="MODEL",
        help="a Hugging Face name or folder, openai:NAME or ai21:NAME",
    )
    add_model_options(parser, several)


def add_model_options(parser: ArgumentParser, several: bool = False) -> None:
    parser.add_argument("--mode", choices=CHOICES["mode"], help="write an answer, or score options")
    add_scoring(parser)
    add_hardware(parser, several=several)
    parser.add_argument(
        "--max-new-tokens",
        type=int,
        metavar="N",
        help=f"default: the study's, else {CHAT_TOKENS} for a chat model",
    )
    parser.add_argument("--temperature", type=float, metavar="T", help="default: 0, greedy")
    parser.add_argument("--repeats", type=int, metavar="N", help="records for each item")
    parser.add_argument("--sampler", choices=CHOICES["sampler"], help="1 draws as version 0.1 did")
    parser.add_argument("--until", choices=CHOICES["until"], help="stop at a plain answer")
    parser.add_argument(
        "--products", choices=CHOICES["products"], help="quicker, rougher scores on a CPU"
    )
    parser.add_argument("--chat", choices=CHOICES["chat"], help="use the model's chat template")
    parser.add_argument("--thinking", choices=CHOICES["thinking"], help="for a reasoning model")
    parser.add_argument(
        "--thinking-tokens", type=int, metavar="N", help=f"default {DEFAULT_THINKING_TOKENS}"
    )
    parser.add_argument("--reasoning-effort", metavar="E", help="such as low, medium or high")
    _add_fields(parser, "--template-arg", "a variable for the chat template")
    add_local(parser)
    api = parser.add_argument_group("API models")
    api.add_argument("--base-url", metavar="URL", help="a compatible server")
    api.add_argument("--endpoint", choices=CHOICES["endpoint"])
    api.add_argument("--budget", type=float, metavar="USD", help="pause before spending more")
    api.add_argument("--concurrency", type=int, metavar="N", help="requests at a time; default 8")
    api.add_argument("--timeout", type=float, metavar="SECONDS", help="for a request; default 120")
    _add_fields(api, "--request-field", "added to each request")
    api.add_argument("--yes", action="store_true", help="go ahead without asking")


def add_scoring(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scoring", choices=CHOICES["scoring"], help="how options' scores decide; default: sum"
    )


def add_local(parser: ArgumentParser) -> None:
    """What any text that a local model scores can be given."""
    parser.add_argument("--bos", choices=CHOICES["bos"], help="begin with the start token")
    parser.add_argument("--masking", choices=CHOICES["masking"], help="what a masked model hides")
    parser.add_argument("--quantize", choices=CHOICES["quantize"], help="to save memory")
    parser.add_argument("--batch-size", type=int, metavar="N", help="at most; default 128")
    parser.add_argument("--plain", dest="fast", action="store_false", help="share no computation")
    parser.add_argument("--no-cache", dest="cache", action="store_false")
    texts = parser.add_argument_group("surprisal of passages")
    texts.add_argument("--leading-space", action="store_true", help="before the first word")
    texts.add_argument("--boundary", choices=CHOICES["boundary"], help="of words; default: raw")
    texts.add_argument("--window", type=int, metavar="N", help="tokens that the model sees at once")
    texts.add_argument("--stride", type=int, metavar="N", help="between windows; default: half")


def _add_fields(parser: _ActionsContainer, flag: str, meaning: str) -> None:
    name = flag.removeprefix("--").replace("-", "_") + "s"
    parser.add_argument(flag, dest=name, action="append", metavar="NAME=VALUE", help=meaning)


def settings_of(arguments: Namespace, **changes: object) -> Settings:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    given["mode"] = given["mode"] or (given["scoring"] and "score")
    for name in ("template_args", "request_fields"):
        given[name] = parse_fields(given[name] or ()) or None
    return Settings.from_doc({k: v for k, v in (given | changes).items() if v is not None})


def settings_for(study: Study | Measures, arguments: Namespace, **changes: object) -> Settings:
    if study.needs_scores and not (arguments.mode or arguments.temperature):
        changes["mode"] = "score"
    return settings_of(arguments, **changes)


def approver(arguments: Namespace) -> Callable[[list[Estimate]], None]:
    def approve(estimates: list[Estimate]) -> None:
        for each in estimates:
            say(str(each))
        confirm("Send these requests?", arguments.yes)

    return approve


def find_run(arguments: Namespace, name: str | None = None) -> RunFolder:
    return finding.find_run(Store(arguments.store), name or arguments.run)


def find_runs(arguments: Namespace) -> list[RunFolder]:
    return finding.find_runs(Store(arguments.store), arguments.runs)


def open_all(arguments: Namespace) -> list[Results]:
    return [finding.open_results(Store(arguments.store), run) for run in find_runs(arguments)]


def names_a_set(arguments: Namespace) -> bool:
    """Then --json prints a list, however many runs there turn out to be."""
    known = finding.experiments(Store(arguments.store))
    return len(arguments.runs) > 1 or arguments.runs[0] in (f"@{name}" for name in known)


def open_results(arguments: Namespace, name: str | None = None) -> Results:
    return finding.open_results(Store(arguments.store), name or arguments.run)
