"""Prices, what a call can cost and did cost, and the purse that keeps calls within a budget."""

import math
import os
import re
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.chat import SWITCHES
from probedeck.engine.core.settings import DEFAULT_THINKING_TOKENS, PROVIDERS, Settings
from probedeck.errors import InputError, Paused
from probedeck.prompts.files.text import read_typed
from probedeck.prompts.files.toml_source import Source

if TYPE_CHECKING:  # Every command imports this file, and pydantic is slow to load.
    from probedeck.engine.backends.api.replies import Reply

# Price lists also quote dollars a token. Read as dollars a million, they would void a budget.
LEAST_PRICE, GREATEST_PRICE = 0.001, 1_000_000
_FORM = '"openai:NAME" = { input = 0.15, output = 0.60 }'
CACHE_WRITE_FACTOR = 1.25
"""What OpenAI and Anthropic charge for the input that they write to their cache."""
LONG_PROMPT_TOKENS, LONG_PROMPT_FACTOR = 200_000, 2
"""Providers charge up to twice as much for a call whose prompt is longer."""
_STANDARD_TIERS = ("", "auto", "default", "standard", "on_demand", "flex")
"""None of these costs more than the listed price."""
CHAT_OVERHEAD_TOKENS, TURN_OVERHEAD_TOKENS = 64, 16
"""What a chat template may add to a prompt, and to each earlier turn."""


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
        raise source.error(path, f"name the model as you do for a run, as in {_FORM}.")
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


@dataclass
class Usage:
    input: int = 0
    output: int = 0
    dollars: float = 0.0


def is_asked_to_think(settings: Settings) -> bool:
    if settings.mode == "score" or settings.thinking == "off":
        return False
    switched_on = any((settings.template_args or {}).get(name) for name in SWITCHES)
    effort = settings.reasoning_effort not in (None, "none")
    return bool(settings.thinking == "on" or settings.thinking_tokens or effort or switched_on)


def output_limit(settings: Settings, thinks: bool = False) -> int:
    """A server has one limit for thinking and answer. `thinks` says that a model does unasked."""
    thinks = thinks and settings.mode == "generate" and settings.thinking != "off"
    room = settings.thinking_tokens or DEFAULT_THINKING_TOKENS
    return (settings.max_new_tokens or 0) + (room if thinks or is_asked_to_think(settings) else 0)


def most_tokens(request: Request, settings: Settings) -> Usage:
    """The most that one call can be billed for: no token is shorter than a byte."""
    texts = [request.flat, max(request.texts, key=len, default="")]
    texts.append(str(settings.request_fields or ""))  # Tools and schemas join the prompt.
    marks = CHAT_OVERHEAD_TOKENS + TURN_OVERHEAD_TOKENS * len(request.earlier)
    return Usage(len("".join(texts).encode()) + marks, output_limit(settings))


def asked_tier(settings: Settings) -> str:
    return str((settings.request_fields or {}).get("service_tier") or "")


class Purse:
    """Shared by a run's threads. `settings.budget` is what is left to spend."""

    def __init__(self, settings: Settings, channel: Channel | None = None) -> None:
        self._price = Price(**settings.price) if settings.price else Price(0, 0, "")
        self._model, self._channel = settings.model, channel or Channel()
        self._left = math.inf if settings.budget is None else settings.budget
        self._asked = self._price.factor(asked_tier(settings)) or 1.0
        # An account can have priority as its default, which only a reply shows.
        self._guess = self._asked if asked_tier(settings) else self._price.factor("priority") or 1.0
        self._markup = 0.0
        """The most that a reply has cost, in standard prices."""
        self._problem: str | None = None
        self._calls = 0
        self._changed = threading.Condition()

    def likely(self, read: float, written: float) -> float:
        return self._price.cost(read, written) * self._asked

    def worst(self, most: Usage) -> float:
        return self._price.cost(most.input, most.output, most.input) * (self._markup or self._guess)

    def reserve(self, most: Usage) -> float:
        """Set aside the most that a call could cost, waiting for others to give some back."""
        with self._changed:
            self._changed.wait_for(lambda: self.worst(most) <= self._left or not self._calls)
            if self._problem and self._left < math.inf:
                raise Paused(self._problem)
            if (amount := self.worst(most)) > max(self._left, 0):
                raise Paused(
                    "The budget does not cover another request. To go on, give a larger one: "
                    "`probedeck resume RUN --budget USD`."
                )
            self._left -= amount
            self._calls += 1
            return amount

    def settle(self, reserved: float, most: Usage, reply: "Reply | None", usage: Usage) -> None:
        """Add a call to `usage`. With no word on its tokens, as after a time-out, it is `most`."""
        read, written = most.input, most.output
        with self._changed:
            dollars = reserved if most.input else 0.0
            if reply and reply.usage.prompt_tokens is not None:
                read = reply.usage.prompt_tokens
                if reply.usage.completion_tokens is not None:
                    written = reply.usage.completion_tokens
                dollars = self._billed(reply, read, written)
            self._left += reserved - dollars
            self._calls -= 1
            self._changed.notify_all()
        usage.input += read
        usage.output += written
        usage.dollars += dollars
        if dollars:
            self._channel.send({"dollars": dollars})

    def _billed(self, reply: "Reply", read: int, written: int) -> float:
        writes = reply.usage.prompt_tokens_details.cache_write_tokens
        if not (standard := self._price.cost(read, written, writes)):
            return 0.0
        factor = self._price.factor(reply.service_tier) if reply.service_tier else self._asked
        if factor is None:
            self._problem = f"{unknown_tier(self._model, reply.service_tier)} Then resume."
        stated = reply.usage.cost if isinstance(reply.usage.cost, int | float) else 0.0
        dollars = max(standard * (factor or self._asked), stated)
        self._markup = max(self._markup, self._asked, dollars / standard)
        return dollars
