"""How a chat template writes the model's turn, learnt by rendering conversations with it."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from probedeck.engine.core.options import shared_length
from probedeck.engine.core.thinking import TAG, Marks, marks_in
from probedeck.errors import InputError

Messages = list[dict[str, Any]]
Variables = dict[str, Any]
Render = Callable[[Messages, bool, Variables], str]
"""From messages, whether to add the prompt for a reply, and the template's variables."""
USER, _THOUGHT, _REPLY = "Zquser", "Zqthought", "Zqreply"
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
_PIECE = re.compile(f"{TAG.pattern}|.", re.S)


def header_of(text: str) -> str:
    """From the user's words on, since some templates word the system's turn by what follows."""
    return text.rpartition(USER)[2]


def beyond(text: str, other: str) -> str:
    """The rest of `text`, from where it parts from `other`. No tag is cut in two."""
    pieces = _PIECE.findall(text)
    return "".join(pieces[shared_length([pieces, _PIECE.findall(other)]) :])


def around_reply(render: Render, variables: Variables, **reply: Any) -> tuple[str | None, str]:
    """What stands before a finished reply and after it. Some templates render none."""
    turns = [{"role": "user", "content": USER}, {"role": "assistant", "content": _REPLY} | reply]
    with suppress(InputError):
        before, found, after = header_of(render(turns, False, variables)).partition(_REPLY)
        if found:
            return before, after
    return None, ""


class Block(NamedTuple):
    """A block of thinking. The header, thought and answer are `start`, any text, and `finish`."""

    start: str
    finish: str

    @classmethod
    def of(cls, marks: Marks, header: str) -> "Block":
        """Where only the marks are known, each gets its own line, as most models write them."""
        before = header.partition(marks.open)[0]
        return cls(f"{before}{marks.open}\n", f"\n{marks.end}{marks.close}\n\n")

    def is_closed_in(self, header: str) -> bool:
        tag = TAG.search(self.finish)
        return (tag[0] if tag else self.finish) in beyond(header, self.start)

    def is_open_in(self, header: str) -> bool:
        return header.startswith(self.start.rstrip()) and not self.is_closed_in(header)

    def marks(self, header: str, lead: str) -> Marks:
        """As a model writes them after `header`. `lead` stands before a reply without a thought."""
        opening = beyond(self.start, header).strip() or _last_tag(self.start)
        finish, lead = self.finish.strip(), lead.strip()
        close = lead if lead and finish.endswith(lead) else finish
        return Marks(opening, close, finish.removesuffix(close))


def find_block(template: str, render: Render, on: Variables, off: Variables) -> Block | None:
    """From the best evidence that the template gives, with its thinking switched on and off."""
    question = [{"role": "user", "content": USER}]
    prompt = render(question, True, on)
    header, quiet = header_of(prompt), header_of(render(question, True, off))
    plain, after = around_reply(render, on)
    for reply in _THOUGHTFUL_REPLIES:
        start, found, finish = (around_reply(render, on, **reply)[0] or "").partition(_THOUGHT)
        # A template that does not know a reply's parts prints them as they are, with their types.
        is_known = found and finish.strip() and "type" not in start + finish
        if is_known and not start == header == plain:
            return Block(start, finish)
    if quiet.startswith(header) and (close := _last_tag(quiet.removeprefix(header))):
        start, _, rest = quiet.rpartition(close)  # The switch writes an empty block.
        return Block(start, close + rest)
    for marks in map(Marks.of_tag, TAG.findall(header + (plain or ""))):
        if marks.close in template and marks.close not in after:  # Not the tag around a turn.
            return Block.of(marks, header)
    named = marks_in(prompt + (plain or ""))
    return Block.of(named, header) if named else None


def _last_tag(text: str) -> str:
    return "".join(TAG.findall(text)[-1:])
