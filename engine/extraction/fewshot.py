"""The shape in which a prompt sets out its items, which shows where an invented one begins."""

import re
from dataclasses import dataclass
from functools import lru_cache

from probedeck.engine.extraction.words import tokenize

LONGEST_CUE = 8
"""In tokens."""
_MARKS = re.compile(r"[^\w\s]+|\t")


@dataclass(frozen=True)
class Shape:
    cue: str
    """What the prompt ends on to ask for the answer, such as `Answer:` or `->`."""
    separator: str
    """What ends an answer: a line break, or a mark where the items share a line."""
    item: list[str]
    """The last item's pieces between separators, without the cue."""
    is_shown: bool
    """Whether a demonstration shows it. If not, the item is all there is to go by."""

    def pieces(self, text: str, start: int, end: int) -> list[re.Match[str]]:
        piece = re.compile(rf"(?:(?!{re.escape(self.separator)}).)+")
        return [each for each in piece.finditer(text, start, end) if each[0].strip()]

    def resembles(self, invented: list[str]) -> bool:
        """Whether the pieces open or close as the item's do. Any sentence ends in a full stop."""
        pairs = [
            (tokenize(own), tokenize(other))
            for own, other in zip(self.item[::-1], invented[::-1], strict=False)
        ]
        return any(
            own[0].text == other[0].text
            or (own[-1].text == other[-1].text and own[-1].text not in ".。")
            for own, other in pairs
            if own and other
        )


@lru_cache(maxsize=256)
def shape_of(prompt: str) -> Shape | None:
    prompt = prompt.rstrip(" \n")
    if not (cue := _cue(prompt)):
        return None
    *demonstrations, last = prompt.removesuffix(cue).split(cue)
    separator = "\n"
    if demonstrations and "\n" not in last:
        between = [*demonstrations[1:], last]
        marks = (mark for mark in re.findall(r"[^\w\s]+ ?|\t", last))
        separator = next((mark for mark in marks if all(mark in each for each in between)), "\n")
    block = last.strip().rpartition("\n\n")[2]
    pieces = [piece.strip() for piece in block.split(separator) if piece.strip()]
    has_an_answer = bool(demonstrations) and block == last.strip()
    item = pieces[has_an_answer:]
    return Shape(cue, separator, item, bool(demonstrations)) if item else None


def _cue(prompt: str) -> str:
    """A label on a line of its own; else the closing marks or word, if they have come before."""
    before, _, line = prompt.rpartition("\n")
    tokens = tokenize(line[-80:], max(0, len(line) - 80))
    closing = re.search(r"(?: ?[^\w\s]+|\t| \w+|\w)\Z", line[-80:])
    if not tokens or closing is None or line[-1] in ".。!！":
        return ""
    is_a_label = len(tokens) <= LONGEST_CUE and line[-1] in ":：】>]="
    if before and (f"\n{line}" in before or (is_a_label and closing[0] not in before[-0:])):
        return f"\n{line}"
    return closing[0] if closing[0] in prompt[: -len(closing[0])] else ""
