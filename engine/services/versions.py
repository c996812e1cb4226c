"""A version of a study: all that a run asked, apart from the model and the choice of items."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from probedeck.engine.core.declaration import Setting
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs.planning import usual_limit
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import spell
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.turns import SPOKEN
from probedeck.store.cache import digest

LONGEST_QUOTE, MOST_QUOTES = 60, 4
_NO_DESIGN = ("name", "description", "label", "group_by", "measures", "heuristics", "finetune")
"""A study's keys that change no prompt and no verdict."""
_HELD_APART = (
    *SPOKEN,
    "templates",
    "demonstrations",
    "extraction",
    "max_new_tokens",
    "base_max_new_tokens",
)
_WORD = re.compile(r"\{\{.*?\}\}|\w+|.", re.S)


def is_of_version(setting: Setting) -> bool:
    """The others say which model, which items, or how the work is done."""
    matters = setting.effect not in ("work", "cost") and not setting.tied_to
    return matters and setting.name not in ("seed", "cache", "quantize")


def draft_of(spec: RunSpec) -> Draft:
    text = spec.template_text or ""
    return Draft.of(spec.source, spec.saved_template, text) if spec.source else Draft(text)


@lru_cache(maxsize=256)
def _design(source: Source, template: str | None) -> dict[str, str]:
    top = source.parse()
    own = top.get("templates", {}).get(template)
    keys = top | (own if isinstance(own, dict) else {})
    return {k: digest(repr(v)) for k, v in keys.items() if k not in (*_NO_DESIGN, *_HELD_APART)}


@dataclass(frozen=True)
class Version:
    draft: Draft
    settings: dict[str, Any] = field(default_factory=dict)
    """Those that are not at their defaults."""
    design: dict[str, str] = field(default_factory=dict)
    """A digest of each of the study's other keys, such as its gold, and of its data."""

    @classmethod
    def of(cls, spec: RunSpec) -> "Version":
        settings = {s.name: value for s, value in spec.settings.changed() if is_of_version(s)}
        # A limit that nobody chose follows from the model.
        limit = settings.get("max_new_tokens")
        if limit == spec.max_new_tokens or (limit and limit == usual_limit(spec, True)):
            del settings["max_new_tokens"]
        design = _design(spec.source, spec.saved_template) if spec.source else {}
        design = design | {"rows": spec.data_digest or "", "token limit": str(spec.max_new_tokens)}
        return cls(draft_of(spec), settings, design)

    @cached_property
    def key(self) -> str:
        return digest([self.draft.meaning, self.settings, self.design])

    def on(self, model: Settings) -> Settings:
        """Its settings for that model."""
        return replace(model.without(is_of_version), **self.settings).for_model(model.model)

    def changes(self, old: "Version") -> Iterator[str]:
        """From an earlier one, in a few words each."""
        for part, text in self.draft.changes(old.draft).items():
            if self.draft.meaning != old.draft.meaning:
                edits = _edits(getattr(old.draft, part), text)
                yield edits if part == "prompt" else f"{part} {edits}"
        for name, setting in Settings.declared().items():
            value, was = (each.settings.get(name, setting.default) for each in (self, old))
            if value != was:
                yield f"{name.replace('_', ' ')} {spell(value) or 'as usual'}"
        keys = [k for k in self.design | old.design if self.design.get(k) != old.design.get(k)]
        if keys and old.design:
            yield f"study's {', '.join(keys)}"


@lru_cache(maxsize=256)
def _edits(old: str, new: str) -> str:
    before, after = _WORD.findall(old), _WORD.findall(new)
    spans: list[list[int]] = []
    for tag, a, b, c, d in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if tag == "equal":
            continue
        if spans and not any(map(str.isalnum, "".join(before[spans[-1][1] : a]))):
            spans[-1][1::2] = b, d  # A shared space or comma does not split a phrase.
        else:
            spans.append([a, b, c, d])
    quotes = [
        sign + _quoted("".join(words))
        for a, b, c, d in spans
        for sign, words in (("+", after[c:d]), ("−", before[a:b]))
        if words
    ]
    return " ".join([*quotes[:MOST_QUOTES], *["…"] * (len(quotes) > MOST_QUOTES)])


def _quoted(text: str) -> str:
    text = (text.strip() or text).replace("\n", "↵")
    return f'"{text[:LONGEST_QUOTE]}…"' if len(text) > LONGEST_QUOTE else f'"{text}"'
