"""Option scores from the log-probabilities that a server gives."""

import math
import re
from typing import NamedTuple

from probedeck.engine.backends.api.replies import Logprobs

TOO_UNLIKELY = -9999
"""What OpenAI writes in place of a number."""
_FRAGMENT = re.compile(r"\Z|bytes:|\\x[0-9a-f]{2}|.*\ufffd", re.S)
"""How servers write a token that holds only some of a character's bytes."""
Listed = list[tuple[str, float | None]]
Steps = tuple[tuple[str, float], ...]
"""The tokens of an option, each with its log-probability."""


class Position(NamedTuple):
    token: str
    logprob: float | None
    top: dict[str, float]
    floor: float = 0.0
    """No token that is missing from `top` is likelier."""


class Score(NamedTuple):
    """An option on its way through top lists."""

    left: str
    """The part of the option that has not been scored."""
    steps: Steps = ()
    unseen: float = -math.inf
    """The most that a spelling which the lists did not show can score."""
    stuck: bool = False

    @property
    def logprob(self) -> float:
        return math.fsum(value for _, value in self.steps)

    @property
    def bound(self) -> float:
        return self.unseen if self.stuck else max(self.unseen, self.logprob)


def positions(given: Logprobs) -> list[Position]:
    if given.content:
        return [
            _position(each.token, each.logprob, [(t.token, t.logprob) for t in each.top_logprobs])
            for each in given.content
        ]
    tops = given.top_logprobs or [None] * len(given.tokens)
    return [
        _position(token, logprob, list((top or {}).items()))
        for token, logprob, top in zip(given.tokens, given.token_logprobs, tops, strict=False)
    ]


def _position(token: str, logprob: float | None, listed: Listed) -> Position:
    known = [(text, value) for text, value in listed if value is not None and value > TOO_UNLIKELY]
    floor = min((value for _, value in known), default=0.0)
    if logprob is not None and logprob > TOO_UNLIKELY:
        if not known and logprob < 0:
            floor = math.log(-math.expm1(logprob))
        # The chosen token is usually in the list too, and must not count twice.
        if all(logprob > value + 0.01 for text, value in known if text == token):
            known.append((token, logprob))
    top: dict[str, float] = {}
    for text, value in known:  # Several tokens may be spelled alike.
        top[text] = _added(top[text], value) if text in top else value
    return Position(token, logprob, top, floor)


def _added(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


def advance(score: Score, position: Position) -> Score:
    """Score the option's next token: the longest in the top list that it goes on with."""
    hidden = [value for token, value in position.top.items() if _FRAGMENT.match(token)]
    ceiling = position.floor if score.left.isascii() else max([position.floor, *hidden])
    score = score._replace(unseen=max(score.unseen, score.logprob + ceiling))
    fitting = [token for token in position.top if token and score.left.startswith(token)]
    token = max(fitting, key=len, default="")
    # A space is a token of its own before a digit, but before a letter it belongs to the word.
    if not token or (token == " " and re.match(" [A-Za-z]", score.left)):
        return score._replace(stuck=True)
    steps = (*score.steps, (token, position.top[token]))
    return score._replace(left=score.left[len(token) :], steps=steps)


def along_reply(option: str, reply: list[Position]) -> Score:
    """A chat model cannot be made to continue, so an option is followed as far as the reply is."""
    # Spelled as the model starts its reply: " Casey" and "Casey" are far apart in probability.
    score = Score(f" {option}" if reply[0].token.startswith(" ") else option)
    for position in reply:
        score = advance(score, position)
        if score.stuck or not score.left or score.steps[-1][0] != position.token:
            break
    return score


def span_in_echo(context: str, option: str, echo: list[Position]) -> slice | None:
    """The tokens of `option` in an echo of context + option, if they spell that text."""
    start = "".join(position.token for position in echo).find(context + option)
    if start < 0:
        return None
    inside, end = [], -start
    for index, position in enumerate(echo):
        begin, end = end, end + len(position.token)
        if end > len(context) and begin < len(context + option):
            inside.append(index)
    first = inside[0]
    # The first bytes of a character come as empty tokens, ahead of the one that completes it.
    while first and not echo[first - 1].token and not echo[inside[0]].token.isascii():
        first -= 1
    return slice(first, inside[-1] + 1)
