"""A prompt's options under other labels, or in reverse order, with golds that follow them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from probedeck.prompts.item import Item, spell
from probedeck.prompts.study.own_words import Mask, Version, rewritten, sources
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.turns import Wording

STYLES = {"{}.": "ABCDEFGHIJ", "{})": "123456789", "({})": "abcdefghij"}
_PLACES = {label: place for own in STYLES.values() for place, label in enumerate(own)}
_LABEL = "[A-Ja-j1-9]"
_ENTRY = re.compile(rf"(?<![\w'\"])\(?({_LABEL})[.):] +(\{{\{{[^{{}}]*\}}\}}|[^\n{{:]+$)", re.M)
_LOOP = re.compile(
    r"(\{%-? *for (\w+) in (?!demonstrations)([\w.]+) *-?%\}\s*)"
    r"(\(?\{\{[^{}]*loop\.index[^{}]*\}\}[.):] +)?(?:- )?(?=\{\{ *\2 *\}\})"
)
_SEVERAL = re.compile(rf"\b[Aa1](?:\)?(?:,? or |,? and |, |/|-| to )\(?{_LABEL}\b)+")
_STRAY = re.compile(rf"\b[B-H]\b|(?::|\bis|^) *\(?{_LABEL}\)?\.?$", re.M)
_NAMED = r"\(?\b[A-J]\b\)?"
_OF_OTHERS = re.compile(
    rf"(?i:(both|either|neither|only|options|answers|choices) )*{_NAMED}(, {_NAMED})*,? "
    rf"(?i:and|or|nor|&) {_NAMED}(?i: only| (are|is) (both )?\w+)?"
    r"|(?i:(both|either|neither) \(?[a-j1-9]\)? (and|or|nor) \(?[a-j1-9]\)?)"
)
_OF_THOSE_ABOVE = re.compile(r"(?i)(all|none|both|neither|any) (of )?(the )?(\w+ )?above\b.{0,20}")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str):
        yield value.strip(". ")


@dataclass
class Options:
    study: Study
    wording: Wording
    items: Sequence[Item]
    shown: Sequence[Any]
    """An item's demonstrations."""
    contexts: Sequence[dict[str, Any]]
    """All that each item's template can print."""

    def _saying(self, pattern: re.Pattern[str]) -> str | None:
        return next(filter(pattern.fullmatch, _texts(list(self.contexts))), None)

    def obstacle_to_order(self, measure: str | None) -> str | None:
        """An option's text is data, so one that speaks of the others could not follow them."""
        if said := self._saying(_OF_OTHERS) or self._saying(_OF_THOSE_ABOVE):
            return f"an option says {said!r}"
        if re.search(r"\boptions *\[", self._formulas(measure)):
            return "a measure names an option by its place"
        return self.obstacle(measure)

    def _formulas(self, measure: str | None) -> str:
        return " ".join([measure or "", *(each.text for each in self.study.formulas.all.values())])

    @cached_property
    def labels(self) -> list[str]:
        """The options, if they are themselves labels."""
        options = self.items[0].options
        is_series = any(options == list(own[: len(options)]) for own in STYLES.values())
        return options if is_series and all(i.options == options for i in self.items) else []

    def _lists(self, text: str) -> Iterator[list[re.Match[str]]]:
        runs: list[list[re.Match[str]]] = [[]]
        for entry in filter(self._is_option, _ENTRY.finditer(text)):
            if not (place := _PLACES[entry[1]]):
                runs.append([])
            if place == len(runs[-1]):
                runs[-1].append(entry)
        return (run for run in reversed(runs) if len(run) > 1)

    def _is_option(self, entry: re.Match[str]) -> bool:
        stated = [] if isinstance(self.study.options, str) else self.study.options
        printed = re.sub(r"\s|\w+\.(?=\w)", "", entry[2])
        is_stated = printed in [each.text.replace(" ", "") for each in stated]
        return entry[1] in self.labels or "options" in printed or is_stated

    def _is_their_loop(self, loop: re.Match[str]) -> bool:
        return bool(loop[4]) if self.labels else loop[3].endswith("options")

    @cached_property
    def _source(self) -> str:
        return "\n".join(sources(self.study, self.wording))

    @cached_property
    def _has_loop(self) -> bool:
        return any(map(self._is_their_loop, _LOOP.finditer(self._source)))

    @cached_property
    def _is_listed(self) -> bool:
        return self._has_loop or any(self._lists(self._source))

    def _printed_label(self) -> str | None:
        """A name that puts one in the prompt, as a hint does. Only `gold` follows new labels."""
        labels = {"", *(self.labels or STYLES["{}."])}
        for name in re.findall(r"\{\{-? *(?!gold\b)(\w+)", _ENTRY.sub("", self._source)):
            values = {spell(each.get(name)).strip("(). ") for each in self.contexts}
            if any(values) and values <= labels:
                return str(name)
        return None

    def obstacle(self, measure: str | None) -> str | None:
        """What would go on using the old labels, and so make right answers wrong."""
        study, source, table = self.study, self._source, self.wording.demonstrations
        if not (self._is_listed or self.shown):
            return None
        if said := self._saying(_OF_OTHERS):
            return f"an option says {said!r}"
        for row in self.shown:
            if self.labels and not isinstance(row, dict):
                return "the examples are typed with their labels"
            for name, value in row.items() if isinstance(row, dict) else ():
                is_fixed = name != "gold" or not (table and table.data and "options" in row)
                if is_fixed and f".{name}" in source and spell(value).strip("(). ") in _PLACES:
                    return f"the examples print the label that is typed in {name}"
        if name := self._printed_label():
            return f"the template prints the label that is in {name}"
        rest = Mask().hide(_ENTRY.sub(r"\2", own := _SEVERAL.sub("", source)))
        starts = {run[0].start(1) for run in self._lists(own)}
        if (
            _STRAY.search(rest)
            or {each.start() for each in re.finditer(r"(?<=[a-z,] )A\b", own)} - starts
            or set(rest.split()) & {each for each in self.labels if each.isdigit()}
            or ".index(" in source
            or any(t.question for t in self.wording.turns)
        ):
            return "the template uses a label outside its list of options"
        formulas = self._formulas(measure)
        columns = study.behind([study.gold]) & set(re.findall(r"\w+", formulas)) - {"gold"}
        rules = study.also_accept, study.scale, study.rules.patterns, study.rules.aliases
        is_named = not study.gold or re.search(rf"['\"] ?{_LABEL}['\"]|\brating\b", formulas)
        if self.labels and (columns or any(rules) or is_named):
            return "the study's measures or rules name the labels"
        return None

    def labelled(self, style: str) -> Version | None:
        series = STYLES[style]

        def in_loop(loop: re.Match[str]) -> str:
            label = style.format(f"{{{{ '{series}'[loop.index0] }}}}")
            return f"{loop[1]}{label} " if self._is_their_loop(loop) else loop[0]

        def several(found: re.Match[str]) -> str:
            is_ours = found[0][0] == (self.labels or "A")[0]
            return (
                re.sub(r"\b\w\b", lambda m: series[_PLACES[m[0]]], found[0])
                if is_ours
                else found[0]
            )

        def change(text: str) -> str:
            for entry in [each for run in self._lists(text) for each in reversed(run)]:
                label = style.format(series[_PLACES[entry[1]]])
                text = f"{text[: entry.start()]}{label} {text[entry.start(2) :]}"
            return _LOOP.sub(in_loop, Mask().around(lambda own: _SEVERAL.sub(several, own))(text))

        unsuited = "letter" if series.isdigit() else "number|digit" if "1" in self.labels else "$^"
        if re.search(rf"(?i)\b({unsuited})", Mask().hide(self._source)):
            return None  # It would ask for a kind of label that is not there.
        if not self._is_listed or any(len(item.options) > len(series) for item in self.items):
            return None
        study, wording = rewritten(self.study, self.wording, change)
        return study, replace(wording, renamed=dict(zip(self.labels, series, strict=False)))

    def reversed(self) -> Version | None:
        sizes = {len(item.options) for item in self.items}

        def change(text: str) -> str:
            for run in self._lists(text):
                is_whole = sizes == {len(run)} and "{%" not in text[run[0].start() : run[-1].end()]
                # Whatever else belongs to an option would stay behind.
                ends = [*(entry.start() for entry in run[1:]), len(text)]
                tails = (
                    text[e.end() : end].split("\n")[0] for e, end in zip(run, ends, strict=True)
                )
                are_bare = not any(
                    re.search(r"\w", re.sub(r"\bor\b", "", t)) for t in [*tails][:-1]
                )
                if is_whole and are_bare and "options" not in run[0][2]:
                    for entry, other in zip(reversed(run), run, strict=True):
                        text = text[: entry.start(2)] + other[2] + text[entry.end(2) :]
            return text

        if self.labels and (self._has_loop or change(self._source) == self._source):
            return None
        study, wording = rewritten(self.study, self.wording, change)
        renamed = dict(zip(self.labels, reversed(self.labels), strict=True))
        return study, replace(wording, reverse_options=True, renamed=renamed)
