"""Rewriting what a template says itself, which leaves the data that it prints as they are."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import replace

from probedeck.prompts.study.study import Study
from probedeck.prompts.study.turns import Turn, Wording
from probedeck.prompts.templates.rendering import Template

Version = tuple[Study, Wording]
Change = Callable[[str], str]
# In masked text each tag is one private character. Its range says what the tag prints.
VALUE, SENTENCE, NOTHING = "\U000f0000-\U000f3fff", "\U000f4000-\U000f7fff", "\U000f8000-\U000fbfff"
FIELD = re.compile(
    rf"(?:^|(?<=[{NOTHING}])|(?<=[.?!{SENTENCE}] ))([^\W\d][\w ]{{0,20}}):( |$|(?=[^\w/]))", re.M
)
_TAG = re.compile(r"""\{([{%])(?:"[^"]*"|'[^']*'|[^"'])*?[}%]\}|\{#.*?#\}""", re.S)
_JOINED = re.compile(r"""\{\{ *([\w.]+) *\| *join\((["'])((?:\\n|[^"'\\{])*)\2\) *\}\}""")
_LOOP = "{%% for _each in %s %%}{{ _each }}{%% if not loop.last %%}%s{%% endif %%}{%% endfor %%}"


class Mask:
    def __init__(self, sentences: frozenset[str] = frozenset()) -> None:
        """`sentences` are the names whose values end as a sentence does."""
        self._sentences, self._marks = sentences, dict[str, str]()

    def hide(self, text: str) -> str:
        return _TAG.sub(self._mark, text)

    def _mark(self, tag: re.Match[str]) -> str:
        name = tag[0].strip("{ }").rpartition(".")[2]
        kind = NOTHING if tag[1] != "{" else SENTENCE if name in self._sentences else VALUE
        return self._marks.setdefault(tag[0], chr(ord(kind[0]) + len(self._marks)))

    def around(self, change: Change) -> Change:
        """The change, kept from the tags."""
        return lambda text: change(self.hide(text)).translate(
            {ord(mark): tag for tag, mark in self._marks.items()}
        )


def _spelled_out(template: Template) -> str:
    """With a `join` as a loop, so that its separator is among the template's own words."""
    return _JOINED.sub(lambda m: _LOOP % (m[1], m[3].replace("\\n", "\n")), template.text)


def _layouts(study: Study, wording: Wording) -> dict[str, Template]:
    """The variables that set a prompt out, in lines or under labels. The others make its data."""
    answers = study.behind([study.options, study.gold, study.also_accept, study.regions])
    return {
        name: each
        for name, each in study.variables.items()
        if name in study.behind(wording.texts) - answers
        and ("\n" in (own := Mask().hide(_spelled_out(each)).strip()) or FIELD.search(own))
    }


def sources(study: Study, wording: Wording) -> list[str]:
    """All that `rewritten` changes."""
    return [_spelled_out(each) for each in (*wording.texts, *_layouts(study, wording).values())]


def rewritten(study: Study, wording: Wording, change: Change, users_only: bool = False) -> Version:
    known, replies = [*study.names, "demonstrations", "shown"], [t.name for t in wording.turns]

    def template(old: Template) -> Template:
        return Template(change(_spelled_out(old)), known, old.blame, [*filter(None, replies)])

    def turn(old: Turn) -> Turn:
        text = (
            template(old.text) if old.text and (old.role == "user" or not users_only) else old.text
        )
        return replace(old, text=text, pair=tuple(map(turn, old.pair)))

    if not users_only:
        study, layouts = copy(study), _layouts(study, wording)
        study.variables = study.variables | {name: template(t) for name, t in layouts.items()}
    return study, replace(wording, turns=list(map(turn, wording.turns)))
