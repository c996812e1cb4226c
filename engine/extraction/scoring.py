"""Scoring rules: how options' summed log-probabilities decide an answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from probedeck.engine.core.nested_options import FP32_MARGIN
from probedeck.engine.core.records import Response
from probedeck.engine.extraction.decision import Decision, Step
from probedeck.prompts.continuations import SLOT, as_answer, going_on

RULES = {
    "sum": "summed log-probability",
    "token": "log-probability per token",
    "char": "log-probability per character",
    "pmi": "log-probability minus that after a neutral prompt",
}
NEUTRAL_PROMPT = " "
"""No words, but an option still starts with a space, as it does after a real prompt."""
MANY_ANSWERS, ENOUGH_RECORDS, MOST_RECORDS = 0.1, 20, 5000
_NEEDS = {"token": "tokens", "pmi": "baseline_scores"}


def neutral_for(item: Mapping[str, Any], chats: bool) -> str:
    """One after which options are spelled as they are after the item's own."""
    if SLOT in (prompt := item["prompt"]):
        return going_on(prompt, SLOT)[1]
    starts_line = prompt.endswith("\n") and not (chats or item.get("prefill"))
    return "\n" if starts_line else NEUTRAL_PROMPT


def suffices(response: Response, rule: str) -> bool:
    """Whether what is stored lets this rule be applied."""
    return "scores" in response and _NEEDS.get(rule, "scores") in response


def weighed(response: Response, rule: str) -> dict[str, float | None]:
    """Each option's score under the rule, or None where a part of it is not known."""
    scores: dict[str, float | None] = response["scores"]
    if rule == "sum":
        return scores
    found: dict[str, float | None] = dict.fromkeys(scores)
    for option, score in scores.items():
        if score is not None and (other := _weight(response, rule, option)) is not None:
            found[option] = score - other if rule == "pmi" else score / max(1, other)
    return found


def _weight(response: Response, rule: str, option: str) -> Any:
    weights: Any = response.get(_NEEDS.get(rule, ""), {})
    return len(option) if rule == "char" else weights.get(option)


def _is_near_tie(response: Response, rule: str, best: list[tuple[float, str]]) -> bool:
    if rule == "sum" or len(best) < 2:
        return bool(response.get("near_tie"))
    size = 1 if rule == "pmi" else max(1, min(_weight(response, rule, o) for _, o in best))
    return bool(best[0][0] - best[1][0] < response.get("margin", FP32_MARGIN) / size)


def likeliest(response: Response, rule: str) -> Decision:
    scores = weighed(response, rule)
    known = sorted(((s, option) for option, s in scores.items() if s is not None), reverse=True)
    steps = [] if rule == "sum" else [Step("score", f"by {RULES[rule]}")]
    steps += [Step("score", f"{score:.3f}  {option}") for score, option in known]
    steps += [Step("score", f"unknown  {option}") for option, s in scores.items() if s is None]
    # An option that is missing from a server's top list has no score, only a bound on its sum.
    ceiling = response.get("unknown_below") if rule == "sum" else None
    if not known or (len(known) < len(scores) and (ceiling is None or known[0][0] <= ceiling)):
        steps.append(Step("unknown-score", "an option with no known score may be the likeliest"))
        return Decision(None, "unknown-score", True, steps)
    if len(known) > 1 and known[0][0] == known[1][0]:
        return Decision(None, "tie", True, [*steps, Step("tie", "the best scores are equal")])
    if near_tie := _is_near_tie(response, rule, known[:2]):
        steps.append(Step("score", "a near-tie: rounding could reverse it"))
    return Decision(known[0][1], "score", near_tie, steps)


def cloze_answer(response: Response, golds: Sequence[str]) -> Decision:
    """The likeliest token, or a gold of which each token in turn is the likeliest."""
    (token, _), *_ = top = response["top"]
    steps = [Step("token", f"{score:.3f}  {text!r}") for text, score in top]
    if near_tie := bool(response.get("near_tie")):
        steps.append(Step("token", "a near-tie: rounding could change the answer or a rank"))
    first = next((gold for gold in golds if response.get("ranks", {}).get(gold) == 1), None)
    return Decision(first or as_answer(token), "token", near_tie, steps)


def _winner(response: Response, rule: str) -> str | None:
    scores = weighed(response, rule)
    known = {option: score for option, score in scores.items() if score is not None}
    return max(known, key=known.__getitem__) if known and len(known) == len(scores) else None


class Sensitivity:
    """How many answers depend on the rule, judged from a run's first records."""

    def __init__(self, rule: str) -> None:
        self.rule, self._seen, self._changed = rule, 0, Counter[str]()

    def add(self, response: Response) -> None:
        if self._seen >= MOST_RECORDS or "scores" not in response:
            return
        if (own := _winner(response, self.rule)) is not None:
            self._seen += 1
            for other in RULES:
                self._changed[other] += _winner(response, other) not in (own, None)

    @property
    def warning(self) -> str | None:
        shares = {rule: count / self._seen for rule, count in self._changed.items()}
        many = [
            f"{share:.0%} if ranked by {RULES[rule]} ({rule})"
            for rule, share in shares.items()
            if share >= MANY_ANSWERS
        ]
        if self._seen < ENOUGH_RECORDS or not many:
            return None
        return (
            f"Options were ranked by their {RULES[self.rule]}. Many answers would change under "
            f"another rule: {'; '.join(many)}. `probedeck reextract RUN --scoring RULE --dry-run` "
            "lists them."
        )
