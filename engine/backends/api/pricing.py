"""Prices, which are dated data that the user can edit."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from probedeck.engine.core.settings import PROVIDERS
from probedeck.errors import InputError
from probedeck.prompts.readers.textfile import read_typed
from probedeck.prompts.source import Source

# Price lists also quote dollars a token. Read as dollars a million, they would void a budget.
LEAST_PRICE, GREATEST_PRICE = 0.001, 1_000_000
_FORM = '"openai:NAME" = { input = 0.15, output = 0.60 }'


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
            if (misnamed := path.with_suffix(".toml.txt")).is_file():  # Notepad's and TextEdit's.
                raise InputError(f"{misnamed} would not be read. Rename it to {path.name}.")
            continue
        source = Source(str(path), read_typed(path))
        top = source.parse()
        for key in top:
            if ":" in key:
                raise source.error((key,), "put a line that says [prices] above this one.")
        source.expect_keys((), top, ["date", "prices"])
        for model, entry in source.expect(("prices",), top.get("prices", {}), dict).items():
            prices[model] = _price(source, model, entry, str(top.get("date") or "undated"))
    return prices


def _price(source: Source, model: str, entry: object, date: str) -> Price:
    path = ("prices", model)
    if model == "date":
        raise source.error(path, "move this line above [prices].")
    # No run could match another name, and it would go by a stale bundled price instead.
    if not re.fullmatch(rf"({'|'.join(PROVIDERS)}):\S(.*\S)?", model):
        raise source.error(path, f"name the model as --model does, as in {_FORM}.")
    table = source.expect(path, entry, dict)
    source.expect_keys(path, table, ["input", "output"])
    amounts = [table.get("input"), table.get("output")]
    numbers = [a for a in amounts if isinstance(a, int | float) and not isinstance(a, bool)]
    if len(numbers) < 2:
        raise source.error(path, f"write two bare numbers, as in {_FORM}.")
    for number in numbers:
        if number and not LEAST_PRICE <= number <= GREATEST_PRICE:
            raise source.error(
                path,
                f"write dollars per million tokens: 0, or {LEAST_PRICE} to {GREATEST_PRICE:,}.",
            )
    return Price(numbers[0], numbers[1], date)
