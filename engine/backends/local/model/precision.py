"""The number format of a model's weights: the choice of dtype, and quantisation."""

import logging
import math
from importlib.util import find_spec
from typing import Any

import torch
import transformers
from safetensors import safe_open

from probedeck.engine.backends.local.model.sources import Source
from probedeck.errors import InputError

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
OVERFLOWING = ("t5", "gemma2", "gemma3", "gemma4", "gpt_oss")
"""Parts of the names of families whose activations outgrow fp16, however they were saved."""
OVERFLOWS = "This model can overflow in fp16 and give NaN. --dtype bf16 or --dtype fp32 is safer."


def overflows_in_fp16(config: Any) -> bool:
    names = config.model_type + config.get_text_config().model_type
    return any(family in names for family in OVERFLOWING)


def has_bf16(device: str) -> bool:
    """GPUs before Ampere only emulate it."""
    gpus = [name for name in device.split("+") if name.startswith("cuda")]
    return all(torch.cuda.get_device_capability(name)[0] >= 8 for name in gpus)


def pick_dtype(wanted: str, config: Any, device: str, exact: bool) -> str:
    """`half` stays open until it is measured. Without `exact` weights, there is nothing to measure
    it against, so it goes by how the model was saved."""
    if wanted == "auto":
        wanted = "half" if device.startswith("cuda") else "fp32"
    if wanted != "half" or exact:
        return wanted
    saved_in_bf16 = torch.bfloat16 in (config.dtype, config.get_text_config().dtype)
    return "bf16" if (saved_in_bf16 or overflows_in_fp16(config)) and has_bf16(device) else "fp16"


def saved_as(source: Source) -> Any:
    """The dtype of the largest matrix in a model's first file. Its configuration may be wrong."""
    shards = source.read("model.safetensors.index.json").get("weight_map", {}).values()
    if not (file := source.file("model.safetensors") or (shards and source.file(min(shards)))):
        return None
    with safe_open(file, "pt") as saved:
        tensors = map(saved.get_slice, saved.keys())
        largest = max(tensors, key=lambda each: math.prod(each.get_shape()))
        return {"F16": torch.float16, "BF16": torch.bfloat16}.get(
            largest.get_dtype(), torch.float32
        )


def keep_fp32_whole() -> None:
    """NVIDIA's containers have products rounded to TF32, which has only fp16's digits, and
    torch does so to convolutions by default."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def computing_dtype(model: Any) -> Any:
    """In a finetune, fp32 weights may compute in half precision."""
    device = model.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else model.dtype


def not_finite(dtype: Any) -> str:
    remedy = {
        torch.float16: "Its numbers may have outgrown fp16: use --dtype bf16, or --dtype fp32.",
        torch.bfloat16: "Try --dtype fp32.",
    }.get(dtype, "Its weights may be damaged, or its training may have diverged.")
    return f"The model's output is NaN or infinite. {remedy}"


def saved_quantization(config: Any) -> tuple[str, int] | None:
    """The method by which a checkpoint was quantised, and its bits for each weight."""
    saved = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )
    if not saved:
        return None
    saved = saved if isinstance(saved, dict) else saved.to_dict()
    method = saved.get("quant_method", "bitsandbytes" if "load_in_8bit" in saved else "unnamed")
    group: dict[str, Any] = next(iter((saved.get("config_groups") or {}).values()), {})
    bits = saved.get("bits") or (group.get("weights") or {}).get("num_bits")
    four = saved.get("load_in_4bit") or "fp4" in method
    return str(getattr(method, "value", method)), int(bits or (4 if four else 8))


def quantization(quantize: str | None, dtype: str) -> dict[str, Any]:
    """Arguments for `from_pretrained` that quantise the weights as they load.

    In 8 bits, bitsandbytes picks its outliers from all the tokens that it reads together, so an
    item's scores depend on the others in its batch and in the prefix cache."""
    # In 8 bits it would log a warning for every matrix product.
    logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    if quantize is None:
        return {}
    if find_spec("bitsandbytes") is None:
        raise InputError(
            "--quantize needs bitsandbytes. In probedeck's folder, run `pip install '.[quantize]'`."
        )
    config = transformers.BitsAndBytesConfig(
        **{f"load_in_{quantize}": True},
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=DTYPES[dtype],
    )
    return {"quantization_config": config}


def linear_layers(model: Any) -> list[Any]:
    """All but the head."""
    head = model.get_output_embeddings()
    linear = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    return [each for each in model.modules() if isinstance(each, linear) and each is not head]


def quantizable(model: Any) -> tuple[int, int]:
    """How many weights lie in linear layers other than the head, and how many in stacked experts.

    bitsandbytes packs only the first, and gpt-oss's format only the second."""
    return (
        sum(layer.weight.numel() for layer in linear_layers(model)),
        sum(p.numel() for name, p in model.named_parameters() if "experts" in name and p.ndim == 3),
    )
