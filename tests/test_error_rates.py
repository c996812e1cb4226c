"""A short, seeded run of benchmarks/error_rates.py. Its bounds allow for the few draws."""

import runpy
from pathlib import Path

import pytest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "error_rates.py"))
SLOW = ("Covers `sd`", "Rejects in `regress`, between items", "Rejects in a mixed model, within")


def test_intervals_cover_and_tests_hold_their_level():
    trials = BENCHMARK["QUICK"] | {name: BENCHMARK["SLOW"][name] for name in SLOW}
    for name, by_design in BENCHMARK["simulate"](trials, items=30, draws=2).items():
        share = BENCHMARK["share"]([each for own in by_design.values() for each in own])
        assert share == pytest.approx(0.95 if name.startswith("Covers") else 0.05, abs=0.055), name
