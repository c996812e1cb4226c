"""The requests that answer one item."""

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Usage, is_asked_to_think, output_limit
from probedeck.engine.backends.api.caller import Caller, Unanswerable
from probedeck.engine.backends.api.llamacpp import LlamaCpp
from probedeck.engine.backends.api.scoring import Scorer
from probedeck.engine.backends.api.thoughts import Written, will_not_stop, written
from probedeck.engine.backends.api.transport import Transport
from probedeck.engine.core.backend import Doc, Request
from probedeck.engine.core.settings import DEFAULT_THINKING_TOKENS, Settings


class Exchange:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings, self.transport = settings, transport
        self._caller = Caller(settings, transport)
        self._parameters = self._caller.parameters
        self._llama_cpp = LlamaCpp(self._caller)
        self._scorer = Scorer(self._caller, self._llama_cpp)

    def answer(self, request: Request, usage: Usage) -> Doc:
        """Raises Fault. Whatever may have been billed is added to `usage` either way."""
        answer = self._generate if self.settings.mode == "generate" else self._scorer.score
        try:
            response = answer(request, usage)
        except Unanswerable as error:
            return {"error": str(error)}
        if served := self._caller.served:
            response["served"] = served
        if caveats := response.pop("caveats", []) + self._caveats_of_server():
            response["caveats"] = caveats
        adapted = dict(self._parameters.adapted)
        return response | {"adapted": adapted} if adapted else response

    def _caveats_of_server(self) -> list[str]:
        settings = self.settings
        if self._caller.is_ollama:
            applies = {
                "ollama-template": settings.endpoint == "completions",
                "ollama-sampling": settings.mode == "generate",
                "ollama-arguments": bool(settings.template_args),
            }
            return [name for name in applies if applies[name]]
        return self._llama_cpp.caveats()

    def _generate(self, request: Request, usage: Usage) -> Doc:
        settings, parameters = self.settings, self._parameters
        while True:
            reply, sent = self._caller.call(request, usage)
            said = written(reply, self._opens_thinking())
            if said.thought and parameters.thinks is False:
                if not parameters.stop_thinking(sent):
                    raise will_not_stop(settings)
            elif not self._needs_more_room(said, parameters.limit_of(sent)):
                break
        response: Doc = {"output": said.output, "finish": said.finish}
        if said.thinking:
            response["thinking"] = said.thinking
        if is_asked_to_think(settings) and not said.thought:
            response["caveats"] = ["no-thinking"]
        if parameters.limit > output_limit(settings):
            response["via"] = {"thinking": "on"}
        if settings.sampled and providers.has_own_defaults(settings):
            response["via"] = response.get("via", {}) | {"sampling": "whole"}
        return response

    def _opens_thinking(self) -> bool:
        if (known := self._llama_cpp.opens_thinking()) is not None:
            return known
        return is_asked_to_think(self.settings) and providers.has_own_defaults(self.settings)

    def _needs_more_room(self, said: Written, limit: int) -> bool:
        """A model that thinks unasked gets a local run's budget, unless that would cost money."""
        settings = self.settings
        if not said.thinking or is_asked_to_think(settings) or providers.may_cost_money(settings):
            return False
        self._parameters.limit = output_limit(settings) + DEFAULT_THINKING_TOKENS
        return said.finish in ("length", "reasoning") and limit < self._parameters.limit
