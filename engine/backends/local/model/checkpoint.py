"""A model on the hub or in a folder: its configuration, its tokenizer, and loading it."""

import io
import json
import os
import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from tqdm import tqdm
from transformers.models.auto import modeling_auto
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

from probedeck.engine.backends.devices import ModelSize, weight_bytes
from probedeck.engine.backends.local.model import adapters, hardware, precision
from probedeck.engine.backends.local.model.sources import Source, training_of
from probedeck.engine.core.backend import Channel
from probedeck.errors import DeviceError, InputError, ProbedeckError, theirs
from probedeck.store.run import ModelFacts

UNLIMITED = 10**9
"""In tokens."""
_WRAPPERS = {
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForMultimodalLM": modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
}
_BAD_FILES = (
    *(OSError, EOFError, UnicodeError, json.JSONDecodeError, pickle.UnpicklingError),
    *(SafetensorError, StrictDataclassError),
)
_BAD_FILE_WORDS = {
    "`model_type` key": "its config.json names no model_type",
    "mismatched_sizes": "its weights do not have the sizes that its config.json gives",
    "PytorchStreamReader": "a file of weights is damaged",
    "instantiate the backend tokenizer": "it has no tokenizer files that can be read",
}


class Checkpoint:
    """A model's configuration and tokenizer. The weights load only on request."""

    def __init__(self, source: Source, channel: Channel) -> None:
        self.source, self.name, self._channel = source, source.name, channel
        self.revision = source.revision
        transformers.logging.set_verbosity_error()
        with explaining(self.name):
            if source.adapter_config:
                adapters.check_runnable(source)
            self.is_adapter, self.base = bool(source.base), source.base or source
            """The whole model: this one, or the one that this adapter changes."""
            self.base_revision = self.base.revision
            self.config = transformers.AutoConfig.from_pretrained(**_arguments(self.base))
            self.tokenizer = self._load_tokenizer(source.of_tokenizer)
        self.kind = self._kind()
        self.trial = training_of(self.name).get("trial")
        """What a finetuned model showed of its thinking before it learnt: it was trained so."""

    def _load_tokenizer(self, where: Source) -> Any:
        # Where mistral-common is installed, its own format would take over, without a template.
        options = {"mistral_format": False} if "stral" in self.config.model_type else {}
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            **_arguments(where), config=self.config, **options
        )
        if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:
            raise InputError(f"{where.name} has no tokenizer files. Save its tokenizer beside it.")
        # A multimodal model's template may have been saved with its processor alone.
        if self.config.get_text_config() is not self.config and not tokenizer.chat_template:
            tokenizer.chat_template = self.base.read("chat_template.json").get("chat_template")
        return tokenizer

    def _kind(self) -> str:
        family = self.config.model_type
        if self.config.is_encoder_decoder:
            return "seq2seq"
        masked = family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        if masked and not getattr(self.config, "is_decoder", False):
            return "masked"
        return "causal"

    def identity(self, dtype: str, device: str) -> ModelFacts:
        """What both a run and a finetune record of these weights and how they compute."""
        base: ModelFacts = {}
        if self.is_adapter:
            base["base"] = f"{self.base.name}@{self.base_revision:.12}"
        return {
            "name": self.name,
            "source": "hub" if self.source.on_hub else "folder",
            "revision": self.revision,
            **base,
            "dtype": dtype,
            "device": device.partition(":")[0],
            "transformers": transformers.__version__,
            "torch": str(torch.__version__),
        }

    @cached_property
    def context_length(self) -> int:
        """Positions that the model has, or else the length its tokenizer was released with."""
        config = self.config.get_text_config()
        positions = getattr(config, "max_position_embeddings", getattr(config, "max_seq_len", None))
        for name, layer in self._empty_model.named_modules():
            padding = getattr(layer, "padding_idx", None)
            if name.endswith("embeddings.position_embeddings") and padding is not None:
                positions = len(layer.weight) - padding - 1  # RoBERTa counts on from its padding.
        declared = self.tokenizer.model_max_length
        limits = [n for n in (positions, declared) if isinstance(n, int) and 0 < n < 10**8]
        if not limits:
            return UNLIMITED
        return min(limits) if self.kind == "masked" else limits[0]

    @cached_property
    def known_tokens(self) -> int | None:
        """How many tokens have an embedding, where that is fewer than the tokenizer has."""
        size = getattr(self.config.get_text_config(), "vocab_size", None)
        return size if size and size < len(self.tokenizer) and not self.is_adapter else None

    @cached_property
    def end_tokens(self) -> list[int]:
        """Those at which its configuration says that writing stops."""
        ends = transformers.GenerationConfig.from_model_config(self.config).eos_token_id
        with explaining(self.name):
            if file := self.base.file("generation_config.json"):
                ends = json.loads(file.read_bytes()).get("eos_token_id")
        if ends is None:
            return []
        return ends if isinstance(ends, list) else [ends]

    @cached_property
    def _auto_class(self) -> Any:
        family = self.config.model_type
        if self.kind == "masked":
            return transformers.AutoModelForMaskedLM
        if self.kind == "seq2seq":
            known = {
                "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
            }
        elif self.is_adapter and any(
            ".language_model." in k for k in adapters.weights(self.source)
        ):
            known = _WRAPPERS  # It was trained inside the wrapper, and names its weights so.
        else:
            known = {"AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES}
            known |= _WRAPPERS
        for name, families in known.items():
            if family in families:
                return getattr(transformers, name)
        raise InputError(f"{self.name} is a {family} model, not a language model. Choose another.")

    @cached_property
    def _empty_model(self) -> Any:
        """From the configuration alone, so before any weights are downloaded."""
        config = deepcopy(self.config)
        if self._auto_class is transformers.AutoModelForCausalLM:
            wanted = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].config_class
            config = config if isinstance(config, wanted) else config.get_text_config()
        with explaining(self.name), torch.device("meta"):
            return self._auto_class.from_config(config, trust_remote_code=False)

    def weigh(self) -> ModelSize:
        empty = self._empty_model
        # T5 1.1 and flan-T5 are built with a tied head, and get their own only from the weights.
        own_head = not getattr(self.config, "scale_decoder_outputs", True)
        linear, experts = precision.quantizable(empty)
        method, bits = precision.saved_quantization(self.config) or (None, None)
        packed = {None: linear, "bitsandbytes": linear, "mxfp4": experts}
        return {
            "kind": self.kind,
            "parameters": empty.num_parameters() + (own_head and empty.lm_head.weight.numel()),
            "quantizable": packed.get(method, linear + experts),
            "lora_width": sum(sum(layer.weight.shape) for layer in precision.linear_layers(empty)),
            "method": method,
            "bits": bits,
        }

    def quantized(self, quantize: str | None) -> str | None:
        """How the weights will be packed, for the signature."""
        saved = precision.saved_quantization(self.config)
        # By an unknown method, it would load as if it were not quantised.
        if saved and saved[0] not in ("bitsandbytes", *AUTO_QUANTIZER_MAPPING):
            raise InputError(
                f"{self.name} is quantised in a way that transformers {transformers.__version__} "
                f"does not know ({saved[0]}). Serve it with its own tools and use --base-url."
            )
        if saved and quantize:
            raise InputError(f"{self.name} is quantised already. Leave out --quantize.")
        return "{}-{}bit".format(*saved) if saved else quantize and f"bitsandbytes-{quantize}"

    def load_model(self, dtype: str, device: str, quantize: str | None = None) -> Any:
        weighed = self.weigh()
        bits = int(quantize[0]) if quantize else weighed["bits"]
        size = weight_bytes(weighed, precision.DTYPES[dtype].itemsize, bits)
        remedy = f"see `probedeck fit {self.name}` for a --dtype or --device that fits"
        hardware.check_fit(f"The weights of {self.name} take", size, device, remedy)
        return self._load(dtype, device, quantize, merge=dtype == "fp32" and "+" not in device)

    def unrounded(self, model: Any) -> dict[str, Any]:
        """By name, what loading in half precision has rounded, as fp32 would have it.

        Weights are mapped from their files, and so take no memory on a GPU. fp16 has all of
        bf16's digits, down to weights that are too small to count."""
        saved = precision.saved_as(self.base) or self.config.dtype
        own = {}
        if saved not in (model.dtype, torch.bfloat16):
            dtype = "fp16" if saved == torch.float16 else "fp32"
            own = self._load(dtype, "cpu", None, merge=False).state_dict()
        stored = model.state_dict().keys()
        if any(n not in stored and each.dtype == model.dtype for n, each in model.named_buffers()):
            with init_empty_weights(include_buffers=False):  # Such as a table of positions.
                made = type(model)._from_config(deepcopy(model.config), dtype=torch.float32)
            own |= {name: each for name, each in made.named_buffers() if name not in stored}
        return own

    def _load(self, dtype: str, device: str, quantize: str | None, merge: bool) -> Any:
        packed, options = self.quantized(quantize), precision.quantization(quantize, dtype)
        options |= hardware.placement(device) | _arguments(self.base)
        # Else, on a GPU, transformers downloads compiled code that the signature would not name.
        options["use_kernels"] = False
        if packed and device == "cpu":
            options["device_map"] = "cpu"  # Else a quantiser takes the first GPU.
        if getattr(self.config.get_text_config(), "attn_logit_softcapping", None):
            options["attn_implementation"] = "eager"  # SDPA drops the cap without a word.
        precision.keep_fp32_whole()
        self._channel.activity("loading the weights")
        with _progress(self._channel) as bar, explaining(self.name):
            model, report = self._auto_class.from_pretrained(
                dtype=precision.DTYPES[dtype], tqdm_class=bar, output_loading_info=True, **options
            )
            if missing := sorted(report["missing_keys"]):
                raise InputError(
                    f"{self.base.name} lacks {len(missing)} of a {self.kind} language model's "
                    f"weights, such as {missing[0]}, so its answers would be random. Check that "
                    "it is a language model, saved whole."
                )
            if "+" in device and "disk" in getattr(model, "hf_device_map", {}).values():
                raise DeviceError(f"{self.name} does not fit on {device}. Add a GPU to --device.")
            if self.is_adapter:
                model = adapters.apply(self.source, model, merge=merge and not packed)
        for layer in model.modules() if (dtype, device) == ("fp16", "cpu") else ():
            if isinstance(layer, transformers.pytorch_utils.Conv1D):  # Else ten times as slow.
                layer.weight.data = layer.weight.data.T.contiguous().T
        self._channel.activity(None)
        return model.eval()


def _arguments(source: Source) -> dict[str, Any]:
    return {
        "pretrained_model_name_or_path": source.name,
        "revision": source.commit,
        "trust_remote_code": False,
    }


@contextmanager
def _progress(channel: Channel) -> Iterator[Any]:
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
                channel.activity(f"loading the weights, {self.n / self.total:.0%}")

    transformers.logging.set_tqdm_hook(lambda _, arguments, options: Bar(*arguments, **options))
    try:
        yield Bar
    finally:
        transformers.logging.set_tqdm_hook(None)


@contextmanager
def explaining(model: str) -> Iterator[None]:
    """Name a known cause, and log its traceback. Any other error goes on as the crash it is."""
    try:
        yield
    except ProbedeckError:
        raise
    except Exception as error:
        if (explained := _explained(model, error)) is None:
            raise
        traceback.print_exc()
        raise explained from error


def _explained(model: str, error: Exception) -> ProbedeckError | None:
    text = " ".join(str(error).split()) or type(error).__name__
    if hardware.is_out_of_memory(error):
        return DeviceError(
            f"{model} does not fit in memory. Free the device, or see `probedeck fit {model}`."
        )
    if isinstance(error, ValueError) and "contains custom code" in text:
        return InputError(
            f"{model} needs its own Python code, which probedeck never runs. "
            "Serve it with a compatible server and use --base-url."
        )
    if isinstance(error, ValueError) and "does not recognize this architecture" in text:
        return InputError(
            f"transformers {transformers.__version__} does not know the architecture of "
            f"{model}. Run `pip install --upgrade transformers`."
        )
    known = next((plain for words, plain in _BAD_FILE_WORDS.items() if words in text), None)
    reason = f"Cannot load {model}: {known or theirs(text[:300].rstrip('.'))}."
    if isinstance(error, ImportError):
        return InputError(f"{reason} Install the package that it needs beside probedeck.")
    if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
        return ProbedeckError(f"{reason} Check the disk, its permissions and the network.")
    # The tokenizers library raises plain Exception for a file that it cannot parse.
    if known or isinstance(error, _BAD_FILES) or type(error) is Exception:
        network = "" if os.path.isabs(model) else " and that the hub can be reached"
        return InputError(f"{reason} Check that its files are complete{network}.")
    return None


def use_plain_decoding(model: Any, ends: list[int] | None = None) -> None:
    """Drop a checkpoint's beams, penalties and n-gram bans, and keep its special tokens.

    `ends` replaces the tokens at which writing stops."""
    kept = ("bos", "eos", "pad", "decoder_start", "forced_bos")
    tokens = {
        f"{n}_token_id": getattr(model.generation_config, f"{n}_token_id", None) for n in kept
    }
    if ends:
        tokens["eos_token_id"] = ends
    model.generation_config = transformers.GenerationConfig(**tokens)
