"""How a prompt sets out its items, which shows where a model begins to invent the next."""

import re
from dataclasses import dataclass
from functools import lru_cache

import regex

from probedeck.engine.extraction.words import tokenize

_LABEL = regex.compile(r"[^\n]{0,30}(?:[:：】\]=]|\p{Sm})\**")
_CLOSING = re.compile(r"(?:\b\w+)?( ?[^\w\s]+|\t)\Z| \w+\Z")


@dataclass(frozen=True)
class Layout:
    cue: str
    """What asks for the answer, such as `->`, or a line break and `Answer:`."""
    separator: str
    """What follows an answer: a line break, or a mark where the items share a line."""
    item: list[str]
    """The pieces of the last item, up to the cue."""
    is_shown: bool
    """Whether a demonstration has it too."""

    @property
    def is_inline(self) -> bool:
        return not self.cue.startswith("\n")

    def pieces(self, text: str, start: int, end: int) -> list[re.Match[str]]:
        free = f"(?!{re.escape(self.separator)})"
        found = re.compile(rf"{re.escape(self.separator)}|({free}\S(?:{free}.)*)")
        return [each for each in found.finditer(text, start, end) if each[1]]

    def resembles(self, pieces: list[str]) -> bool:
        """Whether they open or close as the item's do, other than in a full stop."""
        pairs = zip(map(tokenize, self.item[::-1]), map(tokenize, pieces[::-1]), strict=False)
        return any(
            own[0].text == other[0].text or (own[-1].text == other[-1].text not in ".。")
            for own, other in pairs
            if own and other
        )


@lru_cache(maxsize=256)
def layouts_of(prompt: str) -> list[Layout]:
    """By a last line that is a label, and by closing words or marks that an answer has followed."""
    prompt = prompt.rstrip(" \n")
    before, _, line = prompt.rpartition("\n")
    if line and f"\n{line}" in before:
        return [_layout(prompt, f"\n{line}")]
    cues = [f"\n{line}"] if before and _LABEL.fullmatch(line) else []
    if (closing := _CLOSING.search(line[-40:])) and line[-1] not in ".。!！":
        endings = filter(None, (closing[0], closing[1]))
        cues += [cue for cue in endings if re.search(rf"{re.escape(cue)}\s*\S", prompt)][:1]
    return [_layout(prompt, cue) for cue in cues]


def _layout(prompt: str, cue: str) -> Layout:
    *earlier, last = prompt.removesuffix(cue).split(cue)
    separator = "\n"
    # One earlier colon may be the item's own, as in "Q: Who came, Ann or Bob? A:".
    if "\n" not in last and len(earlier) > (cue in ":："):
        marks = re.findall(r"[^\w\s]+ ?|\t", last)
        separator = next((m for m in marks if all(m in each for each in earlier[1:])), "\n")
    answer, _, block = last.rstrip().rpartition("\n\n")
    pieces = [piece.strip() for piece in block.split(separator) if piece.strip()]
    return Layout(cue, separator, pieces[bool(earlier and not answer) :], bool(earlier))
