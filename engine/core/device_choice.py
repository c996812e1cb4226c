"""Where a job may run: the meaning of `--device`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from probedeck.errors import InputError

MOST_PLACES = 256
NO_DEVICE = "none"
"""The kind of place that a job has to itself, since it needs no device."""
HIDDEN = "cuda:-1/"
"""Starts the name of a GPU beyond CUDA_VISIBLE_DEVICES. To CUDA, -1 means none."""
_DEVICE = re.compile(r"(?:(cpu|cuda|ray):)?([0-9]{1,4})(?:-([0-9]{1,4}))?|(auto|cpu|cuda|mps|ray)")


@dataclass(frozen=True)
class Place:
    """The devices that hold one copy of a model."""

    devices: tuple[str, ...]

    def __str__(self) -> str:
        return "+".join(self.devices)

    @property
    def kind(self) -> str:
        return self.devices[0].partition(":")[0]

    @property
    def seen_by_worker(self) -> str:
        """A Ray worker takes the device that the cluster gives it."""
        return {"ray": "auto", "cpu": "cpu", NO_DEVICE: "cpu"}.get(self.kind, str(self))

    def physical(self, environment: Mapping[str, str]) -> "Place":
        """The same place in any shell, as far as can be told without torch."""
        return Place(tuple(_physical(device, environment) for device in self.devices))

    def overlaps(self, other: "Place") -> bool:
        return not set(self.devices).isdisjoint(other.devices)


def parse_places(text: str) -> list[Place]:
    """A comma separates copies of the model, and a plus joins the devices of one copy."""
    places: list[Place] = []
    kind = ""
    for copy in text.lower().split(","):
        parts: list[str] = []
        for part in copy.split("+"):
            match = _DEVICE.fullmatch(part.strip())
            if not match or not (kind := match[1] or match[4] or kind):
                raise _refusal(text, f"{part!r} is not a device")
            last = match[3] or match[2]
            numbers = range(int(match[2]), int(last) + 1) if match[2] else [0]
            if not numbers or (match[2] and kind in ("auto", "mps")):
                raise _refusal(text, f"{part!r} is not a device")
            numbered = match[2] or kind in ("cuda", "ray")
            parts += [f"{kind}:{number}" if numbered else kind for number in numbers]
        places += [Place(tuple(parts))] if "+" in copy else [Place((part,)) for part in parts]
    _check_together(text, places)
    return places


def _check_together(text: str, places: list[Place]) -> None:
    devices = [device for place in places for device in place.devices]
    if len(devices) > MOST_PLACES:
        raise _refusal(text, f"the limit is {MOST_PLACES} devices")
    if len(set(devices)) < len(devices):
        raise _refusal(text, "it names a device twice")
    if len({place.kind for place in places}) > 1:
        raise _refusal(text, "one run never mixes kinds of device")
    for *first, last in (place.devices for place in places if len(place.devices) > 1):
        if not all(
            each.startswith("cuda") for each in (first if last == "cpu" else [*first, last])
        ):
            raise _refusal(text, "a plus joins GPUs, with cpu last if at all")


def _refusal(text: str, cause: str) -> InputError:
    return InputError(
        f"Cannot use --device {text}: {cause}. Write auto, cpu, mps, cuda:N or ray; cuda:0,1 or "
        "ray:0-7 to split the run; or cuda:0+1 to spread a large model."
    )


def _physical(device: str, environment: Mapping[str, str]) -> str:
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if device == "auto":
        has_gpu = os.path.exists("/dev/nvidiactl") and visible not in ("", "-1")
        device = "cuda:0" if has_gpu else "cpu"
    if not device.startswith("cuda"):
        return device
    index = int(device.partition(":")[2])
    if visible is None:
        return device
    names = visible.replace(",", " ").split()
    return f"cuda:{names[index]}" if index < len(names) else f"{HIDDEN}{index}"
