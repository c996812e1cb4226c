"""The command line. Results go to standard output; progress and warnings to standard error."""

import argparse
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from probedeck.errors import FileWarning, InputError, ProbedeckError, suggest
from probedeck.version import __version__

# Each group is a heading of --help, and the module that declares its commands. That loads only
# when it is used, so that the console starts at once. A declaration's docstring adds to its line.
COMMANDS = {
    "write_studies": {
        "new": "Write a study file",
        "check": "Check a study, and print its design",
        "items": "Print a study's items, in the order of a run",
    },
    "try_prompts": {
        "try": "Test a draft against the version before it",
        "variants": "See whether a finding survives small changes of format",
        "tokens": "Show a prompt as the model sees it",
    },
    "run_models": {
        "run": "Put a study's items to one or more models",
        "rerun": "Put a stored or imported run's prompts to other models",
        "surprisal": "Measure the surprisal of each word of a table's texts",
    },
    "manage_runs": {
        "runs": "List the runs, oldest first",
        "wait": "Wait for runs to end",
        "pause": "Stop runs, so that they can be resumed",
        "resume": "Go on with runs, and try their errors again",
        "cancel": "Stop runs for good, and keep their records",
        "name": "Name a run",
        "delete": "Delete runs, with their records, overrides and checkpoints",
        "prune": "Delete the records of the editor's old tries",
    },
    "review_answers": {
        "review": "List the doubtful answers, or a sample to audit",
        "override": "Correct one answer, or take a correction back",
        "reextract": "Read a run's answers again, by new rules or a second model",
        "extract": "Read the answers in a file of outputs, and store nothing",
    },
    "analyse_results": {
        "report": "Give accuracy or another measure by group, with intervals",
        "compare": "Test the difference between two runs on the same items",
        "heuristics": "Rank the study's heuristics by their agreement with a run",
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
_GROUPS = {command: group for group, commands in COMMANDS.items() for command in commands}
_TAKES_VALUE = ("--store", "--model", "--template", "--data", "--encoding")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Servers often have an ASCII locale.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FileWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except ProbedeckError as error:
        _say(f"probedeck: {error}")
        return error.exit_status
    except MemoryError:
        _say("probedeck: Out of memory. Take fewer rows or items, or allow this job more memory.")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Keep the interpreter's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _say(f"probedeck: {place}{error.strerror or error}. Check the path and the free space.")
        return 1


def _say(message: str) -> None:
    from probedeck.console.cli.output import say  # Too slow to load for --help.

    say(message)


def _dispatch(argv: list[str]) -> int:
    before = ["", *argv]
    words = [
        i for i, a in enumerate(argv) if not a.startswith("-") and before[i] not in _TAKES_VALUE
    ]
    if not words or argv[words[0]] not in _GROUPS:
        return _open_console(argv, argv[words[0]] if words else None)
    parser, action = parser_for(argv.pop(words[0]))
    return int(action(parser.parse_intermixed_args(argv)) or 0)


def parser_for(command: str) -> tuple[argparse.ArgumentParser, Callable[[argparse.Namespace], Any]]:
    """A command's parser, and the function that acts on what it parses."""
    parser = _parser(f"probedeck {command}")
    group = _GROUPS[command]
    declare = getattr(import_module(f"{__name__}.{group}"), f"{command}_command")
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
            _say(f"warning: {flag} is given twice. The last one counts.")
        setattr(arguments, self.dest, value)


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, allow_abbrev=False)
    for default in (None, "store"):
        parser.register("action", default, _Once)
    parser.add_argument("--store", metavar="DIR", help="default: $PROBEDECK_STORE, else .probedeck")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _open_console(argv: list[str], word: str | None) -> int:
    from probedeck.prompts.study.studyfile import built_in_names
    from probedeck.store.appendonly import bulk_allocation

    parser = _parser("probedeck")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.usage = "probedeck [STUDY] [--model MODEL]\n       probedeck COMMAND [--help]"
    parser.description = "Behavioural experiments on language models. With no command: the console."
    for group, commands in COMMANDS.items():
        parser.description += f"\n\n{group.replace('_', ' ').capitalize()}"
        parser.description += "".join(f"\n  {name:<12}{line}" for name, line in commands.items())
    parser.add_argument(
        "study", nargs="?", help=f"a file, a table, or {', '.join(built_in_names())}"
    )
    parser.add_argument("--model", help="a Hugging Face name or folder, openai:NAME or ai21:NAME")
    parser.add_argument("--template", metavar="NAME")
    parser.add_argument("--data", action="append", metavar="PATH")
    parser.add_argument("--encoding", metavar="NAME", help="of the data; default: detected")
    parser.add_argument("--version", action="version", version=f"probedeck {__version__}")
    if word and word not in built_in_names() and not os.path.exists(word) and "." not in word:
        known = [*_GROUPS, *built_in_names()]
        raise InputError(f"{word!r} is neither a command nor a study. {suggest(word, known)}")
    arguments = parser.parse_args(argv)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            "The console needs a terminal (ssh -t). For scripts, see probedeck --help."
        )
    # Textual reads this on import. A key draws two frames, and at its 60 a second both must wait.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    data = "\n".join(arguments.data or ()) or None
    with bulk_allocation():
        from probedeck.console.app.application import make_app

        chosen = arguments.study, arguments.model, arguments.template
        app = make_app(arguments.store, *chosen, data, arguments.encoding)
        gc.freeze()  # Modules stay for good, so the collector need never go through them.
    # Were a hang-up ignored, as under nohup, Textual would spin on the closed terminal for good.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    app.run()
    return app.return_code or 0
