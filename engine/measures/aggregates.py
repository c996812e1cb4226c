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
FEW_GROUPS = 0.1
"""The share of the `by=` groups that a resample may lack, and that may have only one item."""
LARGEST = 1e300
"""Sums and differences of larger numbers would overflow."""
_LIST = "function", "List"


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
    """Only numbers and tests are worked out again for a resample."""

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
        found = numpy.array([cells if node.is_test else list(map(node.number, cells))], dtype=float)
        if (abs(found) > LARGEST).any():
            raise node.error("this gives numbers too large to work with. Take their log.")
        return found

    @_cached
    def groups(self, node: Node) -> _Groups:
        if not (group := node.group):
            return _Groups(numpy.zeros(len(self.rows), dtype=int))
        return _Groups(coded([known(each) for each in self.cells(group)]))

    @_cached
    def is_within(self, node: Node) -> bool:
        """Whether each of an aggregate's groups lies in one item, and so is resampled whole."""
        return node.is_grouped and bool((self._items_in(node, self.items) == 1).all())

    def _items_in(self, node: Node, items: Array) -> Array:
        """How many each of an aggregate's groups has."""
        kept, size = self.passing(node) & self.placed(node), len(self.rows)
        pairs = numpy.unique(self.groups(node).codes[kept] * size + items[kept])
        return numpy.unique(pairs // max(1, size), return_counts=True)[1]

    @_cached
    def weights_in(self, node: Node) -> Array:
        """One item's records count equally, and so do groups of several items. Clusters are of no
        account here, since they must change no value."""
        if (self.weights == 1).all():
            return self.weights
        items = coded([each.item for each in self.rows])
        own, *inner = (
            each.is_grouped and (self._items_in(each, items) == 1).all()
            for each in (node, *node.reduced)
        )
        return numpy.ones(len(self.rows)) if own or not all(inner) else self.weights

    @_cached
    def moves(self, node: Node) -> bool:
        """Whether a resample of the items can change a row's value."""
        is_across = node.kind == "aggregate" and not self.is_within(node)
        return is_across or (node.aggregates and any(map(self.moves, node.children)))

    def can_resample(self, whole: Node) -> bool:
        """Not if a text or a group would have to be worked out again, or if `by=` groups have
        one item, and so could not vary. The interval would be far too narrow."""
        for node in filter(self.moves, whole.walk()):
            if node.kind != "aggregate":
                if not (node.for_arrays or node.kind == "if" or node.name in ("Eq", "Spelled")):
                    return False
            elif node.name == "mode" or (node.group and self.moves(node.group)):
                return False
        sizes = (self._items_in(node, self.items) for node in self._by(whole))
        return all((own < 2).mean() <= FEW_GROUPS for own in sizes)

    @_cached
    def _by(self, whole: Node) -> list[Node]:
        """The aggregates in it whose `by=` groups are so small that a resample could lose one."""
        across = (n for n in whole.walk() if "by" in n.options and not self.is_within(n))
        return [node for node in across if self._items_in(node, self.items).min() < 20]

    def resampled(self, whole: Node, drawn: Array) -> Array:
        """Missing in a resample that lacks groups, since that would be another statistic."""
        found = self.values(whole, drawn)[:, 0]
        for node in self._by(whole):
            groups, kept = self.groups(node), (self.passing(node) & self.placed(node))[None]
            sizes = groups.total((drawn[:, self.items] * kept)[:, groups.order])
            lost = (sizes == 0)[:, groups.total(kept[:, groups.order])[0] > 0].mean(axis=1)
            found = numpy.where(lost > FEW_GROUPS, numpy.nan, found)
        return found

    @_cached
    def passing(self, node: Node) -> Array:
        """The rows that an aggregate is about."""
        if "where" not in node.options:
            return self._at_levels(node)
        return self._at_levels(node) & (abs(self.numbers(node.options["where"])[0]) > 0)

    @_cached
    def _at_levels(self, node: Node) -> Array:
        if not node.levels:
            return self.done
        with node.blamed():
            found = [each.status == "done" and is_at(each, node.levels) for each in self.rows]
        return numpy.array(found, dtype=bool)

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
                    "by= needs a formula with one value for each group, and this has several. Use "
                    "over=."
                )
        counted = numpy.zeros(len(passing), dtype=bool)
        counted[numpy.flatnonzero(passing)[firsts]] = True
        return counted

    @_cached
    def usable(self, node: Node) -> Array:
        """The rows in which an aggregate has all that it needs."""
        return self.placed(node) & self._known(node.args)

    @_cached
    def placed(self, node: Node) -> Array:
        """The rows that are in one of its groups."""
        if not (group := node.group):
            return self.done
        return self._known(group.args if (group.kind, group.name) == _LIST else [group])

    def _known(self, nodes: Sequence[Node]) -> Array:
        found = [[known(cell) is not None for cell in self.cells(each)] for each in nodes]
        return numpy.array([self.done, *found], dtype=bool).all(axis=0)

    def _modes(self, node: Node) -> list[Any]:
        codes, cells = self.groups(node).codes.tolist(), self.cells(node.args[0])
        votes, first = dict[int, dict[str, float]](), dict[str, Any]()
        for row in numpy.flatnonzero(self.counted(node) & self.usable(node)).tolist():
            first.setdefault(name := spell(cells[row]), cells[row])
            own = votes.setdefault(codes[row], defaultdict(float))
            own[name] += self.weights_in(node)[row]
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
        if not all(map(self.is_within, node.reduced)):  # Such groups count once.
            times = numpy.ones((1, size))
        counted, where = self.counted(node)[None], node.options.get("where")
        if where and self.moves(where) and not node.reduced:
            counted = self._at_levels(node) & (abs(self.values(where, drawn)) > 0)
        counted, weights = counted[:, order], self.weights_in(node)[order]
        kept, arguments = counted & self.usable(node)[order], []
        for each in node.args:
            if node.name == "count" and (drawn is None or not self.moves(each)):
                continue  # It may be of texts.
            values = self.values(each, drawn)
            values = numpy.broadcast_to(values, (len(values), size))[:, order]
            kept = kept & ~numpy.isnan(values)
            arguments.append(numpy.nan_to_num(values))
        times = times * kept
        with numpy.errstate(all="ignore"), node.blamed():
            found = _REDUCE[node.name](groups, times, times * weights, *arguments)
        if node.name == "sum":  # Of no rows it is 0, but of rows without values it is not known.
            is_there = is_there & ((groups.total(kept) > 0) | (groups.total(counted) == 0))
        found = numpy.where(is_there & numpy.isfinite(found), found, numpy.nan)
        return found[:, groups.codes] if node.is_grouped else found
