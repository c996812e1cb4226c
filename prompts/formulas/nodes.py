"""A parsed formula's pieces, and their values for one record."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, Protocol

from probedeck.errors import InputError
from probedeck.prompts.files.limits import MOST_TURNS
from probedeck.prompts.formulas.functions import FUNCTIONS, OPERATORS, as_number, known
from probedeck.prompts.item import Value
from probedeck.prompts.values.cells import parse_texts

Levels = Mapping[str, str]
"""A condition: for some factors, the level as it is spelled."""
Kind = Literal[
    "constant", "name", "function", "reading", "if", "loop", "condition", "aggregate", "turn"
]
Scale = Literal["rate", "change", "number"]
"""A rate lies between 0 and 1, and a change is a difference of rates."""
_ALL_FUNCTIONS = FUNCTIONS | OPERATORS
_UNITS = {"logp": "nats", "log_odds": "nats", "bits": "bits"}
_KEEP_SCALE = ("mean", "median", "min", "max")
_KEEP_UNIT = (*_KEEP_SCALE, "Add", "Sub", "USub", "UAdd", "abs", "sum", "sd", "range")


class Scope(Protocol):
    """What a formula is about. A value that is not known is None, and a ValueError objects."""

    def value(self, name: str) -> Any: ...

    def read(self, function: str, arguments: list[Value]) -> Any: ...

    def under(self, levels: Levels, together: bool) -> Sequence["Scope"]:
        """Its records in this condition: each by itself, or else together as one scope."""

    def at(self, turn: str) -> "Scope | None":
        """The same about one of the model's turns, if its template has that."""


class FormulaError(InputError):
    def __init__(self, problem: str, text: str, place: int) -> None:
        self.problem, self.place = problem, place
        start = max(0, place - 50)
        shown = "".join(c if c.isprintable() else " " for c in text[start : place + 25])
        super().__init__(f"{problem}\n    {shown}\n    {' ' * (place - start)}^")


@dataclass(frozen=True, eq=False)
class Node:
    kind: Kind
    name: Any
    """Of the column, the function, the turn or the loop's variable. For a constant, its value."""
    text: str
    place: int
    args: tuple["Node", ...] = ()
    options: Mapping[str, "Node"] = field(default_factory=dict)
    """An aggregate's `where`, `by` and `over`."""
    levels: Levels = field(default_factory=dict)
    """The condition that it is limited to."""

    def error(self, problem: str) -> FormulaError:
        return FormulaError(problem, self.text, self.place)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self.error(str(error)) from None

    @property
    def children(self) -> list["Node"]:
        return [*self.args, *self.options.values()]

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def aggregates(self) -> bool:
        return self.kind == "aggregate" or any(child.aggregates for child in self.children)

    @cached_property
    def compares(self) -> bool:
        """Whether it needs the records of several conditions at once."""
        is_own = self.kind == "condition" or (self.kind, self.name) == ("reading", "holds")
        return is_own or any(child.compares for child in self.children)

    @cached_property
    def pairs_repeats(self) -> bool:
        """Whether it takes a condition's truth or text, for which no mean can stand."""
        is_numeric = self.kind != "if" and (self.kind != "function" or bool(self.for_arrays))
        takes_means = is_numeric and not self.for_arrays.startswith("logical")
        return any(
            each.pairs_repeats
            or (each.kind == "condition" and not takes_means and not each.args[0].is_score)
            for each in self.children
        )

    @property
    def is_score(self) -> bool:
        return not self.is_test and any(each.kind == "reading" for each in self.walk())

    @property
    def is_grouped(self) -> bool:
        return self.group is not None

    @property
    def group(self) -> "Node | None":
        return self.options.get("by") or self.options.get("over")

    @cached_property
    def is_of_all(self) -> bool:
        """Whether it gives one value for a whole table."""
        if self.kind == "aggregate":
            return not self.is_grouped
        return self.aggregates and all(
            each.is_of_all or all(n.kind in ("constant", "function") for n in each.walk())
            for each in self.args
        )

    @cached_property
    def reduced(self) -> list["Node"]:
        """The aggregates with `by=` that its arguments are made of."""
        inner = (
            [n] if "by" in n.options else [] if n.kind == "aggregate" else n.reduced
            for n in self.args
        )
        return [node for nodes in inner for node in nodes]

    @property
    def for_arrays(self) -> str:
        return _ALL_FUNCTIONS[self.name].for_arrays if self.kind == "function" else ""

    @cached_property
    def is_test(self) -> bool:
        match self.kind:
            case "function":
                return _ALL_FUNCTIONS[self.name].is_test
            case "constant":
                return isinstance(self.name, bool | None)
            case "turn":
                return self.args[0].is_test
            case "if":
                return all(branch.is_test for branch in self.args[1:])
            case "name":
                return bool(self.name == "model_correct")
            case "reading":
                return self.name in ("accepted", "holds")
        return self.kind == "loop"

    @cached_property
    def scale(self) -> Scale:
        if self.is_test or (self.kind, self.name) == ("reading", "share"):
            return "rate"
        scales = {each.scale for each in self.args}
        if (self.kind, self.name) == ("function", "Sub") and "number" not in scales:
            return "change"
        keeps = self.kind in ("condition", "turn") or self.name in _KEEP_SCALE
        return scales.pop() if keeps and len(scales) == 1 else "number"

    @cached_property
    def unit(self) -> str:
        """Known where it only adds, subtracts and summarises log-probabilities, or surprisals."""
        if self.kind in ("reading", "name"):
            return (
                _UNITS.get(self.name, "") if self.kind == "reading" or self.name == "bits" else ""
            )
        units = {each.unit for each in self.args if each.kind != "constant"}
        keeps = self.kind in ("condition", "turn") or self.name in _KEEP_UNIT
        return units.pop() if keeps and len(units) == 1 else ""

    def evaluate(self, scope: Scope) -> Any:
        try:
            match self.kind:
                case "constant":
                    return self.name
                case "name":
                    return scope.value(self.name)
                case "function" | "reading":
                    return self.apply(scope, [each.evaluate(scope) for each in self.args])
                case "if":
                    test, yes, no = self.args
                    holds = test.number(test.evaluate(scope))
                    return None if holds is None else (yes if holds else no).evaluate(scope)
                case "loop":
                    return self._loop(scope)
                case "condition":
                    return self._in_condition(scope)
                case "turn":
                    turn = scope.at(self.name)
                    return None if turn is None else self.args[0].evaluate(turn)
        except ValueError as error:
            raise self.error(str(error)) from None
        for child in self.children:  # One record gives an aggregate no value, but shows mistakes.
            child.evaluate(scope)
        return None

    def number(self, value: object) -> float | None:
        try:
            return as_number(value)
        except ValueError as error:
            raise self.error(str(error)) from None

    def as_filter(self) -> "Node":
        """It takes a record if one side of an `or` holds, though the other be missing."""
        if self.kind == "if":
            return replace(self, args=(self.args[0], *(each.as_filter() for each in self.args[1:])))
        if self.kind != "function" or self.name not in ("And", "Or"):
            return self
        sides = (replace(self, name="Holds", args=(each.as_filter(),)) for each in self.args)
        return replace(self, args=tuple(sides))

    def apply(self, scope: Scope, values: Sequence[Any]) -> Any:
        """The value of a function, a reading or an `if`, given those of its arguments."""
        blamed = self
        try:
            if self.kind == "reading":
                return None if None in values else scope.read(self.name, list(values))
            if self.kind == "if":
                holds = self.args[0].number(values[0])
                return None if holds is None else values[1 if holds else 2]
            function, taken = _ALL_FUNCTIONS[self.name], list[Any]()
            if function.takes is None:
                return function.compute(*values)
            for value in values:
                blamed = self.args[len(taken)]
                taken.append(function.takes(value))
            blamed = self
            return None if any(each is None for each in taken) else function.compute(*taken)
        except ValueError as error:
            raise blamed.error(str(error)) from None

    def _loop(self, scope: Scope) -> bool | None:
        """`any(test for name in listed)`. One test that holds settles it."""
        listed, test = self.args
        if (whole := known(listed.evaluate(scope))) is None:
            return None
        turn, found = _Turn(scope, self.name), set()
        for turn.element in whole if isinstance(whole, list | dict) else parse_texts(whole):
            turn.count()
            found.add(test.number(test.evaluate(turn)))
        return True if any(found) else None if None in found else False

    def _in_condition(self, scope: Scope) -> Any:
        """Where several records fit, as repeats do, it stands for their mean."""
        (inner,) = self.args
        values = [known(inner.evaluate(each)) for each in scope.under(self.levels, inner.compares)]
        values = [value for value in values if value is not None]
        if all(value == values[0] for value in values):
            return values[0] if values else None
        numbers = [number for number in map(inner.number, values) if number is not None]
        return fmean(numbers) if numbers else None


class _Turn:
    """A scope in which a loop's variable has a value."""

    def __init__(self, outer: Scope, name: str) -> None:
        self.outer, self.name, self.turns = outer, name, 0
        self.element: Any = None
        self.read, self.under = outer.read, outer.under

    def value(self, name: str) -> Any:
        return self.element if name == self.name else self.outer.value(name)

    def at(self, turn: str) -> Scope | None:
        if (outer := self.outer.at(turn)) is None:
            return None
        same = _Turn(outer, self.name)
        same.element = self.element
        return same

    def count(self) -> None:
        self.turns += 1
        if isinstance(self.outer, _Turn):
            self.outer.count()
        elif self.turns > MOST_TURNS:
            raise ValueError(f"this takes over {MOST_TURNS:,} steps for one record. Simplify it.")
