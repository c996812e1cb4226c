"""A prompt under changes of layout, case, labels, order and wording."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from probedeck.errors import InputError
from probedeck.prompts.conversation import texts_of
from probedeck.prompts.item import Item
from probedeck.prompts.study import own_words
from probedeck.prompts.study.own_words import FIELD, SENTENCE, VALUE, Change, Mask, Version
from probedeck.prompts.study.relabelling import STYLES, Options
from probedeck.prompts.study.sampling import Cells
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.turns import Wording

ARROW = "=>"
_SENTENCE_END = rf"(?:(?<=\w\w\w[.?!])|(?<=[{VALUE}][.?!])|(?<=[{SENTENCE}])) +(?=\S)"


def _renamed(labels: dict[str, str], text: str) -> str:
    """Beside `B:`, `A:` is an option."""
    return text if "B:" in text else FIELD.sub(lambda m: f"{labels.get(m[1], m[1])}:{m[2]}", text)


_LAYOUTS: dict[str, Change] = {
    "blank lines between lines": partial(re.sub, r"\n+", "\n\n"),
    "all on one line": partial(re.sub, r"\n+", " "),
    "a line for each sentence": partial(re.sub, _SENTENCE_END, "\n"),
    "a dash after labels": partial(FIELD.sub, r"\1 -\2"),
    "a line break after labels": partial(FIELD.sub, r"\1:\n"),
    "two spaces after labels": partial(FIELD.sub, r"\1:\2\2"),
    "labels cut to a letter": partial(_renamed, {"Question": "Q", "Answer": "A"}),
    "labels spelled out": partial(_renamed, {"Q": "Question", "A": "Answer"}),
}
_ENDINGS: dict[str, Change] = {
    "a space at the end": lambda text: text.rstrip(" ") + " ",
    "no space at the end": lambda text: text.rstrip(" "),
    "a line break at the end": lambda text: text.rstrip() + "\n",
}


def _cases(kept: Sequence[str]) -> Iterator[tuple[str, Change]]:
    """Answers, the labels of options and special tokens keep their case."""
    words = "".join(rf"|(?<!\w){re.escape(each)}(?!\w)" for each in kept)
    pattern = re.compile(
        rf"(<[^<>\s]*>|\[/?[A-Z]+\]|\b[B-Hb-h]\b|\b[Aa](?=[.),/]| or ){words})|\w+"
    )
    for name, case in (("IN CAPITALS", str.upper), ("in lower case", str.lower)):
        change = partial(pattern.sub, lambda m, case=case: m[1] or case(m[0]))
        yield f"{case('labels')} {name}", partial(FIELD.sub, lambda m, to=change: to(m[0]))
        yield f"{case('all')} {name}", change


def _phrases(mask: Mask, texts: Sequence[str], listed: str) -> Iterator[tuple[str, Change]]:
    """From `OLD => NEW | NEWER`."""
    old, _, others = mask.hide(listed.replace("\\n", "\n")).partition(ARROW)
    phrase = re.compile(rf"(?:(?<!\w)|(?=\W)){re.escape(old := old.strip(' '))}(?:(?!\w)|(?<=\W))")
    spelled = mask.around(lambda text: text.replace("\n", "\\n"))
    if not old or not any(phrase.search(mask.hide(text)) for text in texts):
        raise InputError(
            f"The template's own words do not have {spelled(old)!r}. Copy a phrase from it as it "
            "is written, case and all. The data are never changed."
        )
    for new in (each.strip(" ") for each in others.split("|")):
        yield spelled(f"{old} → {new or 'nothing'}"), partial(phrase.sub, new.replace("\\", r"\\"))


class Variants:
    def __init__(self, study: Study, wording: Wording, cells: Cells, measure: str | None = None):
        self.study, self.wording, self.cells = study, wording, cells
        self.items = self._items(study, wording)
        context, *_ = contexts = [study.context(cell, wording) for cell in cells.values()]
        ending = (n for n, v in context.items() if isinstance(v, str) and v.endswith((*".?!",)))
        self._mask = Mask(frozenset(ending))
        self._options = Options(study, wording, self.items, context["demonstrations"], contexts)
        is_choice = study.kind == "choice"
        self.obstacle = self._options.obstacle(measure) if is_choice else None
        """Why the options keep their labels, if they must."""
        self.obstacle_to_order = self._options.obstacle_to_order(measure) if is_choice else None

    def _items(self, study: Study, wording: Wording) -> list[Item]:
        return [study.item(key, cell, wording) for key, cell in self.cells.items()]

    def _reworded(self, change: Change) -> Version:
        study, wording = own_words.rewritten(self.study, self.wording, self._mask.around(change))
        # A base model that writes on will use the new words.
        stops = [change(each) for each in study.rules.stop if re.search(r"\w", each)]
        stops = [*dict.fromkeys([*study.rules.stop, *filter(str.strip, stops)])]
        study.rules = replace(study.rules, stop=stops)
        return study, wording

    def _changes(self) -> Iterator[tuple[str, Version | None]]:
        study, wording, options = self.study, self.wording, self._options
        kept = {each for item in self.items for each in (*item.options, item.gold) if each}
        kept |= set(re.findall(r"\w\w+", " ".join(study.rules.patterns)))
        for name, change in (*_LAYOUTS.items(), *_cases(sorted(kept, key=len, reverse=True))):
            yield name, self._reworded(change)
        endings = {} if any(text.has_slot for text in wording.texts) else dict(_ENDINGS)
        fields = (FIELD.search(self._mask.hide(t)) for t in own_words.sources(study, wording))
        is_asked = endings and study.kind not in ("pair", "passage")
        if is_asked and "demonstrations" not in wording.prompt.names and not any(fields):
            endings["between Question: and Answer:"] = "Question: {}\nAnswer:".format
        for name, change in endings.items():
            yield name, own_words.rewritten(study, wording, change, users_only=True)
        for style, series in STYLES.items() if study.kind == "choice" and not self.obstacle else ():
            yield f"options as {' '.join(map(style.format, series[:2]))}", options.labelled(style)
        if not self.obstacle_to_order:
            yield "options in reverse order", options.reversed()
        if shown := wording.demonstrations:
            for name, order in (("in reverse order", True), ("shuffled", 1), ("shuffled again", 2)):
                mixed = replace(wording, demonstrations=replace(shown, reorder=order))
                yield f"examples {name}", (study, mixed)

    def phrased(self, phrases: Sequence[str]) -> dict[str, Version]:
        texts = own_words.sources(self.study, self.wording)
        changes = (each for listed in phrases for each in _phrases(self._mask, texts, listed))
        return {name: self._reworded(change) for name, change in changes}

    def usual(self) -> dict[str, Version]:
        """Each change that gives prompts of its own."""
        found, seen = {}, [_said(self.items)]
        for name, version in self._changes():
            if version and (said := _said(self._items(*version))) not in seen:
                found[name] = version
                seen.append(said)
        return found


def _said(items: Sequence[Item]) -> list[list[str]]:
    return [texts_of(item) for item in items]
