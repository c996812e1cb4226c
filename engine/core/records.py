"""What a run stores about each item. These are dictionaries, so that a million load quickly."""

from typing import Any, TypedDict


class ResponseFields(TypedDict, total=False):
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


Response = dict[str, Any]
StoredItem = dict[str, Any]
Record = dict[str, Any]
"""An item, a repeat, the model's response, and the reading that the rules first made of it."""
Reading = dict[str, Any]
Opinion = dict[str, Any]
Override = dict[str, Any]
ModelFacts = dict[str, Any]
"""What a backend reports: revision, dtype, device, library versions and so on."""
