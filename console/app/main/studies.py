"""Choosing a study, making one from a table, and going on to edit it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from probedeck.console.app import external
from probedeck.console.app.completion import complete_path, typed_path
from probedeck.console.app.dialogs import Checklist, Picker, ask
from probedeck.console.text import one_line
from probedeck.errors import InputError
from probedeck.prompts.scaffold import Columns, create_study
from probedeck.prompts.study import Study
from probedeck.prompts.studyfile import BUILT_IN, built_in_names, load_study, read_source

if TYPE_CHECKING:
    from probedeck.console.app.application import ProbedeckApp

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


def choose_study(app: "ProbedeckApp") -> None:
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


def _adopt(app: "ProbedeckApp", study: Study) -> None:
    app.session.choose_study(study)
    app.session_changed()


def from_table(app: "ProbedeckApp", table: Path, encoding: str | None = None) -> None:
    def labels(columns: Columns) -> dict[str, str]:
        width = min(20, max(map(len, columns.names)))
        return {
            name: f"{name:<{width}} {len(own):>6,} different: {one_line(', '.join(own[:6]), 90)}"
            for name, own in columns.values.items()
        }

    def ask_gold(columns: Columns) -> None:
        likely = columns.likely_gold() or columns.names[-1]
        choices = sorted(labels(columns).items(), key=lambda choice: choice[0] != likely)
        picker = Picker("Which column holds the right answer?", [*choices, ("", "(none does)")])
        app.open_dialog(picker, lambda gold: ask_factors(columns, gold or None))

    def ask_factors(columns: Columns, gold: str | None) -> None:
        names, likely = [n for n in columns.names if n != gold], columns.likely_factors(gold)
        entries = [(labels(columns)[name], name in likely) for name in names]
        app.open_dialog(
            Checklist("Which columns are conditions, to group the results by?", entries),
            lambda ticked: ask_name(
                partial(
                    create_study, columns=columns, gold=gold, factors=[names[i] for i in ticked]
                )
            ),
        )

    def ask_name(create: Callable[[Path], tuple[Study, Path | None]]) -> None:
        def write(typed: str) -> None:
            app.prepare(partial(create, typed_path(typed)), made, "writing")

        stem = table.name.partition(".")[0]
        names = (table.with_name(f"{stem}{f'-{n}' * (n > 1)}.toml") for n in range(1, 1000))
        free = next(path for path in names if not path.exists())
        app.open_dialog(ask("Save the study as", str(free), complete=complete_path), write)

    def made(both: tuple[Study, Path | None]) -> None:
        if both[1]:
            app.tell(f"A study reads only inside its folder, so it uses a copy: {both[1]}.")
        _adopt(app, both[0])
        open_editor(app)

    app.prepare(partial(Columns, table, encoding), ask_gold, "reading")


def open_editor(app: "ProbedeckApp") -> None:
    from probedeck.console.app.editor.screen import Editor

    def closed(_: None) -> None:
        if app.session.results is None:  # The template may have been saved, or an option fixed.
            app.session_changed()

    work = partial(app.session.workbench, app.approve)
    app.prepare(work, lambda bench: app.push_screen(Editor(bench), closed), "opening")


def edit_file(app: "ProbedeckApp") -> None:
    if (path := app.session.study_file) is None:
        raise InputError("This run has no study file. Choose a study with s.")
    if Path(path).parent == BUILT_IN:
        raise InputError("Built-in studies stay as they are. In the editor, s saves a copy.")
    external.edit_file(app, path)
