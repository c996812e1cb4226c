"""Where a model's files are, a name for exactly those files, and what they tell without torch."""

import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors

from probedeck.engine.core.settings import CONFIG_FILES, Settings, base_folder
from probedeck.errors import InputError, ProbedeckError
from probedeck.store.cache import digest
from probedeck.store.files import read_json

REVISION_SECONDS = 300
"""How long the hub's answers are trusted, which keeps the network out of quick tries."""
WORTH_NOTING = 1 << 26
"""A folder with fewer bytes is hashed afresh each time."""
TRAINED_AS = "probedeck.trained"
"""Says how a finetune ran the model that it saved. Its ending keeps it out of the digest."""
_MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model", ".jinja")
_WEIGHTS = (("model", ".safetensors"), ("pytorch_model", ".bin"), ("adapter_model", ""))
"""In the order in which transformers looks for them."""
_HUB_ERRORS = (OSError, errors.EntryNotFoundError, errors.HFValidationError)
MODEL_CONFIG, ADAPTER_CONFIG = CONFIG_FILES
TrainedAs = dict[str, str | None]
"""What a finetuned model must meet again to give the results of its finetune."""


class Source:
    """The files of a model or an adapter, on the hub or in a folder."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self.on_hub = name, not os.path.isabs(name)
        self._hub_config = _hub_config(name, revision, _period()) if self.on_hub else None
        self.commit = self._hub_config.parent.name if self._hub_config else None

    @cached_property
    def revision(self) -> str:
        return self.commit or folder_digest(Path(self.name))

    def file(self, file: str) -> Path | None:
        """None if the model lacks it."""
        if not self.commit:
            return path if (path := Path(self.name, file)).is_file() else None
        # The cache also remembers that a commit lacks a file, and a download would ask again.
        if (known := hub.try_to_load_from_cache(self.name, file, revision=self.commit)) is not None:
            return Path(known) if isinstance(known, str) else None
        return _download_if_there(self.name, self.commit, file, _period())

    def read(self, file: str) -> dict[str, Any]:
        return dict(json.loads(path.read_bytes())) if (path := self.file(file)) else {}

    @property
    def adapter_config(self) -> Path | None:
        file = self._hub_config or Path(self.name, ADAPTER_CONFIG)
        return file if file.name == ADAPTER_CONFIG and file.is_file() else None

    @cached_property
    def base(self) -> "Source | None":
        """The model that this adapter changes. None for a whole model."""
        if not (file := self.adapter_config):
            return None
        if any(any(file.parent.glob(each)) for each in ("model*.safetensors", "pytorch_model*")):
            return None  # It lies beside its base's weights, and transformers applies it.
        config = self.read(ADAPTER_CONFIG)
        if not (base := config.get("base_model_name_or_path")):
            raise InputError(f"{file} names no base model. Set base_model_name_or_path in it.")
        if not self.on_hub and (folder := base_folder(file.parent, base)):
            base = str(folder)
        elif base.startswith(("/", ".", "~")) or base.count("/") > 1:
            raise InputError(
                f"The base model of {self.name} is not at {base}. Correct base_model_name_or_path "
                f"in its {ADAPTER_CONFIG}."
            )
        return Source(base, config.get("revision"))

    @property
    def of_tokenizer(self) -> "Source":
        return self.base if self.base and not self.file("tokenizer_config.json") else self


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


def _period() -> int:
    return int(time.monotonic() // REVISION_SECONDS)


@lru_cache(maxsize=16)
def _hub_config(model: str, revision: str | None, period: int) -> Path:
    """The downloaded configuration of a model or an adapter, in a folder named for its commit."""
    try:
        return _download_config(model, revision)
    except errors.GatedRepoError:
        raise InputError(
            f"{model} is gated. Accept its terms at huggingface.co/{model}, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except _HUB_ERRORS as error:
        if isinstance(error, PermissionError):
            raise ProbedeckError(
                f"Cannot write {error.filename}. Set HF_HOME to a folder of your own."
            ) from None
        refused = isinstance(error, errors.HfHubHTTPError | errors.HFValidationError)
        reply = getattr(error.__cause__ or error, "response", None)
        if getattr(reply, "status_code", 400 if refused else 500) >= 429:
            wanted = f"revision {revision!r} of {model}" if revision else model
            raise ProbedeckError(
                f"Cannot reach {hub.constants.ENDPOINT}, and {wanted} is not downloaded yet. Check "
                "the network and HF_HUB_OFFLINE, or copy the model here and give its folder."
            ) from None
        if not revision:
            raise InputError(
                f"The hub has no transformers model {model} that you may read. Check the "
                "spelling, which includes any owner, as in EleutherAI/pythia-70m. For a private "
                "model, run `hf auth login` or set HF_TOKEN."
            ) from None
    _hub_config(model, None, period)  # A mirror does not say which of the two it lacks.
    raise InputError(f"{model} has no revision {revision!r} that you may read. Check --revision.")


def _download_config(model: str, revision: str | None) -> Path:
    try:
        return Path(hub.hf_hub_download(model, MODEL_CONFIG, revision=revision))
    except errors.EntryNotFoundError:
        with suppress(*_HUB_ERRORS):
            return Path(hub.hf_hub_download(model, ADAPTER_CONFIG, revision=revision))
        raise


@lru_cache(maxsize=16)
def _download_if_there(name: str, revision: str, file: str, _period: int) -> Path | None:
    with suppress(errors.EntryNotFoundError):
        return Path(hub.hf_hub_download(name, file, revision=revision))
    return None


def training_of(model: str) -> TrainedAs:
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
        return replace(settings, thinking=str(trained["thinking"]))
    return settings


def uses_chat_template(settings: Settings) -> bool:
    """Whether the worker will put prompts into a chat template, found in the files that it reads.

    True if they cannot be read: the worker says why, and a resumed run is then not cut short."""
    if settings.chat != "auto":
        return settings.chat == "on"
    try:
        source = Source(settings.model, settings.revision)
        own, base = source.of_tokenizer, source.base or source
        config = base.read(MODEL_CONFIG)
        has_parts = any(key.endswith("_config") for key in config)  # As a multimodal model has.
        return not config.get("is_encoder_decoder") and bool(
            own.read("tokenizer_config.json").get("chat_template")
            or own.file("chat_template.jinja")
            or (has_parts and base.read("chat_template.json"))
        )
    except (ProbedeckError, OSError, ValueError):
        return True


def bytes_to_download(model: str, revision: str | None) -> int | None:
    """Of the weights. None if the hub cannot be asked."""

    def is_here(name: str) -> bool:
        return isinstance(hub.try_to_load_from_cache(model, name, revision=revision), str)

    if os.path.isdir(model) or any(is_here(start + end) for start, end in _WEIGHTS):
        return 0
    try:
        files = hub.HfApi().model_info(model, revision=revision, files_metadata=True).siblings or []
        for start, end in _WEIGHTS:
            if own := [
                f for f in files if f.rfilename.startswith(start) and f.rfilename.endswith(end)
            ]:
                return sum(
                    # A mirror may list files without their sizes.
                    file.size or _size(model, file.rfilename, revision)
                    for file in own
                    if not is_here(file.rfilename)
                )
    except Exception:  # The hub's releases use different HTTP libraries, with errors of their own.
        return None
    return None


def _size(model: str, name: str, revision: str | None) -> int:
    return hub.get_hf_file_metadata(hub.hf_hub_url(model, name, revision=revision)).size or 0
