"""Whether a model fits on this machine's devices, told before its weights are downloaded."""

from itertools import accumulate

from probedeck.engine.analysis.table import Table, column
from probedeck.engine.devices import Device, devices, gibibytes
from probedeck.engine.process.client import Engine
from probedeck.engine.settings import Settings
from probedeck.errors import InputError
from probedeck.store.store import Store

HEADROOM = 1.15
"""Room for batches. They shrink when memory runs out, so a little is enough."""
BYTES_PER_PARAMETER = {"fp16 or bf16": 2, "fp32": 4, "finetuning": 16}


def fit(store: Store, model: str, revision: str | None = None) -> Table:
    settings = Settings(model, device="cpu", revision=revision).checked()
    if settings.provider != "local":
        raise InputError(f"{model} runs on a server. Give a hub name or a folder.")
    weighed = Engine(store).call("weigh", settings=settings.to_doc())
    parameters, found, rows = weighed["parameters"], devices(), []
    for use, size in BYTES_PER_PARAMETER.items():
        if use == "finetuning" and weighed["kind"] != "seq2seq":
            continue
        needed = int(parameters * size * HEADROOM)
        where = places_for(needed, found, may_spread=use != "finetuning")
        rows.append({"use": use, "parameters": parameters, "bytes": needed, "devices": where})
    columns = [
        column("use"),
        column("bytes", gibibytes, "needs"),
        column("devices", lambda names: " or ".join(names) or "nothing", "fits on"),
    ]
    notes = [f"The weights and {HEADROOM - 1:.0%} more; finetuning adds gradients and Adam."]
    return Table(
        f"{model}: {parameters:,} parameters", columns, rows, notes + list(map(str, found))
    )


def places_for(needed: int, found: list[Device], may_spread: bool) -> list[str]:
    """Values for `--device`: each that is enough alone, and the fewest GPUs that are together."""
    alone = [device.name for device in found if device.free >= needed]
    roomiest = sorted(found, key=lambda device: (device.name == "cpu", -device.free))
    totals = accumulate(device.free for device in roomiest)
    count = next((count for count, total in enumerate(totals, 1) if total >= needed), 0)
    together = "+".join(device.name for device in roomiest[:count])
    return [together] * (may_spread and count > 1) + alone
