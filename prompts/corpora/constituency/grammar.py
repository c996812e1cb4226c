"""Two alternations × ten forms, in three wordings."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

FRAMES = ("DO", "PO", "LOC", "IN")
"""In the order of their transformation numbers."""
FAMILY = {"DO": "dative", "PO": "dative", "LOC": "locative", "IN": "locative"}
OTHER_FRAME = {"DO": "PO", "PO": "DO", "LOC": "IN", "IN": "LOC"}
PREPOSITIONS = frozenset(
    {"to", "with", "onto", "into", "in", "on", "over", "of", "across", "from", "for", "at"}
)
_PROFORMS = {"subject": "they", "theme": "that", "goal": "them"}
WORDINGS = ("plain", "paper", "code")
"""Ours, that of the paper's text, and that of the authors' released program. The program asks
`where` of a locative's goal, clefts and replaces a with-sentence's phrases by position and not by
role, and cuts the last phrase of a theme cleft with a preposition to its head."""
# Model-written, for the words of FAVA and of the bundled lexicon. Any other person is "they".
_MALE = "christopher david james jason john michael omar tariq kofi anders boy"
_FEMALE = "elizabeth jessica kelly nicole rebecca mara ines lena priya rosa girl mother wife"


class Form(NamedTuple):
    test: str
    role: str


BASE = Form("base", "none")
COMPLEX = tuple(
    Form(test, role) for test in ("cleft", "proform", "wh") for role in ("subject", "theme", "goal")
)
"""In the order of their transformation numbers, which follow the frames'."""


def head_of(phrase: str) -> str:
    """The word before the phrase's first internal preposition, or else its last."""
    words = phrase.split()
    ends = [index for index, word in enumerate(words) if index and word in PREPOSITIONS]
    return words[ends[0] - 1] if ends else words[-1]


def _agreeing_pronoun(phrase: str, role: str, is_person: bool) -> str:
    head = head_of(phrase)
    if head in _MALE.split():
        forms = "he", "him"
    elif head in _FEMALE.split():
        forms = "she", "her"
    elif is_person or head == "children" or re.search(r"[^asu]s$", head):
        forms = "they", "them"
    else:
        forms = "it", "it"
    return forms[role != "subject"]


def _role_at(frame: str, form: Form, wording: str) -> str:
    """The authors' program picks a with-sentence's clefts and proforms by position, not role."""
    if wording == "code" and frame == "IN" and form.test != "wh":
        return {"theme": "goal", "goal": "theme"}.get(form.role, form.role)
    return form.role


@dataclass(frozen=True)
class Event:
    """Who did what: the content that both frames of a family express."""

    subject: str
    verb: str
    lemma: str
    theme: str
    preposition: str
    goal: str

    @property
    def family(self) -> str:
        return "dative" if self.preposition == "to" else "locative"

    @property
    def frames(self) -> list[str]:
        return [frame for frame in FRAMES if FAMILY[frame] == self.family]

    @property
    def phrases(self) -> dict[str, str]:
        return {"subject": self.subject, "theme": self.theme, "goal": self.goal}

    def heads_only(self) -> "Event":
        subject, theme, goal = map(head_of, self.phrases.values())
        return replace(self, subject=subject, theme=theme, goal=goal)

    def say(self, frame: str, form: Form = BASE, wording: str = "plain") -> str:
        parts, role = self.phrases, _role_at(frame, form, wording)
        if wording == "paper":
            parts["subject"] = self.subject.capitalize()
        moved = parts.get(role)
        if form != BASE:
            parts[role] = self._proform(form.role, wording) if form.test == "proform" else ""
        if wording == "code" and form == Form("cleft", "theme") and frame != "DO":
            last = "theme" if frame == "IN" else "goal"
            parts[last] = head_of(parts[last])
        asks_where = wording == "code" and form == Form("wh", "goal") and self.family == "locative"
        theme, goal = parts["theme"], parts["goal"]
        if frame in ("PO", "LOC"):
            objects = f"{theme} {self.preposition} {goal}"
        else:
            objects = f"{goal} {'with' if frame == 'IN' and not asks_where else ''} {theme}"
        clause = f"{parts['subject']} {self.verb} {objects}"
        if form.test == "cleft":
            link = "who" if role == "subject" and wording != "paper" else "that"
            clause = f"it was {moved} {link} {clause}"
        elif form == Form("wh", "subject"):
            clause = f"who {clause}"
        elif form.test == "wh":
            word = "who" if role == "goal" and self.family == "dative" else "what"
            clause = f"{'where' if asks_where else word} did {parts['subject']} {self.lemma} "
            clause += objects
        text = " ".join(clause.split()) + ("?" if form.test == "wh" and wording != "code" else ".")
        return text[0].upper() + text[1:] if wording == "paper" else text

    def _proform(self, role: str, wording: str) -> str:
        if wording != "paper":
            return _PROFORMS[role]
        is_person = role == "subject" or (role == "goal" and self.family == "dative")
        return _agreeing_pronoun(self.phrases[role], role, is_person)


@dataclass(frozen=True)
class Rewrite:
    """A task: from one frame and form of an event to another."""

    event: Event
    frame: str
    form: Form
    new_frame: str
    new_form: Form
    wording: str = "plain"

    def __post_init__(self) -> None:
        alternates = self.new_frame == OTHER_FRAME[self.frame] and self.new_form == self.form
        elaborates = self.new_frame == self.frame and self.form == BASE and self.new_form in COMPLEX
        if self.frame not in self.event.frames or not (alternates or elaborates):
            raise ValueError(f"not a transformation of the study: {self}")

    @property
    def number(self) -> int:
        """Names the feature to set, never the input's type."""
        if self.new_frame != self.frame:
            return FRAMES.index(self.new_frame)
        return len(FRAMES) + COMPLEX.index(self.new_form)

    @property
    def source(self) -> str:
        return self.event.say(self.frame, self.form, self.wording)

    @property
    def input(self) -> str:
        return f"transformation:{self.number} {self.source}"

    @property
    def target(self) -> str:
        return self.event.say(self.new_frame, self.new_form, self.wording)

    @property
    def phrases(self) -> dict[str, str]:
        """Head → phrase, for the phrases that the input holds."""
        role = _role_at(self.frame, self.form, self.wording)
        hidden = role if self.form.test in ("proform", "wh") else None
        held = [text for role, text in self.event.phrases.items() if role != hidden]
        if self.wording == "paper":
            held = [text.capitalize() if text == self.event.subject else text for text in held]
        return {head_of(text): text for text in held}

    def heads_only(self) -> "Rewrite":
        return replace(self, event=self.event.heads_only())
