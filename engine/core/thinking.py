"""How reasoning models mark off what they think from what they answer."""

import re
from dataclasses import dataclass

TAG = re.compile(r"[<\[◁][^<>\[\]\n]+[>\]▷]")
_NAMED_THINK = re.compile(r"([<\[◁])/?((?:\w+[:|])?think(?::\w+)?[>\]▷])", re.I)


@dataclass(frozen=True)
class Marks:
    open: str
    close: str
    """The answer follows this."""
    end: str = ""
    """What may stand between the thinking and `close`."""

    @classmethod
    def of_tag(cls, tag: str) -> "Marks":
        return cls(tag, f"{tag[0]}/{tag[1:]}")

    @property
    def starts(self) -> tuple[str, ...]:
        """A model may also go straight to `close`, or open another channel than the usual one."""
        tag = TAG.search(self.open)
        return self.open[: tag.end()] if tag else self.open, self.close

    def split(self, reply: str, opened: bool) -> tuple[str | None, str | None]:
        """The thinking, or None if there is none, and the answer, or None if it never came.

        `opened` says that the prompt ended inside the block."""
        if not opened and not reply.lstrip().startswith(self.starts):
            return None, reply
        thinking, closed, answer = reply.partition(self.close)
        thinking = thinking.strip().removeprefix(self.open).removesuffix(self.end).strip()
        return thinking, answer.lstrip() if closed else None

    def answer_has_begun(self, reply: str, opened: bool) -> bool:
        may_yet_open = not opened and any(each.startswith(reply.lstrip()) for each in self.starts)
        return not may_yet_open and bool(self.split(reply, opened)[1])


_CHANNELS = (
    Marks(
        "<|channel|>analysis<|message|>", "<|channel|>final<|message|>", "<|end|><|start|>assistant"
    ),
    Marks("<|channel>thought", "<channel|>"),
)


def marks_in(text: str) -> Marks | None:
    """For where no template shows the marks: a tag named think, or a channel for thinking."""
    channels = (each for each in _CHANNELS if any(start in text for start in each.starts))
    tags = (Marks.of_tag("".join(parts)) for parts in _NAMED_THINK.findall(text))
    return next(channels, None) or next(tags, None)
