"""What client, supervisor and worker agree on: one JSON object a line, and where to meet."""

import os
import sys
from pathlib import Path

import orjson

from probedeck import version
from probedeck.errors import DeviceError, InputError, Paused, ProbedeckError, StoreError
from probedeck.store.files import Doc
from probedeck.store.store import Store

VERSION = version.__version__
SHUTDOWN_SECONDS = 120.0
"""How long runs get to finish their batch, or save a checkpoint, when the engine stops."""
LONGEST_MESSAGE = 1 << 28
WORKER_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As nvidia-smi numbers them.
    # oneDNN keeps code for each shape of batch, and few shapes come twice.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
    # glibc would hand each large tensor back to the system and fault it in again, page by page.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
_PATH_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH", "XDG_CACHE_HOME", "NLTK_DATA")


def pack(message: Doc) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)


def pack_error(error: ProbedeckError) -> Doc:
    return {"error": str(error), "class": type(error).__name__}


def unpack_error(message: Doc) -> ProbedeckError:
    classes = {kind.__name__: kind for kind in (DeviceError, InputError, Paused, StoreError)}
    return classes.get(message.get("class", ""), ProbedeckError)(message["error"])


def lock_path(store: Store) -> Path:
    return store.path / "engine.lock"


def address_path(store: Store) -> Path:
    return store.path / "engine.json"


def log_path(store: Store) -> Path:
    return store.path / "engine.log"


def module_command(name: str) -> list[str]:
    # -P keeps the working folder off the path: it may hold the user's own engine.py.
    return [sys.executable, "-P", "-m", f"probedeck.engine.process.{name}"]


def shell_environment() -> dict[str, str]:
    """This shell's environment, made fit for a process that starts in another folder."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if (name + value).encode(errors="replace").decode() == name + value
    }
    for name in _PATH_VARIABLES:
        if environment.get(name):
            environment[name] = os.path.abspath(os.path.expanduser(environment[name]))
    paths = [os.path.abspath(p) for p in environment.get("PYTHONPATH", "").split(os.pathsep) if p]
    home = Path(version.__file__).parent.parent
    if not home.name.endswith("-packages") and str(home) not in paths:
        paths.append(str(home))
    return {**environment, "PYTHONPATH": os.pathsep.join(paths)}


def without_secrets(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.endswith("_API_KEY")}
