"""The review screen: doubtful decisions by shape, audits, and changing the rules."""

from functools import partial

import tomlkit
from rich.console import Group as Stack
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container

from probedeck.console.app import records
from probedeck.console.app.dialogs import Confirm, TextForm
from probedeck.console.app.lines import Lines
from probedeck.console.app.page import KeyBar, Page
from probedeck.console.app.searching import search_form
from probedeck.console.app.sheet import Sheet
from probedeck.console.app.status import Notice, StatusBar
from probedeck.console.text import one_line, plain
from probedeck.engine import review
from probedeck.engine.audit import AUDIT_NOTE, audit_order, audit_summary, describe_audit
from probedeck.engine.results import Results, Row
from probedeck.engine.search import Test
from probedeck.engine.shapes import Group, group_by_shape
from probedeck.errors import ProbedeckError
from probedeck.prompts.rules import Rules, read_rules
from probedeck.prompts.source import Source

AUDIT_SIZE = 500
CHANGES_SHOWN = 200


class Review(Page):
    HELP = (
        "Outputs are grouped by shape: ⟨X⟩ and ⟨Y⟩ stand for the options, and ⟨·⟩ for the item's "
        "other words. Correcting a group gives each record its own ⟨X⟩ or ⟨Y⟩.\n"
        "An audit draws from the decisions that the extractor was sure of, one at a time."
    )
    BINDINGS = [
        Binding("a", "accept", "accept", tooltip="Accept the extractor's decision"),
        Binding(
            "1", "correct(0)", "correct", key_display="1-9", tooltip="The answer is that option"
        ),
        Binding("0", "no_answer", "no answer", tooltip="The output answers nothing"),
        Binding("s", "skip", "skip", tooltip="Leave it, and go on"),
        Binding("g", "scope", "group/one", tooltip="Act on whole groups, or on single records"),
        Binding("u", "undo", "undo", tooltip="Take back the last action"),
        Binding("d", "audit", "audit", tooltip="Audit a random sample of accepted decisions"),
        Binding("e", "rules", "rules", tooltip="Change the rules, and see what would change"),
        Binding("slash", "search", "search", key_display="/", tooltip="Review what a search finds"),
        Binding("n,right", "step(1)", "next in group", tooltip="The group's next record"),
        Binding("b,left", "step(-1)", "previous in group", show=False),
        Binding("escape,q", "dismiss", "back"),
        *((str(number + 1), f"correct({number})") for number in range(1, 9)),
    ]

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results
        self.groups: list[Group] = []
        self.lines = Lines(self._line, "groups", " Grouping…", self._group_chosen)
        self._member = 0
        self._whole_groups, self._auditing = True, False
        self._search: tuple[str, Test] | None = None
        self._acted_at: list[tuple[int, int]] = []

    def compose(self) -> ComposeResult:
        yield StatusBar()
        yield Notice()
        with Container(classes="halves"):
            yield self.lines
            yield Sheet("record")
        yield KeyBar()

    def on_mount(self) -> None:
        self._load()

    def _load(self) -> None:
        results, rows, search, auditing = (
            self.results,
            list(self.results.rows),
            self._search,
            self._auditing,
        )

        def make() -> list[Group]:
            if auditing:
                sample = audit_order(results)[:AUDIT_SIZE]
                return [
                    Group(records.said(results, r), r.reading["rule"], [r], [r.doc["options"]])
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

        self.background(make, show)

    @property
    def row(self) -> Row | None:
        return self.groups[self.lines.cursor].rows[self._member] if self.groups else None

    def _line(self, index: int, width: int) -> Text:
        group = self.groups[index]
        settled = all(row.override for row in group.rows)
        mark = ("✓", "green") if settled else " "
        rule = records.cell(group.rule, 13, "cyan")
        return Text.assemble(
            mark, f"{len(group.rows):>7,} ", rule, " ", (one_line(group.shape), "dim" * settled)
        )

    def _show(self) -> None:
        row, spec = self.row, self.results.folder.spec
        left = sum(not each.override for group in self.groups for each in group.rows)
        scope = (
            "keys act on the whole group"
            if self._whole_groups and not self._auditing
            else "keys act on one record"
        )
        self.query_one(StatusBar).set(
            ["Audit" if self._auditing else "Review", spec["settings"]["model"]],
            f"{left:,} left · {scope}",
        )
        audit = audit_summary(self.results) if self._auditing else None
        self.query_one(Notice).set([Text(describe_audit(audit), "cyan")] if audit else [])
        title = (
            "Random sample"
            if self._auditing
            else (self._search and self._search[0]) or "Doubtful, by shape"
        )
        self.lines.border_title = Text(one_line(title))
        self.lines.show(len(self.groups))
        pane = self.query_one(Sheet)
        if row is None:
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
        view = records.decision_view(self.results, row, blind=True)
        pane.show(Stack(plain(keys, "bold cyan"), view, Text(""), records.exact(row.doc["prompt"])))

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
            self.deck.complain(error)
            return
        self._acted_at.append((self.lines.cursor, self._member))
        self.action_skip()

    def action_undo(self) -> None:
        try:
            undone = review.undo(self.results)
        except ProbedeckError as error:
            self.deck.complain(error)
            return
        self.deck.tell(f"Undid {undone:,}." if undone else "There is nothing to undo.")
        if not self._acted_at:
            self._load()
            return
        cursor, self._member = self._acted_at.pop()
        self.lines.show(len(self.groups), cursor)
        self._show()

    def action_audit(self) -> None:
        self._auditing = not self._auditing
        self._load()

    def action_search(self) -> None:
        def found(search: tuple[str, Test]) -> None:
            self._search, self._auditing = search, False
            self._load()

        self.deck.open_dialog(
            search_form(self.results, self._search[0] if self._search else ""), found
        )

    def action_rules(self) -> None:
        rules = self.results.extractor.rules
        table = {
            "rules": rules.order,
            "patterns": rules.patterns,
            "stop": rules.stop,
            "aliases": rules.aliases,
        }

        def read(text: str) -> Rules:
            source = Source("The rules", text)
            return read_rules(
                source, source.expect(("extraction",), source.parse().get("extraction", {}), dict)
            )

        def preview(changed: Rules) -> None:
            self.deck.tell("Reading every output again…")
            self.deck.background(
                partial(review.preview_reextraction, self.results, changed), self._offer
            )

        self.deck.open_dialog(
            TextForm("Extraction rules", tomlkit.dumps({"extraction": table}), read), preview
        )

    def _offer(self, plan: review.Reextraction) -> None:
        changed = [
            (row, new) for row, new in plan.changes if new["answer"] != row.reading["answer"]
        ]
        lines = [
            one_line(f"{row.reading['answer']} → {new['answer']}  ", 60)
            + records.said(self.results, row)[:60]
            for row, new in changed[:CHANGES_SHOWN]
        ]

        def apply(_: bool) -> None:
            review.apply_reextraction(self.results, plan)
            self._load()

        title = f"{len(changed):,} answers would change. Apply?"
        self.deck.open_dialog(Confirm(title, Text("\n".join(lines) or "None.")), apply)
