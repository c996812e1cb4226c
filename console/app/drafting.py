"""The editor's views and side errands: versions, saving, other models and the scratch prompt."""

import os
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import SuspendNotSupported

from probedeck.console.app import records
from probedeck.console.app.choosing import model_choices
from probedeck.console.app.dialogs import Checklist, Confirm, Picker, TextForm, ask
from probedeck.console.text import draw_table, one_line, plain
from probedeck.console.views import draw_figure, word_diff
from probedeck.engine.analysis.tally import Tally
from probedeck.engine.results import Results
from probedeck.engine.workbench import Trial, Workbench
from probedeck.prompts.editing import create_file, save_template, with_template
from probedeck.prompts.item import Item, spell
from probedeck.prompts.studyfile import BUILT_IN, load_study
from probedeck.store.drafts import save_draft

if TYPE_CHECKING:
    from probedeck.console.app.editor import Editor

FLIPS_SHOWN = 100


def names_view(bench: Workbench) -> Table:
    context = bench.study.context(next(iter(bench.cells().values())))
    grid = Table.grid(padding=(0, 2))
    for name, value in context.items():
        grid.add_row(plain(name, "cyan"), Text(one_line(spell(value), 60), "dim"))
        for field, each in getattr(value, "__dict__", {}).items():
            if field not in ("name", "identity"):
                grid.add_row(
                    plain(f"{name}.{field}", "cyan"), Text(one_line(spell(each), 60), "dim")
                )
    return grid


def names(editor: "Editor") -> None:
    editor.show_outcome("Variables", names_view(editor.bench))


def trial_view(trial: Trial) -> RenderableType:
    table, flipped = trial.table(), trial.flipped
    headline, table.notes = table.notes[0], table.notes[1:]
    flips = Table.grid(padding=(0, 2))
    flips.add_row(
        *(Text(title, "bold") for title in (f"{len(flipped)} items flipped", "before", "now"))
    )
    for now, before in flipped[:FLIPS_SHOWN]:
        sides = (
            Text.assemble(records.MARKS[row.verdict], " ", records.said(run, row)[:18])
            for run, row in ((trial.previous, before), (trial.draft, now))
        )
        flips.add_row(Text(records.label_of(now)[:44], no_wrap=True), *sides)
    return Group(
        Text(headline + "\n", "bold"), draw_table(table, signatures=False), Text(""), flips
    )


def versions(editor: "Editor") -> None:
    bench = editor.bench
    texts = {"file": bench.saved.prompt.text}
    choices = [("file", "as in the study file")]
    for number, (text, folder) in enumerate(bench.versions().items(), 1):
        tally = Tally.of(Results(folder).rows)
        texts[str(number)] = text
        result = f"{tally.correct} right of {tally.answered} answered, of {tally.items}"
        choices.append((str(number), f"{number}. {result}  …{text[-36:]}∎"))

    def offer(name: str) -> None:
        lines = (editor.area.text.replace("\n", " \n "), texts[name].replace("\n", " \n "))
        dialog = Confirm("Restore this version? Its changes from the draft:", word_diff(*lines))
        editor.deck.open_dialog(dialog, lambda _: editor.set_text(texts[name]))

    editor.deck.open_dialog(Picker("Versions", choices), offer)


def save(editor: "Editor") -> None:
    bench, text, deck = editor.bench, editor.area.text, editor.deck
    path = Path(bench.study.source.name)

    def into(copy: str | None) -> None:
        bench.wording(text)  # A broken template would make the whole study unreadable.
        if copy is None:
            save_template(path, bench.template, text)
        else:
            create_file(
                Path(copy).expanduser(),
                with_template(bench.study.source.text, bench.template, text),
            )
        editor.desk.study = load_study(copy or str(path), bench.study.data_path)
        editor.desk.results = None

    def write(copy: str | None) -> None:
        def done(new: Workbench) -> None:
            editor.adopt(new)
            save_draft(bench.store, bench.name, None)
            deck.tell(f"Saved to {copy or path}.")

        deck.background(
            partial(into, copy), lambda _: deck.background(partial(editor.bench_for, deck), done)
        )

    if path.parent == BUILT_IN:
        deck.open_dialog(
            ask("Built-in studies stay as they are. Save a copy as", f"my-{path.name}"), write
        )
    else:
        write(None)


def models(editor: "Editor") -> None:
    bench, text = editor.bench, editor.area.text
    known = list(
        dict.fromkeys([bench.settings.model, *(name for name, _ in model_choices(bench.store))])
    )

    def chosen(indexes: list[int]) -> None:
        editor.work(
            partial(bench.rivals, text, [known[index] for index in indexes]),
            lambda table: editor.show_outcome("Models on the same items", draw_figure(table, 70)),
        )

    editor.deck.open_dialog(
        Checklist("Models", [(name, name == known[0]) for name in known]), chosen
    )


def scratch(editor: "Editor") -> None:
    dialog = TextForm("Scratch prompt", editor.item.prompt if editor.item else "", str)
    editor.deck.open_dialog(
        dialog, lambda text: editor.look_at(Item("scratch", text, [], None, {}, "text"))
    )


def external(editor: "Editor") -> None:
    command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "template.jinja"
        # Editors end a file with a line break, so one is added here and taken off again.
        path.write_text(editor.area.text + "\n", encoding="utf-8")
        try:
            with editor.app.suspend():
                failed = subprocess.call(f"{command} {shlex.quote(str(path))}", shell=True)
        except SuspendNotSupported:
            failed = 1
        if failed:
            editor.deck.complain(
                f"{command} did not finish, so the draft is unchanged. Set $EDITOR."
            )
        else:
            editor.set_text(path.read_text(encoding="utf-8", errors="replace").removesuffix("\n"))
