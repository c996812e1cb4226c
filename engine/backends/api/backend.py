"""The backend for API models, with its concurrency, retries and rate limits."""

import heapq
import queue
import random
import re
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from typing import cast

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Usage
from probedeck.engine.backends.api.calling import Caller
from probedeck.engine.backends.api.generating import Generator
from probedeck.engine.backends.api.llamacpp import LlamaCpp
from probedeck.engine.backends.api.replies import FILTERED
from probedeck.engine.backends.api.scoring import Scorer
from probedeck.engine.backends.api.transport import Fault, Unanswerable
from probedeck.engine.core.backend import Channel, Request, Responses
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError, Paused, ProbedeckError
from probedeck.store.run import ModelFacts

ATTEMPTS, RATE_LIMITED_ATTEMPTS = 6, 20
FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 0.2, 30.0
LONGEST_WAIT_SECONDS = 900.0
FAILURES_IN_A_ROW = 5
"""After so many, the server is asked something harmless, to learn whose fault it is."""
HARMLESS = Request("", "Is water wet? Answer yes or no.", ["yes", "no"])
_MODERATION = re.compile(
    r"content.?(filter|policy|management)|moderation|flagged|guardrail|data.?inspection", re.I
)
_RESPONSES_ONLY = re.compile(r"v1/responses|responses api", re.I)


class ApiBackend:
    def __init__(self, channel: Channel) -> None:
        self.channel, self._will_prefill = channel, False

    def identify(self, settings: Settings) -> ModelFacts:
        return providers.identity(settings)

    def check_run(self, examples: list[Request], settings: Settings) -> ModelFacts:
        """A later turn's prefill is refused before the first turn has been paid for."""
        self._will_prefill |= any(each.prefill for each in examples)
        return {}

    def load(self, settings: Settings, streams: bool = False) -> None:
        self.caller = Caller(settings, self.channel, streams)
        self._llama_cpp = LlamaCpp(self.caller)
        way = Generator if settings.mode == "generate" else Scorer
        self._respond = way(self.caller, self._llama_cpp).respond
        self.channel.describe(**cast(ModelFacts, {settings.provider: version(settings.provider)}))

    def answer(self, requests: list[Request], settings: Settings) -> Iterator[Responses]:
        return Dispatcher(self, settings, requests).run()

    def stream(self, request: Request, settings: Settings) -> Response:
        """One response as a run would store it, reported while it is written, with no retry."""
        self.load(settings, streams=True)
        try:
            return self.respond(request, Usage())
        except Fault as fault:
            return {"error": f"{settings.base_url}: {self.caller.transport.explain(fault)}."}

    def respond(self, request: Request, usage: Usage) -> Response:
        """Raises Fault. Whatever may have been billed is added to `usage` either way."""
        if (request.prefill or self._will_prefill) and not self.caller.takes_prefill:
            raise providers.no_prefill(self.caller.settings)
        try:
            response = self._respond(request, usage)
        except Unanswerable as error:
            return {"error": str(error)}
        if self.caller.transport.is_quoted_in(str(response)):
            return {"error": "The reply holds the key that was sent with it, so it is not stored."}
        if served := self.caller.served:
            response["served"] = served
        if isinstance(provider := getattr(self.caller.latest, "provider", None), str):
            response.setdefault("via", {})["provider"] = provider
        if caveats := response.pop("caveats", []) + self._caveats_of_server():
            response["caveats"] = caveats
        adapted = dict(self.caller.parameters.adapted)
        return response | {"adapted": adapted} if adapted else response

    def _caveats_of_server(self) -> list[str]:
        settings = self.caller.settings
        if not self.caller.is_ollama:
            return self._llama_cpp.caveats()
        if settings.template_args:
            raise InputError(
                "Ollama ignores --template-arg. Leave it out, or use llama.cpp or vLLM."
            )
        if settings.endpoint == "completions" and self.caller.wraps_plain_text:
            raise InputError(
                "Ollama puts this model's chat template around plain text too. Leave out "
                "--endpoint completions, or use llama.cpp or vLLM."
            )
        return ["ollama-sampling"] if settings.mode == "generate" else []


class Dispatcher:
    """Sends requests several at a time, and retries them within the server's rate limit."""

    def __init__(self, backend: ApiBackend, settings: Settings, requests: list[Request]) -> None:
        self.backend, self.channel, self.settings = backend, backend.channel, settings
        self.fresh = deque(requests)
        self.retries: list[tuple[float, str, Request]] = []
        self.flying: dict[Future[Response], tuple[Request, Usage]] = {}
        self.landed: queue.SimpleQueue[Future[Response]] = queue.SimpleQueue()
        self.attempts: Counter[tuple[str, bool]] = Counter()
        self.limit = 1.0
        """Requests at a time. One until the server has replied, so a bad key is tried once."""
        self.heard = False
        self.held: Responses = {}
        """Errors and blocks since the last answer, stored once the items prove to be at fault."""
        self.must_test = False
        """Before any answer, a denial may be of the account, and so is tested at once."""
        self.answered = self.testing = False
        self.quiet_until = 0.0
        self.ending: ProbedeckError | None = None
        self.shown: str | None = None
        self._last_fault = ""

    def run(self) -> Iterator[Responses]:
        with ThreadPoolExecutor(self.settings.concurrency) as pool:
            while self.flying or (self._may_send and (self.fresh or self.retries)):
                self._launch(pool)
                self._show_wait()
                futures = []
                with suppress(queue.Empty):
                    futures.append(self.landed.get(timeout=0.05))
                    while True:
                        futures.append(self.landed.get_nowait())
                responses = {k: v for future in futures for k, v in self._land(future).items()}
                self._test_server_if_in_doubt()
                if responses:
                    yield responses
        if self.ending:
            raise self.ending
        if self.held and not self.testing:
            yield self.held

    def _test_server_if_in_doubt(self) -> None:
        all_failed = not (self.answered or self.fresh or self.retries or self.flying)
        enough = 1 if self.must_test else 2 if all_failed else FAILURES_IN_A_ROW
        if not self.testing and len(self.held) >= enough:
            self.testing = True
            heapq.heappush(self.retries, (0.0, HARMLESS.key, HARMLESS))

    @property
    def _may_send(self) -> bool:
        return not self.ending and not self.channel.stop.is_set()

    def _launch(self, pool: ThreadPoolExecutor) -> None:
        now = time.monotonic()
        while self._may_send and len(self.flying) < int(self.limit) and now >= self.quiet_until:
            due = bool(self.retries) and self.retries[0][0] <= now
            most_waiting = 4 * self.settings.concurrency if self.heard else 1
            if not due and (not self.fresh or self.testing or len(self.retries) >= most_waiting):
                return
            request = heapq.heappop(self.retries)[2] if due else self.fresh.popleft()
            usage = Usage()
            future = pool.submit(self.backend.respond, request, usage)
            self.flying[future] = request, usage
            future.add_done_callback(self.landed.put)

    def _land(self, future: Future[Response]) -> Responses:
        request, usage = self.flying.pop(future)
        try:
            response = future.result()
        except Fault as fault:
            self._failed(request, fault)
            return {}
        except ProbedeckError as error:
            self.ending = error
            return {}
        self._hear()
        self.limit = min(self.settings.concurrency, self.limit + 1 / self.limit)
        held, self.held, self.answered, self.must_test = self.held, {}, True, False
        if request is HARMLESS:
            self.testing = False
            self.attempts[HARMLESS.key, False] = self.attempts[HARMLESS.key, True] = 0
            return held
        used = vars(usage) if usage.dollars else {"input": usage.input, "output": usage.output}
        return held | {request.key: {**response, "usage": used}}

    def _hear(self) -> None:
        if not self.heard:
            self.heard, self.limit = True, self.settings.concurrency

    def _failed(self, request: Request, fault: Fault) -> None:
        text, now = self.backend.caller.transport.explain(fault), time.monotonic()
        limited = fault.status == 429
        self.attempts[request.key, limited] += 1
        attempts = self.attempts[request.key, limited]
        exhausted = attempts >= (RATE_LIMITED_ATTEMPTS if limited else ATTEMPTS)
        if ending := self._reason_to_end(request, fault, text, exhausted):
            self.ending = self.ending or ending
            return
        if not fault.unreachable and fault.status not in (403, 429, 503):
            self._hear()
        lasting = fault.status and fault.status < 500 and fault.status not in (408, 409, 429)
        if (lasting or exhausted) and request is HARMLESS:
            self.ending = self.ending or Paused(
                f"The server fails every request ({text}). Fix the server and resume, or start "
                "again with other settings."
            )
            return
        if lasting or exhausted:
            tried = "" if lasting else f"Gave up after {attempts} attempts: "
            self.held[request.key] = {"error": f"{tried}{text}."}
            # The words may be the prompt's own, which some errors quote.
            if lasting and any(m[0] not in request.flat for m in _MODERATION.finditer(fault.body)):
                self.held[request.key] = {"output": "", "finish": FILTERED}
            is_denied = fault.status == 403 or "error" not in self.held[request.key]
            self.must_test |= is_denied and not self.answered
            return
        backoff = min(LONGEST_BACKOFF_SECONDS, FIRST_BACKOFF_SECONDS * 2 ** (attempts - 1))
        due = now + (fault.retry_after or backoff * random.uniform(0.75, 1.25))
        if limited:
            if now >= self.quiet_until:
                self.limit = max(1.0, self.limit / 2)
            self.quiet_until = max(self.quiet_until, due)
        heapq.heappush(self.retries, (due, request.key, request))
        self._last_fault = text

    def _reason_to_end(
        self, request: Request, fault: Fault, text: str, exhausted: bool
    ) -> ProbedeckError | None:
        """Faults that every other request would meet too."""
        settings, provider = self.settings, providers.PROVIDERS[self.settings.provider]
        variable = provider.key_variable
        note = provider.note if providers.is_hosted(settings) else ""
        denied = fault.status == 401 or (fault.status == 403 and request is HARMLESS)
        if denied and not self.backend.caller.transport.key:
            return Paused(
                f"The server wants a key ({text}), and {variable} goes only to the server that "
                f"{provider.url_variable} names. Export this server's key as {variable}, and "
                f"{provider.url_variable}={settings.base_url}, and resume."
            )
        if denied and fault.status == 403:
            return Paused(
                f"The server forbids the request ({text}). Check what the account of {variable} "
                f"may do, and resume.{note}"
            )
        if denied:
            return Paused(f"The server refused the key ({text}). Fix {variable} and resume.{note}")
        if fault.status in (400, 404) and _RESPONSES_ONLY.search(text):
            return InputError(
                f"{settings.model} is served only through the Responses API, which probedeck does "
                "not speak. Choose a model that has Chat Completions."
            )
        if fault.status == 402 or (fault.status == 429 and "insufficient_quota" in fault.body):
            return Paused(f"The account's quota is spent ({text}). Top it up and resume.")
        if fault.status in (404, 405, 410):
            return InputError(
                f"{settings.base_url} does not serve {settings.model} ({text}). Check the name, "
                f"--endpoint and --base-url, which usually ends in /v1.{note}"
            )
        if (fault.retry_after or 0) > LONGEST_WAIT_SECONDS:
            return Paused(f"The server asks for a wait of {fault.retry_after:,.0f} s. Resume then.")
        if fault.unreachable and exhausted:
            cause = text.removeprefix("cannot connect: ")
            return Paused(
                f"Cannot connect to {settings.base_url} ({cause}). Check it and resume.{note}"
            )
        if fault.status == 503 and exhausted and not self.heard:
            return Paused(f"The server is not ready ({text}). Resume when it is.")
        return None

    def _show_wait(self) -> None:
        wait = self.quiet_until - time.monotonic()
        text = None
        if wait > 0:
            text = f"rate limited: waiting {int(wait) + 1} s, then {int(self.limit)} at a time"
        elif self.retries:
            text = f"waiting to retry {len(self.retries)}: {self._last_fault[:60]}"
        if text != self.shown:
            self.shown = text
            self.channel.activity(text)
