"""What extraction yields."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeGuard

from probedeck.engine.core.records import Reading

Span = tuple[int, int]

ClaimKind = Literal[
    "answer",
    "mention",
    "hedge",
    "negation",
    "restatement",
    "digression",
    "hearsay",
    "contradiction",
    "unlisted",
    "expression",
    "truncated",
]


class Claim(NamedTuple):
    """What one stretch of an output says about the answer."""

    kind: ClaimKind
    option: str | None
    """An option, or a number as it is stored."""
    span: Span
    concluding: bool = False
    explicit: bool = False
    """Worded so that it can only be the answer: "I disagree", "Casey is the correct answer"."""
    doubt: str = ""
    """Why a person should look, if there is a reason."""


def rivals(claim: Claim | None, option: str | None) -> TypeGuard[Claim]:
    """Whether it gives another answer than this."""
    return claim is not None and claim.kind == "answer" and claim.option != option


class Step(NamedTuple):
    rule: str
    note: str
    span: Span | None = None
    """Positions in the raw output."""


@dataclass(slots=True)
class Decision:
    answer: str | None
    rule: str
    """The rule that read the answer, or the reason for giving none."""
    doubtful: bool = False
    steps: list[Step] = field(default_factory=list)

    @property
    def span(self) -> Span | None:
        return self.steps[-1].span if self.steps else None

    def reading(self) -> Reading:
        """The part that is stored, so that figures stay as they are until a re-extraction."""
        return {"answer": self.answer, "rule": self.rule, "doubtful": self.doubtful}
