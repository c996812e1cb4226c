"""Drawings that the console and the command line share."""

import difflib
from itertools import cycle

from rich.console import Group, RenderableType
from rich.text import Text

from probedeck.console.plots import draw_chart
from probedeck.console.text import bar, one_line
from probedeck.engine.analysis.render.chart import chart_of
from probedeck.engine.analysis.render.table import Table
from probedeck.store.files import Doc


def draw_figure(table: Table, width: int) -> RenderableType:
    return draw_chart(chart_of(table), width)


def _token(text: str) -> str:
    """Other spaces and invisible characters are spelled out, or the token would look empty."""
    shown = one_line(text).replace(" ", "·")
    return "".join(each if each.isprintable() else f"⟨U+{ord(each):04X}⟩" for each in shown)


def draw_tokens(seen: Doc) -> RenderableType:
    tokens = Text()
    for token, shade in zip(seen["tokens"], cycle(("on #1f3a5f", "on #3b2f52")), strict=False):
        tokens.append(_token(token["text"]), "bold yellow" if token["special"] else shade)
        tokens.append("│" + "\n" * token["text"].endswith("\n"), "dim")
    parts = [Text(f"The exact input: {len(seen['tokens'])} tokens (· is a space)", "bold"), tokens]
    if seen["options"]:
        spaced = " (from before the last space)" * seen["text"].endswith(" ")
        parts.append(Text(f"\nOptions, as they are scored{spaced}", "bold"))
        for option in seen["options"]:
            spelled = "│".join(map(_token, option["tokens"]))
            chance = option["probability"] or 0  # A whole sentence's is far below 0.01%.
            parts.append(Text(f"{chance:8{'.1e' if 0 < chance < 1e-4 else '.2%'}}  {spelled}"))
    if seen["top"]:
        mass = seen.get("option_mass")
        share = "" if mass is None else f": {mass:.1%} of the mass starts an option"
        parts.append(Text(f"\nNext token{share}", "bold"))
        for text, chance in seen["top"]:
            drawn = (bar(chance or 0, 20), "cyan")
            parts.append(Text.assemble(f"{chance or 0:8.2%}  ", drawn, " ", _token(text)))
        parts.append(Text.assemble(("\nGreedy output  ", "bold"), _token(seen["output"])))
    return Group(*parts)


def word_diff(wanted: str, made: str) -> Text:
    """`made`, with [-missing-] and {+surplus+} words marked so that it reads without colour."""
    old, new = one_line(wanted, 4000).split(" "), one_line(made, 4000).split(" ")
    parts = []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            parts.append(Text(" ".join(old[a:b])))
            continue
        if b > a:
            parts.append(Text(f"[-{' '.join(old[a:b]) or '·'}-]", "red"))
        if d > c:
            parts.append(Text(f"{{+{' '.join(new[c:d]) or '·'}+}}", "yellow"))
    return Text(" ").join(parts)
