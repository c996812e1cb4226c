"""One request through the provider's SDK. Retries are the backend's, so the SDKs make none."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any

from probedeck.engine.api.providers import PROVIDERS
from probedeck.engine.backend import Doc
from probedeck.engine.settings import Settings

NO_KEY = "no-key"
"""The SDKs insist on a key, and private servers often have none."""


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
        with suppress(ValueError, LookupError, TypeError):
            reply = json.loads(text)
            text = str(reply["detail"] if "detail" in reply else reply["error"]["message"])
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
        self._key = os.environ.get(PROVIDERS[settings.provider].key_variable, "").strip()
        self.version = version(settings.provider)
        logging.disable()  # At debug level, the SDKs log their headers.
        connect = _openai if settings.provider == "openai" else _ai21
        self._send = connect(settings, self._key or NO_KEY)

    def send(self, body: Doc) -> Doc:
        try:
            reply = json.loads(self.redact(self._send(body)))
        except Fault:
            raise
        except Exception as error:  # The SDKs let their HTTP and parsing libraries' errors through.
            names = f"{type(error).__name__} {type(error.__cause__).__name__}"
            if "Connect" in names.replace("APIConnectionError", ""):
                raise Fault("cannot connect", unreachable=True) from None
            if "Timeout" in names:
                raise Fault("the request timed out") from None
            lost = re.search("Connection|Protocol|Read|Write", names)
            raise Fault("the connection dropped" if lost else "the reply is malformed") from None
        if not isinstance(reply, dict):
            raise Fault("the reply is malformed")
        return reply

    def redact(self, text: str) -> str:
        """Servers quote keys in their errors. A very short key is a stand-in, and stays."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def explain(self, fault: Fault) -> str:
        return re.sub(r"\bsk-[\w*.-]+", "[key]", self.redact(str(fault)))[:400].rstrip(".")


def _openai(settings: Settings, key: str) -> Callable[[Doc], str]:
    import openai

    client = openai.OpenAI(
        api_key=key, base_url=settings.base_url, max_retries=0, timeout=settings.timeout
    )
    path = "/chat/completions" if settings.endpoint == "chat" else "/completions"

    def send(body: Doc) -> str:
        # As text: compatible servers stray from the SDK's types, above all in log-probabilities.
        try:
            return client.post(path, body=body, cast_to=str)
        except openai.APIStatusError as error:
            raise Fault(error.response.text, error.status_code, error.response.headers) from None

    return send


def _ai21(settings: Settings, key: str) -> Callable[[Doc], str]:
    import httpx
    from ai21 import AI21Client
    from ai21.models.chat import ChatMessage

    def check(response: Any) -> None:
        # The SDK's own errors drop the headers, and Retry-After with them.
        if response.status_code != 200:
            response.read()
            raise Fault(response.text, response.status_code, response.headers)

    client = AI21Client(
        api_key=key,
        api_host=settings.base_url,
        timeout_sec=settings.timeout,
        num_retries=1,
        http_client=httpx.Client(event_hooks={"response": [check]}),
    )

    def send(body: Doc) -> str:
        messages = [ChatMessage(**message) for message in body["messages"]]
        arguments: Doc = {**body, "messages": messages}
        return str(client.chat.completions.create(**arguments).model_dump_json())

    return send
