"""PEFT adapters, such as LoRA's: small sets of weights that change a base model."""

import json
import os
import warnings
from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from probedeck.engine.backends.local.model.sources import hub_config
from probedeck.engine.core.settings import CONFIG_FILES, base_folder
from probedeck.errors import InputError

_CONFIG = CONFIG_FILES[1]


@dataclass(frozen=True)
class Adapter:
    name: str
    revision: str | None
    base: str
    base_revision: str | None

    @classmethod
    def find(cls, name: str, revision: str) -> "Adapter | None":
        """None for a whole model."""
        on_hub = not os.path.isabs(name)
        file = hub_config(name, revision) if on_hub else Path(name) / _CONFIG
        if file.name != _CONFIG or not file.is_file():
            return None
        if find_spec("peft") is None:
            raise InputError(
                f"{name} is an adapter, which needs peft. In probedeck's folder, run "
                "`pip install '.[adapters]'`."
            )
        if any(any(file.parent.glob(each)) for each in ("model*.safetensors", "pytorch_model*")):
            return None  # It lies beside its base's weights, and transformers applies it.
        config = json.loads(file.read_bytes())
        if config.get("num_virtual_tokens") or config.get("alora_invocation_tokens"):
            raise InputError(
                f"{name} adds to prompts or depends on them. Only adapters that change the "
                "weights alone, as LoRA does, can be run."
            )
        if not (base := config.get("base_model_name_or_path")):
            raise InputError(f"{file} names no base model. Set base_model_name_or_path in it.")
        if not on_hub and (folder := base_folder(file.parent, base)):
            base = str(folder)
        elif base.startswith(("/", ".", "~")) or base.count("/") > 1:
            raise InputError(
                f"The base model of {name} is not at {base}. Correct base_model_name_or_path in "
                f"its {_CONFIG}."
            )
        return cls(name, revision if on_hub else None, base, config.get("revision"))

    def weights(self) -> dict[str, Any]:
        import peft

        return dict(peft.load_peft_weights(self.name, "cpu", revision=self.revision))

    def apply(self, model: Any, merge: bool) -> Any:
        """The model with the adapter in it. Merging is faster, but rounds a change away in
        anything less than fp32."""
        import peft

        for key, weight in self.weights().items():
            rows = len(weight) if key.endswith(_EMBEDDINGS) else None
            if rows and rows != len(model.get_input_embeddings().weight):  # It added tokens.
                resize_embeddings(model, rows)
        config = peft.PeftConfig.from_pretrained(self.name, revision=self.revision)
        try:
            wrapped = peft.PeftModel(model, config)
            report = wrapped.load_adapter(self.name, "default", revision=self.revision)
        except (ValueError, RuntimeError) as error:
            if not any(words in str(error) for words in ("not found in", "size mismatch")):
                raise
            raise self._misfit(str(error).strip().splitlines()[-1].strip()[:200]) from error
        if strays := [*report.missing_keys, *report.unexpected_keys]:
            raise self._misfit(f"only one of them has {strays[0]}")
        if not merge:
            return wrapped.get_base_model()
        _untie_adapted(model)
        with warnings.catch_warnings(action="ignore"):  # About tied weights.
            return wrapped.merge_and_unload().requires_grad_()

    def _misfit(self, reason: str) -> InputError:
        return InputError(
            f"The adapter {self.name} does not fit {self.base}: {reason.rstrip('.')}. Check "
            f"base_model_name_or_path in its {_CONFIG}."
        )


def _untie_adapted(model: Any) -> None:
    """Else a change to the head would be merged into the embeddings too, or the reverse."""
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for name, layer in model.named_modules():
        if name.endswith(".base_layer") and uses[id(getattr(layer, "weight", None))] > 1:
            layer.weight = torch.nn.Parameter(layer.weight.detach().clone())


def resize_embeddings(model: Any, rows: int) -> None:
    """Keeps a head of the model's own, as flan-T5's, which transformers would tie anew."""
    head = model.get_output_embeddings().weight
    own = None if head is model.get_input_embeddings().weight else head.data[:rows]
    model.resize_token_embeddings(rows, mean_resizing=False)
    if own is not None:
        layer = model.get_output_embeddings()
        layer.weight = torch.nn.Parameter(torch.cat([own, layer.weight.data[len(own) :]]))


_EMBEDDINGS = tuple(
    f".{layer}{inner}.weight"
    for layer in ("embed_tokens", "wte", "embed_in", "shared")
    for inner in ("", ".base_layer")
)
