"""Having a server write an answer, with the thinking and the temperature that were asked for."""

from functools import cached_property

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Usage, is_asked_to_think, output_limit
from probedeck.engine.backends.api.calling import Caller
from probedeck.engine.backends.api.llamacpp import LlamaCpp
from probedeck.engine.backends.api.replies import Written, written
from probedeck.engine.core.backend import Request
from probedeck.engine.core.records import Response
from probedeck.errors import InputError

WILD_TEMPERATURE = 1000


class Generator:
    def __init__(self, caller: Caller, llama_cpp: LlamaCpp) -> None:
        self.settings, self._caller, self._llama_cpp = caller.settings, caller, llama_cpp
        self._has_thought = False

    def respond(self, request: Request, usage: Usage) -> Response:
        settings = self.settings
        chats = settings.endpoint == "chat"
        response = (self._rest if request.prefill and chats else self._whole)(request, usage)
        if settings.sampled and providers.has_own_defaults(settings):
            response["via"] = response.get("via", {}) | {"sampling": "whole"}
        return response

    def _rest(self, request: Request, usage: Usage) -> Response:
        """What follows a prefill, where no model thinks."""
        reply, _ = self._caller.call(request, usage, max_tokens=self.settings.max_new_tokens)
        if (said := written(reply)).thought:
            raise providers.no_prefill(self.settings)
        repeated = request.prefill if reply.is_from_llama_cpp else ""
        return {"output": said.output.removeprefix(repeated), "finish": said.finish}

    def _whole(self, request: Request, usage: Usage) -> Response:
        settings, parameters = self.settings, self._caller.parameters
        unwanted = parameters.thinks is False or settings.reasoning_effort == "none"
        while True:
            limit, effort = parameters.limit, parameters.effort
            reply, sent = self._caller.call(request, usage)
            said = written(reply, self._opens_thinking())
            if said.thought and unwanted:
                parameters.must_stop_thinking(sent)
                continue
            self._learn_from(said)
            was_cut = said.finish in ("length", "reasoning") and limit < parameters.limit
            if not was_cut and (said.thought or effort == parameters.effort):
                break
        response: Response = {"output": said.output, "finish": said.finish}
        if said.thinking:
            response["thinking"] = said.thinking
        if is_asked_to_think(settings) and not said.thought:
            response["caveats"] = ["no-thinking"]
        if parameters.limit > output_limit(settings):
            response["via"] = {"thinking": "on"}
        return response

    def _opens_thinking(self) -> bool:
        if (known := self._llama_cpp.opens_thinking()) is not None:
            return known
        return is_asked_to_think(self.settings) and providers.has_own_defaults(self.settings)

    def _learn_from(self, said: Written) -> None:
        """Give room to a model that thinks unasked, and refuse options that the server ignores."""
        settings, parameters = self.settings, self._caller.parameters
        if said.thought:
            self._has_thought, parameters.limit = True, output_limit(settings, thinks=True)
        wanted = parameters.thinks or settings.reasoning_effort not in (None, "none")
        if wanted and not self._has_thought and said.finish in ("stop", "length"):
            if self._ignores_effort:
                raise InputError(
                    f"{settings.model} does not think when it is asked to, and the server ignores "
                    "reasoning_effort. Leave out --thinking on and --reasoning-effort. If the "
                    "server turns thinking on by another field, send that with --request-field, "
                    "and give --thinking-tokens."
                )
            parameters.effort = parameters.effort or "medium"
        hot = settings.temperature > 1 and "temperature" not in parameters.adapted
        # A field such as min_p or a grammar would keep the wildest temperature tame.
        if hot and not settings.request_fields and self._caps_temperature:
            raise InputError("The server caps or ignores --temperature. Give 1 or less.")

    @cached_property
    def _ignores_effort(self) -> bool:
        """A server that heeds the field refuses a value that does not exist."""
        return self._caller.probe(reasoning_effort="unheard") is not None

    @cached_property
    def _caps_temperature(self) -> bool:
        """Heeded, such a temperature gives gibberish, and never the same whole reply twice."""
        replies = [self._caller.probe(temperature=WILD_TEMPERATURE, seed=n) for n in (1, 2)]
        texts = [each.text for each in replies if each and each.choice.finish_reason == "stop"]
        return len(texts) == 2 and texts[0] == texts[1] != ""
