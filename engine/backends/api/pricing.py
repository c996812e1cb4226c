"""Prices, which are dated data that the user can edit."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from probedeck.engine.core.settings import PROVIDERS
from probedeck.errors import InputError
from probedeck.prompts.files.source import Source
from probedeck.prompts.files.text import read_typed

# Price lists also quote dollars a token. Read as dollars a million, they would void a budget.
LEAST_PRICE, GREATEST_PRICE = 0.001, 1_000_000
_FORM = '"openai:NAME" = { input = 0.15, output = 0.60 }'
CACHE_WRITE_FACTOR = 1.25
"""What OpenAI and Anthropic charge for the input that they write to their cache."""
LONG_PROMPT_TOKENS, LONG_PROMPT_FACTOR = 200_000, 2
"""Providers charge up to twice as much for a call whose prompt is longer."""
_STANDARD_TIERS = ("", "auto", "default", "standard", "on_demand", "flex")
"""None of these costs more than the listed price."""


@dataclass(frozen=True)
class Price:
    input: float
    output: float
    date: str
    tiers: dict[str, float] = field(default_factory=dict)

    def cost(self, read: float, written: float, cache_writes: float = 0) -> float:
        """Of one call, at the standard tier. Discounts are left out."""
        surcharged = read + cache_writes * (CACHE_WRITE_FACTOR - 1)
        dollars = (surcharged * self.input + written * self.output) / 1e6
        return dollars * LONG_PROMPT_FACTOR if read > LONG_PROMPT_TOKENS else dollars

    def factor(self, tier: str) -> float | None:
        """How many times the listed price a service tier costs, if that is known."""
        known = dict.fromkeys(_STANDARD_TIERS, 1.0) | self.tiers
        return known.get(tier, known.get("priority") if tier == "fast" else None)


def unknown_tier(model: str, tier: str) -> str:
    return (
        f"The price of {model} at the service tier {tier} is unknown, so a budget cannot be kept. "
        f"Say how many times as much it costs, under [prices] in {user_prices_path()}: "
        f'"{model}" = {{ input = …, output = …, tiers = {{ {tier} = … }} }}.'
    )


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
    source.expect_keys(path, table, ["input", "output", "tiers"])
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
    tiers = source.expect((*path, "tiers"), table.get("tiers", {}), dict)
    if not all(type(factor) in (int, float) and 0 < factor < 1000 for factor in tiers.values()):
        raise source.error(path, "give each tier a factor, as in tiers = { priority = 2 }.")
    return Price(numbers[0], numbers[1], date, tiers)
