"""Advice on a prompt: warnings before a try, what went wrong most often in one, and the changes
that might put each right."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from probedeck.engine.analysis.signing import LEAST_SHARE, unlikely_options
from probedeck.engine.backends.api import providers
from probedeck.engine.core.settings import DEFAULT_THINKING_TOKENS, Settings
from probedeck.engine.runs.conversations import rehearsed
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.golds import norm
from probedeck.prompts.item import Item, spell
from probedeck.prompts.selection import Selection, gold_classes
from probedeck.prompts.study.item_checks import Finding, find_slips
from probedeck.prompts.study.sampling import Cell
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.turns import Wording

CHECKED_ITEMS = 120
IMBALANCE = 0.15
"""How far the commonest gold may lie above an even share."""
LONGEST_ALIAS = 40
MOST_ALIASED_OPTIONS = 10
ENOUGH_ITEMS = 8
SCORING = {"mode": "score", "thinking": "auto", "thinking_tokens": None}


def sample_for_checks(study: Study, wording: Wording, selection: Selection) -> list[Item]:
    cells = study.select(replace(selection, sample=CHECKED_ITEMS), whole_rows=False)
    return [study.item(key, cell, wording) for key, cell in cells.items()]


def check_template(
    study: Study, wording: Wording, selection: Selection, thorough: bool = False
) -> Iterator[Finding]:
    """The checks that need no model. They look at a sample, unless `thorough`."""
    checked = selection if thorough else replace(selection, sample=CHECKED_ITEMS)
    cells = study.select(checked, whole_rows=thorough)
    yield from find_slips(study, wording, cells)
    items, text = sample_for_checks(study, wording, selection), wording.prompt.text
    firsts = rehearsed(items)[0]  # The fixes are to the question that the model first replies to.
    if any(item.prompt.endswith(" ") for item in firsts):
        trimmed = f"{{% filter trim %}}{text}{{% endfilter %}}"
        yield Finding(
            "trailing-space",
            "The prompt ends in a space. Most tokenizers put that space in the answer's first "
            "token, so the model may answer oddly.",
            "remove the space",
            template=text.rstrip(" ") if text.endswith(" ") else trimmed,
        )
    choices = [item for item in items if item.kind == "choice" and item.gold is not None]
    if "gold" in wording.prompt.names or (firsts and all(map(_names_only_gold, firsts))):
        yield Finding(
            "leak",
            "The template gives the answer away: it treats the gold unlike the other options.",
            "remove the part that does",
            template=_without_leak(study, wording, selection),
        )
    for name in _unused_factors(study, wording, selection):
        level = spell(study.levels[name][0])
        yield Finding(
            "unused-factor",
            f"The factor {name} changes no prompt, so items repeat and intervals are too narrow.",
            f"keep only {name}={level}",
            selection={"where": {**selection.where, name: [level]}},
        )
    if len(choices) >= ENOUGH_ITEMS and not selection.balance:
        golds = Counter(gold_classes([(item.options, item.gold) for item in choices]))
        (commonest, times), even = golds.most_common(1)[0], 1 / len(choices[0].options)
        if times / len(choices) > even + IMBALANCE:
            yield Finding(
                "unbalanced-gold",
                f"The gold is {commonest} in {times / len(choices):.0%} of the items, so a "
                "fixed answer beats chance.",
                "drop items until the golds are even"
                if len(golds) > 1
                else "counterbalance the options",
                selection={"balance": True} if len(golds) > 1 else {},
                flag="--balance" if len(golds) > 1 else "",
            )


def check_demonstrations(wording: Wording) -> Iterator[Finding]:
    table, prompt = wording.demonstrations, wording.prompt.text
    first = table and next(iter(table.rows), None)
    if table and isinstance(first, dict) and not wording.shows_demonstrations:
        names = table.data.columns if table.data else first
        lines = "".join(f"{key.capitalize()}: {{{{ shown[{key!r}] }}}}\n" for key in names)
        yield Finding(
            "unshown-demonstrations",
            "The prompt does not show the demonstrations.",
            "list them before it",
            template=f"{{% for shown in demonstrations %}}{lines}\n{{% endfor %}}{prompt}",
        )


def check_tokens(facts: dict[str, Any], wording: Wording, settings: Settings) -> Iterator[Finding]:
    """The checks that need the model's tokenizer."""
    longest, limit = facts["longest_option"], settings.max_new_tokens or 0
    if facts["chat_template_unused"]:
        yield Finding(
            "no-chat-template",
            "This is a chat model, run without its chat template.",
            "use the template",
            settings={"chat": "auto"},
        )
    if facts["spanning"]:
        yield Finding(
            "spanning-token",
            "A token spans the end of the prompt and the start of an option.",
            "end the prompt with a line break",
            template=wording.prompt.text.rstrip(" ") + "\n",
        )
    if settings.mode == "generate" and limit < longest:
        yield Finding(
            "token-limit",
            f"The limit of {limit} new tokens is shorter than an option of {longest}.",
            f"allow {longest + 4} tokens",
            settings={"max_new_tokens": longest + 4},
        )
    if settings.mode == "generate" and facts["sharing_first_token"]:
        yield Finding(
            "shared-first-token",
            "Some options begin alike and others do not. The model writes a token at a time, so "
            "it may write one of the first kind although another is likelier.",
            "score whole options",
            settings=SCORING,
            flag="--mode score",
        )


def _names_only_gold(item: Item) -> bool:
    named = [o for o in item.options if re.search(rf"(?<!\w){re.escape(o)}(?!\w)", item.prompt)]
    return item.kind == "choice" and named == [item.gold]


def _without_leak(study: Study, wording: Wording, selection: Selection) -> str | None:
    text = wording.prompt.text
    cells = study.select(replace(selection, sample=20), whole_rows=False)
    contexts = list(map(study.context, cells.values()))
    leaking = [n for n in wording.prompt.names if all(c[n] == c["gold"] for c in contexts)]
    cleaned = re.sub(rf" ?\{{\{{-?\s*(?:{'|'.join(leaking or ['gold'])})\b[^}}]*\}}\}}", "", text)
    return cleaned if cleaned != text else None


def _unused_factors(study: Study, wording: Wording, selection: Selection) -> Iterator[str]:
    cells = list(study.select(replace(selection, sample=40), whole_rows=False).values())

    def shown(cell: Cell) -> object:
        context = study.context(cell, wording)
        prompts = [text for _, text in wording.messages(context)]
        return prompts, set(context["options"]), study.region_texts(context, wording)

    for name, factor in study.design.factors.items():
        if len({cell[name] for cell in cells}) < 2:
            continue
        # Vary this factor alone, avoiding levels that a later factor must differ from.
        dependents = [other for other, f in study.design.factors.items() if name in f.other_than]
        variations = [
            (cell, {**cell, name: level})
            for cell in cells
            for level in factor.levels_in(cell)[:4]
            if level != cell[name] and all(cell[other] != level for other in dependents)
        ]
        if variations and all(shown(cell) == shown(varied) for cell, varied in variations):
            yield name


@dataclass(frozen=True)
class Remedy:
    summary: str
    """For the line that names the trouble."""
    action: str
    settings: dict[str, Any] = field(default_factory=dict)
    alias: tuple[str, str] | None = None
    """An option, and another way of saying it."""
    part: str = ""
    """Of the study, for the user to change."""


@dataclass(frozen=True)
class Diagnosis:
    message: str
    remedies: list[Remedy] = field(default_factory=list)

    @property
    def offer(self) -> str:
        kinds = list(dict.fromkeys(remedy.summary for remedy in self.remedies))
        return " or ".join(filter(None, [", ".join(kinds[:-1]), *kinds[-1:]]))


def _gist(results: Results, row: Row) -> str:
    output = results.extractor.without_echo(row.item, row.doc.get("output", ""))
    return output.strip().partition("\n")[0].strip(" .!*")


def _holds_its_gold(row: Row) -> bool:
    is_free = row.verdict == "wrong" and row.item.kind == "text" and row.item.gold
    return bool(is_free) and f" {norm(row.doc['gold'])} " in f" {norm(row.doc.get('output', ''))} "


def diagnose(results: Results) -> Diagnosis | None:
    rows, count = results.rows, len(results.rows)
    if errors := Counter(row.doc["error"] for row in rows if row.verdict == "error"):
        return Diagnosis(f"{errors.total()} of {count} failed: {errors.most_common(1)[0][0]:.200}")
    if (held := sum(map(_holds_its_gold, rows))) > count / 10:
        message = f"{held} of {count} count as wrong, although they contain the gold."
        choosing = Remedy("options", "name the options that it chooses among", part="Options")
        loosening = Remedy("a looser test", "change what counts as right", part="Right if")
        return Diagnosis(message, [choosing, loosening])
    unanswered = (row.all_turns for row in rows if row.verdict == "unanswered")
    ends = ([turn for turn in own if turn.ruled["rule"] != "unasked"][-1] for own in unanswered)
    if unread := [row for row in ends if "output" in row.doc]:
        text, times = Counter(_gist(results, row) for row in unread).most_common(1)[0]
        shown = f"“{text[:60]}…”" if len(text) > 60 else f"“{text}”" if text else "an empty output"
        which = f"most often {shown} ({times})" if times > 1 else f"such as {shown}"
        alike = [row for row in unread if _gist(results, row) == text]
        aliases, is_foreign = (
            _aliases(text, alike),
            all(text not in r.doc["options"] for r in alike),
        )
        if is_foreign and any(text in row.doc["options"] for row in rows):
            which, aliases = f"{which}, which only other items have as an option", []
        remedies = [*aliases, *_settings(results, unread)]
        return Diagnosis(f"No answer found in {len(unread)} of {count} outputs, {which}.", remedies)
    if unlikely := unlikely_options(results, LEAST_SHARE):
        writing = Remedy("written answers", "let the model write its answers", {"mode": "generate"})
        return Diagnosis(unlikely, [] if results.spec.modes else [writing])
    answers, golds = {row.answer for row in rows}, {row.doc["gold"] for row in rows}
    if count >= ENOUGH_ITEMS and len(answers) == 1 and len(golds) > 1 and None not in answers:
        return Diagnosis(f"The model answers “{answers.pop()!s:.60}” to every item.")
    return None


def _aliases(text: str, rows: list[Row]) -> list[Remedy]:
    """Only for a short, whole reply, and an option that these items share."""
    whole = all(row.doc.get("finish") in (None, "stop") for row in rows) or len(text.split()) == 1
    if not (whole and 0 < len(text) <= LONGEST_ALIAS and len(text.split()) <= 4):
        return []
    options = [o for o in rows[0].doc["options"] if all(o in row.doc["options"] for row in rows)]
    if set(text.casefold().split()) & {option.casefold() for option in options}:
        return []  # It names an option already, and was left unread for a reason.
    return [
        Remedy("accepting that word", f"read “{text}” as {option}", alias=(option, text))
        for option in options[:MOST_ALIASED_OPTIONS]
    ]


def _settings(results: Results, unread: list[Row]) -> list[Remedy]:
    settings, remedies = results.spec.settings, []
    cut = [row for row in unread if row.doc.get("finish") not in (None, "stop")]
    if any(row.doc.get("thinking") and not row.doc["output"] for row in cut):
        limit = 2 * (settings.thinking_tokens or DEFAULT_THINKING_TOKENS)
        action = f"allow {limit} tokens of thinking"
        remedies.append(Remedy("more thinking", action, {"thinking_tokens": limit}))
    elif any("max_new_tokens" not in row.doc for row in cut):  # A turn's own outranks the run's.
        limit = 4 * (settings.max_new_tokens or results.spec.max_new_tokens)
        action = f"allow {limit} tokens, since {len(cut)} were cut off"
        remedies.append(Remedy("a longer limit", action, {"max_new_tokens": limit}))
    can_score = "score" in providers.modes(settings) and not results.spec.modes
    if can_score and all(row.doc["options"] for row in results.rows):
        remedies.append(
            Remedy(
                "scoring the options",
                "score the options, so that every item gets an answer",
                SCORING,
            )
        )
    return remedies
