"""One call to a server: adapted until it is accepted, billed, and checked for a cut prompt."""

import math
import re
import threading

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Purse, Usage, most_tokens
from probedeck.engine.backends.api.caveats import BROKEN_OFF, SMALLEST_CONTEXT, has_too_few_tokens
from probedeck.engine.backends.api.parameters import Parameters
from probedeck.engine.backends.api.replies import Reply
from probedeck.engine.backends.api.transport import Fault, Transport, Unanswerable
from probedeck.engine.core.backend import Doc, Request
from probedeck.engine.core.settings import Settings

SMALLEST_LIMIT = 32
_LIMIT_TOO_HIGH = re.compile(
    r"(?=.*(max_(completion_|new_)?tokens|output tokens|in the completion))"
    r".*(too large|context|at most|less than|<=)",
    re.I,
)


class Caller:
    def __init__(self, settings: Settings, transport: Transport, purse: Purse) -> None:
        self.settings, self.transport, self._purse = settings, transport, purse
        self.parameters = Parameters(settings)
        self.is_llama_cpp = self.is_ollama = False
        self.served = ""
        """What the server last called its model."""
        self.latest = threading.local()
        """Its `provider` is whom a router gave this thread's last request to."""
        self._path = "/chat/completions" if settings.endpoint == "chat" else "/completions"
        self._fits: float = SMALLEST_CONTEXT
        """The server is known to read prompts of fewer tokens than this whole."""
        self._cuts_to: int | None = None

    def call(
        self, request: Request, usage: Usage, scoring: bool = False, **extra: object
    ) -> tuple[Reply, Doc]:
        """The reply, and the body that brought it."""
        parameters = self.parameters
        while True:
            body = parameters.body(request, scoring, extra)
            try:
                reply = self.send(request, usage, body)
            except Fault as fault:
                limit = parameters.limit_of(body)
                is_too_high = fault.is_rejection and _LIMIT_TOO_HIGH.match(str(fault))
                if is_too_high and limit > SMALLEST_LIMIT:
                    extra["max_tokens"] = limit * 3 // 4
                    parameters.adapted["token-limit"] = "lowered to fit"
                elif not parameters.adapt(fault, body):
                    raise
                continue
            if (finish := reply.choice.finish_reason) in BROKEN_OFF:
                raise Fault(f"the server broke off its reply ({finish})")
            parameters.accepted.update(body)
            if parameters.has_strayed(reply.provider, body):
                continue
            self.served, self.latest.provider = reply.model, reply.provider
            self.is_llama_cpp |= reply.is_from_llama_cpp
            self.is_ollama |= reply.is_from_ollama
            if (count := reply.usage.prompt_tokens) and self._was_cut(request, usage, count):
                raise Unanswerable(
                    f"The server cut the prompt to {count:,} tokens. Give it a longer context "
                    "(for Ollama, OLLAMA_CONTEXT_LENGTH) and resume, or shorten the prompt."
                )
            return reply, body

    def send(self, request: Request, usage: Usage, body: Doc) -> Reply:
        """Just this body, within the budget."""
        most = Usage(most_tokens(request, self.settings).input, self.parameters.limit_of(body))
        reserved, reply = self._purse.reserve(most), None
        try:
            reply = self.transport.send(self._path, body, Reply)
            return reply
        except Fault as fault:
            most = Usage() if fault.is_free else most
            raise
        finally:
            self._purse.settle(reserved, most, reply, usage)

    def _was_cut(self, request: Request, usage: Usage, count: int) -> bool:
        """Some servers drop part of a long prompt, and only their count of its tokens shows it."""
        if has_too_few_tokens(request.flat, count):
            return True
        beyond_doubt = count < self._fits and count != self._cuts_to
        if beyond_doubt or count > len(request.flat.encode()) or self.is_llama_cpp:
            return False
        if not providers.takes_extra_requests(self.settings):
            return False
        longer = Request("", request.prompt + " x" * (count // 4), [], request.system)
        try:
            probe = self.send(longer, usage, self.parameters.body(longer, False, {"max_tokens": 1}))
        except Fault as fault:
            if not fault.is_rejection:
                raise
            self._fits = math.inf  # It refuses what it cannot hold.
            return False
        counted = probe.usage.prompt_tokens or 0
        if counted > count:
            self._fits = max(self._fits, counted)
        else:
            self._cuts_to = counted
        return counted == count
