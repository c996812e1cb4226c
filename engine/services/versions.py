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
from probedeck.prompts.item import spell
from probedeck.prompts.study.editing import Draft, design_of
from probedeck.store.cache import digest

LONGEST_QUOTE, MOST_QUOTES = 60, 4
_WORD = re.compile(r"\{\{.*?\}\}|\w+|.", re.S)
_EXAMPLES = re.compile(r"\{%-? *for \w+ in demonstrations\b.*?endfor *-?%\}", re.S)


def is_of_version(setting: Setting) -> bool:
    """The others say which model, which items, or how the work is done."""
    matters = setting.effect not in ("work", "cost") and not setting.tied_to
    return matters and setting.name not in ("seed", "cache", "quantize")


def draft_of(spec: RunSpec) -> Draft:
    text = spec.template_text or ""
    return Draft.of(spec.source, spec.saved_template, text) if spec.source else Draft(text)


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
        keys = design_of(spec.source, spec.saved_template) if spec.source else {}
        design = {name: digest(value) for name, value in keys.items()}
        design |= {"rows": spec.data_digest or "", "token limit": str(spec.max_new_tokens)}
        return cls(draft_of(spec), settings, design)

    @cached_property
    def key(self) -> str:
        return digest([self.draft.meaning, self.settings, self._design(self)])

    def _design(self, other: "Version") -> dict[str, str]:
        """What an item is matters to a prompt only by keeping its own rows from its examples."""
        draws = self.draft.demonstrations and other.draft.demonstrations
        return {k: v for k, v in self.design.items() if draws or k != "item_by"}

    def redesigned(self, old: "Version") -> list[str]:
        """The study's keys that differ, as far as is known."""
        now, was = self._design(old), old._design(self)
        return [key for key in now | was if was and now.get(key) != was.get(key)]

    def on(self, model: Settings) -> Settings:
        """Its settings for that model."""
        return replace(model.without(is_of_version), **self.settings).for_model(model.model)

    def changes(self, old: "Version") -> Iterator[str]:
        """From an earlier one, in a few words each."""
        parts = self.draft.changes(old.draft) if self.draft.meaning != old.draft.meaning else {}
        is_recounted = (count := _count(self.draft)) != _count(old.draft)
        if is_recounted:
            yield f"{count or 'no'} example{'' if count == 1 else 's'}"
            del parts["demonstrations"]
        for part, text in parts.items():
            both = getattr(old.draft, part), text
            if edits := _edits(*(_EXAMPLES.sub("", t) if is_recounted else t for t in both)):
                yield edits if part == "prompt" else f"{part} {edits}"
        for name, setting in Settings.declared().items():
            value, was = (each.settings.get(name, setting.default) for each in (self, old))
            if value != was and value == "settled":
                yield "stops once it has answered"
            elif value != was:
                yield f"{name.replace('_', ' ')} {spell(value) or 'as usual'}"
        if keys := self.redesigned(old):
            yield f"study's {', '.join(keys)}".replace("item_by", "“One item is”")


def _count(draft: Draft) -> object:
    """Of its examples."""
    shown = draft.shown or []
    return shown.get("count", "all") if isinstance(shown, dict) else len(shown)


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
    return " ".join([*quotes[:MOST_QUOTES], "…"] if len(quotes) > MOST_QUOTES else quotes)


def _quoted(text: str) -> str:
    text = (text.strip() or text).replace("\n", "↵")
    return f'"{text[:LONGEST_QUOTE]}…"' if len(text) > LONGEST_QUOTE else f'"{text}"'
