"""PEFT adapters, such as LoRA's: small sets of weights that change a base model."""

import warnings
from collections import Counter
from importlib.util import find_spec
from typing import Any

import torch

from probedeck.engine.backends.local.model.sources import ADAPTER_CONFIG, Source
from probedeck.errors import InputError

_EMBEDDINGS = tuple(
    f".{layer}{inner}.weight"
    for layer in ("embed_tokens", "wte", "embed_in", "shared")
    for inner in ("", ".base_layer")
)


def require_peft(needer: str) -> None:
    if find_spec("peft") is None:
        raise InputError(
            f"{needer} needs peft. In probedeck's folder, run `pip install '.[adapters]'`."
        )


def check_runnable(adapter: Source) -> None:
    require_peft(f"{adapter.name} is an adapter, which")
    config = adapter.read(ADAPTER_CONFIG)
    if (config.get("num_virtual_tokens") or config.get("alora_invocation_tokens")) and adapter.base:
        raise InputError(
            f"{adapter.name} adds to prompts or depends on them. Only adapters that change the "
            "weights alone, as LoRA does, can be run."
        )


def weights(adapter: Source) -> dict[str, Any]:
    import peft

    return dict(peft.load_peft_weights(adapter.name, "cpu", revision=adapter.commit))


def apply(adapter: Source, model: Any, merge: bool) -> Any:
    """The model with the adapter in it. Merging is faster, but rounds a change away in anything
    less than fp32."""
    import peft

    for key, weight in weights(adapter).items():
        rows = len(weight) if key.endswith(_EMBEDDINGS) else None
        if rows and rows != len(model.get_input_embeddings().weight):  # It added tokens.
            resize_embeddings(model, rows)
    config = peft.PeftConfig.from_pretrained(adapter.name, revision=adapter.commit)
    try:
        wrapped = peft.PeftModel(model, config)
        report = wrapped.load_adapter(adapter.name, "default", revision=adapter.commit)
    except (ValueError, RuntimeError) as error:
        if not any(words in str(error) for words in ("not found in", "size mismatch")):
            raise
        raise _misfit(adapter, str(error).strip().splitlines()[-1].strip()[:200]) from error
    if strays := [*report.missing_keys, *report.unexpected_keys]:
        raise _misfit(adapter, f"only one of them has {strays[0]}")
    if not merge:
        return wrapped.get_base_model()
    _untie_adapted(model)
    with warnings.catch_warnings(action="ignore"):  # About tied weights.
        return wrapped.merge_and_unload().requires_grad_()


def _misfit(adapter: Source, reason: str) -> InputError:
    assert adapter.base
    return InputError(
        f"The adapter {adapter.name} does not fit {adapter.base.name}: {reason.rstrip('.')}. "
        f"Check base_model_name_or_path in its {ADAPTER_CONFIG}."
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
