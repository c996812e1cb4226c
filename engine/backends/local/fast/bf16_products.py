"""Quick scores for tries: matrix products in bf16, and then near-ties again in fp32."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from probedeck.engine.backends.local.fast.kernels import rough_products
from probedeck.engine.backends.local.fast.triepath import TriePath
from probedeck.engine.backends.local.inference import scoring
from probedeck.engine.backends.local.inference.plain import PlainPath, TokenScores
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.options import nested

MARGIN = 0.2
"""In nats, between the best two options: twice the largest error seen in small models."""
ROUGH = (
    "These scores are rough: matrix products were in bf16, and only near-ties were scored again "
    "in fp32. Leave out --products for figures to report."
)
NOT_ROUGH = "--products bf16 gains nothing with this device and dtype, so it was not used."


class RoughScorer:
    def __init__(self, exact: PlainPath, products: dict[Any, Callable[[Any], Any]]) -> None:
        self._exact, self._products = exact, products
        self.path = type(exact)(exact.model, exact.kind, exact.tokenizer)
        """With a prefix cache of its own, so that no rough key reaches an exact score."""
        if isinstance(exact, TriePath) and isinstance(self.path, TriePath):
            self.path.packed, self.path.cache.token_bytes = exact.packed, exact.cache.token_bytes

    @classmethod
    def of(cls, exact: PlainPath) -> "RoughScorer | None":
        products = rough_products(exact.model)
        return cls(exact, products) if products else None

    def score(self, batch: list[Encoded], size: int) -> list[TokenScores]:
        self.path.expect(batch)
        with self._rounding():
            found = scoring.score(self.path, batch, size)
        if close := [n for n, each in enumerate(batch) if _is_close(each, found[n])]:
            again = scoring.score(self._exact, [batch[n] for n in close], size)
            for n, scores in zip(close, again, strict=True):
                found[n] = scores
        return found

    @contextmanager
    def _rounding(self) -> Iterator[None]:
        with ExitStack() as undo:
            for layer, forward in self._products.items():
                if "forward" in vars(layer):
                    undo.callback(setattr, layer, "forward", layer.forward)
                else:
                    undo.callback(delattr, layer, "forward")
                layer.forward = forward
            yield


def _is_close(each: Encoded, scores: TokenScores) -> bool:
    """By the sum, or for each token or character, since the rule can be changed afterwards."""
    options = each.request.options
    if nested(dict(zip(options, each.continuations, strict=True))):
        return True  # The sums are not yet what decides.
    for sizes in ([1] * len(scores), map(len, scores), (max(1, len(text)) for text in options)):
        ranked = sorted(
            ((sum(own) / n, n) for own, n in zip(scores, sizes, strict=True)), reverse=True
        )
        best, size = ranked[0]
        if any(not best - other >= MARGIN / min(size, n) for other, n in ranked[1:]):
            return True
    return False
