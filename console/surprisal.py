"""A scored text, drawn so that its surprising words stand out with or without colour."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from probedeck.console.text import one_line
from probedeck.prompts.passages import tokens_of

_SHADES = (
    (4, ""),
    (8, "#ffe9a8"),
    (12, "#000000 on #f2c14e"),
    (16, "bold #000000 on #f28c38"),
    (float("inf"), "bold underline #ffffff on #c0262d"),
)
"""The style for fewer bits than this."""
Scored = Sequence[tuple[str, float | None]]


def shade(bits: float | None) -> str:
    return "dim" if bits is None else next(style for limit, style in _SHADES if bits < limit)


def legend() -> Text:
    steps = (Text(f"{bits}+", shade(bits)) for bits in (0, 4, 8, 12, 16))
    return Text(" ").join([Text("bits:", "dim"), *steps])


def coloured(record: Mapping[str, Any], most: int) -> Text:
    """The start of a passage on one line, token by token."""
    text = Text()
    for token in tokens_of(record, most):
        piece = one_line(token.text)
        word = piece.lstrip(" ")
        text.append(piece[: len(piece) - len(word)]).append(word, shade(token.bits))
    return text


@dataclass
class Interlinear:
    """Each word or token above its bits, wrapped to the room that there is."""

    scored: Scored

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[Text]:
        words, numbers = Text(), Text(style="dim")
        for piece, bits in self.scored:
            word, number = (
                one_line(piece.strip() or "·", 60),
                "–" if bits is None else f"{bits:.1f}",
            )
            width = max(cell_len(word), len(number))
            if words and words.cell_len + width > options.max_width:
                yield from (words, numbers)
                words, numbers = Text(), Text(style="dim")
            words.append(word, shade(bits)).append(" " * (1 + width - cell_len(word)))
            numbers.append(number.ljust(width + 1))
        yield from (words, numbers)
