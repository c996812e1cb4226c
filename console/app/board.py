"""The main screen: template, live outputs, extraction and accuracy, linked."""

import shlex
from contextlib import suppress
from functools import partial

from rich.console import Group
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.widgets import Static

from probedeck.console.app import boardkeys, choosing, records
from probedeck.console.app.arriving import come_back
from probedeck.console.app.boardkeys import PANES
from probedeck.console.app.dialogs import Confirm
from probedeck.console.app.lines import Lines
from probedeck.console.app.page import KeyBar, Page, refresh_seconds
from probedeck.console.app.searching import search_form
from probedeck.console.app.sheet import Sheet
from probedeck.console.app.status import Notice, StatusBar
from probedeck.console.app.tallies import Tallies
from probedeck.console.text import one_line, plain
from probedeck.engine import runs
from probedeck.engine.results import Results, Row
from probedeck.engine.search import VERDICTS, Test, parse_search
from probedeck.errors import ProbedeckError
from probedeck.prompts.item import Item
from probedeck.store.run import RunFolder, Status

NO_RUN = " Press r to run, or h to open a past run."


class Board(Page):
    AUTO_FOCUS = "#template"
    HELP = boardkeys.HELP
    BINDINGS = boardkeys.BINDINGS

    def __init__(self) -> None:
        super().__init__()
        self.tallies: Tallies | None = None
        self.outputs = Lines(self._output_line, "outputs", NO_RUN, self._show_choice)
        self.accuracy = Lines(
            self._accuracy_line, "accuracy", " Fills in as answers arrive.", self._group_chosen
        )
        self._preview: Item | None = None
        self._preview_index = 0
        self._query = ""
        self._starting = False

    def compose(self) -> ComposeResult:
        yield StatusBar()
        yield Notice()
        yield Static(id="tabs")
        with Container(id="panes"):
            yield Sheet("template").add_class("shown")
            yield self.outputs
            yield Sheet("decision")
            yield self.accuracy
        yield KeyBar()

    def on_mount(self) -> None:
        for name, title in PANES.items():
            self.query_one(f"#{name}").border_title = title
        self._show_status()
        self.set_interval(refresh_seconds(), self._tick)
        self.call_after_refresh(come_back, self)

    def on_resize(self) -> None:
        self.set_class(self.size.height < 42, "short")

    def on_screen_resume(self) -> None:
        if self.desk.results is not self.results:
            self.reload()
        elif self.tallies:
            self._show_records(follow=False)

    @property
    def results(self) -> Results | None:
        return self.tallies.results if self.tallies else None

    @property
    def row(self) -> Row | None:
        return (
            self.tallies.rows[self.outputs.cursor] if self.tallies and self.tallies.rows else None
        )

    def open_run(self, folder: RunFolder) -> None:
        if folder.spec["kind"] == "finetune":
            from probedeck.console.app.training import Training

            self.app.push_screen(Training(folder))
        else:
            self.deck.background(partial(self.desk.open, folder), lambda _: self.reload())

    def reload(self, by: list[str] | None = None) -> None:
        """Show whatever the desk now holds."""
        desk, results = self.desk, self.desk.results

        def prepare() -> Tallies | None:
            if results is None:
                return None
            return Tallies(results, results.folder.spec["group_by"] if by is None else by)

        def show(tallies: Tallies | None) -> None:
            if desk.results is not results:
                return
            self.tallies, self._query = tallies, ""
            self.accuracy.cursor = 0
            self._show_records(follow=bool(results and results.state.live))
            if results and self.focused is self.query_one("#template"):
                self.action_pane("outputs")
            if not (results and results.rows):
                self._load_preview()

        self.background(prepare, show)

    def _tick(self) -> None:
        if not self.is_active:
            return
        if self.desk.study_was_saved():
            self.deck.background(self.desk.reload_study, lambda _: self._study_reloaded())
        try:
            if self.tallies and self.tallies.results.refresh():
                self._show_news(self.tallies)
        except ProbedeckError as error:
            self.deck.complain(error)
            self.desk.results = None
            self.reload()

    def _show_news(self, tallies: Tallies) -> None:
        """Redraw no more than has changed, so that keys stay quick during a run."""
        following = self.outputs.cursor >= self.outputs.count - 1
        if tallies.is_stale or (following and tallies.is_behind):
            self._show_records(following)
            return
        if tallies.is_behind:
            tallies.catch_up()
            self.outputs.grow(len(tallies.rows))
            self._show_totals()
        self._show_status()

    def _study_reloaded(self) -> None:
        self.deck.tell("The study file changed. r runs it as it is now; e tries it on a sample.")
        self.desk.results = None
        self.reload()

    def _show_records(self, follow: bool) -> None:
        tallies = self.tallies
        if tallies:
            tallies.catch_up()
        count = len(tallies.rows) if tallies else 0
        self.outputs.empty = " No outputs to show yet." if tallies else NO_RUN
        self.outputs.show(count, count - 1 if follow else None)
        self._show_totals()
        self._show_status()
        self._show_choice()

    def _show_totals(self) -> None:
        tallies, count = self.tallies, self.outputs.count
        self.accuracy.show(tallies.count if tallies else 0)
        group = " ".join(map(str, tallies.group or ())) if tallies else ""
        subtitle = " · ".join(filter(None, [group, self._query, f"{count:,}"]))
        by = f" by {' × '.join(tallies.by)}" if tallies and tallies.by else ""
        overridden = tallies.total.overridden if tallies else 0
        legend = "accuracy · 95% interval · coverage · answered of items"
        self.outputs.border_subtitle = Text(one_line(subtitle))
        self.accuracy.border_title = Text(one_line(f"Accuracy{by}"))
        self.accuracy.border_subtitle = legend + f" · {overridden:,} overridden" * bool(overridden)

    def _show_status(self) -> None:
        self.query_one(StatusBar).show(self.desk, self.results)
        self.query_one(Notice).show(self.results)

    def _output_line(self, index: int, width: int) -> Text:
        assert self.tallies is not None
        return records.record_line(self.tallies.results, self.tallies.rows[index], width)

    def _accuracy_line(self, index: int, width: int) -> Text:
        assert self.tallies is not None
        return self.tallies.line(index, width)

    def _load_preview(self) -> None:
        def show(item: Item) -> None:
            self._preview = item
            self._show_choice()

        self.background(partial(self.desk.preview, self._preview_index), show)

    def _show_choice(self) -> None:
        row, results, desk = self.row, self.results, self.desk
        item = row.item if row else self._preview
        spec = results.folder.spec if results else {}
        parts = []
        if item:
            parts.append(records.item_preview(item, row.doc.get("model_input") if row else None))
            if item.prompt.endswith(" "):
                parts.append(Text("⚠ The prompt ends in a space. e edits it.", "yellow"))
        source = spec.get("template_text")
        if not results and not desk.prompts_from:
            source = desk.study.templates[desk.template].prompt.text
        if source:
            parts += [Text("\nFrom the template", "bold"), records.highlight_jinja(plain(source))]
        self.query_one("#template", Sheet).show(Group(*parts))
        waiting = plain(desk.study.description + "\n\nEach output's decision shows here.", "dim")
        view = records.decision_view(results, row) if results and row else waiting
        self.query_one("#decision", Sheet).show(view)

    def _group_chosen(self) -> None:
        if self.tallies and self.tallies.count:
            self.tallies.narrow(self.tallies.key_at(self.accuracy.cursor), self.tallies.test)
            self._show_records(follow=True)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self._show_pane(event.widget.id or "")

    def _show_pane(self, shown: str) -> None:
        tabs = Text()
        for number, (name, title) in enumerate(PANES.items(), 1):
            self.query_one(f"#{name}").set_class(name == shown, "shown")
            tabs.append(f" {number} {title} ", "bold reverse" if name == shown else "dim")
        self.query_one("#tabs", Static).update(tabs, layout=False)

    def action_pane(self, name: str) -> None:
        self._show_pane(name)
        self.query_one(f"#{name}").focus()

    def action_next_pane(self) -> None:
        names = list(PANES)
        self.action_pane(names[(names.index(self.query_one(".shown").id or "") + 1) % len(names)])

    def action_step(self, step: int) -> None:
        if self.row:
            self.outputs.action_move(step)
        else:
            self._preview_index += step
            self._load_preview()

    def action_run(self) -> None:
        desk, results = self.desk, self.results
        if self._starting or (results and results.state.live):
            self.deck.tell("It is running. Change the model, study or options to queue another.")
            return
        if results and results.folder.spec["kind"] == "import":
            self.deck.tell("Choose a model with m; r then puts these prompts to it.")
            return

        def start() -> None:
            try:
                desk.run(self.deck.approve)
            finally:
                self._starting = False

        self._starting = True
        self.deck.background(start, lambda _: self.on_screen_resume())

    def action_halt(self, status: Status) -> None:
        if self.results:
            self.deck.background(partial(runs.halt, self.desk.store, self.results.folder, status))

    def action_cancel(self) -> None:
        if self.results:
            question = Confirm("Cancel this run?", Text("It cannot be resumed. Its records stay."))
            self.deck.open_dialog(question, lambda _: self.action_halt("cancelled"))

    def action_choose(self, what: str) -> None:
        choosing.PICKERS[what](self)

    def action_analyse(self, what: str) -> None:
        from probedeck.console.app import analysing

        if self._has_records():
            getattr(analysing, what)(self)

    def action_command(self, start: str) -> None:
        from probedeck.console.app.commanding import ask_command

        ask_command(self, start)

    def action_finetune(self) -> None:
        study, command = (
            self.desk.study,
            "finetune constituency --target DO --model google-t5/t5-small",
        )
        if study.name == "constituency" and study.data_path:
            command += f" --data {shlex.quote(study.data_path)}"
        self.action_command(command)

    def action_open(self, screen: str) -> None:
        from probedeck.console.app.editor import Editor
        from probedeck.console.app.review import Review

        if screen == "editor":
            self.deck.background(
                partial(Editor.bench_for, self.deck),
                lambda bench: self.app.push_screen(Editor(bench), self._editor_closed),
            )
        elif self._has_records() and self.results:
            self.app.push_screen(Review(self.results))

    def _editor_closed(self, _: None) -> None:
        if self.desk.results is None:  # The template may have been saved, or an option fixed.
            self.reload()

    def _has_records(self) -> bool:
        if not (self.results and self.results.rows):
            self.deck.tell("There are no records yet. Press r to run, or h to open a run.")
        return bool(self.results and self.results.rows)

    def action_search(self) -> None:
        if self._has_records() and self.results:
            self.deck.open_dialog(
                search_form(self.results, self._query), lambda found: self._filter(*found)
            )

    def action_verdict(self) -> None:
        queries = ["", *(f"verdict={verdict}" for verdict in (*VERDICTS[1:], VERDICTS[0]))]
        query = queries[1]
        with suppress(ValueError):
            query = queries[(queries.index(self._query) + 1) % len(queries)]
        if self.results:
            self._filter(query, parse_search(query, self.results))

    def _filter(self, query: str, test: Test) -> None:
        if self.tallies:
            self._query = query
            self.tallies.narrow(self.tallies.group, test if query else None)
            self.action_pane("outputs")
            self._show_records(follow=True)

    def _chosen_text(self) -> str:
        row = self.row
        if row and not self.query_one("#template").has_focus:
            return records.record_text(row)
        item = row.item if row else self._preview
        return item.prompt if item else ""

    def action_copy(self) -> None:
        self.deck.copy(self._chosen_text())

    def action_save(self) -> None:
        self.deck.offer_to_save("probedeck.txt", self._chosen_text())
