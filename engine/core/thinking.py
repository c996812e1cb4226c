"""How reasoning models mark off what they think from what they answer."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Marks:
    open: str
    close: str
    skip: str
    """What stands before the answer when there is no thinking."""

    def left_open(self, text: str) -> bool:
        """Whether text ends inside a block of thinking."""
        return text.rfind(self.open) > text.rfind(self.close)

    def split(self, reply: str, opened: bool) -> tuple[str | None, str | None]:
        """The thinking, or None if there is none, and the answer, or None if it never came.

        `opened` says that the prompt ended inside the block."""
        if not opened and not reply.lstrip().startswith(self.open):
            return None, reply
        thinking, closed, answer = reply.partition(self.close)
        thinking = _CHANNELS.sub("\n", thinking).strip().removeprefix(self.open).strip()
        return thinking, answer.lstrip() if closed else None

    def answer_has_begun(self, reply: str, opened: bool) -> bool:
        may_yet_open = not opened and self.open.startswith(reply.lstrip())
        return not may_yet_open and bool(self.split(reply, opened)[1])


_FINAL = "<|channel|>final<|message|>"
_CHANNELS = re.compile(r"<\|channel\|>\w+<\|message\|>|<\|end\|>|<\|start\|>assistant")
KNOWN_MARKS = (
    Marks("<|channel|>", _FINAL, _FINAL),  # gpt-oss
    Marks("<think>", "</think>", "<think>\n\n</think>\n\n"),  # Qwen, DeepSeek and most others
    Marks("[THINK]", "[/THINK]", "[THINK][/THINK]"),  # Magistral
    Marks("<|channel>thought", "<channel|>", "<|channel>thought\n<channel|>"),  # Gemma 4
    Marks("<seed:think>", "</seed:think>", "<seed:think></seed:think>"),
)


def marks_in(text: str) -> Marks | None:
    """The marks that a chat template, a prompt or a reply uses."""
    return next((each for each in KNOWN_MARKS if each.open in text or each.close in text), None)
