"""How prompts, records and decisions are drawn."""

import re

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from probedeck.console.text import bar, one_line, plain, visible
from probedeck.console.views import word_diff
from probedeck.engine.analysis.rewriting import error_kinds
from probedeck.engine.extraction import Decision
from probedeck.engine.results import Results, Row
from probedeck.prompts.item import Item, spell

MARKS = {
    "correct": ("✓", "green"),
    "wrong": ("✗", "red"),
    "unanswered": ("?", "yellow"),
    "error": ("!", "bold red"),
}
LONGEST_SHOWN = 4000
LABEL_LENGTH = 70
_JINJA = {r"\{\{.*?\}\}": "bold cyan", r"\{%.*?%\}": "magenta", r"\{#.*?#\}": "dim"}


def highlight_jinja(text: Text) -> Text:
    for pattern, style in _JINJA.items():
        text.highlight_regex(pattern, style)
    text.highlight_regex(r"(?m) +$", "on red")
    return text


def exact(prompt: str) -> Text:
    """A prompt with the spaces that end its lines, and its own end, made visible."""
    if len(prompt) > LONGEST_SHOWN:
        return Text(f"… {len(prompt) - LONGEST_SHOWN:,} characters …", "dim") + exact(
            prompt[-LONGEST_SHOWN:]
        )
    text = Text()
    for index, part in enumerate(re.split(r"(?m)((?<! ) +)$", visible(prompt))):
        text.append("·" * len(part), "bold black on yellow") if index % 2 else text.append(part)
    return text.append("∎", "dim")


def item_preview(item: Item, model_input: str | None = None) -> Text:
    parts = [exact(model_input or item.prompt)]
    if item.system and not model_input:
        parts.insert(0, Text("system: ", "dim") + exact(item.system))
    options = f"options {' | '.join(item.options)} · " if item.options else ""
    parts.append(plain(f"\n{options}gold {item.gold}"[:2000], "green"))
    parts.append(plain(" ".join(f"{n}={spell(v)}" for n, v in item.factors.items())[:600], "dim"))
    return Text("\n").join(parts)


def label_of(row: Row) -> str:
    doc = row.doc
    ending = doc["prompt"].rstrip()
    if len(ending) > LABEL_LENGTH:  # Prompts differ at their ends more than at their starts.
        ending = "…" + re.sub(r"^\S{0,15}\s", "", ending[-LABEL_LENGTH:])
    return one_line(doc.get("label") or ending or doc["gold"])


def said(results: Results, row: Row) -> str:
    """The record in a line: what the model wrote, without a repeat of the prompt."""
    if "output" not in row.doc:
        return one_line(row.doc.get("error") or row.answer or "")
    output = row.doc["output"]
    if row.doc["options"]:
        output = results.extractor.without_echo(row.item, output)
    return one_line(output.lstrip(" "))


def cell(text: str, width: int, style: str = "") -> Text:
    fitted = Text(text, style)
    fitted.truncate(max(1, width), overflow="ellipsis", pad=True)
    return fitted


def record_line(results: Results, row: Row, width: int) -> Text:
    mark, colour = MARKS[row.verdict]
    rule = "override" if row.overridden else row.reading["rule"]
    label = cell(label_of(row), min(46, width * 9 // 20))
    if not row.doc["options"]:
        return Text.assemble((f"{mark} ", colour), label, " ", said(results, row))
    output = cell(said(results, row), width - len(label) - 29, "dim")
    answer = cell(one_line(row.answer or "–"), 11, colour)
    return Text.assemble((f"{mark} ", colour), label, " ", output, " ", answer, " ", (rule, "dim"))


def _marked_output(output: str, decision: Decision) -> Text:
    """The raw text: what was set aside is dim, and what was read is in «marks»."""
    begin, end = decision.span or (0, 0)
    echo = next((s.span[1] for s in decision.steps if s.rule == "echo" and s.span), 0)
    start = max(0, echo - 40, begin - LONGEST_SHOWN // 2)
    text = Text(visible(output[start : start + LONGEST_SHOWN]))
    for step in decision.steps[:-1]:
        if step.span:
            text.stylize("dim", max(0, step.span[0] - start), max(0, step.span[1] - start))
    if decision.span:
        before, read, after = text.divide([begin - start, min(end - start, len(text))])
        read.stylize("bold reverse")
        text = Text.assemble(before, ("«", "cyan"), read, ("»", "cyan"), after)
    rest = len(output) - start - LONGEST_SHOWN
    return Text.assemble(
        ("…" * bool(start), "dim"), text, (f"… {rest:,} more" if rest > 0 else "∎", "dim")
    )


def decision_view(results: Results, row: Row, blind: bool = False) -> RenderableType:
    """`blind` leaves out whether the answer is right."""
    decision, doc = results.decision(row), row.doc
    mark, colour = MARKS[row.verdict]
    answer = (row.answer or "no answer")[:300]
    verdict = (
        plain(f"read as: {answer}", "bold")
        if blind
        else plain(f"{mark} {row.verdict}: {answer}", f"bold {colour}")
    )
    parts: list[RenderableType] = [verdict + Text("  doubtful" * row.reading["doubtful"], "yellow")]
    if row.override:
        action = "Overridden" if row.overridden else "Accepted"
        parts.append(
            plain(f"{action} {row.override['time'][:16]} {row.override['note']}", "magenta")
        )
    if decision.answer != row.reading["answer"]:
        parts.append(Text("The steps below are today's rules; re-extract to apply them.", "yellow"))
    output = _marked_output(doc["output"], decision) if "output" in doc else Text()
    if output:
        parts += [Text(""), output]
    if row.verdict == "wrong" and not doc["options"]:
        parts += [
            word_diff(doc["gold"], row.answer or ""),
            Text(", ".join(error_kinds(row)), "yellow"),
        ]
    steps = Table.grid(padding=(0, 2))
    for step in decision.steps:
        style = "dim" if step.note == "no" else ""
        steps.add_row(Text(step.rule, style or "cyan"), plain(step.note, style))
    # A long output would push the steps out of sight.
    place = 1 if len(output.plain) > 600 else len(parts)
    parts[place:place] = [Text(""), steps]
    for sentence, tokens in doc.get("surprisals", {}).items():
        parts.append(plain(f"\nSurprisal in bits: {sentence}", "bold"))
        parts += [
            Text.assemble(f"{bits:5.1f} ", (bar(min(1, bits / 20), 12), "cyan"), one_line(token))
            for token, bits in tokens
        ]
    extras = [f"item {doc['id']}", doc.get("finish") and f"finish: {doc['finish']}"]
    extras += [name.replace("_", " ") for name in ("cached", "near_tie") if doc.get(name)]
    return Group(*parts, plain("\n" + " · ".join(filter(None, extras)), "dim"))


def record_text(row: Row) -> str:
    """What copying a record gives: the model's own text."""
    return str(row.doc.get("output", row.doc.get("error") or row.doc.get("scores")))
