"""One request through the provider's SDK. Retries are the backend's, so the SDKs make none."""

import json
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from pydantic import BaseModel

from probedeck.engine.backends.api import providers
from probedeck.engine.core.backend import Channel
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import Settings
from probedeck.errors import Paused, theirs
from probedeck.store.secrets import Secrets, hide, looks_random, masked

NO_KEY = "no-key"
"""The SDKs insist on a key, and private servers often have none."""
Json = dict[str, Any]
"""A body in a server's protocol, to which each server adds fields of its own."""
Send = Callable[[str, Json | None], str]
_KEPT_OF_CHUNKS = ("model", "usage", "service_tier", "timings", "system_fingerprint")
Shape = TypeVar("Shape", bound=BaseModel)


class Unanswerable(Exception):
    """The server replied, but not with an answer to this item. Asking again would not help."""


class Fault(Exception):
    """A request that brought no usable reply. `status` is None without an HTTP error."""

    def __init__(
        self,
        text: str,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        unreachable: bool = False,
    ) -> None:
        self.body = text
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            reply = json.loads(text)
            reply = reply[0] if isinstance(reply, list) else reply  # As Gemini wraps it.
            said = reply.get("error", reply)
            text = str(said if isinstance(said, str) else said.get("detail") or said["message"])
        super().__init__(f"{f'HTTP {status}: ' if status else ''}{' '.join(text.split())}")
        self.status, self.unreachable = status, unreachable
        self.is_free = bool(status or unreachable)
        self.is_rejection = status in (400, 413, 422)
        self.retry_after = _retry_after(headers or {})


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _fault_within(reply: Any) -> Fault | None:
    """A router sends status 200 at once, and so has to put a later error in the body."""
    with suppress(LookupError, TypeError, AttributeError):
        if error := reply.get("error") or reply["choices"][0]["error"]:
            code = str(error.get("code") if isinstance(error, dict) else "")
            status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
            fault = Fault(json.dumps({"error": error}), status)
            fault.is_free = (status or 500) < 500
            return fault
    return None


class Transport:
    def __init__(self, settings: Settings, follower: Channel | None) -> None:
        """A `follower` is sent the reply while it is written, if the server streams."""
        self._settings, whole = settings, providers.revealed(settings, os.environ)
        self.key = providers.key_for(settings)
        if not re.fullmatch("[ -~]*", self.key):
            variable = providers.PROVIDERS[settings.provider].key_variable
            raise Paused(f"{variable} holds a character that no key has. Set it again and resume.")
        self._secrets = Secrets(settings.base_url or "", hide(vars(whole))[1])
        for name in ("openai", "ai21", "httpx", "httpx2", "httpcore", "httpcore2"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # They log addresses and headers.
        key = self.key or NO_KEY
        self._send = (
            _ai21(whole, key) if whole.provider == "ai21" else _openai(whole, key, follower)
        )

    def send(self, path: str, body: Json | None, shape: type[Shape]) -> Shape:
        """A POST, or without a body a GET. Any error but a Fault is one of ours."""
        path = self._secrets.revealed(path)
        if body is not None:
            fields = {n: body[n] for n in self._settings.request_fields or {} if n in body}
            body = body | self._secrets.revealed(fields)
        try:
            text = self._send(path, body)
        except Exception as error:
            if fault := _network_fault(error):
                raise fault from error
            raise
        try:
            if fault := _fault_within(reply := json.loads(text)):
                raise fault
            return shape.model_validate(reply)
        except ValueError:
            print(f"A malformed reply: {self._masked(text)[:2000]}", file=sys.stderr, flush=True)
            raise Fault("the reply is malformed; the store's engine.log has it") from None

    def _masked(self, text: str) -> str:
        """Servers quote keys in their errors. A very short key is a stand-in, and stays."""
        text = text.replace(self.key, "[key]") if len(self.key) >= 8 else text
        return re.sub(r"\bsk-[\w*.-]+", "[key]", masked(text, self._secrets.found))

    def explain(self, fault: Fault) -> str:
        return theirs(self._masked(str(fault))[:400].rstrip("."))

    def is_quoted_in(self, text: str) -> bool:
        """Whether text holds the key, unless that is one that a model could write by chance."""
        return self.key in text and looks_random(self.key)


def _network_fault(error: Exception) -> Fault | None:
    """By the names of classes, since the SDKs use two HTTP libraries that share them."""
    for cause in (error, error.__cause__):
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if kinds & {"ConnectError", "ConnectTimeout", "ProxyError"}:
            return Fault(f"cannot connect: {cause}", unreachable=True)
        if "TimeoutException" in kinds:
            return Fault("the request timed out; --timeout allows longer")
        if kinds & {"NetworkError", "RemoteProtocolError", "DecodingError", "TooManyRedirects"}:
            return Fault("the connection dropped")
    return None


def _openai(settings: Settings, key: str, follower: Channel | None) -> Send:
    import openai

    client = openai.OpenAI(
        api_key=key, base_url=settings.base_url, max_retries=0, timeout=settings.timeout
    )

    def send(path: str, body: Json | None) -> str:
        # As text: compatible servers stray from the SDK's types, above all in log-probabilities.
        try:
            if body is None:
                return client.get(path, cast_to=str)
            # A question about the server, as against the answer, is not followed.
            if not follower or "model" not in body or body.get("max_tokens") == 1:
                return client.post(path, body=body, cast_to=str)
            body = body | {"stream": True, "stream_options": {"include_usage": True}}
            with client.post(
                path, body=body, cast_to=object, stream=True, stream_cls=openai.Stream[Json]
            ) as chunks:
                if "event-stream" not in chunks.response.headers.get("content-type", ""):
                    return chunks.response.read().decode()  # This server does not stream.
                return json.dumps(_joined(chunks, follower))
        except openai.APIStatusError as error:
            raise Fault(error.response.text, error.status_code, error.response.headers) from None
        except openai.APIConnectionError:
            raise
        except openai.APIError as error:  # Sent in the middle of a stream.
            raise Fault(error.message) from None

    return send


def _joined(chunks: Iterable[Json], follower: Channel) -> Json:
    """A streamed reply put together again, so that the rest treats it as any other."""
    message = {"content": "", "reasoning_content": "", "refusal": ""}
    reply: Json = {}
    finish, pieces = None, 0
    for chunk in chunks:
        reply |= {name: chunk[name] for name in _KEPT_OF_CHUNKS if chunk.get(name)}
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {"content": choice.get("text")}
            delta.setdefault("reasoning_content", delta.get("reasoning"))
            news = {name: delta[name] for name in message if delta.get(name)}
            message |= {name: message[name] + text for name, text in news.items()}
            finish, pieces = choice.get("finish_reason") or finish, pieces + bool(news)
            so_far = Response(output=message["content"], thinking=message["reasoning_content"])
            follower.send({"written": (so_far, pieces)})
    if finish is None:
        raise Fault("the reply broke off")
    choice = {"message": message, "text": message["content"], "finish_reason": finish}
    return reply | {"choices": [choice]}


def _ai21(settings: Settings, key: str) -> Send:
    import httpx
    from ai21 import AI21Client
    from ai21.models.chat import ChatMessage

    received = threading.local()

    def check(response: Any) -> None:
        # The SDK's own errors drop the headers, and its types drop a reply's unknown fields.
        response.read()
        received.text = response.text
        if response.status_code != 200:
            raise Fault(response.text, response.status_code, response.headers)

    client = AI21Client(
        api_key=key,
        api_host=settings.base_url,
        timeout_sec=settings.timeout,
        num_retries=1,
        http_client=httpx.Client(event_hooks={"response": [check]}),
    )

    def send(path: str, body: Json | None) -> str:
        assert body is not None
        arguments: Json = body | {"messages": [ChatMessage(**each) for each in body["messages"]]}
        received.text = None
        try:
            client.chat.completions.create(**arguments)
        except (ValueError, TypeError):
            if received.text is None:  # Else only the SDK's own parsing failed.
                raise
        return str(received.text)

    return send
