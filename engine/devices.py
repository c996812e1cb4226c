"""The machine's devices and their free memory, found without loading torch."""

import os
import subprocess
from typing import NamedTuple


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"


class Device(NamedTuple):
    name: str
    description: str
    free: int
    total: int

    def __str__(self) -> str:
        memory = f"{self.free / 2**30:.1f} of {gibibytes(self.total)} free"
        return f"{self.name}  {self.description}, {memory}"


def devices() -> list[Device]:
    import psutil

    memory = psutil.virtual_memory()
    return [*_gpus(), Device("cpu", f"{os.cpu_count()} cores", memory.available, memory.total)]


def _gpus() -> list[Device]:
    query = [
        "--query-gpu=index,uuid,name,memory.free,memory.total",
        "--format=csv,noheader,nounits",
    ]
    try:
        listing = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, text=True, timeout=10
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = [row for line in listing.splitlines() if len(row := line.split(", ")) == 5]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(row[0] for row in rows))
    chosen = [
        row
        for name in filter(None, map(str.strip, visible.split(",")))
        for row in rows
        if name == row[0] or row[1].startswith(name)
    ]
    return [
        Device(f"cuda:{number}", row[2], int(row[3]) << 20, int(row[4]) << 20)
        for number, row in enumerate(chosen)
        if row[3].isdigit() and row[4].isdigit()
    ]
