"""Taking a run's items through a path: batch by batch, or in one continuous stream."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from probedeck.engine.backends.local.fast.continuous import Decoder
from probedeck.engine.backends.local.fast.triepath import TriePath
from probedeck.engine.backends.local.inference.decoding import Generation, Writing, written
from probedeck.engine.backends.local.inference.passages import PassageScorer
from probedeck.engine.backends.local.inference.plain import SHORT, PlainPath
from probedeck.engine.backends.local.inference.scoring import score, scored
from probedeck.engine.backends.local.model.precision import computing_dtype
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Request, Responses
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import BATCH_SIZE

FIRST_WINDOW = 128
FIRST_PATIENCE = 8
REFILL = 8
"""Reading prompts costs a pass over the weights, so it waits until one lane in so many is free."""


class BatchSize:
    """Halved when memory runs out, and doubled again after a stretch without trouble."""

    def __init__(self, given: int | None) -> None:
        self.given = given
        self.most = self.now = self.lowest = given or BATCH_SIZE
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


class Runner:
    """Holds the items that wait, in batches."""

    def __init__(self, path: PlainPath, size: BatchSize) -> None:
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
        if window:
            self._batches.append(window)
        self._planned_for = 0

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
        return self._path.plan(items, self._size.now, 0)

    def _do(self, batch: list[Encoded]) -> Responses:
        raise NotImplementedError


class Scorer(Runner):
    def __init__(
        self,
        path: PlainPath,
        size: BatchSize,
        passages: PassageScorer | None,
        stopped: Callable[[], bool],
    ) -> None:
        super().__init__(path, size)
        self._passages, self._stopped = passages, stopped

    def _do(self, batch: list[Encoded]) -> Responses:
        path, size = self._path, self._size.now
        if self._passages:
            answered = self._passages.answer(path, batch, size, self._stopped)
        else:
            answered = {
                each.request.key: _with_input(each, scored(path, each, scores))
                for each, scores in zip(batch, score(path, batch, size), strict=True)
            }
        self._finish(len(batch))
        return answered


class Writer(Runner):
    def __init__(
        self,
        path: PlainPath,
        size: BatchSize,
        writing: Writing,
        paused: list[Generation],
    ) -> None:
        """Replies that were `paused` go on from where they were, should their prompts come."""
        super().__init__(path, size)
        self.writing = writing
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
        return self._path.plan(fresh, self._size.now, self.writing.limit) + begun

    def _do(self, batch: list[Encoded]) -> Responses:
        path = self._path
        if isinstance(path, TriePath) and path.reaches(batch, self.writing.limit):
            if not (self._decoder and self._decoder.writing):
                self._decoder = path.decoder(self.writing)
            # A pool that has given way is freed once its last reply has ended.
            admitted = batch if self._decoder.pool is path.pool else []
            ended = self._begin_or_step(self._decoder, admitted)
        else:
            ended = path.write(batch, self.writing)
            self._finish(len(batch))
        answered, dtype = {}, computing_dtype(path.model)
        for each in ended:
            self._begun.pop(key := each.prompt.request.key, None)
            answered[key] = _with_input(each.prompt, written(path.tokenizer, dtype, each))
        return answered

    def _most_replies(self) -> int:
        """As many as a batch has room for short items, unless the user has set a limit, or
        memory has run out at every size. The decoder admits no more than have room for keys."""
        size = self._size.now
        if size == 1 or self._size.given:
            return size
        return max(size, self._path.room(size).scored // SHORT)

    def _begin_or_step(self, decoder: Decoder, batch: list[Encoded]) -> list[Generation]:
        busy, size = len(decoder.writing), self._most_replies()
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


def _with_input(each: Encoded, response: Response) -> Response:
    return response | {"model_input": each.text} if each.text != each.request.prompt else response
