"""The result of one check in `doctor --exercise`."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from probedeck.errors import ProbedeckError

NOT_RUN = "Not run: "
"""Starts the detail of a check that this machine cannot make. It does not count as failed."""


class Outcome(NamedTuple):
    name: str
    ok: bool
    detail: str


def attempt(name: str, check: Callable[..., str], *arguments: Any) -> Outcome:
    """A check returns what it saw, or raises. One failure should not cost the other results."""
    try:
        return Outcome(name, True, check(*arguments))
    except ProbedeckError as error:
        return Outcome(name, False, str(error))
    except Exception as error:
        traceback.print_exc()
        return Outcome(name, False, f"{type(error).__name__}: {str(error).strip()[:300]}")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ProbedeckError(otherwise)


def score_gap(
    found: Sequence[Mapping[str, Any]], expected: Sequence[Mapping[str, Any]], most: float
) -> float:
    """The largest difference between two lists of responses' scores, which must be small."""
    gap: float = max(
        abs(one["scores"][option] - score)
        for one, other in zip(found, expected, strict=True)
        for option, score in other["scores"].items()
    )
    require(gap <= most, f"Scores differ by {gap:.2g} nats, and rounding explains only {most}.")
    return gap
