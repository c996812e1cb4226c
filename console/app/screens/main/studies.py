"""Choosing a study, making one from a table, and going on to edit it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.completion import complete_path, typed_path
from probedeck.console.app.widgets.dialogs import Checklist, Form, Picker, ask
from probedeck.console.text import one_line
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import parse_names
from probedeck.prompts.study.scaffold import create_study, read_items
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import built_in_names, load_study, read_source
from probedeck.prompts.tables.answerkey import GOLD_AS
from probedeck.prompts.tables.delimited import NoHeader
from probedeck.prompts.tables.reading import Table
from probedeck.prompts.tables.roles import Roles, Stated, assign_roles

TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".jsonl", ".json", ".parquet")
MOST_LISTED = 200


def is_table(name: str) -> bool:
    path = typed_path(name)
    return path.is_file() and any(suffix.lower() in TABLES for suffix in path.suffixes[-2:])


def _choices() -> list[tuple[str, str]]:
    # Excel keeps a lock file, ~$NAME.xlsx, beside an open workbook.
    nearby = [p for pattern in ("[!.~]*", "data/[!.~]*") for p in sorted(Path().glob(pattern))]
    studies = [p for p in nearby if p.suffix == ".toml" and p.name != "pyproject.toml"]
    tables = [p for p in nearby if is_table(str(p))][:MOST_LISTED]
    return [
        *((str(p), str(p)) for p in studies),
        *((str(p), f"{p!s:<20} make a study from this table") for p in tables),
        *(
            (n, f"{n:<20} {read_source(n).parse().get('description', '')}")
            for n in built_in_names()
        ),
    ]


def choose_study(app: Shell) -> None:
    def load(name: str, data: str = "") -> None:
        app.prepare(
            partial(load_study, name, data.strip() or None), partial(_adopt, app), "reading"
        )

    def chosen(name: str) -> None:
        data = {} if is_table(name) else read_source(name).parse().get("data")
        if is_table(name):
            from_table(app, typed_path(name))
        elif isinstance(data, dict) and "file" not in data:
            note = "Leave it empty for the bundled sample, if the study has one."
            app.open_dialog(ask("Where is its data?", "", note, complete_path), partial(load, name))
        else:
            load(name)

    app.open_dialog(Picker("Study, or a table to make one from", _choices(), free=True), chosen)


def _adopt(app: Shell, study: Study) -> None:
    app.session.choose_study(study)
    app.session_changed()


def _labels(table: Table) -> dict[str, str]:
    width, labels = min(20, max(map(len, table.columns))), {}
    for name in table.columns:
        own = list(dict.fromkeys(spell(row.values.get(name)).strip() for row in table.rows))
        first = one_line(", ".join(own[:6]), 90)
        labels[name] = f"{name:<{width}} {len(own):>6,} different: {first}"
    return labels


class _Questions:
    """Puts the roles that a table's columns would get to the user, and writes the study."""

    def __init__(self, app: Shell, path: Path, encoding: str | None) -> None:
        self.app, self.path, self.stated = app, path, Stated(encoding)
        self.labels: dict[str, str] = {}

    def read(self, names: Sequence[str] = ()) -> None:
        def work() -> Roles | NoHeader:
            try:
                table = read_items(self.path, self.stated)
            except NoHeader as headless:
                return headless
            self.labels = _labels(table)
            return assign_roles(table, self.stated)

        def then(found: Roles | NoHeader) -> None:
            return self.ask_names(found) if isinstance(found, NoHeader) else self.ask_gold(found)

        self.stated = replace(self.stated, columns=names)
        self.app.prepare(work, then, "reading")

    def ask_names(self, table: NoHeader) -> None:
        def names(typed: dict[str, str]) -> list[str]:
            if len(given := parse_names(typed["›"])) != table.width:
                raise InputError(f"That is {len(given)} names. Give {table.width}.")
            return given

        title = f"The table seems to have no header. Name its {table.width} columns, with commas"
        first = " | ".join(one_line(cell, 24) for cell in table.first_row)
        note = f"Its first row: {first}. If that is its header, type those names."
        self.app.open_dialog(Form(title, {"›": ""}, names, note), self.read)

    def ask_gold(self, found: Roles) -> None:
        table = found.key.table
        likely = found.key.gold or table.columns[-1]
        choices = sorted(self.labels.items(), key=lambda choice: choice[0] != likely)
        picker = Picker("Which column holds the right answer?", [*choices, ("", "(none does)")])
        self.app.open_dialog(picker, lambda gold: self.state(table, gold=gold))

    def state(self, table: Table, **answer: Any) -> None:
        def work() -> tuple[Roles, list[str]]:
            roles = assign_roles(table, self.stated)
            return roles, roles.key.ways

        self.stated = replace(self.stated, **answer)
        self.app.prepare(work, lambda both: self.ask_rest(*both), "reading")

    def ask_rest(self, roles: Roles, ways: list[str]) -> None:
        table, gold = roles.key.table, roles.key.gold
        if len(ways) > 1:
            choices = [(way, GOLD_AS[way]) for way in ways]
            picker = Picker(f"How does {gold} give the right options?", choices)
            self.app.open_dialog(picker, lambda way: self.state(table, gold_as=way))
            return
        names = [name for name in table.columns if name != gold]
        entries = [(self.labels[name], name in roles.factors) for name in names]
        self.app.open_dialog(
            Checklist("Which columns are conditions, to group the results by?", entries),
            lambda ticked: self.ask_name(table, [names[i] for i in ticked]),
        )

    def ask_name(self, table: Table, factors: list[str]) -> None:
        def create(typed: str) -> tuple[Study, Path | None]:
            roles = assign_roles(table, self.stated, factors=factors)
            return create_study(typed_path(typed), self.path, roles, self.stated)

        stem = self.path.name.partition(".")[0]
        stems = chain([stem], (f"{stem}-{n}" for n in count(2)))
        free = next(p for own in stems if not (p := self.path.with_name(f"{own}.toml")).exists())
        self.app.open_dialog(
            ask("Save the study as", str(free), complete=complete_path),
            lambda typed: self.app.prepare(partial(create, typed), self.made, "writing"),
        )

    def made(self, both: tuple[Study, Path | None]) -> None:
        if both[1]:
            self.app.tell(f"A study reads only inside its folder, so it uses a copy: {both[1]}.")
        _adopt(self.app, both[0])
        open_editor(self.app)


def from_table(app: Shell, table: Path, encoding: str | None = None) -> None:
    _Questions(app, table, encoding).read()


def open_editor(app: Shell) -> None:
    from probedeck.console.app.screens.editor.screen import Editor

    def closed(_: None) -> None:
        if app.session.results is None:  # The template may have been saved, or an option fixed.
            app.session_changed()

    work = partial(app.session.workbench, app.approve)
    app.prepare(work, lambda bench: app.push_screen(Editor(bench), closed), "opening")
