"""Taking a run's items through a path: batch by batch, or in one continuous stream."""

from collections.abc import Callable
from typing import Any

from probedeck.engine.backends.local.fast.continuous import Decoder
from probedeck.engine.backends.local.fast.triepath import TriePath
from probedeck.engine.backends.local.inference import scoring
from probedeck.engine.backends.local.inference.decoding import Generation, Writing
from probedeck.engine.backends.local.inference.plain import PlainPath
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Doc, Responses

REFILL = 8
"""Reading prompts costs a pass over the weights, so it waits until one lane in so many is free."""


class Runner:
    def __init__(self, path: PlainPath, size: scoring.BatchSize) -> None:
        self._path, self._size = path, size
        self._batches: list[list[Encoded]] = []
        """The last goes first."""
        self._planned_for = 0

    @property
    def has_waiting(self) -> bool:
        return bool(self._batches)

    @property
    def is_busy(self) -> bool:
        return self.has_waiting

    def add(self, window: list[Encoded]) -> None:
        self._batches, self._planned_for = self._batches + [window] * bool(window), 0

    def recover(self) -> None:
        """Get ready to go on after `advance` has raised."""
        self._planned_for = 0

    def advance(self) -> Responses:
        """Do a batch or a step, and return what that finished."""
        if self._planned_for != self._size.now:
            self._batches = self._plan([each for batch in self._batches for each in batch])
            self._planned_for = self._size.now
        return self._do(self._batches[-1] if self._batches else [])

    def _finish(self, count: int) -> None:
        """So many items of the next batch wait no longer."""
        self._batches[-1:] = filter(None, [self._batches[-1][count:]])
        self._size.succeeded()

    def _plan(self, items: list[Encoded]) -> list[list[Encoded]]:
        raise NotImplementedError

    def _do(self, batch: list[Encoded]) -> Responses:
        raise NotImplementedError


class Scorer(Runner):
    def __init__(
        self, path: PlainPath, size: scoring.BatchSize, score: Callable[[list[Encoded]], Responses]
    ) -> None:
        super().__init__(path, size)
        self._score = score

    def _plan(self, items: list[Encoded]) -> list[list[Encoded]]:
        return scoring.plan(self._path, items, self._size.now, 0)

    def _do(self, batch: list[Encoded]) -> Responses:
        answered = self._score(batch)
        self._finish(len(batch))
        return answered


class Writer(Runner):
    def __init__(
        self,
        path: PlainPath,
        size: scoring.BatchSize,
        respond: Callable[[Encoded, Any], Doc],
        writing: Writing,
        items: int,
        paused: list[Generation],
    ) -> None:
        """Replies that were `paused` go on from where they were, should their prompts come."""
        super().__init__(path, size)
        self.writing, self._respond, self._lanes = writing, respond, min(size.most, items)
        self._paused = {each.prompt.request.key: each for each in paused if not each.ended}
        self._begun: dict[str, Generation] = {}
        """Replies that have tokens and have not been handed over, by request key."""
        self._decoder: Decoder | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._batches or self._begun)

    @property
    def unfinished(self) -> list[Generation]:
        return list(self._begun.values())

    def add(self, window: list[Encoded]) -> None:
        for each in window:
            if (paused := self._paused.get(each.request.key)) and paused.prompt == each:
                self._begun[each.request.key] = paused
        super().add(window)

    def recover(self) -> None:
        """Replies begin again, since their last token is in doubt."""
        left = {each.request.key: each for batch in self._batches for each in batch}
        left |= {key: each.prompt for key, each in self._begun.items()}
        self._batches, self._begun, self._decoder = [list(left.values())], {}, None
        super().recover()

    def _plan(self, items: list[Encoded]) -> list[list[Encoded]]:
        fresh = [each for each in items if each.request.key not in self._begun]
        # One at a time, since all that they have written must be read again.
        begun = [[each] for each in items if each.request.key in self._begun]
        return scoring.plan(self._path, fresh, self._size.now, self.writing.limit) + begun

    def _do(self, batch: list[Encoded]) -> Responses:
        path = self._path
        if isinstance(path, TriePath) and path.reaches(batch, self.writing.limit):
            self._decoder = self._decoder or path.decoder(self.writing, self._lanes)
            ended = self._begin_or_step(self._decoder, batch)
        else:
            ended = path.write(batch, self.writing)
            self._finish(len(batch))
        answered = {each.prompt.request.key: self._respond(each.prompt, each) for each in ended}
        for key in answered:
            self._begun.pop(key, None)
        return answered

    def _begin_or_step(self, decoder: Decoder, batch: list[Encoded]) -> list[Generation]:
        busy, size = len(decoder.writing), self._size.now
        if batch and size - busy >= min(len(batch), max(1, size // REFILL)):
            waiting = [
                self._begun.get(e.request.key) or Generation(e) for e in batch[: size - busy]
            ]
            count = decoder.room_for(waiting)
            if count >= max(1, min(len(waiting), busy // REFILL)):
                self._begun |= {each.prompt.request.key: each for each in waiting[:count]}
                decoder.begin(waiting[:count])
                self._finish(count)
                return [each for each in waiting[:count] if each.ended]
        ended, set_aside = decoder.step()
        self._batches += [[each.prompt] for each in set_aside]
        return ended
