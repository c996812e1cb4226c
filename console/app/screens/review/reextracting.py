"""Reading a run's outputs again from its review: by other rules, or by a second reader."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import tomlkit
from rich.text import Text

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.pickers import model_choices
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Confirm, Picker, TextForm, ask
from probedeck.console.text import one_line, plain, plural
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs import reextraction
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.reextraction import Reextraction, apply_reextraction
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.secondreader import rows_to_read
from probedeck.engine.services.secondreading import read_again
from probedeck.prompts.files.source import Source
from probedeck.prompts.study.rules import Rules, read_rules

CHANGES_SHOWN = 200


class Rereading:
    def __init__(self, app: Shell, results: Results, changed: Callable[[], None]) -> None:
        self.app, self.store, self.results = app, app.session.store, results
        self._changed = changed

    def edit_rules(self) -> None:
        rules = self.results.extractor.rules
        names = ["patterns", "stop", "aliases", "cues"]
        if any(row.doc.get("kind") == "text" for row in self.results.rows):
            names.insert(0, "match")
        table = {"rules": rules.order} | {name: getattr(rules, name) for name in names}

        def read(text: str) -> Rules:
            return read_rules(Source("The rules", text))

        def preview(typed: Rules) -> None:
            work = partial(reextraction.preview_fix, self.results, typed)
            self.app.compute(work, lambda plan: self._offer(plan, self._pass_on), "reading")

        form = TextForm("Extraction rules", tomlkit.dumps({"extraction": table}), read)
        self.app.open_dialog(form, preview)

    def _pass_on(self) -> None:
        def offer(sharing: reextraction.Sharing) -> None:
            dialog = Confirm("Give these rules to the study and its runs?", plain(str(sharing)))
            share = partial(reextraction.share, sharing)
            self.app.open_dialog(dialog, lambda _: self.app.prepare(share, shared, "saving"))

        def shared(_: None) -> None:
            self.results.refresh()
            self.app.tell("The study file now has these rules.")

        if reextraction.can_share(self.results):
            work = partial(reextraction.preview_sharing, self.store, self.results)
            self.app.compute(work, offer, "reading the study's runs")
        else:
            self.app.tell("These rules hold for this run alone: it has no study file of yours.")

    def choose_reader(self) -> None:
        def find() -> tuple[int, list[tuple[str, str]]]:
            return len(rows_to_read(self.results, self._as_it_is())), model_choices(self.store)

        def offer(found: tuple[int, list[tuple[str, str]]]) -> None:
            count, choices = found
            if count:
                title = f"A model to read {plural(count, 'unread or doubtful output')}"
                self.app.open_dialog(Picker(title, choices, free=True), self._reader_chosen)
            else:
                self.app.tell("The rules have left nothing for a second reader.")

        self.app.prepare(find, offer)

    def _reader_chosen(self, name: str) -> None:
        if (settings := Settings(name)).provider == "local":
            self._read(replace(settings, device=self.app.session.settings.device))
            return
        # Never a bundle's server, which could send this user's key to a stranger.
        used = (s.settings for _, s in described(reversed(self.store.runs())) if not s.unbundled)
        last = next((each.base_url or "" for each in used if each.model == name), "")
        self.app.open_dialog(
            ask("The reader's server", last, "Leave it empty for the provider's own."),
            lambda url: self._read(replace(settings, base_url=url.strip() or None)),
        )

    def _read(self, settings: Settings) -> None:
        def offer(read: Reextraction) -> None:
            # The rules may have been edited while the model was reading.
            self._offer(replace(self._as_it_is(), opinions=read.opinions, note=read.note))

        plan, approve = self._as_it_is(), self.app.approve
        work = partial(read_again, self.store, self.results, plan, settings, approve)
        self.app.background(work, offer, "second reader")

    def _as_it_is(self) -> Reextraction:
        results = self.results
        return Reextraction(results.extractor.rules, [], results.rows, fixed=results.rules_fixed)

    def _offer(self, plan: Reextraction, then: Callable[[], None] = lambda: None) -> None:
        changed = plan.changed_rows()
        lines = [
            one_line(f"{row.reading['answer'] or '–'} → {new['answer'] or '–'}  ", 60)
            + record_text.said(self.results, row)[:60]
            for row, new in changed[:CHANGES_SHOWN]
        ]

        def apply(_: bool) -> None:
            apply_reextraction(self.results, plan)
            self._changed()
            then()

        title = f"{plural(len(changed), 'answer')} would change. Apply?"
        text = "\n\n".join(filter(None, [plan.note, "\n".join(lines)]))
        self.app.open_dialog(Confirm(title, Text(text or "None.")), apply)
