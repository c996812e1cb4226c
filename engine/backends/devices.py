"""The machine's devices and their free memory, found without loading torch."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TypedDict

BYTES_TO_TRAIN = 16
"""For each weight that trains: itself in fp32, its gradient, and Adam's two moments."""
_NO_MEMORY_OF_ITS_OWN = ("[N/A]", "[Not Supported]")
"""What nvidia-smi says of unified memory, and may say of a GPU that is divided."""


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"


class ModelSize(TypedDict):
    kind: str
    parameters: int
    quantizable: int
    lora_width: int
    """The weights that an adapter has for each unit of its rank."""
    method: str | None
    bits: int | None
    """How the checkpoint is quantised already."""


def weight_bytes(weighed: ModelSize, itemsize: int, bits: int | None) -> int:
    """Packed weights need about half a bit for scales."""
    packed = weighed["quantizable"] if bits else 0
    return int((weighed["parameters"] - packed) * itemsize + packed * ((bits or 0) + 0.5) / 8)


class Device(NamedTuple):
    name: str
    description: str
    free: int
    total: int
    uuid: str = ""
    unified: bool = False
    """Whether it is a GPU that has no memory but the CPU's."""

    def __str__(self) -> str:
        memory = f"{self.free / 2**30:.1f} of {gibibytes(self.total)} free"
        return f"{self.name}  {self.description}, {memory}"


def devices() -> list[Device]:
    import psutil

    memory = psutil.virtual_memory()
    cpu = Device("cpu", f"{os.cpu_count()} cores", memory.available, memory.total)
    return [*_gpus(cpu), cpu]


def users(found: list[Device]) -> dict[str, Counter[str]]:
    """For each device, the bytes that each user's processes hold on it."""
    import psutil

    held: dict[str, Counter[str]] = {device.name: Counter() for device in found}
    for process in psutil.process_iter(["username", "memory_info"]):
        if (user := process.info["username"]) and (memory := process.info["memory_info"]):
            # Mapped files, such as weights, count as free.
            held["cpu"][user] += memory.rss - getattr(memory, "shared", 0)
    gpus = {device.uuid: device.name for device in found if device.uuid}
    for uuid, pid, size in _query("compute-apps", "gpu_uuid,pid,used_memory") if gpus else ():
        owner = f"process {pid}"  # In a container, other users' processes cannot be looked up.
        with suppress(psutil.Error, ValueError):
            owner = psutil.Process(int(pid)).username()
        if uuid in gpus and size.isdigit():
            held[gpus[uuid]][owner] += int(size) << 20
    return held


def _smi(*arguments: str) -> str:
    try:
        command = ["nvidia-smi", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _query(what: str, columns: str) -> list[list[str]]:
    listing = _smi(f"--query-{what}={columns}", "--format=csv,noheader,nounits")
    rows = (line.split(", ") for line in listing.splitlines())
    return [row for row in rows if len(row) == len(columns.split(","))]


def _gpus(cpu: Device) -> Iterator[Device]:
    rows = _query("gpu", "index,uuid,name,memory.free,memory.total")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(row[0] for row in rows))
    if "MIG-" in visible:
        rows += _slices()
    for number, name in enumerate(visible.replace(",", " ").split()):
        named = [row for row in rows if name == row[0] or row[1].startswith(name)]
        if not named:  # CUDA ignores the rest of the list too.
            return
        _, uuid, model, free, total = named[0]
        if free.isdigit() and total.isdigit():
            yield Device(f"cuda:{number}", model, int(free) << 20, int(total) << 20, uuid)
        elif total in _NO_MEMORY_OF_ITS_OWN and not any(_slices()):
            shared = f"{model} with the CPU's memory"
            yield Device(f"cuda:{number}", shared, cpu.free, cpu.total, uuid, unified=True)


def _slices() -> Iterator[list[str]]:
    """The parts of GPUs divided by MIG. One listing has their names, another their memory."""
    from xml.etree import ElementTree

    report = ElementTree.Element("nothing")
    with suppress(ElementTree.ParseError):
        report = ElementTree.fromstring(_smi("-q", "-x"))
    for card, parent, lines in re.findall(
        r"GPU \d+: (.+) \(UUID: ([\w-]+)\)((?:\n .+)*)", _smi("-L")
    ):
        for profile, index, uuid in re.findall(r"(MIG \S+) +Device +(\d+): \(UUID: (\S+)\)", lines):
            memory = f"gpu[uuid='{parent}']//mig_device[index='{index}']/fb_memory_usage"
            sizes = (report.findtext(f"{memory}/{size}", "") for size in ("free", "total"))
            yield ["", uuid, f"{card} {profile}", *(size.removesuffix(" MiB") for size in sizes)]
