"""The requests that answer one item, and the changes that a model demands of them."""

import re
import threading

from probedeck.engine.api import logprobs
from probedeck.engine.api.billing import STEPS_PER_OPTION, Usage, most_tokens
from probedeck.engine.api.logprobs import Score
from probedeck.engine.api.providers import is_hosted, model_name
from probedeck.engine.api.transport import Fault, Transport
from probedeck.engine.backend import Doc, Request
from probedeck.engine.settings import Settings
from probedeck.errors import InputError

_LIMIT_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_REJECTION = re.compile(
    r"unsupported|not support|unknown|unrecognized|unexpected|not (permitted|allowed)|extra|instead"
    r"|only the default|must be|invalid (param|arg|value)",
    re.I,
)


class Exchange:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings, self.transport = settings, transport
        self.adapted: dict[str, str] = {}
        self._adapting = threading.Lock()
        modern = (
            settings.provider == "openai" and settings.endpoint == "chat" and is_hosted(settings)
        )
        self._limit_name = "max_completion_tokens" if modern else "max_tokens"
        self._top = 20 if settings.endpoint == "chat" else 5
        self._echoes = True

    def answer(self, request: Request, usage: Usage) -> Doc:
        """Raises Fault. Whatever may have been billed is added to `usage` either way."""
        try:
            if self.settings.mode == "generate":
                response = self._generate(request, usage)
            elif self.settings.endpoint == "chat":
                response = self._score_reply(request, usage)
            else:
                response = self._score_continuations(request, usage)
        except (LookupError, TypeError, AttributeError):
            raise Fault("the reply is malformed") from None
        return response | {"adapted": dict(self.adapted)} if self.adapted else response

    def _generate(self, request: Request, usage: Usage) -> Doc:
        reply = self._call(request, usage)
        choice = reply["choices"][0]
        finish = choice.get("finish_reason") or "stop"
        message = (
            choice["message"] if self.settings.endpoint == "chat" else {"content": choice["text"]}
        )
        output = message.get("content") or ""
        if isinstance(output, list):
            output = "".join(part.get("text", "") for part in output)
        details = (reply.get("usage") or {}).get("completion_tokens_details") or {}
        thought = message.get("reasoning_content") or message.get("reasoning")
        if message.get("refusal"):
            output, finish = message["refusal"], "refusal"
        elif (
            finish == "length"
            and not output.strip()
            and (thought or details.get("reasoning_tokens"))
        ):
            finish = "reasoning"
        # Through UTF-16, which mends the halves of an emoji that the token limit cut in two.
        output = output.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        response = {"output": output, "finish": str(finish)}
        return response | {"served": str(reply["model"])} if reply.get("model") else response

    def _score_reply(self, request: Request, usage: Usage) -> Doc:
        reply = self._positions(self._call(request, usage, scoring=True))
        return logprobs.as_response({o: logprobs.along_reply(o, reply) for o in request.options})

    def _score_continuations(self, request: Request, usage: Usage) -> Doc:
        text = request.flat
        context = text.rstrip(" ")
        gap = text[len(context) :] or (" " if text else "")
        next_after: dict[str, logprobs.Position] = {}
        scores = {}
        for option in request.options:
            score = self._by_echo(request, usage, context, gap + option)
            so_far, score = context, score or Score(0.0, 0, gap + option)
            while score.left and not score.stuck and score.tokens < STEPS_PER_OPTION:
                if so_far not in next_after:
                    reply = self._call(request, usage, scoring=True, prompt=so_far, max_tokens=1)
                    next_after[so_far] = self._positions(reply)[0]
                score, token = logprobs.advance(score, next_after[so_far])
                so_far += token
            scores[option] = score
        return logprobs.as_response(scores)

    def _by_echo(self, request: Request, usage: Usage, context: str, option: str) -> Score | None:
        if self._echoes and "echo" not in self.adapted:
            extra = {"prompt": context + option, "echo": True, "max_tokens": 1}
            reply = logprobs.positions(self._call(request, usage, True, **extra)["choices"][0])
            if score := logprobs.echoed(context, option, reply):
                return score
            self._echoes = len(reply) > 1
        return None

    def _positions(self, reply: Doc) -> list[logprobs.Position]:
        choice = reply["choices"][0]
        if found := logprobs.positions(choice):
            return found
        if choice.get("text") or choice.get("message", {}).get("content"):
            raise self._no_scores()
        return [logprobs.Position("", None, {})]  # An empty reply: every option is unknown.

    def _no_scores(self) -> InputError:
        return InputError(
            f"{self.settings.model} gives no log-probabilities at this endpoint, so score mode is "
            "unavailable. Use --mode generate."
        )

    def _call(self, request: Request, usage: Usage, scoring: bool = False, **extra: object) -> Doc:
        most = most_tokens(request, self.settings)
        while True:
            body = self._body(request, scoring, extra)
            billed: Doc = {}
            try:
                reply = self.transport.send(body)
                billed = reply["usage"] if isinstance(reply.get("usage"), dict) else {}
                return reply
            except Fault as fault:
                if fault.status or fault.unreachable:
                    billed = {"prompt_tokens": 0, "completion_tokens": 0}
                if fault.status not in (400, 422) or not self._adapt(fault, body):
                    raise
            finally:
                # With no word on usage, as after a time-out, assume the worst.
                counts = billed.get("prompt_tokens"), billed.get("completion_tokens")
                usage.input += counts[0] if isinstance(counts[0], int) else most.input
                usage.output += counts[1] if isinstance(counts[1], int) else most.output

    def _body(self, request: Request, scoring: bool, extra: Doc) -> Doc:
        settings = self.settings
        body: Doc = {"model": model_name(settings), "temperature": settings.temperature}
        if settings.endpoint == "chat":
            system = [{"role": "system", "content": request.system}] if request.system else []
            body["messages"] = [*system, {"role": "user", "content": request.prompt}]
            body |= {"logprobs": True, "top_logprobs": self._top} if scoring else {}
        else:
            body |= {"prompt": request.flat} | ({"logprobs": self._top} if scoring else {})
        if settings.sampled and settings.provider == "openai":
            body["seed"] = request.seed
        body |= extra
        body[self._limit_name] = body.pop("max_tokens", settings.max_new_tokens)
        return {name: value for name, value in body.items() if self.adapted.get(name) != "dropped"}

    def _adapt(self, fault: Fault, sent: Doc) -> bool:
        """Change the parameter that the server names, if it can be changed."""
        named = [
            name
            for name in ("temperature", "seed", "echo", "top_logprobs", "logprobs", *_LIMIT_NAMES)
            if name in sent and re.search(rf"\b{name}\b", fault.body)
        ]
        if not named or re.search("context|too (large|long)", str(fault)):
            return False
        name = named[0]
        with self._adapting:
            if name in _LIMIT_NAMES:
                if _LIMIT_NAMES[name] in self.adapted or not _REJECTION.search(fault.body):
                    return False
                self._limit_name = _LIMIT_NAMES[name]
                self.adapted[name] = f"sent as {self._limit_name}"
            elif name == "top_logprobs" and sent[name] > 5:
                self._top, self.adapted[name] = 5, "lowered to 5"
            elif "logprobs" in name:
                raise self._no_scores()
            else:
                self.adapted[name] = "dropped"
        return True
