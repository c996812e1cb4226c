"""How often the default intervals cover a known truth, and the default tests reject a true null.

PYTHONPATH=tests python benchmarks/error_rates.py [DRAWS [ITEMS,ITEMS [PATTERN]]]

Each draw fills two imported runs with new answers, and asks `report`, `compare` and `regress`.
The manual's figures are those of `15 30` and `7 10,100`. Each pools the rates 0.1 to 0.9 and six
designs, over 810 to 2,430 draws, so it may be off by a point or two. `sd`, `median`, `corr`,
`auroc` and the regressions were measured with 30 items only.
"""

import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy
from scipy.special import ndtr, ndtri

from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.regression.tables import regress
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.stats import p_against
from probedeck.engine.analysis.summary import Summary
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.store.store import Store
from support import john, write_rows

RATES = numpy.arange(1, 10) / 10
A, B = {"side": ["a"]}, {"side": ["b"]}
ECE = "mean(abs(mean({}, over=bin(conf, 0.1)) - mean(conf, over=bin(conf, 0.1))))"


class Design(NamedTuple):
    """Every item has the sides a and b. Most figures are of side a alone."""

    orders: int = 1
    repeats: int = 1
    of_item: float = 0.4
    of_prompt: float = 0.2
    """Shares of a latent normal variance. The rest is drawn anew for each repeat."""
    skipping: bool = False
    stratified: bool = False


DESIGNS = {
    "one record": Design(),
    "repeats": Design(repeats=4),
    "two orders": Design(orders=2),
    "near-unanimous": Design(repeats=4, of_item=0.7, of_prompt=0.29),
    "unanswered": Design(repeats=4, skipping=True),
    "stratified": Design(stratified=True),
}


class World:
    """Two runs on the same items. The second is better on side a, and nothing else matters."""

    def __init__(self, design: Design, items: int, folder: Path) -> None:
        self.design, self.random = design, numpy.random.default_rng(items)
        self.shape = items, 2, design.orders, design.repeats
        # Half of a stratified sample comes from a tenth of the study.
        self.is_rare = (numpy.arange(items) >= items / 2) & design.stratified
        rows = [
            john(id=f"{item} {side} {order}", repeat=repeat, item_key=str(item))
            | {"factors": {"side": "ab"[side], "group": "pq"[item % 2]}}
            | {"answer": "John", "override": None, "sample_weight": 1 if self.is_rare[item] else 9}
            for item, side, order, repeat in numpy.ndindex(self.shape)
        ]
        (run,) = import_file(Store(folder / "store"), write_rows(folder / "r.jsonl", rows), None)
        self.first, self.second = Results(run), Results(run)

    def latent(self) -> numpy.ndarray:
        """For each run and record. In the whole study it is standard normal."""
        design, normal, items = self.design, self.random.normal, self.shape[0]
        rank = self.random.random(items)
        rank = numpy.where(self.is_rare, rank / 10, 0.1 + 0.9 * rank) if design.stratified else rank
        item = (0.6 * ndtri(rank) + 0.8 * normal(size=items)).reshape(-1, 1, 1, 1)
        parts = item, normal(size=(2, *self.shape[:3], 1)), normal(size=(2, *self.shape))
        shares = design.of_item, design.of_prompt, 1 - design.of_item - design.of_prompt
        return sum(part * share**0.5 for part, share in zip(parts, shares, strict=True))

    def draw(self, rate: float) -> None:
        self.rate, self.better = rate, ndtr(ndtri(rate) + 0.4)
        rates = numpy.array([[rate, rate], [self.better, rate]]).reshape(2, 1, 2, 1, 1)
        right, x, y = ndtr(self.latent()) < rates, self.latent(), self.latent()
        skipped = (ndtr(self.latent()) < 0.3) & self.design.skipping
        conf = 0.5 + ndtr(y) / 2
        columns = {"x": x, "z": 0.5 * x + 0.75**0.5 * y, "score": x + right, "conf": conf}
        columns |= {"skewed": numpy.exp(x / 2), "hit": 1 * (ndtr(x) < conf - 0.15)}
        columns |= {"calibrated": 1 * (ndtr(x) < conf - 0.02)}
        for n, run in enumerate((self.first, self.second)):
            answers = numpy.where(skipped[n], "", numpy.where(right[n], "John", "Mary"))
            values = zip(*(own[n].ravel().tolist() for own in columns.values()), strict=True)
            for row, answer, own in zip(run.rows, answers.ravel().tolist(), values, strict=True):
                row.reading = {**row.ruled, "answer": answer or None}
                row.doc["notes"] = dict(zip(columns, own, strict=True))

    def covers(self, measure: str, truth: float) -> bool | None:
        return covered(report(self.first, where=A, measure=measure).rows[0], truth)

    def p_chance(self) -> float | None:
        """As `report --chance` would give it, if guessing had this rate."""
        table = Observations.of(self.first).where(A)
        values, rows, _ = Summary(table, table.measures.main).known
        return p_against(self.rate, values, [e.cluster for e in rows], [e.weight for e in rows])

    def p_term(self, formula: str) -> float | None:
        try:
            return regress([self.first], formula).rows[1]["p"]
        except InputError:  # Separation, which gives no p.
            return None


def covered(row: dict, truth: float) -> bool | None:
    return None if row["ci_low"] is None else row["ci_low"] <= truth <= row["ci_high"]


def rejects(p: float | None) -> bool:
    return p is not None and p < 0.05


Trial = Callable[[World], bool | None]
QUICK: dict[str, Trial] = {
    "Covers a rate": lambda w: w.covers("accuracy", w.rate),
    "Covers a mean": lambda w: w.covers("x", 0),
    "Covers a paired difference of rates": lambda w: covered(
        compare(w.second, w.first, wheres=(A, A)).rows[0], w.better - w.rate
    ),
    "Rejects in `compare`": lambda w: rejects(compare(w.second, w.first, (), (B, B)).rows[0]["p"]),
    "Rejects in `--contrast`": lambda w: rejects(report(w.first, contrast=["side"]).rows[0]["p"]),
    "Rejects in `--chance`": lambda w: rejects(w.p_chance()),
}
SLOW: dict[str, Trial] = {
    "Covers `sd`": lambda w: w.covers("sd(x)", 1),
    "Covers `sd` of a lognormal": lambda w: w.covers("sd(skewed)", (1.284 * 0.284) ** 0.5),
    "Covers `median`": lambda w: w.covers("median(x)", 0),
    "Covers `corr`": lambda w: w.covers("corr(x, z)", 0.5),
    "Covers `auroc`": lambda w: w.covers("auroc(score, correct)", ndtr(0.5**0.5)),
    "Covers a ratio of rates": lambda w: w.covers("mean(correct) / mean(x > 0)", 2 * w.rate),
    "Covers an ECE of 0.15": lambda w: w.covers(ECE.format("hit"), 0.15),
    "Covers an ECE of 0.02": lambda w: w.covers(ECE.format("calibrated"), 0.02),
    "Rejects in `compare` of `sd`": lambda w: rejects(
        compare(w.second, w.first, (), (B, B), measure="sd(x)").rows[0]["p"]
    ),
    "Rejects in `regress`, between items": lambda w: rejects(w.p_term("correct ~ group")),
    "Rejects in `regress`, within items": lambda w: rejects(w.p_term("correct ~ side")),
    "Rejects in a mixed model, between": lambda w: rejects(w.p_term("correct ~ group + (1|item)")),
    "Rejects in a mixed model, within": lambda w: rejects(w.p_term("correct ~ side + (1|item)")),
}


def simulate(trials: dict[str, Trial], items: int, draws: int) -> dict[str, dict[str, list]]:
    """Each trial's outcomes by design, with `draws` at each rate."""
    found = {name: defaultdict(list) for name in trials}
    for label, design in DESIGNS.items():
        with tempfile.TemporaryDirectory() as folder:
            world = World(design, items, Path(folder))
            for rate, _ in product(RATES, range(draws if trials else 0)):
                world.draw(rate)
                for name, trial in trials.items():
                    found[name][label].append(trial(world))
    return found


def share(outcomes: list[bool | None]) -> float:
    """Of the draws that gave an interval."""
    return fmean(each for each in outcomes if each is not None)


def main(draws: str = "15", sizes: str = "30,100,10", pattern: str = "") -> None:
    print(f"{'Percent':42} items   all  none  " + ", ".join(DESIGNS))
    for items, (trials, times) in product(map(int, sizes.split(",")), ((QUICK, 3), (SLOW, 1))):
        asked = {name: trial for name, trial in trials.items() if re.search(pattern, name)}
        for name, own in simulate(asked, items, int(draws) * times).items():
            pooled = [each for outcomes in own.values() for each in outcomes]
            figures = [share(pooled), pooled.count(None) / len(pooled), *map(share, own.values())]
            print(f"{name:42} {items:5}", *(f"{100 * each:5.1f}" for each in figures), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
