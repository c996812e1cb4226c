"""Warnings about a prompt, each with the change that would clear it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from probedeck.engine.core.settings import Settings
from probedeck.prompts.item import Item, spell
from probedeck.prompts.selection import Selection, gold_classes
from probedeck.prompts.study.slips import find_slips
from probedeck.prompts.study.study import Cell, Study, Wording

CHECKED_ITEMS = 120
IMBALANCE = 0.15
"""How far the commonest gold may lie above an even share."""


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    remedy: str
    template: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    selection: dict[str, Any] = field(default_factory=dict)

    @property
    def fixable(self) -> bool:
        return self.template is not None or bool(self.settings or self.selection)


def sample_for_checks(study: Study, wording: Wording, selection: Selection) -> list[Item]:
    cells = study.select(replace(selection, sample=CHECKED_ITEMS))
    return [study.item(key, cell, wording) for key, cell in cells.items()]


def check_template(
    study: Study, wording: Wording, selection: Selection, thorough: bool = False
) -> Iterator[Finding]:
    """The checks that need no model. They look at a sample, unless `thorough`."""
    cells = study.select(selection if thorough else replace(selection, sample=CHECKED_ITEMS))
    yield from (Finding(*slip) for slip in find_slips(study, wording, cells))
    items, text = sample_for_checks(study, wording, selection), wording.prompt.text
    if any(item.prompt.endswith(" ") for item in items):
        trimmed = f"{{% filter trim %}}{text}{{% endfilter %}}"
        yield Finding(
            "trailing-space",
            "The prompt ends in a space, which most tokenizers expect to start the answer.",
            "remove the space",
            template=text.rstrip(" ") if text.endswith(" ") else trimmed,
        )
    choices = [item for item in items if item.kind == "choice" and item.gold is not None]
    if "gold" in wording.prompt.names or (choices and all(map(_names_only_gold, choices))):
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
    if len(choices) >= 8 and not selection.balance:
        golds = Counter(gold_classes([(item.options, item.gold) for item in choices]))
        (commonest, times), even = golds.most_common(1)[0], 1 / len(choices[0].options)
        if times / len(choices) > even + IMBALANCE:
            yield Finding(
                "unbalanced-gold",
                f"The gold is {commonest} in {times / len(choices):.0%} of the items, so a "
                "fixed answer beats chance.",
                "drop items until the golds are even (--balance)"
                if len(golds) > 1
                else "counterbalance the options",
                selection={"balance": True} if len(golds) > 1 else {},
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
            "Options share their first token, so greedy decoding does not weigh them as wholes.",
            "score whole options (--mode score)",
            settings={"mode": "score", "temperature": 0.0, "repeats": 1},
        )


def _names_only_gold(item: Item) -> bool:
    named = [o for o in item.options if re.search(rf"(?<!\w){re.escape(o)}(?!\w)", item.prompt)]
    return named == [item.gold]


def _without_leak(study: Study, wording: Wording, selection: Selection) -> str | None:
    text = wording.prompt.text
    contexts = list(map(study.context, study.select(replace(selection, sample=20)).values()))
    leaking = [n for n in wording.prompt.names if all(c[n] == c["gold"] for c in contexts)]
    cleaned = re.sub(rf" ?\{{\{{-?\s*(?:{'|'.join(leaking or ['gold'])})\b[^}}]*\}}\}}", "", text)
    return cleaned if cleaned != text else None


def _unused_factors(study: Study, wording: Wording, selection: Selection) -> Iterator[str]:
    cells = list(study.select(replace(selection, sample=40)).values())

    def shown(cell: Cell) -> object:
        context = study.context(cell)
        prompts = [part.render(context) for part in (wording.prompt, wording.system) if part]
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
