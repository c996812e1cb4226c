"""Finding a model on the hub or in a folder, naming its exact weights, and loading it."""

import hashlib
import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants, hf_hub_download
from huggingface_hub import errors as hub
from tqdm import tqdm
from transformers.models.auto import modeling_auto

from probedeck.engine.backend import Channel
from probedeck.engine.local import hardware
from probedeck.errors import DeviceError, InputError, ProbedeckError

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
REVISION_SECONDS = 300
"""How long a name's resolved revision is trusted, which keeps the network out of quick tries."""
_MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model", ".jinja")


def resolve_revision(model: str, revision: str | None) -> str:
    """The hub's commit, or a digest of a folder's files."""
    folder = Path(model)
    if not folder.is_absolute():
        return _hub_commit(model, revision, int(time.monotonic() // REVISION_SECONDS))
    if not (folder / "config.json").is_file():
        raise InputError(f"The model folder {model} has gone. Put it back, or start a new run.")
    files = [(p, p.stat()) for p in sorted(folder.iterdir()) if p.suffix in _MODEL_FILES]
    return _folder_digest(tuple((p, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in files))


@lru_cache(maxsize=16)
def _folder_digest(files: tuple[tuple[Path, int, int, int], ...]) -> str:
    total = hashlib.sha256()
    for path, *_ in files:
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:40]


@lru_cache(maxsize=16)
def _hub_commit(model: str, revision: str | None, _period: int) -> str:
    try:
        return Path(hf_hub_download(model, "config.json", revision=revision)).parent.name
    except hub.GatedRepoError:
        raise InputError(
            f"{model} is gated. Accept its terms at huggingface.co/{model}, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except hub.RevisionNotFoundError:
        raise InputError(f"{model} has no revision {revision!r}. Check --revision.") from None
    except (OSError, hub.EntryNotFoundError, hub.HFValidationError) as error:
        refused = isinstance(error, hub.HfHubHTTPError | hub.HFValidationError)
        reply = getattr(error.__cause__ or error, "response", None)
        if getattr(reply, "status_code", 400 if refused else 500) < 429:
            raise InputError(
                f"The hub has no transformers model {model} that you may read. Check the "
                "spelling; for a private model, run `hf auth login` or set HF_TOKEN."
            ) from None
        if isinstance(error, PermissionError):
            raise ProbedeckError(
                f"Cannot write {error.filename}. Set HF_HOME to a folder of your own."
            ) from None
        raise ProbedeckError(
            f"Cannot reach {constants.ENDPOINT}, and {model} is not downloaded yet. Check the "
            "network and HF_HUB_OFFLINE, or copy the model here and give its folder."
        ) from None


class Checkpoint:
    """A model's configuration and tokenizer. The weights load only on request."""

    def __init__(self, name: str, revision: str, channel: Channel) -> None:
        self.name, self.revision, self._channel = name, revision, channel
        self.on_hub = not Path(name).is_absolute()
        self._source = {"revision": revision if self.on_hub else None, "trust_remote_code": False}
        transformers.logging.set_verbosity_error()
        with self._loading():
            self.config = transformers.AutoConfig.from_pretrained(name, **self._source)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **self._source)
        if len(self.tokenizer) <= len(self.tokenizer.get_added_vocab()) + 1:
            raise InputError(f"{name} has no tokenizer files. Save its tokenizer beside it.")
        self.kind = self._kind()

    def _kind(self) -> str:
        family = self.config.model_type
        if self.config.is_encoder_decoder:
            return "seq2seq"
        masked = family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        if masked and not getattr(self.config, "is_decoder", False):
            return "masked"
        return "causal"

    @property
    def context_length(self) -> int | None:
        """Positions that the model has, or else the length its tokenizer was released with."""
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        declared = self.tokenizer.model_max_length
        limits = [n for n in (positions, declared) if isinstance(n, int) and 0 < n < 10**8]
        if not limits:
            return None
        return min(limits) if self.kind == "masked" else limits[0]

    @property
    def _auto_class(self) -> Any:
        return {
            "seq2seq": transformers.AutoModelForSeq2SeqLM,
            "masked": transformers.AutoModelForMaskedLM,
            "causal": transformers.AutoModelForCausalLM,
        }[self.kind]

    def count_parameters(self) -> int:
        """From the configuration alone, so before any weights are downloaded."""
        with self._loading(), torch.device("meta"):
            empty = self._auto_class.from_config(deepcopy(self.config), trust_remote_code=False)
        # T5 1.1 and flan-T5 are built with a tied head, and get their own only from the weights.
        own_head = not getattr(self.config, "scale_decoder_outputs", True)
        return int(empty.num_parameters() + (own_head and empty.lm_head.weight.numel()))

    def load_model(self, dtype: str, device: str) -> Any:
        if not getattr(self.config, "quantization_config", None):
            hardware.check_fit(self.name, self.count_parameters() * DTYPES[dtype].itemsize, device)
        self._channel.activity("loading the model")
        bar = _progress_bar(self._channel)
        transformers.logging.set_tqdm_hook(lambda _, arguments, options: bar(*arguments, **options))
        try:
            with self._loading():
                model, report = self._auto_class.from_pretrained(
                    self.name,
                    dtype=DTYPES[dtype],
                    tqdm_class=bar,
                    output_loading_info=True,
                    **hardware.placement(device),
                    **self._source,
                )
        finally:
            transformers.logging.set_tqdm_hook(None)
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"{self.name} lacks {len(missing)} of a {self.kind} language model's weights, such "
                f"as {missing[0]}, so its answers would be random. Choose a language model."
            )
        if "+" in device and "disk" in getattr(model, "hf_device_map", {}).values():
            raise DeviceError(f"{self.name}'s layers do not all fit on {device}. Add a device.")
        self._channel.activity(None)
        return model.eval()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each file format fails with classes of its own.
            if hardware.is_out_of_memory(error):
                raise DeviceError(
                    f"{self.name} does not fit in memory. Free the device, or try --dtype bf16."
                ) from None
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{self.name} needs its own Python code, which probedeck never runs. "
                    "Serve it with a compatible server and use --base-url."
                ) from None
            reason = str(error).strip().partition("\n")[0][:300].rstrip(".")
            raise InputError(
                f"Cannot load {self.name}: {reason}. Check that its files are complete."
            ) from None


def _progress_bar(channel: Channel) -> Any:
    class Bar(tqdm):  # type: ignore[misc]
        """Reports to the supervisor instead of drawing."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            options |= {"disable": False, "file": io.StringIO(), "mininterval": 0.3}
            super().__init__(*arguments, **options)

        def display(self, *_: Any, **__: Any) -> None:
            if self.total and self.unit == "B":
                channel.activity(f"downloading {self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB")
            elif self.total and "Loading" in self.desc:
                channel.activity(f"loading the model, {self.n / self.total:.0%}")

    return Bar


def use_plain_decoding(model: Any) -> None:
    """Drop a checkpoint's beams, penalties and n-gram bans, and keep its special tokens."""
    kept = ("bos", "eos", "pad", "decoder_start", "forced_bos")
    tokens = {
        f"{n}_token_id": getattr(model.generation_config, f"{n}_token_id", None) for n in kept
    }
    model.generation_config = transformers.GenerationConfig(**tokens)
