"""The model that trains: whole, or frozen beneath a LoRA adapter."""

import warnings
from typing import Any

import torch
import transformers

from probedeck.engine.backends.devices import BYTES_TO_TRAIN
from probedeck.engine.backends.local.model import hardware
from probedeck.engine.backends.local.model.adapters import require_peft, resize_embeddings
from probedeck.engine.backends.local.model.checkpoint import Checkpoint, use_plain_decoding
from probedeck.engine.backends.local.model.precision import OVERFLOWS, has_bf16, overflows_in_fp16
from probedeck.engine.core.backend import Channel
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError


def check_trainable(checkpoint: Checkpoint, recipe: Recipe, settings: Settings) -> None:
    name = checkpoint.name
    if checkpoint.kind == "masked":
        raise InputError(f"{name} is a masked model. Choose a causal or seq2seq model.")
    if checkpoint.quantized(settings.quantize) and not recipe.lora:
        raise InputError("Quantised weights cannot train. Add --lora 16 to train an adapter.")
    if recipe.lora and checkpoint.is_adapter:
        raise InputError(
            f"{name} is an adapter already. Give its base, {checkpoint.base.name}, or leave out "
            "--lora to merge it and train the whole model."
        )
    if recipe.lora:
        require_peft("--lora")


def pick_precision(
    settings: Settings, checkpoint: Checkpoint, device: str, channel: Channel
) -> str:
    overflows, on_gpu = overflows_in_fp16(checkpoint.config), device.startswith("cuda")
    if settings.dtype in ("auto", "half"):
        if (on_gpu or settings.dtype == "half") and has_bf16(device):
            return "bf16"
        return "fp16" if on_gpu and not overflows else "fp32"
    if settings.dtype == "fp16" and overflows:
        channel.warn(OVERFLOWS)
    if settings.dtype == "fp16" and not on_gpu:
        channel.warn("Training in fp16 needs a GPU, so this finetune runs in fp32.")
        return "fp32"
    return settings.dtype


def load_trainable(
    checkpoint: Checkpoint, recipe: Recipe, settings: Settings, precision: str, device: str
) -> Any:
    """Weights that train are in fp32 under any precision. Frozen ones take the precision."""
    if not recipe.lora:
        name, size = checkpoint.name, checkpoint.weigh()["parameters"] * BYTES_TO_TRAIN
        remedy = f"start again with --lora 16. See `probedeck fit {name}`"
        hardware.check_fit(f"Training all of {name} takes at least", size, device, remedy)
    model = checkpoint.load_model(precision if recipe.lora else "fp32", device, settings.quantize)
    use_plain_decoding(model)
    # What is never saved must not train. Loading makes even Marian's fixed positions trainable.
    # They stay in the optimiser, whose saved state counts them, but never have a gradient.
    for name, weight in model.named_parameters():
        if name in (model._keys_to_ignore_on_save or ()) and weight.requires_grad:
            weight.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))
    transformers.set_seed(recipe.seed)  # For the new weights.
    return _with_adapter(model, checkpoint, recipe.lora) if recipe.lora else model


def make_embeddings(model: Any, old: int, new: int) -> None:
    """For added tokens. A model's spare rows are nearly alike, which takes long to unlearn."""
    if new > len(model.get_input_embeddings().weight):
        resize_embeddings(model, new)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        spread, mean = torch.std_mean(layer.weight.data[:old], dim=0)
        layer.weight.data[old:new] = mean + spread * torch.randn_like(layer.weight[old:new])


def _unadaptable(model: Any) -> list[str]:
    """Llama 4's routers only look like linear layers, and Mamba's kernel bypasses its last one."""
    kinds = {name: type(layer).__name__ for name, layer in model.named_modules()}
    return [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear)
        if kinds[name].endswith("Router")
        or kinds.get(name.removesuffix(".out_proj"), "").endswith("Mixer")
    ]


def _with_adapter(model: Any, checkpoint: Checkpoint, rank: int) -> Any:
    import peft

    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        exclude_modules=_unadaptable(model) or None,
        task_type="SEQ_2_SEQ_LM" if checkpoint.kind == "seq2seq" else "CAUSAL_LM",
    )
    with warnings.catch_warnings(action="ignore"):  # That it has noticed GPT-2's transposed layers.
        adapted = peft.get_peft_model(model, config, revision=checkpoint.source.commit)
    # Sets are saved in an order of each process's own, which would change the folder's digest.
    made = adapted.peft_config["default"]
    vars(made).update({n: sorted(v) for n, v in vars(made).items() if isinstance(v, set)})
    return adapted
