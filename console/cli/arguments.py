"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields

from probedeck.console.cli.output import confirm, say
from probedeck.engine.analysis.table import FORMATS
from probedeck.engine.api.estimate import Estimate
from probedeck.engine.results import Results
from probedeck.engine.settings import CHOICES, Settings
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection, parse_names, parse_where
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

Action = Callable[[Namespace], int | None]


def add_study(parser: ArgumentParser) -> None:
    parser.add_argument("study", help="a built-in name or a file")
    parser.add_argument("--data", metavar="PATH", help="the study's data, if it reads any")


def add_run(parser: ArgumentParser, name: str = "run") -> None:
    parser.add_argument(name, help="an id, the start of one, a name, or `last`")


def add_where(parser: ArgumentParser, flag: str = "--where") -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar="F=V[,V…]", help="keep these levels"
    )


def add_table(parser: ArgumentParser, by: bool = True) -> None:
    if by:
        parser.add_argument("--by", type=parse_names, metavar="F,F…", help="group by these factors")
    add_where(parser)
    parser.add_argument("--format", choices=FORMATS, help="print the table for a document")


def add_selection(parser: ArgumentParser) -> None:
    parser.add_argument("--template", metavar="NAME")
    add_where(parser)
    parser.add_argument("--sample", type=int, metavar="N", help="equally from each stratum")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="for order and sampling")
    parser.add_argument("--balance", action="store_true", help="drop items until golds are even")


def selection_of(arguments: Namespace) -> Selection:
    where = parse_where(arguments.where)
    return Selection(arguments.template, where, arguments.sample, arguments.seed, arguments.balance)


def add_hardware(parser: ArgumentParser, training: bool = False) -> None:
    on_gpu = "mixed bf16 or fp16" if training else "fp16"
    parser.add_argument(
        "--dtype", choices=CHOICES["dtype"], help=f"auto: {on_gpu} on CUDA, else fp32"
    )
    several = "takes the first free one" if training else "splits a run; cuda:0+1 spreads a model"
    parser.add_argument(
        "--device", metavar="D", help=f"auto, cpu, mps, cuda:N or ray; cuda:0,1 {several}"
    )
    parser.add_argument("--revision", metavar="R", help="a branch, tag or commit on the hub")


def add_model(parser: ArgumentParser, several: bool = False) -> None:
    parser.add_argument(
        "--model",
        required=True,
        action="append" if several else "store",
        help="a Hugging Face name or folder, openai:NAME or ai21:NAME",
    )
    parser.add_argument("--mode", choices=CHOICES["mode"], help="write an answer, or score options")
    add_hardware(parser)
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help="default: the study's")
    parser.add_argument("--temperature", type=float, metavar="T", help="default: 0, greedy")
    parser.add_argument("--repeats", type=int, metavar="N", help="records for each item")
    parser.add_argument("--chat", choices=CHOICES["chat"], help="use the model's chat template")
    parser.add_argument("--batch-size", type=int, metavar="N", help="at most; default 128")
    parser.add_argument("--plain", dest="fast", action="store_false", help="share no computation")
    parser.add_argument("--no-cache", dest="cache", action="store_false")
    api = parser.add_argument_group("API models")
    api.add_argument("--base-url", metavar="URL", help="a compatible server")
    api.add_argument("--endpoint", choices=CHOICES["endpoint"])
    api.add_argument("--budget", type=float, metavar="USD", help="pause before spending more")
    api.add_argument("--concurrency", type=int, metavar="N", help="requests at a time; default 8")
    api.add_argument("--timeout", type=float, metavar="SECONDS", help="for a request; default 120")
    api.add_argument("--yes", action="store_true", help="spend without asking")


def settings_of(arguments: Namespace, **changes: object) -> Settings:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    return Settings.from_doc({k: v for k, v in (given | changes).items() if v is not None})


def approver(arguments: Namespace) -> Callable[[list[Estimate]], None]:
    def approve(estimates: list[Estimate]) -> None:
        for each in estimates:
            say(str(each))
        confirm("Send these requests?", arguments.yes)

    return approve


def find_run(arguments: Namespace, name: str | None = None) -> RunFolder:
    return Store(arguments.store).find(name or arguments.run)


def open_results(arguments: Namespace, name: str | None = None) -> Results:
    """A run's records. For a finetune, those of its best checkpoint's evaluation."""
    run = find_run(arguments, name)
    if run.spec["kind"] == "finetune":
        from probedeck.engine.finetune import evaluations

        if (best := evaluations(Store(arguments.store), run).get("best")) is None:
            raise InputError(f"Finetune {run.id} has no evaluation yet. Wait for it, or resume it.")
        run = best
    return Results(run)
