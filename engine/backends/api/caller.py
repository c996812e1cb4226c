"""One call to a server: adapted until it is accepted, billed, and checked for a cut prompt."""

import math

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Usage, most_tokens
from probedeck.engine.backends.api.caveats import BROKEN_OFF, SMALLEST_CONTEXT, has_too_few_tokens
from probedeck.engine.backends.api.parameters import Parameters
from probedeck.engine.backends.api.replies import Counts, Reply
from probedeck.engine.backends.api.transport import Fault, Transport
from probedeck.engine.core.backend import Doc, Request
from probedeck.engine.core.settings import Settings


class Unanswerable(Exception):
    """The server replied, but not with an answer to this item. Asking again would not help."""


class Caller:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings, self.transport = settings, transport
        self.parameters = Parameters(settings)
        self.is_llama_cpp = self.is_ollama = False
        self.served = ""
        """What the server last called its model."""
        self._path = "/chat/completions" if settings.endpoint == "chat" else "/completions"
        self._fits: float = SMALLEST_CONTEXT
        """The server is known to read prompts of fewer tokens than this whole."""
        self._cuts_to: int | None = None

    def call(
        self, request: Request, usage: Usage, scoring: bool = False, **extra: object
    ) -> tuple[Reply, Doc]:
        """The reply, and the body that brought it."""
        while True:
            body = self.parameters.body(request, scoring, extra)
            try:
                reply = self._send(request, usage, body)
            except Fault as fault:
                if not self.parameters.adapt(fault, body):
                    raise
                continue
            if (finish := reply.choice.finish_reason) in BROKEN_OFF:
                raise Fault(f"the server broke off its reply ({finish})")
            self.parameters.accepted.update(body)
            self.served = reply.model
            self.is_llama_cpp |= reply.is_from_llama_cpp
            self.is_ollama |= reply.is_from_ollama
            if (count := reply.usage.prompt_tokens) and self._was_cut(request, usage, count):
                raise Unanswerable(
                    f"The server cut the prompt to {count:,} tokens. Give it a longer context "
                    "(for Ollama, OLLAMA_CONTEXT_LENGTH) and resume, or shorten the prompt."
                )
            return reply, body

    def _send(self, request: Request, usage: Usage, body: Doc) -> Reply:
        # With no word on usage, as after a time-out, assume the worst.
        most, billed = most_tokens(request, self.settings), Counts()
        try:
            reply = self.transport.send(self._path, body, Reply)
            billed = reply.usage
            return reply
        except Fault as fault:
            if fault.status or fault.unreachable:
                most = Usage()
            raise
        finally:
            read, written = billed.prompt_tokens, billed.completion_tokens
            if read is not None and written is not None:
                # Some providers bill thinking, and count it in the total alone.
                written = max(written, billed.total_tokens - read)
            usage.input += most.input if read is None else read
            usage.output += most.output if written is None else written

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
            probe = self._send(
                longer, usage, self.parameters.body(longer, False, {"max_tokens": 1})
            )
        except Fault as fault:
            if fault.status not in (400, 413, 422):
                raise
            self._fits = math.inf  # It refuses what it cannot hold.
            return False
        counted = probe.usage.prompt_tokens or 0
        if counted > count:
            self._fits = max(self._fits, counted)
        else:
            self._cuts_to = counted
        return counted == count
