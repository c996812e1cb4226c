"""The devices as torch sees them, and whether a model fits on them."""

import ctypes
import gc
from contextlib import suppress
from typing import Any

import psutil
import torch

from probedeck.engine.backends.devices import gibibytes
from probedeck.errors import DeviceError, InputError

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
FOR_WEIGHTS = 0.9
"""The share of each device's free memory that a spread model may fill. Batches need the rest."""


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


def check_fit(model: str, size: int, device: str) -> None:
    free = sum(map(free_memory, device.split("+")))
    if size > free * (FOR_WEIGHTS if "+" in device else 1):
        raise DeviceError(
            f"The weights of {model} take {gibibytes(size)}, and {device} has "
            f"{gibibytes(free)} free, so it was not loaded. Free the device and resume, or "
            f"see `probedeck fit {model}` for a --dtype or --device that fits."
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
