"""The requests that answer one item."""

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Purse, Usage, is_asked_to_think, output_limit
from probedeck.engine.backends.api.caller import Caller
from probedeck.engine.backends.api.ignoring import Ignoring
from probedeck.engine.backends.api.llamacpp import LlamaCpp
from probedeck.engine.backends.api.scoring import Scorer
from probedeck.engine.backends.api.thoughts import Written, will_not_stop, written
from probedeck.engine.backends.api.transport import Transport, Unanswerable
from probedeck.engine.core.backend import Doc, Request
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError


class Exchange:
    def __init__(self, settings: Settings, transport: Transport, purse: Purse) -> None:
        self.settings, self.transport = settings, transport
        self._caller = Caller(settings, transport, purse)
        self._parameters = self._caller.parameters
        self._llama_cpp = LlamaCpp(self._caller)
        self._scorer = Scorer(self._caller, self._llama_cpp)
        self._ignores = Ignoring(self._caller)
        self._has_thought = False

    def answer(self, request: Request, usage: Usage) -> Doc:
        """Raises Fault. Whatever may have been billed is added to `usage` either way."""
        answer = self._generate if self.settings.mode == "generate" else self._scorer.score
        try:
            response = answer(request, usage)
        except Unanswerable as error:
            return {"error": str(error)}
        if self.transport.is_quoted_in(str(response)):
            return {"error": "The reply holds the key that was sent with it, so it is not stored."}
        if served := self._caller.served:
            response["served"] = served
        if isinstance(provider := getattr(self._caller.latest, "provider", None), str):
            response.setdefault("via", {})["provider"] = provider
        if caveats := response.pop("caveats", []) + self._caveats_of_server():
            response["caveats"] = caveats
        adapted = dict(self._parameters.adapted)
        return response | {"adapted": adapted} if adapted else response

    def _caveats_of_server(self) -> list[str]:
        settings = self.settings
        if not self._caller.is_ollama:
            return self._llama_cpp.caveats()
        if settings.template_args:
            raise InputError(
                "Ollama ignores --template-arg. Leave it out, or use llama.cpp or vLLM."
            )
        if settings.endpoint == "completions" and self._ignores.plain_text:
            raise InputError(
                "Ollama puts this model's chat template around plain text too. Leave out "
                "--endpoint completions, or use llama.cpp or vLLM."
            )
        return ["ollama-sampling"] if settings.mode == "generate" else []

    def _generate(self, request: Request, usage: Usage) -> Doc:
        settings, parameters = self.settings, self._parameters
        unwanted = parameters.thinks is False or settings.reasoning_effort == "none"
        while True:
            limit, effort = parameters.limit, parameters.effort
            reply, sent = self._caller.call(request, usage)
            said = written(reply, self._opens_thinking())
            if said.thought and unwanted:
                if not parameters.stop_thinking(sent):
                    raise will_not_stop(settings)
                continue
            self._learn_from(said)
            was_cut = said.finish in ("length", "reasoning") and limit < parameters.limit
            if not was_cut and (said.thought or effort == parameters.effort):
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

    def _learn_from(self, said: Written) -> None:
        """Give room to a model that thinks unasked, and refuse options that the server ignores."""
        settings, parameters = self.settings, self._parameters
        if said.thought:
            self._has_thought, parameters.limit = True, output_limit(settings, thinks=True)
        wanted = parameters.thinks or settings.reasoning_effort not in (None, "none")
        if wanted and not self._has_thought and said.finish in ("stop", "length"):
            if self._ignores.effort:
                raise InputError(
                    f"{settings.model} does not think when it is asked to, and the server ignores "
                    "reasoning_effort. Leave out --thinking on and --reasoning-effort. If it has a "
                    "field of its own, give that with --request-field and --thinking-tokens."
                )
            parameters.effort = parameters.effort or "medium"
        hot = settings.temperature > 1 and "temperature" not in parameters.adapted
        # A field such as min_p or a grammar would keep the wildest temperature tame.
        if hot and not settings.request_fields and self._ignores.high_temperature:
            raise InputError("The server caps or ignores the temperature. Give 1 or less.")
