"""Secrets in a server's address or in request fields, which a variable stands in for.

A variable's name holds a digest of its secret and of the server. So it tells addresses apart,
and no other server can be given its value."""

import fcntl
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from probedeck.errors import Paused
from probedeck.saving import state_folder
from probedeck.store.cache import digest
from probedeck.store.recent import recall, retain

_VARIABLE = re.compile(r"\$\{(PROBEDECK_[0-9A-F]{8}_API_KEY)\}")
_SECRET_NAME = re.compile(
    r"api.?key|(access|auth|api|bearer|session|hf|private).?(key|token)$|^(key|token|auth)$"
    r"|secret|passw|credential|authorization",
    re.I,
)
_SECRET_SEGMENT = re.compile(r"secret|token|^sk-", re.I)
_WORD = re.compile(r"([A-Z]?[a-z]{0,15}|[A-Z]{1,5}|\d+x)\d{0,4}[a-zA-Z]?|\d{1,8}")
"""A part of a name such as `gpt-4o-mini` or `Mixtral-8x7B-FP8`."""
LARGEST_COUNT = 999_999
"""A number up to this is a token's id or a limit, whatever its field is called."""


def looks_random(text: str) -> bool:
    """As real keys do, and placeholders such as `sk-no-key-required` do not."""
    runs = [] if " " in text else re.findall("[0-9a-f-]{36}|[A-Za-z0-9]{16,}", text)
    return any(re.search(r"\d\D+\d|\d{6}", run) for run in runs)


def origin(address: str) -> str:
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc}".lower()


class Secrets:
    """Those of one server. `found` holds them by their variables."""

    def __init__(self, address: str, found: Mapping[str, str] | None = None) -> None:
        self._address, self.found = address, dict(found or {})

    def _name_of(self, secret: str) -> str:
        return f"PROBEDECK_{digest([origin(self._address), secret])[:8].upper()}_API_KEY"

    def _hide(self, secret: str) -> str:
        if _VARIABLE.fullmatch(secret):
            return secret
        self.found[name := self._name_of(secret)] = secret
        return f"${{{name}}}"

    def hidden_address(self) -> str:
        parts = self._address.split("/")
        return "/".join(parts[:3] + [p if _is_plain(p) else self._hide(p) for p in parts[3:]])

    def hidden_fields(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.hidden_fields(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.hidden_fields(each, name) for each in value]
        return self._hide(str(value)) if _is_secret(name, value) else value

    def revealed(self, value: Any, place: str = "address") -> Any:
        def secret_of(match: re.Match[str]) -> str:
            if self._name_of(secret := self.found.get(match[1], "")) != match[1]:
                raise Paused(
                    f"The secret in this run's {place} is not in the store. Export it as "
                    f"{match[1]}, and resume."
                )
            return secret

        if isinstance(value, dict):
            return {key: self.revealed(each, f"request field {key}") for key, each in value.items()}
        if isinstance(value, list):
            return [self.revealed(each, place) for each in value]
        return _VARIABLE.sub(secret_of, value) if isinstance(value, str) else value


def _is_secret(name: str, value: object) -> bool:
    is_named = bool(_SECRET_NAME.search(name))
    if isinstance(value, str):
        return value != "" and (is_named or looks_random(value))
    return is_named and isinstance(value, int) and value > LARGEST_COUNT


def _is_plain(segment: str) -> bool:
    """Any part of a path that is neither short nor made of words may be a token."""
    is_name = len(segment) < 10 or all(map(_WORD.fullmatch, re.split("[-_.]", segment)))
    return is_name and not _SECRET_SEGMENT.search(segment)


def hide(settings: object) -> tuple[dict[str, Any], dict[str, str]]:
    """What to change in a run's settings so that they hold no secret, and the secrets."""
    if not (isinstance(settings, dict) and isinstance(address := settings.get("base_url"), str)):
        return {}, {}
    secrets = Secrets(address)
    changes = {"base_url": secrets.hidden_address()}
    if fields := settings.get("request_fields"):
        changes["request_fields"] = secrets.hidden_fields(fields)
    return changes, secrets.found


def keep_secrets(secrets: dict[str, str]) -> bool:
    """In the user's own folder, for `resume`. False if that cannot be written."""
    if not secrets:
        return True
    with suppress(OSError):
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        state_folder().chmod(0o700)  # It may have been made for less private things.
        # Or another process could save the list as it was without these.
        with (state_folder() / "secrets.lock").open("ab") as lock:
            with suppress(OSError):  # Not every file system has locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            retain("secrets", recall("secrets") | secrets)
    return secrets.items() <= recall("secrets").items()


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """With a variable for each secret that it quotes. A short one counts only as a whole word."""
    for name, secret in secrets.items():
        edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
        text = re.sub(edge + re.escape(secret) + edge, f"${{{name}}}", text)
    return text
