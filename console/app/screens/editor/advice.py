"""The editor's warnings, and the fixes on offer for them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from textual import getters

from probedeck.console.app.keys import Key
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.page import Notice
from probedeck.console.app.widgets.dialogs import Confirm, Picker
from probedeck.console.app.wording import in_console
from probedeck.console.text import plain
from probedeck.engine.services.advice import Diagnosis
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.item_checks import Finding


class Fix(NamedTuple):
    action: str
    draft: Draft
    settings: dict[str, Any]
    selection: dict[str, Any]
    tries_again: bool = False
    part: str = ""
    """Of the study, for the user to change."""


_EVENED = Finding(
    "evened",
    "Some items are dropped, so that each right answer is equally common.",
    "put them back",
    selection={"balance": False},
)


async def _ask_to_drop(app: Shell, changes: dict[str, Any]) -> None:
    study, old = app.session.study, replace(app.session.selection, sample=None)
    both = old, replace(old, **changes)
    before, after = await app.compute(lambda: [len(study.select(s)) for s in both], "counting")
    if after < before:
        text = f"Tries and runs then use {after:,}. Your files stay as they are, and "
        text += f"{Key.LEVELS} on the main screen puts the items back."
        await app.ask(Confirm(f"Drop {before - after:,} of the {before:,} items?", plain(text)))


class Advice(Notice):
    app = getters.app(Shell)

    def __init__(self) -> None:
        super().__init__()
        self._diagnosis: Diagnosis | None = None
        self._checked: Draft | None = None
        self._findings: list[Finding] = []
        self._of_tokens: tuple[Draft | None, list[Finding]] = None, []
        self._keys = str(Key.FIX)

    @property
    def findings(self) -> list[Finding]:
        draft, of_tokens = self._of_tokens
        evened = [_EVENED] if self.app.session.selection.balance else []
        return [*self._findings, *(of_tokens if draft == self._checked else ()), *evened]

    def warn(self, draft: Draft, findings: list[Finding]) -> None:
        self._checked, self._findings = draft, findings
        self._show()

    def warn_of_tokens(self, draft: Draft, findings: list[Finding]) -> None:
        self._of_tokens = draft, findings
        self._show()

    def diagnosed(self, diagnosis: Diagnosis | None) -> None:
        self._diagnosis = diagnosis
        self._show()

    def name_keys(self, is_typing: bool) -> None:
        self._keys = f"{Key.BACK} and then {Key.FIX}" if is_typing else str(Key.FIX)
        self._show()

    def _show(self) -> None:
        said = []
        if found := self._diagnosis:
            fix = found.remedies[0].action if len(found.remedies) == 1 else f"try {found.offer}"
            said.append((found.message, fix if found.remedies else ""))
        said += [(each.message, each.remedy if each.fixable else "") for each in self.findings]
        self.set(
            [
                plain(f"⚠ {in_console(text)}", "yellow")
                + plain(fix and f" Press {self._keys} to {fix}.", "bold")
                for text, fix in said
            ]
        )

    def _fixes(self, draft: Draft) -> Iterator[Fix]:
        remedies = self._diagnosis.remedies if self._diagnosis else ()
        for remedy in remedies:
            changed = draft.with_alias(*remedy.alias) if remedy.alias else draft
            yield Fix(remedy.action, changed, remedy.settings, {}, True, remedy.part)
        for each in self.findings:
            offered = any(each.settings.items() <= r.settings.items() for r in remedies)
            if each.fixable and not (each.settings and offered):
                fixed = draft if each.template is None else draft.with_question(each.template)
                yield Fix(each.remedy, fixed, each.settings, each.selection)

    async def choose(self, app: Shell, draft: Draft, findings: list[Finding]) -> Fix | None:
        self.warn(draft, findings)
        if not (fixes := {fix.action: fix for fix in self._fixes(draft)}):
            return None
        action = next(iter(fixes))
        if len(fixes) > 1 or self._diagnosis:
            action = await app.ask(Picker("Fix", list(fixes)))
        if fixes[action].selection:
            await _ask_to_drop(app, fixes[action].selection)
        self._of_tokens = None, []
        self.warn(draft, [])
        return fixes[action]
