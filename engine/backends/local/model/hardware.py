"""The devices as torch sees them, and how their memory is shared out."""

import ctypes
import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

from probedeck.engine.backends.devices import gibibytes
from probedeck.engine.core.settings import BATCH_SIZE
from probedeck.errors import DeviceError, InputError

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
FOR_WEIGHTS = 0.9
"""The share of each device's free memory that a spread model may fill. Batches need the rest."""
FOR_A_BATCH, FOR_PREFIXES = 0.25, 0.25
"""Shares of the memory that the weights leave."""
ENOUGH_TOKENS = {"cpu": 2560, "mps": 8192, "cuda": 32768}
"""In a batch of the default size. More would be no faster, and would keep a try waiting."""
SMALLEST_CACHE = 1 << 28
T = TypeVar("T")


def pick_device(name: str) -> str:
    """The device, or several joined by a plus, checked."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return "+".join(map(_checked, name.split("+")))


def _checked(name: str) -> str:
    if name.startswith("cuda"):
        index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
        if index >= count:
            raise InputError(
                f"There is no device {name}: torch {torch.__version__} sees {count} GPUs. "
                "Check CUDA_VISIBLE_DEVICES and the torch build, or use --device cpu."
            )
        return f"cuda:{index}"
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("There is no mps device here. Use --device cpu.")
    return name


def free_memory(device: str) -> int:
    if device.startswith("cuda") and not _shares_memory(device):
        return int(torch.cuda.mem_get_info(device)[0])
    return int(psutil.virtual_memory().available)


def _shares_memory(gpu: str) -> bool:
    """With the CPU. CUDA then counts the file cache as used, and with it any downloaded weights."""
    return torch.cuda.is_available() and bool(torch.cuda.get_device_properties(gpu).is_integrated)


def check_fit(what_takes: str, size: int, device: str, remedy: str) -> None:
    free = sum(map(free_memory, device.split("+")))
    if size > free * (FOR_WEIGHTS if "+" in device else 1):
        raise DeviceError(
            f"{what_takes} {gibibytes(size)}, and {device} has {gibibytes(free)} free, so it was "
            f"not loaded. Free the device and resume, or {remedy}."
        )


def placement(device: str) -> dict[str, Any]:
    """Arguments for `from_pretrained`, by which accelerate lays a model out over devices."""
    if "+" not in device:
        return {"device_map": None if device == "cpu" else device}
    room = {
        name if name == "cpu" else int(name.partition(":")[2]): int(FOR_WEIGHTS * free_memory(name))
        for name in device.split("+")
    }
    return {"device_map": "auto", "max_memory": room}


def spare_memory(model: Any) -> int:
    """On the fullest of the model's devices."""
    placed = getattr(model, "hf_device_map", {}).values()
    gpus = {torch.device(each) for each in placed if each not in ("cpu", "disk")}
    return min(map(_spare, gpus or [model.device]))


def _spare(device: Any) -> int:
    if device.type != "cuda":
        return free_memory(device.type)
    # torch keeps what it has freed, and the driver counts that as used.
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free_memory(str(device)) + int(kept)


class Room(NamedTuple):
    """What one batch may hold."""

    tokens: int
    scored: int
    """Tokens whose logits are wanted."""


def batch_room(model: Any, size: int) -> Room:
    """A `size` below the default shrinks it, as is needed once memory has run out."""
    config, scale = model.config.get_text_config(), size / BATCH_SIZE
    spare = FOR_A_BATCH * spare_memory(model) * min(1, scale)
    # One layer's widest moment, and every layer's keys and values.
    numbers = 32 + 2 * getattr(config, "num_hidden_layers", 32)
    token_bytes = numbers * getattr(config, "hidden_size", 1024) * model.dtype.itemsize
    enough = ENOUGH_TOKENS.get(model.device.type, ENOUGH_TOKENS["cpu"]) * scale
    logit_bytes = 8 * getattr(config, "vocab_size", 1)
    return Room(*(int(min(spare / each, enough)) for each in (token_bytes, logit_bytes)))


def prefix_tokens(model: Any, token_bytes: int) -> int:
    """Tied to the weights' size too, so that memory stays flat however many items there are."""
    ample = max(SMALLEST_CACHE, 1.5 * model.get_memory_footprint())
    return int(min(ample, FOR_PREFIXES * spare_memory(model))) // token_bytes


def trim_heap() -> None:
    """Batches of changing sizes leave holes in glibc's heap, which it keeps unless it is told."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def release_memory() -> None:
    gc.collect()
    trim_heap()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY)
    )


def if_it_fits(work: Callable[..., T], *arguments: Any) -> T | None:
    """None if memory ran out. By then the traceback has let go of the work's tensors."""
    try:
        return work(*arguments)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return None
