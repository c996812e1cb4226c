"""The review screen: doubtful answers by wording, audits, other rules and a second reader."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import tomlkit
from rich.console import Group as Stack
from rich.text import Text
from textual import on
from textual.containers import Container
from textual.widget import Widget

from probedeck.console.app.keys import Key, numbered
from probedeck.console.app.screens.record import RecordScreen
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.page import Page
from probedeck.console.app.shell.pickers import ask_search, model_choices
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Confirm, Form, Picker, TextForm, question
from probedeck.console.app.widgets.item_labels import Labels
from probedeck.console.app.widgets.lines import Lines, cell
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.text import one_line, plain
from probedeck.engine.analysis.reviewing import WORDING_KEY, before_and_after
from probedeck.engine.analysis.search import search
from probedeck.engine.analysis.signing import describe_audits
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs import reextraction, review
from probedeck.engine.runs.corrections import AUDIT_NOTE
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.reextraction import Reextraction, apply_reextraction
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.runs.review import audit_order
from probedeck.engine.runs.review_groups import Group, group_by_shape
from probedeck.engine.runs.secondreader import rows_to_read
from probedeck.engine.services.secondreading import read_again
from probedeck.errors import plural
from probedeck.prompts.conversation import as_dialogue
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.study.rules import read_rules

AUDIT_SIZE = 500
CHANGES_SHOWN = 200


class Review(Page):
    HELP = (
        "Say what each output answers. The right answer is hidden, so that it cannot sway you. A "
        "correction holds in every run with the same prompt and output.\n"
        "Outputs are grouped by wording: ⟨X⟩ and ⟨Y⟩ stand for the options that they name. "
        "Correcting a group gives each record its own ⟨X⟩ or ⟨Y⟩. Any other option goes only to "
        "records whose prompts say the same of the options.\n"
        "An audit draws at random from the answers that were not doubtful. If the run has a "
        f"second reader, {Key.AUDIT} again draws from only that reader's answers."
    )
    BINDINGS = [
        Key.MARK.bind("accept", "Agree with the answer that was found", "accept"),
        *numbered("correct", "Say that the answer is that option", "correct"),
        Key.NONE.bind("no_answer", "Say that the output has no answer"),
        Key.TYPE.bind("type", "Type the answer: a number, a text or an option"),
        Key.UNDO.bind("undo", "Take back the last correction, in every run"),
        Key.SKIP.bind("skip", "Leave it, and go on"),
        Key.GROUP.bind("scope", "Act on whole groups, or on single records", "group/one"),
        Key.AUDIT.bind("audit", "Check a random sample of the answers that were not doubtful"),
        Key.RULES.bind("rules", "Edit the rules that find answers"),
        Key.MODEL.bind("reader", "Have a second model read the doubtful outputs", "second reader"),
        Key.SEARCH.bind("search", "Review what a search finds"),
        Key.NEXT.bind("step(1)", "The group's next record", "next in group"),
        Key.PREVIOUS.bind("step(-1)", label="previous in group", show=False),
        Key.OPEN.bind("focused.choose", "The record in full"),
        Key.BACK.bind("back", "Clear the search, or go back"),
    ]

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results
        self.groups: list[Group] = []
        self._labels: Labels | None = None
        self.lines = Lines(self._line, "groups", " Grouping…", self._header)
        self._member = 0
        self._whole_groups, self._auditing, self._reader_only = True, False, False
        self._query = ""
        self._acted_at: list[tuple[str, int, int]] = []
        """Each action's key, and the group and the record at which it was made."""
        self._checked_before = 0
        self._seen: tuple[int, int] | None = None
        self._outcome = -1, ""

    def body(self) -> Iterable[Widget]:
        return self.notice, Container(self.lines, TextPane("record"), classes="halves")

    def on_mount(self) -> None:
        self._load()
        self.follow(self._tick, 1.0)

    def _tick(self) -> None:
        """The run may still grow, and another console may correct it."""
        self.results.refresh()
        if self._seen and self._seen[0] < len(self.results.rows) and not self._left():
            self._load()
        elif self._seen and self._seen[1] != self.results.edits:
            self._show()

    def _grouped(self, results: Results) -> tuple[list[Group], int]:
        """With how many more were checked before."""
        rows = results.turn_rows
        if self._auditing:
            drawn = [row for row in audit_order(results) if row.by_reader or not self._reader_only]
            return [
                Group(record_text.said(results, r), r.reading["rule"], [r], [[]])
                for r in drawn[:AUDIT_SIZE]
            ], 0
        query = self._query
        chosen, done = (search(query, results), 0) if query else review.to_check(results, rows)
        chosen = [row for row in chosen if row.verdict != "error"]
        return group_by_shape(chosen, results.extractor), done

    @flow
    async def _load(self) -> None:
        if not self.is_attached:  # A second reader can finish after the review has been closed.
            return
        self._seen, still = None, self.results.snapshot()
        found = await self.app.prepare(partial(self._grouped, still), "grouping")
        (self.groups, self._checked_before), self._acted_at = found, []
        docs = [group.rows[0].doc for group in self.groups]
        # An audit lists single records. Their factors could give the gold away.
        self._labels = Labels(docs, with_factors=False) if self._auditing else None
        self._seen, self.lines.empty = (len(still.rows), -1), " Nothing is left to check."
        self._outcome = -1, ""
        self._go_on(0)

    def _is_checked(self, row: Row) -> bool:
        """An audit passes over nothing that was corrected elsewhere, or it would miss errors."""
        if self._auditing:
            return review.is_audited(row)
        return row.override is not None and row not in self.results.disputed

    def _left(self) -> list[tuple[int, int]]:
        rows = ((g, m, row) for g, own in enumerate(self.groups) for m, row in enumerate(own.rows))
        return [(group, member) for group, member, row in rows if not self._is_checked(row)]

    def _go_on(self, group: int, member: int = 0) -> None:
        """To the next record that is left, from this one on."""
        left = self._left() or [(min(group, max(0, len(self.groups) - 1)), 0)]
        group, self._member = next((each for each in left if each >= (group, member)), left[0])
        self.lines.show(len(self.groups), group)
        self._show()

    @property
    def group(self) -> Group:
        return self.groups[self.lines.cursor]

    @property
    def row(self) -> Row | None:
        return self.group.rows[self._member] if self.groups else None

    def _header(self, width: int) -> Text:
        first = f"  {'item':<{width * 2 // 5}}" if self._labels else f"{'records':>8}"
        return Text(f"{first} {'rule':<13} output")

    def _line(self, index: int, width: int) -> Text:
        group = self.groups[index]
        settled = all(map(self._is_checked, group.rows))
        mark = ("✓", "green") if settled else " "
        rule = cell(group.rule, 13, "cyan")
        shape = one_line(group.shape), "dim" if settled else ""
        labels, doc = self._labels, group.rows[0].doc
        first = labels.of(doc, width * 2 // 5) if labels else f"{len(group.rows):>6,}"
        return Text.assemble(mark, " ", first, " ", rule, " ", shape)

    def _show(self) -> None:
        row, model, pane = self.row, self.results.spec.settings.model, self.query_one(TextPane)
        left, edits = len(self._left()), self.results.edits
        total = self._checked_before + sum(len(group.rows) for group in self.groups)
        self._seen = self._seen and (self._seen[0], edits)
        name, title, audits = "Review", self._query or "Doubtful answers, grouped by wording", []
        if self._auditing:
            name, title, audits = "Audit", "Random sample", describe_audits(self.results)
            title += " of the second reader's answers" if self._reader_only else ""
        self.status.set([name, model], f"{total - left:,} of {total:,} checked")
        if not left and self._outcome[0] != edits:
            self._outcome = edits, ""
            self._sum_up()
        said = [*audits, self._question(row)] if left and row else [*audits, *self._ending()]
        self.notice.set([plain(line, "cyan") for line in said if line])
        self.lines.border_title = Text(one_line(title))
        self.lines.border_subtitle = WORDING_KEY * any("⟨X" in g.shape for g in self.groups)
        self.lines.show(len(self.groups))
        if row is None:
            pane.border_title = ""
            pane.show("")
            return
        turn = f", turn {row.doc['turn']}" if "turn" in row.doc else ""
        pane.border_title = Text(f"Record {self._member + 1:,} of {len(self.group.rows):,}{turn}")
        # The gold stays out of sight: knowing it would sway the reading.
        keys = "  ".join(
            f"{n} {option} {self.group.symbol(row, option)}".rstrip()
            for n, option in enumerate(row.doc["options"][:9], 1)
        )
        view = record_text.decision_view(self.results, row, blind=True)
        prompt = record_text.exact(as_dialogue(row.doc))
        others = self.group.others(row) if self._whole_groups else []
        also = [plain(f"also: {record_text.said(self.results, each)}", "dim") for each in others]
        pane.show(Stack(plain(keys, "bold cyan"), *also, view, Text(""), prompt))

    def _question(self, row: Row) -> str:
        how = "Press its number" if row.doc["options"] else f"{Key.TYPE} types it"
        text = f"What does the output answer? {how}, {Key.NONE} for none, or {Key.MARK} to agree."
        if row in self.results.disputed:
            text += " Another run has a different correction, and yours replaces both."
        if self._whole_groups and (size := len(self.group.rows)) > 1:
            text += f" It holds for all {size:,} with this wording; {Key.GROUP} takes each alone."
        return text

    def _ending(self) -> list[str]:
        more = "" if self._auditing else f" {Key.AUDIT} checks a random sample of the others."
        return [self._outcome[1], f"All checked: {Key.BACK} goes back.{more}"]

    @flow
    async def _sum_up(self, is_closed: bool = False) -> None:
        still = self.results.snapshot()
        text = await self.app.background(partial(before_and_after, still))
        if is_closed:
            self.app.tell(text)
        elif self.is_attached and self._outcome[0] == still.edits:
            self._outcome = still.edits, text
            self._show()

    @on(Lines.Chosen)
    def _open_record(self) -> None:
        entries = [(self.results, row) for row in self.group.rows]
        self.app.push_screen(RecordScreen(entries, self._member, True), lambda _: self._show())

    @on(Lines.Moved)
    def _group_chosen(self) -> None:
        self._member = 0
        self._show()

    def action_step(self, step: int) -> None:
        if self.groups:
            self._member = (self._member + step) % len(self.group.rows)
            self._show()

    def action_scope(self) -> None:
        self._whole_groups = not self._whole_groups
        self._show()

    def action_skip(self) -> None:
        if self.groups and not self._whole_groups and self._member + 1 < len(self.group.rows):
            self.action_step(1)
        else:
            self._member = 0
            self.lines.action_move(1)

    def action_accept(self) -> None:
        if self.row:
            self._settle(self.row.answer)

    def action_no_answer(self) -> None:
        self._settle(None)

    def action_correct(self, position: int) -> None:
        if self.row and position < len(self.row.doc["options"]):
            self._settle(self.row.doc["options"][position])

    @flow
    async def action_type(self) -> None:
        if (row := self.row) is None:
            return

        def read(typed: dict[str, str]) -> list[str | None]:
            return [review.parse_answer(row, typed["Answer"].strip())]

        (answer,) = await self.app.ask(Form("What does the output answer?", {"Answer": ""}, read))
        self._settle(answer)

    def _settle(self, answer: str | None) -> None:
        if (row := self.row) is None:
            return
        answers = [(row, answer)]
        if self._whole_groups:
            # A record that was checked on its own is an exception, and stays one.
            everyone, again = self.group.corrected(row, answer), self._is_checked(row)
            answers = [pair for pair in everyone if again or not self._is_checked(pair[0])]
            if others := len(self.group.rows) - len(everyone):
                self.app.tell(f"That answer may not hold for {others:,} of this group, which stay.")
        key = review.override(self.results, answers, AUDIT_NOTE if self._auditing else "")
        self._acted_at.append((key, self.lines.cursor, self._member))
        self._go_on(self.lines.cursor, self._member)

    def action_undo(self) -> None:
        if not self._acted_at:
            undone = plural(count := review.undo(self.results), "record")
            self.app.tell(f"Undid {undone}, in every run." if count else "Nothing is left to undo.")
            self._load()
            return
        key, cursor, self._member = self._acted_at.pop()
        undone = plural(review.undo(self.results, key), "record")
        self.lines.show(len(self.groups), cursor)
        self._show()
        self.app.tell(f"Undid your decision on {undone} of this group, in every run.")

    def action_back(self) -> None:
        if self._query:
            self._query = ""
            self._load()
        else:
            self.dismiss()
            self._sum_up(is_closed=True)

    def action_audit(self) -> None:
        self._reader_only = self._auditing and bool(self.results.reader) and not self._reader_only
        self._auditing = self._reader_only or not self._auditing
        self._load()

    @flow
    async def action_search(self) -> None:
        found = await ask_search(self.app, self._query, self.results)
        self._query, self._auditing = found.query, False
        self._load()

    @flow
    async def action_rules(self) -> None:
        await edit_rules(self.app, self.results)
        self._load()
        await share_rules(self.app, self.results)

    @flow
    async def action_reader(self) -> None:
        await use_reader(self.app, self.results)
        self._load()


async def edit_rules(app: Shell, results: Results) -> None:
    rules = results.extractor.rules
    names = ["patterns", "stop", "aliases", "cues"]
    if any(row.doc.get("kind") == "text" for row in results.turn_rows):
        names.insert(0, "match")
    table = {"rules": rules.order} | {name: getattr(rules, name) for name in names}
    text = tomlkit.dumps({"extraction": table})
    form = TextForm("Extraction rules", text, lambda typed: read_rules(Source("The rules", typed)))
    preview = partial(reextraction.preview_fix, results, await app.ask(form))
    await _offer(app, results, await app.compute(preview, "reading"))


async def share_rules(app: Shell, results: Results) -> None:
    if not reextraction.can_share(results):
        app.tell("These rules hold for this run alone: it has no study file of yours.")
        return
    preview = partial(reextraction.preview_sharing, app.session.store, results)
    sharing = await app.compute(preview, "reading the study's runs")
    await app.ask(Confirm("Give these rules to the study and its runs?", plain(str(sharing))))
    await app.prepare(partial(reextraction.share, sharing), "saving")
    results.refresh()
    app.tell("The study file now has these rules.")


async def use_reader(app: Shell, results: Results) -> None:
    store = app.session.store
    if not (rows := await app.prepare(partial(rows_to_read, results, _as_it_is(results)))):
        app.tell("No output is doubtful, so a second reader has nothing to read.")
        return
    title = f"A model to read {plural(len(rows), 'doubtful output')}"
    name = await app.ask(Picker(title, await app.prepare(partial(model_choices, store)), free=True))
    if (settings := Settings(name)).provider == "local":
        settings = replace(settings, device=app.session.settings.device)
    else:
        # Never a bundle's server, which could send this user's key to a stranger.
        used = (s.settings for _, s in described(reversed(store.runs())) if not s.unbundled)
        last = next((each.base_url or "" for each in used if each.model == name), "")
        dialog = question("The reader's server", last, "Leave it empty for the provider's own.")
        settings = replace(settings, base_url=await app.ask(dialog) or None)
    work = partial(read_again, store, results, _as_it_is(results), settings, app.approve)
    read = await app.background(work, "second reader")
    # The rules may have been edited while the model was reading.
    await _offer(app, results, replace(_as_it_is(results), opinions=read.opinions, note=read.note))


def _as_it_is(results: Results) -> Reextraction:
    return Reextraction(results.extractor.rules, [], results.turn_rows, fixed=results.rules_fixed)


async def _offer(app: Shell, results: Results, plan: Reextraction) -> None:
    changed = plan.changed_rows()
    lines = [
        one_line(f"{row.reading['answer'] or '–'} → {new['answer'] or '–'}  ", 60)
        + record_text.said(results, row)[:60]
        for row, new in changed[:CHANGES_SHOWN]
    ]
    title = f"{plural(len(changed), 'answer')} would change. Apply?"
    text = "\n\n".join(filter(None, [plan.note, "\n".join(lines)]))
    await app.ask(Confirm(title, Text(text or "None.")))
    apply_reextraction(results, plan)
