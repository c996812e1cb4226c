"""A user at the real app, who presses keys and reads the screen."""

import asyncio
import time
from contextlib import asynccontextmanager
from functools import wraps

from textual import _wait

from probedeck.console.app.application import make_app
from probedeck.console.app.shell.typeahead import KeyParser
from probedeck.engine.runs.importing.importer import import_file
from support import write_rows

# A pilot sleeps this long twice for each key, to see whether the app is idle. Its own 20 ms came to
# most of these tests' time, so that is now spent once, when the keys have had their effect.
_wait.SLEEP_GRANULARITY = 0.002
_wait.SLEEP_IDLE = _wait.SLEEP_GRANULARITY / 10


def journey(test):
    return wraps(test)(lambda *arguments, **options: asyncio.run(test(*arguments, **options)))


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def waits(self, condition):
        await self._until(condition)
        await self.pilot.pause(0.02)
        await self.pilot.pause()

    async def _until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, self.screen()
            await self.pilot.pause(0.02)

    async def sees(self, text):
        await self.waits(
            lambda: text in (shown := self.screen()) or text in " ".join(shown.split())
        )

    async def types(self, text, sees=None):
        """In one burst, as keys arrive over SSH."""
        for key in KeyParser().feed(text + "\x1b"):  # The last escape only ends one before it.
            self.app.post_message(key)
        await self.pilot.pause()
        await self.does(sees=sees)

    async def does(self, *keys, sees=None):
        await self.pilot.press(*keys)
        await self.waits(lambda: self.app.typeahead.idle)
        if sees:
            await self.sees(sees)


@asynccontextmanager
async def console(store, study=None, model=None, size=(160, 48), **options):
    app = make_app(store and str(store), study and str(study), model, **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        user = User(pilot)
        # Opening the latest run closes other screens. Keys wait for it; a test's calls would not.
        await user._until(lambda: not app.typeahead.is_held)
        yield user


def imported(store, tmp_path, rows, study=None):
    return import_file(store, write_rows(tmp_path / "rows.jsonl", rows), study)[0]
