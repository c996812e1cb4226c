"""The review screen: doubtful decisions by shape, audits, and changing the rules."""

from rich.console import Group as Stack
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container

from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.screens.review.reextracting import Rereading
from probedeck.console.app.shell.page import KeyBar, Page
from probedeck.console.app.shell.status import Notice, StatusBar
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Form
from probedeck.console.app.widgets.lines import Lines
from probedeck.console.app.widgets.search import search_form
from probedeck.console.app.widgets.textpane import TextPane
from probedeck.console.text import one_line, plain
from probedeck.engine.analysis.report import describe_audits
from probedeck.engine.analysis.search import Test
from probedeck.engine.runs import review
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.runs.review import AUDIT_NOTE, Group, audit_order, group_by_shape
from probedeck.errors import ProbedeckError

AUDIT_SIZE = 500


class Review(Page):
    HELP = (
        "Outputs are grouped by shape: ⟨X⟩ and ⟨Y⟩ stand for the options, and ⟨·⟩ for the item's "
        "other words. Correcting a group gives each record its own ⟨X⟩ or ⟨Y⟩.\n"
        "An audit draws from the decisions that the extractor was sure of, one at a time. If "
        "the run has a second reader, d again draws from that reader's decisions alone."
    )
    BINDINGS = [
        Binding("a", "accept", "accept", tooltip="Accept the extractor's decision"),
        Binding(
            "1", "correct(0)", "correct", key_display="1-9", tooltip="The answer is that option"
        ),
        Binding("0", "no_answer", "no answer", tooltip="The output answers nothing"),
        Binding("o", "type", "other", tooltip="Type the answer: a number, a text or an option"),
        Binding("s", "skip", "skip", tooltip="Leave it, and go on"),
        Binding("g", "scope", "group/one", tooltip="Act on whole groups, or on single records"),
        Binding("u", "undo", "undo", tooltip="Take back the last action"),
        Binding("d", "audit", "audit", tooltip="Audit a random sample of accepted decisions"),
        Binding("e", "rules", "rules", tooltip="Change the rules, and see what would change"),
        Binding("r", "reader", "reader", tooltip="Have a model read what the rules left"),
        Binding("slash", "search", "search", key_display="/", tooltip="Review what a search finds"),
        Binding("n,right", "step(1)", "next in group", tooltip="The group's next record"),
        Binding("b,left", "step(-1)", "previous in group", show=False),
        Binding("enter", "focused.choose", "record", tooltip="The record in full"),
        Binding("escape,q", "back", "back", tooltip="Clear the search, or go back"),
        *((str(number + 1), f"correct({number})") for number in range(1, 9)),
    ]

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results
        self.groups: list[Group] = []
        self.lines = Lines(self._line, "groups", " Grouping…", self._header)
        self._member = 0
        self._whole_groups, self._auditing, self._reader_only = True, False, False
        self._search: tuple[str, Test] | None = None
        self._acted_at: list[tuple[int, int]] = []

    def compose(self) -> ComposeResult:
        yield StatusBar()
        yield Notice()
        with Container(classes="halves"):
            yield self.lines
            yield TextPane("record")
        yield KeyBar()

    def on_mount(self) -> None:
        self._load()

    def _load(self) -> None:
        if not self.is_attached:  # A second reader can finish after the review has been closed.
            return
        results, rows, search, auditing = (
            self.results,
            list(self.results.rows),
            self._search,
            self._auditing,
        )

        def make() -> list[Group]:
            if auditing:
                drawn = audit_order(results)
                sample = [r for r in drawn if r.by_reader or not self._reader_only][:AUDIT_SIZE]
                return [
                    Group(record_text.said(results, r), r.reading["rule"], [r], [r.doc["options"]])
                    for r in sample
                ]
            chosen = (
                list(filter(search[1], rows)) if search and search[0] else review.doubtful(rows)
            )
            return group_by_shape(
                [r for r in chosen if r.verdict != "error"], rows, results.extractor
            )

        def show(groups: list[Group]) -> None:
            self.groups, self._member, self._acted_at = groups, 0, []
            self.lines.empty = " Nothing to review. d audits the rest."
            self.lines.show(
                len(groups), next((i for i, g in enumerate(groups) if not g.rows[0].override), 0)
            )
            self._show()

        self.app.prepare(make, show, "grouping")

    @property
    def row(self) -> Row | None:
        return self.groups[self.lines.cursor].rows[self._member] if self.groups else None

    def _header(self, width: int) -> Text:
        return Text(f"{'records':>8} {'rule':<13} output")

    def _line(self, index: int, width: int) -> Text:
        group = self.groups[index]
        settled = all(row.override for row in group.rows)
        mark = ("✓", "green") if settled else " "
        rule = record_text.cell(group.rule, 13, "cyan")
        return Text.assemble(
            mark, f"{len(group.rows):>7,} ", rule, " ", (one_line(group.shape), "dim" * settled)
        )

    def _show(self) -> None:
        row, spec = self.row, self.results.spec
        left = sum(not each.override for group in self.groups for each in group.rows)
        scope = (
            "keys act on the whole group"
            if self._whole_groups and not self._auditing
            else "keys act on one record"
        )
        self.query_one(StatusBar).set(
            ["Audit" if self._auditing else "Review", spec.settings.model],
            f"{left:,} left · {scope}",
        )
        audits = describe_audits(self.results) if self._auditing else []
        self.query_one(Notice).set([Text(audit, "cyan") for audit in audits])
        title = (
            "Random sample" + " of the reader's decisions" * self._reader_only
            if self._auditing
            else (self._search and self._search[0]) or "Doubtful, by shape"
        )
        self.lines.border_title = Text(one_line(title))
        self.lines.show(len(self.groups))
        pane = self.query_one(TextPane)
        if row is None:
            pane.border_title = ""
            pane.show("")
            return
        pane.border_title = (
            f"Record {self._member + 1:,} of {len(self.groups[self.lines.cursor].rows):,}"
        )
        # The gold stays out of sight: knowing it would sway the reading.
        keys = "  ".join(
            f"{n} {option} {self.groups[self.lines.cursor].symbol(row, option)}".rstrip()
            for n, option in enumerate(row.doc["options"][:9], 1)
        )
        view = record_text.decision_view(self.results, row, blind=True)
        pane.show(
            Stack(plain(keys, "bold cyan"), view, Text(""), record_text.exact(row.doc["prompt"]))
        )

    @on(Lines.Chosen)
    def _open_record(self) -> None:
        entries = [(self.results, row) for row in self.groups[self.lines.cursor].rows]
        self.app.push_screen(RecordScreen(entries, self._member), lambda _: self._show())

    @on(Lines.Moved)
    def _group_chosen(self) -> None:
        self._member = 0
        self._show()

    def action_step(self, step: int) -> None:
        if self.groups:
            self._member = (self._member + step) % len(self.groups[self.lines.cursor].rows)
            self._show()

    def action_scope(self) -> None:
        self._whole_groups = not self._whole_groups
        self._show()

    def action_skip(self) -> None:
        if (
            self.groups
            and not self._whole_groups
            and self._member + 1 < len(self.groups[self.lines.cursor].rows)
        ):
            self.action_step(1)
        else:
            self._member = 0
            self.lines.action_move(1)

    def action_accept(self) -> None:
        if self.row:
            self._settle(self.row.reading["answer"])

    def action_no_answer(self) -> None:
        self._settle(None)

    def action_correct(self, position: int) -> None:
        if self.row and position < len(self.row.doc["options"]):
            self._settle(self.row.doc["options"][position])

    def action_type(self) -> None:
        if (row := self.row) is None:
            return

        def read(values: dict[str, str]) -> tuple[str | None]:
            return (review.parse_answer(row, values["Answer"].strip()),)

        def typed(answer: tuple[str | None]) -> None:
            # Outputs of one shape share no number or text, as they share the place of an option.
            self._whole_groups &= bool(row.doc["options"])
            self._settle(*answer)

        self.app.open_dialog(Form("What does the output answer?", {"Answer": ""}, read), typed)

    def _settle(self, answer: str | None) -> None:
        if (row := self.row) is None:
            return
        answers = [(row, answer)]
        if self._whole_groups:
            # A record that was settled on its own is an exception, and stays one.
            everyone = self.groups[self.lines.cursor].corrected(row, answer)
            answers = [pair for pair in everyone if row.override or not pair[0].override]
        try:
            review.override(self.results, answers, AUDIT_NOTE if self._auditing else "")
        except ProbedeckError as error:
            self.app.complain(error)
            return
        self._acted_at.append((self.lines.cursor, self._member))
        self.action_skip()

    def action_undo(self) -> None:
        try:
            undone = review.undo(self.results)
        except ProbedeckError as error:
            self.app.complain(error)
            return
        self.app.tell(f"Undid {undone:,}." if undone else "There is nothing to undo.")
        if not self._acted_at:
            self._load()
            return
        cursor, self._member = self._acted_at.pop()
        self.lines.show(len(self.groups), cursor)
        self._show()

    def action_back(self) -> None:
        if self._search and self._search[0]:
            self._search = None
            self._load()
        else:
            self.dismiss()

    def action_audit(self) -> None:
        self._reader_only = self._auditing and bool(self.results.reader) and not self._reader_only
        self._auditing = self._reader_only or not self._auditing
        self._load()

    def action_search(self) -> None:
        def found(search: tuple[str, Test]) -> None:
            self._search, self._auditing = search, False
            self._load()

        self.app.open_dialog(
            search_form(self.results, self._search[0] if self._search else ""), found
        )

    def action_rules(self) -> None:
        Rereading(self.app, self.results, self._load).edit_rules()

    def action_reader(self) -> None:
        Rereading(self.app, self.results, self._load).choose_reader()
