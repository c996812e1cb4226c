"""Keys that arrive in a burst, delivered as if each had waited for the one before.

Textual hands a key to the widget that has the focus when it arrives. Over SSH a whole word
arrives at once, so the letters meant for a picker would reach the screen that opens it.
"""

import asyncio
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from textual import events
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.message import Message
from textual.message_pump import MessagePump

CLOSED_AFTER = 0.5
"""A widget that is removed never answers."""
PATIENCE = 2.0
"""An escape after this long means giving up. An earlier one was typed ahead."""
PAUSE = 0.5
"""Without a key for this long, the user is probably reading."""
WORD_KEYS = ("\x1bb", "\x1bf", "\x1b\x7f")
"""What alt and an arrow or backspace send, to move or delete by words."""


class KeyParser(XTermParser):
    """Textual takes an escape with a key close behind it for alt and that key, or for a `^`."""

    _escaped = False

    def feed(self, data: str) -> Iterable[Message]:
        for piece in [data] if data in ("", *WORD_KEYS) else re.findall("[^\x1b]+|\x1b", data):
            if self._escaped and self._timeout_time and not piece.startswith(("[", "O")):
                self._timeout_time = 0.0  # No terminal's sequence goes on like this.
                yield from self.tick()
            self._escaped = piece == "\x1b"
            yield from super().feed(piece)


class TypeAhead:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._waiting: asyncio.Queue[events.Event] = asyncio.Queue()
        self._passing: events.Event | None = None
        self._holds, self._typed_at = 0, 0.0
        self._escapable: tuple[float, asyncio.Future[Any]] | None = None
        self._free = asyncio.Event()
        self._free.set()

    @property
    def idle(self) -> bool:
        return self._waiting.empty() and self._passing is None

    @property
    def has_paused(self) -> bool:
        return time.monotonic() > self._typed_at + PAUSE

    @property
    def is_held(self) -> bool:
        return self._holds > 0

    def admits(self, event: events.Event) -> bool:
        """False if the event has been put in line."""
        typed = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if not typed or event is self._passing or getattr(event, "key", "") == "ctrl+q":
            return True
        self._typed_at = time.monotonic()
        escapable = self._escapable if getattr(event, "key", "") == "escape" else None
        if escapable and time.monotonic() > escapable[0]:
            while not self._waiting.empty():  # They were meant for what will now not come.
                self._waiting.get_nowait()
            self.end_wait()
        else:
            self._waiting.put_nowait(event)
        return False

    def end_wait(self) -> None:
        """End the wait that escape could."""
        if self._escapable:
            self._escapable[1].set_result(None)
            self._escapable = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keys wait."""
        self._holds += 1
        self._free.clear()
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self._free.set()

    @contextmanager
    def held_until_escape(self) -> Iterator[asyncio.Future[Any]]:
        """Keys wait, and the future is done when escape asks that they wait no longer."""
        escaped = asyncio.Future[Any]()
        self._escapable = time.monotonic() + PATIENCE, escaped
        try:
            with self.held():
                yield escaped
        finally:
            self._escapable = None

    async def deliver(self) -> NoReturn:
        while True:
            self._passing = await self._waiting.get()
            if self.is_held:
                await self._settle()
            self._app.post_message(self._passing)
            await self._settle()
            self._passing = None

    async def _settle(self) -> None:
        """A key bubbles up to the app, and its action sends a message up the same way."""
        app, calm = self._app, 0
        await self._drain(app)
        while calm < 2 and app.screen_stack:
            held = self.is_held
            await self._free.wait()
            focus = app.screen, app.focused
            for node in (app.focused or app.screen).ancestors_with_self:
                await self._drain(node)
            moved = not app.screen_stack or focus != (app.screen, app.focused)
            calm = 0 if held or self.is_held or moved else calm + 1

    @staticmethod
    async def _drain(node: MessagePump) -> None:
        reached = asyncio.Event()
        if node.call_later(reached.set):
            with suppress(TimeoutError):
                await asyncio.wait_for(reached.wait(), CLOSED_AFTER)
