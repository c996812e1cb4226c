"""Formulas with aggregates, over the rows of a table or over many resamples of its items at once.

Values are arrays with a line for each resample and a column for each row, in which NaN is missing.
A group's value stands in each of its rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, TypeVar, cast

import numpy

from probedeck.engine.measures.observations import Observation
from probedeck.prompts.formulas.functions import EQUAL_WITHIN, known
from probedeck.prompts.formulas.nodes import Node
from probedeck.prompts.formulas.records import is_at
from probedeck.prompts.item import spell

T = TypeVar("T")
Array = Any
"""NumPy's own annotations lose the type at each operator."""


def coded(labels: Sequence[object]) -> Array:
    """Each label's place among the sorted labels, so that the rows' order is of no account."""
    texts = list(map(spell, labels))
    places = {text: place for place, text in enumerate(sorted(set(texts)))}
    return numpy.array([places[text] for text in texts], dtype=int)


class _Groups:
    """Its methods take arrays whose columns are in `order`, and give a column for each group."""

    def __init__(self, codes: Array) -> None:
        self.codes, self.order = codes, numpy.argsort(codes, kind="stable")
        self.sizes = numpy.bincount(codes)
        self.starts = self.sizes.cumsum() - self.sizes

    def total(self, values: Array) -> Array:
        return numpy.add.reduceat(values, self.starts, axis=1, dtype=float)

    def spread(self, values: Array) -> Array:
        return values if len(self.sizes) == 1 else values.repeat(self.sizes, axis=1)

    def least(self, values: Array, kept: Array) -> Array:
        return numpy.minimum.reduceat(numpy.where(kept, values, numpy.inf), self.starts, axis=1)

    def mean(self, weights: Array, values: Array) -> Array:
        return self.total(weights * values) / self.total(weights)

    def centred(self, weights: Array, values: Array) -> Array:
        values = values - self.spread(self.least(values, weights > 0))  # Equal values give just 0.
        return numpy.nan_to_num(
            values - self.spread(self.mean(weights, values)), posinf=0, neginf=0
        )

    def ranked(self, *keys: Array) -> Callable[[Array], Array]:
        """What sorts each group's columns, first by the last key."""
        order = numpy.lexsort(numpy.broadcast_arrays(*keys, self.codes[self.order][None]))
        if len(order) == 1:
            return lambda values: values[:, order[0]]
        return lambda values: numpy.take_along_axis(values, order, axis=1)

    def running(self, values: Array) -> Array:
        totals = self.total(values)
        return values.cumsum(axis=1) - self.spread(totals.cumsum(axis=1) - totals)


def _sd(groups: _Groups, times: Array, weights: Array, values: Array) -> Array:
    size, squares = groups.total(times), groups.centred(weights, values) ** 2
    return numpy.sqrt(groups.mean(weights, squares) * size / (size - 1))


def _median(groups: _Groups, times: Array, weights: Array, values: Array) -> Array:
    weights, values = map(groups.ranked(values), (weights, values))
    share = groups.running(weights) / groups.spread(groups.total(weights))
    return (groups.least(values, share > 0.5 - 1e-9) + groups.least(values, share > 0.5 + 1e-9)) / 2


def _corr(groups: _Groups, times: Array, weights: Array, first: Array, second: Array) -> Array:
    x, y = groups.centred(weights, first), groups.centred(weights, second)
    xy, xx, yy = (groups.total(weights * each) for each in (x * y, x * x, y * y))
    return numpy.where(groups.total(times) > 2, (xy / numpy.sqrt(xx * yy)).clip(-1, 1), numpy.nan)


def _auroc(groups: _Groups, times: Array, weights: Array, scores: Array, truths: Array) -> Array:
    """How often a true case has a higher score than a false one. A tie counts half."""
    if not numpy.isin(truths, (0, 1)).all():
        scores, truths = truths, scores
    if not numpy.isin(truths, (0, 1)).all():
        raise ValueError("auroc needs a score and a test, as in auroc(conf, correct).")
    true, false = weights * truths, weights * (1 - truths)
    orders = (groups.ranked(ties, scores) for ties in (truths, -truths))
    wins = sum(groups.total(order(true) * groups.running(order(false))) for order in orders)
    return wins / (2 * groups.total(true) * groups.total(false))


_REDUCE: dict[str, Callable[..., Array]] = {
    "mean": lambda groups, _, weights, x: groups.mean(weights, x),
    "sum": lambda groups, _, weights, x: groups.total(weights * x),
    "count": lambda groups, _, weights, *x: groups.total(weights),
    "min": lambda groups, _, weights, x: groups.least(x, weights > 0),
    "max": lambda groups, _, weights, x: -groups.least(-x, weights > 0),
    "range": lambda groups, _, w, x: -groups.least(-x, w > 0) - groups.least(x, w > 0),
    "sd": _sd,
    "median": _median,
    "corr": _corr,
    "auroc": _auroc,
}


def _cached(method: Callable[["Evaluation", Node], T]) -> Callable[["Evaluation", Node], T]:
    """`functools.cache` would make a cycle, which keeps a whole table until the collector's next
    pass, and that stops every thread."""

    def once(self: "Evaluation", node: Node) -> T:
        if (method, node) not in self.known:
            self.known[method, node] = method(self, node)
        return cast(T, self.known[method, node])

    return once


class Evaluation:
    """Only numbers are worked out again for a resample. Groups, modes and `where=` stay as they
    are in the rows themselves."""

    def __init__(self, rows: Sequence[Observation]) -> None:
        self.rows = rows
        self.done = numpy.array([each.status == "done" for each in rows], dtype=bool)
        self.known: dict[tuple[object, Node], Any] = {}

    @cached_property
    def items(self) -> Array:
        """Each row's column in a draw. What is not done has no weight, so any will do for it."""
        codes = numpy.zeros(len(self.rows), dtype=int)
        codes[self.done] = coded([each.cluster for each in self.rows if each.status == "done"])
        return codes

    @cached_property
    def weights(self) -> Array:
        weights = numpy.array([each.weight for each in self.rows])
        is_even = len(set(weights[self.done])) < 2
        return numpy.ones(len(weights)) if is_even else weights / weights[self.done].mean()

    @_cached
    def cells(self, node: Node) -> list[Any]:
        if not node.aggregates:
            return [node.evaluate(each) if each.status == "done" else None for each in self.rows]
        if node.kind == "aggregate" and node.name == "mode":
            return self._modes(node)
        if node.kind == "aggregate":
            values = numpy.broadcast_to(self._reduced(node, None), (1, len(self.rows)))[0]
            return [value if value == value else None for value in values.tolist()]
        arguments = zip(*map(self.cells, node.args), strict=True)
        return [node.apply(each, own) for each, own in zip(self.rows, arguments, strict=True)]

    @_cached
    def numbers(self, node: Node) -> Array:
        cells = self.cells(node)
        return numpy.array([cells if node.is_test else list(map(node.number, cells))], dtype=float)

    @_cached
    def groups(self, node: Node) -> _Groups:
        if not (group := node.options.get("by") or node.options.get("over")):
            return _Groups(numpy.zeros(len(self.rows), dtype=int))
        return _Groups(coded([known(each) for each in self.cells(group)]))

    @_cached
    def is_within(self, node: Node) -> bool:
        """Whether each of an aggregate's groups lies in one item, and so is resampled whole."""
        if not node.is_grouped:
            return False
        codes, items = self.groups(node).codes[self.done], self.items[self.done]
        return len(numpy.unique(codes * len(self.rows) + items)) == len(numpy.unique(codes))

    def moves(self, node: Node) -> bool:
        """Whether a resample of the items can change a row's value."""
        if node.kind == "aggregate":
            return node.name != "mode" and (not self.is_within(node) or self._any_moves(node))
        is_numeric = node.for_arrays or node.kind == "if" or node.name in ("Eq", "Spelled")
        return bool(is_numeric) and node.aggregates and self._any_moves(node)

    def _any_moves(self, node: Node) -> bool:
        return any(map(self.moves, node.args))

    @_cached
    def passing(self, node: Node) -> Array:
        """The rows that an aggregate is about."""
        passing = self.done.copy()
        if node.levels:
            passing &= [is_at(each, node.levels) for each in self.rows]
        if "where" in node.options:
            passing &= numpy.nan_to_num(self.numbers(node.options["where"])[0]) != 0
        return passing

    @_cached
    def counted(self, node: Node) -> Array:
        """Of those, just one for each group of an aggregate inside it that has `by=`."""
        passing, inner = self.passing(node), node.reduced
        if not inner:
            return passing
        codes = numpy.stack([self.groups(each).codes for each in (node, *inner)], axis=1)[passing]
        _, firsts, groups = numpy.unique(codes, axis=0, return_index=True, return_inverse=True)
        for argument in node.args:
            cells = coded(self.cells(argument))[passing]
            if (cells != cells[firsts][groups.ravel()]).any():
                raise argument.error(
                    "by= gives one value for a group, and this has more. Use over=."
                )
        counted = numpy.zeros(len(passing), dtype=bool)
        counted[numpy.flatnonzero(passing)[firsts]] = True
        return counted

    @_cached
    def usable(self, node: Node) -> Array:
        """The rows in which an aggregate has all that it needs."""
        needed = [*node.args, *(each for name, each in node.options.items() if name != "where")]
        found = [[known(cell) is not None for cell in self.cells(each)] for each in needed]
        return numpy.array([self.done, *found], dtype=bool).all(axis=0)

    def _modes(self, node: Node) -> list[Any]:
        codes, cells = self.groups(node).codes.tolist(), self.cells(node.args[0])
        votes, first = dict[int, dict[str, float]](), dict[str, Any]()
        for row in numpy.flatnonzero(self.counted(node) & self.usable(node)).tolist():
            first.setdefault(name := spell(cells[row]), cells[row])
            own = votes.setdefault(codes[row], defaultdict(float))
            own[name] += 1 if self.is_within(node) else self.weights[row]
        winners = {}
        for code, own in votes.items():
            most = max(own.values())
            best = [name for name, count in own.items() if count > most - 1e-9]
            winners[code] = first[best[0]] if len(best) == 1 else None
        return [winners.get(code) for code in codes]

    def values(self, node: Node, drawn: Array | None) -> Array:
        """`drawn` has a line for each resample, with the times that each item is in it."""
        if drawn is None or not self.moves(node):
            return self.numbers(node)
        if node.kind == "aggregate":
            return self._reduced(node, drawn)
        arguments = [self.values(each, drawn) for each in node.args]
        with numpy.errstate(all="ignore"):
            if node.kind == "if":
                found, arguments = numpy.where(arguments[0] != 0, *arguments[1:]), arguments[:1]
            elif not node.for_arrays:
                found = abs(arguments[0] - arguments[1]) <= EQUAL_WITHIN
            else:
                function = getattr(numpy, node.for_arrays)
                found = reduce(function, arguments) if arguments[1:] else function(arguments[0])
        if found.dtype == bool or node.kind == "if":
            found = numpy.where(numpy.isnan(sum(arguments)), numpy.nan, found)
        return numpy.where(numpy.isinf(found), numpy.nan, found)

    def _reduced(self, node: Node, drawn: Array | None) -> Array:
        groups, size = self.groups(node), len(self.rows)
        if not size:
            return numpy.full((1, 1), numpy.nan)
        order, is_within = groups.order, self.is_within(node)
        times = numpy.ones((1, size)) if drawn is None or is_within else drawn[:, self.items[order]]
        is_there = groups.total(times * self.done[order]) > 0
        weights = numpy.ones(size) if is_within else self.weights[order]
        if not all(map(self.is_within, node.reduced)):  # Such groups count once, and equally.
            times, weights = numpy.ones((1, size)), numpy.ones(size)
        counted, usable = self.counted(node)[order], self.usable(node)[order]
        kept, arguments = (counted & usable)[None], []
        for each in node.args if node.name != "count" or self._any_moves(node) else ():
            values = self.values(each, drawn)
            values = numpy.broadcast_to(values, (len(values), size))[:, order]
            kept = kept & ~numpy.isnan(values)
            arguments.append(numpy.nan_to_num(values))
        times = times * kept
        with numpy.errstate(all="ignore"), node.blamed():
            found = _REDUCE[node.name](groups, times, times * weights, *arguments)
        if node.name == "sum":  # Of no rows it is 0, but of rows without values it is not known.
            is_there &= (groups.total(kept[:1]) > 0) | (groups.total(counted[None]) == 0)
        found = numpy.where(is_there & numpy.isfinite(found), found, numpy.nan)
        return found[:, groups.codes] if node.is_grouped else found
