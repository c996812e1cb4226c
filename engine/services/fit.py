"""Whether a model fits on this machine's devices, told before its weights are downloaded."""

from itertools import accumulate
from typing import cast

from probedeck.engine.analysis.render.table import Table, column
from probedeck.engine.backends.devices import (
    BYTES_TO_TRAIN,
    Device,
    ModelSize,
    devices,
    gibibytes,
    weight_bytes,
)
from probedeck.engine.core.settings import Settings
from probedeck.engine.process.client import Engine
from probedeck.errors import InputError
from probedeck.store.store import Store

HEADROOM = 1.15
"""Room for batches. They shrink when memory runs out, so a little is enough."""
LORA_RANK = 16


def fit(store: Store, model: str, revision: str | None = None) -> Table:
    settings = Settings(model, device="cpu", revision=revision).checked()
    if settings.provider != "local":
        raise InputError(f"{model} runs on a server. Give a hub name or a folder.")
    weighed = cast(ModelSize, Engine(store).ask("weigh", settings))
    parameters, found, rows = weighed["parameters"], devices(), []
    for use, size in _uses(weighed).items():
        needed = int(size * HEADROOM)
        where = places_for(needed, found, may_spread=not use.startswith("finetuning"))
        rows.append({"use": use, "parameters": parameters, "bytes": needed, "devices": where})
    columns = [
        column("use"),
        column("bytes", gibibytes, "needs"),
        column("devices", lambda names: " or ".join(names) or "nothing", "fits on"),
    ]
    notes = [
        f"The weights and {HEADROOM - 1:.0%} more. Finetuning adds gradients and Adam for the "
        "weights that train, and computes a batch in as many parts as the rest of memory needs."
    ]
    title = f"{model}: {parameters:,} parameters"
    if weighed["bits"]:
        title += ", quantised to {bits} bits by {method}".format(**weighed)
    return Table(title, columns, rows, notes + list(map(str, found)))


def _uses(weighed: ModelSize) -> dict[str, int]:
    bits = weighed["bits"]
    uses = {"fp16 or bf16": weight_bytes(weighed, 2, bits), "fp32": weight_bytes(weighed, 4, bits)}
    trains, adapter = (
        weighed["kind"] != "masked",
        LORA_RANK * weighed["lora_width"] * BYTES_TO_TRAIN,
    )
    if trains and not bits:
        uses["finetuning"] = weighed["parameters"] * BYTES_TO_TRAIN
    if not bits:
        uses |= {f"--quantize {n}bit": weight_bytes(weighed, 2, n) for n in (8, 4)}
    if trains:
        lora = f"finetuning, --lora {LORA_RANK}"
        uses[f"{lora} in bf16"] = uses["fp16 or bf16"] + adapter
        if not bits:
            uses[f"{lora} --quantize 4bit"] = uses["--quantize 4bit"] + adapter
    return uses


def places_for(needed: int, found: list[Device], may_spread: bool) -> list[str]:
    """Values for `--device`: each that is enough alone, and the fewest GPUs that are together."""
    alone = [device.name for device in found if device.free >= needed]
    own = [device for device in found if not device.unified]
    roomiest = sorted(own, key=lambda device: (device.name == "cpu", -device.free))
    totals = accumulate(device.free for device in roomiest)
    count = next((count for count, total in enumerate(totals, 1) if total >= needed), 0)
    together = "+".join(device.name for device in roomiest[:count])
    return [together, *alone] if may_spread and count > 1 else alone
