"""Choosing items: filters on factors, and the seeded order that samples are taken from."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import TypeVar

from probedeck.errors import InputError, suggest
from probedeck.prompts.item import Factors, Value, spell

Where = dict[str, list[str]]
Levels = Mapping[str, Collection[Value]]
Offered = tuple[Sequence[str], str | None]
"""An item's options and its gold."""
T = TypeVar("T")
K = TypeVar("K")
_TRUTHS = {"yes": "true", "no": "false"}
_MARKS = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|[=<>!]=(?=.)|[][(),=]""")


@dataclass(frozen=True)
class Selection:
    template: str | None = None
    where: Where = field(default_factory=dict)
    sample: int | None = None
    seed: int = 0
    balance: bool = False
    """Drop items until each gold is equally common."""

    def __post_init__(self) -> None:
        # NumPy's integers cannot be stored.
        object.__setattr__(self, "sample", None if self.sample is None else int(self.sample))
        object.__setattr__(self, "seed", int(self.seed))


def parse_where(clauses: Iterable[str]) -> Where:
    """Read `factor=a,b` clauses, of which two on one factor add up. Any other clause is a formula,
    which is a column whose wanted level is true."""
    where: Where = {}
    for clause in clauses:
        sign = next((each for each in _outside(clause) if each[0] == "="), None)
        name, values = (clause[: sign.start()], clause[sign.end() :]) if sign else (clause, "true")
        if not name.strip():
            raise InputError(f"Cannot read the filter {clause!r}. Write FACTOR=VALUE[,VALUE…].")
        where.setdefault(name.strip(), []).append(values)
    return where


def parse_names(text: str) -> list[str]:
    """Columns or formulas, with commas between them."""
    commas = [each.start() for each in _outside(text) if each[0] == ","]
    names = (text[start + 1 : end].strip() for start, end in pairwise([-1, *commas, len(text)]))
    return list(filter(None, names))


def _outside(text: str) -> Iterator[re.Match[str]]:
    """The commas and equals signs that are in no quotes or brackets."""
    depth = 0
    for mark in _MARKS.finditer(text):
        depth = max(0, depth + (mark[0] in "([") - (mark[0] in ")]"))
        if not depth:
            yield mark


def check_factors(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"Unknown factor {name!r}. {suggest(name, known)}")


def resolve_where(where: Where, levels: Levels) -> Where:
    """Check a filter against the known levels, and spell each value as its level is spelled."""
    check_factors(where, levels)
    resolved: Where = {}
    for name, texts in where.items():
        known = dict.fromkeys(spell(level) for level in levels[name])
        folded = {level.casefold(): level for level in known}
        resolved[name] = []
        for text in texts:
            # A level may itself hold a comma.
            for value in [text] if text in known else map(str.strip, text.split(",")):
                level = value if value in known else folded.get(value.casefold())
                alike = [each for each in known if _TRUTHS.get(each.casefold()) == value]
                if not (found := alike if level is None else [level]):
                    raise InputError(f"{name} has no level {value!r}. {suggest(value, known)}")
                resolved[name] += found
    return resolved


def matches(factors: Factors, where: Where) -> bool:
    return all(spell(factors.get(name)) in values for name, values in where.items())


def shuffle_key(seed: int, name: object) -> bytes:
    """A place in a seeded order that depends on nothing else: not on the other items, nor on
    the version of Python."""
    return hashlib.sha256(f"{seed}:{name}".encode()).digest()


def balanced_order(entries: Mapping[str, Factors], strata: Sequence[str], seed: int) -> list[str]:
    """The ids of `entries`, one from each stratum in turn. Any start of it is a sample."""
    groups = grouped(shuffled(entries, seed), lambda key: stratum_of(entries[key], strata))
    return list(in_turn(groups[key] for key in shuffled(groups, seed)))


def in_turn(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """The first of each group, then the second of each, and so on."""
    return (each for turn in zip_longest(*groups) for each in turn if each is not None)


def stratum_of(factors: Factors, names: Sequence[str]) -> tuple[str, ...]:
    return tuple([spell(factors.get(name)) for name in names])


def grouped(values: Iterable[T], key: Callable[[T], K] | Iterable[K]) -> dict[K, list[T]]:
    """By a function of each value, or by keys that are given in the values' order."""
    groups: dict[K, list[T]] = defaultdict(list)
    keyed = ((v, key(v)) for v in values) if callable(key) else zip(values, key, strict=True)
    for value, own in keyed:
        groups[own].append(value)
    return groups


def shuffled(values: Iterable[T], seed: int) -> list[T]:
    return sorted(values, key=lambda value: shuffle_key(seed, value))


def gold_classes(items: Sequence[Offered]) -> list[str]:
    """For (options, gold) pairs: the gold if all items offer the same options, else its place."""
    if len({frozenset(options) for options, _ in items}) == 1:
        return [repr(gold) for _, gold in items]
    return [f"option {options.index(gold or '') + 1}" for options, gold in items]
