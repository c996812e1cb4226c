"""How a prompt, a record, its decision and what was measured in it are drawn."""

import re

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from probedeck.console.app.widgets.record_values import RecordValues, stands_alone, values_of
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line, plain, visible
from probedeck.console.token_views import Interlinear, legend, word_diff
from probedeck.engine.analysis.freetext import error_kinds
from probedeck.engine.analysis.summary import shown_as
from probedeck.engine.core.cache_keys import request_of
from probedeck.engine.extraction import Decision
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.conversation import UNSAID
from probedeck.prompts.formulas.records import predictions_of
from probedeck.prompts.item import Item, spell
from probedeck.prompts.passages import regions_of, words_of

MARKS = {
    "measured": ("•", "cyan"),
    "correct": ("✓", "green"),
    "wrong": ("✗", "red"),
    "unanswered": ("?", "yellow"),
    "error": ("!", "bold red"),
}
END = "◂end"
LONGEST_SHOWN = 4000
MOST_WORDS = 400
MOST_CONDITIONS = 12
_AS_TURNS = "A base model gets this text, and a chat model its turns."
_ENDINGS = {"stop": "", "length": "cut off at the token limit"}
_FACTS = {"cached": "from the cache", "near_tie": "a near-tie", "rescored": "scored again in fp32"}
_JINJA = {r"\{\{.*?\}\}": "bold cyan", r"\{%.*?%\}": "magenta", r"\{#.*?#\}": "dim"}


def highlight_jinja(text: Text) -> Text:
    for pattern, style in _JINJA.items():
        text.highlight_regex(pattern, style)
    text.highlight_regex(r"(?m) +$", "on red")
    return text


def exact(prompt: str, whole: bool = False) -> Text:
    """A prompt with the spaces that end its lines, and its own end, made visible."""
    if len(prompt) > LONGEST_SHOWN and not whole:
        return Text(f"… {len(prompt) - LONGEST_SHOWN:,} characters …", "dim") + exact(
            prompt[-LONGEST_SHOWN:]
        )
    text = Text()
    for index, part in enumerate(re.split(r"(?m)((?<! ) +)$", visible(prompt))):
        text.append("·" * len(part), "bold black on yellow") if index % 2 else text.append(part)
    return text.append(END, "dim")


def item_preview(item: Item, model_input: str | None = None) -> Text:
    parts = [exact(model_input or item.prompt)]
    if (item.earlier or item.prefill) and not model_input:
        parts = [exact(request_of(item, "0").flat), Text(_AS_TURNS, "dim")]
        parts[0].highlight_regex(UNSAID, "bold cyan")
    elif item.system and not model_input:
        parts.insert(0, Text("system: ", "dim") + exact(item.system))
    regions = [item.prompt[start:end] for start, end in item.regions.values()]
    listed = {
        "options": " | ".join(item.options),
        "gold": item.gold,
        "also scored": " | ".join(t for t in item.continuations if t not in item.options),
        "correct if": item.details.get("correct"),
        "regions": " | ".join(regions),
    }
    about = " · ".join(f"{name} {text}" for name, text in listed.items() if text)
    parts.append(plain(f"\n{about}"[:2000], "green"))
    parts.append(plain(" ".join(f"{n}={spell(v)}" for n, v in item.factors.items())[:600], "dim"))
    return Text("\n").join(parts)


def said(results: Results, row: Row) -> str:
    """The record in a line: what the model wrote, without a repeat of the prompt."""
    if "output" not in row.doc:
        return one_line(row.doc.get("error") or row.answer or "")
    output = row.doc["output"]
    if row.doc["options"]:
        output = results.extractor.without_echo(row.item, output)
    return one_line(output.lstrip(" "))


def marked_output(output: str, decision: Decision, whole_from: int | None = None) -> Text:
    """The raw text: what was set aside is dim, and what was read is in «marks».

    A long one is cut to the part around those, unless it is wanted whole from some place on."""
    begin, end = decision.span or (0, 0)
    echo = next((s.span[1] for s in decision.steps if s.rule == "echo" and s.span), 0)
    start, length = max(0, echo - 40, begin - LONGEST_SHOWN // 2), LONGEST_SHOWN
    if whole_from is not None:
        start, length = min(whole_from, begin) if decision.span else whole_from, len(output)
    text = Text(visible(output[start : start + length]))
    for step in decision.steps[:-1]:
        if step.span:
            text.stylize("dim", max(0, step.span[0] - start), max(0, step.span[1] - start))
    if decision.span:
        before, read, after = text.divide([begin - start, min(end - start, len(text))])
        read.stylize("bold reverse")
        text = Text.assemble(before, ("«", "cyan"), read, ("»", "cyan"), after)
    rest = len(output) - start - length
    ending = f"… {rest:,} more: enter shows it all" if rest > 0 else END
    return Text.assemble(
        ("…" if start and whole_from is None else "", "dim"), text, (ending, "dim")
    )


def decision_view(
    results: Results, row: Row, blind: bool = False, with_output: bool = True
) -> RenderableType:
    """`blind` leaves out whether the answer is right."""
    decision, doc = results.decision(row), row.doc
    mark, colour = MARKS[row.verdict]
    answer = (row.answer or "no answer")[:300]
    verdict = (
        plain(f"read as: {answer}", "bold")
        if blind
        else plain(f"{mark} {row.verdict}: {answer}", f"bold {colour}")
    )
    if row.reading["doubtful"]:
        verdict += Text("  doubtful", "yellow")
    parts: list[RenderableType] = [verdict]
    if row.override:
        action = "Corrected" if row.overridden else "Accepted"
        parts.append(
            plain(f"{action} {row.override['time'][:16]} {row.override['note']}", "magenta")
        )
    if row.by_reader and row.opinion and results.reader:
        reply = f", which replied: {row.opinion['reply']}" if row.opinion["reply"] else "."
        parts.append(plain(f"Read by {results.reader['model']}{reply}", "blue"))
    if decision.answer != row.ruled["answer"]:
        parts.append(
            Text("The rules below are newer than this answer. :reextract applies them.", "yellow")
        )
    output = marked_output(doc["output"], decision) if with_output and "output" in doc else Text()
    if output:
        parts += [Text(""), output]
    if (formula := doc.get("details", {}).get("correct")) and not blind:
        parts.append(plain(f"Correct if {formula}"[:600], "dim"))
    elif row.verdict == "wrong" and row.item.kind == "text" and "output" in doc and not blind:
        parts += [
            word_diff(doc["gold"] or "", row.answer or ""),
            Text(", ".join(error_kinds(row)), "yellow"),
        ]
    steps = Table.grid(padding=(0, 2))
    if "output" not in doc and ("scores" in doc or "top" in doc):
        steps.add_row("", Text("log-probabilities, in nats", "dim"))
    for step in (step for step in decision.steps if step.note != "no"):
        quotes_option = step.rule == "score"
        note = step.note if quotes_option else in_console(step.note)
        steps.add_row(Text(step.rule, "cyan"), plain(note))
    # A long output would push the steps out of sight.
    place = 1 if len(output.plain) > 600 else len(parts)
    parts[place:place] = [Text(""), steps]
    if "offsets" in doc:  # A passage has no answer, and so no steps.
        parts.clear()
    parts += [] if blind else measured_views(results, row, whole=not with_output)
    finish = doc.get("finish") or "stop"
    extras = [f"id {results.name_of(doc)}", _ENDINGS.get(finish, f"ended early ({finish})")]
    extras += [words for name, words in _FACTS.items() if doc.get(name)]
    return Group(*parts, plain("\n" + " · ".join(filter(None, extras)), "dim"))


def copied_text(row: Row) -> str:
    """What copying a record gives: the model's own text."""
    doc = row.doc
    if "offsets" in doc:
        return "".join(f"{word.text}\t{spell(word.bits)}\n" for word in words_of(doc))
    return str(doc.get("output", doc.get("error") or doc.get("scores") or doc.get("top")))


def measured_views(results: Results, row: Row, whole: bool = False) -> list[RenderableType]:
    doc, parts = row.doc, list[RenderableType]()
    if "error" in doc:
        return parts
    run = values_of(results)
    if "offsets" in doc:
        words = [(word.text, word.bits) for word in words_of(doc)]
        shown = words if whole else words[:MOST_WORDS]
        parts += [Text("Surprisal of each word  ", "bold") + legend(), Interlinear(shown)]
        if left := len(words) - len(shown):
            parts.append(Text(f"… {left:,} more words: enter shows them all", "dim"))
    elif "surprisals" in doc:
        parts.append(Text("\nSurprisal of each token  ", "bold") + legend())
        parts += map(Interlinear, doc["surprisals"].values())
    if doc.get("logps") or doc.get("ranks"):
        parts += [Text(""), _continuations(row)]
    if doc.get("regions"):
        parts += [Text(""), _regions(run, row)]
    own = list(filter(stands_alone, run.measures.declared.values()))
    if own and not row.is_earlier:  # Measures are of the whole conversation.
        parts += [Text(""), *(_value(run, measure, row) for measure in own)]
    return parts


def _continuations(row: Row) -> RenderableType:
    doc, logps = row.doc, row.doc.get("scores", {}) | row.doc.get("logps", {})
    ranks, tokens = doc.get("ranks", {}), doc.get("tokens", {})
    table = Table("continuation", box=None, pad_edge=False, header_style="cyan")
    for name in ("logp (nats)", "rank", "tokens"):
        table.add_column(name, justify="right", no_wrap=True)
    for text, logp in logps.items():
        if logp is not None and (text in ranks or text not in doc["options"]):
            counts = (spell(each.get(text, "–")) for each in (ranks, tokens))
            table.add_row(Text(one_line(text)), f"{logp:.3f}", *map(Text, counts))
    return table


def _regions(run: RecordValues, row: Row) -> RenderableType:
    """This record's regions by number, and their bits in each of its item's conditions."""
    conditions, own = run.measures.conditions, regions_of(row.doc)
    key = Text(" ").join(
        Text.assemble((one_line(f"{number} {name}:"), "cyan"), " ", one_line(part.text or "–", 80))
        for number, (name, part) in enumerate(own.items(), 1)
    )
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="cyan")
    table.add_column("bits", overflow="ellipsis")
    for place in range(1, len(own) + 1):
        table.add_column(str(place), justify="right", no_wrap=True)
    named = {
        " ".join(spell(each.columns.get(factor)) for factor in conditions): each
        for each in [*run.siblings(row)[:MOST_CONDITIONS], row]
        if "error" not in each.doc
    }
    for name, each in sorted(named.items(), key=lambda pair: pair[0]):
        regions = regions_of(each.doc)
        bits = [regions[region].bits if region in regions else None for region in own]
        figures = ("–" if value is None else f"{value:.1f}" for value in bits)
        label = Text(one_line(("▸" if each is row else " ") + name), no_wrap=True)
        table.add_row(label, *figures, style="bold" if each is row else "dim")
    return Group(key, Text(""), table)


def _value(run: RecordValues, measure: Measure, row: Row) -> Text:
    try:
        unit = run.unit(row, measure)
        seen = unit is not None and unit.status == "done"
        value = measure.formula.evaluate(unit) if unit and seen else None
    except InputError as error:
        return plain(f"{measure.name}: {error}", "yellow")
    formula = own.get(measure.name) if (own := predictions_of(row.doc)) else measure.about
    if formula is None:  # It is another suite's.
        return Text(end="")
    if value is None:
        shown = Text("no value" if seen else "waits for the item's other conditions", "dim")
    elif isinstance(value, bool):
        shown = Text("✓ holds", "bold green") if value else Text("✗ fails", "bold red")
    else:
        ending = "points" if measure.unit == "change" else measure.formula.unit
        shown = plain(f"{shown_as(measure.unit)(value)} {ending}".rstrip(), "bold")
    return Text.assemble(plain(f"{measure.name} ", "cyan"), shown, plain(f"  {formula}", "dim"))
