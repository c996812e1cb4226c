"""The study screen: its parts above, and below what they make of the user's own rows."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Literal

from rich.text import Text
from textual import on
from textual.widget import Widget
from textual.widgets import Input

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.study.bundles import open_bundle
from probedeck.console.app.screens.study.choosing import is_table, names_form, study_picker
from probedeck.console.app.screens.study.steps import GOLD, Step, parts, settled
from probedeck.console.app.shell import external_editor
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.page import Page
from probedeck.console.app.widgets.dialogs import Confirm, Field, question, typed_path
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.record_text import item_preview
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line, plain
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.outline import ROTATION, Outline
from probedeck.prompts.study.scaffold import create_study, first_outline
from probedeck.prompts.study.studyfile import BUILT_IN, load_study, read_source
from probedeck.prompts.study.writing import save_edited
from probedeck.prompts.tables.answerkey import AnswerKey
from probedeck.prompts.tables.delimited import NoHeader
from probedeck.prompts.tables.roles import Stated
from probedeck.store.bundle import is_bundle

PREVIEWED = 200
Outcome = Literal["left", "edited", "chosen", "made"]


def _preview(outline: Outline, template: str | None, index: int, counts_first: bool) -> Text:
    study = outline.study
    wording = study.templates.get(template or "") or next(iter(study.templates.values()))
    cells = study.select(Selection(sample=PREVIEWED), False)
    items = [study.item(key, cell, wording) for key, cell in cells.items()]
    rows, lines = list(study.data.rows.values()) if study.data else [], []
    for name, levels in study.levels.items():
        times = Counter(spell(row[name]) for row in rows if name in row).most_common(12)
        listed = [f"{level} ({n:,})" for level, n in times] or map(spell, levels[:12])
        lines.append(plain(f"{name}: ", "cyan") + one_line(", ".join(listed), 150))
    lines.insert(0 if not counts_first else len(lines), item_preview(items[index % len(items)]))
    if outline.gold in wording.prompt.names and outline.gold not in outline.options:
        lines.insert(0, plain(f"⚠ The prompt shows {outline.gold}, which is the gold.", "yellow"))
    if outline.gold in outline.options and (orders := len(study.levels.get(ROTATION, ()))):
        warning = (
            f"⚠ The gold, {outline.gold}, is one of the options, so every row is asked "
            f"{orders} times, with the options in another order each time. The factor "
            f"{ROTATION} says which order."
        )
        lines.insert(0, plain(warning, "yellow"))
    return Text("\n").join(lines)


class StudyScreen(Page):
    AUTO_FOCUS = "#parts"
    CSS_PATH = "study.tcss"
    HELP = (
        "A study says what the model is asked and what counts as right. Choose a part and press "
        "enter to change it. The preview follows the cursor, and nothing is written until you "
        "save. Your comments and other keys stay in the file."
    )
    WHILE_TYPING = [Key.OPEN.bind("", label="apply"), Key.BACK.bind("back")]
    BINDINGS = [
        Key.MARK.bind("tick", "Tick or untick a choice", "tick"),
        Key.OPEN.bind("", "Change this part, or take this choice", "choose"),
        Key.SAVE.bind("save", "Check every item, and write the study file"),
        Key.STUDY.bind("another", "Another study, or one from a table", "another study or table"),
        Key.DELETE.bind("remove", "Remove the chosen measure", "remove"),
        Key.NEXT.bind("step(1)", "Preview the next item", "next item"),
        Key.PREVIOUS.bind("step(-1)", label="previous item", show=False),
        Key.EXTERNAL.bind("external", "Open the study file in $EDITOR", show=False),
        Key.BACK.bind("back", "Go back one step"),
    ]

    def __init__(self, outline: Outline, key: AnswerKey | None = None, part: str = "") -> None:
        """`key` has the gold of a study that is new. `part` is the one to begin with."""
        super().__init__()
        self.is_new, self.is_saved, self.another = key is not None, False, ""
        first = settled(key, outline.with_gold) if key else outline
        self.outline = first if isinstance(first, Outline) else outline
        self.parts = parts(self.outline)
        self.steps = [first] if isinstance(first, Step) else []
        part = GOLD if key and not key.gold else part
        self.steps += [self.parts[part][1]()] if part else []
        self.lines, self.field = Lines(self._line, "parts"), Field().add_class("pane")
        self.preview = TextPane("preview", "Preview")
        self._ticked: list[str] = []
        self._place = self._index = 0
        self._due: Callable[[], Text] | None = None

    def body(self) -> Iterable[Widget]:
        self.field.compact = False
        return self.lines, self.field, self.preview

    def on_mount(self) -> None:
        self._show()

    @property
    def step(self) -> Step | None:
        return self.steps[-1] if self.steps else None

    @property
    def typing(self) -> bool:
        return self.focused is self.field

    @property
    def _is_changed(self) -> bool:
        return self.is_new or self.outline.source != self.outline.base

    @property
    def _current(self) -> str:
        names = list(self.step.choices if self.step else self.parts)
        return names[self.lines.cursor] if names else self.field.value

    @property
    def _ticks(self) -> bool:
        return bool(self.step and isinstance(self.step.value, list))

    def idle_keys(self) -> set[Key]:
        idle = {Key.SAVE, Key.STUDY} if self.step else set()
        idle |= set() if self._ticks else {Key.MARK}
        return idle if self._current.startswith("Measure ") else idle | {Key.DELETE}

    def _line(self, index: int, width: int) -> Text:
        if not self.step:
            heading, (now, _) = list(self.parts.items())[index]
            return Text.assemble((f"{one_line(heading):<20} ", "bold"), one_line(now))
        name, label = list(self.step.choices.items())[index]
        return Text(("[x] " if name in self._ticked else "[ ] ") * self._ticks + one_line(label))

    def _show(self) -> None:
        step, self.parts = self.step, parts(self.outline)
        names, value = list(step.choices if step else self.parts), step.value if step else ""
        self._ticked = list(value) if isinstance(value, list) else []
        self.lines.display, self.field.display = bool(names), not names
        self.field.value = "" if names else str(value)
        self.field.action_end()
        places = (place for place, name in enumerate(names) if name in (value, *self._ticked))
        self.lines.show(len(names), next(places, 0) if step else self._place)
        self.set_focus(shown := self.lines if names else self.field)
        shown.border_title = Text(step.title if step else "Study: enter changes a part")
        name = Path(self.outline.data or "" if self.is_new else self.outline.base.name).name
        saving = "saves, and opens the prompt" if self.is_new else "saves the changes"
        self.status.set(
            [f"New study of {name}" if self.is_new else name],
            f"{Key.SAVE} {saving}" if self._is_changed and not step else "",
        )
        self.action_step(0)

    def _outcome(self) -> Callable[[], Outline | Step]:
        """Of the choice under the cursor, if it were taken."""
        if not (step := self.step):
            return lambda: self.outline
        return partial(step.then, list(self._ticked) if self._ticks else self._current)

    @on(Lines.Moved)
    @on(Input.Changed)
    def _moved(self) -> None:
        if not self.step:
            self._place = self.lines.cursor
        self.action_step(0)

    def action_step(self, step: int) -> None:
        self._index += step
        self.key_bar.refresh()
        outcome, outline, template = self._outcome(), self.outline, self.session.selection.template
        view = template, self._index, list(self.parts)[self._place] == "Factors"
        was_idle = self._due is None
        self._due = lambda: _preview(o if isinstance(o := outcome(), Outline) else outline, *view)
        if was_idle:
            self._draw_preview()

    @flow
    async def _draw_preview(self) -> None:
        """One at a time, so that a held key starts no crowd of threads."""
        while due := self._due:
            try:
                text = await self.background(due)
            except ProbedeckError as error:
                problem = str(error).removeprefix(f"{self.outline.base.name}, ")
                text = plain(in_console(problem), "red")
            finally:
                self._due = None if due is self._due else self._due
            self.preview.show(text)

    def action_tick(self) -> None:
        if self._ticks:
            name = self._current
            self._ticked.remove(name) if name in self._ticked else self._ticked.append(name)
            self.lines.show(self.lines.count)
            self.action_step(0)

    @on(Lines.Chosen)
    @on(Input.Submitted)
    @flow
    async def _choose(self) -> None:
        following = self._outcome() if self.step else self.parts[self._current][1]
        if isinstance(outcome := await self.app.prepare(following), Step):
            self.steps.append(outcome)
        else:
            if self.typing:  # A list's choice may need a second change before it makes a study.
                await self.app.prepare(lambda: outcome.study)
            self.outline, self.steps = outcome, []
        self._show()

    def action_remove(self) -> None:
        if Key.DELETE not in self.idle_keys():
            name = self._current.removeprefix("Measure ")
            self.outline = self.outline.changed({("measures", name): None})
            self._show()

    async def _may_leave(self) -> None:
        if self._is_changed:
            text = plain(f"They are not saved. To keep them, press n and then {Key.SAVE}.")
            await self.app.ask(Confirm("Drop your choices?", text))

    @flow
    async def action_back(self) -> None:
        if not (step := self.step):
            await self._may_leave()
            self.dismiss()
            return
        now = self._ticked if self._ticks else self.field.value if self.typing else step.value
        if now != step.value:
            await self.app.ask(Confirm("Drop this change?", plain("n and then enter keeps it.")))
        self.steps.pop()
        self._show()

    @flow
    async def action_another(self) -> None:
        if not self.step:
            name = await self.app.ask(study_picker())
            await self._may_leave()
            self.another = name
            self.dismiss()

    @flow
    async def action_external(self) -> None:
        if self._is_changed or self.step:
            raise InputError(f"Save your choices first, with {Key.SAVE}.")
        await external_editor.edit_study(self.app)
        self.dismiss()

    @flow
    async def action_save(self) -> None:
        if self.step:
            raise InputError("Take this choice first with enter, or leave it with esc.")
        outline, app, session = self.outline, self.app, self.session
        path, copy = Path(outline.base.name), None
        if self.is_new:
            table = Path(outline.data or "")
            stem = table.name.partition(".")[0]
            stems = chain([stem], (f"{stem}-{n}" for n in count(2)))
            free = next(p for own in stems if not (p := table.with_name(f"{own}.toml")).exists())
            name = str(free).removeprefix(f"{Path.cwd()}/")
            path = typed_path(await app.ask(question("Save the study as", name, path=True)))
            study, copy = await app.prepare(partial(create_study, path, outline), "checking")
            session.choose_study(study)
            if copy:
                app.tell(f"A study reads only inside its folder, so it uses a copy: {copy}.")
        elif self._is_changed:
            if path.parent == BUILT_IN or not path.is_file():
                title = "This study has no file of yours. Save a copy as"
                copy = typed_path(await app.ask(question(title, f"my-{path.name}", path=True)))

            def write() -> None:
                save_edited(outline.base, outline.written, outline.data, outline.encoding, copy)
                session.reload_study(str(copy or path))
                session.study_was_saved()

            await app.prepare(write, "checking")
            app.tell(f"Saved {(copy or path).name}.")
        self.is_saved = True
        self.dismiss()


async def edit_study(app: Shell, part: str = "") -> Outcome:
    session = app.session
    if not session.shows_its_study:
        return await take_up(app, await app.ask(study_picker()))
    outline = await app.prepare(lambda: Outline.of(session.study), "reading")
    return await _visit(app, StudyScreen(outline, part=part))


async def take_up(app: Shell, name: str, encoding: str | None = None) -> Outcome:
    """A study, a bundle, or a table to make a study from."""
    if is_bundle(typed_path(name)):
        open_bundle(app, typed_path(name))
        return "left"
    if is_table(name):
        read = partial(first_outline, typed_path(name))
        try:
            first = await app.prepare(partial(read, Stated(encoding)), "reading")
        except NoHeader as headless:
            stated = Stated(encoding, await app.ask(names_form(headless)))
            first = await app.prepare(partial(read, stated), "reading")
        return await _visit(app, StudyScreen(*first))
    declared, data = read_source(name).parse().get("data"), ""
    if isinstance(declared, dict) and "file" not in declared:
        note = "Leave it empty for the bundled sample, if the study has one."
        data = await app.ask(question("Where is its data?", "", note, path=True))
    app.session.choose_study(await app.prepare(partial(load_study, name, data or None), "reading"))
    app.session_changed()
    return "chosen"


async def _visit(app: Shell, screen: StudyScreen) -> Outcome:
    await app.visit(screen)
    if screen.another:
        return await take_up(app, screen.another)
    if screen.is_saved and app.session.results is None:
        app.session_changed()
    return "left" if not screen.is_saved else "made" if screen.is_new else "edited"
