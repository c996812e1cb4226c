"""Where a model's files are, a name for exactly those files, and what they tell without torch."""

import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub import errors as hub

from probedeck.engine.core.settings import CONFIG_FILES, Settings, base_folder
from probedeck.errors import InputError, ProbedeckError
from probedeck.store.cache import digest
from probedeck.store.files import Doc, read_json

REVISION_SECONDS = 300
"""How long the hub's answers are trusted, which keeps the network out of quick tries."""
WORTH_NOTING = 1 << 26
"""A folder with fewer bytes is hashed afresh each time."""
TRAINED_AS = "probedeck.trained"
"""Says how a finetune ran the model that it saved. Its ending keeps it out of the digest."""
_MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model", ".jinja")
_HUB_ERRORS = (OSError, hub.EntryNotFoundError, hub.HFValidationError)


def folder_digest(folder: Path) -> str:
    """Of the files' contents. It is remembered on disk, since a large model takes minutes."""
    if not any((folder / name).is_file() for name in CONFIG_FILES):
        raise InputError(f"The model folder {folder} has gone. Put it back, or start a new run.")
    files = [path for path in sorted(folder.iterdir()) if path.suffix in _MODEL_FILES]
    stats = zip(files, map(os.stat, files), strict=True)
    state = digest([repr((p.name, s.st_size, s.st_mtime_ns, s.st_ctime_ns)) for p, s in stats])
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    note = caches / "probedeck" / "digests" / digest(repr(folder))
    with suppress(OSError, ValueError):
        noted_state, known = note.read_text().split()
        if noted_state == state and len(known) == 40:
            return known
    with ThreadPoolExecutor(8) as threads:
        found = hashlib.sha256(b"".join(threads.map(_named_digest, files))).hexdigest()[:40]
    if sum(path.stat().st_size for path in files) >= WORTH_NOTING:
        with suppress(OSError):  # Without the note, the next worker only takes longer.
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(f"{state} {found}")
    return found


def _named_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return path.name.encode() + hashlib.file_digest(file, "sha256").digest()


def hub_config(model: str, revision: str | None) -> Path:
    """The downloaded configuration of a model or an adapter, in a folder named for its commit."""
    return _hub_config(model, revision, _period())


def _period() -> int:
    return int(time.monotonic() // REVISION_SECONDS)


@lru_cache(maxsize=16)
def _hub_config(model: str, revision: str | None, _period: int) -> Path:
    try:
        return _download_config(model, revision)
    except hub.GatedRepoError:
        raise InputError(
            f"{model} is gated. Accept its terms at huggingface.co/{model}, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except _HUB_ERRORS as error:
        if isinstance(error, PermissionError):
            raise ProbedeckError(
                f"Cannot write {error.filename}. Set HF_HOME to a folder of your own."
            ) from None
        refused = isinstance(error, hub.HfHubHTTPError | hub.HFValidationError)
        reply = getattr(error.__cause__ or error, "response", None)
        if getattr(reply, "status_code", 400 if refused else 500) >= 429:
            wanted = f"revision {revision!r} of {model}" if revision else model
            raise ProbedeckError(
                f"Cannot reach {constants.ENDPOINT}, and {wanted} is not downloaded yet. Check "
                "the network and HF_HUB_OFFLINE, or copy the model here and give its folder."
            ) from None
        if not revision:
            raise InputError(
                f"The hub has no transformers model {model} that you may read. Check the "
                "spelling; for a private model, run `hf auth login` or set HF_TOKEN."
            ) from None
    hub_config(model, None)  # A mirror does not say which of the two it lacks.
    raise InputError(f"{model} has no revision {revision!r} that you may read. Check --revision.")


def optional_file(name: str, revision: str, file: str) -> Path | None:
    """A file that some models lack."""
    if os.path.isabs(name):
        return path if (path := Path(name, file)).is_file() else None
    # The cache also remembers that a commit lacks a file, and a download would ask again.
    if (known := try_to_load_from_cache(name, file, revision=revision)) is not None:
        return Path(known) if isinstance(known, str) else None
    return _download_if_there(name, revision, file, _period())


@lru_cache(maxsize=16)
def _download_if_there(name: str, revision: str, file: str, _period: int) -> Path | None:
    with suppress(hub.EntryNotFoundError):
        return Path(hf_hub_download(name, file, revision=revision))
    return None


def training_of(model: str) -> Doc:
    """Empty unless a finetune made the model."""
    file = Path(model, TRAINED_AS)
    return read_json(file) if file.is_absolute() and file.is_file() else {}


def as_trained(settings: Settings) -> Settings:
    """What is left on `auto` follows the finetune that made the model, if one did."""
    trained = training_of(settings.model)
    if settings.chat == "auto" and trained.get("chat") == "off" and uses_chat_template(settings):
        return replace(settings, chat="off")
    asks = settings.thinking_tokens or settings.reasoning_effort or settings.template_args
    if trained.get("chat") == "on" and settings.thinking == "auto" and not asks:
        return replace(settings, thinking=trained["thinking"])
    return settings


def uses_chat_template(settings: Settings) -> bool:
    """Whether the worker will put prompts into a chat template, found in the files that it reads.

    True if they cannot be read: the worker says why, and a resumed run is then not cut short."""
    if settings.chat != "auto":
        return settings.chat == "on"
    try:
        return _has_chat_template(settings.model, settings.revision)
    except (ProbedeckError, OSError, ValueError, KeyError):
        return True


def _has_chat_template(name: str, revision: str | None) -> bool:
    own = base = _pinned(name, revision)
    if not _read(own, CONFIG_FILES[0]):
        adapter = _read(own, CONFIG_FILES[1])
        named = adapter["base_model_name_or_path"]
        base = _pinned(str(base_folder(Path(name), named) or named), adapter.get("revision"))
        own = own if _read(own, "tokenizer_config.json") else base
    config = _read(base, CONFIG_FILES[0])
    has_parts = any(key.endswith("_config") for key in config)  # As a multimodal model has.
    return not config.get("is_encoder_decoder") and bool(
        _read(own, "tokenizer_config.json").get("chat_template")
        or optional_file(*own, "chat_template.jinja")
        or (has_parts and _read(base, "chat_template.json"))
    )


def _pinned(name: str, revision: str | None) -> tuple[str, str]:
    return name, "" if os.path.isabs(name) else hub_config(name, revision).parent.name


def _read(model: tuple[str, str], file: str) -> Any:
    path = optional_file(*model, file)
    return json.loads(path.read_bytes()) if path else {}


def _download_config(model: str, revision: str | None) -> Path:
    of_model, of_adapter = CONFIG_FILES
    try:
        return Path(hf_hub_download(model, of_model, revision=revision))
    except hub.EntryNotFoundError:
        with suppress(*_HUB_ERRORS):
            return Path(hf_hub_download(model, of_adapter, revision=revision))
        raise
