"""Keeping a live screen within what a slow connection can carry.

The link's speed cannot be measured from here: sshd and tmux take output far faster than they
pass it on. So redraws that no key asked for keep to a budget that a slow link can afford.
"""

import codecs
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from textual.drivers import linux_driver

from probedeck.console.app.shell.typeahead import KeyParser

BYTES_PER_SECOND = 10_000
"""Under two thirds of 128 kbit/s, which leaves room for what keys redraw."""
LONGEST_WAIT = 2.0
"""Or fast scrolling on a fast link would freeze a run's progress for long afterwards."""


def refresh_seconds() -> float:
    """How often a live screen looks for news."""
    with suppress(KeyError, ValueError):
        return min(60.0, max(0.1, float(os.environ["PROBEDECK_REFRESH_SECONDS"])))
    return 0.25


class Budget:
    def __init__(self) -> None:
        self._paid_at = 0.0

    def spend(self, size: int) -> None:
        now = time.monotonic()
        self._paid_at = min(max(self._paid_at, now) + size / BYTES_PER_SECOND, now + LONGEST_WAIT)

    @property
    def allows_redraw(self) -> bool:
        return time.monotonic() >= self._paid_at


BUDGET = Budget()


def _lenient_decoder(encoding: str) -> Callable[[], codecs.IncrementalDecoder]:
    return partial(codecs.getincrementaldecoder(encoding), errors="replace")


class MeteredDriver(linux_driver.LinuxDriver):
    def run_input_thread(self) -> None:
        # The driver has no way to be given either. Its own decoder dies of one stray byte.
        vars(linux_driver).update(XTermParser=KeyParser, getincrementaldecoder=_lenient_decoder)
        super().run_input_thread()

    def write(self, data: str) -> None:
        BUDGET.spend(len(data.encode(errors="replace")))
        super().write(data)
