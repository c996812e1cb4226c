"""What client, supervisor and worker agree on: one JSON value a line, and where to meet."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Required, TypedDict

import orjson

from probedeck import version
from probedeck.engine.core.backend import Event, Request
from probedeck.engine.core.settings import Settings
from probedeck.errors import DeviceError, InputError, Paused, ProbedeckError, StoreError
from probedeck.store.run import ModelFacts, Status
from probedeck.store.store import Store
from probedeck.store.upgrade import ENGINE_LOCK

VERSION = f"{version.__version__} (protocol 2)"
"""Both ends must have the same. The number changes with the messages, between releases too."""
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

Question = Literal["inspect", "stream", "weigh"]
"""The tasks that a client may set, whose answers are not stored."""
Operation = Question | Literal["identify", "measure", "load", "answer", "retest", "train", "go-on"]
STOP, STORED = b'"stop"\n', b'"stored"\n'
"""What the supervisor can tell a worker during a task."""


@dataclass
class Task:
    """From the supervisor to a worker."""

    op: Operation
    settings: Settings
    requests: list[Request] = field(default_factory=list)
    folder: str = ""
    """Of the finetune to train."""
    began_with: ModelFacts = field(default_factory=ModelFacts)
    """What was known of a finetune's model when it began, or the precision that a run keeps to."""
    stop: bool = False
    """Whether training that goes on is to save and stop."""

    @classmethod
    def from_json(cls, given: Any) -> "Task":
        requests = [Request(**each) for each in given["requests"]]
        return cls(**given | {"settings": Settings(**given["settings"]), "requests": requests})


class Command(TypedDict, total=False):
    """From a client to the supervisor. In every version, `status` and `shutdown` keep their form
    and their bare answers, so that any client can end any engine."""

    op: Required[Literal["status", "shutdown", "submit", "ask", "halt", "queue", "move"]]
    version: str
    environment: dict[str, str]
    task: Task
    run: str
    status: Status
    position: int


class Reply(Event, total=False):
    """A task or a command brings any number of events, and then a value or an error."""

    value: Any
    error: str
    error_class: str


class WorkerLost(ProbedeckError):
    """The worker died or crashed, and the run can be resumed on a new one."""


def pack(message: object) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)


def failure(error: ProbedeckError) -> Reply:
    return {"error": str(error), "error_class": type(error).__name__}


def unpack(line: bytes) -> Reply:
    """Raises the error that the line tells of, if any."""
    reply: Reply = orjson.loads(line)
    if "error" in reply:
        classes = {c.__name__: c for c in (DeviceError, InputError, Paused, StoreError, WorkerLost)}
        raise classes.get(reply.get("error_class", ""), ProbedeckError)(reply["error"])
    return reply


def lock_path(store: Store) -> Path:
    return store.path / ENGINE_LOCK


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
