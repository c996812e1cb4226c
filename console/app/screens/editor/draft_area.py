"""The text area of the editor, which holds one part of the draft at a time."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.study.choosing import is_table
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Area, Picker
from probedeck.console.text import one_line, plain
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.study.editing import PARTS, Draft
from probedeck.prompts.study.script import HEADER, Block, blocks_of, joined, unused_names
from probedeck.prompts.values.as_typed import Typed

_EXAMPLES = {
    "prompt": "No prompt, so the study's sentences are scored alone. Type text to put before them.",
    "system": "No system prompt. Type one, such as: Answer in one word.",
    "demonstrations": f"No solved examples. Press {Key.BACK} and then {Key.ADD} to add some.",
    "extraction": "The usual rules read the answer. To accept other words for an option:\n"
    '[extraction.aliases]\nyes = ["true", "sure"]',
}
_TITLES = {"extraction": "answer rules"}
_SOURCES = {
    "own": "Solved examples (few-shot), drawn from this study's other rows",
    "file": "Solved examples, drawn from a second table",
    "typed": "Solved examples that you type",
}
_NEW_TURNS = {
    "question": "Another question, with the model's reply to it",
    "score": "A scored answer, after words that you start the reply with",
    "model": "The model's reply, which you can start for it",
    "user": "The user's words",
    "assistant": "A reply that you write yourself",
    "shown": "The solved examples, each as a question and a reply",
}


class DraftArea(Area):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft.prompt, id="draft", classes="pane", placeholder=_EXAMPLES["prompt"])
        self._draft, self.part = draft, "prompt"

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        if self.part == "prompt" and HEADER.fullmatch(line.plain):
            line.stylize("bold green")
        return record_text.highlight_jinja(line)

    @property
    def draft(self) -> Draft:
        return replace(self._draft, **{self.part: self.text})

    def set_draft(self, draft: Draft) -> None:
        self._draft = draft
        self.replace(getattr(draft, self.part), (0, 0), self.document.end)

    def turn_to(self, part: str) -> None:
        self._draft, self.part = self.draft, part
        self.placeholder = _EXAMPLES[part].replace("[", "\\[")
        self.load_text(getattr(self._draft, part))
        self.move_cursor(self.document.end)

    def show_parts(self, saved: Draft) -> None:
        changed = self.draft.changes(saved)
        self.border_title = Text(" ").join(
            Text(f"[{name}]" if part == self.part else name, "" if part == self.part else "dim")
            for part in PARTS
            for name in [_TITLES.get(part, part) + "*" * (part in changed)]
        )
        blocks, place = self._turns()
        turn = f"at @@ {blocks[place].header.partition(',')[0]}" if blocks[1:] else ""
        adding = "" if self.draft.demonstrations else f"{Key.BACK} then {Key.ADD} adds examples"
        notes = turn or adding, "* not saved to the study" if changed else ""
        self.border_subtitle = Text(one_line(" · ".join(filter(None, notes))))

    def _turns(self) -> tuple[list[Block], int]:
        """The prompt's turns, and the place among them of the cursor."""
        above = "\n".join(self.document.lines[: self.cursor_location[0] + 1])
        blocks = blocks_of(self.draft.prompt)
        return blocks, len(blocks_of(above) if self.part == "prompt" else blocks) - 1

    def _show_turns(self, blocks: list[Block], place: int) -> None:
        if self.part != "prompt":
            self.turn_to("prompt")
        if (script := joined(blocks)) != self.text:
            self.set_draft(replace(self.draft, prompt=script))
        row = sum(1 + len(each.lines) for each in blocks[: place + 1]) - 1
        row = min(row, self.document.line_count - 1)
        self.move_cursor((row, len(self.document[row])))

    def choose_turn(self, step: int) -> None:
        blocks, place = self._turns()
        self._show_turns(blocks, (place + step) % len(blocks))

    def move_turn(self, step: int) -> None:
        blocks, place = self._turns()
        if 0 <= place + step < len(blocks):
            blocks.insert(place + step, blocks.pop(place))
            self._show_turns(blocks, place + step)

    def remove_turn(self) -> None:
        blocks, place = self._turns()
        if len(blocks) == 1:
            raise InputError(f"This is the only turn. {Key.ADD} adds another.")
        del blocks[place]
        self._show_turns(blocks, max(0, place - 1))

    async def add(self, app: Shell, bench: Workbench) -> None:
        study = bench.study
        sources = {way: text for way, text in _SOURCES.items() if study.data or way != "own"}
        kind = await app.ask(Picker("Add", (sources if study.gold else {}) | _NEW_TURNS))
        if kind not in sources:
            self._add_turn(kind, study.names)
            return
        keys: dict[str, Any] = {"count": 3}
        if kind == "file":
            folder = Path(study.source.name).parent
            tables = [path.name for path in sorted(folder.glob("*")) if is_table(str(path))]
            keys["file"] = await app.ask(Picker("A table beside the study", tables, free=True))
        names = set(bench.applied(self.draft)[1].prompt.names) - {"demonstrations"}
        self.set_draft(self.draft.with_examples(sorted(names), None if kind == "typed" else keys))
        self.turn_to("demonstrations")

    def _add_turn(self, kind: str, taken: Collection[str]) -> None:
        """After the cursor's turn, and ready to be typed in. Demonstrations go first."""
        blocks, place = self._turns()
        models = (f"model {name}" for name in unused_names(blocks, taken))
        if kind == "question":  # It waits for the reply to this one.
            while blocks[place + 1 :] and blocks[place + 1].header != "user":
                place += 1
            reply = [Block(next(models), [])] if blocks[place].header == "user" else []
            new, typed = [*reply, Block("user", [""]), Block(next(models), [])], len(reply)
        elif kind == "shown":
            new = [Block("shown user", [""]), Block("shown assistant", ["{{ shown.gold }}"])]
            place, typed = -1, 0
        elif kind == "score":
            new, typed = [Block(f'{next(models)}, mode = "score"', ["The answer is"])], 0
        else:
            new, typed = [Block(next(models) if kind == "model" else kind, [""])], 0
        blocks[place + 1 : place + 1] = new
        self._show_turns(blocks, place + 1 + typed)


def names_view(bench: Workbench) -> Table:
    context = bench.study.context(next(iter(bench.cells().values())))
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, ratio=1)
    for stored, name in bench.study.spellings.items():
        value = context.get(stored)
        shown = " | ".join(value) if isinstance(value, tuple) else spell(value)
        grid.add_row(plain(name, "cyan"), Text(one_line(shown), "dim"))
        fields = {} if isinstance(value, Typed) else getattr(value, "__dict__", {})
        for field, each in fields.items():
            if field != "name" and not field.startswith("_"):
                grid.add_row(plain(f"{name}.{field}", "cyan"), Text(one_line(spell(each)), "dim"))
    return grid
