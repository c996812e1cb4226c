"""Option scores from the log-probabilities that a server gives."""

import math
from typing import Any, NamedTuple

from probedeck.engine.backend import Doc


class Position(NamedTuple):
    token: str
    logprob: float | None
    top: dict[str, float]


class Score(NamedTuple):
    logprob: float
    """Exact once nothing is left, else an upper bound."""
    tokens: int
    left: str
    """The part of the option that has not been scored."""
    stuck: bool = False
    """The top list does not show how the option goes on."""


def positions(choice: Doc) -> list[Position]:
    """Chat's layout, which some servers use for completions too, or that of completions."""
    given: Any = choice.get("logprobs") or {}
    if given.get("content"):
        return [
            Position(
                each["token"],
                each["logprob"],
                _top(
                    [(t["token"], t["logprob"]) for t in [*(each.get("top_logprobs") or []), each]]
                ),
            )
            for each in given["content"]
        ]
    tokens = given.get("tokens") or []
    tops = given.get("top_logprobs") or [None] * len(tokens)
    return [
        Position(token, logprob, _top([*(top or {}).items(), (token, logprob)]))
        for token, logprob, top in zip(
            tokens, given.get("token_logprobs") or [], tops, strict=False
        )
    ]


def _top(pairs: list[tuple[str, float | None]]) -> dict[str, float]:
    # OpenAI writes -9999 for "too unlikely to say".
    return {token: value for token, value in pairs if value is not None and value > -9999}


def advance(score: Score, position: Position) -> tuple[Score, str]:
    """Score the option's next token: the longest in the top list that it goes on with."""
    fitting = [token for token in position.top if token.strip() and score.left.startswith(token)]
    if not fitting:
        floor = min(position.top.values(), default=0.0)
        return score._replace(logprob=score.logprob + floor, stuck=True), ""
    token = max(fitting, key=len)
    return Score(
        score.logprob + position.top[token], score.tokens + 1, score.left[len(token) :]
    ), token


def along_reply(option: str, reply: list[Position]) -> Score:
    """A chat model cannot be made to continue, so an option is followed as far as the reply is."""
    # Spelled as the model starts its reply: " Casey" and "Casey" are far apart in probability.
    score = Score(0.0, 0, f" {option}" if reply[0].token.startswith(" ") else option)
    for position in reply:
        score, token = advance(score, position)
        if not score.left or token != position.token:
            break
    return score


def echoed(context: str, option: str, reply: list[Position]) -> Score | None:
    """The score of `option` in an echo of context + option, or None if it is no such echo."""
    start = "".join(position.token for position in reply).find(context + option)
    if start < 0:
        return None
    values, end = [], -start
    for position in reply:
        begin, end = end, end + len(position.token)
        if end > len(context) and begin < len(context + option):
            values.append(position.logprob)
    known = [value for value in values if value is not None]
    return Score(math.fsum(known), len(known), "") if known == values else None


def as_response(scores: dict[str, Score]) -> Doc:
    if not all(math.isfinite(score.logprob) for score in scores.values()):
        return {"error": "The server gave a log-probability that is NaN or infinite."}
    response: Doc = {
        "scores": {option: None if s.left else s.logprob for option, s in scores.items()},
        "tokens": {option: None if s.left else s.tokens for option, s in scores.items()},
    }
    if bounds := [score.logprob for score in scores.values() if score.left]:
        response["unknown_below"] = max(bounds)
    return response
