"""What a run says of its precision."""

import math

from probedeck.engine.core.settings import TOLERABLE_ERROR
from probedeck.store.run import ModelFacts


def describe_rounding(model: ModelFacts) -> str | None:
    """None if nothing was measured."""
    if not (found := model.get("rounding")):
        return None
    dtype, other = found["dtype"], "fp32" if found["against"] == "fp32" else "itself"
    said = f"On a sample of the items, {dtype} overflowed"
    if "mean" in found:
        said = (
            f"On {found['tokens']:,} tokens of the items, {dtype} differed from {other} by "
            f"{found['mean']:g} nats on average and {found['largest']:g} at most"
        )
    if model["dtype"] != dtype:
        return f"{said}, so the run computed in {model['dtype']}."
    if rescored := model.get("rescored"):
        items = "1 item was" if rescored == 1 else f"{rescored:,} items were"
        return f"{said}. {items} done again in fp32."
    return f"{said}."


def too_rough(model: ModelFacts) -> str | None:
    """A warning, where the precision was not probedeck's to choose."""
    found = model.get("rounding")
    if not found or model.get("half") or found.get("mean", math.inf) < TOLERABLE_ERROR:
        return None
    exact = found["against"] == "fp32"
    remedy = "Use --dtype half to get fp32's answers." if exact else "Close calls are marked."
    return f"{describe_rounding(model)} That can change answers. {remedy}"
