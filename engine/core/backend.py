"""What the engine asks of a model, wherever it runs."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict

from probedeck.engine.core.settings import Settings

Doc = dict[str, Any]


@dataclass(slots=True)
class Request:
    key: str
    prompt: str
    options: list[str]
    system: str | None = None
    kind: str = "choice"
    seed: int = 0
    words: list[list[int]] | None = None
    """Where a passage's words lie, if its table lists them."""

    @property
    def flat(self) -> str:
        """For a model without chat roles."""
        return f"{self.system}\n\n{self.prompt}" if self.system else self.prompt


class Response(TypedDict, total=False):
    """An output, or scores, or an error. Exports and imports carry just these fields."""

    output: str
    thinking: str
    finish: str
    """`stop`, `length`, or `reasoning` if the budget ran out while the model was thinking."""
    context_full: bool
    """Whether it was the model's context that ran out, and not the limit or the budget."""
    written_as: str
    """Of an output that the limit cut: a chat's `reply`, or a `continuation` of the prompt."""
    scores: dict[str, float | None]
    """Each option's log-probability. None where a server did not list it."""
    unknown_below: float
    """The most that an unlisted option can have scored."""
    tokens: dict[str, int | None]
    baseline_scores: dict[str, float | None]
    """The same after the item's neutral prompt."""
    surprisals: dict[str, list[Any]]
    """Each token's text and bits: for each sentence of a pair, or for a passage's `text`."""
    offsets: list[Any]
    """Where each token of a passage starts and ends."""
    near_tie: bool
    margin: float
    """How far rounding can move scores, where that is further than in fp32."""
    usage: dict[str, int]
    served: str
    adapted: dict[str, str]
    via: dict[str, str]
    """How a server was asked, where there is more than one way. It goes into the signature."""
    caveats: list[str]
    """Names of reasons why a server's numbers may differ from a local run's."""
    error: str


Responses = dict[str, Doc]
"""A `Response` for each request key."""


class Channel:
    """A task's line back to the supervisor, and the supervisor's wish that it stop."""

    def __init__(self, send: Callable[[Doc], None]) -> None:
        self.send = send
        self.stop = threading.Event()

    def activity(self, text: str | None) -> None:
        self.send({"event": "activity", "text": text})

    def warn(self, text: str) -> None:
        self.send({"event": "warning", "text": text})

    def describe(self, **facts: Any) -> None:
        """Add to what the run records about its model."""
        self.send({"event": "facts", "facts": facts})


class Backend(Protocol):
    def identify(self, settings: Settings) -> Doc:
        """Everything about the model that can change an output, found without loading weights."""

    def load(self, settings: Settings) -> None:
        """Get ready to answer. The worker may be killed during this."""

    def answer(self, requests: list[Request], settings: Settings) -> Iterator[Responses]:
        """Yield responses as they come, and return early once the channel says stop."""
