"""Arguments that several commands share."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace, _ActionsContainer
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from probedeck.console.cli.output import confirm, say
from probedeck.engine.analysis.render.table import FORMATS
from probedeck.engine.core.declaration import Setting, parse_fields
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs import finding
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.spending import Estimate
from probedeck.prompts.selection import Selection, parse_names, parse_where
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

Action = Callable[[Namespace], int | None]
SETTINGS = Settings.declared()
_HEADINGS = {"passages": "surprisal of passages", "local": "local models", "served": "API models"}
CHOOSING, OF_A_TABLE = "choosing items", "reading a table"
LOCAL_MODEL = "a Hugging Face name or a folder"


def group(parser: ArgumentParser, title: str) -> _ActionsContainer:
    """A section of --help. The manual lists each once, so a title means the same everywhere."""
    found = (each for each in parser._action_groups if each.title == title)
    return next(found, None) or parser.add_argument_group(title)


def add_study(parser: ArgumentParser) -> None:
    parser.add_argument("study", help="a study file, or a built-in study's name")
    add_data(parser)


def add_data(parser: ArgumentParser) -> None:
    group(parser, CHOOSING).add_argument(
        "--data",
        action="append",
        metavar="PATH",
        help="the study's data: a file, folder or glob; repeatable",
    )
    add_encoding(group(parser, CHOOSING))


def add_encoding(parser: _ActionsContainer) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="the file's encoding; default: detected")


def add_columns(parser: _ActionsContainer) -> None:
    meaning = "the column names, for a table with no header"
    parser.add_argument("--columns", type=parse_names, default=[], metavar="A,B…", help=meaning)


def study_of(arguments: Namespace) -> Study:
    return load_study(arguments.study, arguments.data, arguments.encoding)


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id (or its start), its name, or `last`")


def add_runs(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="runs, or an experiment's @NAME")


def add_where(parser: _ActionsContainer, side: str = "") -> None:
    flag, meaning = "--where", "keep only these levels, or what passes a formula"
    if side:
        flag, meaning = f"--where-{side}", f"filter only the {side} run"
    parser.add_argument(flag, action="append", default=[], metavar="F=V[,V…]", help=meaning)


def add_names(parser: _ActionsContainer, flag: str, meaning: str, **options: Any) -> None:
    parser.add_argument(flag, type=parse_names, metavar="F,F…", help=meaning, **options)


def add_measure(parser: ArgumentParser, several: bool = False) -> None:
    meaning = "a measure's name or a formula; default: the study's"
    meaning = "a measure's name, a formula or NAME=FORMULA" if several else meaning
    _add_repeatable(parser, "--measure", several, metavar="NAME", help=meaning)
    if several:
        meaning = "add a row for all groups together; default: yes, except in CSV, JSON and figures"
        parser.add_argument("--overall", action=BooleanOptionalAction, help=meaning)


def add_detach(parser: ArgumentParser) -> None:
    parser.add_argument("--detach", action="store_true", help="do not wait for it to end")


def add_yes(parser: ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="go ahead without asking")


def add_table(parser: ArgumentParser, by: bool = True, draws: bool = False) -> None:
    if by:
        usual = "default: the study's, but none for report and compare with --json"
        add_names(parser, "--by", f"group by these factors; {usual}")
    add_where(parser)
    paper = group(parser, "saving results")
    paper.add_argument("--format", choices=FORMATS, help="print the table in this format")
    meaning = "save a table as .md, .csv or .tex, or a figure as .pdf, .svg, .png or .tex"
    if draws:
        meaning = "save the figure as .pdf, .svg, .png or .tex; --format latex prints the table"
    paper.add_argument("--output", type=Path, metavar="FILE", help=meaning)
    paper.add_argument(
        "--rename",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="rename a model, measure, column, factor, level or FACTOR=LEVEL; repeatable",
    )
    paper.add_argument("--title", metavar="TEXT", help="your own title")
    paper.add_argument("--caption", metavar="TEXT", help="your own caption, in place of the notes")
    paper.add_argument("--latex-label", metavar="KEY", help="the LaTeX label, such as tab:main")
    if draws:
        paper.add_argument("--size", metavar="WxH", help="figure size in inches, as in 3.3x2.5")


def add_selection(parser: ArgumentParser, several: bool = False) -> None:
    own, template = group(parser, CHOOSING), "which of the study's templates to use"
    _add_repeatable(own, "--template", several, metavar="NAME", help=template)
    add_where(own)
    own.add_argument("--sample", type=int, metavar="N", help="use only N items, drawn at random")
    add_settings(parser, [SETTINGS["seed"]], title=CHOOSING)
    meaning = "drop items until each right answer is equally common"
    own.add_argument("--balance", action="store_true", help=meaning)


def selection_of(arguments: Namespace) -> Selection:
    where, seed = parse_where(arguments.where), arguments.seed or 0
    return Selection(arguments.template, where, arguments.sample, seed, arguments.balance)


def _add_repeatable(parser: _ActionsContainer, flag: str, several: bool, **options: Any) -> None:
    """Where several are taken, they are under the plural name."""
    if several:
        parser.set_defaults(**{flag[2:]: None})
        options |= {"dest": f"{flag[2:]}s", "action": "append", "default": []}
        options["help"] = f"{options['help']}; repeatable"
    parser.add_argument(flag, **options)


def add_settings(
    parser: ArgumentParser,
    wanted: Iterable[Setting],
    several: bool = False,
    title: str = "settings",
) -> None:
    """A flag for each. `several` is for a command that takes several models."""
    for each in wanted:
        if not each.flag:
            continue
        options: dict[str, Any] = {"dest": each.name, "help": each.described}
        if each.kind is bool:
            options |= {"action": "store_const", "const": not each.default}
        elif each.listed or each.kind is dict:
            options |= {"action": "append", "metavar": "|".join(each.choices) or each.takes}
        elif each.choices:
            options["choices"] = each.choices
        else:
            options |= {"type": each.kind, "metavar": each.takes}
        heading = _HEADINGS.get(each.mode or "") or _HEADINGS.get(each.backend or "")
        section = group(parser, heading or title)
        _add_repeatable(section, each.flag, several and each.tied_to == "model", **options)


def given(arguments: Namespace, wanted: Iterable[Setting]) -> dict[str, Any]:
    """The values of those whose flags were given."""
    values = {}
    for each in wanted:
        if (value := getattr(arguments, each.name, None)) is not None:
            value = ",".join(value) if each.listed else value
            values[each.name] = parse_fields(value) if each.kind is dict else value
    return values


def add_model(parser: ArgumentParser, several: bool = False) -> None:
    meaning = "a Hugging Face name, a folder, openai:NAME or ai21:NAME"
    _add_repeatable(parser, "--model", several, required=True, metavar="MODEL", help=meaning)
    add_model_options(parser, several)


def add_model_options(parser: ArgumentParser, several: bool = False) -> None:
    """All but the seed, which comes with the selection."""
    add_settings(parser, (each for each in SETTINGS.values() if each.name != "seed"), several)
    add_yes(parser)


def settings_of(arguments: Namespace, model: str, needs_scores: bool = False) -> Settings:
    return Settings.of({"model": model, **given(arguments, SETTINGS.values())}, needs_scores)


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
    store = Store(arguments.store)
    return [finding.open_results(store, run) for run in finding.find_runs(store, arguments.runs)]


def names_a_set(arguments: Namespace) -> bool:
    """Then --json prints a list, however many runs there turn out to be."""
    known = finding.experiments(Store(arguments.store))
    first, *others = arguments.runs
    if first in known:  # Without its @, it may mean a run.
        return bool(others) or len(find_runs(arguments)) > 1
    return bool(others) or first in (f"@{name}" for name in known)


def open_results(arguments: Namespace, name: str | None = None) -> Results:
    return finding.open_results(Store(arguments.store), name or arguments.run)
