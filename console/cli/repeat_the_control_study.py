"""Commands that repeat the control paper's experiments and its corpus count."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import show
from probedeck.console.cli.run_models import add_experiment, begin
from probedeck.console.cli.waiting import follow, meter
from probedeck.engine.papers import control
from probedeck.engine.papers.frequency import count_control
from probedeck.engine.runs.results import Results
from probedeck.engine.services.experiments import each_model
from probedeck.errors import InputError


def paper_command(parser: ArgumentParser) -> Action:
    """It writes the tables, figures and write-up. The same command resumes it."""
    add = parser.add_argument
    shared.add_model(parser, several=True)
    add("--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--data", metavar="DIR", help="the UDS corpus, for the proto-role experiment")
    add("--sample", type=int, metavar="N", help="use only N prompts of each study")
    add_experiment(parser, "paper")

    def act(a: Namespace) -> int:
        models = each_model(shared.settings_of(a, model=a.models[0]), a.models, a.revisions)
        plans = control.plan(models, a.mode, a.data, a.sample)
        a.output.mkdir(parents=True, exist_ok=True)
        if not (folders := begin(a, plans, "paper")):
            return 0
        if (status := follow(a, folders)) == 130:
            return status
        files = [str(path) for path in control.write(list(map(Results, folders)), a.output)]
        show(a, {"runs": [run.id for run in folders], "files": files}, "\n".join(files))
        return status

    return act


def frequency_command(parser: ArgumentParser) -> Action:
    """It finds NP VERB NP to V for the control verbs."""
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="plain text, or C4's JSON Lines")
    shared.add_encoding(parser)
    add("--limit", type=int, metavar="N", help="stop after this many sentences")
    add("--examples", type=int, default=2, metavar="N", help="examples to show for each verb")

    def act(a: Namespace) -> None:
        if a.limit is not None and a.limit < 1:
            raise InputError("--limit must be 1 or more.")
        total = sum(os.path.getsize(path) for path in a.files if os.path.isfile(path))

        def advance(done: int) -> None:
            shown.update(done, total, f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

        with meter("counting") as shown:
            counts = count_control(a.files, a.limit, a.examples, advance, a.encoding)
        heading = "{sentences:,} sentences; object verbs {object:,}, subject verbs {subject:,}"
        lines = [heading.format(**counts)]
        for verb, times in counts["by_verb"].items():
            lines.append(f"{times:>9,}  {verb}")
            lines += [f"{'':13}{e['sentence']}" for e in counts["examples"] if e["verb"] == verb]
        show(a, counts, "\n".join(lines))

    return act
