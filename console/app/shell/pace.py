"""Slow work that is done again and again in the background, as a live run's figures are."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

RESTS = 15
"""Python runs one thread at a time, so a key is slower while such work goes on."""


class Pace:
    def __init__(self) -> None:
        self._due_at = self._took = 0.0

    def allows(self, live: bool) -> bool:
        """What has stopped changing need not wait."""
        return time.monotonic() >= self._due_at or (not live and self._due_at < math.inf)

    @property
    def is_slow(self) -> bool:
        return self._took > 0.2

    @contextmanager
    def working(self) -> Iterator[None]:
        self._due_at, start = math.inf, time.monotonic()
        try:
            yield
        finally:
            before, self._took = self._took, time.monotonic() - start
            # The lesser, since one turn may have imported a library or had other work to do.
            self._due_at = time.monotonic() + RESTS * min(before, self._took)
