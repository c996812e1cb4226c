"""Two alternations × ten forms."""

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

    def say(self, frame: str, form: Form = BASE) -> str:
        parts = self.phrases
        moved = parts.get(form.role)
        if form != BASE:
            parts[form.role] = _PROFORMS[form.role] if form.test == "proform" else ""
        theme, goal = parts["theme"], parts["goal"]
        if frame in ("PO", "LOC"):
            objects = f"{theme} {self.preposition} {goal}"
        else:
            objects = f"{goal} {'with' if frame == 'IN' else ''} {theme}"
        clause = f"{parts['subject']} {self.verb} {objects}"
        if form.test == "cleft":
            clause = f"it was {moved} {'who' if form.role == 'subject' else 'that'} {clause}"
        elif form == Form("wh", "subject"):
            clause = f"who {clause}"
        elif form.test == "wh":
            word = "who" if form.role == "goal" and self.family == "dative" else "what"
            clause = f"{word} did {self.subject} {self.lemma} {objects}"
        return " ".join(clause.split()) + ("?" if form.test == "wh" else ".")


@dataclass(frozen=True)
class Rewrite:
    """A task: from one frame and form of an event to another."""

    event: Event
    frame: str
    form: Form
    new_frame: str
    new_form: Form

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
        return self.event.say(self.frame, self.form)

    @property
    def input(self) -> str:
        return f"transformation:{self.number} {self.source}"

    @property
    def target(self) -> str:
        return self.event.say(self.new_frame, self.new_form)

    @property
    def phrases(self) -> dict[str, str]:
        """Head → phrase, for the phrases that the input holds."""
        hidden = self.form.role if self.form.test in ("proform", "wh") else None
        return {head_of(text): text for role, text in self.event.phrases.items() if role != hidden}

    def heads_only(self) -> "Rewrite":
        return replace(self, event=self.event.heads_only())
