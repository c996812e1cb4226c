"""The backend for causal, chat, seq2seq and masked models on this machine."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from probedeck.engine.backends.local import preflight, running
from probedeck.engine.backends.local.fast.paths import choose_path
from probedeck.engine.backends.local.inference.decoding import Generation, Writing, said
from probedeck.engine.backends.local.inference.inspection import tokenization, view_prompt
from probedeck.engine.backends.local.inference.passages import PassageScorer
from probedeck.engine.backends.local.inference.plain import PlainPath
from probedeck.engine.backends.local.model import hardware, precision
from probedeck.engine.backends.local.model.checkpoint import Checkpoint, use_plain_decoding
from probedeck.engine.backends.local.model.sources import Source
from probedeck.engine.backends.local.tokens.encoding import Encoded, Encoder
from probedeck.engine.core.backend import Channel, Request, Responses
from probedeck.engine.core.chat import TRIAL_QUESTION, TRIAL_TOKENS
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import Settings
from probedeck.errors import DeviceError, InputError
from probedeck.store.run import ModelFacts

TRIM_EVERY_SECONDS = 5.0


class _Stopped(Exception):
    """Nobody is watching the answer any more."""


class LocalBackend:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.checkpoint: Checkpoint
        self.encoder: Encoder
        self.path: Any = None
        self._why_plain: str | None = None
        self._identified: tuple[str, str] | None = None
        self._wanted: tuple[str, str, str | None] = ("", "", None)
        self._loaded: tuple[object, ...] | None = None
        self._trimmed_at = time.monotonic()
        self._passages: PassageScorer | None = None
        self._trials: dict[str, str] = {}
        self._size: running.BatchSize
        """Kept for the later shares of the same run."""
        self._paused: tuple[Writing | None, list[Generation]] = None, []
        """The replies of a run that was stopped in mid-sentence, perhaps only for a try."""

    def identify(self, settings: Settings) -> ModelFacts:
        device = hardware.pick_device(settings.device)
        source = Source(settings.model, settings.revision)
        name = source.name, source.revision
        if name != self._identified or self.checkpoint.is_adapter:  # Its base may have changed.
            self.channel.activity("reading the model's configuration")
            self.checkpoint, self._identified = Checkpoint(source, self.channel), name
        checkpoint, how_asked = self.checkpoint, self.begin_run(settings)
        dtype = precision.pick_dtype(settings.dtype, checkpoint.config, device)
        self._wanted = dtype, device, settings.quantize
        if dtype == "fp16" and precision.overflows_in_fp16(checkpoint.config):
            self.channel.warn(precision.OVERFLOWS)
        if quantized := checkpoint.quantized(settings.quantize):
            self.channel.describe(quantized=quantized)
        if quantized == "bitsandbytes-8bit" and settings.batch_size > 1:
            self.channel.warn(
                "In 8 bits, an item's result depends on the others in its batch. To avoid that, "
                "use --batch-size 1 with --no-cache."
            )
        self.channel.describe(parameters=checkpoint.weigh()["parameters"])
        return checkpoint.identity(dtype, device) | how_asked | {"adds_bos": bool(self.encoder.bos)}

    def begin_run(self, settings: Settings) -> ModelFacts:
        self._size = running.BatchSize(settings.batch_size)
        self.encoder, self._passages = Encoder(self.checkpoint, settings), None
        return {"kind": self.checkpoint.kind, "chat_template": self.encoder.chat}

    def check_run(self, examples: list[Request], settings: Settings) -> ModelFacts:
        """Say how requests like these will be put, and return what that adds to the identity."""
        preflight.check_kind(self.encoder, examples[0])
        if not any(map(self.encoder.chats, examples)):
            self.encoder.refuse_chat_settings("sentences are scored without one")
        elif self.encoder.format and self.encoder.format.in_doubt:
            self.load(settings)  # What the model shows decides which cached responses serve.
        self.channel.describe(**preflight.facts(self.encoder, examples))
        for warning in (
            *preflight.departures(self.encoder, examples[0]),
            *preflight.chat_mistakes(self.encoder, examples),
            *preflight.lost_text(self.encoder, examples),
        ):
            self.channel.warn(warning)
        if examples[0].kind == "passage":
            self.channel.describe(passages=self._passage_scorer().facts)
        found = preflight.corrections(self.encoder, examples)
        return {"corrections": found} if found else {}

    def _passage_scorer(self) -> PassageScorer:
        self._passages = self._passages or PassageScorer(self.encoder)
        return self._passages

    def load(self, settings: Settings) -> None:
        wanted = (self._identified, self.checkpoint.base_revision, self._wanted, settings.fast)
        if wanted != self._loaded:
            self.path = self._loaded = None
            hardware.release_memory()
            self.adopt(self.checkpoint.load_model(*self._wanted))
            if settings.fast:
                self.path, self._why_plain = choose_path(self.path)
            self._loaded = wanted
        elif self.checkpoint.kind != "masked":
            use_plain_decoding(self.path.model, self.encoder.ends)
        self.path.review_memory(new_run=True)
        chat, unwanted = self.encoder.format, settings.mode == "score" or settings.thinking == "off"
        if chat and (chat.in_doubt or (unwanted and not chat.marks)):
            self.encoder = Encoder(self.checkpoint, settings, self._trial())
        self.channel.activity(None)
        self.channel.describe(
            path=self.path.name,
            kernel=self.path.kernel,
            no_fast_path=self._why_plain,
            batch_size=settings.batch_size,
        )

    def _trial(self) -> str:
        (prompt,) = self.encoder.encode([Request("", TRIAL_QUESTION, [])], scoring=False)
        if prompt.text not in self._trials:
            with torch.inference_mode():
                (reply,) = self.path.write([prompt], Writing(TRIAL_TOKENS))
            self._trials[prompt.text] = self.checkpoint.tokenizer.decode(reply.tokens)
        return self._trials[prompt.text]

    def adopt(self, model: Any) -> None:
        """Answer on the plain path with weights that are loaded already."""
        if self.checkpoint.kind != "masked":
            use_plain_decoding(model, self.encoder.ends)
        self.path = PlainPath(model, self.checkpoint.kind, self.checkpoint.tokenizer)
        self._why_plain = self._loaded = None
        self._paused, self._trials = (None, []), {}

    def inspect(self, requests: list[Request], settings: Settings) -> dict[str, Any]:
        """The model's view of the first request, and how the others are tokenized."""
        first, *sample = requests
        preflight.check_kind(self.encoder, first)
        if problem := self.encoder.encode([first], settings.mode == "score")[0].problem:
            raise InputError(problem)
        seen = view_prompt(self.encoder, self.path, first, settings.max_new_tokens or 1)
        return seen | {"tokenization": tokenization(self.encoder, sample or [first])}

    def stream(self, request: Request, settings: Settings) -> Response:
        """One answer, written just as a run's would be, and reported token by token."""

        def report(generation: Generation) -> None:
            if self.channel.stop.is_set():
                raise _Stopped
            # The whole text each time, since a token may hold only part of a character.
            so_far = said(self.checkpoint.tokenizer, generation)
            self.channel.send({"written": (so_far, len(generation.tokens))})

        with suppress(_Stopped):
            if answers := list(self.answer([request], settings, report)):
                return answers[0][request.key]
        return {"error": "The answer was stopped."}

    def answer(
        self,
        requests: list[Request],
        settings: Settings,
        on_token: Callable[[Generation], None] | None = None,
    ) -> Iterator[Responses]:
        preflight.check_kind(self.encoder, requests[0])
        # Encoded ahead of the rest, so that the user hears of them before the model runs.
        limit = self.checkpoint.context_length
        long = [each for each in requests if _most_tokens(each) > limit]
        encode = partial(self.encoder.encode, scoring=settings.mode == "score")
        refused: Responses = {}
        for part in running.windows(long, self.path.largest_window):
            refused |= _refusals(encode(part))
        if refused:
            self.channel.warn(
                f"{len(refused):,} of {len(requests):,} prompts given to the model cannot run, and "
                f"are stored as errors. The first: {first_error(refused)}"
            )
            yield refused
        runnable = [each for each in requests if each.key not in refused]
        runner = self._runner(settings, runnable, on_token)
        for encoded in running.one_ahead(
            encode, running.windows(runnable, self.path.largest_window)
        ):
            if refused := _refusals(encoded):
                yield refused
            window = [each for each in encoded if each.request.key not in refused]
            runner.add(window)
            # Replies that are still being written go on beside the next window's.
            yield from self._work(runner, lambda: runner.has_waiting)
            if self.channel.stop.is_set():
                break
        yield from self._work(runner, lambda: runner.is_busy)
        if isinstance(runner, running.Writer) and runner.unfinished:
            self._paused = runner.writing, runner.unfinished

    def _runner(
        self,
        settings: Settings,
        requests: list[Request],
        on_token: Callable[[Generation], None] | None,
    ) -> running.Runner:
        self.path.review_memory()
        if settings.mode == "score":
            has_passages = requests and requests[0].kind == "passage"
            passages = self._passage_scorer() if has_passages else None
            return running.Scorer(self.path, self._size, passages, self.channel.stop.is_set)
        limit, until_settled = settings.max_new_tokens or 0, settings.until == "settled"
        writing = Writing(limit, settings.temperature, until_settled, on_token)
        paused_with, paused = self._paused
        begun = paused if paused_with == writing else []
        return running.Writer(self.path, self._size, writing, len(requests), begun)

    def _work(self, runner: running.Runner, goes_on: Callable[[], bool]) -> Iterator[Responses]:
        seconds = 0.0
        while goes_on() and not self.channel.stop.is_set():
            start = time.perf_counter()
            if time.monotonic() - self._trimmed_at > TRIM_EVERY_SECONDS:
                hardware.trim_heap()
                self.path.review_memory()
                self._trimmed_at = time.monotonic()
            with torch.inference_mode():
                answered = hardware.if_it_fits(runner.advance)
            if answered is None:
                runner.recover()
                self._make_room()
                continue
            seconds += time.perf_counter() - start
            if answered or not goes_on():
                self.channel.send({"seconds": seconds})
                seconds = 0.0
            if failure := first_error(answered):
                self.channel.warn(failure)
            if answered:
                yield answered

    def _make_room(self) -> None:
        """The prefix cache gives way first, and then the batch."""
        gave_way = self.path.give_way()
        hardware.release_memory()
        self.path.review_memory()
        if gave_way:
            return
        size, lowest = self._size, self._size.lowest
        if size.now == 1:
            raise DeviceError(
                "Out of memory even with one item at a time. Free the device and resume, or "
                "start again with --dtype bf16, --quantize or a smaller model."
            )
        size.shrink()
        if size.now < lowest:
            self.channel.warn(f"Memory ran out, so the batch size is now {size.now}.")
            self.channel.describe(batch_size=size.now)


def _refusals(encoded: list[Encoded]) -> Responses:
    return {each.request.key: {"error": each.problem} for each in encoded if each.problem}


def first_error(responses: Responses) -> str | None:
    return next((each["error"] for each in responses.values() if "error" in each), None)


def _most_tokens(request: Request) -> int:
    """A token holds at least a byte, and a chat template adds a few lines."""
    answer = max(map(len, map(str.encode, request.options)), default=0)
    return len(request.flat.encode()) + answer + 256
