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
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from probedeck.engine.backends.api import providers
from probedeck.engine.core.backend import Doc
from probedeck.engine.core.settings import Settings
from probedeck.errors import Paused
from probedeck.store.secrets import Secrets, hide, looks_random, masked

if TYPE_CHECKING:
    import openai

NO_KEY = "no-key"
"""The SDKs insist on a key, and private servers often have none."""
Send = Callable[[str, Doc | None], str]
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
    def __init__(self, settings: Settings) -> None:
        self._settings, self._whole = settings, providers.revealed(settings, os.environ)
        self.key = providers.key_for(settings)
        if not re.fullmatch("[ -~]*", self.key):
            variable = providers.PROVIDERS[settings.provider].key_variable
            raise Paused(f"{variable} holds a character that no key has. Set it again and resume.")
        self._secrets = Secrets(settings.base_url or "", hide(vars(self._whole))[1])
        self.version = version(settings.provider)
        for name in ("openai", "ai21", "httpx", "httpx2", "httpcore", "httpcore2"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # They log addresses and headers.
        connect = _openai if settings.provider == "openai" else _ai21
        self._send = connect(self._whole, self.key or NO_KEY)

    def send(self, path: str, body: Doc | None, shape: type[Shape]) -> Shape:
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
        return self._masked(str(fault))[:400].rstrip(".")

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


def openai_client(settings: Settings, key: str) -> "openai.OpenAI":
    import openai

    return openai.OpenAI(
        api_key=key, base_url=settings.base_url, max_retries=0, timeout=settings.timeout
    )


def _openai(settings: Settings, key: str) -> Send:
    import openai

    client = openai_client(settings, key)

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
