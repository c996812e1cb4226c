"""Every command, and its parser. The command line and the console's `:` both call these."""

import argparse
from collections.abc import Callable
from importlib import import_module
from typing import Any

from probedeck.errors import InputError

# Each group is a heading of --help, and the module that declares its commands. That loads only
# when it is used, so that the console starts at once. A declaration's docstring adds to its line.
COMMANDS = {
    "write_studies": {
        "new": "Write a study file",
        "check": "Check a study, and print its design",
        "items": "Print a study's items, in the order of a run",
    },
    "try_prompts": {
        "try": "Run a prompt on a sample, and compare it with the version before",
        "variants": "See whether a finding survives small changes of format",
        "tokens": "Show a prompt as the model sees it",
    },
    "run_models": {
        "run": "Run a study on one or more models",
        "rerun": "Run a stored run's exact prompts on other models",
        "surprisal": "Give the surprisal of each word in a table of texts",
    },
    "manage_runs": {
        "runs": "List the runs, oldest first",
        "wait": "Wait for runs to end",
        "pause": "Stop runs, so that they can be resumed",
        "resume": "Continue runs, and retry the records that failed",
        "cancel": "Stop runs for good, and keep their records",
        "name": "Name a run",
        "delete": "Delete runs, with their records and checkpoints",
        "prune": "Delete the records of the editor's old tries",
    },
    "review_answers": {
        "review": "List the doubtful answers, or a sample to audit",
        "override": "Correct the answer that was found in an output",
        "reextract": "Find a run's answers again, by new rules or a second model",
        "extract": "Find the answers in a file of outputs, and store nothing",
    },
    "analyse_results": {
        "report": "Give accuracy or another measure by group, with intervals",
        "compare": "Test the difference between two runs on the same items",
        "heuristics": "Rank the study's heuristics by how well they predict the answers",
        "bias": "Count how often each option and position is chosen",
        "regress": "Fit a regression or a mixed model",
        "correlate": "Correlate a measure with people's judgements, or another run",
        "table": "Set several runs side by side",
        "figure": "Draw runs by group, in the terminal or to a file",
        "writeup": "Write one HTML page for a co-author",
    },
    "import_and_export": {
        "import": "Store outputs that were made elsewhere as runs",
        "export": "Write runs' records as JSON Lines or CSV",
        "bundle": "Put runs into one file that a colleague can open",
        "unbundle": "Add a bundle's runs to the store",
    },
    "finetune_models": {
        "finetune": "Finetune a model on a file of examples, or on a study",
        "finish": "End a finetune at its present step, and evaluate it",
        "history": "Show a finetune's losses, scores and probes, step by step",
        "grid": "Run the constituency paper's finetunes, or print its tables",
        "splits": "Print a training or test set of the constituency study",
    },
    "repeat_the_control_study": {
        "paper": "Run the whole control paper",
        "frequency": "Count control constructions in a corpus",
    },
    "check_this_machine": {
        "doctor": "Check torch, devices, the terminal, keys, the disk and the store",
        "fit": "Say which devices a model fits on",
        "engine": "Show or stop the background engine",
    },
}
GROUP_OF = {command: group for group, commands in COMMANDS.items() for command in commands}


def say(message: str) -> None:
    from probedeck.console.cli import output  # Too slow to load for --help.

    output.say(message)


def parser_for(command: str) -> tuple[argparse.ArgumentParser, Callable[[argparse.Namespace], Any]]:
    """A command's parser, and the function that acts on what it parses."""
    parser = common_parser(f"probedeck {command}")
    group = GROUP_OF[command]
    declare = getattr(import_module(f"{__package__}.{group}"), f"{command}_command")
    parser.description = f"{COMMANDS[group][command]}. {declare.__doc__ or ''}"
    return parser, declare(parser)


class _Once(argparse.Action):
    """Stores a value, and never passes over an earlier one in silence."""

    def __call__(
        self, parser: object, arguments: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        given = vars(arguments).setdefault("_given", {})
        if flag and given.setdefault(self.dest, value) != value:
            if flag in ("--model", "--data", "--template", "--revision"):
                raise InputError(f"{flag} is given twice, and this command takes one. Choose.")
            say(f"warning: {flag} is given twice. The last one counts.")
        setattr(arguments, self.dest, value)


def common_parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, allow_abbrev=False)
    for default in (None, "store"):
        parser.register("action", default, _Once)
    parser.add_argument(
        "--store",
        metavar="DIR",
        help="where runs are kept; default: $PROBEDECK_STORE, else .probedeck",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser
