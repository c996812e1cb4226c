"""One request through the provider's SDK. Retries are the backend's, so the SDKs make none."""

import json
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any, TypeVar

from pydantic import BaseModel

from probedeck.engine.backends.api.providers import PROVIDERS
from probedeck.engine.core.backend import Doc
from probedeck.engine.core.settings import Settings
from probedeck.errors import Paused

NO_KEY = "no-key"
"""The SDKs insist on a key, and private servers often have none."""
Send = Callable[[str, Doc | None], str]
Shape = TypeVar("Shape", bound=BaseModel)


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
            said = reply.get("error", reply)
            text = str(said if isinstance(said, str) else said.get("detail") or said["message"])
        super().__init__(f"{f'HTTP {status}: ' if status else ''}{' '.join(text.split())}")
        self.status, self.unreachable = status, unreachable
        self.retry_after = _retry_after(headers or {})


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


class Transport:
    def __init__(self, settings: Settings) -> None:
        variable = PROVIDERS[settings.provider].key_variable
        self._key = os.environ.get(variable, "").strip()
        if not re.fullmatch("[ -~]*", self._key):
            raise Paused(f"{variable} holds a character that no key has. Set it again and resume.")
        self.version = version(settings.provider)
        logging.disable()  # At debug level, the SDKs log their headers.
        connect = _openai if settings.provider == "openai" else _ai21
        self._send = connect(settings, self._key or NO_KEY)

    def send(self, path: str, body: Doc | None, shape: type[Shape]) -> Shape:
        """A POST, or without a body a GET. Any error but a Fault is one of ours."""
        try:
            text = self.redact(self._send(path, body))
        except Exception as error:
            if fault := _network_fault(error):
                raise fault from error
            raise
        try:
            return shape.model_validate(json.loads(text))
        except ValueError as error:
            print(f"A malformed reply: {error}\n{text[:2000]}", file=sys.stderr, flush=True)
            raise Fault("the reply is malformed; the store's engine.log has it") from error

    def redact(self, text: str) -> str:
        """Servers quote keys in their errors. A very short key is a stand-in, and stays."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def explain(self, fault: Fault) -> str:
        return re.sub(r"\bsk-[\w*.-]+", "[key]", self.redact(str(fault)))[:400].rstrip(".")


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


def _openai(settings: Settings, key: str) -> Send:
    import openai

    client = openai.OpenAI(
        api_key=key, base_url=settings.base_url, max_retries=0, timeout=settings.timeout
    )

    def send(path: str, body: Doc | None) -> str:
        # As text: compatible servers stray from the SDK's types, above all in log-probabilities.
        try:
            if body is None:
                return client.get(path, cast_to=str)
            return client.post(path, body=body, cast_to=str)
        except openai.APIStatusError as error:
            raise Fault(error.response.text, error.status_code, error.response.headers) from None

    return send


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

    def send(path: str, body: Doc | None) -> str:
        assert body is not None
        arguments: Doc = body | {"messages": [ChatMessage(**each) for each in body["messages"]]}
        received.text = None
        try:
            client.chat.completions.create(**arguments)
        except (ValueError, TypeError):
            if received.text is None:  # Else only the SDK's own parsing failed.
                raise
        return str(received.text)

    return send
