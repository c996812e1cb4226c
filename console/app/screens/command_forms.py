"""The forms of the commands that have a key, filled from what is open."""

import shlex
from argparse import SUPPRESS
from collections.abc import Mapping
from pathlib import Path

from probedeck.console.app.screens.commands import remember_and_call, values_for
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.session import Session
from probedeck.console.app.widgets.flag_form import flag_form, split
from probedeck.console.cli.commands import parser_for
from probedeck.engine.backends.devices import devices
from probedeck.errors import ProbedeckError
from probedeck.prompts.study.studyfile import BUILT_IN, built_in_names, read_source
from probedeck.prompts.tables.reading import read_table
from probedeck.store.recent import recall, retain

Typed = Mapping[str, str]
_THE_CONSOLES_OWN = ("help", "store", "json", "detach", "yes")


def _main(typed: Typed) -> list[str]:
    if (source := typed.get("source")) is None:
        return ["files", "study", "output-column", "gold"]
    is_study = source in built_in_names() or source.lower().endswith(".toml")
    own = ["target", "data"] if source == "constituency" else ["template", "hold-out"]
    return ["source", "model", *(own if is_study else ["test"]), "epochs", "lr", "lora"]


def _columns(typed: Typed) -> list[str]:
    tables = (Path(name) for name in split(typed["files"])[:1])
    return ["", *(n for path in tables for n in read_table(path, warn=lambda _: None).columns)]


_OFFERS = {
    "output-column": _columns,
    "gold": _columns,
    "template": lambda typed: ["", *read_source(typed["source"]).parse().get("templates", ())],
    "device": lambda _: ["", *(each.name for each in devices()), "ray"],
}


def _opened(session: Session, command: str) -> dict[str, str]:
    study, settings, file = session.study, session.settings, Path(session.study.source.name)
    name = study.name if file.parent == BUILT_IN else str(file).removeprefix(f"{Path.cwd()}/")
    if command == "import":
        data = shlex.join((study.data_path or "").splitlines())
        return {} if file.parent == BUILT_IN else {"study": name, "data": data}
    opened = {"source": "", "model": settings.model if settings.provider == "local" else ""}
    if study.gold:
        opened |= {"source": name, "data": study.data_path or ""}
        opened |= {"target": "DO"} if study.name == "constituency" else {}
    return opened


@flow
async def open_form(app: Shell, command: str) -> None:
    """It has the values last used, unless something else has been opened since."""
    parser, opened = parser_for(command)[0], _opened(app.session, command)
    actions = [a for a in parser._actions if a.dest not in _THE_CONSOLES_OWN and a.help != SUPPRESS]
    last = recall(f"{command}-form")
    values, error = last["values"] if last.get("opened") == opened else opened, None
    title = (parser.description or "").partition(".")[0]

    def complete(name: str, before: str) -> list[str]:
        return [each.rstrip() for each in values_for(app.session.store, name, before)]

    while True:
        form = flag_form(title, actions, values, _main, list, _OFFERS, complete)
        if error:
            form.complain(error)
        words, values = await app.ask(form), form.values
        retain(f"{command}-form", {"opened": opened, "values": values})
        try:
            return await remember_and_call(app, [command, *words])
        except ProbedeckError as refused:
            error = refused
