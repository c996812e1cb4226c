"""The backend for causal, chat, seq2seq and masked models on this machine."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from probedeck.engine.backends.local import preflight, running
from probedeck.engine.backends.local.fast.paths import NO_FAST_PATH
from probedeck.engine.backends.local.fast.triepath import TriePath
from probedeck.engine.backends.local.inference.decoding import Generation, Writing, said
from probedeck.engine.backends.local.inference.inspection import tokenization, view_prompt
from probedeck.engine.backends.local.inference.passages import PassageScorer
from probedeck.engine.backends.local.inference.plain import PlainPath
from probedeck.engine.backends.local.inference.rounding import probes_of
from probedeck.engine.backends.local.loaded import LoadedModel
from probedeck.engine.backends.local.model import hardware, precision
from probedeck.engine.backends.local.model.checkpoint import (
    Checkpoint,
    explaining,
    use_plain_decoding,
)
from probedeck.engine.backends.local.model.sources import Source
from probedeck.engine.backends.local.tokens.encoding import Encoded, Encoder
from probedeck.engine.core.backend import MEASURED_ITEMS, Channel, Request, Responses
from probedeck.engine.core.chat import TRIAL_QUESTION, TRIAL_TOKENS
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import MEASURED, TOLERABLE_ERROR, Settings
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
        self.model: LoadedModel
        self.settled: ModelFacts = {}
        """The precision of the present run and its error, once they have been measured."""
        self._exact = False
        """Whether fp32's results can be had from the weights."""
        self._overflows = False
        """This model has been seen to, in fp16."""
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

    @property
    def path(self) -> Any:
        return self.model.path

    def identify(self, settings: Settings) -> ModelFacts:
        device = hardware.pick_device(settings.device)
        source = Source(settings.model, settings.revision)
        name = source.name, source.revision
        if name != self._identified or self.checkpoint.is_adapter:  # Its base may have changed.
            self.channel.activity("reading the model's configuration")
            self.checkpoint, self._identified = Checkpoint(source, self.channel), name
            self._overflows = False
        checkpoint, how_asked = self.checkpoint, self.begin_run(settings)
        quantized = checkpoint.quantized(settings.quantize)
        # Layers that a GPU leaves to the CPU are fetched anew, as they were rounded, at each use.
        self._exact = not quantized and not ("+" in device and "cpu" in device)
        dtype = precision.pick_dtype(settings.dtype, checkpoint.config, device, self._exact)
        self._wanted = dtype, device, settings.quantize
        if dtype == "fp16" and precision.overflows_in_fp16(checkpoint.config):
            self.channel.warn(precision.OVERFLOWS)
        if quantized:
            self.channel.describe(quantized=quantized)
        if quantized == "bitsandbytes-8bit" and (settings.fast or self._size.most > 1):
            self.channel.warn(
                "In 8 bits, an item's result depends on the others in its batch. To avoid that, "
                "use --batch-size 1 with --plain and --no-cache."
            )
        self.channel.describe(parameters=checkpoint.weigh()["parameters"])
        return checkpoint.identity(dtype, device) | how_asked | {"adds_bos": bool(self.encoder.bos)}

    def begin_run(self, settings: Settings) -> ModelFacts:
        self._size, self.settled = running.BatchSize(settings.batch_size), {}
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

    def measure(self, sample: list[Request], settings: Settings) -> ModelFacts:
        """The precision for a run that has requests like these, and how far it rounds."""
        self.settled, (wanted, device, _) = {}, self._wanted
        preflight.check_kind(self.encoder, sample[0])
        while True:
            self.load(settings)
            self.channel.activity("checking the precision")
            start, dtype = time.perf_counter(), self._dtype()
            encoded = self.encoder.encode(sample, settings.mode == "score")
            probes = probes_of([e for e in encoded if not e.problem], self.checkpoint.kind)
            if not probes:  # Nothing shows that half precision would do.
                return {"dtype": "fp32", "half": True} if wanted == "half" else {"dtype": dtype}
            while not (
                found := hardware.if_it_fits(self.model.measure, probes, dtype, self._size.now)
            ):
                self._make_room()
            self.channel.activity(None)
            self.channel.describe(measuring_seconds=round(time.perf_counter() - start, 2))
            if wanted != "half":
                return {"dtype": dtype, "rounding": found}
            # bf16 is no faster than fp16, and eight times as rough, but it does not overflow.
            if "mean" in found or dtype == "bf16" or not precision.has_bf16(device):
                will_do = found.get("mean", math.inf) < TOLERABLE_ERROR
                return {"dtype": dtype if will_do else "fp32", "half": True, "rounding": found}
            self._overflows = True

    def _dtype(self) -> str:
        """That of the weights as they load."""
        if (wanted := self._wanted[0]) != "half":
            return wanted
        if "rounding" in self.settled:
            self._overflows = self.settled["rounding"]["dtype"] == "bf16"
        return "bf16" if self._overflows else "fp16"

    def load(self, settings: Settings) -> int | None:
        if settings != self.encoder.settings:  # Each turn of a conversation has its own.
            self.encoder = Encoder(self.checkpoint, settings)
        (asked, device, quantize), dtype = self._wanted, self._dtype()
        wanted = self._identified, self.checkpoint.base_revision, self._wanted, dtype, settings.fast
        if wanted != self._loaded:
            self._loaded = None
            vars(self).pop("model", None)
            hardware.release_memory()
            model = self.checkpoint.load_model(dtype, device, quantize)
            with explaining(settings.model):  # A head in fp32 may be what does not fit.
                self.adopt(model, settings.fast, asked == "half")
            self._loaded = wanted
        elif self.checkpoint.kind != "masked":
            use_plain_decoding(self.path.model, self.encoder.ends)
        self.model.keep_to(self.settled)
        chat, unwanted = self.encoder.format, settings.mode == "score" or settings.thinking == "off"
        if chat and (chat.wants_trial or (unwanted and not chat.marks)):
            self.encoder = Encoder(self.checkpoint, settings, self._trial())
        self.channel.activity(None)
        if (why_plain := self.model.why_plain) not in (None, NO_FAST_PATH):
            self.channel.warn(f"Prompts share no work in this model, so it is slower: {why_plain}.")
        self.channel.describe(
            path=self.path.name,
            kernel=self.path.kernel,
            no_fast_path=why_plain,
            batch_size=self._size.most,
        )
        is_trie = isinstance(self.path, TriePath)
        return self.path.kept_between_turns(self._size.most) if is_trie else None

    def _trial(self) -> str:
        (prompt,) = self.encoder.encode([Request("", TRIAL_QUESTION, [])], scoring=False)
        if prompt.text not in self._trials:
            path = self.model.truest_path  # fp16 may overflow, and nothing is measured yet.
            with torch.inference_mode(), path.arithmetic():
                (reply,) = path.write([replace(prompt, thinking=None)], Writing(TRIAL_TOKENS))
            self._trials[prompt.text] = self.checkpoint.tokenizer.decode(reply.tokens)
        return self._trials[prompt.text]

    def adopt(self, model: Any, fast: bool = False, half: bool = False) -> None:
        """Answer with weights that are loaded already."""
        if self.checkpoint.kind != "masked":
            use_plain_decoding(model, self.encoder.ends)
        self.model = LoadedModel(self.checkpoint, model, fast, self._exact, half)
        self._paused, self._trials = (None, []), {}

    def inspect(self, requests: list[Request], settings: Settings) -> dict[str, Any]:
        """The model's view of the first request, and how the others are tokenized."""
        first, *sample = requests
        preflight.check_kind(self.encoder, first)
        if problem := self.encoder.encode([first], settings.mode == "score")[0].problem:
            raise InputError(problem)
        # One prompt is soon done in fp32, and so needs no measuring.
        path = self.model.truest_path
        with path.arithmetic():
            seen = view_prompt(self.encoder, path, first, settings.max_new_tokens or 1)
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
        if not self.settled and self._wanted[0] in MEASURED:
            self.settled = self.model.settled or self.measure(requests[:MEASURED_ITEMS], settings)
            self.load(settings)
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
        runner = self._runner(self.path, settings, runnable, on_token)
        if requests[0].followed and isinstance(self.path, TriePath):
            self.path.keep_conversations(self._size.most)
        waiting: dict[str, Encoded] = {}

        def work(goes_on: Callable[[], bool]) -> Iterator[Responses]:
            """Then once more in fp32, for what half precision could not decide."""
            again = []
            for answered in self._work(runner, goes_on):
                for key in list(answered):
                    each = waiting.pop(key)
                    if self.model.needs_fp32(answered[key], settings.scoring or "sum"):
                        again.append(each)
                        del answered[key]
                yield answered
            if again:
                second = self._runner(self.model.wide_path, settings, runnable, on_token)
                second.add(again)
                for answered in self._work(second, lambda: second.is_busy, redone=True):
                    yield {key: each | {"rescored": True} for key, each in answered.items()}

        for encoded in running.one_ahead(
            encode, running.windows(runnable, self.path.largest_window)
        ):
            if refused := _refusals(encoded):
                yield refused
            window = [each for each in encoded if each.request.key not in refused]
            runner.add(window)
            waiting |= {each.request.key: each for each in window}
            # Replies that are still being written go on beside the next window's.
            yield from self._told(work(lambda: runner.has_waiting))
            if self.channel.stop.is_set():
                break
        yield from self._told(work(lambda: runner.is_busy))
        if isinstance(runner, running.Writer) and runner.unfinished:
            self._paused = runner.writing, runner.unfinished
        elif not requests[0].followed and self.path.shed():
            del runner
            hardware.release_memory()

    def _told(self, batches: Iterator[Responses]) -> Iterator[Responses]:
        for answered in filter(None, batches):
            if failure := first_error(answered):
                self.channel.warn(failure)
            yield answered

    def _runner(
        self,
        path: PlainPath,
        settings: Settings,
        requests: list[Request],
        on_token: Callable[[Generation], None] | None,
    ) -> running.Runner:
        path.review_memory()
        if settings.mode == "score":
            has_passages = requests and requests[0].kind == "passage"
            passages = self._passage_scorer() if has_passages else None
            return running.Scorer(path, self._size, passages, self.channel.stop.is_set)
        limit, until_settled = settings.max_new_tokens or 0, settings.until == "settled"
        writing = Writing(limit, settings.temperature, until_settled, on_token, path.margin)
        paused_with, paused = self._paused
        begun = paused if paused_with == writing else []
        return running.Writer(path, self._size, writing, begun)

    def _work(
        self, runner: running.Runner, goes_on: Callable[[], bool], redone: bool = False
    ) -> Iterator[Responses]:
        seconds, path = 0.0, self.model.wide_path if redone else self.path
        while goes_on() and not self.channel.stop.is_set():
            start = time.perf_counter()
            if time.monotonic() - self._trimmed_at > TRIM_EVERY_SECONDS:
                hardware.trim_heap()
                path.review_memory()
                self._trimmed_at = time.monotonic()
            with torch.inference_mode(), path.arithmetic():
                answered = hardware.if_it_fits(runner.advance)
            if answered is None:
                runner.recover()
                self._make_room()
                continue
            seconds += time.perf_counter() - start
            if answered or not goes_on():
                self.channel.send({"seconds": seconds, "redone": redone})
                seconds = 0.0
            if answered:
                yield answered

    def _make_room(self) -> None:
        """The prefix cache gives way first, and then the batch."""
        gave_way = [path.give_way() for path in self.model.paths]
        hardware.release_memory()
        for path in self.model.paths:
            path.review_memory()
        if any(gave_way):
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
    """A token holds at least a byte, and a chat template adds a few lines and each turn's marks."""
    answer = max(map(len, map(str.encode, request.texts)), default=0)
    return len(request.flat.encode()) + answer + 256 + 16 * len(request.earlier)
