"""A template as a list of turns. A plain one is a user's turn and the model's reply."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from keyword import iskeyword
from typing import Any, Literal, NamedTuple

from probedeck.prompts.continuations import BLANK, SLOT
from probedeck.prompts.conversation import marks
from probedeck.prompts.files.toml_source import KeyPath, Source
from probedeck.prompts.item import Message
from probedeck.prompts.study.demonstrations import Demonstrations
from probedeck.prompts.templates.rendering import Template

Role = Literal["system", "user", "assistant", "demonstrations", "model"]
_TEMPLATE_KEYS = {
    "turns": list,
    "demonstrations": list | dict,
    **dict.fromkeys(["prompt", "system", "restore", "regions"], str),
}
SPOKEN = ("prompt", "system", "turns")
"""The keys that say what a template's turns are."""
_TURN_KEYS: dict[str, dict[str, Any]] = {
    **{role: {role: str} for role in ("system", "user", "assistant")},
    "demonstrations": {"demonstrations": {"user": str, "assistant": str}},
    "model": {
        **dict.fromkeys(["model", "prefill", "gold"], str),
        "mode": ("generate", "score"),
        "max_new_tokens": int,
        "options": str | list[str | int],
        "kind": ("choice", "text", "number"),
    },
}
"""The keys of each kind of turn, with their shapes."""


@dataclass
class Turn:
    role: Role
    text: Template | None = None
    """For the model's turn, its prefill."""
    name: str | None = None
    mode: str | None = None
    max_new_tokens: int | None = None
    question: dict[str, Any] = field(default_factory=dict)
    """What takes the place of the study's options, gold and so on, if it asks something else."""
    pair: tuple["Turn", ...] = ()
    """For demonstrations, the two turns that are written for each, which they call `shown`."""


class Asked(NamedTuple):
    """What the model has before it at one of its turns."""

    turn: Turn
    system: str | None
    earlier: list[Message]
    prompt: str
    prefill: str


@dataclass
class Wording:
    """One of a study's named templates."""

    turns: list[Turn]
    """The last is the model's."""
    restore: str | None = None
    """The column that maps words of the output back to whole phrases."""
    reverse_options: bool = False
    renamed: dict[str, str] = field(default_factory=dict)
    """What takes the place of each option, where the options are labels."""
    regions: str | None = None
    """The column that holds a passage's regions, if it is not the study's."""
    demonstrations: Demonstrations | None = None
    script: str = ""
    """Its turns as one text."""

    @property
    def texts(self) -> list[Template]:
        return [each.text for turn in self.turns for each in (turn, *turn.pair) if each.text]

    @property
    def shows_demonstrations(self) -> bool:
        is_named = any("demonstrations" in text.names for text in self.texts)
        return is_named or any(turn.pair for turn in self.turns)

    @property
    def prompt(self) -> Template:
        """The user's turn to which the model first replies."""
        opening = takewhile(lambda turn: turn.role != "model", self.turns)
        text = [turn.text for turn in opening if turn.role == "user"][-1]
        assert text is not None
        return text

    @property
    def is_plain(self) -> bool:
        return [turn for turn in self.turns if turn.role != "system"][1:] == [Turn("model")]

    def messages(self, context: Mapping[str, Any]) -> Iterator[tuple[Turn, str]]:
        """Each turn with its text, in which marks stand for what the model is yet to say."""
        for turn in self.turns:
            for shown in context["demonstrations"] if turn.pair else [None]:
                own = {**context, "shown": shown} if turn.pair else context
                for each in turn.pair or [turn]:
                    yield each, each.text.render(own) if each.text else ""
            if turn.name:
                context = {**context, turn.name: marks(turn.name)}

    def asked(self, context: Mapping[str, Any]) -> Iterator[Asked]:
        """Whatever the assistant and the model say between two users' turns is one reply."""
        system, earlier, prompt, reply = None, list[Message](), None, ""
        for turn, text in self.messages(context):
            if turn.role == "system":
                system = text
            elif turn.role == "user":
                if prompt is not None:
                    said = Message(role="user", content=prompt.replace(SLOT, BLANK))
                    earlier = [*earlier, said, Message(role="assistant", content=reply)]
                prompt, reply = text, ""
            else:
                reply += text
            if turn.role == "model":
                yield Asked(turn, system, earlier, prompt or "", reply)
                prompt, said_by = (prompt or "").replace(SLOT, BLANK), marks(turn.name or "")
                filled = reply.replace(SLOT, said_by["answer"])
                reply = filled if SLOT in reply else reply + said_by["output"]


def listed_turns(source: Source, path: KeyPath, table: Any) -> list[tuple[KeyPath, dict[str, Any]]]:
    """The turns of a template in any of its spellings, checked, and each with its place."""
    if not isinstance(table, dict):
        turns = [(path, {"user": source.expect(path, table, str)})]
    elif "turns" not in source.checked(path, table, _TEMPLATE_KEYS):
        turns = [((*path, "system"), {"system": table["system"]})] if "system" in table else []
        prompt = source.expect((*path, "prompt"), table.get("prompt"), str)
        turns.append(((*path, "prompt"), {"user": prompt}))
    elif clash := sorted({"prompt", "system"} & table.keys()):
        raise source.error((*path, clash[0]), "the template has turns. Make this one of them.")
    else:
        turns = [((*path, "turns", n), each) for n, each in enumerate(table["turns"])]
    roles: list[str] = []
    for number, (place, given) in enumerate(turns, 1):
        own = [role for role in _TURN_KEYS if role in source.expect(place, given, dict)]
        if len(own) == 1:
            source.checked(place, given, _TURN_KEYS[own[0]])
        if problem := _problem(own, roles, given):
            raise source.error(place, f"turn {number} {problem}")
        roles += own
    if "user" not in roles:
        raise source.error(path, 'the model has nothing to reply to. Add a turn { user = "…" }.')
    return turns if roles[-1] == "model" else [*turns, (path, {"model": None})]


def _problem(own: list[str], before: list[str], given: dict[str, Any]) -> str | None:
    if len(own) != 1:
        return f"needs exactly one of the keys {', '.join(_TURN_KEYS)}."
    if own == ["system"]:
        return "is a system prompt. Move it to the start, and have only one." if before else None
    if own == ["demonstrations"]:
        if len(given["demonstrations"]) < 2:
            return 'needs both halves: { user = "{{ shown.q }}", assistant = "{{ shown.gold }}" }.'
        return "follows the question. Move it before that." if "user" in before else None
    if own == ["user"]:
        return "follows another user's turn. Join the two." if before[-1:] == own else None
    if "user" not in before:
        return "is a reply to nothing. Put a user's turn before it."
    if not (name := given.get("model", "reply")).isidentifier() or iskeyword(name):
        return 'needs a name that a formula can use, such as model = "first".'
    if given.get("max_new_tokens", 1) < 1:
        return "allows no tokens. Raise its max_new_tokens."
    return None
