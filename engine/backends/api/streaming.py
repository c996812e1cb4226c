"""One answer of an API model, reported as it is written."""

import json
from collections.abc import Callable, Iterable

from probedeck.engine.backends.api.billing import Purse, Usage
from probedeck.engine.backends.api.exchange import Exchange
from probedeck.engine.backends.api.transport import NO_KEY, Fault, Transport, openai_client
from probedeck.engine.core.backend import Doc, Event, Request
from probedeck.engine.core.settings import Settings

_KEPT = ("model", "usage", "service_tier", "timings", "system_fingerprint")


def stream(
    request: Request, settings: Settings, usage: Usage, on_event: Callable[[Event], None]
) -> Doc:
    """The response that a run would store. What may have been billed is added to `usage`."""
    # AI21's models answer in one piece.
    streams = settings.provider == "openai"
    transport = _StreamingTransport(settings, on_event) if streams else Transport(settings)
    try:
        return Exchange(settings, transport, Purse(settings)).answer(request, usage)
    except Fault as fault:
        return {"error": f"{settings.base_url}: {transport.explain(fault)}."}


class _StreamingTransport(Transport):
    """Puts a streamed reply together again, so that the rest treats it as any other."""

    def __init__(self, settings: Settings, on_event: Callable[[Event], None]) -> None:
        super().__init__(settings)
        self._on_event = on_event
        self._send_whole, self._send = self._send, self._stream

    def _stream(self, path: str, body: Doc | None) -> str:
        import openai

        if body is None or "model" not in body or body.get("max_tokens") == 1:
            return self._send_whole(path, body)  # A question about the server, not the answer.
        body = body | {"stream": True, "stream_options": {"include_usage": True}}
        try:
            with openai_client(self._whole, self.key or NO_KEY) as client:
                chunks = client.post(
                    path, body=body, cast_to=object, stream=True, stream_cls=openai.Stream[Doc]
                )
                if "event-stream" not in chunks.response.headers.get("content-type", ""):
                    return chunks.response.read().decode()  # This server does not stream.
                return json.dumps(self._joined(chunks))
        except openai.APIStatusError as error:
            raise Fault(error.response.text, error.status_code, error.response.headers) from None
        except openai.APIConnectionError:
            raise
        except openai.APIError as error:  # Sent in the middle of the stream.
            raise Fault(error.message) from None

    def _joined(self, chunks: Iterable[Doc]) -> Doc:
        message = {"content": "", "reasoning_content": "", "refusal": ""}
        reply: Doc = {}
        finish, pieces = None, 0
        for chunk in chunks:
            reply |= {name: chunk[name] for name in _KEPT if chunk.get(name)}
            for choice in chunk.get("choices") or ():
                delta = choice.get("delta") or {"content": choice.get("text")}
                delta.setdefault("reasoning_content", delta.get("reasoning"))
                news = {name: delta[name] for name in message if delta.get(name)}
                message |= {name: message[name] + text for name, text in news.items()}
                finish, pieces = choice.get("finish_reason") or finish, pieces + bool(news)
                so_far = {"output": message["content"], "thinking": message["reasoning_content"]}
                self._on_event({"written": (so_far, pieces)})
        if finish is None:
            raise Fault("the reply broke off")
        choice = {"message": message, "text": message["content"], "finish_reason": finish}
        return reply | {"choices": [choice]}
