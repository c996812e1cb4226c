"""Texts drawn token by token or word by word: what a model sees, how surprising each word is, and
how an output differs from its target. All can be read without colour."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.text import Text

from probedeck.console.text import bar, one_line
from probedeck.engine.core.records import Record
from probedeck.prompts.passages import tokens_of


def _token(text: str) -> str:
    """Other spaces and invisible characters are spelled out, or the token would look empty."""
    shown = one_line(text).replace(" ", "·")
    return "".join(each if each.isprintable() else f"⟨U+{ord(each):04X}⟩" for each in shown)


def draw_tokens(seen: Mapping[str, Any]) -> RenderableType:
    """From what a local model's worker reports of one prompt."""
    tokens = Text()
    for token, shade in zip(seen["tokens"], cycle(("on #1f3a5f", "on #3b2f52")), strict=False):
        tokens.append(_token(token["text"]), "bold yellow" if token["special"] else shade)
        tokens.append("│\n" if token["text"].endswith("\n") else "│", "dim")
    parts = [Text(f"The exact input: {len(seen['tokens'])} tokens (· is a space)", "bold"), tokens]
    if seen["options"]:
        spaced = " (from before the last space)" if seen["text"].endswith(" ") else ""
        parts.append(Text(f"\nOptions, as they are scored{spaced}", "bold"))
        for option in seen["options"]:
            spelled = "│".join(map(_token, option["tokens"]))
            chance = option["probability"] or 0  # A whole sentence's is far below 0.01%.
            parts.append(Text(f"{chance:8{'.1e' if 0 < chance < 1e-4 else '.2%'}}  {spelled}"))
    if seen["top"]:
        mass = seen.get("option_mass")
        share = "" if mass is None else f" ({mass:.1%} likely to begin an option)"
        heading = "Next token" if "output" in seen else "Likeliest in the slot"
        parts.append(Text(f"\n{heading}{share}", "bold"))
        for text, chance in seen["top"]:
            drawn = (bar(chance or 0, 20), "cyan")
            parts.append(Text.assemble(f"{chance or 0:8.2%}  ", drawn, " ", _token(text)))
    if "output" in seen:
        parts.append(Text.assemble(("\nThe model's reply  ", "bold"), _token(seen["output"])))
    return Group(*parts)


def word_diff(wanted: str, made: str, *, context: int | None = None) -> Text:
    """`made`, with [-missing-] and {+surplus+} words marked so that it reads without colour. With
    a `context`, only so many words stand on each side of a change."""
    old, new = one_line(wanted, 4000).split(" "), one_line(made, 4000).split(" ")
    parts = []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            same = old[a:b]
            if context and len(same) > 2 * context:
                same = [*same[: context if a else 0], "…", *same[-context:] * (b < len(old))]
            parts.append(Text(" ".join(same)))
            continue
        if b > a:
            parts.append(Text(f"[-{' '.join(old[a:b]) or '·'}-]", "red"))
        if d > c:
            parts.append(Text(f"{{+{' '.join(new[c:d]) or '·'}+}}", "yellow"))
    return Text(" ").join(parts)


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


def coloured(record: Record, most: int) -> Text:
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
            word = one_line(piece.strip() or "·", 60)
            number = "–" if bits is None else f"{bits:.1f}"
            width = max(cell_len(word), len(number))
            if words and words.cell_len + width > options.max_width:
                yield from (words, numbers)
                words, numbers = Text(), Text(style="dim")
            words.append(word, shade(bits)).append(" " * (1 + width - cell_len(word)))
            numbers.append(number.ljust(width + 1))
        yield from (words, numbers)
