"""What extraction yields."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Span = tuple[int, int]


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

    def reading(self) -> dict[str, Any]:
        """The part that is stored, so that figures stay as they are until a re-extraction."""
        return {"answer": self.answer, "rule": self.rule, "doubtful": self.doubtful}
