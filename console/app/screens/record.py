"""One record in full: the exact prompt, the whole output, and how it was read."""

from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.text import Text
from textual.widget import Widget

from probedeck.console.app.keys import Key, numbered
from probedeck.console.app.shell.app import flow
from probedeck.console.app.shell.page import Page, Start
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Picker, question
from probedeck.console.app.widgets.record_columns import split_thinking
from probedeck.console.app.widgets.text_panes import Reader
from probedeck.console.text import one_line, plain
from probedeck.engine.runs import review
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.services.versions import draft_of
from probedeck.errors import InputError, plural
from probedeck.prompts.conversation import as_dialogue
from probedeck.prompts.item import spell

PROMPT_LINES, PROMPT_LENGTH = 8, 600
"""A longer prompt opens folded to its end, so that the output is in sight."""


def _heading(title: str, note: str = "") -> Rule:
    text = Text.assemble((title, "bold"), (note and f"  {note}", "dim"))
    return Rule(text, align="left", style="dim")


def _has_answer(row: Row) -> bool:
    """Or could have: whether there is something to read, and so to correct."""
    return row.verdict != "error" and row.item.kind != "passage"


def _ending(prompt: str) -> str:
    return "\n".join(prompt.split("\n")[-PROMPT_LINES:])[-PROMPT_LENGTH:]


def _given(row: Row) -> str:
    return row.doc.get("model_input") or as_dialogue(row.doc)


def _news(before: Row, row: Row) -> list[RenderableType]:
    """What the template said between two of the model's turns."""
    known, earlier = len(before.doc.get("earlier", ())), row.doc.get("earlier", [])
    if len(earlier) > known:
        text = as_dialogue({**row.doc, "earlier": earlier[known + 2 :]})
    else:  # The same reply goes on.
        said = before.doc.get("prefill", "") + before.doc.get("output", "")
        text = row.doc.get("prefill", "").removeprefix(said)
    return [
        _heading("Then", f"{Key.ZOOM} unfolds all that it read"),
        record_text.exact(text, whole=True),
    ]


def _summary(row: Row, chosen: bool, blind: bool) -> Text:
    mark, colour = record_text.MARKS[row.verdict]
    verdict, gold = ("", None) if blind else (f"{mark} {row.verdict}", row.doc["gold"])
    turn = f"{'▸' if chosen else ' '}{row.doc['turn']} " if "turn" in row.doc else ""
    summary = Text.assemble(one_line(turn), (verdict, f"bold {colour}"))
    by = " (corrected)" if row.overridden else " (second reader)" if row.by_reader else ""
    answer = (row.answer or "no answer") + by if _has_answer(row) else None
    for name, value in (("read as", answer), ("gold", gold)):
        summary += Text.assemble((f"  {name} ", "dim"), one_line(value, 80)) if value else ""
    return summary


class RecordScreen(Page):
    AUTO_FOCUS = "Reader"
    HELP = (
        "«» enclose the part of the output that was read as the answer. A correction holds in "
        "every run with the same prompt and output. In a conversation, it is for the turn that ▸ "
        "marks."
    )
    BINDINGS = [
        Key.BACK.bind("dismiss"),
        Key.RIGHT.bind("step(1)", "The next record", "next", priority=True),
        Key.LEFT.bind("step(-1)", "The previous record", "previous", show=False, priority=True),
        Key.NEXT.bind("step(1)", "The next match or record", "next match", show=False),
        Key.PREVIOUS.bind("step(-1)", "The previous match or record", "previous match", show=False),
        *numbered("option", "Say that the answer is that option", "correct"),
        Key.NONE.bind("no_answer", "Say that the output has no answer"),
        Key.TYPE.bind("type", "Type what the answer is"),
        Key.UNDO.bind("clear", "Take this output's correction back, in every run"),
        Key.PART.bind("turn", "Choose the turn to correct", "next turn", priority=True),
        Key.SEARCH.bind("focused.search", "Find text"),
        Key.ZOOM.bind("fold", "Unfold or fold a long prompt, and the thinking", "unfold"),
        Key.COPY.bind("copy", "Copy the output"),
        Key.SAVE.bind("save", "Save the output to a file"),
    ]

    def __init__(
        self, entries: Sequence[tuple[Results, Row]], index: int, blind: bool = False
    ) -> None:
        """`blind` hides the gold, and whatever gives it away."""
        super().__init__()
        self.entries, self.index, self._blind = entries, index, blind
        self._unfolded = False
        self._turn = -1

    def body(self) -> Iterable[Widget]:
        return self.notice, Reader("record")

    def on_mount(self) -> None:
        self._show()
        self.follow(self._tick, 1.0)

    def _tick(self) -> None:
        """Another console may correct it."""
        before = [row.override for row in self.turns]
        if self.results.refresh() and before != [row.override for row in self.turns]:
            self._show()

    @property
    def results(self) -> Results:
        return self.entries[self.index][0]

    @property
    def turns(self) -> list[Row]:
        return self.entries[self.index][1].all_turns

    @property
    def row(self) -> Row:
        """The chosen turn, on which the keys act."""
        return self.turns[self._turn % len(self.turns)]

    def idle_keys(self) -> set[Key]:
        row, turns = self.row, self.turns
        is_long = turns[1:] or _ending(_given(row)) != _given(row)
        useful = {
            Key.ZOOM: is_long or split_thinking(row.doc)[0],
            Key.PART: turns[1:],
            Key.UNDO: row.override,
            Key.NUMBERED: _has_answer(row) and row.doc["options"],
            **dict.fromkeys((Key.TYPE, Key.NONE), _has_answer(row)),
        }
        return {key for key, heeded in useful.items() if not heeded}

    def playground_start(self) -> Start:
        spec = self.results.spec
        own = spec.kind == "run" and not spec.unbundled
        draft = draft_of(spec) if own and spec.source else None
        return Start.of(self.row.item, spec.settings if own else self.session.settings, draft)

    def _show(self) -> None:
        results, row, turns = self.results, self.row, self.turns
        place = f"record {self.index + 1:,} of {len(self.entries):,}"
        self.status.set([results.spec.study, results.label], place)
        lines = [_summary(each, bool(turns[1:]) and each is row, self._blind) for each in turns]
        options = "  ".join(f"{n} {o[:40]}" for n, o in enumerate(row.doc["options"], 1))
        self.notice.set([*lines, plain(options, "cyan")] if options else lines)
        parts: list[RenderableType] = []
        for before, turn in zip([None, *turns], turns, strict=False):
            parts += _news(before, turn) if before and not self._unfolded else self._prompt(turn)
            parts += self._output(results, turn)
        factors = "  ".join(f"{name}={spell(level)}" for name, level in row.factors.items())
        self.query_one(Reader).show(Group(*parts, plain("" if self._blind else factors, "dim")))
        self.key_bar.refresh()

    def _prompt(self, row: Row) -> list[RenderableType]:
        doc, prompt = row.doc, _given(row)
        ending = _ending(prompt)
        parts: list[RenderableType] = []
        if doc.get("system") and not doc.get("model_input"):
            parts += [_heading("System prompt"), record_text.exact(doc["system"], whole=True)]
        if self._unfolded or ending == prompt:
            return [*parts, _heading("Prompt"), record_text.exact(prompt, whole=True)]
        hidden = plural(len(prompt) - len(ending), "more character")
        note = f"the end only: {Key.ZOOM} unfolds {hidden}"
        return [*parts, _heading("Prompt", note), record_text.exact(ending)]

    def _output(self, results: Results, row: Row) -> list[RenderableType]:
        doc, parts = row.doc, list[RenderableType]()
        thinking, reply = split_thinking(doc)
        if thinking and self._unfolded:
            parts += [_heading("Thinking", f"{Key.ZOOM} folds it"), plain(thinking, "italic")]
        elif thinking:
            parts.append(
                _heading("Thinking", f"{Key.ZOOM} unfolds {plural(len(thinking.split()), 'word')}")
            )
        if "output" in doc:
            start = len(doc["output"]) - len(reply)
            output = record_text.marked_output(doc["output"], results.decision(row), start)
            parts += [_heading("Output", doc.get("turn", "")), output]
        steps = record_text.decision_view(results, row, self._blind, with_output=False)
        return [*parts, _heading("Reading", doc.get("turn", "")), steps]

    def action_step(self, step: int) -> None:
        self.index = max(0, min(self.index + step, len(self.entries) - 1))
        self._show()
        self.query_one(Reader).scroll_home(animate=False)

    def action_turn(self) -> None:
        self._turn += 1
        self._show()

    def action_fold(self) -> None:
        self._unfolded = not self._unfolded
        self._show()

    def _correctable(self) -> Row:
        if not _has_answer(row := self.row):
            what = "An error" if row.verdict == "error" else "A passage"
            raise InputError(f"{what} has no answer to correct.")
        return row

    def _settle(self, answer: str | None) -> None:
        review.override(self.results, [(self._correctable(), answer)])
        self._show()

    def action_option(self, position: int) -> None:
        if position < len(options := self.row.doc["options"]):
            self._settle(options[position])

    def action_no_answer(self) -> None:
        self._settle(None)

    @flow
    async def action_type(self) -> None:
        row = self._correctable()
        if options := row.doc["options"]:
            choices = {option: option for option in options} | {"": "(no answer)"}
            self._settle(await self.app.ask(Picker("The answer is", choices)) or None)
        else:
            dialog = question("The answer is", row.answer or "", "Leave it empty for no answer.")
            self._settle(review.parse_answer(row, await self.app.ask(dialog)))

    def action_clear(self) -> None:
        if self.row.override:
            review.clear(self.results, [self.row])
            self._show()

    def action_copy(self) -> None:
        self.app.copy(record_text.copied_text(self.row))

    def action_save(self) -> None:
        self.app.offer_to_save("output.txt", record_text.copied_text(self.row))
