"""Commands in processes that are forked with their imports done, which is most of a short one."""

import gc
import multiprocessing
import os
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

import engines
from probedeck.console.cli import COMMANDS, main
from support import Cli

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        __name__,
        *(f"probedeck.console.cli.{module}" for module in COMMANDS),
        *("scipy.stats", "matplotlib.figure"),
    ]
)


def _act(words, environment, files, forks):
    gc.freeze()  # A pass over what was inherited would copy all its pages.
    if forks:
        engines.use(forks)
    os.environ.clear()
    os.environ.update(environment)
    for number, (name, path) in enumerate(files.items()):
        os.dup2(os.open(path, os.O_RDWR), number)
        mode = "w" if number else "r"
        setattr(sys, name, open(number, mode, errors="backslashreplace"))  # noqa: SIM115
    sys.exit(main(words))


class ForkedCli(Cli):
    def finish(self, words, stdin):
        with tempfile.TemporaryDirectory() as folder:
            files = {name: Path(folder, name) for name in ("stdin", "stdout", "stderr")}
            for name, path in files.items():
                path.write_text(stdin if name == "stdin" else "")
            given = self.arguments(words), os.environ | self.environment, files, engines.address
            process = _FORKS.Process(target=_act, args=given)
            with redirect_stderr(sys.__stderr__):  # A running app's own has no descriptor.
                process.start()
            process.join(600)
            return process.exitcode, files["stdout"].read_text(), files["stderr"].read_text()
