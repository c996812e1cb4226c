"""The backend for causal, chat, seq2seq and masked models on this machine."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

from probedeck.engine.backends.local.fast.bf16_products import NOT_ROUGH, ROUGH, RoughScorer
from probedeck.engine.backends.local.fast.paths import choose_path
from probedeck.engine.backends.local.inference import responses, scoring
from probedeck.engine.backends.local.inference.decoding import Generation, Writing
from probedeck.engine.backends.local.inference.inspection import insight, tokenization
from probedeck.engine.backends.local.inference.passages import PassageScorer
from probedeck.engine.backends.local.inference.plain import PlainPath, TokenScores
from probedeck.engine.backends.local.model import precision
from probedeck.engine.backends.local.model.checkpoint import (
    Checkpoint,
    resolve_revision,
    use_plain_decoding,
)
from probedeck.engine.backends.local.model.hardware import (
    is_out_of_memory,
    pick_device,
    release_memory,
    trim_heap,
)
from probedeck.engine.backends.local.preflight import (
    chat_mistakes,
    corrections,
    departures,
    facts,
    lost_text,
)
from probedeck.engine.backends.local.running import Runner, Scorer, Writer
from probedeck.engine.backends.local.tokens.encoding import Encoded, Encoder
from probedeck.engine.core.backend import Channel, Doc, Request, Responses
from probedeck.engine.core.chat import TRIAL_QUESTION, TRIAL_TOKENS
from probedeck.engine.core.settings import Settings
from probedeck.errors import DeviceError, InputError

TRIM_EVERY_SECONDS = 5.0
T5_WARNING = "This model can overflow in fp16 and give NaN. --dtype bf16 or --dtype fp32 is safer."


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
        self._rough: RoughScorer | None = None
        self._trials: dict[str, str] = {}
        self._size: scoring.BatchSize
        """Kept for the later shares of the same run."""
        self._paused: tuple[Writing | None, list[Generation]] = None, []
        """The replies of a run that was stopped in mid-sentence, perhaps only for a try."""

    def identify(self, settings: Settings) -> Doc:
        self._size = scoring.BatchSize(settings.batch_size)
        device = pick_device(settings.device)
        name = settings.model, resolve_revision(settings.model, settings.revision)
        if name != self._identified or self.checkpoint.adapter:  # Its base may have changed.
            self.channel.activity("reading the model's configuration")
            self.checkpoint, self._identified = Checkpoint(*name, self.channel), name
        checkpoint = self.checkpoint
        self.encoder, self._passages = Encoder(checkpoint, settings), None
        dtype = precision.pick_dtype(settings.dtype, checkpoint.config, device)
        self._wanted = dtype, device, settings.quantize
        if dtype == "fp16" and precision.overflows_in_fp16(checkpoint.config):
            self.channel.warn(T5_WARNING)
        if quantized := checkpoint.quantized(settings.quantize):
            self.channel.describe(quantized=quantized)
        if quantized == "bitsandbytes-8bit" and settings.batch_size > 1:
            self.channel.warn(
                "In 8 bits, an item's result depends on the others in its batch. To avoid that, "
                "use --batch-size 1 with --no-cache."
            )
        if settings.products and (dtype, device) == ("fp32", "cpu"):
            # A run that the cache answers never loads the model, and its scores are as rough.
            self.channel.describe(products=settings.products)
        self.channel.describe(parameters=checkpoint.count_parameters())
        return {
            "name": settings.model,
            "source": "hub" if checkpoint.on_hub else "folder",
            "revision": name[1],
            **({"base": checkpoint.base_name} if checkpoint.adapter else {}),
            "kind": checkpoint.kind,
            "chat_template": self.encoder.chat,
            "adds_bos": bool(self.encoder.bos),
            "dtype": dtype,
            "device": device.partition(":")[0],
            "transformers": transformers.__version__,
            "torch": str(torch.__version__),
        }

    def survey(self, examples: list[Request], settings: Settings) -> Doc:
        """Say how requests like these will be put, and return what that adds to the identity."""
        self._check_kinds(examples, settings)
        if not any(map(self.encoder.chats, examples)):
            self.encoder.refuse_chat_settings("sentences are scored without one")
        elif self.encoder.format and self.encoder.format.in_doubt:
            self.load(settings)  # What the model shows decides which cached responses serve.
        self.channel.describe(**facts(self.encoder, examples, settings))
        warnings = departures(self.checkpoint, self.encoder, examples[0], settings)
        for warning in warnings + chat_mistakes(self.encoder, examples, settings):
            self.channel.warn(warning)
        if examples[0].kind == "passage":
            self.channel.describe(passages=self._passage_scorer(settings).facts)
        elif lost := lost_text(self.encoder, examples):
            self.channel.warn(
                f"The tokenizer cannot spell {lost}, so the model sees its unknown token there. "
                "Reword the prompts, or choose another model."
            )
        found = corrections(self.checkpoint, self.encoder, examples, settings)
        return {"corrections": found} if found else {}

    def _passage_scorer(self, settings: Settings) -> PassageScorer:
        limit = self.checkpoint.context_length
        self._passages = self._passages or PassageScorer(self.encoder, limit, settings)
        return self._passages

    def load(self, settings: Settings) -> None:
        wanted = (self._identified, self.checkpoint.base, self._wanted, settings.fast)
        if wanted != self._loaded:
            self.path = self._loaded = self._rough = None
            release_memory()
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
        if settings.products:
            self._prepare_rough_products()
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
                (reply,) = self.path.generate([prompt], TRIAL_TOKENS, 0.0)
            self._trials[prompt.text] = self.checkpoint.tokenizer.decode(reply.tokens)
        return self._trials[prompt.text]

    def _prepare_rough_products(self) -> None:
        self._rough = self._rough or RoughScorer.of(self.path)
        if self._rough:
            self._rough.path.review_memory(new_run=True)
        self.channel.warn(ROUGH if self._rough else NOT_ROUGH)
        self.channel.describe(products="bf16" if self._rough else None)

    def adopt(self, model: Any) -> None:
        """Answer on the plain path with weights that are loaded already."""
        if self.checkpoint.kind != "masked":
            use_plain_decoding(model, self.encoder.ends)
        self.path = PlainPath(model, self.checkpoint.kind, self.checkpoint.tokenizer)
        self._why_plain = self._loaded = None
        self._paused, self._rough, self._trials = (None, []), None, {}

    def inspect(self, requests: list[Request], settings: Settings) -> Doc:
        """The model's view of the first request, and how the others are tokenized."""
        first, *sample = requests
        self._check_kinds([first], settings)
        scoring = settings.mode == "score"
        if problem := self._problem(self.encoder.encode([first], scoring)[0]):
            raise InputError(problem)
        seen = insight(self.encoder, self.path, first, settings.max_new_tokens or 1)
        return seen | {"tokenization": tokenization(self.encoder, sample or [first])}

    def answer(self, requests: list[Request], settings: Settings) -> Iterator[Responses]:
        self._check_kinds(requests, settings)
        # Encoded ahead of the rest, so that the user hears of them before the model runs.
        limit = self.checkpoint.context_length
        long = [each for each in requests if limit and _most_tokens(each) > limit]
        encode = partial(self.encoder.encode, scoring=settings.mode == "score")
        refused: Responses = {}
        for part in scoring.windows(long, self.path.largest_window):
            refused |= self._refusals(encode(part))
        if refused:
            self.channel.warn(
                f"{len(refused):,} of {len(requests):,} prompts given to the model cannot run, and "
                f"are stored as errors. The first: {next(iter(refused.values()))['error']}"
            )
            yield refused
        runnable = [each for each in requests if each.key not in refused]
        runner = self._runner(settings, len(runnable))
        for encoded in scoring.one_ahead(
            encode, scoring.windows(runnable, self.path.largest_window)
        ):
            if refused := self._refusals(encoded):
                yield refused
            window = [each for each in encoded if each.request.key not in refused]
            runner.add(window)
            # Replies that are still being written go on beside the next window's.
            yield from self._work(runner, lambda: runner.has_waiting)
            if self.channel.stop.is_set():
                break
        yield from self._work(runner, lambda: runner.is_busy)
        if isinstance(runner, Writer) and runner.unfinished:
            self._paused = runner.writing, runner.unfinished

    def _runner(self, settings: Settings, items: int) -> Runner:
        self.path.review_memory()
        if settings.mode == "score":
            return Scorer(self.path, self._size, partial(self._score, settings))
        writing, (paused_with, paused) = Writing.of(settings), self._paused
        begun = paused if paused_with == writing else []
        return Writer(self.path, self._size, self._response, writing, items, begun)

    def _work(self, runner: Runner, goes_on: Callable[[], bool]) -> Iterator[Responses]:
        seconds = 0.0
        while goes_on() and not self.channel.stop.is_set():
            start = time.perf_counter()
            if (answered := self._attempt(runner)) is None:
                runner.recover()
                self._make_room()
                continue
            seconds += time.perf_counter() - start
            if answered or not goes_on():
                self.channel.send({"event": "computed", "seconds": seconds})
                seconds = 0.0
            if failure := next((e["error"] for e in answered.values() if "error" in e), None):
                self.channel.warn(failure)
            if answered:
                yield answered

    def _refusals(self, encoded: list[Encoded]) -> Responses:
        problems = ((each.request.key, self._problem(each)) for each in encoded)
        return {key: {"error": text} for key, text in problems if text}

    def _make_room(self) -> None:
        """The prefix cache gives way first, and then the batch."""
        gave_way = self.path.give_way()
        if self._rough:
            gave_way |= self._rough.path.give_way()
        release_memory()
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

    def _attempt(self, runner: Runner) -> Responses | None:
        """None if memory ran out."""
        if time.monotonic() - self._trimmed_at > TRIM_EVERY_SECONDS:
            trim_heap()
            self.path.review_memory()
            self._trimmed_at = time.monotonic()
        try:
            with torch.inference_mode():
                return runner.advance()
        except Exception as error:
            if is_out_of_memory(error):
                return None
            raise

    def _score(self, settings: Settings, batch: list[Encoded]) -> Responses:
        path, size = self.path, self._size.now
        if batch[0].request.kind == "passage":
            return self._passage_scorer(settings).answer(
                path, batch, size, self.channel.stop.is_set
            )
        rough = self._rough if settings.products else None
        found = rough.score(batch, size) if rough else scoring.score(path, batch, size)
        scored = zip(batch, found, strict=True)
        return {each.request.key: self._response(each, scores) for each, scores in scored}

    def _response(self, each: Encoded, result: Generation | TokenScores) -> Doc:
        respond: Any = responses.written if isinstance(result, Generation) else responses.scored
        dtype = precision.computing_dtype(self.path.model)
        response: Doc = respond(self.checkpoint.tokenizer, dtype, each, result)
        return (
            response | {"model_input": each.text} if each.text != each.request.prompt else response
        )

    def _check_kinds(self, requests: list[Request], settings: Settings) -> None:
        name, kind = settings.model, self.checkpoint.kind
        pairs = requests[0].kind in ("pair", "passage")
        if kind == "masked" and not pairs:
            raise InputError(
                f"{name} is a masked model, which only scores minimal pairs and passages. "
                "Choose a causal or seq2seq model."
            )
        if not pairs and self.encoder.format and self.encoder.format.thinks_unmarked:
            raise InputError(
                f"{name} thinks before it answers, and its chat template shows no way to stop "
                "that. Use --mode generate without --thinking off."
            )
        if kind == "seq2seq" and pairs:
            raise InputError(
                f"{name} is a seq2seq model, which gives no probability to a bare sentence. "
                "Choose a causal or masked model."
            )

    def _problem(self, each: Encoded) -> str | None:
        if each.problem or (each.offsets and not each.masked):  # A passage is read in windows.
            return each.problem
        answer = each.length - len(each.context) or 1  # A reply ends when the context is full.
        needed = len(each.context) + answer
        if self.checkpoint.kind != "causal":
            needed = max(len(each.context), answer)
        limit = self.checkpoint.context_length
        if limit is None or needed <= limit:
            return None
        if each.masked:
            return f"The text's {needed:,} tokens exceed the model's {limit:,}. Shorten it."
        return (
            f"The prompt's {len(each.context):,} tokens and {answer:,} for the answer exceed the "
            f"model's context of {limit:,}. Shorten the prompt."
        )


def _most_tokens(request: Request) -> int:
    """A token holds at least a byte, and a chat template adds a few lines."""
    answer = max(map(len, map(str.encode, request.options)), default=0)
    return len(request.flat.encode()) + answer + 256
