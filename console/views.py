"""Drawings that the console and the command line share."""

import difflib
from itertools import cycle

from rich.console import Group, RenderableType
from rich.text import Text

from probedeck.console.text import accuracy_bar, bar, one_line, plain
from probedeck.engine.analysis.figure import series
from probedeck.engine.analysis.table import Table
from probedeck.store.files import Doc


def draw_figure(table: Table, width: int) -> RenderableType:
    runs = series(table)
    names = max((len(group) for own in runs.values() for group in own), default=0)
    lines = []
    for run, own in runs.items():
        lines.append(plain(run, "bold"))
        for group, row in own.items():
            line = plain(f"  {group:<{names}} ")
            if row["answered"]:
                size = max(10, min(60, width - names - 32))
                line += accuracy_bar(
                    row["accuracy"], row["ci_low"], row["ci_high"], size, row["chance"]
                )
                line += f" {row['accuracy']:>4.0%}"
            lines.append(line + Text(f"  {row['answered']:,} of {row['items']:,}", "dim"))
    legend = "▒ and ─┤ span the 95% interval; ┊ is chance; counts are answered of items."
    return Group(*lines, Text(legend, "dim"), *map(plain, table.notes))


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
            parts.append(Text(f"{option['probability'] or 0:8.2%}  {spelled}"))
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
