"""The command line. Results go to standard output; progress and warnings to standard error."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from probedeck.console.cli.commands import COMMANDS, GROUP_OF, common_parser, parser_for, say
from probedeck.errors import FileWarning, InputError, ProbedeckError, suggest
from probedeck.version import __version__

_TAKES_VALUE = ("--store", "--model", "--template", "--data", "--encoding")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Servers often have an ASCII locale.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FileWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status = _dispatch(list(sys.argv[1:] if argv is None else argv), argv is None)
        sys.stdout.flush()
        return status
    except ProbedeckError as error:
        say(f"probedeck: {error}")
        return error.exit_status
    except MemoryError:
        say("probedeck: Out of memory. Take fewer rows or items, or allow this job more memory.")
        return 1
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


def _dispatch(argv: list[str], owns_process: bool) -> int:
    before = ["", *argv]
    words = [
        i for i, a in enumerate(argv) if not a.startswith("-") and before[i] not in _TAKES_VALUE
    ]
    if not words or argv[words[0]] not in GROUP_OF:
        return _open_console(argv, argv[words[0]] if words else None)
    parser, action = parser_for(command := argv.pop(words[0]))
    if owns_process and GROUP_OF[command] == "analyse_results":
        # These keep what they read until they end, so collecting would only double their time.
        gc.disable()
        atexit.register(gc.freeze)
    return int(action(parser.parse_intermixed_args(argv)) or 0)


def _open_console(argv: list[str], word: str | None) -> int:
    from probedeck.prompts.study.studyfile import built_in_names
    from probedeck.store.appendonly import bulk_allocation

    parser = common_parser("probedeck")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.usage = "probedeck [STUDY] [--model MODEL]\n       probedeck COMMAND [--help]"
    parser.description = "Behavioural experiments on language models. With no command: the console."
    for group, commands in COMMANDS.items():
        parser.description += f"\n\n{group.replace('_', ' ').capitalize()}"
        parser.description += "".join(f"\n  {name:<12}{line}" for name, line in commands.items())
    parser.add_argument(
        "study", nargs="?", help=f"a study file, a table, or {', '.join(built_in_names())}"
    )
    parser.add_argument("--model", help="a Hugging Face name, a folder, openai:NAME or ai21:NAME")
    parser.add_argument("--template", metavar="NAME", help="which of the study's templates to use")
    parser.add_argument("--data", action="append", metavar="PATH", help="the study's data")
    parser.add_argument("--encoding", metavar="NAME", help="the file's encoding; default: detected")
    parser.add_argument("--version", action="version", version=f"probedeck {__version__}")
    if word and word not in built_in_names() and not os.path.exists(word) and "." not in word:
        known = [*GROUP_OF, *built_in_names()]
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
    gc.set_threshold(700, 10, 200)  # A full pass stalls a key for 0.2 s, so it should be rare.
    # Were a hang-up ignored, as under nohup, Textual would spin on the closed terminal for good.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    app.run()
    return app.return_code or 0
