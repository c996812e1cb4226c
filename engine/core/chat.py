"""A chat template with a run's settings: where the answer goes, and whether the model thinks.

Both are learnt by rendering short conversations with the template."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from probedeck.engine.core.nested_options import shared_length
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.thinking import TAG, Marks, marks_in
from probedeck.errors import InputError
from probedeck.prompts.item import Message

SWITCHES = ("enable_thinking", "thinking")
"""The variables by which templates turn thinking on and off."""
TRIAL_QUESTION, TRIAL_TOKENS = "Ann is taller than Bob, and Bob than Cy. Who is shortest?", 8
"""What a model is asked, and how much it writes, where only it can show whether it thinks."""
_ON = dict.fromkeys(SWITCHES, True)
_OFF = dict.fromkeys(SWITCHES, False) | {"thinking_budget": 0}
Messages = Sequence[Mapping[str, Any]]
Variables = dict[str, Any]
Render = Callable[[Messages, bool, Variables], str]
"""From messages, whether to add the prompt for a reply, and the template's variables."""
_SYSTEM, _USER, _THOUGHT, _REPLY = "Zqsystem", "Zquser", "Zqthought", "Zqreply"
_THOUGHTFUL_REPLIES: Messages = [
    {"content": _REPLY, **dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)},
    {"content": [{"type": "thinking", "thinking": _THOUGHT}, {"type": "text", "text": _REPLY}]},
    {
        "content": {
            "blocks": [{"type": "thoughts", "text": _THOUGHT}, {"type": "response", "text": _REPLY}]
        }
    },
]
"""The ways in which templates are handed a reply with its thinking."""
_EXCHANGE: list[Message] = [
    {"role": "user", "content": "Zqearlier"},
    {"role": "assistant", "content": _REPLY},
]
_PIECE = re.compile(f"{TAG.pattern}|.", re.S)


def messages(
    prompt: str, system: str | None = None, earlier: Sequence[Message] = ()
) -> list[Message]:
    opening = [Message(role="system", content=system)] if system else []
    return [*opening, *earlier, Message(role="user", content=prompt)]


def _header_of(text: str) -> str:
    """From the user's words on, since some templates word the system's turn by what follows."""
    return text.rpartition(_USER)[2]


def _beyond(text: str, other: str) -> str:
    """The rest of `text`, from where it parts from `other`. No tag is cut in two."""
    pieces = _PIECE.findall(text)
    return "".join(pieces[shared_length([pieces, _PIECE.findall(other)]) :])


def _around_reply(render: Render, variables: Variables, **reply: Any) -> tuple[str | None, str]:
    """What stands before a finished reply and after it. Some templates render none."""
    turns = [*messages(_USER), {"role": "assistant", "content": _REPLY} | reply]
    with suppress(InputError):
        before, found, after = _header_of(render(turns, False, variables)).partition(_REPLY)
        if found:
            return before, after
    return None, ""


class _Block(NamedTuple):
    """A block of thinking. The header, thought and answer are `start`, any text, and `finish`."""

    start: str
    finish: str

    @classmethod
    def of(cls, marks: Marks, header: str) -> "_Block":
        """Where only the marks are known, each gets its own line, as most models write them."""
        before = header.partition(marks.open)[0]
        return cls(f"{before}{marks.open}\n", f"\n{marks.end}{marks.close}\n\n")

    def is_closed_in(self, header: str) -> bool:
        tag = TAG.search(self.finish)
        return (tag[0] if tag else self.finish) in _beyond(header, self.start)

    def is_open_in(self, header: str) -> bool:
        return header.startswith(self.start.rstrip()) and not self.is_closed_in(header)

    def marks(self, header: str, lead: str) -> Marks:
        """As a model writes them after `header`. `lead` stands before a reply without a thought."""
        opening = _beyond(self.start, header).strip() or _last_tag(self.start)
        finish, lead = self.finish.strip(), lead.strip()
        close = lead if lead and finish.endswith(lead) else finish
        return Marks(opening, close, finish.removesuffix(close))


def _find_block(template: str, render: Render, on: Variables, off: Variables) -> _Block | None:
    """From the best evidence that the template gives, with its thinking switched on and off."""
    question = messages(_USER)
    prompt = render(question, True, on)
    header, quiet = _header_of(prompt), _header_of(render(question, True, off))
    plain, after = _around_reply(render, on)
    for reply in _THOUGHTFUL_REPLIES:
        start, found, finish = (_around_reply(render, on, **reply)[0] or "").partition(_THOUGHT)
        # A template that does not know a reply's parts prints them as they are, with their types.
        is_known = found and finish.strip() and "type" not in start + finish
        if is_known and not start == header == plain:
            return _Block(start, finish)
    if quiet.startswith(header) and (close := _last_tag(quiet.removeprefix(header))):
        start, _, rest = quiet.rpartition(close)  # The switch writes an empty block.
        return _Block(start, close + rest)
    for marks in map(Marks.of_tag, TAG.findall(header + (plain or ""))):
        if marks.close in template and marks.close not in after:  # Not the tag around a turn.
            return _Block.of(marks, header)
    named = marks_in(prompt + (plain or ""))
    return _Block.of(named, header) if named else None


def _last_tag(text: str) -> str:
    return "".join(TAG.findall(text)[-1:])


class ChatFormat:
    """A template with a run's settings applied, or an error if it cannot honour them.

    Families give one template to models that think and models that do not. While `in_doubt`,
    make it again with the `trial`: the start of the model's reply to TRIAL_QUESTION."""

    def __init__(
        self,
        template: str,
        render: Render,
        settings: Settings,
        vocabulary: str = "",
        trial: str | None = None,
    ) -> None:
        self._render, self._variables = render, _variables(template, settings)
        self._checked: set[tuple[str | None, bool]] = set()
        on, off = self._probe(_ON), self._probe(_OFF)
        wanted = self._set_switches(settings, has_switch=on != off)
        prompt = self._probe()
        self._header = self._ending = header = _header_of(prompt)
        before, self.after_reply = _around_reply(render, self._variables)
        self.lead = before.removeprefix(header) if before and before.startswith(header) else ""
        """What the template writes between the prompt and a reply, such as Mistral's space."""
        block = shown = _find_block(template, render, self._variables | _ON, self._variables | _OFF)
        if not shown and (mentioned := marks_in(template + vocabulary)):
            block = _Block.of(mentioned, header)
        self.marks = block and block.marks(_header_of(on), self.lead)
        self.opened = bool(block and block.is_open_in(header))
        """Whether the prompt ends inside a block of thinking."""
        closed = bool(block and block.is_closed_in(header))
        self.thinks = self.opened or bool(block and not closed and (on == off or prompt != off))
        self.in_doubt = self.adds_block = False
        self.thinks_unmarked = bool(trial and not block and marks_in(trial))
        self.wants_trial = False
        """Also where only a prefill or a score depends on it."""
        if self.marks and self.thinks:
            told = self.opened or on != off or self.lead.strip() or self.marks.open in prompt
            self.wants_trial = not told and trial is None
            if not told and not settings.thinking_tokens and (wanted is False or not shown):
                self.in_doubt = trial is None
                self.thinks = self.marks.split(trial or "", False)[0] is not None
                self.marks = self.marks if self.thinks else None
        if not self.thinks and not self.in_doubt and (wanted or settings.thinking_tokens):
            raise InputError(
                f"The chat template of {settings.model} does not mark where thinking ends and the "
                "answer starts. Leave out --thinking on and --thinking-tokens."
            )
        if block and self.thinks and wanted is False:
            self._skip_thinking(block)
        elif before and closed and not before.startswith(header):
            rest = _beyond(before, header)  # A finished reply leaves the empty block out.
            self.lead = "" if header.rstrip().endswith(rest.rstrip()) else rest
        elif before and wanted is False:
            self._refuse_unclosed(before, settings.model)
        self.changes_prompt = self.prompt(messages(_USER)) != render(messages(_USER), True, {})

    def _set_switches(self, settings: Settings, has_switch: bool) -> bool | None:
        """Returns whether thinking is wanted, or None if that is left to the template."""
        scoring = settings.mode == "score"
        wanted = False if scoring else {"on": True, "off": False}.get(settings.thinking)
        if wanted is not None and has_switch:
            if any(bool(self._variables.get(name, wanted)) != wanted for name in _OFF):
                raise InputError(
                    "A --template-arg turns thinking on or off, against what --thinking or --mode "
                    "score needs. Drop it."
                )
            self._variables |= _ON if wanted else _OFF
        return wanted

    def _refuse_unclosed(self, before: str, model: str) -> None:
        """A new reply begins as a finished one does, and then with something more."""
        if not self._header.startswith(before) or not (more := self._header[len(before) :].strip()):
            return
        if before != _header_of(self._render(messages(_USER), False, self._variables)):
            raise InputError(
                f"The chat template of {model} begins a reply with {more!r}, and does not show "
                "where the answer follows. Use --mode generate without --thinking off."
            )

    def _skip_thinking(self, block: _Block) -> None:
        """End the prompt as the template begins a plain reply, or else with an empty block."""
        whole = self._header + self.lead
        if not self.lead.strip():
            self.adds_block = True
            whole = max(block.start, self._header, key=len) + block.finish
        self._ending = whole.rstrip(" ")
        self.lead, self.thinks, self.opened = whole.removeprefix(self._ending), False, False

    def prompt(self, turns: Messages, prefill: str = "") -> str:
        """All turns are rendered each time, since a template may rewrite the earlier ones."""
        system = turns[0]["content"] if turns[0]["role"] == "system" else None
        if (shape := (system, len(turns) > 1 + bool(system))) not in self._checked:
            self._check(*shape)
            self._checked.add(shape)
        if self.marks and prefill.lstrip().startswith(self.marks.starts):
            raise InputError(
                f"A prefill starts the answer, which comes after any thinking. Take "
                f"{self.marks.open} out of it, and use --thinking."
            )
        rendered = self._render(turns, True, self._variables)
        cut = len(_beyond(self._header, self._ending))
        text = rendered[: len(rendered) - cut] + _beyond(self._ending, self._header)
        return text + self.lead + prefill if prefill else text

    def _check(self, system: str | None, has_earlier: bool) -> None:
        earlier = _EXCHANGE if has_earlier else ()
        plain = self._render(messages(_USER, system and _SYSTEM, earlier), True, self._variables)
        if any(turn["content"] not in plain for turn in earlier):
            raise InputError(
                "The model's chat template leaves earlier turns out. Put them into one prompt, "
                "or use --chat off."
            )
        if system and _SYSTEM not in plain:
            raise InputError(
                "The model's chat template leaves system prompts out. Move it into the "
                "prompt, or use --chat off."
            )
        # SmolLM3's system prompt can override its variable.
        if system and self.marks and _header_of(self._probe(system=system)) != _header_of(plain):
            raise InputError(
                "The system prompt switches the chat template's thinking on or off. Take out that "
                "switch, such as /think or /no_think, and use --thinking."
            )

    def _probe(self, variables: Variables | None = None, system: str | None = None) -> str:
        return self._render(messages(_USER, system), True, self._variables | (variables or {}))


def _variables(template: str, settings: Settings) -> Variables:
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
