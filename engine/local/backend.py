"""The backend for causal, chat, seq2seq and masked models on this machine."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
import transformers

from probedeck.engine.backend import Channel, Doc, Request, Responses
from probedeck.engine.local.checkpoint import (
    Checkpoint,
    resolve_revision,
    use_plain_decoding,
)
from probedeck.engine.local.decoding import Generation, tie_margin
from probedeck.engine.local.encoding import Encoded, Encoder
from probedeck.engine.local.fast import choose_path
from probedeck.engine.local.hardware import is_out_of_memory, pick_device, release_memory, trim_heap
from probedeck.engine.local.insight import insight, pieces, tokenization
from probedeck.engine.local.plain import PlainPath, TokenScores
from probedeck.engine.settings import Settings
from probedeck.errors import DeviceError, InputError

FIRST_WINDOW = 128
TRIM_EVERY_SECONDS = 5.0
GOLDEN_RATIO = (1 + 5**0.5) / 2
NOT_FINITE = "The model's output is NaN or infinite. Try --dtype bf16 or --dtype fp32."
T5_WARNING = "T5 models can overflow in fp16 and give NaN. --dtype bf16 or --dtype fp32 is safer."


class LocalBackend:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.checkpoint: Checkpoint
        self.encoder: Encoder
        self.path: Any = None
        self._why_plain: str | None = None
        self._identified: tuple[str, str] | None = None
        self._wanted: tuple[str, str] = ("", "")
        self._loaded: tuple[object, ...] | None = None
        self._trimmed_at = time.monotonic()
        self._shrunk_to: int | None = None
        """The batch size since memory ran out, kept for the later shares of the same run."""

    def identify(self, settings: Settings) -> Doc:
        self._shrunk_to = None
        device = pick_device(settings.device)
        dtype = settings.dtype
        if dtype == "auto":
            dtype = "fp16" if device.startswith("cuda") else "fp32"
        name = settings.model, resolve_revision(settings.model, settings.revision)
        if name != self._identified:
            self.channel.activity("reading the model's configuration")
            self.checkpoint, self._identified = Checkpoint(*name, self.channel), name
        self.encoder = Encoder(self.checkpoint, settings.chat)
        self._wanted = dtype, device
        if dtype == "fp16" and "t5" in self.checkpoint.config.model_type:
            self.channel.warn(T5_WARNING)
        return {
            "name": settings.model,
            "source": "hub" if self.checkpoint.on_hub else "folder",
            "revision": name[1],
            "kind": self.checkpoint.kind,
            "chat_template": self.encoder.chat,
            "adds_bos": bool(self.encoder.bos),
            "dtype": dtype,
            "device": device.partition(":")[0],
            "transformers": transformers.__version__,
            "torch": str(torch.__version__),
        }

    def load(self, settings: Settings) -> None:
        wanted = (self._identified, self._wanted, settings.fast)
        if wanted != self._loaded:
            self.path = self._loaded = None
            release_memory()
            model = self.checkpoint.load_model(*self._wanted)
            if self.checkpoint.kind != "masked":
                use_plain_decoding(model)
            self.path = PlainPath(model, self.checkpoint.kind, self.checkpoint.tokenizer)
            self._why_plain = None
            if settings.fast:
                self.path, self._why_plain = choose_path(self.path)
            self._loaded = wanted
        self.channel.activity(None)
        self.channel.describe(
            path=self.path.name,
            kernel=self.path.kernel,
            no_fast_path=self._why_plain,
            batch_size=settings.batch_size,
        )

    def inspect(self, requests: list[Request], settings: Settings) -> Doc:
        """The model's view of the first request, and how the others are tokenized."""
        first, *sample = requests
        self._check_kinds([first], settings)
        if problem := self._problem(self.encoder.encode([first], scoring=False)[0], settings):
            raise InputError(problem)
        seen = insight(self.encoder, self.path, first, settings.max_new_tokens or 1)
        return seen | {"tokenization": tokenization(self.encoder, sample)}

    def answer(self, requests: list[Request], settings: Settings) -> Iterator[Responses]:
        self._check_kinds(requests, settings)
        # Encoded ahead of the rest, so that the user hears of them before the model runs.
        limit = self.checkpoint.context_length
        long = [each for each in requests if limit and _most_tokens(each, settings) > limit]
        encode = partial(self.encoder.encode, scoring=settings.mode == "score")
        refused: Responses = {}
        for part in _windows(long, self.path.largest_window):
            refused |= self._refusals(encode(part), settings)
        if refused:
            self.channel.warn(
                f"{len(refused):,} of {len(requests):,} prompts cannot run and are stored as "
                f"errors. The first: {next(iter(refused.values()))['error']}"
            )
            yield refused
        size = self._shrunk_to or settings.batch_size
        runnable = [each for each in requests if each.key not in refused]
        for encoded in _one_ahead(encode, _windows(runnable, self.path.largest_window)):
            if refused := self._refusals(encoded, settings):
                yield refused
            window = [each for each in encoded if each.request.key not in refused]
            batches = self._mixed_batches(window, size)
            while batches and not self.channel.stop.is_set():
                batch = batches.pop()
                if (responses := self._attempt(batch, settings)) is not None:
                    yield responses
                    continue
                size = self._shrink(size, batch)
                batches = self._mixed_batches([e for b in (*batches, batch) for e in b], size)
            if self.channel.stop.is_set():
                return

    def _refusals(self, encoded: list[Encoded], settings: Settings) -> Responses:
        problems = ((each.request.key, self._problem(each, settings)) for each in encoded)
        return {key: {"error": text} for key, text in problems if text}

    def _mixed_batches(self, window: list[Encoded], size: int) -> list[list[Encoded]]:
        batches: list[list[Encoded]] = self.path.batches(window, size)
        # Batches come sorted by length or text. Steps of the golden ratio spread evenly over that
        # order at every moment, so that neither short prompts nor one verb get ahead.
        return [batches[i] for i in sorted(range(len(batches)), key=lambda i: i * GOLDEN_RATIO % 1)]

    def _shrink(self, size: int, batch: list[Encoded]) -> int:
        release_memory()
        if len(batch) == 1:
            raise DeviceError(
                "Out of memory even with one item at a time. Free the device and resume, or "
                "start again with --dtype bf16 or a smaller model."
            )
        size = self._shrunk_to = max(1, min(size, len(batch)) // 2)
        self.channel.warn(f"Memory ran out, so the batch size is now {size}.")
        self.channel.describe(batch_size=size)
        return size

    def _attempt(self, batch: list[Encoded], settings: Settings) -> Responses | None:
        """The batch's responses, or None if memory ran out."""
        if time.monotonic() - self._trimmed_at > TRIM_EVERY_SECONDS:
            trim_heap()
            self._trimmed_at = time.monotonic()
        scoring, start = settings.mode == "score", time.perf_counter()
        try:
            with torch.inference_mode():
                if scoring:
                    results = self.path.score(batch)
                else:
                    results = self.path.generate(
                        batch, settings.max_new_tokens, settings.temperature
                    )
        except Exception as error:
            if is_out_of_memory(error):
                return None
            raise
        self.channel.send({"event": "computed", "seconds": time.perf_counter() - start})
        responses = list(
            map(self._scored, batch, results) if scoring else map(self._written, results)
        )
        for each, response in zip(batch, responses, strict=True):
            if each.text != each.request.prompt:
                response["model_input"] = each.text
        return {each.request.key: r for each, r in zip(batch, responses, strict=True)}

    def _check_kinds(self, requests: list[Request], settings: Settings) -> None:
        name, kind = settings.model, self.checkpoint.kind
        pairs = requests[0].kind == "pair"
        if kind == "masked" and (not pairs or any(request.prompt for request in requests)):
            raise InputError(
                f"{name} is a masked model, which only scores bare minimal pairs. "
                "Choose a causal or seq2seq model."
            )
        if kind == "seq2seq" and pairs:
            raise InputError(
                f"{name} is a seq2seq model, which gives no probability to a bare sentence. "
                "Choose a causal or masked model."
            )

    def _problem(self, each: Encoded, settings: Settings) -> str | None:
        if not all(each.continuations):
            return "An option has no tokens in this model's vocabulary. Reword it."
        answer = each.length - len(each.context) or settings.max_new_tokens or 0
        needed = len(each.context) + answer
        if self.checkpoint.kind != "causal":
            needed = max(len(each.context), answer)
        limit = self.checkpoint.context_length
        if limit is None or needed <= limit:
            return None
        return (
            f"The prompt's {len(each.context):,} tokens and {answer:,} for the answer exceed the "
            f"model's context of {limit:,}. Shorten the prompt or lower --max-new-tokens."
        )

    def _written(self, generation: Generation) -> Doc:
        if generation.not_finite:
            return {"error": NOT_FINITE}
        text = self.checkpoint.tokenizer.decode(
            generation.tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        response: Doc = {"output": text, "finish": "stop" if generation.stopped else "length"}
        return response | {"near_tie": True} if generation.near_tie else response

    def _scored(self, each: Encoded, scores: TokenScores) -> Doc:
        options, sums = each.request.options, [math.fsum(option) for option in scores]
        if not all(map(math.isfinite, sums)):
            return {"error": NOT_FINITE}
        response: Doc = {
            "scores": dict(zip(options, sums, strict=True)),
            "tokens": dict(zip(options, map(len, scores), strict=True)),
        }
        best, second = sorted(sums, reverse=True)[:2]
        if best - second < tie_margin(self.path.model.dtype):
            response["near_tie"] = True
        if each.request.kind == "pair":
            response["surprisals"] = dict(
                zip(options, map(self._surprisals, each.continuations, scores), strict=True)
            )
        return response

    def _surprisals(self, tokens: list[int], scores: list[float]) -> list[tuple[str, float]]:
        tokenizer = self.checkpoint.tokenizer
        if len(tokens) > len(scores):
            special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
            tokens = [token for token in tokens if token not in special]
        bits = [-score / math.log(2) for score in scores]
        return list(zip(pieces(tokenizer, tokens), bits, strict=True))


def _most_tokens(request: Request, settings: Settings) -> int:
    """A token holds at least a byte, and a chat template adds a few lines."""
    answer = max(map(len, map(str.encode, request.options)), default=0)
    return len(request.flat.encode()) + max(answer, settings.max_new_tokens or 0) + 256


def _windows(requests: list[Request], largest: int) -> Iterator[list[Request]]:
    """Growing stretches of the run's order. Items move only within one, so a partial run stays
    balanced, while later ones are large enough to batch well."""
    start, size = 0, FIRST_WINDOW
    while start < len(requests):
        if len(requests) - start < 1.5 * size:  # A short last window would share little.
            size = len(requests)
        yield requests[start : start + size]
        start, size = start + size, min(4 * size, largest)


def _one_ahead(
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
