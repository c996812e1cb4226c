"""The editor screen: change a template, and see within seconds whether it mattered."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from textual import on

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.editor import saving
from probedeck.console.app.screens.editor.draft_area import names_view
from probedeck.console.app.screens.editor.panes import Panes
from probedeck.console.app.screens.editor.trial import judged
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.screens.review import Review
from probedeck.console.app.screens.study.screen import edit_study
from probedeck.console.app.shell import external_editor
from probedeck.console.app.shell.app import flow
from probedeck.console.app.shell.pickers import MODEL_TITLE, model_choices
from probedeck.console.app.widgets.dialogs import Confirm, Picker, SeveralPicker
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.settings_form import options_form
from probedeck.console.app.widgets.text_panes import Pager
from probedeck.console.app.widgets.variants_form import variants_form
from probedeck.console.token_views import draw_tokens
from probedeck.engine.analysis.rewording import Trial
from probedeck.engine.services.varying import robustness
from probedeck.errors import InputError
from probedeck.prompts.study.editing import PARTS, Draft
from probedeck.store.run import RunFolder

T = TypeVar("T")


class Editor(Panes):
    AUTO_FOCUS = "#draft"
    CSS_PATH = "editor.tcss"
    HELP = (
        "While you type, ctrl+t tries the draft, tab turns to its next part, and esc lets you use "
        "the keys below. A try runs a fixed sample, ahead of any long run. Every tried version is "
        "kept, and so is the draft.\nIn a conversation, a line such as @@ user or @@ model first "
        "begins each turn. Text under the model's line is the start of its reply."
    )
    WHILE_TYPING = [
        Key.TRY.while_typing("try"),
        Key.PART.bind("next", label="next part"),
        Key.BACK.bind("leave", label="stop typing, to fix, save or run"),
    ]
    BINDINGS = [
        Key.TRY.bind("try", "Try the draft on a sample, and compare it with the version before"),
        Key.HISTORY.bind("history", "Compare every version's outputs, or go back to one"),
        Key.FIX.bind("fix", "Fix a warning, or outputs in which no answer was found", show=False),
        Key.TYPE.bind("write", "Type in the draft"),
        Key.SAVE.bind("save", "Save to the study file, under any name"),
        Key.RUN.bind("promote", "Run the draft on every item"),
        Key.REVIEW.bind("review", "Review the try's doubtful answers", show=False),
        Key.GROUP.bind("groups", "Show the last try's figures for each group", show=False),
        Key.VARIANTS.bind("variants", "Test whether the finding survives rewording", show=False),
        Key.MODEL.bind("model", "Choose another model, or compare several"),
        Key.SETTINGS.bind("options", "Change the mode, temperature and other settings"),
        Key.ADD.bind("add_turn", "Add solved examples, or a turn", "examples"),
        Key.STUDY.bind("study", "Edit the gold, options, factors and measures"),
        Key.OPEN.bind("record", "Show the chosen output in full"),
        Key.BACK.bind("leave", "Leave the draft, and then the editor"),
        Key.EDIT.bind("write", "Type in the draft", show=False),
        Key.UNDO.bind("revert", "Go back to the study file's version", "as saved"),
        Key.TOKENS.bind("tokens", "Show the prompt's tokens, and the likeliest next ones"),
        Key.WIDEN.bind("widen", "Double the sample and try again"),
        Key.COMPARE.bind("confirm", "Compare with the first version, on new items"),
        Key.EXTERNAL.bind("external", "Open this part, or the study file, in $EDITOR"),
        Key.NEXT.bind("step(1)", "Preview the next item", "next item"),
        Key.PREVIOUS.bind("step(-1)", label="previous item", show=False),
        Key.DELETE.bind("remove_turn", "Remove the cursor's turn", "remove turn"),
        Key.SKIP.bind("choose_turn(1)", "Go to the next turn", "next turn"),
        Key.SKIP_BACK.bind("choose_turn(-1)", "Go to the turn before", "previous turn", show=False),
        Key.MOVE_UP.bind("move_turn(-1)", "Move the cursor's turn up"),
        Key.MOVE_DOWN.bind("move_turn(1)", "Move the cursor's turn down", show=False),
        Key.VARIABLES.bind("names", "List the variables that a template can use", show=False),
        Key.PART.bind("next", "Go to the next part, or pane", show=False, priority=True),
    ]

    async def take(self, made: Draft) -> None:
        """Another's turns in place of the draft's. It asks before it drops unsaved ones."""
        old = self.area.draft
        new = replace(old, prompt=made.prompt, system=made.system)
        if old.prompt != self.bench.saved.prompt and old.prompt not in new.prompt:
            await self.app.ask(Confirm("Replace your unsaved draft?", saving.differences(old, new)))
        self.area.set_draft(new)

    def action_next(self) -> None:
        if self.typing:
            self.area.turn_to(PARTS[(PARTS.index(self.area.part) + 1) % len(PARTS)])
        else:
            self._show_outputs(not self.has_class("trying"))

    def action_write(self) -> None:
        self.area.focus()

    @flow
    async def action_add_turn(self) -> None:
        await self.area.add(self.app, self.bench)
        self.set_focus(self.area)

    def action_remove_turn(self) -> None:
        self.area.remove_turn()

    def action_choose_turn(self, step: int) -> None:
        self.area.choose_turn(step)

    def action_move_turn(self, step: int) -> None:
        self.area.move_turn(step)

    def action_leave(self) -> None:
        if self.typing:
            self.set_focus(self.tried if self.has_class("trying") else self.query_one("#item"))
            return
        if self.area.draft.changes(self.bench.saved):
            self.app.tell(
                "The draft is kept for later. Runs from here use the study file's version."
            )
        self.dismiss()

    def _change(self, settings: dict[str, Any], selection: dict[str, Any]) -> None:
        session, bench = self.session, self.bench
        changed = replace(bench.settings, **settings)
        session.settings = bench.settings = changed.for_mode(changed.mode).checked()
        session.selection = bench.selection = replace(bench.selection, **selection)
        session.results = None

    @flow
    async def action_fix(self) -> None:
        # The warnings on show may be of an older draft, whose fix would undo the latest typing.
        draft = self.area.draft
        findings = await self.app.compute(partial(self.bench.check, draft), "checking")
        if not (fix := await self.advice.choose(self.app, draft, findings)):
            self.app.tell("There is nothing to fix.")
            return
        if fix.part:
            self.action_study(fix.part)
            return
        if fix.settings or fix.selection:
            self._change(fix.settings, fix.selection)
        self.area.set_draft(fix.draft)
        if fix.tries_again:
            self.action_try()

    @flow
    async def action_study(self, part: str = "") -> None:
        """A part that is named is the cure for the last try, which is then made again."""
        self._check_idle()
        app, opening = self.app, partial(self.session.workbench, self.app.approve)
        if (outcome := await edit_study(app, part)) == "edited":
            self._adopt(await app.prepare(opening))
            if part:
                self.action_try()
        elif outcome != "left":
            bench = await app.prepare(opening)
            app.go_home()
            await app.visit(Editor(bench))
            app.session_changed()

    def _check_idle(self) -> None:
        if self.working:
            raise InputError("The model is still working on the last request.")

    async def _work(self, job: Callable[[], T]) -> T:
        """One thing at a time with the model, with its progress in the status bar."""
        self._check_idle()
        self.working = "starting the engine"
        self._show_status()
        try:
            return await self.background(job)
        finally:
            self.working, self._started = "", None
            self._show_status()

    @flow
    async def _try(self, job: Callable[[Draft], Trial], heading: str = "") -> None:
        draft, item, bench = self.area.draft, self.item, self.bench
        bench.applied(draft)
        self._check_idle()
        self._drop_result()
        self._show_outputs(True)
        earlier = {run.id for run, _ in bench.history.runs}
        trial, headline = await self._work(lambda: judged(job(draft)))
        now, before = (bench.history.title_of(run.folder) for run in (trial.draft, trial.previous))
        which = now if trial.is_alone else f"{before} → {now}"
        if not (heading or trial.is_alone or trial.previous.folder.id in earlier):
            heading = f" (the earlier {before} was run too, for comparison)"
        self._title = which + heading
        self._show_trial(trial, headline)
        if bench.settings.provider == "local" and item:
            _, findings = await self.background(partial(bench.look, item, draft))
            self.advice.warn_of_tokens(draft, findings)

    def action_try(self) -> None:
        self._try(self.bench.try_draft)

    def action_widen(self) -> None:
        if not self.working:
            self.bench.sample *= 2
        self.action_try()

    def action_confirm(self) -> None:
        self._try(self.bench.confirm, ", on untried items")

    @on(Lines.Chosen)
    def action_record(self) -> None:
        entries, index = self.tried.records()
        if entries:
            self.app.push_screen(RecordScreen(entries, index))

    @flow
    async def action_groups(self) -> None:
        self.app.show_table(await self.app.compute(self._finished().table, "tabulating"))

    @flow
    async def action_variants(self) -> None:
        draft = self.area.draft
        wordings = await self.app.ask(variants_form(self.bench, draft))
        self.app.show_table(await self._work(partial(robustness, self.bench, draft, wordings)))

    @flow
    async def action_tokens(self) -> None:
        if self.item:
            draft = self.area.draft
            seen, findings = await self._work(partial(self.bench.look, self.item, draft))
            self.advice.warn_of_tokens(draft, findings)
            self.app.push_screen(Pager("What the model sees", draw_tokens(seen)))

    @flow
    async def action_model(self) -> None:
        choices = model_choices(self.session.store)
        names = await self.app.ask(SeveralPicker(MODEL_TITLE, choices, free=True))
        if len(names) == 1:
            self._change(vars(self.bench.settings.for_model(names[0]).checked()), {})
        else:
            start = partial(self.bench.start_on, self.area.draft, names)
            self.action_history(await self.app.carry_out(start, "starting the engine"))

    @flow
    async def action_options(self) -> None:
        items = [self.item] if self.item else []
        form = options_form(self.bench.settings, None, ("sample", "seed"), lambda: items)
        settings, _ = await self.app.ask(form)
        self._change(vars(settings), {})

    @flow
    async def action_promote(self) -> None:
        draft, bench, session, app = self.area.draft, self.bench, self.session, self.app
        self._check_idle()
        await app.carry_out(
            lambda: session.launch(bench.full_plan(draft), app.approve), "starting the engine"
        )
        # The next model is to get these prompts, whether or not they are in the file.
        session.prompts_from = session.results if draft.changes(bench.saved) else None
        app.go_home()
        app.session_changed()

    @flow
    async def action_save(self) -> None:
        await saving.save(self.app, self.bench, self.area.draft)
        self._reopen()

    def action_history(self, marked: Sequence[RunFolder] = ()) -> None:
        self.bench.keep(self.area.draft)
        self.app.show_history(marked)

    @flow
    async def action_revert(self) -> None:
        changes = saving.differences(self.area.draft, self.bench.saved)
        await self.app.ask(Confirm("Go back to the study file's version?", changes))
        self.area.set_draft(self.bench.saved)
        self.bench.begin_at(self.bench.saved)

    def action_review(self) -> None:
        self.app.push_screen(Review(self._finished().draft))

    def action_names(self) -> None:
        self.app.push_screen(Pager("Variables", names_view(self.bench)))

    @flow
    async def action_external(self) -> None:
        choices = {"part": f"This part of the draft: {self.area.part}", "file": "The study file"}
        if await self.app.ask(Picker("Open in $EDITOR", choices)) == "file":
            await external_editor.edit_study(self.app)
            return
        part = self.area.part
        suffix = ".jinja" if part in PARTS[:2] else ".toml"
        text = external_editor.edit_text(self.app, self.area.text, suffix)
        self.area.set_draft(replace(self.area.draft, **{part: text}))
