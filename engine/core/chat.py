"""What a chat template does around a reply, learnt by rendering it. No family is special."""

import re
from collections.abc import Callable
from typing import Any

from probedeck.engine.core.settings import Settings
from probedeck.engine.core.thinking import marks_in
from probedeck.errors import InputError

Messages = list[dict[str, Any]]
Render = Callable[[Messages, bool, dict[str, Any]], str]
"""From messages, whether to add the prompt for a reply, and the template's variables."""
SWITCHES = ("enable_thinking", "thinking")
"""The variables by which templates turn thinking on and off."""
_SYSTEM, _USER, _REPLY = "Zqsystem", "Zquser", "Zqreply"


def messages(prompt: str, system: str | None = None) -> Messages:
    turns = [{"role": "system", "content": system}] if system else []
    return [*turns, {"role": "user", "content": prompt}]


def option_gap(prompt: str) -> str:
    """What stands between a prompt and an option where no chat template says."""
    return "" if not prompt or prompt.endswith(" ") else " "


class ChatFormat:
    """A template with a run's settings applied, or an error if it cannot honour them."""

    def __init__(self, template: str, render: Render, settings: Settings) -> None:
        self._render, self._scoring = render, settings.mode == "score"
        self.marks = marks_in(template)
        self._variables = _variables(template, settings)
        on, off = (self._probe(dict.fromkeys(SWITCHES, value)) for value in (True, False))
        wanted = False if self._scoring else {"on": True, "off": False}.get(settings.thinking)
        if wanted is not None and on != off:
            if any(bool(self._variables.get(name, wanted)) != wanted for name in SWITCHES):
                raise InputError(
                    "A --template-arg sets thinking against --thinking or --mode score. Drop it."
                )
            self._variables |= dict.fromkeys(SWITCHES, wanted)
        prompt = self._probe()
        header = prompt.rpartition(_USER)[2]
        self.opened = bool(self.marks and self.marks.left_open(header))
        """Whether the prompt ends inside a block of thinking."""
        switched_off = on != off and prompt == off
        closed = self.marks and self.marks.close in header
        self.thinks = self.opened or bool(self.marks and not switched_off and not closed)
        self.changes_prompt = prompt != self._render(messages(_USER), True, {})
        self.after_reply, lead = self._around_reply(prompt)
        self._cut, self._added = 0, ""
        if self.marks and self.thinks and wanted is False:
            if self.marks.close not in lead:  # The template never spells an empty block.
                self._cut = len(header) - header.rfind(self.marks.open) if self.opened else 0
                lead = self.marks.skip
            self._added, self.changes_prompt = lead.rstrip(" "), True
            self.thinks = self.opened = False
        self.lead = lead.removeprefix(self._added)
        """What the template writes between the prompt and a reply, such as Mistral's space."""
        if not self.thinks and (wanted or settings.thinking_tokens):
            raise InputError(
                f"The chat template of {settings.model} starts no thinking that can be told from "
                "the answer. Leave out --thinking on and --thinking-tokens."
            )
        self._takes_system: bool | None = None
        self._harmless: set[str] = set()
        """System prompts that leave thinking as it is. SmolLM3's can override its variable."""

    def prompt(self, text: str, system: str | None = None) -> str:
        if system and not self._takes_system:
            self._takes_system = _SYSTEM in self._probe(system=_SYSTEM)
            if not self._takes_system:
                raise InputError(
                    "The model's chat template leaves system prompts out. Move it into the "
                    "prompt, or use --chat off."
                )
        if system and self.marks and system not in self._harmless:
            if self._marks_in_header(system) != self._marks_in_header(None):
                raise InputError(
                    "The system prompt switches the chat template's thinking on or off. Take its "
                    "switch, such as /think or /no_think, out and use --thinking."
                )
            self._harmless.add(system)
        rendered = self._render(messages(text, system), True, self._variables)
        return rendered[: len(rendered) - self._cut] + self._added

    def _marks_in_header(self, system: str | None) -> list[bool]:
        header = self._probe(system=system).rpartition(_USER)[2]
        return [self.marks.open in header, self.marks.close in header] if self.marks else []

    def _probe(self, variables: dict[str, Any] | None = None, system: str | None = None) -> str:
        return self._render(messages(_USER, system), True, self._variables | (variables or {}))

    def _around_reply(self, prompt: str) -> tuple[str, str]:
        """What follows a reply, and what stands between the prompt and it."""
        turns = [*messages(_USER), {"role": "assistant", "content": _REPLY}]
        try:
            before, found, after = self._render(turns, False, self._variables).partition(_REPLY)
        except InputError:  # Some templates take a single turn only.
            return "", ""
        # From the user's words on, since some templates word the system's turn by what follows.
        header, spelled = (text.rpartition(_USER)[2] for text in (prompt, before))
        return after, spelled[len(header) :] if found and spelled.startswith(header) else ""


def _variables(template: str, settings: Settings) -> dict[str, Any]:
    variables = dict(settings.template_args or {})
    if settings.reasoning_effort:
        variables["reasoning_effort"] = settings.reasoning_effort
    for name in variables:
        if not re.search(rf"\b{re.escape(name)}\b", template):
            raise InputError(
                f"The chat template of {settings.model} has no variable {name}, so it would "
                "change nothing. Leave it out."
            )
    return variables
