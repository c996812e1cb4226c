"""The playground: any text put to a model, and its answer as it is written."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from rich.console import Group, RenderableType
from rich.text import Text
from textual import events, on
from textual.message import Message
from textual.widget import Widget

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.editor.screen import Editor
from probedeck.console.app.screens.main.studies import open_editor
from probedeck.console.app.shell.app import flow
from probedeck.console.app.shell.page import Page, Start
from probedeck.console.app.shell.pickers import MODEL_TITLE, model_choices
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Area, Picker, TextForm
from probedeck.console.app.widgets.settings_form import options_form
from probedeck.console.app.widgets.text_panes import Pager, Reader
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line, plain, short_path
from probedeck.console.token_views import draw_tokens
from probedeck.engine.core.settings import Settings
from probedeck.engine.services.playground import (
    MAX_NEW_TOKENS,
    Answer,
    Playground,
    as_template,
    exchanges_in,
)
from probedeck.errors import InputError, plural

KEPT = 20
_ENDINGS = {"length": f"cut off at the limit: {Key.SETTINGS} raises it", None: "stopped"}


class Prompt(Area):
    class Sent(Message):
        """Enter was pressed."""

    def on_key(self, event: events.Key) -> None:
        if event.key in ("enter", "ctrl+j"):
            event.prevent_default().stop()
            self.post_message(self.Sent()) if event.key == "enter" else self.insert("\n")


def _exchange(answer: Answer) -> RenderableType:
    response, prompt = answer.response, answer.prompt
    shown = f"…{prompt[-300:]}" if len(prompt) > 300 else prompt
    parts = [Text("↳ " if answer.after else "› ", "bold cyan") + record_text.exact(shown)]
    parts[0].stylize("dim", 2)
    if response.get("thinking"):
        parts.append(plain(response["thinking"], "italic dim"))
    reply = plain(answer.prefill, "underline"), plain(response.get("output", ""))
    parts.append(Text.assemble(*reply, (record_text.END if answer.ended else "▌", "dim")))
    if not answer.model:
        return Group(*parts, "")
    parts += [plain(f"⚠ {in_console(warning)}", "yellow") for warning in answer.warnings]
    if "error" in response:
        parts.append(plain(in_console(response["error"]), "red"))
    ending = _ENDINGS.get(response.get("finish")) if answer.ended else answer.activity
    facts = [short_path(answer.model), plural(answer.tokens, "token"), ending]
    return Group(*parts, plain(" · ".join(filter(None, facts)) + "\n", "dim cyan"))


class PlaygroundScreen(Page):
    AUTO_FOCUS = "Prompt"
    HELP = (
        f"Each prompt is sent alone. After {Key.CONVERSE}, prompts carry on the conversation, and "
        "↳ marks them. They go ahead of any long run, and nothing is stored."
    )
    WHILE_TYPING = [
        Key.OPEN.bind("send", label="send"),
        Key.NEW_LINE.bind(""),
        Key.CONVERSE.bind("converse"),
        Key.BACK.bind("leave", label="stop typing, for more"),
    ]
    BINDINGS = [
        Key.TYPE.bind("write", "Type a prompt"),
        Key.OPEN.bind("send", "Send the prompt again", "send again"),
        Key.MODEL.bind("model", "Choose another model, or a finetune's checkpoint"),
        Key.EDIT.bind("template", "Open the conversation in the editor, as a template"),
        Key.UNDO.bind("take_back", "Drop the last exchange, to ask again"),
        Key.SETTINGS.bind("options", "Change the token limit, temperature and other settings"),
        Key.ADD.bind("add", "Set a system prompt, or start the next reply for the model"),
        Key.CONVERSE.bind("converse", "Hold a conversation, or stop doing so", priority=True),
        Key.TOKENS.bind("tokens", "Show the prompt's tokens, and the likeliest next ones"),
        Key.BACK.bind("leave", "Stop the model, stop typing, or go back"),
        Key.COPY.bind("copy", "Copy the last answer"),
    ]

    def __init__(self, start: Start) -> None:
        super().__init__()
        # A study's limit is cut to its options, which would end most answers here too soon.
        limit = max(start.settings.max_new_tokens or 0, MAX_NEW_TOKENS)
        self.settings = replace(
            start.settings.for_mode("generate"), max_new_tokens=limit, until=None
        )
        self.start, self.system, self.prefill = start, start.request.system, start.request.prefill
        self.area = Prompt(start.request.prompt, id="prompt", classes="pane")
        self.answers = exchanges_in(start.request)
        self.converses = bool(self.answers)
        self._playground = Playground(self.session.store, self.app.approve)
        self._drawn: object = []
        self._title = ""

    def body(self) -> Iterable[Widget]:
        hint = Text("Type a prompt, and press enter.", "dim")
        return Reader("answers", "Playground", hint), self.area

    def on_mount(self) -> None:
        self.area.select_all()  # Typing replaces the prompt that came along; an arrow keeps it.
        self._show()
        self.follow(self._show, 0.05)

    def on_unmount(self) -> None:
        for answer in self.answers:
            answer.stop.set()

    @property
    def typing(self) -> bool:
        return self.focused is self.area

    @property
    def _writing(self) -> Answer | None:
        return next((answer for answer in self.answers if not answer.ended), None)

    @property
    def _last(self) -> Answer | None:
        """The latest exchange that can be carried on."""
        return next((each for each in self.answers[::-1] if "error" not in each.response), None)

    def _next(self) -> Answer:
        after = self._last if self.converses else None
        return Answer(self.area.text, self.system, self.settings.model, after, self.prefill)

    def _show(self) -> None:
        title = "Next turn of the conversation" if self.converses else "Prompt"
        title += f" · the reply starts “{one_line(self.prefill, 24)}”" if self.prefill else ""
        if title != self._title:
            self._title, self.area.border_title = title, Text(title)
        settings, spent = self.settings, self._playground.spent
        parts = ["playground", settings.model, f"temperature {settings.temperature:g}"]
        state = "writing…" if self._writing else f"${spent:.4f}" if spent else ""
        self.status.set([*parts, self.system and "system prompt"], state)
        now = [(id(a), a.tokens, a.activity, a.ended, len(a.warnings)) for a in self.answers]
        if now != self._drawn:
            self._drawn, pane = now, self.query_one(Reader)
            following = pane.is_vertical_scroll_end
            pane.show(Group(*map(_exchange, self.answers)))
            if following:
                pane.scroll_end(animate=False)

    @on(Prompt.Sent)
    @flow
    async def action_send(self) -> None:
        if not self.area.text:
            return
        if self._writing:
            self._writing.stop.set()
        answer = self._next()
        self.answers = [*self.answers[1 - max(KEPT, len(answer.thread)) :], answer]
        self.prefill = "" if self.converses else self.prefill
        self.area.select_all()
        self.query_one(Reader).scroll_end(animate=False, immediate=True)
        self._show()
        try:
            await self.background(partial(self._playground.ask, answer, self.settings))
        finally:
            answer.stop.set()

    def action_converse(self) -> None:
        self.converses = not self.converses
        self._show()

    def action_take_back(self) -> None:
        if self.answers:
            (last := self.answers.pop()).stop.set()
            self.area.text, self.prefill = last.prompt, last.prefill
            self._use(self.settings)
            self.area.select_all()

    @flow
    async def action_add(self) -> None:
        parts, ask = {"system": "System prompt", "prefill": "The reply starts"}, self.app.ask
        part = await ask(Picker("Add", parts))
        if part == "system":
            self.system = await ask(TextForm(parts[part], self.system or "", str)) or None
        else:
            self.prefill = await ask(TextForm(parts[part], self.prefill, str))
        self._use(self.settings)

    @flow
    async def action_template(self) -> None:
        if not (self._last and self._last.model):
            raise InputError("There is no conversation yet. Send a prompt first.")
        start, app = self.start, self.app
        made = as_template(
            self._last, start.request, start.draft, start.turn, self.session.study.names
        )
        editor = next((each for each in app.screen_stack if isinstance(each, Editor)), None)
        if not editor:
            await open_editor(app, made)
            return
        await editor.take(made)
        while app.screen is not editor:
            app.pop_screen()

    def action_write(self) -> None:
        self.area.focus()

    def action_leave(self) -> None:
        if self._writing:
            self._writing.stop.set()
        elif self.typing:
            self.query_one(Reader).focus()
        else:
            self.dismiss()

    def _use(self, settings: Settings) -> None:
        self.settings = settings
        self._show()
        self.set_focus(self.area)

    @flow
    async def action_model(self) -> None:
        name = await self.app.ask(Picker(MODEL_TITLE, model_choices(self.session.store), free=True))
        self._use(self.settings.for_model(name).checked())

    @flow
    async def action_options(self) -> None:
        of_scores = [n for n, each in Settings.declared().items() if not each.fits_mode("generate")]
        form = options_form(self.settings, None, ("sample", "mode", "repeats", "until", *of_scores))
        self._use((await self.app.ask(form))[0])

    @flow
    async def action_tokens(self) -> None:
        look = partial(self._playground.look, self._next().request, self.settings)
        seen = await self.app.compute(look, "asking the model")
        self.app.push_screen(Pager("What the model sees", draw_tokens(seen)))

    def action_copy(self) -> None:
        if self.answers:
            self.app.copy(self.answers[-1].response.get("output", ""))
