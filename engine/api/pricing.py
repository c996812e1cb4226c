"""Prices, which are dated data that the user can edit."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from probedeck.prompts.source import Source
from probedeck.prompts.textfile import read_text


@dataclass(frozen=True)
class Price:
    input: float
    output: float
    date: str

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


def user_prices_path() -> Path:
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(config_home) / "probedeck" / "prices.toml"


def read_prices() -> dict[str, Price]:
    prices = {}
    for path in (Path(__file__).with_name("prices.toml"), user_prices_path()):
        if not path.is_file():
            continue
        source = Source(str(path), read_text(path))
        top = source.parse()
        source.expect_keys((), top, ["date", "prices"])
        for model, entry in source.expect(("prices",), top.get("prices", {}), dict).items():
            amounts = [
                source.expect(("prices", model), entry, dict).get(k) for k in ("input", "output")
            ]
            numbers = [a for a in amounts if isinstance(a, int | float) and 0 <= a < math.inf]
            if len(numbers) < 2:
                raise source.error(("prices", model), "write { input = 0.15, output = 0.60 }.")
            prices[model] = Price(numbers[0], numbers[1], str(top.get("date", "undated")))
    return prices
