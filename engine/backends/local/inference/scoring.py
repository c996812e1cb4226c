"""Which items run together, and how many."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from probedeck.engine.backends.local.inference.plain import PlainPath, TokenScores
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Request

FIRST_WINDOW = 128
GOLDEN_RATIO = (1 + 5**0.5) / 2
FIRST_PATIENCE = 8


class BatchSize:
    """Halved when memory runs out, and doubled again after a stretch without trouble."""

    def __init__(self, most: int) -> None:
        self.most = self.now = self.lowest = most
        self._patience, self._successes = FIRST_PATIENCE, 0
        self._has_grown = False

    def shrink(self) -> None:
        # If growing was a mistake, try it ever more seldom.
        self._patience *= 4 if self._has_grown else 1
        self.now, self._successes, self._has_grown = max(1, self.now // 2), 0, False
        self.lowest = min(self.lowest, self.now)

    def succeeded(self) -> None:
        self._successes += 1
        if self._successes >= self._patience and self.now < self.most:
            self.now, self._successes, self._has_grown = min(self.most, 2 * self.now), 0, True


def plan(path: PlainPath, window: list[Encoded], size: int, limit: int) -> list[list[Encoded]]:
    """Batches in which no item can change another's result. `limit` is 0 for scoring."""
    groups: dict[int | None, list[Encoded]] = {}
    batches = []
    path.expect(window)
    for each in window:
        if each.length + each.steps(limit) > path.traits.alone_past:
            batches.append([each])
        else:
            # A recurrent layer may take padding before a prompt for text.
            unpadded = limit and path.traits.recurrent
            groups.setdefault(len(each.context) if unpadded else None, []).append(each)
    batches += [batch for group in groups.values() for batch in path.batches(group, size, limit)]
    # Batches come sorted by length or text. Steps of the golden ratio spread evenly over that
    # order at every moment, so that neither short prompts nor one verb get ahead.
    return [batches[i] for i in sorted(range(len(batches)), key=lambda i: i * GOLDEN_RATIO % 1)]


def score(path: PlainPath, batch: list[Encoded], size: int) -> list[TokenScores]:
    """As `path.score`, but an item whose options cannot all run at once runs in parts."""
    split = [_parts(path, each, size) for each in batch]
    parts = [part for own in split for part in own]
    scores: dict[int, TokenScores] = {}
    for some in [parts] if len(parts) == len(batch) else plan(path, parts, size, 0):
        scores.update(zip(map(id, some), path.score(some), strict=True))
    return [[option for part in own for option in scores[id(part)]] for own in split]


def _parts(path: PlainPath, each: Encoded, size: int) -> list[Encoded]:
    options = each.continuations
    if not each.context and path.kind == "causal":  # The first token is taken as given.
        return [replace(each, context=row[:1], continuations=[row[1:]]) for row in options]
    step = 1 if each.length > path.traits.alone_past else path.options_at_once(each, size)
    if step >= len(options) or each.masked:
        return [each]
    return [
        replace(each, continuations=options[n : n + step]) for n in range(0, len(options), step)
    ]


def windows(requests: list[Request], largest: int) -> Iterator[list[Request]]:
    """Growing stretches of the run's order. Items move only within one, so a partial run stays
    balanced, while later ones are large enough to batch well."""
    start, size = 0, FIRST_WINDOW
    while start < len(requests):
        if len(requests) - start < 1.5 * size:  # A short last window would share little.
            size = len(requests)
        yield requests[start : start + size]
        start, size = start + size, min(4 * size, largest)


def one_ahead(
    encode: Callable[[list[Request]], list[Encoded]], windows: Iterator[list[Request]]
) -> Iterator[list[Encoded]]:
    """Tokenize each window on another thread, while the model works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        ready: Future[list[Encoded]] | None = None
        for window in windows:
            encoded = ready.result() if ready else None
            ready = thread.submit(encode, window)
            if encoded:
                yield encoded
        if ready:
            yield ready.result()
