"""The command line. Results go to standard output; progress and warnings to standard error."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from probedeck.errors import InputError, ProbedeckError, suggest
from probedeck.version import __version__

# Each command's module loads only when it is used, so that the console starts at once.
COMMANDS = {
    "studies": ("new", "check", "items", "splits", "frequency"),
    "running": ("run", "rerun", "runs", "resume", "wait", "pause", "cancel", "engine"),
    "trying": ("try", "variants", "tokens"),
    "answers": ("import", "extract", "reextract", "override", "review", "export"),
    "analysis": ("report", "compare", "heuristics", "bias", "regress", "table", "figure", "paper"),
    "training": ("finetune", "grid"),
    "upkeep": ("name", "delete", "bundle", "unbundle", "fit", "doctor"),
}
_MODULES = {command: module for module, commands in COMMANDS.items() for command in commands}
_TAKES_VALUE = ("--store", "--model", "--template", "--data")


def main(argv: Sequence[str] | None = None) -> int:
    from probedeck.console.cli.output import say

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Servers often have an ASCII locale.
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except ProbedeckError as error:
        say(f"probedeck: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Keep the interpreter's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"probedeck: {place}{error.strerror or error}. Check the path and the free space.")
        return 1


def _dispatch(argv: list[str]) -> int:
    from importlib import import_module

    before = ["", *argv]
    words = [
        i for i, a in enumerate(argv) if not a.startswith("-") and before[i] not in _TAKES_VALUE
    ]
    if not words or argv[words[0]] not in _MODULES:
        return _open_console(argv, argv[words[0]] if words else None)
    command = argv.pop(words[0])
    parser = _parser(f"probedeck {command}")
    declare = getattr(import_module(f"{__name__}.{_MODULES[command]}"), f"{command}_command")
    parser.description = declare.__doc__
    action = declare(parser)
    return int(action(parser.parse_intermixed_args(argv)) or 0)


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, allow_abbrev=False)
    parser.add_argument("--store", metavar="DIR", help="default: $PROBEDECK_STORE, else .probedeck")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _open_console(argv: list[str], word: str | None) -> int:
    from probedeck.prompts.studyfile import built_in_names

    parser = _parser("probedeck")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.description = "Behavioural experiments on language models. With no command: the console."
    parser.epilog = "commands (each has --help):\n" + "\n".join(
        f"  {module:<9} {', '.join(commands)}" for module, commands in COMMANDS.items()
    )
    parser.add_argument("study", nargs="?", help=f"a file, or {', '.join(built_in_names())}")
    parser.add_argument("--model", help="a Hugging Face name or folder, openai:NAME or ai21:NAME")
    parser.add_argument("--template", metavar="NAME")
    parser.add_argument("--data", metavar="PATH")
    parser.add_argument("--version", action="version", version=f"probedeck {__version__}")
    if word and word not in built_in_names() and not os.path.exists(word) and "." not in word:
        known = [*_MODULES, *built_in_names()]
        raise InputError(f"{word!r} is neither a command nor a study. {suggest(word, known)}")
    arguments = parser.parse_args(argv)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            "The console needs a terminal (ssh -t). For scripts, see probedeck --help."
        )
    from probedeck.console.app.deck import make_app

    app = make_app(
        arguments.store, arguments.study, arguments.model, arguments.template, arguments.data
    )
    app.run()
    return app.return_code or 0
